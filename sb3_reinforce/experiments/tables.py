"""A comparison's tables, as rows of plain text with the header first."""

import numpy as np

from sb3_reinforce.experiments.across import Across
from sb3_reinforce.experiments.results import Duels, Results
from sb3_reinforce.experiments.statistics import ALPHA, Estimate

type Rows = list[list[str]]


def number(value: float | np.ndarray) -> str:
    return f"{value:,.0f}" if np.abs(value) >= 1000 else f"{value:.4g}"


def interval(estimate: Estimate) -> str:
    return "" if np.isnan(estimate.low) else f"[{number(estimate.low)}, {number(estimate.high)}]"


def with_interval(estimate: Estimate) -> str:
    return f"{number(estimate.value)} {interval(estimate)}".strip()


def _score(estimate: Estimate, scores: np.ndarray) -> str:
    """The IQM with its interval, or where the runs are too few for that, with their range."""
    spread = f"({number(scores.min())} to {number(scores.max())})" if len(scores) > 1 else ""
    return f"{number(estimate.value)} {interval(estimate) or spread}".strip()


def scores_table(results: Results) -> Rows:
    rows = [["Algorithm", "Runs", "Greedy return", "Sampled return", "Solved", "Steps", "Episodes", "Seconds"]]
    for label, runs in results.runs.items():
        solved = [run for run in runs if run["solved"]]
        costs = [[run[f"{cost}_to_solve"] for run in solved] for cost in ("steps", "episodes", "seconds")]
        scores = [results.scores(label, column) for column in ("final_return", "sampled_return")]
        rows.append(
            [
                label,
                str(len(runs)),
                *map(_score, results.estimates[label], scores, strict=True),
                "-" if results.entry.threshold is None else f"{len(solved)}/{len(runs)}",
                *[number(np.median(cost)) if solved else "-" for cost in costs],
            ]
        )
    return rows


def across_table(across: Across) -> Rows:
    rows = [["Algorithm", "Runs per env", "Normalised IQM", "Plain percentile interval"]]
    for label, (widened, plain) in across.estimates.items():
        score = with_interval(widened)
        rows.append([label, str(len(across.strata[label][0])), score, interval(plain) if interval(widened) else "-"])
    return rows


def scales_table(across: Across) -> Rows:
    return [["Env", "Counts as 0", "Counts as 1"]] + [
        [env, f"{number(scale.low)} ({scale.low_is})", f"{number(scale.high)} ({scale.high_is})"]
        for env, scale in across.scales.items()
    ]


def duels_table(duels: Duels) -> Rows:
    """The columns are numbered, since labels can be long."""
    labels = list(dict.fromkeys(first for first, _ in duels))
    rows = [["Row beats column", *(f"({n})" for n in range(1, len(labels) + 1))]]
    for n, first in enumerate(labels, 1):
        cells = [duels.get((first, second)) for second in labels]
        texts = [f"{d.chance:.2f}, p = {_p(d.p)}{' *' if d.p < ALPHA else ''}" if d else "-" for d in cells]
        rows.append([f"({n}) {first}", *texts])
    return rows


def _p(value: float) -> str:
    return f"{value:.3f}" if 0.04 < value < 0.06 else f"{value:.2g}"  # one more digit where the verdict turns on it
