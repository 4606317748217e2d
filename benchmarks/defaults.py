"""
Eight ordinary tasks at default settings, on 10 seeds, beside A2C and PPO on 6. Needs the box2d and mujoco extras.

The peers take over an hour on two cores. Their runs are kept in runs/peers for each version of SB3, and ours are
always made anew, in about half as long. An argument, such as `long_runs`, picks one table.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
from scipy import stats
from stable_baselines3.common.monitor import Monitor

from common import over_seeds, show
from sb3_reinforce import NaturalReinforce, ReinforceWithBaseline

STEPS, N_SEEDS = 100_000, 10
N_PEER_SEEDS, FIRST_PEER_SEED = 6, 1000  # nothing is tuned for the peers, so they never need fresh seeds
TASKS = {
    "Taxi-v4": partial(gym.make, "Taxi-v4"),
    "CliffWalking-v1": partial(gym.make, "CliffWalking-v1", max_episode_steps=200),
    "FrozenLake8x8-v1": partial(gym.make, "FrozenLake8x8-v1"),
    "Blackjack-v1": lambda: gym.wrappers.FlattenObservation(gym.make("Blackjack-v1")),
    **{name: partial(gym.make, name) for name in ("Acrobot-v1", "Pendulum-v1", "LunarLander-v3", "Hopper-v5")},
}


def train(algorithm, task, steps, seed):
    """The mean return of the training episodes that ended in the last tenth of the run, and its CPU seconds."""
    env = Monitor(TASKS[task]())
    model = algorithm("MlpPolicy", env, seed=seed, device="cpu")
    start = time.process_time()
    model.learn(steps)
    seconds, ends = time.process_time() - start, np.cumsum(env.episode_lengths)
    return float(np.mean(np.array(env.episode_returns)[ends > 0.9 * ends[-1]])), seconds


def peer(name, task, seed):
    kept = Path(__file__).parents[1] / "runs" / "peers" / sb3.__version__ / f"{name}_{task}_{seed}.json"
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(train(getattr(sb3, name), task, STEPS, seed)))
    return json.loads(kept.read_text())


def level(ours, theirs):
    """Whether our median is above theirs, or the runs do not tell them apart (Mann–Whitney, one-sided, 5%)."""
    return np.median(ours) >= np.median(theirs) or stats.mannwhitneyu(ours, theirs, alternative="less").pvalue >= 0.05


def scores(function, *args):
    seeds = (N_PEER_SEEDS, FIRST_PEER_SEED) if function is peer else (N_SEEDS,)
    return np.array(over_seeds(partial(function, *args), *seeds)).T


def cell(values):
    low, median, high = (f"{x:.3g}" if abs(x) < 100 else f"{x:,.0f}" for x in np.percentile(values, [0, 50, 100]))
    return f"{median} ({low} to {high})"


def short_runs():
    rows = [["100,000 steps", "A2C", "PPO", "ReinforceWithBaseline", "NaturalReinforce", "Natural is level"]]
    for task in TASKS:
        peers = [scores(peer, name, task)[0] for name in ("A2C", "PPO")]
        ours = [scores(train, algorithm, task, STEPS)[0] for algorithm in (ReinforceWithBaseline, NaturalReinforce)]
        rows.append([task, *map(cell, peers + ours), "yes" if level(ours[1], max(peers, key=np.median)) else "no"])
        if task == "Acrobot-v1":
            rows[-1][3] += f", {sum(ours[0] > -150)} above −150"
    show(rows)


def long_runs():
    rows = [["NaturalReinforce, 500,000 steps", "Return", "Seeds that reach a mark"]]
    for task, mark in {"Taxi-v4": 7, "CliffWalking-v1": -15, "FrozenLake8x8-v1": 0.5}.items():
        ours = scores(train, NaturalReinforce, task, 5 * STEPS)[0]
        rows.append([task, cell(ours), f"{sum(ours >= mark)} of {N_SEEDS} reach {mark}"])
    show(rows)


def same_seconds():
    rows = [["Task", "A2C's seconds", "Our steps", "Our seconds", "ReinforceWithBaseline", "Level with A2C"]]
    for task in TASKS:
        steps = (6 if task in ("Taxi-v4", "FrozenLake8x8-v1") else 3) * STEPS  # which takes less time than A2C has
        theirs = scores(peer, "A2C", task)[0]
        their_seconds = [20 * run[1] for run in over_seeds(partial(train, sb3.A2C, task, STEPS // 20), 2)]  # timed now
        ours, seconds = scores(train, ReinforceWithBaseline, task, steps)
        times = [f"{np.median(their_seconds):.0f}", f"{steps:,}", f"{np.median(seconds):.0f}"]
        rows.append([task, *times, cell(ours), "yes" if level(ours, theirs) else "no"])
    show(rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["short_runs", "long_runs", "same_seconds"]:
        globals()[name]()
