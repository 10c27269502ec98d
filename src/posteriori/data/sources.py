"""From whatever a user passes as data to a table."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from posteriori.data.arrow import arrow_table
from posteriori.data.frames import library_of, pandas_table, polars_table
from posteriori.data.mappings import read_mapping
from posteriori.data.table import Table
from posteriori.errors import DataError

if TYPE_CHECKING:
    from dask.dataframe import DataFrame


def read_table(source: Any, *, sheet: str | None = None) -> Table:
    """Read a file, a frame or a mapping. Columns are converted when first used.

    `source` is a path (CSV, TSV, Excel, Parquet, Stata, SPSS or JSON Lines, compressed or not;
    "-" is standard input), a pandas, Polars or Dask frame, an Arrow table, a mapping of arrays,
    lists and numbers, a `Table`, or None for no data. It may also be a list of records or one row
    of a frame. `sheet` names a sheet of a workbook.
    """
    if sheet is not None and not isinstance(source, str | os.PathLike):
        raise DataError("sheet= needs the path of a workbook.")
    if isinstance(source, Table):
        return source
    if source is None:
        return Table({})
    if isinstance(source, Mapping):
        return read_mapping(source)
    if isinstance(source, str | os.PathLike):
        from posteriori.data.formats.files import read_file

        return read_file(os.fspath(source), sheet).read_from(file_name(source))
    if isinstance(source, list) and source and all(isinstance(x, Mapping) for x in source):
        names = dict.fromkeys(name for record in source for name in record)
        return read_table({name: [record.get(name) for record in source] for name in names})
    if isinstance(source, np.ndarray) and source.dtype.names:
        return read_table({name: source[name] for name in source.dtype.names})
    if is_dask_frame(source):
        source = source.compute()
    library = library_of(source)
    if library == "pandas" and hasattr(source, "columns"):
        return pandas_table(source.copy(deep=False))
    is_series = library == "pandas" and hasattr(source, "to_frame") and hasattr(source, "index")
    if is_series and source.index.inferred_type == "string" and source.index.is_unique:
        return read_table([source.to_dict()])  # one row, as from frame.iloc[-1]
    if library == "polars" and hasattr(source, "lazy"):
        frame = source.collect() if hasattr(source, "collect") else source.clone()
        return polars_table(frame)
    if library == "pyarrow" and hasattr(source, "column_names"):
        return arrow_table(source.schema, range(source.num_rows), source.column)
    raise DataError(
        f"Data of type {type(source).__name__} have no named columns. Pass a path, a data "
        "frame, or a mapping such as {'x': x, 'y': y}."
    )


def file_name(source: object) -> str | None:
    """The name of the file that data come from, without its folders; None for other data."""
    if isinstance(source, Table):
        return source.file
    if not isinstance(source, str | os.PathLike) or source == "-":
        return None
    return os.path.basename(os.path.normpath(source))


def is_dask_frame(source: object) -> TypeGuard[DataFrame]:
    """Found without importing Dask."""
    return type(source).__module__.startswith("dask.") and hasattr(source, "columns")
