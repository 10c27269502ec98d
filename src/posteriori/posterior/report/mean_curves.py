"""The expected outcome along a predictor: `means` at each point, from as few rows as will do."""

from __future__ import annotations

import math

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table, with_columns
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.posterior.prediction.answers import columns
from posteriori.posterior.prediction.answers.means import means
from posteriori.posterior.prediction.answers.rows import WeightedRows, evenly_by_weight
from posteriori.posterior.prediction.answers.scenarios import Scenarios
from posteriori.posterior.prediction.predictive import draws_for
from posteriori.posterior.prediction.targets import expected_blocks, leaves_of, shape_of
from posteriori.posterior.report.grids import Grid, crossed, is_time
from posteriori.posterior.report.plot_data import DRAWS, thinned

# Rows of each subgroup that are averaged at each point
_AVERAGED_ROWS = 150
# The same for a straight line, which needs only its two ends
_ROWS_OF_LINE = 20_000
# The same for a surface, which has forty times the points, and shows only bands of values
_ROWS_OF_SURFACE = 8
# Rows that are ranked to choose those, and the draws that rank them
_RANKED_ROWS = 20_000
_RANKING_DRAWS = 4
# Rows × points × draws up to which more than the usual draws are used, for sharper ends
_CHEAP_NUMBERS = 200_000
_MOST_DRAWS = 4000
# The fewest draws of a straight line, whose rows are summed before the draws come in
_DRAWS_OF_LINE = 1000
# A smooth curve is interpolated from so many Chebyshev points ...
_NODES = 11
# ... if its last two terms are under this many posterior sds, which cannot be seen.
_INVISIBLE_ERROR = 0.05
# The column of each row's point and subgroup. No formula can name it.
_CELL = "`cell`"


def mean_curves(scenarios: Scenarios, rows: WeightedRows, grid: Grid) -> FloatArray:
    """The means over some of the scenarios' rows, shaped (draw, subgroup, point, class)."""
    fit, predictor = scenarios.fit, grid.column.names[0]
    others = [name for name in columns.predictors_of(fit) if name != predictor]
    rows = rows.distinct(others)
    if is_straight(fit, grid):
        rows = _representative(scenarios, rows, grid, _ROWS_OF_LINE)
        ends = _means_at(scenarios, rows, grid.of_points(np.array([0, -1])), _DRAWS_OF_LINE)
        share = np.linspace(0, 1, len(grid.points))[:, None]
        return ends[:, :, :1] * (1 - share) + ends[:, :, 1:] * share
    rows = _representative(scenarios, rows, grid, _AVERAGED_ROWS)
    if _is_smooth(fit, grid) and len(grid.points) > 2 * _NODES:
        nodes = np.round((1 + chebpts2(_NODES)) / 2 * (len(grid.points) - 1)).astype(int)
        at_nodes = _means_at(scenarios, rows, grid.of_points(nodes))
        if (curves := _interpolated(at_nodes, nodes)) is not None:
            return curves
    return _means_at(scenarios, rows, grid)


def mean_surfaces(scenarios: Scenarios, points: Table) -> FloatArray:
    """The same at some points of several columns."""
    others = [name for name in columns.predictors_of(scenarios.fit) if name not in points]
    places = np.arange(points.rows or 0)
    grid = Grid(places, points, places, [])
    rows = _representative(scenarios, scenarios.rows.distinct(others), grid, _ROWS_OF_SURFACE)
    return _means_at(scenarios, rows, grid)


def _means_at(
    scenarios: Scenarios, rows: WeightedRows, grid: Grid, draws: int = DRAWS
) -> FloatArray:
    points, subgroups = len(grid.points), int(rows.subgroup.max()) + 1
    cells = np.tile(rows.subgroup * points, points) + np.arange(points).repeat(rows.count)
    table = with_columns(crossed(rows.table, grid.column), {_CELL: cells})
    draws = int(np.clip(_CHEAP_NUMBERS // len(cells), draws, _MOST_DRAWS))
    found = means(
        thinned(scenarios.fit, draws),
        by=_CELL,
        data=table,
        weights=np.tile(rows.weights, points),
        var=scenarios.question.var,
        groups=scenarios.kinds,
    ).draws[0]
    return found.reshape(len(found), subgroups, points, -1)


def is_straight(fit: Fit, grid: Grid) -> bool:
    """Whether the expected outcome is a line along the grid."""
    formula = formula_of(fit.model)
    is_linear = formula is not None and formula.statement.main.expects_its_predictor
    return is_linear and _is_smooth(fit, grid)


def _is_smooth(fit: Fit, grid: Grid) -> bool:
    """Whether the linear predictor is a line along the grid, so the mean has no step or bump."""
    formula, predictor = formula_of(fit.model), grid.column.names[0]
    is_evenly_spaced = grid.points.dtype.kind == "f" and not is_time(fit, predictor)
    if formula is None or formula.statement.curve is not None or not is_evenly_spaced:
        return False
    pieces = (piece for about in formula.outline.parameters.values() for piece in about.pieces)
    trees = (piece.variable.tree for piece in pieces)
    is_plain = all(tree.kind == "column" for tree in trees if predictor in tree.columns)
    return is_plain and predictor not in formula.statement.taken({})  # as by an offset


def _interpolated(at_nodes: FloatArray, nodes: IntArray) -> FloatArray | None:
    """The curves at every point from the first node to the last, if these few settle them."""
    basis = chebvander(np.linspace(-1, 1, nodes[-1] + 1), len(nodes) - 1)
    terms = np.linalg.inv(basis[nodes]) @ at_nodes
    curves = basis @ terms
    error = np.abs(terms[:, :, -2:]).sum(2).mean(0)
    is_invisible = error <= _INVISIBLE_ERROR * curves.std(0).mean(1)
    return curves if is_invisible.all() else None


def _representative(
    scenarios: Scenarios, rows: WeightedRows, grid: Grid, wanted: int
) -> WeightedRows:
    """In each subgroup, rows at evenly spread ranks of what the other columns lead one to expect.

    Their mean is far closer to that of all its rows than a random sample's would be.
    """
    subgroups = int(rows.subgroup.max()) + 1
    if np.bincount(rows.subgroup).max() <= wanted:
        return rows
    if rows.count > _RANKED_ROWS:
        shuffled = np.random.default_rng(0).permutation(rows.count)
        rows = _evenly_spread(rows, shuffled, max(_RANKED_ROWS // subgroups, wanted))
    middle = grid.column.take([len(grid.points) // 2])
    order = np.argsort(_expected_of_rows(scenarios, crossed(rows.table, middle)))
    return _evenly_spread(rows, order, wanted)


def _evenly_spread(rows: WeightedRows, order: IntArray, wanted: int) -> WeightedRows:
    """Up to so many rows of each subgroup, at equal steps of its weight along the order."""
    chosen, weights = [], []
    for subgroup in range(rows.subgroup.max() + 1):
        own = order[rows.subgroup[order] == subgroup]
        if len(own) <= wanted:
            chosen.append(own)
            weights.append(rows.weights[own])
        else:
            chosen.append(own[evenly_by_weight(rows.weights[own], wanted)])
            weights.append(np.ones(wanted))
    taken = np.concatenate(chosen)
    table = rows.table.take(taken)
    return WeightedRows(table, np.concatenate(weights), rows.subgroup[taken], rows.subgroups)


def _expected_of_rows(scenarios: Scenarios, table: Table) -> FloatArray:
    """Roughly each row's expected outcome; of categories, the expected position among them."""
    scenario, few = scenarios.of_table(table), thinned(scenarios.fit, _RANKING_DRAWS)
    target = scenarios.expected(scenario)
    values = draws_for(few, scenario.model, leaves_of(target), few.settings)
    blocks = expected_blocks(target, values, few.solution.shape[1])
    by_class = blocks(0, math.prod(shape_of(target))).mean(1).reshape(table.rows or 1, -1)
    return by_class @ np.arange(1, by_class.shape[1] + 1)
