"""Noticing that an update brings rows that the fit already has."""

import numpy as np

from posteriori.data import Table, concatenate, encode
from posteriori.errors import DataError
from posteriori.model.columns import values_or_labels

_LEAST_CHANCE = 1e-3  # of a match by accident, below which the rows count as repeated
_MOST_STARTS = 50  # places where the run may begin that are tried, from each end of the fitted rows


def refuse_repeated_rows(fitted: Table, new: Table, path: str) -> None:
    """Refuse a table that begins with a run of fitted rows, if chance would hardly do that.

    That is yesterday's file given again, or one that has grown.
    """
    count, names = fitted.rows, fitted.names
    if not count or not new.rows or not all(name in new for name in names):
        return
    both = concatenate(fitted, new.select(names))
    columns = [values_or_labels(both, name) for name in names]
    if any(column.ndim != 1 for column in columns):
        return
    rows = np.zeros(both.rows or 0, dtype=np.int64)
    for column in columns:
        codes = encode(column)[1] + 1
        rows = np.unique(rows * (codes.max() + 1) + codes, return_inverse=True)[1]
    old, added = rows[:count], rows[count:]
    tallies = np.bincount(old).astype(float)
    alike = (tallies @ (tallies - 1) + 2) / (count * (count - 1) + 2)  # P(two rows are equal)
    starts = np.flatnonzero(old == added[0])
    for start in np.unique([*starts[:_MOST_STARTS], *starts[-_MOST_STARTS:]]):
        run = old[start : start + len(added)]
        places = 1 if start + len(run) == count else count
        by_chance = places * alike ** len(np.unique(run))
        if by_chance < _LEAST_CHANCE and np.array_equal(run, added[: len(run)]):
            which = "first row" if len(run) == 1 else f"first {len(run):,} rows"
            raise DataError(
                f"The fit already has the {which} of '{path}', which would count twice. Give only "
                "new rows, or add --again if these are new and only look the same."
            )
