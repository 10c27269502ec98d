"""The cells of a matrix in a text file, whose labels may be numbers or may be left out."""

import csv
from typing import NamedTuple

import numpy as np

from posteriori.data.reading import label_array
from posteriori.errors import DataError

SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = ("\t", ";", ",", " ")


class Cells(NamedTuple):
    """The text within the labels of the `rows` and the `columns`, which are None if it has none."""

    body: np.ndarray
    rows: np.ndarray | None = None
    columns: np.ndarray | None = None


def read_cells(path: str) -> Cells:
    """A square of numbers, with labels above it and perhaps beside it; or two columns of labels."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            lines = [line.strip(" \r\n") for line in file if line.strip()]
        separator = next(sign for sign in _SEPARATORS if sign in lines[0])
        first, *others = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        # R's write.table leaves the corner out.
        first = ["", *first] if len(first) == len(others) == len(others[0]) - 1 else first
        cells = np.array([first, *others], object).reshape(len(lines), len(first))
    except OSError as error:
        raise DataError(f"Cannot read '{path}': {error.strerror}.") from None
    except (ValueError, IndexError, StopIteration, csv.Error):
        raise DataError(
            f"'{path}' holds no matrix. It needs UTF-8 text, with as many cells in each line."
        ) from None
    height, width = cells.shape
    if width == 2:
        has_header = not any(_is_number(name) or name in cells[1:] for name in first)
        pairs = cells[1:] if has_header else cells
        return Cells(_labels(pairs.ravel()).reshape(-1, 2))
    if height == width + 1:
        return Cells(cells[1:], _labels(cells[0]), _labels(cells[0]))
    if height == width and not _is_number(first[0]):
        return Cells(cells[1:, 1:], _labels(cells[1:, 0]), _labels(cells[0, 1:]))
    return Cells(cells)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _labels(texts: np.ndarray) -> np.ndarray:
    """Whole numbers if all are written as such, so that they sort as numbers. A gap is None."""
    words = [None if text in ("", "NA") else text for text in texts.tolist()]
    are_whole = all(x is None or (x.isdecimal() and str(int(x)) == x) for x in words)
    return label_array([int(word) if are_whole and word else word for word in words])
