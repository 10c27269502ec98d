"""Finding the table in a grid of cells: its header, its rows and its dialect."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from posteriori.data import numerals
from posteriori.data.arrays import read_objects, spelled
from posteriori.data.cells import Cells, Dialect
from posteriori.data.columns import named_columns
from posteriori.data.labels import factorize
from posteriori.data.reading import Fault, Reading, missing_of
from posteriori.data.table import Table
from posteriori.errors import DataError
from posteriori.notes import Note, Topic

SAMPLE_ROWS = 200
_TELLING_COLUMNS = 200
TOTALS = {"total", "totals", "grand total", "sum", "all", "summe", "gesamt"}


def is_blank(row: Sequence[object]) -> bool:
    """Whether the row has nothing but spaces."""
    return all(isinstance(cell, str) and not cell.strip() for cell in row)


def find_header(rows: Sequence[Sequence[object]], lines: Sequence[int]) -> int:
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


def _is_remark(row: Sequence[object], typical: Sequence[object]) -> bool:
    return spelled(row[0]).startswith("#") and len(row) < len(typical)


def _called_total(last: Sequence[object], column: Callable[[int], Sequence[object]]) -> bool:
    return any(
        spelled(cell).strip().lower().rstrip(":") in TOTALS and column(i).count(cell) == 1
        for i, cell in enumerate(last)
    )


def _holds_a_sum(last: Sequence[object], column: Callable[[int], Sequence[object]]) -> bool:
    texts = [spelled(cell).strip() for cell in last]
    for i, text in enumerate(texts):
        if numerals.is_number(numerals.plain(text)):
            values = read_objects(column(i), Dialect()).values
            if isinstance(values, np.ndarray) and values.dtype.kind in "if" and len(values) > 2:
                total = np.nansum(values[:-1])
                if total and np.isclose(values[-1], total, rtol=1e-3, atol=0):
                    return True
    return False


@dataclass
class Body:
    """The rows below a header."""

    rows: int
    column: Callable[[int], Sequence[object]]
    sample: Sequence[Sequence[object]]  # the first rows
    last: Sequence[object]
    lines: np.ndarray | None  # where each row is in the file
    # A faster way to what `read_objects` makes of a column.
    read: Callable[[int, Dialect], Reading] | None = None

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[object]], lines: Sequence[int] | None) -> "Body":
        return cls(
            len(rows),
            lambda i: [row[i] for row in rows],
            rows[:SAMPLE_ROWS],
            rows[-1] if rows else (),
            None if lines is None else np.array(lines),
        )


def grid_table(
    header: Sequence[object],
    body: Body,
    notes: Sequence[str] = (),
    doubt_points: bool = False,
    na_is_gap: bool = False,
) -> Table:
    """The table of rows that each reach the last named column.

    With `na_is_gap`, NA is missing among labels too, whatever the columns of numbers hold.
    """
    names = [spelled(cell).strip() for cell in header]
    while names and not names[-1]:
        names.pop()
    rows, column = body.rows, body.column
    last = body.last[: len(names)]
    if _called_total(last, column):
        if _holds_a_sum(last, column):
            notes = [
                *notes,
                Note("The last row holds totals and was left out.", Topic.DROPPED_ROWS),
            ]
            rows, column = rows - 1, lambda i: body.column(i)[:-1]
        else:
            notes = [*notes, "The last row is named like a total, but is no sum and was kept."]
    if len(names) == 1 and body.lines is not None and (np.diff(body.lines) > 1).any():
        notes = [*notes, f"Empty lines were left out: {(np.diff(body.lines) - 1).sum()}."]

    def read(i: int, dialect: Dialect) -> Reading:
        if body.read is not None and rows == body.rows:
            return body.read(i, dialect)
        return read_objects(column(i), dialect)

    @cache
    def has_gaps_among_numbers(i: int) -> bool:
        reading = read(i, Dialect())
        if isinstance(reading.values, Fault):
            return True
        return reading.values.dtype != object and bool(missing_of(reading.values).any())

    def has_word(i: int, word: str) -> bool:
        # The first rows come first, to spare a large file's column as text.
        return _holds((row[i] for row in body.sample), word) or _holds(column(i), word)

    def is_gap_in(places: list[int], word: str) -> bool:
        if na_is_gap and word == "NA":
            return True
        return any(has_gaps_among_numbers(i) and has_word(i, word) for i in places)

    dialect = dialect_of(len(names), body.sample, is_gap_in, doubt_points)
    return Table(named_columns(names, rows, partial(read, dialect=dialect), body.lines), notes)


def _holds(cells: Iterable[object], word: str) -> bool:
    return word in (cell.strip() for cell in cells if isinstance(cell, str))


def dialect_of(
    width: int,
    sample: Sequence[Sequence[object]],
    is_gap_in: Callable[[list[int], str], bool],
    doubt_points: bool,
) -> Dialect:
    """The file's dialect, each part looked up only when a column needs it.

    `is_gap_in` tells whether any of some columns, which begin as numbers do, has a word for a gap.
    """

    @cache
    def sampled(i: int) -> Cells:
        return Cells(*factorize([spelled(row[i]) for row in sample]))

    @cache
    def means_missing(word: str) -> bool:
        heads = enumerate(map(sampled, range(width)))
        return is_gap_in([i for i, x in heads if x.are_numbers() or not x.present.any()], word)

    @cache
    def decimal_mark() -> str | None:
        # Cells stored as numbers say nothing of how text was typed.
        texts = [
            numerals.plain(cell.strip())
            for i in range(min(width, _TELLING_COLUMNS))
            if sampled(i).are_numbers()
            for row in sample
            if isinstance(cell := row[i], str)
        ]
        marks = numerals.marks_shown(texts)
        return marks.pop() if len(marks) == 1 else None

    return Dialect(means_missing, decimal_mark, doubt_points)


def skipped_note(at: int, lines: Sequence[int]) -> list[str]:
    """What to say of the rows above the header."""
    return [f"The names are on line {lines[at]}; the lines above were left out."] if at else []
