"""Summaries of a few runs, after Agarwal et al. (2021). Resampling is seeded, so they repeat exactly."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats


class Estimate(NamedTuple):
    value: Any
    low: Any
    high: Any


def iqm(scores: Any, axis: int = 0) -> Any:
    """The interquartile mean: the mean without the lowest and highest quarters."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def iqm_interval(scores: Any, n_resamples: int = 9999) -> Estimate:
    """The IQM over the first axis, with its 95% percentile-bootstrap interval. One run gives NaN for that."""
    scores = np.sort(np.asarray(scores, float), axis=0)
    value = iqm(scores)
    if len(scores) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    result = stats.bootstrap((scores,), iqm, n_resamples=n_resamples, batch=500, method="percentile", rng=0)
    return Estimate(value, *result.confidence_interval)


def probability_of_improvement(first: Any, second: Any) -> float:
    """The chance that a run of the first beats a run of the second. A tie counts half."""
    return float((np.sign(np.subtract.outer(first, second)).mean() + 1) / 2)


def separated(first: Any, second: Any) -> bool:
    """Whether a two-sided Mann–Whitney test, by permutation because scores often tie, has p < 0.05."""
    if min(len(first), len(second)) < 2:
        return False
    return bool(stats.mannwhitneyu(first, second, method=stats.PermutationMethod(rng=0)).pvalue < 0.05)
