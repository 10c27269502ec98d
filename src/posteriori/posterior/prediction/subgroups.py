"""The rows that an effect is averaged over, each with its weight and its subgroup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table, encode, read_table
from posteriori.errors import DataError
from posteriori.inference.fit import Fit
from posteriori.inference.rows.joining import Rows
from posteriori.model import Labels
from posteriori.model.columns import values_or_labels


@dataclass(frozen=True)
class WeightedRows:
    """`subgroup` has each row's position in `subgroups`, which is None if all rows form one."""

    table: Table
    weights: FloatArray
    subgroup: IntArray
    subgroups: Labels | None

    @property
    def count(self) -> int:
        return len(self.subgroup)

    def shares(self) -> FloatArray:
        """Each row's share of its subgroup's weight."""
        return self.weights / np.bincount(self.subgroup, self.weights)[self.subgroup]

    def distinct(self, columns: Iterable[str]) -> WeightedRows:
        """Rows that agree in these columns as one, with the sum of their weights.

        The result is in the order of the subgroups.
        """
        table, pattern = self.table, self.subgroup
        for name in columns:
            if name not in table or table.select([name]).rows is None:
                continue  # absent, or one value for all rows
            is_matrix = values_or_labels(table, name).ndim > 1
            levels, codes = encode(np.arange(self.count) if is_matrix else table.labels(name))
            # A missing value has the code -1.
            pattern = encode(pattern * (len(levels) + 1) + codes + 1)[1]
        firsts = np.unique(pattern, return_index=True)[1]
        return WeightedRows(
            table.take(firsts) if table.rows else table,
            np.bincount(pattern, self.weights).astype(float),
            self.subgroup[firsts],
            self.subgroups,
        )


def rows_to_average(
    fit: Fit, used: Rows, data: object, var: str | None, by: Sequence[str]
) -> WeightedRows:
    """The rows of `data`, or else the fitted ones, split by the columns `by`."""
    if data is None:
        table, weights = _fitted_rows(fit, used, var)
    else:
        table = read_table(data)
        weights = np.ones(table.rows or 1)
    return WeightedRows(table, weights, *_subgroups(table, by))


def _fitted_rows(fit: Fit, used: Rows, var: str | None) -> tuple[Table, FloatArray]:
    """The rows that the fit used, with all their columns, and how often each counted."""
    fit.require_rows("effect() without data=")
    count, usable = used.table.rows, used.usable()
    if count is None:
        raise DataError("The fitted columns differ in length. Give the rows to average as data=.")
    columns = fit.table.columns
    table = fit.table.select(name for name in columns if columns[name].length in (count, None))
    named = [observation for observation in fit.model.observations if observation.name == var]
    weights = (named or fit.model.observations)[0].weights
    if weights is None or not fit.rows:  # a prior gives all its rows the weight 0
        weights = np.ones(count)
    if len(weights) != len(usable):
        weights = weights[usable]
    return table.take(usable[weights > 0]), weights[weights > 0]


def _subgroups(table: Table, by: Sequence[str]) -> tuple[IntArray, Labels | None]:
    """Each row's subgroup, and their labels: `a:b` for the labels a and b of two columns."""
    subgroup = np.zeros(table.rows or 1, int)
    names = None
    for column in by:
        labels = np.broadcast_to(table.labels(column), subgroup.shape)
        levels, codes = encode(labels, table.levels(column))
        if codes.min() < 0:
            row = table.row_numbers[codes.argmin()]
            raise DataError(
                f"{column!r} is missing in row {row} (counting from 0). Give it a label."
            )
        combinations, subgroup = encode(subgroup * len(levels) + codes)
        earlier, own = np.divmod(combinations, len(levels))
        names = levels[own] if names is None else _joined(names[earlier], levels[own])
    return subgroup, None if names is None else Labels(":".join(by), names)


def _joined(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Each pair as "a:b", with b in quotes if colons in the labels would make two pairs alike."""
    pairs = list(zip(outer, inner, strict=True))
    joined = [f"{a}:{b}" for a, b in pairs]
    if len(set(joined)) < len(joined):
        joined = [f"{a}:{str(b)!r}" for a, b in pairs]
    return np.array(joined, object)
