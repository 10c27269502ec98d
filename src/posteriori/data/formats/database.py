"""The DuckDB connection behind large CSV files."""

from __future__ import annotations

import glob
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from posteriori.data.cells import Cells

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect() -> DuckDBPyConnection:
    """A private database in memory that downloads, prints and spills nothing."""
    import duckdb

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    connection.execute("SET enable_progress_bar = false")
    # The cache would keep every byte that was read, until most of the memory is taken.
    connection.execute("SET enable_external_file_cache = false")
    return connection


def quoted(text: str) -> str:
    """Text as an SQL literal."""
    return "'" + text.replace("'", "''") + "'"


def quoted_path(path: Path) -> str:
    """A path as an SQL literal. DuckDB would take it as a pattern."""
    return quoted(glob.escape(str(path)))


def csv_cells(
    path: Path,
    separator: str,
    names: list[str],
    skip: int = 0,
    numeric: Collection[str] = (),
    gap: str = "",
    bare_na: bool = False,
) -> str:
    """The query for the rows of a CSV file that are not blank, after `skip` lines.

    Cells are text, but in the `numeric` columns each must be a number or the `gap`. With
    `bare_na`, an NA that is not in quotes is an empty cell.
    """
    kinds = {name: "DOUBLE" if name in numeric else "VARCHAR" for name in names}
    cells = [x if x in numeric else f"coalesce({x}, {quoted(gap)}) AS {x}" for x in names]
    filled = ["true" if gap else f"{name} IS NOT NULL" for name in numeric]
    filled += [rf"regexp_matches({name}, '[^\s\pZ]')" for name in names if name not in numeric]
    gaps = "'NA', allow_quoted_nulls = false" if bare_na else quoted(gap)
    # Nothing is left to the sniffer, which can drop rows without a word, or to the file's name.
    return (
        f"FROM (SELECT {', '.join(cells)} FROM read_csv({quoted_path(path)}, auto_detect = false, "
        f"""header = false, skip = {skip}, sep = {quoted(separator)}, quote = '"', escape = '"', """
        f"strict_mode = true, columns = {kinds}, nullstr = {gaps}, compression = 'none', "
        f"hive_partitioning = false)) WHERE ({' OR '.join(filled)})"
    )


def distinct_cells(cursor: DuckDBPyConnection, query: str) -> Cells:
    """The one column of text that a query gives, without a string per row."""
    numbered = f"SELECT #1 AS cell, row_number() OVER () - 1 AS row FROM ({query})"
    # In order of appearance, since notes quote the first example.
    grouped = f"SELECT cell, list(row) AS rows FROM ({numbered}) GROUP BY cell ORDER BY min(row)"
    cursor.execute(f"CREATE TEMP TABLE labels AS {grouped}")
    texts, counts = cursor.execute("SELECT cell, len(rows) FROM labels").fetchnumpy().values()
    (rows,) = cursor.execute("SELECT unnest(rows) FROM labels").fetchnumpy().values()
    codes = np.empty(len(rows), np.int64)
    codes[rows] = np.repeat(np.arange(len(texts)), counts)
    return Cells(texts.tolist(), codes)
