"""Finding the table in a grid of cells: its header, its rows and its habits of writing."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from posteriori.data import numerals
from posteriori.data.arrays import read_objects, spelled
from posteriori.data.columns import named_columns
from posteriori.data.reading import Reading
from posteriori.data.table import Table
from posteriori.data.text import Cells, Habits
from posteriori.errors import DataError

SAMPLE_ROWS = 200
_TOTALS = {"total", "totals", "grand total", "sum", "all", "summe", "gesamt"}


def is_blank(row: Sequence[Any]) -> bool:
    """Whether the row has nothing but spaces."""
    return all(isinstance(cell, str) and not cell.strip() for cell in row)


def find_header(rows: Sequence[Sequence[Any]], lines: Sequence[int]) -> int:
    """The position of the header among rows that are not blank: the first as wide as the rest."""
    if not rows:
        raise DataError("it is empty.")
    filled = [
        {i: text for i, cell in enumerate(row) if (text := spelled(cell).strip())}
        for row in rows[:SAMPLE_ROWS]
    ]
    remarks = 0
    while remarks + 1 < len(filled) and _is_remark(rows[remarks], rows[-1]):
        remarks += 1
    widths = Counter(map(len, filled[remarks:]))
    usual = max(widths, key=lambda width: (widths[width], width))
    left = min(min(row) for row in filled[remarks:])
    # A column of row names has no name of its own.
    at = next(i for i in range(remarks, len(filled)) if len({left, *filled[i]}) >= usual)
    numeric = [numerals.is_number(text) for text in filled[at].values()]
    if any(numeric) and at > remarks and lines[at - 1] == lines[at] - 1:
        return at - 1  # a header that leaves several columns nameless
    if all(numeric):
        raise DataError(
            f"line {lines[at]} holds numbers where the columns' names belong. Add a line of names."
        )
    return at


def _is_remark(row: Sequence[Any], typical: Sequence[Any]) -> bool:
    return spelled(row[0]).startswith("#") and len(row) < len(typical)


def is_total(last: Sequence[Any], column: Callable[[int], list[Any]]) -> bool:
    """Whether the last row is called a total, and one of its cells is its column's sum."""
    texts = [spelled(cell).strip() for cell in last]
    if not any(text.lower().rstrip(":") in _TOTALS for text in texts):
        return False
    for i, text in enumerate(texts):
        if numerals.is_number(numerals.plain(text)):
            values = read_objects(column(i), Habits()).values
            if isinstance(values, np.ndarray) and values.dtype.kind in "if" and len(values) > 2:
                total = np.nansum(values[:-1])
                if total and np.isclose(values[-1], total, rtol=1e-3, atol=0):
                    return True
    return False


def grid_table(
    header: Sequence[Any], rows: Sequence[Sequence[Any]], lines: Sequence[int], **options: Any
) -> Table:
    """The table of rows that each reach the last named column."""

    def column(i: int) -> list[Any]:
        return [row[i] for row in rows]

    names = [spelled(cell).strip() for cell in header]
    while not names[-1]:
        names.pop()
    notes = list(options.pop("notes", ()))
    if rows and is_total(rows[-1][: len(names)], column):
        notes.append(f"Line {lines[-1]} holds totals and was left out.")
        rows = rows[:-1]
    habits = habits_of(len(names), column, rows[:SAMPLE_ROWS], **options)

    def read(i: int) -> Reading:
        return read_objects(column(i), habits)

    return Table(named_columns(names, len(rows), read, np.array(lines)), notes)


def habits_of(
    width: int,
    column: Callable[[int], list[Any]],
    sample: Sequence[Sequence[Any]],
    doubt_points: bool = False,
) -> Habits:
    """The file's habits, each looked up only when a column needs it."""

    @cache
    def sampled(i: int) -> Cells:
        return Cells([spelled(row[i]) for row in sample])

    @cache
    def means_missing(word: str) -> bool:
        for i in range(width):
            if sampled(i).are_numbers() or not sampled(i).present.any():
                cells = column(i)
                has_word = any(isinstance(c, str) and c.strip() == word for c in set(cells))
                if has_word and Cells(list(map(spelled, cells))).are_numbers():
                    return True
        return False

    @cache
    def decimal_mark() -> str | None:
        # Cells stored as numbers say nothing of how text was typed.
        texts = [
            numerals.plain(row[i].strip())
            for i in range(width)
            if sampled(i).are_numbers()
            for row in sample
            if isinstance(row[i], str)
        ]
        marks = numerals.marks_shown(texts)
        return marks.pop() if len(marks) == 1 else None

    return Habits(means_missing, decimal_mark, doubt_points)


def skipped_note(at: int, lines: Sequence[int]) -> list[str]:
    """What to say of the rows above the header."""
    return [f"The names are on line {lines[at]}; the lines above were left out."] if at else []
