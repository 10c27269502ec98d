"""What a column holds, and how to find that out from typed values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from posteriori.data.labels import date_labels

EXACT_WHOLE = 2**53  # a float holds each whole number below this


@dataclass(frozen=True)
class Fault:
    """Why a column cannot be read in some way, shown by its first offending cell."""

    row: int
    cell: object
    reason: str  # continues "'x' is 'abc' in row 3, "


@dataclass
class Reading:
    """A column in each form that may be asked for; a form left as None follows from `values`."""

    values: np.ndarray | Fault
    missing: np.ndarray | None = None
    numbers: np.ndarray | Fault | None = None
    labels: np.ndarray | Callable[[], np.ndarray] | None = None
    levels: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)  # each continues "In 'x', "
    suspect: bool = False  # whether the last note deserves a warning


def read_typed(array: np.ndarray, absent: np.ndarray | None = None) -> Reading:
    """Widen an array of numbers, truth values or times, which the caller gives away."""
    kind = array.dtype.kind
    if kind == "u" and array.size and array.max() >= 2**63:
        values, labels = array.astype(np.float64), array.astype(object)
    elif kind in "iub":
        values = labels = array if kind == "b" else array.astype(np.int64, copy=False)
    elif kind == "f":
        values, labels = array.astype(np.float64, copy=False), None
        if array.itemsize < 8:
            labels = array  # so that the label 0.1 does not become 0.10000000149
    else:
        values, labels = array, None
    if absent is None or not absent.any():
        return Reading(values, labels=labels)
    if kind in "mM":
        return Reading(np.where(absent, np.array("NaT", array.dtype), array))
    if kind == "f":
        return Reading(np.where(absent, np.nan, values))
    return Reading(np.where(absent, np.nan, values), absent, labels=with_gaps(array, absent))


def with_gaps(labels: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """The labels as objects, with None where one is absent."""
    labels = labels.astype(object)
    labels[absent] = None
    return labels


def missing_of(values: np.ndarray) -> np.ndarray:
    """Which elements are missing."""
    if values.dtype.kind in "fmM":
        return np.asarray(np.isnan(values))
    if values.dtype.kind == "O":
        return np.asarray(np.equal(values, np.array(None)))
    return np.zeros(values.shape, bool)


def numbers_of(values: np.ndarray) -> np.ndarray | Fault:
    """Typed values as floats."""
    if values.dtype.kind in "biuf" or not values.size:
        return values.astype(np.float64, copy=False)
    return Fault(
        0,
        str(values.flat[0]),
        "which is a time, not a number. Convert it to one, such as the days since the start.",
    )


def labels_of(values: np.ndarray) -> np.ndarray:
    """Values as labels: whole numbers as integers, dates as ISO text, None where missing."""
    kind = values.dtype.kind
    if kind == "M":
        return date_labels(values)
    if kind == "f":
        absent = np.isnan(values)
        labels = np.where(absent, 0, values)
        if np.all((labels == np.rint(labels)) & (np.abs(labels) < np.float64(EXACT_WHOLE))):
            labels = labels.astype(np.int64)
        elif labels.itemsize < 8:
            labels = labels.astype(str).astype(np.float64)
        return with_gaps(labels, absent) if absent.any() else labels
    if kind == "O" and values.size and not isinstance(values.flat[0], str):
        return label_array(values.ravel().tolist()).reshape(values.shape)
    return values


def label_array(items: Sequence[Any]) -> np.ndarray:
    """Labels in the plainest array that holds them unchanged."""
    if set(map(type, items)) in ({int}, {float}, {bool}):
        array = np.array(items)
        if array.dtype.kind == np.dtype(type(items[0])).kind:
            return array
    return np.fromiter(items, object, len(items))
