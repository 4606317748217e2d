"""Which episodes count. Every rule here looks only at the past, so it cannot favour an episode for how it goes."""

import math

import numpy as np

from sb3_reinforce.rollout.buffer import EpisodeBuffer

# The default batch lasts long enough that the wait for the slowest env is a small part of it, up to this size.
STEPS_PER_UNUSED_STEP, LARGE_BATCH = 5, 65_536
# Where rewards are rare, it aims to hold this many of them, in up to this many steps.
MIN_REWARDS, SPARSE_BATCH = 64, 1024


class BatchPlan:
    """
    One batch: episodes count until ``n_steps`` steps per env have passed, or ``n_episodes`` have started.

    :param divisor: What the loss is divided by
    :param turn: Which env is the first to get an extra episode, when they do not divide evenly
    """

    def __init__(self, n_envs: int, n_steps: int | None, n_episodes: int | None, divisor: int, turn: int = 0) -> None:
        self.divisor = divisor
        self._window = n_steps or math.inf
        shares = (n_episodes or 2**62) + (turn - 1 - np.arange(n_envs)) % n_envs
        self._quota = shares // n_envs
        self._left = self._quota.copy()

    def admit(self, starting: np.ndarray, t: int) -> np.ndarray:
        """Of the envs that start an episode at step ``t``, those whose episode counts."""
        if t >= self._window:
            # An env that has spent the whole window on an old episode's tail still gets one.
            self._left = np.minimum(self._left, self._left == self._quota)
            self._window = math.inf
        admitted = np.logical_and(starting, self._left)
        self._left -= admitted
        return admitted

    def wants_more(self) -> bool:
        return bool(self._left.any())


def grown_batch(num_timesteps: int) -> int:
    """Small batches make a quick start. Later the gradient is fainter, and larger ones are steadier and cheaper."""
    return min(num_timesteps // 64, 400)


def default_n_steps(last: EpisodeBuffer, n_played: int, n_envs: int, min_steps: int, min_episodes: int) -> int:
    """
    The steps per env in which to start episodes, when the user gave no batch size.

    :param last: The previous batch
    :param n_played: The steps that it took, surplus ones included
    :param min_steps: The fewest steps in a batch, over all envs
    :param min_episodes: About the fewest episodes, which matters once they are long
    """
    n_steps = min_steps / n_envs
    if len(last):
        length = len(last) / len(last.episode_lengths)
        unused = (n_played - len(last)) / n_envs
        efficient = min(STEPS_PER_UNUSED_STEP * unused - length, LARGE_BATCH / n_envs)
        # Adam takes a full step on one lucky episode, and the policy would settle before it had explored.
        rewarded = np.count_nonzero(last.rewards)
        sparse = min(MIN_REWARDS * len(last) / rewarded if rewarded else math.inf, SPARSE_BATCH) / n_envs
        n_steps = max(n_steps, (min_episodes / n_envs - 1) * length + 1, efficient, sparse)
    return math.ceil(n_steps)
