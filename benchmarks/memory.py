"""Peak resident memory against the stored observations, each case in a process of its own. Linux and macOS."""

import itertools
import resource
import sys

import gymnasium as gym
import loky
import numpy as np
from stable_baselines3.common.env_util import make_vec_env

from common import FIRST_SEED, show
from sb3_reinforce import NaturalReinforce, Reinforce, ReinforceWithBaseline


class Frames(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return np.full((84, 84, 4), self.np_random.integers(256), np.uint8), float(action == 0), False, False, {}


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def images(algorithm, n_envs, length):
    env = make_vec_env(lambda: gym.wrappers.TimeLimit(Frames(), length), n_envs)
    model = algorithm("CnnPolicy", env, n_episodes=n_envs, seed=FIRST_SEED)
    before = peak()
    model.learn(total_episodes=2 * n_envs)
    return model.rollout_buffer.observations.nbytes / 2**20, peak() - before


class LongOrShort(gym.Wrapper):
    """The first episode of every hundred lasts `long` steps, and the others 10."""

    def __init__(self, env, long):
        super().__init__(env)
        self.lengths = itertools.cycle([long] + [10] * 99)

    def reset(self, **kwargs):
        self.left = next(self.lengths)
        return self.env.reset(**kwargs)

    def step(self, action):
        self.left -= 1
        observation, reward, *_ = self.env.step(action)
        return observation, reward, False, self.left == 0, {}


def recurrent(algorithm, policy, long):
    env = Frames() if policy == "CnnLstmPolicy" else gym.make("Pendulum-v1")
    model = algorithm(policy, LongOrShort(env, long), n_episodes=100, max_episode_steps=long, seed=FIRST_SEED)
    before = peak()
    model.learn(total_episodes=100)
    return model.rollout_buffer.observations.nbytes / 2**20, peak() - before


def long_run():
    model = ReinforceWithBaseline("MlpPolicy", "CartPole-v1", seed=FIRST_SEED)
    return [(model.learn(steps, reset_num_timesteps=False).num_timesteps, peak()) for steps in (100_000, 900_000)]


def alone(function, *args):
    with loky.ProcessPoolExecutor(1) as process:
        return process.submit(function, *args).result()


if __name__ == "__main__":
    rows = [["CnnPolicy, 84 × 84 × 4", "Envs", "Episode steps", "Observations, MB", "Rise in peak, MB"]]
    cases = [(ReinforceWithBaseline, 1, 500), (Reinforce, 1, 5000), (ReinforceWithBaseline, 1, 5000)]
    for case in [*cases, (NaturalReinforce, 1, 5000), (ReinforceWithBaseline, 4, 5000)]:
        rows.append([case[0].__name__, *case[1:], *(f"{mb:.0f}" for mb in alone(images, *case))])
    show(rows)
    rows = [["One long episode and 99 of 10 steps", "Policy", "Long episode", "Observations, MB", "Rise in peak, MB"]]
    sizes = itertools.product(["MlpLstmPolicy", "CnnLstmPolicy"], [1000, 10_000])
    for case in [*((ReinforceWithBaseline, *size) for size in sizes), (NaturalReinforce, "MlpLstmPolicy", 10_000)]:
        rows.append([case[0].__name__, *case[1:], *(f"{mb:.0f}" for mb in alone(recurrent, *case))])
    show(rows)
    show([["CartPole steps", "Peak, MB"], *([f"{steps:,}", f"{mb:.0f}"] for steps, mb in alone(long_run))])
