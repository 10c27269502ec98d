"""Reading the rows of a large CSV file through DuckDB, as text, like those of a small one."""

import re
import tempfile
from pathlib import Path

import numpy as np

from posteriori.data.cells import Habits
from posteriori.data.database import connect, distinct_cells, text_cells
from posteriori.data.grid import Body
from posteriori.data.plain import GLANCE, PLAIN_CELL, fractions, shows_fractions
from posteriori.data.reading import Reading, read_typed
from posteriori.data.text import gap_note, read_cells

_PLAIN_WHOLE = "(0|-?[1-9][0-9]{0,16}|NA)?"


def read_bulk(
    text: str, separator: str, width: int, first_line: int, sample: list[list[str]]
) -> Body | None:
    """The rows of a regular file, kept compactly; None for one that needs a closer look."""
    import duckdb

    content = text.rstrip("\r\n").encode()
    if b'"' in content and re.search(rb'[%s\n] +"' % re.escape(separator.encode()), content):
        return None  # DuckDB and the csv module differ on a quote after spaces
    names = [f"c{i}" for i in range(width)]
    connection = connect()
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.csv")
            path.write_bytes(content)
            connection.execute(f"CREATE TABLE cells AS {text_cells(path, separator, names)}")
    except (duckdb.Error, OSError):
        return None

    def column(i: int) -> list[str]:
        return (
            connection.cursor().execute(f"SELECT c{i} FROM cells").fetchnumpy()[names[i]].tolist()
        )

    def read(i: int, habits: Habits) -> Reading:
        name, cursor = names[i], connection.cursor()

        def cast_if_all(pattern: str, kind: str) -> tuple[np.ndarray, bool] | None:
            checks = f"bool_and(regexp_full_match({name}, '{pattern}')), bool_or({name} = 'NA')"
            match, has_na = cursor.execute(f"SELECT {checks} FROM cells").fetchone()
            cast = f"SELECT TRY_CAST({name} AS {kind}) AS x FROM cells"
            return (cursor.execute(cast).fetchnumpy()["x"], has_na) if match else None

        head = [row[i] for row in sample[:GLANCE] if len(row) > i]
        if shows_fractions(head, habits) and (found := cast_if_all(PLAIN_CELL, "DOUBLE")):
            return fractions(np.ma.filled(found[0], np.nan), found[1], lambda: column(i))
        if any(map(str.isdigit, head)) and (found := cast_if_all(_PLAIN_WHOLE, "BIGINT")):
            reading = read_typed(np.ma.filled(found[0], 0), np.ma.getmaskarray(found[0]))
            reading.notes = [gap_note(["NA"])] if found[1] else []
            return reading
        return read_cells(distinct_cells(cursor, f"SELECT {name} FROM cells"), habits)

    (rows,) = connection.execute("SELECT count(*) FROM cells").fetchone()
    last = connection.execute(f"FROM cells OFFSET {rows - 1}").fetchone()
    line_per_row = content.count(b"\n") + 1 == rows
    lines = first_line + np.arange(rows) if line_per_row else None
    return Body(rows, column, sample, last, lines, read)
