"""Reading a categorical column: its levels, and each row's position among them."""

from collections.abc import Sequence
from datetime import date
from numbers import Real
from typing import Literal

import numpy as np

from posteriori.arrays import IntArray
from posteriori.data.arrays import read_objects
from posteriori.data.cells import DECLARED
from posteriori.data.labels import factorize
from posteriori.data.reading import Fault, Reading, label_array, labels_of
from posteriori.data.zones import NO_ZONE

# What the sequence of the levels means: that they rise, that the first is the reference and the
# others are listed so, or nothing.
Order = Literal["ordered", "listed", "arbitrary"]


def read_categories(categories: Sequence[object], codes: IntArray, order: Order) -> Reading:
    """A categorical column is labels whatever they look like. The code -1 is missing."""
    levels, codes = _distinct_levels(categories, codes)
    absent = codes < 0
    texts = np.array([*map(str, levels.tolist()), None], object)
    labels = (np.append(levels.astype(object), texts[-1:]) if absent.any() else levels)[codes]
    numbers: np.ndarray | Fault
    try:
        numbers = np.append(levels.astype(np.float64), np.nan)[codes]
    except (TypeError, ValueError):
        row = int(absent.argmin()) if absent.size else 0
        cell = texts[codes[row]] if absent.size else None
        numbers = Fault(row, cell, "which is a category, not a number.")
    declared = None if order == "arbitrary" else levels
    return Reading(texts[codes], absent, numbers, labels, declared, ordered=order == "ordered")


def _distinct_levels(categories: Sequence[object], codes: IntArray) -> tuple[np.ndarray, IntArray]:
    """An Arrow dictionary may hold a value twice, and a null or NaN as one of its values."""
    is_level = [category is not None and category == category for category in categories]
    kept = [category for category, keep in zip(categories, is_level, strict=True) if keep]
    if kept and isinstance(kept[0], date):
        dates = read_objects(kept, DECLARED)
        if isinstance(dates.values, np.ndarray):
            kept = (dates.zone or NO_ZONE).labels(dates.values).tolist()
    distinct, positions = factorize([x if isinstance(x, Real) else str(x) for x in kept])
    if len(distinct) < len(categories):
        renumbered = np.full(len(categories) + 1, -1)
        renumbered[np.flatnonzero(is_level)] = positions
        codes = renumbered[codes]
    return labels_of(label_array(distinct)), codes
