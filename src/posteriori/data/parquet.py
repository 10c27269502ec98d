"""Reading Parquet files through DuckDB, a column at a time."""

import glob
import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from posteriori.data.arrays import read_value
from posteriori.data.cells import DECLARED
from posteriori.data.columns import named_columns
from posteriori.data.database import connect, distinct_cells
from posteriori.data.reading import Reading
from posteriori.data.table import Table
from posteriori.data.text import read_cells
from posteriori.errors import DataError


def read_parquet(source: Path | bytes) -> Table:
    """Read the names now, and each column when it is first used."""
    import duckdb

    connection = connect()
    if isinstance(source, bytes):
        with tempfile.NamedTemporaryFile(suffix=".parquet", delete=False) as file:
            file.write(source)
        source = Path(file.name)
        weakref.finalize(connection, os.unlink, source)
    path, stamp = source.resolve(), _stamp(source)

    # DuckDB takes a path as a pattern, and folders named a=b as columns.
    quoted = glob.escape(str(path)).replace("'", "''")
    scan = f"FROM read_parquet('{quoted}', hive_partitioning = false)"

    def query(selection: str) -> Any:
        return connection.cursor().execute(f"SELECT {selection} {scan}")

    def read(i: int) -> Reading:
        if _stamp(path) != stamp:
            raise DataError(f"cannot be read, because {path.name!r} has changed. Open it again.")
        kind = str(schema[i][1])
        cast = "::DOUBLE" if kind.startswith("DECIMAL") else ""
        try:
            if kind == "VARCHAR" and rows:
                cells = distinct_cells(connection.cursor(), f"SELECT coalesce(#{i + 1}, '') {scan}")
                return read_cells(cells, DECLARED)
            array = query(f"#{i + 1}{cast} AS cells").fetchnumpy()["cells"]
        except duckdb.Error as error:
            raise DataError(f"is damaged in {path.name!r} ({error}).") from None
        return read_value(array if np.ma.is_masked(array) else np.asarray(array))

    try:
        schema = query("*").description
        (rows,) = query("count(*)").fetchone()
    except duckdb.Error as error:
        raise DataError(f"it is cut off or damaged ({error}).") from None
    return Table(named_columns([each[0] for each in schema], rows, read))


def _stamp(path: Path) -> tuple[int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns
