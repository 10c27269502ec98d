"""Reading Parquet files through DuckDB, a column at a time."""

import os
import tempfile
import weakref
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from posteriori.data.arrays import read_value
from posteriori.data.cells import DECLARED
from posteriori.data.columns import named_columns
from posteriori.data.formats.database import connect, distinct_cells, quoted_path
from posteriori.data.reading import Reading
from posteriori.data.table import Table
from posteriori.data.text import read_cells
from posteriori.errors import DataError


def read_parquet(source: Path | bytes) -> Table:
    """Read the names now, and each column when it is first used."""
    if not isinstance(source, bytes):
        return ParquetFile(source).table()
    with tempfile.NamedTemporaryFile(suffix=".parquet", delete=False) as file:
        file.write(source)
    try:
        parquet = ParquetFile(Path(file.name))
    except DataError:
        os.unlink(file.name)
        raise
    weakref.finalize(parquet, os.unlink, file.name)
    return parquet.table()


class ParquetFile:
    """A file of which any run of rows can be read, also in another process."""

    def __init__(self, path: Path) -> None:
        import duckdb

        self.path, self._stamp = path.resolve(), _stamp(path)
        self._quoted = quoted_path(self.path)
        # DuckDB would take folders named a=b as columns.
        self._scan = f"FROM read_parquet({self._quoted}, hive_partitioning = false)"
        try:
            schema = self._connection.execute(f"SELECT * {self._scan} LIMIT 0").description
            (self.rows,) = self._connection.execute(f"SELECT count(*) {self._scan}").fetchone()
        except duckdb.Error as error:
            raise DataError(f"it is cut off or damaged ({error}).") from None
        self.names, self._kinds = [each[0] for each in schema], [str(each[1]) for each in schema]

    @cached_property
    def _connection(self) -> Any:
        return connect()

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in self.__dict__.items() if name != "_connection"}

    def group_ends(self) -> np.ndarray:
        """The rows after each of the file's row groups, where reading can begin at no cost."""
        query = "SELECT DISTINCT row_group_id, row_group_num_rows AS n FROM parquet_metadata"
        found = self._connection.cursor().execute(f"{query}({self._quoted}) ORDER BY 1")
        return np.cumsum(found.fetchnumpy()["n"])

    def table(self, span: range | None = None) -> Table:
        """All the rows, or those of a span."""
        scan = self._scan
        if span is not None and "file_row_number" in map(str.lower, self.names):
            scan += f" LIMIT {len(span)} OFFSET {span.start}"  # a column hides DuckDB's own
        elif span is not None:
            scan += f" WHERE file_row_number >= {span.start} AND file_row_number < {span.stop}"
        rows = self.rows if span is None else len(span)
        return Table(named_columns(self.names, rows, partial(self._read, scan)))

    def _read(self, scan: str, i: int) -> Reading:
        import duckdb

        name, kind, cursor = self.path.name, self._kinds[i], self._connection.cursor()
        if _stamp(self.path) != self._stamp:
            raise DataError(f"cannot be read, because {name!r} has changed. Open it again.")
        cast = "::DOUBLE" if kind.startswith("DECIMAL") else ""
        try:
            if kind == "VARCHAR" and self.rows:
                cells = distinct_cells(cursor, f"SELECT coalesce(#{i + 1}, '') {scan}")
                return read_cells(cells, DECLARED)
            array = cursor.execute(f"SELECT #{i + 1}{cast} AS cells {scan}").fetchnumpy()["cells"]
        except duckdb.Error as error:
            raise DataError(f"is damaged in {name!r} ({error}).") from None
        return read_value(array if np.ma.is_masked(array) else np.asarray(array))


def _stamp(path: Path) -> tuple[int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns
