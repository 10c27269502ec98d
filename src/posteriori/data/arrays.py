"""Reading what Python programs hold: arrays, lists, numbers and the columns of frames."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from posteriori.data.cells import DECLARED, Habits
from posteriori.data.dates import to_datetime64
from posteriori.data.numerals import TWO_WAYS
from posteriori.data.plain import read_text
from posteriori.data.reading import Fault, Reading, label_array, labels_of, read_typed, with_gaps
from posteriori.errors import DataError

_NO_CELLS: Any = (Iterable, Callable, complex)


def library_of(value: object) -> str:
    """Which frame library the value comes from, found without importing any."""
    roots = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((root for root in roots if root in ("pandas", "polars", "pyarrow")), "")


def read_value(value: Any) -> Reading:
    """Read an array, which the caller gives away, or a list, number or column of a frame."""
    if type(value) is np.ndarray:
        return _read_array(value)
    if isinstance(value, np.ma.MaskedArray):
        return _read_array(np.array(value.data), np.ma.getmaskarray(value))
    library = library_of(value)
    if library == "pandas" and getattr(value, "ndim", 0) == 1:
        return _read_pandas(getattr(value, "array", value))
    if library == "polars" and hasattr(value, "dtype"):
        return _read_polars(value)
    if library == "pyarrow" and hasattr(value, "null_count"):
        return _read_arrow(value)
    try:
        array = np.array(value.toarray() if hasattr(value, "toarray") else value)
    except ValueError:
        raise DataError("has rows of different lengths. Give each the same length.") from None
    # NumPy would turn the numbers in a mixed list into text.
    return _read_array(np.array(value, object) if array.dtype.kind == "U" else array)


def read_objects(items: list[Any], habits: Habits) -> Reading:
    """Read Python values of any mixture of types, with None or NaN where one is missing."""
    kinds = set(map(type, items))
    if kinds == {str}:
        return read_text(items, habits)
    if kinds == {str, type(None)}:
        return read_text([item or "" for item in items], habits)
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
        return Reading(np.array(filled(None), "timedelta64[us]"))
    if all_are(date, np.datetime64):
        return Reading(to_datetime64(filled(None)))
    if all_are(Integral):
        if max(map(abs, present)) > 1e308:
            raise DataError("holds a number too large to compute with. Rescale it.")
        if min(present) >= -(2**63) and max(present) < 2**63:
            return read_typed(np.array(filled(0), np.int64), np.array(gaps))
        numbers = np.array(filled(np.nan), np.float64)
        return Reading(numbers, labels=np.array(filled(None), object))
    if all_are(Real, Decimal):
        return Reading(np.array(filled(np.nan), np.float64))
    if any(issubclass(kind, _NO_CELLS) and not issubclass(kind, str | bytes) for kind in kinds):
        return _read_nested(items)
    if not all_are(str, bytes):  # numbers among the text show that nobody chose it
        habits = replace(habits, declared=False)
    return read_text(list(map(spelled, filled(""))), habits)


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


def _read_nested(items: list[Any]) -> Reading:
    """Lists of equal length, one per row, are a matrix."""
    try:
        array = np.array(items)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise DataError("must hold real numbers, text, dates or rows of numbers of equal length.")
    return read_typed(array)


def _read_array(array: np.ndarray, absent: np.ndarray | None = None) -> Reading:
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


def _read_categories(levels: list[Any], codes: np.ndarray, declared: bool = True) -> Reading:
    """A categorical column is labels whatever they look like; the code -1 is missing."""
    if levels and isinstance(levels[0], date):
        known = labels_of(to_datetime64(levels))
    else:
        known = label_array([each if isinstance(each, Real) else str(each) for each in levels])
        known = labels_of(known)
    absent = codes < 0
    texts = np.array([*map(str, known.tolist()), None], object)
    labels = (
        np.append(known.astype(object), np.array([None]))[codes] if absent.any() else known[codes]
    )
    numbers: np.ndarray | Fault
    try:
        numbers = np.append(known.astype(np.float64), np.nan)[codes]
    except ValueError:
        row = int(absent.argmin())
        numbers = Fault(row, texts[codes[row]], "which is a category, not a number.")
    return Reading(texts[codes], absent, numbers, labels, known if declared else None)


def _read_pandas(array: Any) -> Reading:
    if hasattr(array, "categories"):
        return _read_categories(array.categories.tolist(), np.asarray(array.codes))
    if hasattr(array, "to_dense"):
        return _read_array(np.array(array.to_dense()))
    if getattr(array, "tz", None) is not None:
        array = array.tz_convert(None)
    dtype = getattr(array.dtype, "numpy_dtype", array.dtype)
    if dtype.kind in "biu":
        return read_typed(array.to_numpy(dtype, na_value=dtype.type(0), copy=True), array.isna())
    if dtype.kind == "f":
        return read_typed(array.to_numpy(dtype, na_value=np.nan, copy=True))
    if dtype.kind in "mM" and not hasattr(array.dtype, "pyarrow_dtype"):
        return Reading(np.array(array))
    items = with_gaps(np.asarray(array, object), array.isna())
    return read_objects(items.tolist(), DECLARED)


def _read_polars(series: Any) -> Reading:
    kind = type(series.dtype).__name__
    if kind in ("Enum", "Categorical"):
        # Only an Enum declares an order.
        levels = series.dtype.categories if kind == "Enum" else series.drop_nulls().unique()
        position = {level: i for i, level in enumerate(levels.to_list())}
        codes = np.array([position.get(label, -1) for label in series.to_list()], np.int64)
        return _read_categories(list(position), codes, declared=kind == "Enum")
    if series.dtype.is_float() or (series.dtype.is_integer() and not series.null_count()):
        return read_typed(np.array(series.to_numpy()))
    if kind in ("Date", "Datetime", "Duration"):
        return Reading(np.array(series.to_numpy()))
    return read_objects(series.to_list(), DECLARED)


def _read_arrow(array: Any) -> Reading:
    from pyarrow import types

    kind = array.type
    if types.is_dictionary(kind):
        if hasattr(array, "combine_chunks"):
            array = array.combine_chunks()
        codes = np.asarray(array.indices.cast("int64").fill_null(-1))
        return _read_categories(array.dictionary.to_pylist(), codes, declared=kind.ordered)
    whole = types.is_integer(kind) and not array.null_count
    if whole or types.is_floating(kind) or types.is_timestamp(kind) or types.is_date(kind):
        return read_typed(np.array(array.to_numpy(zero_copy_only=False)))
    return read_objects(array.to_pylist(), DECLARED)
