"""The DuckDB connection behind Parquet files and large CSV files."""

import glob
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from posteriori.data.cells import Cells
from posteriori.data.labels import factorize

_MANY_LABELS = 50_000


def connect() -> Any:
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
) -> str:
    """The query for the rows of a CSV file that are not blank, after `skip` lines.

    Cells are text, but in the `numeric` columns each must be a number or the `gap`.
    """
    kinds = {name: "DOUBLE" if name in numeric else "VARCHAR" for name in names}
    cells = [x if x in numeric else f"coalesce({x}, {quoted(gap)}) AS {x}" for x in names]
    filled = ["true" if gap else f"{name} IS NOT NULL" for name in numeric]
    filled += [rf"regexp_matches({name}, '[^\s\pZ]')" for name in names if name not in numeric]
    # Nothing is left to the sniffer, which can drop rows without a word.
    return (
        f"FROM (SELECT {', '.join(cells)} FROM read_csv({quoted_path(path)}, auto_detect = false, "
        f"""header = false, skip = {skip}, sep = {quoted(separator)}, quote = '"', escape = '"', """
        f"strict_mode = true, columns = {kinds}, nullstr = {quoted(gap)}, "
        f"hive_partitioning = false)) WHERE ({' OR '.join(filled)})"
    )


def distinct_cells(cursor: Any, query: str) -> Cells:
    """The one column of text that a query gives; for few labels, without a string per row."""
    (variety,) = cursor.execute(f"SELECT approx_count_distinct(#1) FROM ({query})").fetchone()
    if variety > _MANY_LABELS:
        (cells,) = cursor.execute(query).fetchnumpy().values()
        return Cells(*factorize(cells.tolist()))
    cursor.execute(f"CREATE TEMP TYPE label AS ENUM (SELECT DISTINCT #1 FROM ({query}))")
    (texts,) = cursor.execute("SELECT enum_range(NULL::label)").fetchone()
    codes = cursor.execute(f"SELECT enum_code(#1::label) AS code FROM ({query})").fetchnumpy()
    return Cells(*_in_order_of_appearance(texts, codes["code"]))


def _in_order_of_appearance(texts: list[str], codes: np.ndarray) -> tuple[list[str], np.ndarray]:
    # DuckDB's order varies from run to run, and notes quote the first example.
    first = np.full(len(texts), codes.size)
    np.minimum.at(first, codes, np.arange(codes.size))
    order = first.argsort()
    return [texts[i] for i in order], order.argsort()[codes]
