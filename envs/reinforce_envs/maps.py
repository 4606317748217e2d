"""Reading a gridworld's map from text."""

from collections.abc import Sequence

import numpy as np

START, GOAL, OBSTACLE, WALL, FREE = "S", "G", "X", "#", "."
CELLS = frozenset("SGX#.sgx")
MAX_CELLS = 1_000_000


def parse_map(layout: str | Sequence[str]) -> np.ndarray:
    """
    Turn a typed map into a ``(rows, columns)`` array of upper-case letters.

    Errors count lines and columns from 1, in the text as it was given.
    """
    if isinstance(layout, list | tuple) and all(isinstance(row, str) for row in layout):
        layout = "\n".join(row.rstrip() for row in layout)
    if not isinstance(layout, str):
        raise TypeError(f"layout must be the map as text, or a list of its rows, not {type(layout).__name__}")
    layout = layout.removeprefix("\ufeff")
    if len("".join(layout.split())) > MAX_CELLS:
        raise ValueError(f"The map has more than {MAX_CELLS:,} cells, which is the limit")

    rows: list[list[str]] = []
    has_start = False
    for number, line in enumerate(layout.splitlines(), 1):
        columns = [column for column, letter in enumerate(line, 1) if not letter.isspace()]
        if not columns:
            continue
        place = f"Bad map at line {number}, column"
        for column in columns:
            letter = line[column - 1]
            if letter not in CELLS:
                raise ValueError(
                    f"{place} {column}: {letter!r} is not a cell. Use S (start), G (goal), X (obstacle), # (wall) or ."
                )
            if letter.upper() == START and has_start:
                raise ValueError(f"{place} {column}: a second start. A map has one S.")
            has_start |= letter.upper() == START
        spaced = np.diff(columns) > 1
        if spaced.any() and not spaced.all():
            raise ValueError(
                f"{place} {columns[spaced.argmax()] + 1}: this space could be a cell or a separator. "
                "Write a free cell as '.', and put spaces between all of a row's cells or none."
            )
        if rows and len(columns) != (width := len(rows[0])):
            column = columns[width] if len(columns) > width else columns[-1] + 1
            raise ValueError(f"{place} {column}: this row has {len(columns)} cells, but the first has {width}.")
        rows.append([line[column - 1].upper() for column in columns])

    if not has_start:
        raise ValueError("The map has no start: mark one cell S")
    if not any(GOAL in row for row in rows):
        raise ValueError("The map has no goal: mark at least one cell G")
    return np.array(rows)
