"""The outcome as plots need it: along one predictor, and beside simulated copies of itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander
from numpy.random import default_rng

from posteriori.data import Table, encode, read_table
from posteriori.data.zones import NO_ZONE
from posteriori.diagnostics.intervals import quantiles
from posteriori.distributions import Binomial, Censored
from posteriori.errors import DataError, ModelError
from posteriori.graph import Node
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.inference.solution import by_symbol
from posteriori.model import Model, Observation
from posteriori.model.columns import values_or_labels
from posteriori.model.model import given_draws, rows_of
from posteriori.plots.outcomes import CURVES, Band, Replicas
from posteriori.posterior.marginals.streaming import Stream
from posteriori.posterior.prediction.predictive import (
    STREAMED_NUMBERS,
    ObservedBlocks,
    classes_of,
    draws_for,
    expected_blocks,
    outcome,
)

# Draws behind a plot, which are all that a picture can show
_DRAWS = 400
# Rows that are simulated for a predictive check
_CHECKED_ROWS = 5000
# Levels of a factor that fit along one axis
_MOST_LEVELS = 12
# Points along a band. A series is rough, so it gets more than a curve.
_GRID = 40
_TIMES = 200
# Rows that are averaged at each point of a band: at most, and at least
_AVERAGED_ROWS = 300
_ENOUGH_ROWS = 30
# Outcomes that are simulated at each point, for the quantiles `_ENDS` of their spread
_OUTCOMES = 12_000
_ENDS = np.array([0.025, 0.975])
# A smooth band is interpolated from a few points, if on this many draws ...
_PROBED_DRAWS = 8
# ... the error is under this many posterior sds, which cannot be seen.
_INVISIBLE_ERROR = 0.02
# Draws and points where the family's mean has no formula, and each value needs a quantile
_DRAWS_WITHOUT_MEAN = 150
_GRID_WITHOUT_MEAN = 12
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class _Grid(NamedTuple):
    """The `points` along a predictor, its `fitted` values, and a factor's `levels`.

    `column` repeats each point once for every row that is averaged.
    """

    points: np.ndarray
    fitted: np.ndarray
    levels: list[object]
    column: Table


def thinned(fit: Fit, most: int = _DRAWS) -> Fit:
    """The posterior as a few hundred of its draws, which are all that a picture can show."""
    count = fit.solution.shape[0] * fit.solution.shape[1]
    some = np.linspace(0, count - 1, min(count, most)).astype(int)
    draws = {name: values[some] for name, values in fit.solution.draws().items()}
    solution = replace(fit.solution, shape=(1, len(some)), draws=lambda: draws, closed_form=None)
    return replace(fit, solution=solution)


def replicas_of(fit: Fit, observed: Observation) -> Replicas:
    """The outcome and simulated copies of it, in at most some thousands of its rows."""
    is_curve = not observed.distribution.support.discrete and observed.values.size >= _ENOUGH_ROWS
    is_long = observed.values.size > _CHECKED_ROWS // 2
    simulations = _DRAWS // 2 if is_long else _DRAWS
    few = thinned(fit, CURVES if is_curve else simulations)
    axes, rng = len(observed.batch_shape), default_rng(0)
    weights, count = observed.weights, len(np.atleast_1d(observed.values))
    if axes == 1 and (count > _CHECKED_ROWS or weights is not None):
        # A row is taken as often as it counts.
        totals = np.cumsum(np.ones(count) if weights is None else weights)
        size = int(np.clip(round(totals[-1]), min(count, _CHECKED_ROWS), _CHECKED_ROWS))
        rows = totals.searchsorted((np.arange(size) + rng.random(size)) * totals[-1] / size)
        distribution = rows_of(observed.distribution, rows, axes, count)
        observed = replace(observed, values=observed.values[rows], distribution=distribution)
    if isinstance(observed.distribution, Censored):
        raise ModelError(
            f"Some values of {observed.name!r} are censored, so simulated ones cannot be set "
            "beside them. Use the plot 'regression'."
        )
    values = by_symbol(few.model, few.solution.draws())
    seen, draws = observed.values, few.solution.shape[1]
    event = math.prod(observed.distribution.event_shape)
    blocks = ObservedBlocks(observed, values, draws, default_rng)
    step = event * max(1, STREAMED_NUMBERS // (event * draws))
    stream = Stream(blocks, seen.size, step, (1, draws), fit.settings.threads)
    copies = stream.draws().reshape(draws, *seen.shape)
    classes = classes_of(fit.model)
    if classes and seen.ndim == 2:
        return Replicas(observed.name, seen.argmax(-1), copies.argmax(-1), classes)
    named = classes if classes and isinstance(classes[0], str) and len(classes) > 2 else ()
    return Replicas(observed.name, seen.ravel(), copies.reshape(len(copies), -1), named)


def predictors_of(fit: Fit) -> list[str]:
    """The columns to draw the outcome along: numbers and dates, then factors of few levels."""
    table = _rows(fit)
    outcomes = {name for observation in fit.model.observations for name in observation.columns}
    if (formula := formula_of(fit.model)) is not None:
        outcomes |= set(formula.statement.taken(formula.statement.options(table)))
    found = {}
    for name in (name for name in table.names if name not in outcomes):
        if (values := values_or_labels(table, name)).ndim == 1:
            count, is_factor = len(encode(values)[0]), _is_factor(fit, table, name)
            if count > 1 and (count <= _MOST_LEVELS or not is_factor):
                found[name] = is_factor
    return sorted(found, key=found.__getitem__)


def band_of(fit: Fit, predictor: str, var: str | None) -> tuple[str, Band]:
    """The outcome's name, and its expectation as one of `predictors_of` varies and others stay."""
    table, observed = _rows(fit), outcome(fit.model, var)
    if not isinstance(observed, Observation) or observed.values.shape != (table.rows,):
        raise ModelError("A band needs an outcome that is one number in each row.")
    y, name, trials = observed.values, observed.name, None
    if isinstance(observed.distribution, Binomial):
        trials = np.broadcast_to(np.maximum(observed.distribution.n, 1), y.shape)
        y, name = y / trials, f"{name}, as a share"
    family = observed.distribution
    has_mean = hasattr(type(family), "mean") or "mean" in family.parameters
    axes = (axis for node in fit.model.recorded.values() for axis in node.labels or ())
    is_time = any(axis is not None and axis.name == predictor for axis in axes)
    size, points = _AVERAGED_ROWS, _GRID if has_mean else _GRID_WITHOUT_MEAN
    if is_time and has_mean and set(table.names) <= {predictor, *observed.columns}:
        size, points = _ENOUGH_ROWS, _TIMES  # there is nothing to average over
    elif len(y) < size and observed.weights is None:  # then each is taken equally often
        repeats = math.ceil(_ENOUGH_ROWS / len(y)) if has_mean else size // len(y)
        size = len(y) * repeats
    rows = _representative_rows(y, observed.weights, size)
    grid = _grid_along(fit, table, predictor, points, size, is_time)
    new = Table(table.take(np.tile(rows, len(grid.points))).columns | grid.column.columns)
    assert fit.model.recipe is not None
    model = fit.model.recipe.build_for_prediction(new)
    row_trials = np.ones(size) if trials is None else trials[rows]
    if has_mean:
        is_smooth = not (grid.levels or is_time)
        expected, ends = _means_and_spread(fit, model, var, row_trials, is_smooth)
    else:
        expected, ends = _even_outcomes(fit, model, var, row_trials)
    spread = ends() if np.unique(y).size > 2 else None
    shown = slice(None if fit.rows else 0)  # a prior's outcomes are placeholders
    x = grid.fitted[shown]
    return name, Band(predictor, grid.points, expected, spread, x, y[shown], grid.levels)


def _representative_rows(y: np.ndarray, weights: np.ndarray | None, count: int) -> np.ndarray:
    """Rows spread evenly over the outcome's ranks, which have nearly the mean of all rows."""
    order = np.argsort(y, kind="stable")
    totals = np.cumsum(np.ones(len(y)) if weights is None else weights[order])
    return order[totals.searchsorted((np.arange(count) + 0.5) * totals[-1] / count)]


def _grid_along(
    fit: Fit, table: Table, predictor: str, points: int, repeats: int, is_time: bool
) -> _Grid:
    """A factor's levels, some of the fitted times, or evenly spaced numbers."""
    if _is_factor(fit, table, predictor):
        levels, codes = encode(table.labels(predictor))
        _, first_rows = np.unique(codes, return_index=True)
        column = table.select([predictor]).take(np.repeat(first_rows, repeats))
        return _Grid(np.arange(len(levels)), codes, list(levels), column)
    is_date = table.column(predictor).dtype.kind == "M"
    x = table.column(predictor) if is_date else table.numbers(predictor)
    if is_date or is_time:  # a series may have no value between its times
        _, first_rows = np.unique(x, return_index=True)
        spaced = np.unique(np.linspace(0, len(first_rows) - 1, points).round().astype(int))
        column = table.select([predictor]).take(np.repeat(first_rows[spaced], repeats))
        x = (table.zone(predictor) or NO_ZONE).local(x)
        return _Grid(x[first_rows[spaced]], x, [], column)
    grid = np.linspace(x.min(), x.max(), points)
    return _Grid(grid, x, [], read_table({predictor: np.repeat(grid, repeats)}))


def _means_and_spread(
    fit: Fit, model: Model, var: str | None, trials: np.ndarray, is_smooth: bool
) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """Means over the rows at each point, as (draw, grid), and the ends of the outcomes there."""
    observed: Any = outcome(model, var)
    few, size = thinned(fit), len(trials)
    values = draws_for(few, model, observed.distribution.leaves(), few.settings)
    count, points = few.solution.shape[1], np.arange(observed.values.size // size)
    shares = 1 / (size * trials)

    def of_draws(wanted: int) -> tuple[dict[Node, np.ndarray], int]:
        step = max(1, count // wanted)
        return {symbol: draws[::step] for symbol, draws in values.items()}, -(-count // step)

    probe = expected_blocks(observed, *of_draws(_PROBED_DRAWS))(0, observed.values.size)
    anchors, weights = _anchors(shares @ probe.reshape(len(points), size, -1), is_smooth)
    block = expected_blocks(observed, values, count)
    means = np.array([shares @ block(k * size, (k + 1) * size) for k in anchors])
    means = means if weights is None else weights @ means

    def spread() -> np.ndarray:
        """Every point gets the same noise, so that the band is smooth."""
        noisy = ObservedBlocks(observed, *of_draws(_OUTCOMES // size), lambda _: default_rng(0))
        some = points if weights is None else np.union1d(anchors, points[::4])
        found = [(noisy(k * size, (k + 1) * size) / trials[:, None]).ravel() for k in some]
        return np.array([np.interp(points, some, x) for x in quantiles(np.array(found), _ENDS)])

    return means.T, spread


def _anchors(curves: np.ndarray, is_smooth: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """A few points, and weights that give all from them, if these (point, draw) curves allow."""
    points = np.arange(len(curves))
    places = np.linspace(-1, 1, len(points))
    for count in (n for n in (2, 5, 8, 12) if is_smooth and 2 * n < len(points)):
        anchors = np.unique(np.round((1 + chebpts2(count)) / 2 * points[-1]).astype(int))
        basis = chebvander(places, len(anchors) - 1)
        weights = basis @ np.linalg.inv(basis[anchors])
        if (_INVISIBLE_ERROR * curves.std(1) >= np.abs(weights @ curves[anchors] - curves).T).all():
            return anchors, weights
    return points, None


def _even_outcomes(
    fit: Fit, model: Model, var: str | None, trials: np.ndarray
) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """The same, from outcomes at evenly spread quantiles.

    Where the mean has no formula it costs a hundred quantiles a row. These average to it with one.
    """
    few, size = thinned(fit, _DRAWS_WITHOUT_MEAN), len(trials)
    observed: Any = outcome(model, var)
    values = draws_for(few, model, observed.distribution.leaves(), few.settings)
    # Rows come in the order of their outcomes, which steps of the golden ratio do not follow.
    levels = (np.argsort(np.argsort(np.arange(size) * _GOLDEN_RATIO % 1)) + 0.5) / size
    wanted = np.tile(levels, (few.solution.shape[1], observed.values.size // size))
    found = given_draws(observed.distribution, values, 1).quantile(wanted)
    found = found.reshape(len(wanted), -1, size) / trials
    return found.mean(2), lambda: np.quantile(found, _ENDS, axis=(0, 2))


def _rows(fit: Fit) -> Table:
    """The fitted rows, in the columns that have a value for each."""
    fit.require_rows("A plot of the data")
    if not fit.model.observations:
        return Table({})
    if (formula := formula_of(fit.model)) is not None and formula.fitted is not None:
        return formula.fitted
    try:
        rows = Rows.of(fit.model, fit.table)
        return rows.table.take(rows.usable())
    except DataError:
        return Table({})


def _is_factor(fit: Fit, table: Table, name: str) -> bool:
    axes = (axis for unknown in fit.model.unknowns for axis in unknown.symbol.labels or ())
    formula = formula_of(fit.model)
    values = values_or_labels(table, name)
    if values.dtype.kind == "M":
        return False
    return (
        values.dtype.kind in "Ob"
        or table.levels(name) is not None
        or any(axis is not None and axis.name == name for axis in axes)
        or (formula is not None and formula.outline.levels(name) is not None)
        or len(np.unique(values)) == 2
    )
