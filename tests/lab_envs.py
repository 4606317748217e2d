"""Envs for `lab_envs:Id`, which worker processes import by name."""

import os
import time
from pathlib import Path

import gymnasium as gym

from reinforce_envs import GridWorld


class Unlucky(GridWorld):
    """Fails in the run with seed 1: by an exception, or by taking its process down."""

    def __init__(self, crash=False):
        super().__init__()
        self.crash = crash

    def reset(self, *, seed=None, options=None):
        if seed == 1:
            if self.crash:
                os._exit(1)
            raise RuntimeError("=1+1 | unlucky")
        return super().reset(seed=seed)


class Gated(GridWorld):
    """The run with seed 1 writes its process id to `waiting`, then waits while the file `gate` exists."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)

    def reset(self, *, seed=None, options=None):
        if seed == 1 and (self.folder / "gate").exists():
            (self.folder / "pid").write_text(str(os.getpid()))
            (self.folder / "pid").rename(self.folder / "waiting")
            while (self.folder / "gate").exists():
                time.sleep(0.05)
        return super().reset(seed=seed)


gym.register("Unlucky-v0", "lab_envs:Unlucky", max_episode_steps=20)
gym.register("Gated-v0", "lab_envs:Gated", max_episode_steps=20)
