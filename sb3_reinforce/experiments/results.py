"""The runs on one env, summed up over seeds."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sb3_reinforce.experiments.manifest import EnvEntry, Manifest
from sb3_reinforce.experiments.records import Record, Runs
from sb3_reinforce.experiments.statistics import Estimate, holm, iqm_interval, p_value, probability_of_improvement

CURVES = {"training": "Training: mean of the last 100 episodes", "greedy": "Evaluation: greedy actions"}
LONGEST_ARGUMENT = 60  # characters of an env's argument in a title


class Curve(NamedTuple):
    """
    The points at which every run has a score.

    :param seconds: The median training time to each point, or NaN for runs of 0.1.0
    :param scores: ``(n_runs, n_points)``
    """

    steps: np.ndarray
    seconds: np.ndarray
    scores: np.ndarray
    estimate: Estimate


class Duel(NamedTuple):
    """The chance that one algorithm's run beats another's, and the p-value before and after Holm's correction."""

    chance: float
    raw_p: float
    p: float


type Duels = dict[tuple[str, str], Duel]  # each pair in both orders


@dataclass
class Results:
    label: str
    entry: EnvEntry
    runs: Runs = field(default_factory=dict)
    failures: list[Record] = field(default_factory=list)

    @property
    def title(self) -> str:
        """The env's id, with its arguments and wrappers."""
        details = [f"{name}={_shown(value)}" for name, value in self.entry.env_kwargs.items()] + self.entry.wrappers
        return self.entry.id + (f" ({', '.join(details)})" if details else "")

    def scores(self, label: str, column: str = "final_return") -> np.ndarray:
        return np.array([run[column] for run in self.runs[label]], float)

    @cached_property
    def estimates(self) -> dict[str, list[Estimate]]:
        """For each algorithm, its greedy and its sampled return."""
        columns = "final_return", "sampled_return"
        return {label: [iqm_interval(self.scores(label, column)) for column in columns] for label in self.runs}

    @cached_property
    def curves(self) -> dict[str, dict[str, Curve]]:
        """For each kind of curve, each algorithm's."""
        return {kind: {label: self._curve(label, kind) for label in self.runs} for kind in CURVES}

    def _curve(self, label: str, kind: str) -> Curve:
        scores = self.scores(label, f"{kind}_curve")
        steps, known = np.linspace(0, self.entry.steps, scores.shape[1]), ~np.isnan(scores).any(axis=0)
        if self.entry.algorithms[label].code is None:
            seconds = np.full(len(steps), np.nan)
            known[-1] &= kind != "greedy"  # 0.1.0 scored the last point on other episodes than the rest
        else:
            seconds = np.median(self.scores(label, "seconds_curve"), axis=0)
            seconds = seconds[:: (len(seconds) - 1) // (len(steps) - 1)]
        return Curve(steps[known], seconds[known], scores[:, known], iqm_interval(scores[:, known]))

    @cached_property
    def duels(self) -> Duels:
        return duels({label: [self.scores(label)] for label in self.runs})


def by_env(manifest: Manifest, records: Iterable[Record]) -> list[Results]:
    results = {label: Results(label, entry) for label, entry in manifest.items()}
    for record in records:
        own = results[record["env"]]
        (own.failures if "error" in record else own.runs.setdefault(record["algorithm"], [])).append(record)
    return list(results.values())


def duels(strata: Mapping[str, Sequence[np.ndarray]]) -> Duels:
    """:param strata: For each algorithm, its scores on each env"""
    pairs = list(combinations(strata, 2))
    p_values = [p_value(strata[first], strata[second]) for first, second in pairs]
    found = {}
    for (first, second), raw_p, p in zip(pairs, p_values, holm(p_values).tolist(), strict=True):
        chance = float(np.mean(list(map(probability_of_improvement, strata[first], strata[second], strict=True))))
        found[first, second], found[second, first] = Duel(chance, raw_p, p), Duel(1 - chance, raw_p, p)
    return found


def _shown(value: object) -> str:
    text = textwrap.dedent(value).strip().replace("\n", "\\n") if isinstance(value, str) else str(value)
    return text if len(text) <= LONGEST_ARGUMENT else f"{text[: LONGEST_ARGUMENT - 3]}..."
