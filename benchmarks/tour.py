"""The travelling salesman on 20 cities, beside RL4CO. About 15 minutes, with nothing else running."""

import argparse
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from common import FIRST_SEED, show
from sb3_reinforce import NaturalReinforce

CITIES = np.random.default_rng(0).random((1000, 20, 2))  # which run_rl4co.py is scored on too


def mean_tour(model):
    env = gym.make_vec("Tour-v0", len(CITIES))
    (observation, _), total, done = env.reset(options={"cities": CITIES}), 0.0, False
    while not np.all(done):
        observation, reward, done, _, _ = env.step(model.predict(observation, deterministic=True)[0])
        total -= reward
    return total.mean()


def ours(steps):
    settings = {"baseline": "leave_one_out", "group_size": 4, "gamma": 1, "seed": FIRST_SEED}
    model, start = NaturalReinforce("PointerPolicy", gym.make_vec("Tour-v0", 64), **settings), time.perf_counter()
    model.learn(steps)
    return [f"NaturalReinforce, {steps:,} steps", f"{time.perf_counter() - start:.0f}", f"{mean_tour(model):.3f}"]


def rl4co(seconds):
    command = [args.peers, str(Path(__file__).parent / "peers" / "run_rl4co.py"), str(seconds)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return ["RL4CO, tuned", seconds, f"{float(output.split()[-1]):.3f}"]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers", required=True, help="the Python of a venv with peers/requirements.txt")
args = parser.parse_args()
rows = [*map(ours, [250_000, 1_500_000, 6_500_000]), *map(rl4co, [10, 60, 300])]
show([["20 cities", "Seconds", "Mean greedy tour"], *rows])
