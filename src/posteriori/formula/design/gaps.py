"""The rows that a formula drops for missing values, and the account of them."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray
from posteriori.data import Table
from posteriori.errors import DataError
from posteriori.notes import Note, Topic

# Dropped rows that a note names
_LISTED = 10


class Gaps(NamedTuple):
    """Of `total` rows, so many were `dropped`, the `first` of them, and the gaps by column.

    `lines` are those of the first in their file, where known.
    """

    total: int
    dropped: int
    first: list[int]
    causes: Counter[str]
    lines: tuple[int, ...] = ()

    def followed_by(self, later: Gaps) -> Gaps:
        """With the next batch, whose rows were numbered from 0."""
        causes = self.causes.copy()
        causes.update(later.causes)
        first = [*self.first, *(self.total + row for row in later.first)][:_LISTED]
        return Gaps(self.total + later.total, self.dropped + later.dropped, first, causes)

    def notes(self) -> list[str]:
        """What to tell of them; an error if no row is left."""
        count, dropped = self.total, self.dropped
        causes = ", ".join(f"{name} in {n}" for name, n in self.causes.items() if n)
        if dropped == count:
            raise DataError(
                f"None of the {count} rows is complete (missing: {causes}). Remove the emptiest "
                "column from the formula."
            )
        more = ", ..." if dropped > _LISTED else ""
        plural = "s" if dropped > 1 else ""
        listed = ", ".join(map(str, self.first)) + more
        lines = ", ".join(map(str, self.lines)) + more
        # Below a title or blank lines, rows are hard to find by counting.
        shifted = any(line != row + 2 for row, line in zip(self.first, self.lines, strict=False))
        in_file = f" (line{plural} {lines} of the file)" if shifted else ""
        note = (
            f"Used {count - dropped} of {count} rows. Dropped for missing values ({causes}): "
            f"row{plural} {listed}, counting from 0{in_file}."
        )
        return [Note(note, Topic.DROPPED_ROWS)] if dropped else []


def missing_rows(table: Table, count: int) -> dict[str, BoolArray]:
    """For each column that has missing values, which rows."""
    missing = {name: table.missing(name) for name in table.names}
    return {name: np.broadcast_to(gaps, (count,)) for name, gaps in missing.items() if gaps.any()}


def complete_rows(table: Table, count: int) -> tuple[Table, Gaps]:
    """The rows without a missing value, and the account of the others."""
    gaps = missing_rows(table, count)
    causes = Counter({name: int(np.sum(gaps.get(name, 0))) for name in table.names})
    if not gaps:
        return table, Gaps(count, 0, [], causes)
    incomplete = np.logical_or.reduce(list(gaps.values()))
    if table.rows is None:
        return table, Gaps(count, count, [0], causes)
    dropped = table.row_numbers[incomplete]
    lines = table.columns[next(iter(gaps))].lines()
    in_file = () if lines is None else tuple(lines[incomplete][:_LISTED].tolist())
    first = dropped[:_LISTED].tolist()
    return table.take(~incomplete), Gaps(count, len(dropped), first, causes, in_file)
