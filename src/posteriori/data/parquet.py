"""Reading Parquet files through DuckDB, a column at a time."""

import glob
import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from posteriori.data.arrays import read_value
from posteriori.data.columns import named_columns
from posteriori.data.reading import Reading
from posteriori.data.table import Table
from posteriori.errors import DataError


def connect() -> Any:
    """A private DuckDB in memory that downloads and prints nothing."""
    import duckdb

    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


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

    def query(selection: str) -> Any:
        # DuckDB takes a path as a pattern, and folders named a=b as columns.
        sql = f"SELECT {selection} FROM read_parquet(?, hive_partitioning = false)"
        return connection.cursor().execute(sql, [glob.escape(str(path))])

    def read(i: int) -> Reading:
        if _stamp(path) != stamp:
            raise DataError(f"cannot be read, because {path.name!r} has changed. Open it again.")
        cast = "::DOUBLE" if str(schema[i][1]).startswith("DECIMAL") else ""
        try:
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
