"""A comparison in words, as Markdown that also reads well in a terminal."""

import json
import math
import re
import textwrap

from sb3_reinforce.experiments import tables
from sb3_reinforce.experiments.across import Across
from sb3_reinforce.experiments.evaluation import CURVE_EPISODES, FINAL_EPISODES
from sb3_reinforce.experiments.results import Duels, Results
from sb3_reinforce.experiments.statistics import ALPHA, FEWEST_RUNS, FEWEST_RUNS_AN_ENV
from sb3_reinforce.experiments.tables import Rows, interval, number

WIDTH = 110
MOST_FAILURES_LISTED = 10


def _text(value: str) -> str:
    """The user's words, with nothing in them that Markdown would act on."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w))", r"\\\1", value)


def table(rows: Rows) -> str:
    """Markdown that also lines up in a terminal. The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _labelled_table(rows: Rows) -> str:
    return table([[_text(label), *cells] for label, *cells in rows])


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _prose(*sentences: str) -> str:
    return textwrap.fill(" ".join(filter(None, sentences)), WIDTH, break_on_hyphens=False)


def _bullets(findings: list[str]) -> str:
    """Each starts with words of ours, since a label such as "1. try" would start a list of its own."""
    return "\n".join(f"- {_text(finding)}" for finding in findings)


def summary(results: list[Results], across: Across | None, pictures: dict[str | None, str] | None = None) -> str:
    """:param pictures: The figure to show with each env, and under ``None`` with all of them"""
    shown = {env: f"![Figure]({name})" for env, name in (pictures or {}).items()}
    sections = [_paragraphs(_env_section(own), shown.get(own.label, "")) for own in results]
    if across is not None:
        sections.append(_paragraphs(_across_section(across), shown.get(None, "")))
    return _paragraphs(*sections, _legend(results))


def _env_section(results: Results) -> str:
    entry, findings = results.entry, _findings(results)
    if entry.threshold is not None:
        solved = f"Solved means that the last 100 training episodes averaged {number(entry.threshold)} or more."
    else:
        advice = "To time that, compare on this env alone with --threshold, in a new folder."
        solved = "" if entry.out_of_reach else f"This env has no threshold for being solved. {advice}"
    best = "" if entry.best is None else f"The best possible return is {number(entry.best)}."
    if entry.best is not None and entry.horizon is not None:
        best += f" The env has no time limit, so returns are those of {entry.horizon:,} steps at most."
    return _paragraphs(
        f"## {_text(results.title)}, {entry.steps:,} steps",
        _paragraphs(_labelled_table(tables.scores_table(results)), _prose(solved, best)) if results.runs else "",
        _labelled_table(tables.duels_table(results.duels)) if results.duels else "",
        _bullets(findings),
    )


def _findings(results: Results) -> list[str]:
    entry, findings = results.entry, _verdicts(results.duels) + _too_few_runs(results)
    findings += [entry.out_of_reach] if entry.out_of_reach else []
    for label, runs in results.runs.items():
        if not all(run["updates"] for run in runs):
            findings.append(f"In some runs {label} made no update, because it needs more steps than the budget.")
        if any(run.get("ignored_masks") for run in runs):
            findings.append(f"The env offers action masks, but {label} trained and was scored without them.")
        if n_cut := sum(run.get("episodes_cut", 0) for run in runs):
            findings.append(
                f"The env has no time limit, so {n_cut:,} of the episodes that scored {label} were cut at "
                f"{entry.horizon:,} steps. To choose the limit, add --env-kwargs max_episode_steps=N."
            )
    if old := [label for label in results.runs if entry.algorithms[label].code is None]:
        findings.append(
            f"Release 0.1.0 made the runs of {' and '.join(old)}. It did not record their code, and its seeds shared "
            "evaluation episodes, so on a noisy env their intervals are too narrow."
        )
    failed = [f"FAILED: {run['algorithm']}, seed {run['seed']}: {run['error']}" for run in results.failures]
    if len(failed) > MOST_FAILURES_LISTED:
        failed[MOST_FAILURES_LISTED:] = [f"FAILED: {len(failed) - MOST_FAILURES_LISTED:,} more, listed in runs.csv."]
    if failed and results.runs:
        failed.append("The scores leave out the failed runs, which may flatter their algorithm.")
    return findings + failed


def _verdicts(duels: Duels) -> list[str]:
    beaten: dict[str, list[str]] = {}
    for (first, second), duel in duels.items():
        if duel.p < ALPHA and duel.chance > 0.5:
            beaten.setdefault(first, []).append(second)
    verdicts = [f"The runs show that {label} beats {' and '.join(losers)}." for label, losers in beaten.items()]
    if any(duel.p >= ALPHA for duel in duels.values()):
        verdicts.append(f"The runs do not separate {'any other pair' if beaten else 'any pair'}.")
    return verdicts


def _too_few_runs(results: Results) -> list[str]:
    """Of the C(2n, n) ways to split n runs a side, two are the most extreme, so p is never less than their share."""
    n_pairs = len(results.duels) // 2
    needed = next(n for n in range(1, 100) if n_pairs * 2 / math.comb(2 * n, n) < ALPHA)
    if any(len(runs) >= needed for runs in results.runs.values()) or not results.runs:
        return []
    return [f"No result could separate a pair with so few runs. That takes at least {needed} seeds here."]


def _across_section(across: Across) -> str:
    findings = _verdicts(across.duels)
    if any(not interval(widened) for widened, _ in across.estimates.values()):
        findings.append(f"An interval across envs takes {FEWEST_RUNS_AN_ENV} runs on each.")
    findings += [f"Left out: {label} has no runs on {' or '.join(envs)}." for label, envs in across.missing.items()]
    findings += [
        f"Left out: on {env} no run beat the return that counts as 0. Give its scale with --score-range."
        for env in across.flat_envs
    ]
    return _paragraphs(
        f"## Across {len(across.scales)} env{'' if len(across.scales) == 1 else 's'}",
        _labelled_table(tables.across_table(across)) if across.strata else "",
        _labelled_table(tables.scales_table(across)) if across.strata else "",
        _labelled_table(tables.duels_table(across.duels)) if across.duels else "",
        _bullets(findings),
    )


def _legend(results: list[Results]) -> str:
    counts = [len(runs) for own in results for runs in own.runs.values()]
    if not counts:
        return ""
    return _prose(
        "Returns are interquartile means",
        "with 95% bootstrap intervals." if min(counts) >= FEWEST_RUNS else "over the runs.",
        f"A 95% interval, in square brackets, takes {FEWEST_RUNS} runs; round ones give the range of fewer."
        * (min(counts) < FEWEST_RUNS),
        "Steps, episodes and seconds are what it took to solve, as medians of the runs that did.",
        "A matrix gives the chance that a run of the row beats a run of the column in greedy return, and a p-value "
        f"corrected for its number of pairs. A star marks p < {ALPHA}." * any(own.duels for own in results),
    )


def markdown(results: list[Results], across: Across | None, pictures: dict[str | None, str]) -> str:
    finished = [run for own in results for runs in own.runs.values() for run in runs]
    setups = {", ".join([run["machine"], *(f"{k} {v}" for k, v in run["versions"].items())]) for run in finished}
    rows = [["Env", "Algorithm", "Seeds", "Greedy returns", "In TensorBoard", "Settings"]]
    for own in results:
        for label, runs in own.runs.items():
            entry = own.entry.algorithms[label]
            scored = "exact" if runs[0].get("exact") else f"{FINAL_EPISODES} episodes"
            seeds = _spans([run["seed"] for run in runs])
            rows.append([*map(_text, [own.label, label, seeds, scored, entry.short, json.dumps(entry.settings)])])
    method = _prose(
        "Each run had one thread, and was stopped at the same step as the others on its env. Seconds leave out",
        "evaluation. Returns that are not exact are means of episodes on separate envs, and the evaluation curve then",
        f"repeats {CURVE_EPISODES} other episodes at every point. Intervals are expanded percentile bootstrap",
        "intervals, stratified by env where they span several. The p-values are those of a two-sided Mann–Whitney",
        "permutation test, with Holm's correction within each matrix. `runs.csv` has each run's scores, and",
        "`experiment.json` the rest of the set-up.",
    )
    parts = "# Comparison", summary(results, across, pictures), "## Method", method, table(rows)
    return _paragraphs(*parts, _bullets(sorted(setups))) + "\n"


def _spans(seeds: list[int]) -> str:
    """As in "0 to 4, 7"."""
    present = set(seeds)
    starts, ends = ([seed for seed in seeds if seed + step not in present] for step in (-1, 1))
    return ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in zip(starts, ends, strict=True))
