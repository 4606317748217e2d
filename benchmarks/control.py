"""The tuned presets on seven control tasks. Needs the box2d and mujoco extras. About 15 minutes on two cores."""

import sys

import numpy as np

from common import FIRST_SEED, show
from sb3_reinforce.experiments import compare

CLASSIC = ["Pendulum-v1", "MountainCarContinuous-v0", "MountainCar-v0", "Acrobot-v1", "LunarLander-v3"]
MUJOCO = ["Hopper-v5", "Walker2d-v5"]

rows = [["Task", "Algorithm", "Steps", "Median", "Each seed", "Seconds"]]
for env in sys.argv[1:] or CLASSIC + MUJOCO:
    algorithms, seeds = (["natural"], 3) if env in MUJOCO else (["natural", "baseline"], 5)
    result = compare(env, algorithms, seeds, FIRST_SEED, tuned=True, progress_bar=False)
    for name in algorithms:
        runs = [run for run in result.runs if run["algorithm"] == name]
        scores, seconds = sorted(run["final_return"] for run in runs), np.median([run["seconds"] for run in runs])
        each = ", ".join(f"{score:.0f}" for score in scores)
        rows.append([env, name, f"{runs[0]['steps']:,}", f"{np.median(scores):.1f}", each, f"{seconds:.0f}"])
show(rows)
