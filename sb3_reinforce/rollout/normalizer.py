"""Observation statistics that live inside the policy, so that saving, predicting and exporting need nothing else."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor

from sb3_reinforce import defaults
from sb3_reinforce.observations import MASK_KEY, Observations, by_key
from sb3_reinforce.rollout.moments import take_in

ROUNDING, SMALLEST_STD = 1e-7, 1e-12  # a feature that has never varied must not magnify float32's rounding


def measured_keys(space: spaces.Space) -> list[str]:
    """The entries that have units. SB3 already gives images and discrete values a fixed size, and a mask has none."""
    boxes = {key: subspace for key, subspace in by_key(space).items() if isinstance(subspace, spaces.Box)}
    return [key for key, box in boxes.items() if key != MASK_KEY and not is_image_space(box)]


class Normalizer(BaseFeaturesExtractor):
    """Standardises and clips some of the features. Until it has seen data, it changes nothing."""

    mean: th.Tensor
    std: th.Tensor
    count: th.Tensor
    limit: th.Tensor

    def _add_statistics(self, keys: list[str], columns: np.ndarray) -> None:
        self._keys, self._columns = keys, columns
        self.register_buffer("mean", th.zeros(self.features_dim))
        self.register_buffer("std", th.ones(self.features_dim))
        self.register_buffer("count", th.zeros((), dtype=th.long))
        self.register_buffer("limit", th.full((self.features_dim,), math.inf), persistent=False)

    def forward(self, observations: Any) -> th.Tensor:
        return self.standardize(super().forward(observations))

    def standardize(self, features: th.Tensor) -> th.Tensor:
        return ((features - self.mean) / self.std).clamp(-self.limit, self.limit)

    def in_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        """The same for ``(n, features_dim)`` arrays, on views of the statistics."""
        mean, std, limit = (tensor.numpy()[None] for tensor in (self.mean, self.std, self.limit))
        within = defaults.CLIP**2

        def standardize(features: np.ndarray) -> np.ndarray:
            x = features - mean
            x /= std
            flat = x.ravel()
            if flat.dot(flat) >= within:  # for one short observation, this product shows that nothing needs clipping
                np.maximum(np.minimum(x, limit, out=x), -limit, out=x)
            return x

        return standardize

    def _rows(self, observations: Observations) -> np.ndarray:
        """``(n, n_columns)``: what the statistics are of."""
        arrays = [by_key(observations)[key] for key in self._keys]
        if len(arrays[0]) > (most := defaults.statistics_rows(len(self._columns))):
            arrays = [array[np.linspace(0, len(array) - 1, most).astype(int)] for array in arrays]
        return np.hstack([array.reshape(len(array), -1) for array in arrays], dtype=float)

    def update(self, observations: Observations) -> None:
        """Take a batch of observations into the statistics."""
        mean, std = (tensor.numpy(force=True)[self._columns].astype(float) for tensor in (self.mean, self.std))
        rows = self._rows(observations)
        statistics = _joined(mean, std, int(self.count), rows)
        if not self.count or (statistics.var > 4 * std**2).any():  # only then can an outlier have done harm
            statistics = _joined(mean, std, int(self.count), _without_outliers(rows))
        self._set(statistics.mean, np.sqrt(statistics.var), statistics.count)

    def start(self, observations: Observations) -> None:
        """Scale by these observations, but leave it to ``update`` to count them."""
        self.update(observations)
        self.count.zero_()
        if any(by_key(observations)[key].dtype == float for key in self._keys):
            _warn_if_lost_to_rounding(self._rows(observations))

    @property
    def has_started(self) -> bool:
        return bool(self.count) or bool(self.limit.isfinite().any())

    def adopt(self, statistics: RunningMeanStd) -> None:
        """Take over ``VecNormalize``'s statistics, with the ε that it adds."""
        self._set(statistics.mean.ravel(), np.sqrt(statistics.var.ravel() + 1e-8), statistics.count)

    def _set(self, mean: np.ndarray, std: np.ndarray, count: float) -> None:
        std = np.maximum(std, ROUNDING * np.abs(mean) + SMALLEST_STD)
        for tensor, values in (self.mean, mean), (self.std, std):
            tensor[self._columns] = th.from_numpy(values.astype(np.float32)).to(tensor.device)
        if not self.count:
            self.limit[self._columns] = defaults.CLIP
        self.count.fill_(round(count))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, unscaled in ("mean", 0), ("std", 1), ("count", 0):  # as for A2C's weights, which come without
            state.setdefault(prefix + name, th.full_like(getattr(self, name), unscaled))
        super()._load_from_state_dict(state, prefix, *args)
        self.limit[self._columns] = defaults.CLIP if self.count else math.inf


def _joined(mean: np.ndarray, std: np.ndarray, count: int, rows: np.ndarray) -> RunningMeanStd:
    statistics = RunningMeanStd(epsilon=count)
    statistics.mean, statistics.var = mean, std**2
    take_in(statistics, rows)
    return statistics


def _without_outliers(rows: np.ndarray) -> np.ndarray:
    """One wild reading would widen a deviation for the rest of the run, until all ordinary values looked alike."""
    n_spared = 1 + len(rows) // defaults.ROWS_PER_OUTLIER
    if len(rows) < 8 * n_spared:
        return rows
    low, high = np.sort(rows, axis=0)[[n_spared, -1 - n_spared]]
    ordinary = rows.clip(low, high)
    return np.where((np.abs(rows - ordinary) > defaults.OUTLIER * (high - low)) & (high > low), ordinary, rows)


def _warn_if_lost_to_rounding(rows: np.ndarray) -> None:
    spread, size = np.ptp(rows, axis=0), np.abs(rows).max(axis=0)
    if len(lost := np.flatnonzero((spread > 1e-12 * size) & (spread < 4 * ROUNDING * size))):
        warnings.warn(
            f"An observed number varies by only {spread[lost[0]]:.3g} around {size[lost[0]]:.3g}. Policies compute in "
            "float32, which cannot tell such values apart. Subtract the offset in the env.",
            stacklevel=2,
        )


class NormalizingExtractor(Normalizer, FlattenExtractor):
    """For a ``Box``."""

    def __init__(self, observation_space: spaces.Space) -> None:
        FlattenExtractor.__init__(self, observation_space)
        self._add_statistics(list(by_key(observation_space)), np.arange(self.features_dim))


class NormalizingDictExtractor(Normalizer, CombinedExtractor):
    """For the entries of a ``Dict`` that have units."""

    def __init__(self, observation_space: spaces.Dict, **kwargs: Any) -> None:
        CombinedExtractor.__init__(self, observation_space, **kwargs)
        measured = measured_keys(observation_space)
        keys = [key for key in observation_space if key in measured and self._is_flat(key)]
        widths: dict[str, Any] = {
            key: spaces.flatdim(space) if self._is_flat(key) else self.extractors[key].features_dim
            for key, space in observation_space.items()
        }
        self._add_statistics(keys, np.flatnonzero(np.repeat([key in keys for key in widths], list(widths.values()))))

    def _is_flat(self, key: str) -> bool:
        return isinstance(self.extractors[key], th.nn.Flatten)
