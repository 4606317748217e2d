"""The tuned presets on seven control tasks. Needs the box2d and mujoco extras. Over an hour on two cores."""

import sys

import numpy as np

from common import FIRST_SEED, show
from sb3_reinforce.experiments import compare

SEEDS = {
    "Pendulum-v1": {"natural": 5, "baseline": 3},
    "MountainCarContinuous-v0": {"natural": 5, "baseline": 3},
    "MountainCar-v0": {"natural": 5, "baseline": 3},
    "Acrobot-v1": {"natural": 10, "baseline": 3},
    "LunarLander-v3": {"natural": 10, "baseline": 10},
    "Hopper-v5": {"natural": 3},
    "Walker2d-v5": {"natural": 10},
}
# The usual seeds of LunarLander were studied to tune its presets, so it is reported on others.
FIRST_SEEDS = {"LunarLander-v3": 5000}

rows = [["Task", "Algorithm", "Steps", "Median", "Each seed"]]
for env in sys.argv[1:] or SEEDS:
    for name, n_seeds in SEEDS[env].items():
        first = FIRST_SEEDS.get(env, FIRST_SEED)
        folder = compare(env, [name], n_seeds, first, tuned=True, progress_bar=False)
        runs = [run for run in folder.runs if first <= run["seed"] < first + n_seeds]  # it may hold others too
        scores = sorted(run["final_return"] for run in runs)
        each = ", ".join(f"{score:.0f}" for score in scores)
        rows.append([env, name, f"{runs[0]['steps']:,}", f"{np.median(scores):.1f}", each])
show(rows)
