"""Reading a CSV file of any length in batches, each by the rules for a whole file."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from posteriori.data.columns import named_columns
from posteriori.data.formats.database import connect, csv_cells, quoted
from posteriori.data.formats.delimited import first_records, head_of, without_bare_na
from posteriori.data.formats.files import PACKED, is_json
from posteriori.data.formats.grid import TOTALS, dialect_of, skipped_note
from posteriori.data.plain import read_text
from posteriori.data.reading import Reading
from posteriori.data.table import Table
from posteriori.errors import DataError

_HEAD_BYTES = 2**22
_BATCH_CELLS = 1_000_000


class Irregular(DataError):
    """The file cannot be read in batches, although it might be read whole."""


def is_delimited(path: Path) -> bool:
    """Whether the file is plain text, and not JSON."""
    with path.open("rb") as file:
        head = file.read(4096)
    is_text = bool(head) and b"\0" not in head and not head.startswith(PACKED)
    return is_text and not is_json(head.decode("utf-8-sig", errors="replace"))


def _irregular(error: Exception) -> str:
    reason = " ".join(str(error).split("Possible")[0].split())[:300]
    return f"which need UTF-8 and one field per column in each line ({reason})."


class TextFile:
    """A regular CSV file in UTF-8. Its first rows settle the separator, names and decimal mark."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            content = file.read(_HEAD_BYTES)
        try:
            whole = codecs.getincrementaldecoder("utf-8-sig")().decode(content)
        except UnicodeDecodeError:
            raise Irregular("only UTF-8 is read in batches. Save it so, or as Parquet.") from None
        if len(content) == _HEAD_BYTES:
            whole = whole[: whole.rfind("\n") + 1]
        whole, separator, lines, rows, at, bare_na = head_of(whole)
        if bare_na:
            lines, rows = first_records(without_bare_na(whole, separator), separator)
        self._path, self._names = path.resolve(), [name.strip() for name in rows[at]]
        width, skip = len(self._names), lines[at] - sum("".join(x).count("\n") for x in rows[:at])
        names = [f"c{i}" for i in range(width)]
        self._cells = csv_cells(self._path, separator, names, skip, bare_na=bare_na)
        sample = [row + [""] * (width - len(row)) for row in rows[at + 1 :]]
        columns = [[row[i] for row in sample] for i in range(width)]
        self._dialect = dialect_of(width, sample, self._is_gap_in, separator == ";")
        self._require_agreement(sample)
        self._notes = skipped_note(at, lines)
        self.header = self._table(self._names, columns)

    def tables(self, names: list[str], rows: int | None = None) -> Iterator[Table]:
        """The named columns, about `rows` rows at a time."""
        import duckdb

        rows = rows or _BATCH_CELLS // len(names)
        places = [self._names.index(name) for name in names]
        for name in names:
            self.header.missing(name)  # which refuses a name that two columns have
        trimmed = (f"rtrim(lower(trim(c{i})), ':')" for i in range(len(self._names)))
        named_total = " OR ".join(f"{cell} IN {tuple(sorted(TOTALS))}" for cell in trimmed)
        selection = ", ".join([*(f"c{i}" for i in places), named_total])
        totals, ends_in_total = 0, False
        try:
            cells = connect().execute(f"SELECT {selection} {self._cells}")
            while records := cells.fetchmany(rows):
                *columns, flags = ([row[i] for row in records] for i in range(len(names) + 1))
                totals, ends_in_total = totals + sum(flags), flags[-1]
                yield self._table(names, columns)
        except duckdb.Error as error:
            name = self._path.name
            raise Irregular(f"Cannot read {name!r} in batches, {_irregular(error)}") from None
        if ends_in_total and totals == 1:
            raise Irregular(
                f"The last row of {self._path.name!r} is named like a total. Remove or rename it."
            )

    def _require_agreement(self, sample: list[list[str]]) -> None:
        """DuckDB must read the first rows as the reader of small files does."""
        import duckdb

        try:
            theirs = connect().execute(f"{self._cells} LIMIT {len(sample)}").fetchall()
        except duckdb.Error as error:
            raise Irregular(f"it does not suit batches, {_irregular(error)}") from None
        if [list(map(str.strip, x)) for x in theirs] != [list(map(str.strip, x)) for x in sample]:
            raise Irregular("batches need quotes with no spaces around them. Save it as Parquet.")

    def _is_gap_in(self, places: list[int], word: str) -> bool:
        """Whether one of the columns has the word anywhere, which takes a look at the file."""
        import duckdb

        tests = " OR ".join(f"trim(c{i}) = {quoted(word)}" for i in places) or "false"
        try:
            return bool(connect().execute(f"{self._cells} AND ({tests}) LIMIT 1").fetchall())
        except duckdb.Error as error:
            raise DataError(f"cannot be read in batches, {_irregular(error)}") from None

    def _table(self, names: list[str], columns: list[list[str]]) -> Table:
        def read(i: int) -> Reading:
            return read_text(columns[i], self._dialect)

        return Table(named_columns(names, len(columns[0]), read), self._notes)
