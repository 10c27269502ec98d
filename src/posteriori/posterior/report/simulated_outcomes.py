"""Outcomes along a predictor: where 95% of them fall, and their mean where it has no formula."""

from __future__ import annotations

import numpy as np
from numpy.random import default_rng

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.diagnostics.intervals import quantiles
from posteriori.errors import ModelError
from posteriori.graph import Node
from posteriori.inference.fit import Fit
from posteriori.model import Observation
from posteriori.model.model import given_draws
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.answers.rows import evenly_by_weight
from posteriori.posterior.prediction.answers.scenarios import Scenarios
from posteriori.posterior.prediction.predictive import draws_for
from posteriori.posterior.prediction.targets import ObservedBlocks, outcome
from posteriori.posterior.report.data_points import FittedRows
from posteriori.posterior.report.grids import Grid, crossed, is_time
from posteriori.posterior.report.mean_curves import is_straight
from posteriori.posterior.report.plot_data import thinned

_ENDS = np.array([0.025, 0.975])
# Rows and draws whose outcomes are simulated at a point
_SPREAD_ROWS = 100
_SPREAD_DRAWS = 120
# Points at which they are simulated
_POINTS_OF_LINE = 5
_POINTS_OF_CURVE = 14
# The same where the family's mean has no formula, and each outcome needs a quantile
_QUANTILE_ROWS = 300
_QUANTILE_DRAWS = 150
POINTS_WITHOUT_MEAN = 12
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def has_mean_formula(observed: Observation) -> bool:
    """Whether the family's mean is an expression, and needs no quadrature."""
    try:
        populations.expected(observed)
    except ModelError:
        return False
    return True


def spread_of(scenarios: Scenarios, data: FittedRows, grid: Grid) -> FloatArray:
    """The ends of a 95% predictive interval, shaped (2, point)."""
    fit, predictor, points = scenarios.fit, grid.column.names[0], np.arange(len(grid.points))
    if grid.levels or is_time(fit, predictor):
        some = points
    else:
        count = _POINTS_OF_LINE if is_straight(fit, grid) else _POINTS_OF_CURVE
        some = np.unique(np.linspace(0, points[-1], count).round().astype(int))
    few = thinned(fit, _SPREAD_DRAWS)
    rows = _spread_over(data, data.by_outcome, _SPREAD_ROWS)
    observed, values = _at_points(scenarios, few, data, rows, grid.of_points(some))
    # Every point gets the same noise, so that the band is smooth.
    blocks = ObservedBlocks(observed, values, few.solution.shape[1], lambda _: default_rng(0))
    starts = range(0, observed.values.size, len(rows))
    outcomes = np.array([blocks(start, start + len(rows)).ravel() for start in starts])
    return np.array([np.interp(points, some, end) for end in quantiles(outcomes, _ENDS)])


def curve_by_quantiles(
    scenarios: Scenarios, data: FittedRows, is_own: BoolArray, grid: Grid
) -> tuple[FloatArray, FloatArray]:
    """The mean over flagged rows, as (draw, point), and the ends of the outcomes, as (2, point).

    A mean by quadrature costs a hundred quantiles a row. Outcomes at evenly spread quantiles
    average to it with one.
    """
    few = thinned(scenarios.fit, _QUANTILE_DRAWS)
    rows = _spread_over(data, data.by_outcome[is_own[data.by_outcome]], _QUANTILE_ROWS)
    observed, values = _at_points(scenarios, few, data, rows, grid)
    # Rows come in the order of their outcomes, which steps of the golden ratio do not follow.
    ranks = np.argsort(np.argsort(np.arange(len(rows)) * _GOLDEN_RATIO % 1))
    levels = np.tile((ranks + 0.5) / len(rows), (few.solution.shape[1], len(grid.points)))
    outcomes = given_draws(observed.distribution, values, 1).quantile(levels)
    outcomes = outcomes.reshape(len(levels), -1, len(rows))
    return outcomes.mean(2), np.quantile(outcomes, _ENDS, axis=(0, 2))


def _spread_over(data: FittedRows, order: IntArray, count: int) -> IntArray:
    """So many rows, at even steps of their weight along the order. Some may be taken twice."""
    return order[evenly_by_weight(data.weights[order], count)]


def _at_points(
    scenarios: Scenarios, few: Fit, data: FittedRows, rows: IntArray, grid: Grid
) -> tuple[Observation, dict[Node, FloatArray]]:
    """The outcome of these rows at each point in turn, and the draws that it needs.

    Outcomes in the population of groups are those of new groups.
    """
    kinds = {name: "new" if kind == "average" else kind for name, kind in scenarios.kinds.items()}
    table = crossed(data.table.take(rows), grid.column)
    model = populations.model_of_rows(few.model, few.table, table, kinds)
    observed = populations.without_group_effects(outcome(model, data.outcome.name), model, kinds)
    assert isinstance(observed, Observation)
    redrawn = populations.of_kind(model, kinds, "new")
    return observed, draws_for(few, model, observed.distribution.leaves(), few.settings, redrawn)
