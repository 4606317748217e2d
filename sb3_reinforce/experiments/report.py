"""A comparison in words and tables."""

import json
import re
from itertools import combinations
from typing import Any

import numpy as np

from sb3_reinforce.experiments.curves import Runs
from sb3_reinforce.experiments.experiment import Experiment
from sb3_reinforce.experiments.run import CURVE_EPISODES, FINAL_EPISODES
from sb3_reinforce.experiments.statistics import iqm_interval, probability_of_improvement, separated


def _text(value: str) -> str:
    """The user's words, with nothing in them that Markdown would act on."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w))", r"\\\1", value)


def table(rows: list[list[str]]) -> str:
    """Markdown that also lines up in a terminal. The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def with_interval(scores: Any) -> str:
    value, low, high = iqm_interval(scores)
    return number(value) + ("" if np.isnan(low) else f" [{number(low)}, {number(high)}]")


def summary(experiment: Experiment, runs: Runs, failures: list[dict[str, Any]]) -> str:
    rows = [["Algorithm", "Runs", "Greedy return", "Sampled return", "Solved", "Steps", "Episodes", "Seconds"]]
    for label, group in runs.items():
        solved = [run for run in group if run["solved"]]
        costs = [[run[f"{cost}_to_solve"] for run in solved] for cost in ("steps", "episodes", "seconds")]
        rows.append(
            [
                _text(label),
                str(len(group)),
                *[with_interval([run[score] for run in group]) for score in ("final_return", "sampled_return")],
                "-" if experiment.threshold is None else f"{len(solved)}/{len(group)}",
                *[number(float(np.median(cost))) if solved else "-" for cost in costs],
            ]
        )
    notes = "Returns are interquartile means with 95% bootstrap intervals.\n"
    if experiment.threshold is None:
        notes += "This env has no threshold for being solved. Give one with --threshold."
    else:
        notes += (
            f"Solved: the last 100 training episodes averaged {number(experiment.threshold)} or more. Steps, episodes "
            "and seconds are\nto that point, as medians of the runs that reached it."
        )

    findings = [_verdict(runs, *pair) for pair in combinations(runs, 2)]
    findings += [
        f"{_text(label)} made no update in some runs, because one batch is larger than the step budget."
        for label, group in runs.items()
        if not all(run["updates"] for run in group)
    ]
    findings += [f"FAILED: {_text(run['algorithm'])}, seed {run['seed']}: {_text(run['error'])}" for run in failures]
    return "\n\n".join(filter(None, [table(rows), notes, "\n".join(f"- {finding}" for finding in findings)]))


def _verdict(runs: Runs, first: str, second: str) -> str:
    scores = {label: [run["final_return"] for run in runs[label]] for label in (first, second)}
    if probability_of_improvement(scores[first], scores[second]) < 0.5:
        first, second = second, first
    chance = probability_of_improvement(scores[first], scores[second])
    verdict = "The runs separate them" if separated(*scores.values()) else "The runs do not separate them"
    return f"{_text(first)} beats {_text(second)} in greedy return with probability {chance:.2f}. {verdict}."


def markdown(experiment: Experiment, runs: Runs, failures: list[dict[str, Any]]) -> str:
    finished = [run for group in runs.values() for run in group]
    seeds = sorted({run["seed"] for run in finished + failures})
    setups = {", ".join([run["machine"], *(f"{k} {v}" for k, v in run["versions"].items())]) for run in finished}
    settings = re.sub(r"(?m)^", "    ", json.dumps(experiment.describe(), indent=2))
    sections = [
        f"# {_text(experiment.spec.id)}, {experiment.steps:,} steps",
        summary(experiment, runs, failures),
        "![Learning curves](curves.png)" if runs else "",
        "## Method",
        f"Each algorithm ran on seeds {', '.join(map(str, seeds))}, one thread a run, and was stopped at the same "
        f"step. Final returns are means of {FINAL_EPISODES} episodes on a separate env, and the evaluation curve's "
        f"earlier points of {CURVE_EPISODES}. Seconds leave out evaluation. Runs separate two algorithms when a "
        "Mann–Whitney permutation test gives p < 0.05, with no correction for the number of pairs. "
        "`runs.csv` has each run's scores.",
        "\n".join(f"- {setup}" for setup in sorted(setups)),
        settings,
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
