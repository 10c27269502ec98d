"""Reading the rows of a large CSV file through DuckDB, with the result that a small one gives.

Columns that begin with fractions are parsed during the scan. All others are kept as text, and the
file is scanned again as text alone if that of a parsed column is ever needed.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from posteriori.data.cells import Dialect
from posteriori.data.dates import in_days_if_exact
from posteriori.data.formats.database import connect, csv_cells, distinct_cells
from posteriori.data.formats.grid import Body
from posteriori.data.plain import HEAD_CELLS, PLAIN_CELL, are_plain, fractions, shows_fractions
from posteriori.data.reading import Reading, read_typed
from posteriori.data.text import gap_note, read_cells
from posteriori.data.zones import UTC

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PIECE = 2**18  # characters that are encoded at a time, and stay in the cache
_GROUPED = re.compile(r"_(?<=[0-9.]_)[0-9]")
# A plain whole number is spelled as it would be printed.
_WHOLE = "TRY_CAST(cell AS BIGINT)::VARCHAR IS NOT DISTINCT FROM cell AND strlen(cell) < 19"
# ISO times, which are mostly distinct. Dates repeat, so each is cheaply read by itself.
_TIME = r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]{1,6})?"


class _Text:
    """The rows of a file, from `start` on."""

    def __init__(self, text: str, start: int, separator: str) -> None:
        self.text, self.start, self.end, self.separator = text, start, len(text), separator
        while self.end > start and text[self.end - 1] in "\r\n":
            self.end -= 1

    def has(self, part: str) -> bool:
        # A single character is found many times faster.
        return all(self.text.find(piece, self.start) >= 0 for piece in (*part, part))

    def has_spaced_quote(self) -> bool:
        """DuckDB and the csv module differ on a quote after spaces."""
        pattern = re.compile(rf'[{re.escape(self.separator)}\n] +"')
        return self.has(' "') and pattern.search(self.text, self.start) is not None

    def has_false_number(self) -> bool:
        """DuckDB takes 1_000 and +-1 for numbers."""
        return self.has("+-") or bool(self.has("_") and _GROUPED.search(self.text, self.start))

    def load(
        self,
        connection: DuckDBPyConnection,
        table: str,
        names: list[str],
        parsed: Collection[str] = (),
        gap: str = "",
    ) -> int:
        """Make a table of the rows that are not blank, and count the lines."""
        lines = 1
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, "rows.csv")).open("wb") as file:
                for at in range(self.start, self.end, _PIECE):
                    piece = self.text[at : min(at + _PIECE, self.end)].encode()
                    lines += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
                    file.write(piece)
            rows = csv_cells(path, self.separator, names, 0, parsed, gap)
            connection.execute(f"CREATE OR REPLACE TABLE {table} AS {rows}")
        return lines


def read_bulk(
    text: str, start: int, separator: str, width: int, first_line: int, sample: list[list[str]]
) -> Body | None:
    """The rows of a regular file, kept compactly; None for one that needs a closer look."""
    import duckdb

    source = _Text(text, start, separator)
    if source.has_spaced_quote():
        return None
    connection, names = connect(), [f"c{i}" for i in range(width)]
    heads = [[row[i] for row in sample[:HEAD_CELLS] if len(row) > i] for i in range(width)]
    fractional = [
        x for x, head in zip(names, heads, strict=True) if shows_fractions(head, Dialect())
    ]
    attempts: list[tuple[list[str], str]] = [([], "")]
    if fractional and not source.has_false_number():
        attempts[:0] = [(fractional, gap) for gap in ("NA", "") if source.has(gap)]
    for parsed, gap in attempts:
        with suppress(duckdb.Error, OSError):
            lines = source.load(connection, "cells", names, parsed, gap)
            break
    else:
        return None
    load_text = cache(partial(source.load, connection, "texts", names))

    def text_table(i: int) -> str:
        return "texts" if names[i] in parsed and load_text() else "cells"

    def column(i: int) -> list[str]:
        query = f"SELECT {names[i]} AS x FROM {text_table(i)}"
        return connection.cursor().execute(query).fetchnumpy()["x"].tolist()

    def read_text(i: int, dialect: Dialect) -> Reading:
        query = f"(SELECT {names[i]} AS cell FROM {text_table(i)})"
        return _read_text(connection.cursor(), query, heads[i], dialect, partial(column, i))

    def read(i: int, dialect: Dialect) -> Reading:
        if names[i] not in parsed or not shows_fractions(heads[i], dialect):
            return read_text(i, dialect)
        found = connection.cursor().execute(f"SELECT {names[i]} AS x FROM cells").fetchnumpy()["x"]
        numbers, gaps = np.ma.filled(found, np.nan), np.ma.count_masked(found)
        if np.count_nonzero(np.isnan(numbers)) > gaps:  # a gap in other words
            return read_text(i, dialect)

        def labels() -> np.ndarray:
            typed = read_text(i, dialect).labels
            assert typed is not None  # since some cell is a fraction
            return typed() if callable(typed) else typed

        return Reading(numbers, labels=labels, notes=[gap_note([gap])] if gap and gaps else [])

    (rows,) = connection.execute("SELECT count(*) FROM cells").fetchall()[0]
    last = connection.execute(f"FROM cells OFFSET {rows - 1}").fetchall()[0]
    numbered = first_line + np.arange(rows) if lines == rows else None
    return Body(rows, column, sample, ["" if x is None else x for x in last], numbered, read)


def _read_text(
    cursor: DuckDBPyConnection,
    cells: str,
    head: list[str],
    dialect: Dialect,
    texts: Callable[[], list[str]],
) -> Reading:
    """Read the column `cell` of a query: by a cast if all cells are plain, or else one by one."""

    def cast_if_all(test: str, kind: str) -> tuple[np.ndarray, bool] | None:
        checks = f"SELECT bool_and({test} OR cell IN ('', 'NA')), bool_or(cell = 'NA') FROM {cells}"
        match, has_na = cursor.execute(checks).fetchall()[0]
        cast = f"SELECT TRY_CAST(cell AS {kind}) AS x FROM {cells}"
        return (cursor.execute(cast).fetchnumpy()["x"], has_na) if match else None

    if are_plain(head):
        with_fraction = "contains(cell, '.') AND TRY_CAST(cell AS DOUBLE) % 1 != 0"
        later = cursor.execute(f"FROM {cells} WHERE {with_fraction} LIMIT {HEAD_CELLS}").fetchall()
        if shows_fractions([cell for (cell,) in later], dialect):
            if found := cast_if_all(f"regexp_full_match(cell, '{PLAIN_CELL}')", "DOUBLE"):
                return fractions(np.ma.filled(found[0], np.nan), found[1], texts)
        elif any(map(str.isdigit, head)) and (found := cast_if_all(_WHOLE, "BIGINT")):
            reading = read_typed(np.ma.filled(found[0], 0), np.ma.getmaskarray(found[0]))
            reading.notes = [gap_note(["NA"])] if found[1] else []
            return reading
    for pattern, zone in ((_TIME, None), (_TIME + "Z", UTC)):
        test = f"regexp_full_match(cell, '{pattern}') AND TRY_CAST(cell AS TIMESTAMP) NOT NULL"
        if any(map(re.compile(pattern).fullmatch, head)) and (
            found := cast_if_all(test, "TIMESTAMP")
        ):
            times = np.ma.filled(found[0], np.datetime64("NaT", "us"))
            return Reading(in_days_if_exact(times), zone=zone)
    return read_cells(distinct_cells(cursor, f"FROM {cells}"), dialect)
