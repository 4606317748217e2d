"""Treating an array of observations and a dict of such arrays alike."""

from collections.abc import Callable, Mapping

import numpy as np
from gymnasium import spaces

type Observations = np.ndarray | dict[str, np.ndarray]  # each array has one row per observation
type Rows = slice | np.ndarray
MASK_KEY = "action_mask"
WHOLE = ""  # the key of an observation that is no dict


def by_key[T](observations: T | Mapping[str, T]) -> dict[str, T]:
    """The arrays, or the spaces, under their keys."""
    return dict(observations) if isinstance(observations, dict | spaces.Dict) else {WHOLE: observations}  # type: ignore


def holds_mask(observation_space: spaces.Space) -> bool:
    return isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces


def takes_masks(action_space: spaces.Space) -> bool:
    return isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete)


def build(space: spaces.Space, make: Callable[[str, spaces.Space], np.ndarray]) -> Observations:
    """Observations from ``make(key, subspace)``."""
    if isinstance(space, spaces.Dict):
        return {key: make(key, subspace) for key, subspace in space.items()}
    return make(WHOLE, space)


def zeros(space: spaces.Space, n_rows: int) -> Observations:
    return build(space, lambda _, subspace: np.zeros((n_rows, *(subspace.shape or ())), subspace.dtype))


def copied(observations: Observations, space: spaces.Space) -> Observations:
    """A copy in the space's dtype, since envs may reuse their arrays."""
    arrays = by_key(observations)
    return build(space, lambda key, subspace: np.array(arrays[key], subspace.dtype, order="C"))


def n_rows(observations: Observations) -> int:
    return len(next(iter(by_key(observations).values())))


def take(observations: Observations, rows: Rows | int) -> Observations:
    if isinstance(observations, dict):
        return {key: take(array, rows) for key, array in observations.items()}  # type: ignore[misc]
    return observations.take(rows, 0) if isinstance(rows, np.ndarray) else observations[rows]


def first_invalid(observations: Observations, space: spaces.Space) -> tuple[int, str] | None:
    """The first row that no policy can read, and what is wrong with it."""
    arrays = by_key(observations)
    for key, subspace in by_key(space).items():
        array, name = arrays[key], f"observation {key!r}" if key else "observation"
        if isinstance(subspace, spaces.Discrete | spaces.MultiDiscrete):
            outside = (array < 0) | (array >= (subspace.n if isinstance(subspace, spaces.Discrete) else subspace.nvec))
            if outside.any():
                return int(np.argwhere(outside)[0, 0]), f"{name} is outside {subspace}"
        elif invalid := first_not_finite(array, name):
            return invalid
    return None


def first_not_finite(array: np.ndarray, name: str) -> tuple[int, str] | None:
    if array.dtype.kind != "f" or np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        return None
    return int(np.argwhere(~np.isfinite(array))[0, 0]), f"{name} is NaN or infinite"
