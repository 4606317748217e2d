"""
Summaries of a few runs, after Agarwal et al. (2021). Resampling is seeded, so they repeat exactly.

A *stratum* is the scores of one algorithm on one env. Resampling and shuffling never move a score out of its stratum.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

ALPHA = 0.05  # the share of intervals that may miss, and of tests that may separate equal algorithms
N_RESAMPLES = 9999
# Even the whole range of n runs misses their median with probability 2 / 2ⁿ, so 95% is out of reach below five.
FEWEST_RUNS = 5
FEWEST_RUNS_AN_ENV = 3  # for an interval across envs
BATCH_VALUES = 1_000_000  # resampled scores held at once
NORMAL_FROM = 50  # runs a side, from which a rank sum is as good as normal


class Estimate(NamedTuple):
    """Arrays of one shape, which is ``()`` for a single number. The ends are NaN where the runs are too few."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def iqm(scores: ArrayLike, axis: int = 0) -> np.ndarray:
    """The interquartile mean: the mean without the lowest and highest quarters."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def iqm_interval(scores: ArrayLike, n_resamples: int = N_RESAMPLES) -> Estimate:
    """The IQM over the first axis, with a 95% bootstrap interval at each point of any other axis."""
    ordered = np.sort(np.asarray(scores, float), axis=0)
    sizes = [len(ordered)]
    resampled = np.concatenate([_iqm_weights(counts) @ ordered for counts in _resample(sizes, n_resamples)])
    value = iqm(ordered) if ordered.size else ordered[0]  # a curve with no points, of which older SciPy makes one NaN
    return _interval(value, resampled, _widened_tail(sizes))


def stratified_iqm(strata: Sequence[ArrayLike], widen: bool = True) -> Estimate:
    """
    The IQM of all the scores together, with a 95% stratified bootstrap interval.

    :param widen: ``False`` gives the plain percentile interval, which covers too rarely when runs are few
    """
    scores, sizes = _pooled(strata)
    order = np.argsort(scores)
    resampled = [_iqm_weights(counts[:, order]) @ scores[order] for counts in _resample(sizes, N_RESAMPLES)]
    return _interval(iqm(scores), np.concatenate(resampled), _widened_tail(sizes) if widen else ALPHA / 2)


def performance_profile(strata: Sequence[ArrayLike], levels: np.ndarray, widen: bool = True) -> Estimate:
    """The share of runs that score above each of the ``levels``, with stratified bootstrap intervals."""
    scores, sizes = _pooled(strata)
    above = (scores[:, None] > levels).astype(float)
    resampled = np.concatenate([counts @ above for counts in _resample(sizes, N_RESAMPLES)]) / len(scores)
    return _interval(above.mean(axis=0), resampled, _widened_tail(sizes) if widen else ALPHA / 2)


def _pooled(strata: Sequence[ArrayLike]) -> tuple[np.ndarray, list[int]]:
    arrays = [np.sort(np.asarray(scores, float)) for scores in strata]
    return np.concatenate(arrays), [len(array) for array in arrays]


def _resample(sizes: list[int], n_resamples: int) -> Iterator[np.ndarray]:
    """How often each run is drawn, in batches of shape ``(n_resamples, n_runs)``."""
    rng, batch = np.random.default_rng(0), max(BATCH_VALUES // sum(sizes), 1)
    first, size = np.repeat(np.cumsum(sizes) - sizes, sizes), np.repeat(sizes, sizes)  # of each run's stratum
    for done in range(0, n_resamples, batch):
        drawn = first + (rng.random((min(batch, n_resamples - done), len(size))) * size).astype(int)
        drawn += len(size) * np.arange(len(drawn))[:, None]  # so that one count serves all the rows
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)


def _iqm_weights(counts: np.ndarray) -> np.ndarray:
    """Each score's weight in a resample's IQM, from how often it was drawn. The scores are in rising order."""
    n_runs = counts.shape[1]
    cut = n_runs // 4
    kept = np.diff(counts.cumsum(axis=1).clip(cut, n_runs - cut), axis=1, prepend=cut)
    return kept / (n_runs - 2 * cut)


def _widened_tail(sizes: list[int]) -> float:
    """
    The share of resamples to leave out at each end, by the expanded percentile interval of Hesterberg (2014).

    Resamples of n runs spread less than new runs would, by √((n − 1) / n), and that spread is itself uncertain, as
    in Student's t. Leaving out less than 2.5% makes up for both.
    """
    freedom = sum(sizes) - len(sizes)
    if freedom < FEWEST_RUNS - 1 or min(sizes) < FEWEST_RUNS_AN_ENV:
        return np.nan
    # Of several envs, those at the top and bottom are trimmed away, and say little of the spread in the middle.
    t = stats.t.ppf(ALPHA / 2, max(freedom / 2, min(sizes) - 1))
    return float(stats.norm.cdf(np.sqrt(sum(sizes) / freedom) * t))


def _interval(value: np.ndarray, resampled: np.ndarray, tail: float) -> Estimate:
    if np.isnan(tail):
        return Estimate(value, value * np.nan, value * np.nan)
    low, high = np.quantile(resampled, [tail, 1 - tail], axis=0)
    return Estimate(value, np.minimum(low, value), np.maximum(high, value))  # whatever the rounding


def probability_of_improvement(first: ArrayLike, second: ArrayLike) -> float:
    """The chance that a run of the first beats a run of the second. A tie counts half."""
    return 0.5 + float(_rank_shares(first, second)[: np.size(first)].sum())


def _rank_shares(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """The ranks of all the runs, scaled so that the first's add up to its probability of improvement less ½."""
    ranks = stats.rankdata(np.concatenate([np.ravel(first), np.ravel(second)]))
    return (ranks - ranks.mean()) / (np.size(first) * np.size(second))


def p_value(first: Sequence[ArrayLike], second: Sequence[ArrayLike]) -> float:
    """
    A two-sided Mann–Whitney test of two algorithms, each given as its strata, by permutation because scores often tie.

    It is the chance that shuffling the runs of each env between the two takes the mean probability of improvement at
    least as far from ½ as it is.
    """
    pairs = list(zip(first, second, strict=True))
    observed = sum(probability_of_improvement(*pair) - 0.5 for pair in pairs)
    rng = np.random.default_rng(0)
    shuffled = [_shuffled(*pair, rng) for pair in pairs]
    null = shuffled[0] if len(pairs) == 1 else np.sum([rng.choice(one, N_RESAMPLES) for one in shuffled], axis=0)
    as_far = np.count_nonzero(np.abs(null) >= abs(observed) - 1e-12)
    sampled = len(null) == N_RESAMPLES  # then the observed split counts as one more, so that p is never 0
    return float((as_far + sampled) / (len(null) + sampled))


def _shuffled(first: ArrayLike, second: ArrayLike, rng: np.random.Generator) -> np.ndarray:
    """The probability of improvement less ½, for every way to split the runs, or for a sample of the ways."""
    shares, n, m = _rank_shares(first, second), np.size(first), np.size(second)
    if min(n, m) >= NORMAL_FROM:
        return rng.normal(0, shares.std(ddof=1) * np.sqrt(n * m / (n + m)), N_RESAMPLES)
    if min(n, m) == 1:  # SciPy wants two runs a side
        return shares if n == 1 else -shares
    return stats.permutation_test(
        (shares[:n], shares[n:]),
        lambda own, _, axis: own.sum(axis),
        n_resamples=N_RESAMPLES,
        batch=max(BATCH_VALUES // (n + m), 1),
        rng=rng,
    ).null_distribution


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's correction: with these in place of the p-values, ALPHA bounds the chance of any false finding."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)
