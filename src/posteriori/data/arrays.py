"""Reading NumPy arrays and lists of Python values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from posteriori.data.cells import DECLARED, Dialect
from posteriori.data.dates import MIXED_ZONES, dates_of
from posteriori.data.numerals import TWO_WAYS
from posteriori.data.plain import read_text
from posteriori.data.reading import Fault, Reading, read_typed, with_gaps
from posteriori.errors import DataError

_NO_CELLS: Any = (Iterable, Callable, complex)


def read_objects(items: Sequence[Any], dialect: Dialect) -> Reading:
    """Read Python values of any mixture of types, with None or NaN where one is missing."""
    kinds = set(map(type, items))
    if kinds == {str}:
        return read_text(list(items), dialect)
    if kinds == {str, type(None)}:
        return read_text([item or "" for item in items], dialect)
    gaps = [_is_gap(item) for item in items]
    present = [item for item, gap in zip(items, gaps, strict=True) if not gap]
    kinds = set(map(type, present))

    def all_are(*wanted: type) -> bool:
        return all(issubclass(kind, wanted) for kind in kinds)

    def filled(blank: object) -> list[Any]:
        return [blank if gap else item for item, gap in zip(items, gaps, strict=True)]

    if not present:
        return Reading(np.full(len(items), np.nan))
    if all_are(bool, np.bool_):
        return read_typed(np.array(filled(False)), np.array(gaps))
    if all_are(timedelta, np.timedelta64):
        return Reading(_durations(filled(None)))
    if all_are(date, np.datetime64):
        return _read_moments(filled(None))
    if all_are(Integral):
        if max(map(abs, present)) > 1e308:
            raise DataError("holds a number too large to compute with. Rescale it.")
        if min(present) >= -(2**63) and max(present) < 2**63:
            return read_typed(np.array(filled(0), np.int64), np.array(gaps))
        rounded = np.array(filled(np.nan), np.float64)
        return Reading(rounded, labels=np.array(filled(None), object))
    if all_are(Real, Decimal):
        numbers = filled(np.nan)
        if kinds & {np.float16, np.float32}:  # as they print, like the floats of a narrow array
            numbers = [float(str(x)) if isinstance(x, np.floating) else x for x in numbers]
        return Reading(np.array(numbers, np.float64))
    if any(issubclass(kind, _NO_CELLS) and not issubclass(kind, str | bytes) for kind in kinds):
        return _read_nested(items)
    if not all_are(str, bytes):  # numbers among the text show that nobody chose it
        dialect = replace(dialect, declared=False)
    return read_text(list(map(spelled, filled(""))), dialect)


def spelled(item: object) -> str:
    """A typed value as text that reads back as that value."""
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    if isinstance(item, float):
        text = str(item).removesuffix(".0")
        return text + "0" if TWO_WAYS.fullmatch(text) else text
    return "" if item is None else str(item)


def _is_gap(item: object) -> bool:
    if isinstance(item, str):
        return not item
    if isinstance(item, float | np.floating):
        return bool(item != item)
    return item is None or type(item).__name__ in ("NAType", "NaTType")


def _read_moments(moments: Sequence[date | np.datetime64 | None]) -> Reading:
    dates = dates_of(moments, list(map(_nanoseconds, moments)))
    if (odd := dates.odd_ones()).any():
        row = int(odd.argmax())
        fault = Fault(row, moments[row], ". ".join(MIXED_ZONES))
        labels = np.array([moment and str(moment) for moment in moments], object)
        return Reading(fault, np.isnat(dates.times), fault, labels)
    return Reading(dates.times, zone=dates.zone)


def _durations(items: Sequence[timedelta | np.timedelta64 | None]) -> np.ndarray:
    durations, nanoseconds = np.array(items, "timedelta64[us]"), list(map(_nanoseconds, items))
    return durations + np.array(nanoseconds, "timedelta64[ns]") if any(nanoseconds) else durations


def _nanoseconds(item: object) -> int:
    """What a time or a duration of NumPy or pandas holds beyond its microseconds."""
    if isinstance(item, np.datetime64 | np.timedelta64):
        is_finer = np.datetime_data(item.dtype)[0] == "ns" and not np.isnat(item)
        return int(item.astype(np.int64)) % 1000 if is_finer else 0
    return getattr(item, "nanosecond", 0) or getattr(item, "nanoseconds", 0)


def _read_nested(items: Sequence[object]) -> Reading:
    """Lists of equal length, one per row, are a matrix."""
    try:
        array = np.array(items)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise DataError("must hold real numbers, text, dates or rows of numbers of equal length.")
    return read_typed(array)


def read_array(array: np.ndarray, absent: np.ndarray | None = None) -> Reading:
    """Read an array, which the caller gives away."""
    if array.dtype.kind in "biufmM":
        return read_typed(array, absent)
    if absent is not None:
        array = with_gaps(array, absent)
    reading = read_objects(array.ravel().tolist(), DECLARED)
    if array.ndim != 1:
        width = max(int(np.prod(array.shape[1:])), 1)
        for form in ("values", "missing", "numbers", "labels"):
            flat = getattr(reading, form)
            if isinstance(flat, Fault):
                setattr(reading, form, replace(flat, row=flat.row // width))
            elif flat is not None:
                setattr(reading, form, flat.reshape(array.shape + flat.shape[1:]))
    return reading
