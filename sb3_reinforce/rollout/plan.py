"""
Which episodes a batch holds.

Whether an episode counts is decided when it starts, and it then runs to its end. Keeping the first episodes to
finish would favour short ones, and bias the gradient.
"""

import math

import numpy as np

UNLIMITED = 2**62


class BatchPlan:
    """
    :param divisor: What the loss is divided by
    :param n_episodes: The most episodes, which are shared out evenly over the envs
    :param n_steps: Episodes start only in this many first rounds. A round is one step of every env that is playing.
    :param turn: The first env to get an extra episode, when they do not divide evenly
    :param seeds: To reset the first envs with, before they play
    """

    may_sample = False  # whether the gradient may use a share of the rows: only if the user left the batch's size to us

    def __init__(
        self,
        n_envs: int,
        divisor: float,
        n_episodes: int | None = None,
        n_steps: int | None = None,
        turn: int = 0,
        seeds: np.ndarray | None = None,
    ) -> None:
        self.divisor, self.n_episodes, self.n_steps, self.seeds = divisor, n_episodes, n_steps, seeds
        self._last_round = n_steps or math.inf
        self._quota = ((n_episodes or UNLIMITED) + (turn - 1 - np.arange(n_envs)) % n_envs) // n_envs
        self._left = self._quota.copy()

    def admit(self, starting: np.ndarray, n_rounds: int) -> np.ndarray:
        """Of the envs that can start an episode now, those whose episode counts. Both are masks."""
        if n_rounds >= self._last_round:
            # An env that has spent all this time finishing an episode from before the batch still gets one.
            self._left = np.minimum(self._left, self._left == self._quota)
            self._last_round = math.inf
        admitted = np.logical_and(starting, self._left)
        self._left -= admitted
        return admitted

    def wants_more(self) -> bool:
        return bool(self._left.any())
