"""The outcome as plots need it: along one predictor, and beside simulated copies of itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander
from numpy.random import default_rng

from posteriori.data import Table, encode, read_table
from posteriori.data.zones import NO_ZONE
from posteriori.diagnostics.intervals import quantiles
from posteriori.distributions import Binomial, Censored
from posteriori.errors import DataError, ModelError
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
    classes_of,
    draws_for,
    expected_blocks,
    observed_blocks,
    outcome,
)

_GRID, _MOST_LEVELS, _AVERAGED_ROWS, _CHECKED_ROWS, _DRAWS = 40, 12, 300, 5000, 400
_ENOUGH_ROWS, _OUTCOMES = 30, 12_000  # at each point of a band
_TIMES = 200  # a series is rough, so it gets more points than a curve
_PROBED_DRAWS, _UNSEEN = 8, 0.02  # an error of so many sds cannot be seen
_ENDS = np.array([0.025, 0.975])
_SEARCHED_DRAWS, _SEARCHED_GRID, _GOLDEN = 150, 12, (5**0.5 - 1) / 2


def thinned(post: Fit, most: int = _DRAWS) -> Fit:
    """The posterior as a few hundred of its draws, which are all that a picture can show."""
    count = post.solution.shape[0] * post.solution.shape[1]
    some = np.linspace(0, count - 1, min(count, most)).astype(int)
    draws = {name: values[some] for name, values in post.solution.draws().items()}
    solution = replace(post.solution, shape=(1, len(some)), draws=lambda: draws, closed_form=None)
    return replace(post, solution=solution)


def replicas_of(post: Fit, observed: Observation) -> Replicas:
    """The outcome and simulated copies of it, in at most some thousands of its rows."""
    is_curve = not observed.distribution.support.discrete and observed.values.size >= _ENOUGH_ROWS
    few = thinned(
        post, CURVES if is_curve else _DRAWS // (1 + (observed.values.size > _CHECKED_ROWS // 2))
    )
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
    blocks = observed_blocks(observed, values, draws, default_rng)
    step = event * max(1, STREAMED_NUMBERS // (event * draws))
    stream = Stream(blocks, seen.size, step, (1, draws), post.settings.threads)
    copies = stream.draws().reshape(draws, *seen.shape)
    classes = classes_of(post.model)
    if classes and seen.ndim == 2:
        return Replicas(observed.name, seen.argmax(-1), copies.argmax(-1), classes)
    named = classes if classes and isinstance(classes[0], str) and len(classes) > 2 else ()
    return Replicas(observed.name, seen.ravel(), copies.reshape(len(copies), -1), named)


def predictors_of(post: Fit) -> list[str]:
    """The columns to draw the outcome along: numbers and dates, then factors of few levels."""
    table = _rows(post)
    outcomes = {name for each in post.model.observations for name in each.columns}
    if (formula := formula_of(post.model)) is not None:
        outcomes |= set(formula.statement.taken(formula.statement.options(table)))
    found = {}
    for name in (name for name in table.names if name not in outcomes):
        if (values := values_or_labels(table, name)).ndim == 1:
            count, is_factor = len(encode(values)[0]), _is_factor(post, table, name)
            if count > 1 and (count <= _MOST_LEVELS or not is_factor):
                found[name] = is_factor
    return sorted(found, key=found.__getitem__)


def band_of(post: Fit, predictor: str, var: str | None) -> tuple[str, Band]:
    """The outcome's name, and its expectation as one of `predictors_of` varies and others stay."""
    table, observed = _rows(post), outcome(post.model, var)
    if not isinstance(observed, Observation) or observed.values.shape != (table.rows,):
        raise ModelError("A band needs an outcome that is one number in each row.")
    y, name, trials = observed.values, observed.name, None
    if isinstance(observed.distribution, Binomial):
        trials = np.broadcast_to(np.maximum(observed.distribution.n, 1), y.shape)
        y, name = y / trials, f"{name}, as a share"
    # Rows spread evenly over the outcome's ranks have nearly the mean of all rows.
    family = observed.distribution
    has_mean = hasattr(type(family), "mean") or "mean" in family.parameters
    order, size = np.argsort(y, kind="stable"), _AVERAGED_ROWS
    points = _GRID if has_mean else _SEARCHED_GRID
    axes = (axis for each in post.model.recorded.values() for axis in each.labels or ())
    is_time = any(axis is not None and axis.name == predictor for axis in axes)
    if is_time and has_mean and set(table.names) <= {predictor, *observed.columns}:
        size, points = _ENOUGH_ROWS, _TIMES  # there is nothing to average over
    elif len(y) < size and observed.weights is None:  # then each is taken equally often
        size = len(y) * (-(-_ENOUGH_ROWS // len(y)) if has_mean else size // len(y))
    totals = np.cumsum(np.ones(len(y)) if observed.weights is None else observed.weights[order])
    rows = order[totals.searchsorted((np.arange(size) + 0.5) * totals[-1] / size)]
    levels: Any = ()
    if _is_factor(post, table, predictor):
        levels, x = encode(table.labels(predictor))
        grid: np.ndarray = np.arange(len(levels))
        firsts = np.unique(x, return_index=True)[1]
        varied = table.select([predictor]).take(np.repeat(firsts, size))
    elif (x := table.column(predictor)).dtype.kind == "M" or is_time:
        x = x if x.dtype.kind == "M" else table.numbers(predictor)
        firsts = np.unique(x, return_index=True)[1]  # a series may have no value between its times
        firsts = firsts[np.unique(np.linspace(0, len(firsts) - 1, points).round().astype(int))]
        varied = table.select([predictor]).take(np.repeat(firsts, size))
        x = (table.zone(predictor) or NO_ZONE).local(x)
        grid = x[firsts]
    else:
        x = table.numbers(predictor)
        grid = np.linspace(x.min(), x.max(), points)
        varied = read_table({predictor: np.repeat(grid, size)})
    new = Table(table.take(np.tile(rows, len(grid))).columns | varied.columns)
    assert post.model.recipe is not None
    model = post.model.recipe.build_for_prediction(new)
    counted = np.ones(size) if trials is None else trials[rows]
    if has_mean:
        expected, ends = _means_and_spread(post, model, var, counted, not (len(levels) or is_time))
    else:
        expected, ends = _even_outcomes(post, model, var, counted)
    spread = ends() if np.unique(y).size > 2 else None
    seen = slice(None if post.rows else 0)  # a prior's outcomes are placeholders
    return name, Band(predictor, grid, expected, spread, x[seen], y[seen], list(levels))


def _means_and_spread(
    post: Fit, model: Model, var: str | None, trials: np.ndarray, is_smooth: bool
) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """Means over the rows at each point, as (draw, grid), and the ends of the outcomes there."""
    observed: Any = outcome(model, var)
    few, size = thinned(post), len(trials)
    values = draws_for(few, model, observed.distribution.leaves(), few.settings)
    count, points = few.solution.shape[1], np.arange(observed.values.size // size)
    shares = 1 / (size * trials)

    def of_draws(wanted: int) -> tuple[dict[Any, np.ndarray], int]:
        step = max(1, count // wanted)
        return {symbol: draws[::step] for symbol, draws in values.items()}, -(-count // step)

    probe = expected_blocks(observed, *of_draws(_PROBED_DRAWS))(0, observed.values.size)
    anchors, weights = _anchors(shares @ probe.reshape(len(points), size, -1), is_smooth)
    block = expected_blocks(observed, values, count)
    means = np.array([shares @ block(k * size, (k + 1) * size) for k in anchors])
    means = means if weights is None else weights @ means

    def spread() -> np.ndarray:
        """Every point gets the same noise, so that the band is smooth."""
        noisy = observed_blocks(observed, *of_draws(_OUTCOMES // size), lambda _: default_rng(0))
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
        if (_UNSEEN * curves.std(1) >= np.abs(weights @ curves[anchors] - curves).T).all():
            return anchors, weights
    return points, None


def _even_outcomes(
    post: Fit, model: Model, var: str | None, trials: np.ndarray
) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """The same, from outcomes at evenly spread quantiles.

    Where the mean has no formula it costs a hundred quantiles a row. These average to it with one.
    """
    few, size = thinned(post, _SEARCHED_DRAWS), len(trials)
    observed: Any = outcome(model, var)
    values = draws_for(few, model, observed.distribution.leaves(), few.settings)
    # Rows come in the order of their outcomes, which steps of the golden ratio do not follow.
    levels = (np.argsort(np.argsort(np.arange(size) * _GOLDEN % 1)) + 0.5) / size
    wanted = np.tile(levels, (few.solution.shape[1], observed.values.size // size))
    found = given_draws(observed.distribution, values, 1).quantile(wanted)
    found = found.reshape(len(wanted), -1, size) / trials
    return found.mean(2), lambda: np.quantile(found, _ENDS, axis=(0, 2))


def _rows(post: Fit) -> Table:
    """The fitted rows, in the columns that have a value for each."""
    post.require_rows("A plot of the data")
    if not post.model.observations:
        return Table({})
    if (formula := formula_of(post.model)) is not None and formula.fitted is not None:
        return formula.fitted
    try:
        rows = Rows.of(post.model, post.table)
        return rows.table.take(rows.usable())
    except DataError:
        return Table({})


def _is_factor(post: Fit, table: Table, name: str) -> bool:
    axes = (axis for each in post.model.unknowns for axis in each.symbol.labels or ())
    formula = formula_of(post.model)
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
