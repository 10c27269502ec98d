"""One table of fitted rows and new ones, in which each new row follows its own series.

A long table may hold several series, one after another, with a recurrence that starts afresh in
each. New rows then belong after the last fitted row of their series, not at the table's end.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from posteriori.arrays import BoolArray, IntArray
from posteriori.data import encode
from posteriori.errors import DataError, InputError
from posteriori.model.model import Observation
from posteriori.model.reuse.comparing import MISMATCH, arbitrary_point, describes_alike, has_weight
from posteriori.model.tracing import Data, Run, Trace


class SeriesRows(NamedTuple):
    """The `places` of one series in the fitted table, its `old` rows and its `new` ones."""

    places: IntArray
    old: Data
    new: Data


@dataclass(frozen=True, eq=False)
class Joining:
    """The series of each fitted row and of each new row, numbered in the order of the table."""

    old_series: IntArray
    new_series: IntArray

    @classmethod
    def of_one_series(cls, old_count: int, new_count: int) -> Self:
        """The new rows come last."""
        return cls(np.zeros(old_count, int), np.zeros(new_count, int))

    @classmethod
    def by(cls, keys: Collection[str], old: Data, new: Data) -> Self:
        """Rows that agree in the `keys` are one series. New series come last."""
        both = followed_by(old, new, keys)
        codes = np.column_stack([encode(both[name])[1] for name in keys])
        _, firsts, inverse = np.unique(codes, axis=0, return_index=True, return_inverse=True)
        series, old_count = firsts[inverse.ravel()], len(old[min(keys)])
        return cls(series[:old_count], series[old_count:])

    @cached_property
    def order(self) -> IntArray:
        """The rows of the joined table, as positions among the fitted rows followed by the new."""
        return np.argsort(np.r_[self.old_series, self.new_series], kind="stable")

    @cached_property
    def _new_rows(self) -> IntArray:
        return np.argsort(self.order)[len(self.old_series) :]

    @property
    def is_in_order(self) -> bool:
        """Whether the new rows come last, and as they were given."""
        return bool((np.diff(self.order) > 0).all())

    def new_rows(self, length: int) -> IntArray:
        """Their places among the last `length` rows of the table, as when y[1:] is observed."""
        return self._new_rows - (len(self.order) - length)

    def old_rows(self, length: int) -> IntArray:
        """The places of the fitted rows among the last `length` rows of the table."""
        return np.delete(np.arange(length), self.new_rows(length))

    def by_series(self, old: Data, new: Data, columns: Collection[str]) -> Iterator[SeriesRows]:
        """Each series that has both fitted rows and new ones."""
        old_count = len(self.old_series)
        series = np.r_[self.old_series, self.new_series][self.order]
        for rows in np.split(self.order, np.flatnonzero(_starts(series))[1:]):
            was, now = rows[rows < old_count], rows[rows >= old_count] - old_count
            if was.size and now.size:
                yield SeriesRows(was, rows_at(old, was, columns), rows_at(new, now, columns))

    def require_series_together(self) -> None:
        """Refuse new rows that are run as they stand, if another series interrupts one."""
        if _starts(self.new_series).sum() > len(np.unique(self.new_series)):
            raise DataError(
                "The function starts afresh in each series, and these rows hold the fitted series "
                "in turns. Sort them by series and then by time, as they were in the fit."
            )

    def table(self, old: Data, new: Data, columns: Collection[str]) -> Data:
        """The new arguments, with the rows of both tables in each of these columns."""
        return rows_at(followed_by(old, new, columns), self.order, columns)

    def counted_from_new_rows(self, error: InputError) -> InputError:
        """The error, with its row counted among the new rows if it is one of them."""
        if error.row is None or error.row not in self._new_rows:
            return error
        among_new = self.order[error.row] - len(self.old_series)
        return error.with_rows_shifted(among_new - error.row)


def rows_at(data: Data, rows: IntArray | BoolArray, columns: Collection[str]) -> Data:
    """The arguments, with only these rows in each of the `columns`."""
    return data | {name: data[name][rows] for name in columns}


def followed_by(old: Data, new: Data, columns: Collection[str]) -> Data:
    """The new arguments, with the old rows before those of each of these columns."""
    return new | {name: _concatenated(old[name], new[name]) for name in columns}


def _concatenated(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    if old.dtype.kind == "M":
        new = new.astype("datetime64")
    is_text = "O" in (old.dtype.kind, new.dtype.kind)
    return np.concatenate([old, new], dtype=object if is_text else None)


def restarting_columns(
    run: Callable[[Data], Trace], fitted: Run, columns: Collection[str], outcomes: Collection[str]
) -> list[str]:
    """The predictors at whose every change the function starts afresh.

    That is so if their runs of equal values can be put in reverse order, and no row notices.
    """
    count = len(fitted.data[min(columns)])
    is_weighted = np.zeros(count, bool)
    for observed in fitted.trace.all_rows:
        if (skip := _rows_skipped(observed, columns, count)) is not None:
            is_weighted[skip:] |= has_weight(observed)

    def restarts(values: np.ndarray) -> bool:
        if values.ndim != 1:
            return False
        starts = _starts(values)
        if not 1 < starts.sum() < count:
            return False
        runs = np.cumsum(starts.astype(int))
        # A weight of 0 may hide the first row of a series, whose lag is from the series before.
        # But rows that are held out from one series by their weights are no second series.
        only_weighted = len(np.unique(runs[is_weighted])) > 1
        runs_reversed = np.argsort(-runs, kind="stable")
        return is_alike_in_order(run, fitted, columns, runs_reversed, only_weighted)

    predictors = sorted(set(columns) - set(outcomes))
    return [name for name in predictors if restarts(fitted.data[name])]


def is_alike_in_order(
    run: Callable[[Data], Trace],
    fitted: Run,
    columns: Collection[str],
    order: IntArray,
    only_weighted: bool = False,
) -> bool:
    """Whether each observed row keeps its distribution when the table is put in this order."""
    observations = fitted.trace.all_rows
    skipped = [_rows_skipped(observed, columns, len(order)) for observed in observations]
    # Where y[1:] is observed, a copy of the first row goes ahead, so that no other is skipped.
    padding = max(filter(None, skipped), default=0)
    padded = np.r_[np.arange(padding), order]
    try:
        other = run(rows_at(fitted.data, padded, columns))
    except MISMATCH:
        return False
    if len(other.all_rows) != len(observations):
        return False
    before, after = (arbitrary_point(trace.builder.unknowns) for trace in (fitted.trace, other))

    def is_alike(was: Observation, now: Observation, skip: int | None) -> bool:
        if skip is None:
            return describes_alike(was, slice(None), before, now, slice(None), after)
        if now.batch_shape[:1] != (len(padded) - skip,):
            return False
        places = padding + np.flatnonzero(order >= skip)
        old_places, new_places = padded[places] - skip, places - skip
        return describes_alike(was, old_places, before, now, new_places, after, only_weighted)

    return all(map(is_alike, observations, other.all_rows, skipped))


def _rows_skipped(observed: Observation, columns: Collection[str], count: int) -> int | None:
    """How many of the table's `count` rows an observation lacks; None if it is not of rows."""
    if not observed.batch_shape:
        return None
    lacking = count - observed.batch_shape[0]
    is_of_rows = lacking == 0 or (lacking > 0 and not observed.columns.isdisjoint(columns))
    return lacking if is_of_rows else None


def series_keys(restarting: Collection[str], old: Data, new: Data) -> list[str]:
    """The fewest of the `restarting` columns that tell the fitted series apart.

    A region's population restarts with the region, but may be another in the new rows. So labels
    come before numbers, and then the columns whose new values are known. Values that come back
    later in the table, as months do, name no series.
    """

    def unsuitability(name: str) -> tuple[bool, bool, int]:
        codes, count = encode(_concatenated(old[name], new[name]))[1], len(old[name])
        is_unknown = ~np.isin(codes[count:], codes[:count])
        kind = old[name].dtype.kind
        return kind in "biuf", kind == "f", int(is_unknown.sum())

    keys: list[str] = []
    for name in sorted(restarting, key=unsuitability):
        if _count_series([*keys, name], old) > _count_series(keys, old):
            keys.append(name)
    run_count = np.logical_or.reduce([_starts(old[name]) for name in keys]).sum()
    return keys if run_count == _count_series(keys, old) else []


def _count_series(keys: Collection[str], data: Data) -> int:
    return len(set(zip(*(data[name].tolist() for name in keys), strict=True)))


def _starts(values: np.ndarray) -> BoolArray:
    """Whether each row begins a run of equal values."""
    return np.r_[True, values[1:] != values[:-1]]
