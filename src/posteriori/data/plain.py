"""A short cut for columns of plainly written numbers, giving what `read_cells` would."""

import re
from collections.abc import Callable

import numpy as np

from posteriori.data import numerals
from posteriori.data.cells import Cells, Dialect
from posteriori.data.labels import factorize
from posteriori.data.reading import Reading, with_gaps
from posteriori.data.text import gap_note, read_cells

# A number, or a gap. DuckDB reads this pattern too.
PLAIN_CELL = r"(?:-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|NA)?"
HEAD_CELLS = 50
_PLAIN_CELL = re.compile(PLAIN_CELL)
_GAPS = {"": "nan", "NA": "nan"}


def read_text(column: list[str], dialect: Dialect) -> Reading:
    """Read a column of text, in which an empty cell is missing."""
    if shows_fractions(column[:HEAD_CELLS], dialect) and are_plain(column):
        numbers = np.fromiter(map(float, map(_GAPS.get, column, column)), float, len(column))
        return fractions(numbers, "NA" in column, column.copy)
    return read_cells(Cells(*factorize(column)), dialect)


def are_plain(cells: list[str]) -> bool:
    """Whether each cell is a plainly written number or a gap."""
    return all(map(_PLAIN_CELL.fullmatch, cells))


def shows_fractions(head: list[str], dialect: Dialect) -> bool:
    """Whether the first cells prove that a point marks decimals, and that not all are whole."""
    if dialect.declared or not are_plain(head):
        return False
    texts = [text for text in head if "." in text and not float(text).is_integer()]
    if all(map(numerals.TWO_WAYS.fullmatch, texts)):
        return bool(texts) and not dialect.doubt_points and dialect.decimal_mark() != ","
    return True


def fractions(numbers: np.ndarray, has_na: bool, cells: Callable[[], list[str]]) -> Reading:
    """The reading of plain cells, whose text is fetched only if they are used as labels."""

    def labels() -> np.ndarray:
        return with_gaps(np.array(cells(), object), np.isnan(numbers))

    return Reading(numbers, labels=labels, notes=[gap_note(["NA"])] if has_na else [])
