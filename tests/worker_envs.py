"""What the tests of workers send to them. It imports little, so that a worker starts quickly."""

import os
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_reinforce.workers.pool import Pool, Worker


class Erratic(gym.Env):
    """Has masks, draws from its own generator, NumPy's and its space's, and ends at any step or a time limit."""

    observation_space, action_space = spaces.Box(-10, 10, (2,)), spaces.Discrete(3)

    def observe(self):
        self.shown = np.float32([self.np_random.normal(), np.random.normal()])
        return self.shown

    def action_masks(self):
        return np.array([True, True, self.shown[1] > 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_masks()[action]
        self.t += 1
        reward, terminated = (
            float(self.shown[0] * (action - 1) + self.action_space.sample()),
            self.np_random.random() < 0.1,
        )
        return self.observe(), reward, terminated, self.t == 15 and not terminated, {"t": self.t, "pid": os.getpid()}


class Stubborn(Exception):
    """Cannot be pickled."""

    def __init__(self, message, lock):
        super().__init__(message)
        self.lock = lock


class Death(BaseException):
    """Stands for the end of a worker's process."""


class ThreadPool(Pool):
    latency = 0.001

    def __init__(self, n_workers):
        self._workers = [Worker(ThreadPoolExecutor(1)) for _ in range(n_workers)]

    def workers(self):
        return self._workers

    def revive(self, worker, error):
        return isinstance(error, Death)

    def close(self):
        for worker in self._workers:
            worker.executor.shutdown()
