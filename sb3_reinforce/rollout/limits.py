"""
Where an episode is cut, if its env does not end it first.

At the user's ``max_episode_steps`` the env is reset. Without that, an episode that outlasts our patience may be a
task that never ends, or one whose reward comes late. It is trained on in pieces, and its env plays on.
"""

import warnings

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce import defaults
from sb3_reinforce.rollout.probes import declared_time_limit


class EpisodeLimits:
    """``ages`` are the steps since each env's reset. When one reaches its entry in ``deadlines``, ask ``cuts``."""

    def __init__(self, env: VecEnv) -> None:
        self._env, self.max_steps = env, 0  # the user's max_episode_steps
        self.ages, self.deadlines = np.zeros(env.num_envs, int), np.zeros(env.num_envs, int)
        self.in_pieces = np.zeros(env.num_envs, bool)  # the envs that have played on after a cut
        self.longest = 0  # of the episodes that the env ended itself, or that it declared
        self.has_cut = self.has_warned = False

    def choose(self, max_episode_steps: int | None) -> None:
        if self.max_steps != (max_episode_steps or 0):
            self.max_steps = self.deadlines[:] = max_episode_steps or 0

    @property
    def patience(self) -> int:
        return self.max_steps or defaults.patience(self._env.num_envs, self.longest, self.has_cut)

    def restart(self, envs: int | slice | np.ndarray, ended_itself: bool = False) -> None:
        """These envs have been reset."""
        if ended_itself:
            self.longest = max(self.longest, self.ages[envs] if type(envs) is int else self.ages[envs].max())
        self.ages[envs], self.deadlines[envs], self.in_pieces[envs] = 0, self.max_steps or defaults.PIECE_STEPS, False

    def cuts(self, env: int) -> bool:
        """Whether this episode, or this piece of it, ends here. If not, the deadline moves."""
        age = self.ages[env]
        if not (self.max_steps or self.in_pieces[env]):
            if age >= self.patience:
                self.longest = max(self.longest, declared_time_limit(self._env))
            if age < self.patience:
                self.deadlines[env] = self.patience
                return False
        if self.max_steps or not self.has_cut:
            self.warn_of_cut(age)
        self.in_pieces[env] = not self.max_steps
        self.has_cut |= not self.max_steps
        self.deadlines[env] = age + (self.max_steps or defaults.PIECE_STEPS)
        return True

    def warn_of_cut(self, age: int) -> None:
        if not self.has_warned:
            self.has_warned = True
            cut = f"An episode was cut at max_episode_steps={age} and counts as truncated."
            in_pieces = (
                f"An episode has not ended after {age} steps and is trained on in pieces, each logged as an episode. "
                "To set the limit yourself, wrap the env in gymnasium.wrappers.TimeLimit."
            )
            warnings.warn(cut if self.max_steps else in_pieces, stacklevel=2)

    def never_ends(self) -> ValueError:
        return ValueError(
            f"An unused episode ran for {self.patience} steps, and this env cannot be reset early. Give it a "
            "TimeLimit, or raise max_episode_steps."
        )
