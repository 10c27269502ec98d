"""The columns that an outcome can be drawn along, and the values that it is drawn at."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from posteriori.arrays import IntArray
from posteriori.data import Table, encode, read_table
from posteriori.data.zones import NO_ZONE
from posteriori.errors import DataError
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of, joint_formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.model.columns import values_or_labels

if TYPE_CHECKING:
    from posteriori.formula import FormulaRecipe

# Levels of a factor that fit along one axis
MOST_LEVELS = 12
# Points along a band. A series is rough, so it gets more than a curve.
POINTS = 40
TIMES = 200


class Grid(NamedTuple):
    """The `points` along a predictor as they are drawn, and as a `column` that a model can read.

    `fitted` places each fitted row on the same axis. Along a factor, the points count its `levels`.
    """

    points: np.ndarray
    column: Table
    fitted: np.ndarray
    levels: list[object]

    def of_points(self, chosen: IntArray) -> Grid:
        """Some of the points."""
        return self._replace(points=self.points[chosen], column=self.column.take(chosen))


def crossed(table: Table, column: Table) -> Table:
    """All the rows with the column at its first value, then all at its second, and so on."""
    rows, points = np.arange(table.rows or 0), np.arange(column.rows or 0)
    repeated = table.take(np.tile(rows, len(points)))
    return Table(repeated.columns | column.take(points.repeat(len(rows))).columns)


def predictors_of(fit: Fit) -> list[str]:
    """The columns to draw the outcome along: numbers and dates, then factors of few levels."""
    table = _model_rows(fit)
    excluded = {name for observation in fit.model.observations for name in observation.columns}
    if (formula := formula_of(fit.model)) is not None:
        excluded |= set(formula.statement.taken(formula.statement.options(table)))
    numbers, factors = [], []
    for name in table.names:
        if name in excluded or (values := values_or_labels(table, name)).ndim != 1:
            continue
        distinct = len(encode(values)[0])
        if not is_factor(fit, table, name):
            numbers += [name] if distinct > 1 else []
        elif 1 < distinct <= MOST_LEVELS:
            factors.append(name)
    return [*numbers, *factors]


def grid_along(fit: Fit, table: Table, predictor: str, points: int) -> Grid:
    """A factor's levels, some of the fitted times, or evenly spaced numbers."""
    column = table.select([predictor])
    if is_factor(fit, table, predictor):
        levels, codes = encode(table.labels(predictor), table.levels(predictor))
        present, first_rows, codes = np.unique(codes, return_index=True, return_inverse=True)
        return Grid(np.arange(len(present)), column.take(first_rows), codes, list(levels[present]))
    is_date = table.column(predictor).dtype.kind == "M"
    x = table.column(predictor) if is_date else table.numbers(predictor)
    if is_date or is_time(fit, predictor):  # a series may have no value between its times
        _, first_rows = np.unique(x, return_index=True)
        spaced = np.unique(np.linspace(0, len(first_rows) - 1, points).round().astype(int))
        x = (table.zone(predictor) or NO_ZONE).local(x)
        return Grid(x[first_rows[spaced]], column.take(first_rows[spaced]), x, [])
    values = np.linspace(x.min(), x.max(), points)
    return Grid(values, read_table({predictor: values}), x, [])


def smoothed_columns(formula: FormulaRecipe) -> set[str]:
    """The columns that a spline or a Gaussian process runs along."""
    sds = (about for about in formula.outline.parameters.values() if about.kind == "sd")
    columns = {name for about in sds if about.grouping is None for name in about.columns}
    return {name for name in columns if formula.outline.levels(name) is None}


def is_time(fit: Fit, name: str) -> bool:
    """Whether some quantity has an element for each value of the column, as a series has."""
    axes = (axis for node in fit.model.recorded.values() for axis in node.labels or ())
    return any(axis is not None and axis.name == name for axis in axes)


def is_factor(fit: Fit, table: Table, name: str) -> bool:
    """Whether a column is drawn level by level."""
    values = values_or_labels(table, name)
    if values.dtype.kind == "M":
        return False
    axes = (axis for unknown in fit.model.unknowns for axis in unknown.symbol.labels or ())
    formula = formula_of(fit.model)
    return (
        values.dtype.kind in "Ob"
        or table.levels(name) is not None
        or any(axis is not None and axis.name == name for axis in axes)
        or (formula is not None and formula.outline.levels(name) is not None)
        or len(np.unique(values)) == 2
    )


def _model_rows(fit: Fit) -> Table:
    """The fitted rows, in the model's columns that have a value for each."""
    fit.require_rows("A plot of the data")
    if not fit.model.observations:
        return Table({})
    if (formula := formula_of(fit.model)) is not None and formula.fitted is not None:
        if joint_formula_of(fit.model) is None:
            return formula.fitted
        return formula.fitted.select(formula.outline.predictors)
    try:
        rows = Rows.of(fit.model, fit.table)
        return rows.table.take(rows.usable())
    except DataError:
        return Table({})
