"""The table: named columns, whatever they came from."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from posteriori.data.columns import Column, Copy, Joined, Subset, in_zone
from posteriori.data.indexes import index_of, require_same_order
from posteriori.data.zones import Zone
from posteriori.errors import DataError, suggest

if TYPE_CHECKING:
    import pandas as pd


class Table:
    """Named columns that are converted and checked when first used. Made by `read_table`.

    A table never changes, and the arrays that it returns are read-only. A name that differs
    from one column's only by case, spaces or underscores finds that column.
    """

    def __init__(
        self,
        columns: dict[str, Column],
        notes: Sequence[str] = (),
        row_numbers: np.ndarray | None = None,
        file: str | None = None,
        index: pd.Index | None = None,
    ) -> None:
        self._index = index  # of the frame, or the Series, that just these rows were read from
        self.file = file  # the name of the one that just these rows were read from
        self._columns = columns
        self._notes = tuple(notes)
        self._row_numbers = row_numbers

    @property
    def names(self) -> tuple[str, ...]:
        """The columns' names, in order."""
        return tuple(self._columns)

    @property
    def columns(self) -> dict[str, Column]:
        """The columns as they stand, for a new table that reads them just as this one does."""
        return dict(self._columns)

    @property
    def rows(self) -> int | None:
        """The length that all columns but single values share; None if there is no such length."""
        lengths = {column.length for column in self._columns.values()} - {None}
        return lengths.pop() if len(lengths) == 1 else None

    @property
    def row_numbers(self) -> np.ndarray:
        """Each row's position, from 0, in the table that was first read."""
        return np.arange(self.rows or 0) if self._row_numbers is None else self._row_numbers

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on which reading was taken of the source and of the columns used so far."""
        of_columns = (note for column in self._columns.values() for note in column.notes())
        return tuple(dict.fromkeys([*self._notes, *of_columns]))

    def __contains__(self, name: object) -> bool:
        return name in self._columns or len(self._alike(name)) == 1

    def __repr__(self) -> str:
        return f"Table(rows={self.rows}, names={self.names})"

    def column(self, name: str) -> np.ndarray:
        """The natural reading: int64, float64 (NaN if missing), bool, datetime64 or text.

        Text is an object array of str, with None if missing.
        """
        return self._find(name).get("values")

    def numbers(self, name: str) -> np.ndarray:
        """The column as float64, with NaN if missing."""
        return self._find(name).get("numbers")

    def labels(self, name: str) -> np.ndarray:
        """The column as typed, for use as groups; whole numbers are integers.

        Missing labels are None, in an object array.
        """
        return self._find(name).get("labels")

    def levels(self, name: str) -> np.ndarray | None:
        """The declared order of a categorical column's labels, else None."""
        return self._find(name).levels()

    def ordered(self, name: str) -> bool:
        """Whether the column's `levels` are known to run from lowest to highest."""
        return self._find(name).ordered()

    def zone(self, name: str) -> Zone | None:
        """The time zone of a column of dates, whose values are in UTC if it has one; else None."""
        return self._find(name).zone()

    def zones(self) -> dict[str, Zone]:
        """The zone of each column of dates. This reads every column."""
        return {name: zone for name in self.names if (zone := self.zone(name)) is not None}

    def in_zones(self, zones: Mapping[str, Zone]) -> Table:
        """The table as more rows of one with these `zones`, in which its dates are then read."""
        if not zones:
            return self
        columns = self.columns
        for name, zone in zones.items():
            if name in self:
                key = name if name in columns else self._alike(name)[0]
                columns[key] = in_zone(columns[key], zone)
        return Table(columns, self._notes, self._row_numbers)

    def missing(self, name: str) -> np.ndarray:
        """For each row, whether its value, or any value in a matrix's row, is missing."""
        missing = self._find(name).get("missing")
        return np.any(missing, axis=tuple(range(1, missing.ndim))) if missing.ndim > 1 else missing

    def take(self, rows: ArrayLike | slice) -> Table:
        """The rows given by positions, a mask or a slice. Single values stay as they are."""
        if self.rows is None:
            lengths = [f"{n!r} has {c.length}" for n, c in self._columns.items() if c.length]
            raise DataError(
                "Rows can be picked only from columns of one length, but "
                f"{', '.join(lengths) or 'the data have no column'}."
            )
        if isinstance(rows, slice):
            positions = np.arange(*rows.indices(self.rows))
        elif (positions := np.asarray(rows)).dtype == bool:
            positions = np.arange(self.rows)[positions]
        else:
            casting: Literal["same_kind", "unsafe"] = "same_kind" if positions.size else "unsafe"
            positions = positions.astype(np.int64, casting=casting)
        if self._row_numbers is not None:
            numbers = self._row_numbers[positions]
        elif positions.size and not -self.rows <= positions.min() <= positions.max() < self.rows:
            raise IndexError(f"The table has only {self.rows} rows.")
        else:
            numbers = positions % max(self.rows, 1)
        columns = {
            name: column if column.length is None else Subset(column, positions)
            for name, column in self._columns.items()
        }
        return Table(columns, self._notes, numbers)

    def select(self, names: Iterable[str]) -> Table:
        """The named columns, under the names as given here."""
        columns = {name: self._find(name) for name in names}
        return Table(columns, self._notes, self._row_numbers, index=self._index)

    def require_row_order(self, what: str, values: object) -> None:
        """Refuse a pandas Series whose index has these rows in another order."""
        if (index := index_of(values)) is None:
            return
        import pandas as pd

        own = pd.RangeIndex(self.rows or 0) if self.file and self._index is None else self._index
        if own is not None:
            require_same_order(what, index, "the data", own)

    def updated(self, other: Table) -> Table:
        """The table with the columns of another, which replace any of the same name."""
        numbers = self._row_numbers if self.rows else None
        return Table(self._columns | other._columns, self.notes, numbers)

    def read_from(self, file: str | None) -> Table:
        """The table with the name of its file."""
        return Table(self._columns, self._notes, self._row_numbers, file, self._index)

    def numbered_from(self, first: int) -> Table:
        """The table as a batch of a longer one, in which its first row has this number."""
        columns = {name: column.numbered_from(first) for name, column in self._columns.items()}
        return Table(columns, self._notes, self.row_numbers + first)

    def copied(self, labelled: Container[str]) -> Table:
        """These rows without their source. Only the `labelled` columns keep their spelling."""
        columns: dict[str, Column] = {k: Copy(x, k in labelled) for k, x in self._columns.items()}
        return Table(columns, row_numbers=self.row_numbers)

    def followed_by(self, later: Table) -> Table:
        """As `concatenate`, for two batches of one table, whose rows keep their numbers."""
        numbers = np.concatenate([self.row_numbers, later.row_numbers])
        return Table(concatenate(self, later)._columns, row_numbers=numbers)

    def _alike(self, name: object) -> list[str]:
        wanted = _folded(name)
        return [known for known in self._columns if _folded(known) == wanted]

    def _find(self, name: str) -> Column:
        if name in self._columns:
            return self._columns[name]
        alike = self._alike(name)
        if len(alike) == 1:
            return self._columns[alike[0]]
        if alike:
            raise DataError(f"{name!r} could mean {' or '.join(map(repr, alike))}. Name one.")
        hints = [suggest(name, self._columns), *self._notes]
        raise DataError(f"The data have no column {name!r}. {' '.join(hints)}")


def concatenate(old: Table, new: Table) -> Table:
    """The rows of `old` followed by those of `new`, which must have each column of `old`.

    A table of single values is one row. A single value beside columns holds for each of their
    rows, and stays single if it is the same in both tables.
    """
    if not old.names:
        return new
    new = new.select(old.names)
    old_rows, new_rows = old.rows, new.rows
    has_rows = any(column.length is not None for column in old._columns.values())
    columns: dict[str, Column] = {}
    for name, first in old._columns.items():
        second = new._columns[name]
        single = has_rows and first.length is None and second.length is None
        if single and first.get("labels") == second.get("labels"):
            columns[name] = first
        else:
            columns[name] = Joined(_spread(first, old_rows), _spread(second, new_rows))
    return Table(columns, list(dict.fromkeys(old._notes + new._notes)))


def _spread(column: Column, rows: int | None) -> Column:
    if column.length is not None or rows is None:
        return column
    return Subset(column, np.zeros(rows, np.int64))


def _folded(name: object) -> str:
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"[\s_]+", "", text) or text
