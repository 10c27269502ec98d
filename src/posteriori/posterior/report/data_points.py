"""The fitted rows as plots show them: as dots, as observed shares, or as partial residuals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of, joint_formula_of
from posteriori.model import Observation
from posteriori.plots.chart import days
from posteriori.plots.regression import Points
from posteriori.posterior.criticism.outcomes import censoring, table_rows
from posteriori.posterior.prediction.answers.rows import fitted_rows
from posteriori.posterior.prediction.answers.scales import trials_of
from posteriori.posterior.prediction.predictive import classes_of, predict
from posteriori.posterior.prediction.targets import outcome
from posteriori.posterior.report.grids import Grid, smoothed_columns
from posteriori.posterior.report.plot_data import thinned

# Rows that are drawn as dots, chosen at random
_MOST_DOTS = 1000
# Events and categories are drawn as shares in at most so many bins, of at least so many rows.
_MOST_BINS = 10
_ROWS_IN_BIN = 15
# Draws behind the fitted values that residuals are taken from
_RESIDUAL_DRAWS = 100


@dataclass(frozen=True)
class FittedRows:
    """The rows that a fit used, with all their columns, and the `outcome` that is drawn.

    `values` has a column for each category, or else a single one; successes are shares of their
    trials. `weights` count each row, and each of its trials.
    """

    table: Table
    outcome: Observation
    values: FloatArray
    weights: FloatArray
    censoring: FloatArray

    @classmethod
    def of(cls, fit: Fit, var: str | None) -> FittedRows:
        observed = outcome(fit.model, var)
        if not isinstance(observed, Observation):
            raise ModelError(f"This plot needs an observed variable, which {var!r} is not.")
        table, used, weights = fitted_rows(fit, var)
        if joint_formula_of(fit.model) is not None:  # where a counted row may be written out
            used, _ = table_rows(fit.model, observed, table) or (used, 0)
            weights = observed.weights
        values = _by_category(fit, observed)
        if observed.batch_shape != used.shape or values is None:
            raise ModelError("This plot needs an outcome that is one number in each row.")
        weights = np.ones(len(used)) if weights is None else weights
        if (trials := trials_of(observed)) is not None:
            values, weights = values / np.maximum(trials, 1)[:, None], weights * trials
        return cls(table.take(used), observed, values, weights, censoring(observed))

    @cached_property
    def shown(self) -> IntArray:
        """As many of the rows that count as can be told apart."""
        return np.random.default_rng(0).permutation(np.flatnonzero(self.weights))[:_MOST_DOTS]

    @cached_property
    def by_outcome(self) -> IntArray:
        """The rows from the lowest outcome to the highest."""
        return np.argsort(self.values[:, 0], kind="stable")


def _by_category(fit: Fit, observed: Observation) -> FloatArray | None:
    """The values shaped (row, category); None if a row's outcome is a vector of another kind."""
    values, classes = observed.values, categories_of(fit)
    if not classes:
        return values[:, None] if values.ndim == 1 else None
    if values.ndim == 2:
        return values
    are_numbers = not any(isinstance(label, str | bool) for label in classes)
    return 1.0 * (
        values[:, None] == (np.array(classes) if are_numbers else np.arange(len(classes)))
    )


def categories_of(fit: Fit) -> list[object]:
    """Those of an ordinal or categorical outcome; none for any other."""
    formula = formula_of(fit.model)
    return [] if formula is None or formula.event is not None else classes_of(fit.model)


def dots(data: FittedRows, grid: Grid, rows: IntArray) -> Points:
    """The outcome in these rows."""
    return Points(grid.fitted[rows], data.values[rows, 0], data.censoring[rows])


def observed_shares(data: FittedRows, grid: Grid, rows: IntArray, category: int) -> Points:
    """The share of these rows with the event or category, at each level or in bins along x."""
    x, weights = days(grid.fitted[rows]).astype(float), data.weights[rows]
    distinct, bins = np.unique(x, return_inverse=True)
    count = int(np.clip(weights.sum() // _ROWS_IN_BIN, 2, _MOST_BINS))
    if not grid.levels and len(distinct) > count:
        at_value = np.bincount(bins, weights)
        middles = (np.cumsum(at_value) - at_value / 2) / at_value.sum()
        bins = np.unique((count * middles).astype(int), return_inverse=True)[1][bins]
    totals = np.bincount(bins, weights)
    places = np.bincount(bins, weights * x) / totals
    shares = np.bincount(bins, weights * data.values[rows, category]) / totals
    return Points(places, shares, np.zeros(len(totals)), "observed shares", "ring")


def wants_partial_residuals(fit: Fit, predictor: str) -> bool:
    """Whether the column has a smooth, whose shape other predictors would hide in the raw data."""
    formula = formula_of(fit.model)
    if formula is None or len(formula.outline.predictors) < 2:
        return False
    return predictor in smoothed_columns(formula)


def partial_residuals(
    fit: Fit, data: FittedRows, grid: Grid, rows: IntArray, curve: FloatArray
) -> Points:
    """The curve at each row's x, plus the row's residual; with a log link, times its ratio."""
    formula, points = formula_of(fit.model), dots(data, grid, rows)
    assert formula is not None
    few = thinned(fit, _RESIDUAL_DRAWS)
    fitted = np.asarray(predict(few, data.table.take(rows), noise=False).mean)
    if (trials := trials_of(data.outcome)) is not None:
        fitted = fitted / trials[rows]
    on_curve = np.interp(days(points.x), days(grid.points), curve)
    is_multiplicative = formula.statement.main.family.scale == "log"
    y = on_curve * points.y / fitted if is_multiplicative else on_curve + points.y - fitted
    return points._replace(y=y, label="partial residuals", shape="ring")
