"""Reading Arrow's tables and arrays, which also come from Parquet files and from pandas."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import BoolArray
from posteriori.data.arrays import read_array, read_objects
from posteriori.data.categories import Order, read_categories
from posteriori.data.cells import DECLARED, Cells
from posteriori.data.columns import named_columns
from posteriori.data.labels import factorize
from posteriori.data.precision import widened
from posteriori.data.reading import Reading, read_typed
from posteriori.data.table import Table
from posteriori.data.text import read_cells
from posteriori.data.zones import Zone

if TYPE_CHECKING:
    import pyarrow as pa

# The names under which pandas and Dask store an index that has none.
_NAMELESS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def arrow_table(schema: pa.Schema, rows: range, column: Callable[[int], pa.ChunkedArray]) -> Table:
    """Some rows of an Arrow table, as the pandas frame that it may have been made from."""
    frame = schema.pandas_metadata or {}
    described = {entry.get("field_name"): entry for entry in frame.get("columns", ())}
    names = ["" if _NAMELESS_INDEX.fullmatch(name) else name for name in schema.names]
    # An evenly spaced index is stored as its start, stop and step.
    spaced = [index for index in frame.get("index_columns", ()) if isinstance(index, dict)]
    spaced = [x for x in spaced if x.get("name") is not None and str(x["name"]) not in names]
    spaced = [x for x in spaced if len(range(x["start"], x["stop"], x["step"])) >= rows.stop]

    def read(i: int) -> Reading:
        if i >= len(names):
            index = spaced[i - len(names)]
            return read_typed(index["start"] + index["step"] * np.arange(rows.start, rows.stop))
        entry = described.get(names[i], {})
        if entry.get("pandas_type") == "categorical":
            return _read_dictionary(column(i), from_pandas=True)
        if str(entry.get("numpy_type")).startswith("period["):
            return _read_periods(column(i), entry["numpy_type"])
        return read_arrow(column(i))

    return Table(named_columns([*names, *(str(x["name"]) for x in spaced)], len(rows), read))


def read_arrow(array: pa.Array | pa.ChunkedArray) -> Reading:
    """Read one column."""
    from pyarrow import types

    kind = array.type
    if types.is_dictionary(kind):
        return _read_dictionary(array, from_pandas=False)
    if types.is_decimal(kind):  # through text, since the direct cast misses the nearest float
        return read_arrow(array.cast("large_string").cast("float64"))
    if types.is_string_view(kind):
        return read_arrow(array.cast("large_string"))
    if (types.is_string(kind) or types.is_large_string(kind)) and len(array):
        coded = _whole(array).dictionary_encode(null_encoding="encode")
        texts, merged = factorize([text or "" for text in coded.dictionary.to_pylist()])
        return read_cells(Cells(texts, merged[_stored(coded.indices)[0]]), DECLARED)
    if _dtype_of(kind) is not None:
        reading = read_typed(*_stored(array))
        if types.is_timestamp(kind) and kind.tz:
            reading.zone = Zone.named(kind.tz)
        return reading
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if is_list and _dtype_of(kind.value_type) is not None and not array.null_count:
        lists = _whole(array)
        if len(lengths := lists.value_lengths().unique()) == 1:
            shape = len(lists), lengths[0].as_py()
            values, absent = _stored(lists.flatten())
            return read_typed(
                values.reshape(shape), None if absent is None else absent.reshape(shape)
            )
    return read_objects(array.to_pylist(), DECLARED)


def _read_dictionary(array: pa.Array | pa.ChunkedArray, from_pandas: bool) -> Reading:
    """Parquet keeps the dictionaries of text alone. Other categories come back as their values."""
    from pyarrow import types

    order: Order = "arbitrary"
    if types.is_dictionary(array.type):
        order = "ordered" if array.type.ordered else "listed" if from_pandas else "arbitrary"
    else:
        array = array.dictionary_encode()
    # Each chunk may have its own dictionary, and Arrow cannot merge those that hold a null.
    categories: list[object] = []
    codes, dictionary, first = [np.empty(0, np.int64)], None, 0
    for chunk in _chunks(array):
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary, first = chunk.dictionary, len(categories)
            categories += dictionary.to_pylist()
        own, absent = _stored(chunk.indices)
        own = own.astype(np.int64) + first
        codes.append(own if absent is None else np.where(absent, -1, own))
    if types.is_floating(kind := array.type.value_type):
        categories = widened(np.array(categories, _dtype_of(kind))).tolist()
    return read_categories(categories, np.concatenate(codes), order)


def _read_periods(array: pa.ChunkedArray, dtype: str) -> Reading:
    """pandas stores months and quarters as counts since 1970."""
    import pandas as pd
    import pyarrow as pa

    counts = _whole(array)
    ordinals, absent = _stored(counts.storage if isinstance(counts, pa.ExtensionArray) else counts)
    periods = pd.arrays.PeriodArray(ordinals, dtype=pd.api.types.pandas_dtype(dtype))
    return read_array(np.asarray(periods, object), absent)


def _chunks(array: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    import pyarrow as pa

    return array.chunks if isinstance(array, pa.ChunkedArray) else [array]


def _whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    import pyarrow as pa

    if not isinstance(array, pa.ChunkedArray):
        return array
    if pa.types.is_string(array.type):  # whose offsets would overflow at 2 GiB
        array = array.cast("large_string")
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _dtype_of(kind: pa.DataType) -> np.dtype | None:
    """NumPy's type for a kind of number, time or truth value."""
    from pyarrow import types

    if types.is_integer(kind) or types.is_floating(kind):
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        return np.dtype(f"{letter}{kind.byte_width}")
    if types.is_timestamp(kind) or types.is_duration(kind):
        return np.dtype(f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if types.is_date(kind):
        return np.dtype("M8[D]" if types.is_date32(kind) else "M8[ms]")
    return np.dtype(bool) if types.is_boolean(kind) else None


def _stored(array: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, BoolArray | None]:
    """A copy of the values, and which are null. `to_numpy` would import pandas, which is slow."""
    import pyarrow as pa

    dtype = _dtype_of(array.type)
    values = np.empty(len(array), dtype)
    absent = np.zeros(len(array), bool) if array.null_count else None
    start = 0
    for chunk in filter(len, _chunks(array)):
        validity, content = chunk.buffers()
        rows, inside = (
            slice(start, start + len(chunk)),
            slice(chunk.offset, chunk.offset + len(chunk)),
        )
        if pa.types.is_boolean(array.type):
            values[rows] = _bits(content, inside)
        else:
            layout = np.int32 if pa.types.is_date32(array.type) else dtype
            values[rows] = np.frombuffer(content, layout, inside.stop)[inside]
        if absent is not None and chunk.null_count:
            absent[rows] = ~_bits(validity, inside)
        start = rows.stop
    return values, absent


def _bits(buffer: pa.Buffer, wanted: slice) -> BoolArray:
    packed = np.frombuffer(buffer, np.uint8)
    return np.unpackbits(packed, count=wanted.stop, bitorder="little")[wanted].view(bool)
