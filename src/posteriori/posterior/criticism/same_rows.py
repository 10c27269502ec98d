"""Whether two scores are of the same rows, where outcomes such as 0 and 1 agree by accident."""

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table, concatenate, encode
from posteriori.distributions.regression.followed import Followed
from posteriori.errors import DataError
from posteriori.graph import evaluate
from posteriori.inference.rows.joining import Rows
from posteriori.model import Observation
from posteriori.model.columns import values_or_labels
from posteriori.posterior.criticism.outcomes import table_rows
from posteriori.posterior.criticism.pointwise import Points
from posteriori.posterior.criticism.scores import Score

# The share of a time by which two computations of it may differ
_ROUNDING = 1e-9


def require_paired_rows(first: str, a: Score, second: str, b: Score) -> None:
    """A predictor may differ between the tables, as when it is scaled, but the rows may not."""
    for ours, theirs in zip(a.scored, b.scored, strict=True):
        if not _have_same_limits(ours.observation, theirs.observation):
            raise DataError(
                f"{first!r} and {second!r} differ in the ends of their intervals, or in their "
                "times of entry, so they predict different events. Give both the same left side."
            )
        here, there = _rows_of(ours, a.table), _rows_of(theirs, b.table)
        if here is None or there is None or len(here) != len(there):
            continue
        if a.table.rows == b.table.rows and (unshared := np.setxor1d(here, there)).size:
            raise DataError(
                f"Only one of {first!r} and {second!r} has row {unshared[0]} (counting from 0). A "
                "formula drops the rows in which one of its columns is missing: drop those of "
                "both before fitting."
            )
        read = dict.fromkeys([*_columns_of(ours, a.table), *_columns_of(theirs, b.table)])
        shared = [name for name in read if _is_in(name, a.table, b.table)]
        if all(_are_alike(a.table.labels(x)[here], b.table.labels(x)[there]) for x in shared):
            continue
        tables = a.table.select(shared).take(here), b.table.select(shared).take(there)
        own, other = _patterns(*tables)
        if not np.array_equal(own, other) and np.array_equal(np.sort(own), np.sort(other)):
            raise DataError(
                f"{first!r} and {second!r} have the same rows in different orders, so their scores "
                "cannot be paired. Fit both to one table."
            )


def _have_same_limits(ours: Observation, theirs: Observation) -> bool:
    """On different scales, as of y and log(y), it is only asked whether there are any."""
    if ours.values.shape != theirs.values.shape:
        return True
    own, other = _limits(ours), _limits(theirs)
    if np.allclose(ours.values, theirs.values, rtol=_ROUNDING, atol=0):
        return np.allclose(own, other, rtol=_ROUNDING, atol=0, equal_nan=True)
    return np.array_equal(np.isnan(own).all(1), np.isnan(other).all(1))


def _limits(observed: Observation) -> FloatArray:
    """Each row's time of entry and the upper end of its interval; NaN where it has none."""
    family, limits = observed.distribution, np.full((2, *observed.values.shape), np.nan)
    if isinstance(family, Followed) and family.entry is not None:
        (entry,) = evaluate([family.entry], {})
        limits[0] = np.where(np.isfinite(entry) & (entry != 0), entry, np.nan)
    if isinstance(family, Followed) and family.up_to is not None:
        within, up_to = evaluate([family.within, family.up_to], {})
        limits[1] = np.where(within != 0, up_to, np.nan)
    return limits


def _rows_of(points: Points, table: Table) -> IntArray | None:
    found = table_rows(points.model, points.observation, table) if table.rows else None
    return None if found is None else found[0]


def _columns_of(points: Points, table: Table) -> tuple[str, ...]:
    return Rows.of(points.model, table).table.names


def _is_in(name: str, *tables: Table) -> bool:
    """Whether each table has the column, with one value in each row."""
    return all(name in table and values_or_labels(table, name).ndim == 1 for table in tables)


def _are_alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return ours.dtype == theirs.dtype and np.array_equal(ours, theirs)


def _patterns(first: Table, second: Table) -> list[IntArray]:
    """A number for each row of the two tables, which is the same for equal rows."""
    both = concatenate(first, second)
    patterns = np.zeros(both.rows or 0, int)
    for name in both.names:
        levels, codes = encode(both.labels(name))  # a missing value has the code -1
        patterns = encode(patterns * (len(levels) + 1) + codes + 1)[1]
    return np.split(patterns, 2)
