"""EpisodeWorkers by the wall clock, once the workers have started. Needs the mujoco extra, two idle cores and 10 GB."""

import sys
import time
from functools import partial
from statistics import median

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from common import FIRST_SEED, show, trained_steps_per_second
from sb3_reinforce import EpisodeWorkers, NaturalReinforce, ReinforceWithBaseline

STEP_SECONDS, N_SLEEPERS = 0.005, 32


class Sleepy(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (4,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(10, 201)
        return self.np_random.random(4, np.float32), {}

    def step(self, action):
        time.sleep(STEP_SECONDS)
        self.left -= 1
        return self.np_random.random(4, np.float32), float(action), self.left == 0, False, {}


def hopper():
    make = partial(gym.make, "Hopper-v5")
    envs = {
        "One process": make_vec_env(make),
        "SubprocVecEnv, 2 envs": make_vec_env(make, 2, vec_env_cls=SubprocVecEnv),
        "EpisodeWorkers, 2": EpisodeWorkers(make, 2),
    }
    rows = [["Hopper, steps a second", *envs, "Against one process", "Against SubprocVecEnv"]]
    for algorithm in ReinforceWithBaseline, NaturalReinforce:
        one, subproc, ours = (
            median(trained_steps_per_second(algorithm("MlpPolicy", env, seed=FIRST_SEED + i), 50_000) for i in range(3))
            for env in envs.values()
        )
        rates = (f"{rate:,.0f}" for rate in (one, subproc, ours))
        rows.append([algorithm.__name__, *rates, f"{ours / one:.2f}×", f"{ours / subproc:.2f}×"])
    show(rows)


def sleepers():
    rows = [[f"{N_SLEEPERS} workers, n_episodes", "Steps a second", "Share of the ideal rate"]]
    with EpisodeWorkers(Sleepy, N_SLEEPERS) as workers:
        for n_episodes in None, 128, 512:
            model = ReinforceWithBaseline("MlpPolicy", workers, n_episodes=n_episodes, seed=FIRST_SEED)
            rate = trained_steps_per_second(model, 80_000 if n_episodes else 15_000)
            rows.append([n_episodes or "default", f"{rate:,.0f}", f"{rate * STEP_SECONDS / N_SLEEPERS:.0%}"])
    show(rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["hopper", "sleepers"]:
        globals()[name]()
