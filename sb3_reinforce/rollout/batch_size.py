"""Which episodes count. Every rule here looks only at the past, so it cannot favour an episode for how it goes."""

import math
from typing import Any

import numpy as np

from sb3_reinforce.rollout.buffer import EpisodeBuffer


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


def default_n_steps(last: EpisodeBuffer, model: Any) -> int:
    """
    The steps per env in which to start episodes, when the user gave no batch size: the most that any aim asks for.

    :param last: The previous batch
    """
    n_envs = model.n_envs
    # Small batches make a quick start. Later the gradient is fainter, and larger ones are steadier and cheaper.
    aims = [model.MIN_STEPS, min(model.num_timesteps / 64, 400)]
    if len(last):
        mean_length = len(last) / len(last.episode_lengths)
        aims.append((model.MIN_EPISODES - n_envs) * mean_length + 1)
        # Where rewards are rare, wait for several: Adam takes a full step on one lucky episode, and the policy
        # would settle before it had explored.
        n_rewards = np.count_nonzero(last.rewards)
        aims.append(min(64 * len(last) / n_rewards if n_rewards else math.inf, 1024))
        # Keep the wait for the slowest env to about a sixth of the batch, but leave the budget room for several.
        largest = min(max(model._total_timesteps / 6, 2**16), 2**19)
        aims.append(min(5 * last.n_unused - n_envs * mean_length, largest))
    return math.ceil(max(aims) / n_envs)
