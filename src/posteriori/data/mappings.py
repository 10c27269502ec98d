"""Reading a mapping from names to arrays, lists and single values."""

from collections.abc import Mapping, Sized
from functools import partial

import numpy as np

from posteriori.data.columns import Column, Source
from posteriori.data.frames import library_of, read_value
from posteriori.data.indexes import index_of, require_same_order
from posteriori.data.table import Table


def read_mapping(values: Mapping[str, object]) -> Table:
    """A column for each value. Their lengths may differ."""
    indexes = {name: x for name, value in values.items() if (x := index_of(value)) is not None}
    first_of_length: dict[int, str] = {}
    for name, index in indexes.items():
        first = first_of_length.setdefault(len(index), name)
        require_same_order(repr(name), index, repr(first), indexes[first])
    columns = {str(name): _column(str(name), value) for name, value in values.items()}
    return Table(columns, index=next(iter(indexes.values()), None))


def with_columns(table: Table, columns: Mapping[str, object]) -> Table:
    """The table with some columns replaced or added."""
    return table.updated(read_mapping(columns)) if columns else table


def _column(name: str, value: object) -> Column:
    # Copies, since the user may change the original before the column is first used.
    if isinstance(value, np.ndarray):
        value = value.copy()
    elif isinstance(value, list | tuple | range):
        value = [row.copy() if isinstance(row, list | np.ndarray) else row for row in value]
    elif library_of(value) == "pandas" and hasattr(value, "copy"):
        value = value.copy()
    shape = getattr(value, "shape", None)
    if shape is None and isinstance(value, Sized):
        shape = () if isinstance(value, str | bytes | Mapping | set) else (len(value),)
    return Source(name, shape[0] if shape else None, partial(read_value, value))
