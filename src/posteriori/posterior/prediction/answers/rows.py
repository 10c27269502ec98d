"""The rows that an answer is averaged over, each with its weight and its subgroup."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table, encode, read_table
from posteriori.errors import DataError, ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import joint_formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.model import Labels
from posteriori.model.columns import values_or_labels
from posteriori.posterior.prediction.imputations import as_fitted

# Rows of a balanced grid. Each is predicted for every draw and every value.
MOST_COMBINATIONS = 1_000_000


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

    def together(self) -> WeightedRows:
        """The same rows as one subgroup."""
        return WeightedRows(self.table, self.weights, np.zeros(self.count, int), None)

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
            if len(levels) == self.count:  # no two rows agree, whatever the other columns hold
                return self.by_subgroup()
            # A missing value has the code -1.
            pattern = encode(pattern * (len(levels) + 1) + codes + 1)[1]
        firsts = np.unique(pattern, return_index=True)[1]
        return WeightedRows(
            table.take(firsts) if table.rows else table,
            np.bincount(pattern, self.weights).astype(float),
            self.subgroup[firsts],
            self.subgroups,
        )

    def by_subgroup(self) -> WeightedRows:
        """The same rows in the order of their subgroups."""
        if self.subgroups is None:
            return self
        order = np.argsort(self.subgroup, kind="stable")
        return WeightedRows(
            self.table.take(order), self.weights[order], self.subgroup[order], self.subgroups
        )


def fitted_rows(fit: Fit, var: str | None) -> tuple[Table, IntArray, FloatArray | None]:
    """The table with all its columns, the positions of the rows that were used, and any weights."""
    fit.require_rows("An average without data=")
    used = Rows.of(fit.model, fit.table)
    count, usable = used.table.rows, used.usable()
    if count is None:
        raise DataError("The fitted columns differ in length. Give the rows to average as data=.")
    columns = fit.table.columns
    table = fit.table.select(name for name in columns if columns[name].length in (count, None))
    if (joint := joint_formula_of(fit.model)) is not None:
        return as_fitted(fit, table), np.flatnonzero(joint.rows_used(used.table)), None
    named = [observation for observation in fit.model.observations if observation.name == var]
    weights = (named or fit.model.observations)[0].weights
    if weights is None or not fit.rows:  # a prior gives all its rows the weight 0
        return table, usable, None
    return table, usable, weights if len(weights) == len(usable) else weights[usable]


def stated_weights(table: Table, weights: str | ArrayLike, used: IntArray) -> FloatArray:
    """The option `weights=` in the `used` rows of a table, checked."""
    table.require_row_order("weights=", weights)
    count = table.rows or 1
    name = weights if isinstance(weights, str) else "weights"
    values = (table if isinstance(weights, str) else read_table({name: weights})).numbers(name)
    if values.shape not in ((), (count,)):
        raise DataError(f"weights= needs a value for each of {count} rows, not {values.size}.")
    values = np.broadcast_to(values, count)[used]
    if (wrong := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))).size:
        raise DataError(
            f"{name!r} is {values[wrong[0]]:g} in row {used[wrong[0]]} (counting from 0), but "
            "weights need numbers from 0 up. Correct it, or leave the row out."
        )
    return values


def evenly_by_weight(weights: FloatArray, count: int) -> IntArray:
    """The rows that stand at the middles of so many equal parts of the total weight."""
    totals = np.cumsum(weights)
    return totals.searchsorted((np.arange(count) + 0.5) * totals[-1] / count)


def in_subgroups(table: Table, weights: FloatArray, by: Sequence[str]) -> WeightedRows:
    """The rows that have weight, split by the columns `by`."""
    counts = weights > 0
    if not counts.any():
        raise DataError("All the rows have the weight 0, so they have no average.")
    if not counts.all():
        table, weights = table.take(counts), weights[counts]
    return WeightedRows(table, weights, *_subgroups(table, by))


def balanced_rows(
    rows: WeightedRows, factors: Sequence[Sequence[str]], numbers: Sequence[str], by: Sequence[str]
) -> WeightedRows:
    """One row for each combination of the factors' levels, with the `numbers` at their means.

    A factor of several columns takes the combinations that occur among the rows.
    """
    table = rows.table
    levels = [rows.together().distinct(columns).table.select(columns) for columns in factors]
    shape = [of_factor.rows or 1 for of_factor in levels]
    if math.prod(shape) > MOST_COMBINATIONS:
        raise ModelError(
            f"balanced=True would cross the factors' levels into {math.prod(shape):,} rows, and "
            f"the limit is {MOST_COMBINATIONS:,}. Give the rows to average as data=."
        )
    count = math.prod(shape)
    means = {name: _mean(table.column(name), rows.weights) for name in numbers}
    columns = read_table({k: np.repeat(x, count, 0) for k, x in means.items()} | {"": [0] * count})
    grid = columns.columns
    for of_factor, places in zip(levels, np.indices(shape), strict=True):
        grid |= (of_factor.take(places.ravel()) if of_factor.rows else of_factor).columns
    return in_subgroups(Table(grid), np.ones(count), by)


def _mean(column: np.ndarray, weights: FloatArray) -> np.ndarray:
    """The mean of numbers, dates or a matrix's rows, as a column of one row."""
    if not column.ndim:
        return column[None]
    if column.dtype.kind in "Mm":
        return column[:1] + round(float(np.average((column - column[0]).astype(float), 0, weights)))
    return np.average(column, 0, weights, keepdims=True)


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
