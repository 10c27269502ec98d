"""What a column holds, and how to find that out from typed values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from posteriori.data.labels import date_labels
from posteriori.data.precision import widened
from posteriori.data.zones import Zone

EXACT_WHOLE = 2**53  # a float holds each whole number below this


@dataclass(frozen=True)
class Fault:
    """Why a column cannot be read in some way, shown by its first offending cell."""

    row: int
    cell: object
    reason: str  # continues "'x' is 'abc' in row 3, "
    has_tally: bool = False  # whether the reason counts the cells that are like it


@dataclass
class Reading:
    """A column in each form that may be asked for; a form left as None follows from `values`."""

    values: np.ndarray | Fault
    missing: np.ndarray | None = None
    numbers: np.ndarray | Fault | None = None
    labels: np.ndarray | Callable[[], np.ndarray] | None = None
    levels: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)  # each continues "In 'x', "
    advice: str = ""  # if there is any, it follows the last note in a warning
    ordered: bool = False  # whether the levels are known to run from lowest to highest
    zone: Zone | None = None  # of times, whose values are then in UTC


def read_typed(array: np.ndarray, absent: np.ndarray | None = None) -> Reading:
    """Widen an array of numbers, truth values or times, which the caller gives away."""
    kind = array.dtype.kind
    values: np.ndarray
    labels: np.ndarray | None
    if kind == "u" and array.size and array.max() >= 2**63:
        values, labels = array.astype(np.float64), array.astype(object)
    elif kind in "iub":
        values = labels = array if kind == "b" else array.astype(np.int64, copy=False)
    elif kind == "f":
        values, labels = widened(array), None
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
        "which is a time, not a number. Convert it to one, as days() does in a formula.",
    )


def labels_of(values: np.ndarray) -> np.ndarray:
    """Values as labels: whole numbers as integers, dates as ISO text, None where missing."""
    kind = values.dtype.kind
    if kind == "M":
        return date_labels(values)
    if kind == "f":
        values, absent = widened(values), np.isnan(values)
        labels = np.where(absent, 0, values)
        if np.all((labels == np.rint(labels)) & (np.abs(labels) < np.float64(EXACT_WHOLE))):
            labels = labels.astype(np.int64)
        return with_gaps(labels, absent) if absent.any() else labels
    if kind == "O" and values.size and not isinstance(values.flat[0], str):
        return label_array(values.ravel().tolist()).reshape(values.shape)
    return values


def label_array(items: Sequence[object]) -> np.ndarray:
    """Labels in the plainest array that holds them unchanged."""
    if set(map(type, items)) in ({int}, {float}, {bool}):
        array = np.array(items)
        if array.dtype.kind == np.dtype(type(items[0])).kind:
            return array
    return np.fromiter(items, object, len(items))
