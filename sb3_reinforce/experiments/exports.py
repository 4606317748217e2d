"""A comparison's numbers as CSV, and its tables as LaTeX."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from sb3_reinforce.experiments import tables
from sb3_reinforce.experiments.across import Across
from sb3_reinforce.experiments.records import COLUMNS, Record
from sb3_reinforce.experiments.results import Results
from sb3_reinforce.experiments.tables import Rows

type Row = Sequence[object]

LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    **{sign: f"${name}$" for sign, name in {"−": "-", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx"}.items()},
    **{sign: f"$\\{unicodedata.name(sign).split()[-1].lower()}$" for sign in "αβγδεζηθικμνξπρστυφχψω"},
    **{sign: f"$\\{unicodedata.name(sign).split()[-1].title()}$" for sign in "ΓΔΘΞΠΣΦΨΩ"},
    "λ": r"$\lambda$",  # which Unicode spells without the b
    "Λ": r"$\Lambda$",
}


def as_csv(rows: Iterable[Row]) -> str:
    """What is missing or unknown is left empty."""
    text = io.StringIO()
    csv.writer(text).writerows(["" if isinstance(x, float) and math.isnan(x) else x for x in row] for row in rows)
    return text.getvalue()


def run_rows(records: list[Record]) -> Iterator[Row]:
    yield COLUMNS
    yield from ([record.get(column) for column in COLUMNS] for record in records)


def curve_rows(results: list[Results]) -> Iterator[Row]:
    yield "env", "algorithm", "curve", "step", "seconds", "runs", "iqm", "low", "high"
    for own in results:
        for kind, curves in own.curves.items():
            for label, curve in curves.items():
                for step, seconds, *estimate in zip(curve.steps, curve.seconds, *curve.estimate, strict=True):
                    yield own.label, label, kind, round(step), float(seconds), len(curve.scores), *map(float, estimate)


def pair_rows(results: list[Results], across: Across | None) -> Iterator[Row]:
    yield "env", "algorithm", "against", "probability_of_improvement", "p_value", "corrected_p_value"
    matrices = [(own.label, own.duels) for own in results] + ([("all", across.duels)] if across else [])
    for env, duels in matrices:
        yield from ((env, *pair, *duel) for pair, duel in duels.items())


def aggregate_rows(across: Across) -> Iterator[Row]:
    yield "algorithm", "runs_per_env", "iqm", "low", "high", "percentile_low", "percentile_high"
    for label, (widened, plain) in across.estimates.items():
        yield label, len(across.strata[label][0]), *map(float, [*widened, plain.low, plain.high])


def normalized_rows(across: Across) -> Iterator[Row]:
    """For each algorithm, the runs × envs matrix that rliable takes."""
    yield "algorithm", *across.scales
    for label, strata in across.strata.items():
        yield from ((label, *map(float, scores)) for scores in zip(*strata, strict=True))


def profile_rows(across: Across) -> Iterator[Row]:
    yield "algorithm", "normalized_score", "share_above", "low", "high"
    for label, profile in across.profiles.items():
        yield from ((label, *map(float, point)) for point in zip(across.levels, *profile, strict=True))


def latex_text(text: str) -> str:
    return re.sub(r"([-,])(?=\1)", r"\1{}", text.translate(str.maketrans(LATEX)))  # -- and ,, would join


def latex(results: list[Results], across: Across | None) -> str:
    """Each table as a ``tabular`` that needs no package, under a comment that names it."""
    named: list[tuple[str, Rows]] = []
    for own in results:
        named.append((f"{own.title}, {own.entry.steps:,} steps", tables.scores_table(own)))
        named.append((f"{own.title}, pair by pair", tables.duels_table(own.duels)))
    if across is not None:
        named.append(("Across envs", tables.across_table(across)))
        named.append(("Across envs, pair by pair", tables.duels_table(across.duels)))
    return "\n".join(f"% {' '.join(name.split())}\n{_tabular(rows)}" for name, rows in named if len(rows) > 1)


def _tabular(rows: Rows) -> str:
    """A page is narrow, so columns that hold nothing are left out."""
    filled = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
    rows = [list(row) for row in zip(*filled, strict=True)]
    header, *body = (
        " & ".join([latex_text(label), *(re.sub(r"(?<!e)-(?=\d)", "$-$", cell) for cell in cells)]) + r" \\"
        for label, *cells in rows
    )
    columns = "l" + "r" * (len(rows[0]) - 1)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline", "\\end{tabular}\n"]
    )
