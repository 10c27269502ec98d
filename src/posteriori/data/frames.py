"""Reading pandas and Polars frames, and a column of any library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.data.arrays import read_array, read_objects
from posteriori.data.arrow import read_arrow
from posteriori.data.categories import Order, read_categories
from posteriori.data.cells import DECLARED
from posteriori.data.columns import named_columns
from posteriori.data.precision import widened
from posteriori.data.reading import Reading, read_typed, with_gaps
from posteriori.data.table import Table
from posteriori.data.zones import Zone
from posteriori.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


def library_of(value: object) -> str:
    """Which frame library the value comes from, found without importing any."""
    roots = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((root for root in roots if root in ("pandas", "polars", "pyarrow")), "")


def pandas_table(frame: pd.DataFrame) -> Table:
    """A named index is a column too, as after set_index or groupby."""
    names = list(frame.columns)
    indexes = [name for name in frame.index.names if name is not None and name not in names]

    def read(i: int) -> Reading:
        if i < len(names):
            return _read_pandas(frame.iloc[:, i].array)
        return _read_pandas(frame.index.get_level_values(indexes[i - len(names)]).array)

    return Table(
        named_columns(list(map(str, names + indexes)), len(frame), read), index=frame.index
    )


def polars_table(frame: pl.DataFrame) -> Table:
    """The columns of an eager frame."""
    return Table(
        named_columns(frame.columns, frame.height, lambda i: _read_polars(frame.to_series(i)))
    )


def read_value(value: Any) -> Reading:
    """Read an array, which the caller gives away, or a list, number or column of a frame."""
    if type(value) is np.ndarray:
        return read_array(value)
    if isinstance(value, np.ma.MaskedArray):
        return read_array(np.array(value.data), np.ma.getmaskarray(value))
    library = library_of(value)
    if library == "pandas" and getattr(value, "ndim", 0) == 1:
        return _read_pandas(getattr(value, "array", value))
    if library == "polars" and hasattr(value, "dtype"):
        return _read_polars(value)
    if library == "pyarrow" and hasattr(value, "null_count"):
        return read_arrow(value)
    try:
        array = np.array(value.toarray() if hasattr(value, "toarray") else value)
    except ValueError:
        raise DataError("has rows of different lengths. Give each the same length.") from None
    # NumPy would turn the numbers in a mixed list into text, and widen narrow floats bit by bit.
    is_flat_list = isinstance(value, list) and array.ndim == 1 and array.dtype == np.float64
    is_mixed = is_flat_list and not {np.float16, np.float32}.isdisjoint(map(type, value))
    return read_array(np.array(value, object) if array.dtype.kind == "U" or is_mixed else array)


def _read_pandas(array: pd.api.extensions.ExtensionArray) -> Reading:
    import pandas as pd

    if isinstance(array, pd.Categorical):
        categories = array.categories
        if categories.dtype.kind == "f":
            categories = widened(np.asarray(categories))
        order: Order = "ordered" if array.ordered else "listed"
        return read_categories(categories.tolist(), np.asarray(array.codes), order)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return read_arrow(array.__arrow_array__())
    if isinstance(array, pd.arrays.SparseArray):
        return read_array(np.array(array.to_dense()))
    if isinstance(array.dtype, pd.DatetimeTZDtype):
        instants = np.array(array.tz_convert(None))
        zone = Zone.of_tzinfo(array.tz)
        zone = zone or Zone.of_offsets(instants, np.array(array.tz_localize(None)) - instants)
        return Reading(instants, zone=zone)
    dtype = getattr(array.dtype, "numpy_dtype", array.dtype)
    if dtype.kind in "biu":
        return read_typed(array.to_numpy(dtype, na_value=dtype.type(0), copy=True), array.isna())
    if dtype.kind == "f":
        return read_typed(array.to_numpy(dtype, na_value=np.nan, copy=True))
    if dtype.kind in "mM":
        return Reading(np.array(array))
    return read_objects(with_gaps(np.asarray(array, object), array.isna()).tolist(), DECLARED)


def _read_polars(series: pl.Series) -> Reading:
    import polars as pl

    kind = series.dtype
    if isinstance(kind, pl.Enum | pl.Categorical):
        levels = kind.categories if isinstance(kind, pl.Enum) else series.drop_nulls().unique()
        position = {level: i for i, level in enumerate(levels.to_list())}
        codes = np.array([position.get(label, -1) for label in series.to_list()], np.int64)
        return read_categories(
            list(position), codes, "ordered" if isinstance(kind, pl.Enum) else "arbitrary"
        )
    if kind.is_float() or (kind.is_integer() and not series.null_count()):
        return read_typed(np.array(series.to_numpy()))
    if isinstance(kind, pl.Date | pl.Datetime | pl.Duration):
        name = kind.time_zone if isinstance(kind, pl.Datetime) else None
        return Reading(np.array(series.to_numpy()), zone=Zone.named(name) if name else None)
    return read_objects(series.to_list(), DECLARED)
