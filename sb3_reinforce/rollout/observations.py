"""Treating an array of observations and a dict of such arrays alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

Observations = Any  # an array with one row per observation, or a dict of those


def parts(observations: Observations) -> dict[str | None, Any]:
    """The arrays (or spaces) by key. A plain one has the key ``None``."""
    by_key: Any = observations if isinstance(observations, dict | spaces.Dict) else {None: observations}
    return dict(by_key)


def join(arrays: dict[str | None, Any]) -> Observations:
    """The inverse of :func:`parts`."""
    return arrays.get(None, arrays)


def n_rows(observations: Observations) -> int:
    return len(next(iter(observations.values())) if isinstance(observations, dict) else observations)


def take(observations: Observations, rows: Any) -> Observations:
    if isinstance(observations, dict):
        return {key: array[rows] for key, array in observations.items()}
    return observations[rows]


def copier(space: spaces.Space) -> Callable[[Observations], Observations]:
    """A function that copies observations into the space's dtype, since envs may reuse their arrays."""
    if isinstance(space, spaces.Dict):
        copiers = {key: copier(subspace) for key, subspace in space.items()}
        return lambda observations: {key: copy(observations[key]) for key, copy in copiers.items()}
    dtype = space.dtype
    return lambda observations: np.array(observations, dtype, order="C")


def first_invalid(observations: Observations, space: spaces.Space) -> tuple[int, str] | None:
    """The first row that no policy can read, and what is wrong with it."""
    arrays = parts(observations)
    for key, subspace in parts(space).items():
        array, name = arrays[key], "observation" if key is None else f"observation {key!r}"
        if isinstance(subspace, spaces.Discrete | spaces.MultiDiscrete):
            valid = (array >= 0) & (array < (subspace.n if isinstance(subspace, spaces.Discrete) else subspace.nvec))
            problem = f"{name} is outside {subspace}"
        elif array.dtype.kind == "f":
            valid, problem = np.isfinite(array), f"{name} is NaN or infinite"
        else:
            continue
        if not valid.all():
            return int(np.argwhere(~valid)[0, 0]), problem
    return None
