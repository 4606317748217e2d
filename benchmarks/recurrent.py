"""LSTM policies at their defaults, beside RecurrentPPO. Needs the zoo extra, and six idle minutes."""

import sys
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from common import FIRST_SEED, over_seeds, show, trained_steps_per_second
from sb3_reinforce import ReinforceWithBaseline, StopTrainingOnMeanReward
from sb3_reinforce.experiments import compare


def no_velocities():
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], gym.spaces.Box(-5, 5, (2,)))


def to_solve(make, threshold, steps, seed):
    """The steps and seconds until 100 episodes average the threshold, or infinity."""
    model, start = ReinforceWithBaseline("MlpLstmPolicy", make_vec_env(make, 8), seed=seed), time.perf_counter()
    model.learn(steps, stop := StopTrainingOnMeanReward(threshold))
    return (model.num_timesteps, time.perf_counter() - start) if stop.solved else (np.inf, np.inf)


def peer_after(seconds):
    """RecurrentPPO's mean of 100 episodes after this long, with RL Zoo's settings for this task."""
    network = {"ortho_init": False, "activation_fn": th.nn.ReLU, "lstm_hidden_size": 64, "net_arch": [64]}
    settings = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
    schedules = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    env = VecNormalize(make_vec_env(no_velocities, 8), gamma=0.98)
    model = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=network, seed=FIRST_SEED, **settings, **schedules)
    end = time.perf_counter() + seconds
    model.learn(100_000, lambda *_: time.perf_counter() < end)
    return np.mean([episode["r"] for episode in model.ep_info_buffer]), model.num_timesteps


def speed():
    rows = [["Steps a second, 32 units", "RecurrentPPO", "ReinforceWithBaseline", "Ratio"]]
    for n_envs in 1, 8:
        network, rates = {"lstm_hidden_size": 32}, []
        for algorithm, steps in (RecurrentPPO, 3072), (ReinforceWithBaseline, 100_000):
            model = algorithm(
                "MlpLstmPolicy", make_vec_env(no_velocities, n_envs), policy_kwargs=network, seed=FIRST_SEED
            )
            rates.append(trained_steps_per_second(model, steps))
        rows.append([f"{n_envs} env(s)", *(f"{rate:,.0f}" for rate in rates), f"{rates[1] / rates[0]:.0f}×"])
    show(rows)


def solving():
    rows = [["On 8 envs", "Budget", "Seeds that solve it", "Median steps", "Median seconds"]]
    for name, *task in [
        ("T-maze of 100 steps, to 0.9", partial(gym.make, "reinforce_envs:TMaze-v0", length=100), 0.9, 500_000),
        ("CartPole without velocities, to 450", no_velocities, 450, 300_000),
    ]:
        runs = np.array(over_seeds(partial(to_solve, *task), 10))
        steps, seconds = np.median(runs, axis=0)
        rows.append([name, f"{task[2]:,}", f"{np.isfinite(runs[:, 0]).sum()} of 10", f"{steps:,.0f}", f"{seconds:.1f}"])
    show(rows)
    print("In 15 times those seconds, RecurrentPPO reaches {:.0f} after {:,} steps".format(*peer_after(15 * seconds)))


def pendulum():
    env = "rl_zoo3.import_envs:PendulumNoVel-v1"
    runs = compare(env, ["natural"], 10, FIRST_SEED, tuned=True, progress_bar=False).runs
    print("Pendulum without velocity, by seed:", *(f"{x:.0f}" for x in sorted(run["final_return"] for run in runs)))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["speed", "solving", "pendulum"]:
        globals()[name]()
