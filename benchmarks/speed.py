"""Speed beside each peer, all in one run on one core. Run it through `make benchmark`, with nothing else running."""

import argparse
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

from common import FIRST_SEED, show, trained_steps_per_second
from sb3_reinforce import Reinforce, ReinforceWithBaseline, StopTrainingOnMeanReward
from sb3_reinforce.experiments import make_model

COLD_START = f"""
import sb3_reinforce as s
s.ReinforceWithBaseline("MlpPolicy", "CartPole-v1", seed={FIRST_SEED}).learn(10**6, s.StopTrainingOnMeanReward(450))
"""


def rate(algorithm, make, steps, **settings):
    """The median of three seeds."""
    models = (algorithm("MlpPolicy", make(), seed=FIRST_SEED + i, **settings) for i in range(3))
    return median(trained_steps_per_second(model, steps) for model in models)


def stepping_alone(env, n_steps):
    n_actions = getattr(env, "single_action_space", env.action_space).n
    plan = np.random.default_rng(0).integers(n_actions, size=(n_steps, env.num_envs))
    env.reset()
    start = time.perf_counter()
    for actions in plan:
        env.step(actions)
    return plan.size / (time.perf_counter() - start)


def to_solve(make, steps):
    """The median seconds and steps, over five seeds, until the last 100 episodes average 450."""
    results = []
    for seed in range(FIRST_SEED, FIRST_SEED + 5):
        model, stop, start = make(seed=seed), StopTrainingOnMeanReward(450), time.perf_counter()
        model.learn(steps, stop)
        results.append((time.perf_counter() - start, model.num_timesteps) if stop.solved else (np.inf, np.inf))
    return np.median(results, axis=0)


def timed(*command):
    start = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - start, float(output.split()[-1]) if output else None


def peer(script, argument):
    return timed(args.peers, str(Path(__file__).parent / "peers" / script), argument)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers", required=True, help="the Python of a venv with peers/requirements.txt")
args = parser.parse_args()
if hasattr(os, "sched_setaffinity"):  # JAX heeds no thread setting, and child processes inherit this
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

cartpole, sixteen = partial(gym.make, "CartPole-v1"), partial(make_vec_env, cartpole_id := "CartPole-v1", 16)
gridworld = partial(gym.make, "GridWorld-v0")
cartpoles, gridworlds = (partial(gym.make_vec, name, 1024) for name in (cartpole_id, "GridWorld-v0"))
rejax = {"rejax's CartPole": peer("run_rejax.py", "rate")[1]}

rows = [["Work, in steps a second", "Against", "Its rate", "Reinforce", "ReinforceWithBaseline"]]
for work, make, steps, peers in [
    (
        "CartPole, 1 env",
        cartpole,
        100_000,
        lambda: {
            "A2C's defaults": rate(A2C, cartpole, 5000),
            "Tianshou": peer("run_tianshou.py", "1")[1],
            "stepping alone": stepping_alone(make_vec_env(cartpole), 50_000),
        },
    ),
    (
        "CartPole, 16 envs",
        sixteen,
        400_000,
        lambda: {
            "A2C, n_steps=500": rate(A2C, sixteen, 96_000, n_steps=500),
            "Tianshou": peer("run_tianshou.py", "16")[1],
            "stepping alone": stepping_alone(sixteen(), 10_000),
        },
    ),
    (
        "CartPole, 1,024 batched",
        cartpoles,
        10**7,
        lambda: rejax | {"stepping alone": stepping_alone(cartpoles(), 5000)},
    ),
    ("GridWorld, 1 env", gridworld, 100_000, lambda: {"A2C's defaults": rate(A2C, gridworld, 5000)}),
    ("GridWorld, 1,024 batched", gridworlds, 5 * 10**6, lambda: rejax),
]:
    ours = [rate(algorithm, make, steps) for algorithm in (Reinforce, ReinforceWithBaseline)]
    rows.append([work, "", "", *(f"{x:,.0f}" for x in ours)])
    rows += [["", name, f"{theirs:,.0f}", *(f"{x / theirs:.2f}×" for x in ours)] for name, theirs in peers().items()]
show(rows)

rows = [["To solve CartPole", "Seconds", "Steps"]]
for name, make, steps in [
    ("ReinforceWithBaseline", partial(ReinforceWithBaseline, "MlpPolicy", cartpole_id), 200_000),
    ("PPO with RL Zoo's settings", partial(make_model, "ppo", cartpole_id), 100_000),
    ("ReinforceWithBaseline, batched", lambda seed: ReinforceWithBaseline("MlpPolicy", cartpoles(), seed=seed), 2e7),
    ("Reinforce, batched", lambda seed: Reinforce("MlpPolicy", cartpoles(), seed=seed), 2e7),
]:
    seconds, taken = to_solve(make, steps)
    rows.append([name, f"{seconds:.2f}", f"{taken:,.0f}"])
rows.append(["ReinforceWithBaseline, from a cold start", f"{timed(sys.executable, '-c', COLD_START)[0]:.2f}", ""])
seconds, scoring = peer("run_rejax.py", "solve")
rows.append(["rejax, from a cold start", f"{seconds - scoring:.2f}", ""])
show(rows)
