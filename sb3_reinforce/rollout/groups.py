"""
Groups: several episodes from the same start, which is the same reset seed.

They are played in waves. In a wave each env is reset with a seed of our choosing, and plays at most one episode.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sb3_reinforce.observations import Observations, by_key, take


class Groups(NamedTuple):
    """
    :param seeds: ``(n_groups,)``
    :param size: The sampled episodes in each group
    :param with_greedy: Whether each group also has a greedy episode
    """

    seeds: np.ndarray
    size: int
    with_greedy: bool

    @classmethod
    def draw(cls, n_groups: int, size: int, with_greedy: bool, n_envs: int, rng: np.random.Generator) -> Groups:
        """Envs in lockstep take one seed and count up from it, so each ``n_envs`` of these do too."""
        firsts = rng.integers(2**31 - n_envs, size=-(-n_groups // n_envs))
        return cls((firsts[:, None] + np.arange(n_envs)).ravel()[:n_groups], size, with_greedy)

    def waves(self, n_envs: int, size: int) -> Iterator[np.ndarray]:
        """For each wave, the group that each of its first envs plays, until every group has ``size`` episodes."""
        groups = np.tile(np.arange(len(self.seeds)), size)
        return (groups[start : start + n_envs] for start in range(0, len(groups), n_envs))


def group_of_each_episode(waves: list[np.ndarray]) -> np.ndarray:
    """In the buffer's order, which is env after env."""
    envs = np.concatenate([np.arange(len(wave)) for wave in waves])
    return np.concatenate(waves)[envs.argsort(kind="stable")]


def check_starts(waves: list[np.ndarray], starts: list[Observations]) -> None:
    """:param starts: For each wave, what its envs showed just after their resets"""
    groups = np.concatenate(waves)
    first_of_group = np.unique(groups, return_index=True)[1][groups]
    for key in by_key(starts[0]):
        shown = np.concatenate([by_key(start)[key] for start in starts])
        if not np.array_equal(shown, take(shown, first_of_group)):  # type: ignore[arg-type]
            raise ValueError(
                "Episodes from the same reset seed began with different observations, so they are no group. The env's "
                "reset must call super().reset(seed=seed), and draw only from self.np_random."
            )
