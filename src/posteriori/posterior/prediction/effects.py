"""Average contrasts and slopes: how the expected outcome changes if one column alone changes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table, encode
from posteriori.errors import ModelError, suggest
from posteriori.graph import Node, as_node, evaluate, symbols_in
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import columns_of_grouping, formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.methods.threads import Workers
from posteriori.model import FunctionRecipe, Labels, Model
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.quantity import Axes
from posteriori.posterior.marginals.streaming import require_room
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.identity import fit_of
from posteriori.posterior.prediction.populations import Kinds
from posteriori.posterior.prediction.predictive import (
    STREAMED_NUMBERS,
    Target,
    classes_of,
    draws_for,
    expected_blocks,
    leaves_of,
    outcome,
    shape_of,
)
from posteriori.posterior.prediction.subgroups import rows_to_average

# Values of one column to compare. Each takes a prediction of all the rows.
MOST_VALUES = 200
# The step of a central difference, as a share of the column's spread.
_RELATIVE_STEP = 1e-5
# The least step, in units of a value's last digit, so that rounding does not decide the slope.
_LEAST_STEP = 1e3
# Half a step must give half the change to within this share, or the outcome jumps.
_JUMP_TOLERANCE = 0.01
# As a share of the outcome, a change this small is rounding.
_ROUNDING = 1e-13
# The rows are split into at most so many jobs, whatever the number of threads.
_MOST_JOBS = 16


class Scenario(NamedTuple):
    """The model of the rows with one column changed, and their expected outcome."""

    model: Model
    target: Target


def effect(
    fit: Fit,
    name: str,
    values: Iterable[object] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    data: object = None,
    ratio: bool = False,
    var: str | None = None,
    groups: str | Mapping[str, str] = "known",
) -> Marginal:
    """The average contrast or slope of the column `name`; `Posterior.effect` has the options."""
    kinds = populations.read_kinds(fit.model, groups)
    if isinstance(fit.model.recipe, FunctionRecipe):
        fit.model.recipe.require_independent_rows()
    used = Rows.of(fit.model, fit.table)
    predictors = _predictors(fit.model, used.table)
    if name not in predictors:
        raise ModelError(f"The model has no predictor {name!r}. {suggest(name, predictors)}")
    rows = rows_to_average(fit, used, data, var, [by] if isinstance(by, str) else list(by or ()))
    compared = _compared_values(fit, name, values, ratio)
    # A contrast overwrites the column, so rows that differ only there are alike.
    rows = rows.distinct(column for column in predictors if compared is None or column != name)

    def scenario(column: np.ndarray) -> Scenario:
        changed = populations.with_columns(rows.table, {name: column})
        model = populations.model_of_rows(fit.model, fit.table, changed, kinds)
        target = populations.without_group_effects(outcome(model, var), model, kinds)
        if shape_of(target)[:1] != (rows.count,):
            raise ModelError(f"An effect needs a value per row, but {var!r} has none.")
        return Scenario(model, target)

    weights = rows.shares()
    if compared is None:
        x = np.broadcast_to(rows.table.numbers(name), rows.count)
        step = _steps(x, fit.table.numbers(name))
        below, above = x - step, x + step
        scenarios = [scenario(below), scenario(above)]
        _require_smooth(fit, name, scenarios, [scenario(x - step / 2), scenario(x + step / 2)])
        weights = weights / (above - below)
        contrasts = ["slope"]
    else:
        scenarios = [scenario(_repeated(value, rows.count)) for value in compared]
        sign = "/" if ratio else "-"
        contrasts = [f"{value} {sign} {compared[0]}" for value in compared[1:]]
    _require_free_of_groups(name, scenarios[0].model, scenarios[1].model, kinds)
    averages = np.array([_totals(fit, case, kinds, weights, rows.subgroup) for case in scenarios])
    changes = averages[1:] / averages[0] if ratio else averages[1:] - averages[0]
    return _labelled(fit, name, changes, contrasts, rows.subgroups, scenarios[0].target)


def _predictors(model: Model, used: Table) -> list[str]:
    outcomes = frozenset().union(*(observation.columns for observation in model.observations))
    # An outcome of two columns holds the number of trials, which a row's expectation needs.
    holds_trials = len(outcomes) > len(model.observations)
    return [name for name in used.names if holds_trials or name not in outcomes]


def _compared_values(
    fit: Fit, name: str, values: Iterable[object] | None, ratio: bool
) -> list[object] | None:
    """The values to compare, the reference first; None for a column that has a slope."""
    compared = _levels(fit, name) if values is None else list(values)
    if compared is None and ratio:
        raise ModelError(f"A ratio needs two values of {name!r} to compare, as in values=[0, 1].")
    if compared is not None and not 2 <= len(compared) <= MOST_VALUES:
        raise ModelError(
            f"values= needs 2 to {MOST_VALUES} values of {name!r}, not {len(compared)}."
        )
    return compared


def _levels(fit: Fit, name: str) -> list[object] | None:
    """The labels of a factor, a grouping or a column with two values; None for other numbers."""
    formula = formula_of(fit.model)
    if formula is not None and (of_factor := formula.outline.levels(name)):
        return list(of_factor)
    for grouping, effects in populations.groupings(fit.model).items():
        if columns_of_grouping(fit.model, grouping) == [name]:
            return list(populations.first_labels(effects[0].symbol) or ())
    column = fit.table.column(name)
    if column.ndim > 1 or column.dtype.kind == "M":
        raise ModelError(f"{name!r} holds dates or a matrix, so say what to compare with values=.")
    levels = encode(column)[0].tolist()
    holds_labels = column.dtype.kind in "Ob"
    return levels if holds_labels or len(levels) == 2 else None


def _repeated(value: object, count: int) -> np.ndarray:
    return np.repeat(np.array([value], object if isinstance(value, str) else None), count, 0)


def _steps(x: FloatArray, fitted: FloatArray) -> FloatArray:
    """Small beside the column's spread and, for a positive column, beside each value."""
    scale = np.full(x.shape, np.nanstd(fitted) or 1.0)
    if (x > 0).all():
        scale = np.minimum(scale, x)
    return np.maximum(_RELATIVE_STEP * scale, _LEAST_STEP * np.spacing(np.abs(x)))


def _require_smooth(fit: Fit, name: str, far: list[Scenario], near: list[Scenario]) -> None:
    """Across a jump, as of I(x > 3), half the step would not give half the change."""
    far_below, far_above, near_below, near_above = (
        _in_first_draw(fit, scenario) for scenario in (*far, *near)
    )
    change = np.nansum(np.abs(far_above - far_below))
    half_change = np.nansum(np.abs(near_above - near_below))
    tolerance = _JUMP_TOLERANCE * change + _ROUNDING * np.nansum(np.abs(far_below))
    if abs(change - 2 * half_change) > tolerance:
        raise ModelError(
            f"The outcome jumps with {name!r} in some of these rows, so it has no slope there. Say "
            "what to compare, as in values=[0, 1]."
        )


def _in_first_draw(fit: Fit, scenario: Scenario) -> FloatArray:
    model, target = scenario
    values = draws_for(fit, model, leaves_of(target), fit.settings)
    block = expected_blocks(target, {symbol: draws[:1] for symbol, draws in values.items()}, 1)
    with np.errstate(all="ignore"):
        return block(0, math.prod(shape_of(target)))


def _require_free_of_groups(name: str, before: Model, after: Model, kinds: Kinds) -> None:
    """A known group keeps its effect, so a predictor of that effect would seem to do nothing."""
    for grouping in populations.groupings(before).keys() - kinds.keys() - {name}:
        pairs = zip(_prior_values(before, grouping), _prior_values(after, grouping), strict=True)
        if not all(np.array_equal(old, new, equal_nan=True) for old, new in pairs):
            raise ModelError(
                f"{name!r} predicts the effects of {grouping!r}, which known groups keep. Ask for "
                'its effect in the population, with groups="average" or groups="typical".'
            )


def _prior_values(model: Model, grouping: str) -> list[FloatArray]:
    """The parameters of a grouping's priors, at a point that follows from the unknowns' names."""
    effects = populations.groupings(model)[grouping]
    leaves = [as_node(leaf) for effect in effects for leaf in effect.prior.leaves()]
    point = {}
    for symbol in symbols_in(leaves):
        rng = np.random.default_rng(list(symbol.value.encode()))
        point[symbol] = rng.uniform(*populations.ARBITRARY_RANGE, symbol.shape)
    return evaluate(leaves, point)


def _totals(
    fit: Fit, scenario: Scenario, kinds: Kinds, weights: FloatArray, subgroup: IntArray
) -> FloatArray:
    """Each subgroup's weighted sum of the expected outcomes, shaped (subgroup, class, draw).

    The rows are in the order of their `subgroup`.
    """
    model, target = scenario
    rows, subgroups = len(subgroup), subgroup[-1] + 1
    count, classes = math.prod(fit.solution.shape), math.prod(shape_of(target)[1:])
    require_room(count, subgroups * classes)
    redrawn = populations.of_kind(model, kinds, "new")
    values = draws_for(fit, model, leaves_of(target), fit.settings, redrawn)
    block = expected_blocks(target, values, count)
    rows_at_once = max(1, STREAMED_NUMBERS // (count * classes))
    jobs = min(_MOST_JOBS, rows // rows_at_once + 1)
    edges = np.unique(np.linspace(0, rows, jobs + 1, dtype=int))
    sums_from: dict[int, FloatArray] = {}

    def add_up(first: int, last: int) -> None:
        offset = subgroup[first]
        sums = sums_from[first] = np.zeros((subgroup[last - 1] - offset + 1, classes * count))
        for start in range(first, last, rows_at_once):
            stop = min(start + rows_at_once, last)
            with np.errstate(all="ignore"):
                outcomes = block(start * classes, stop * classes).reshape(stop - start, -1)
            present = np.arange(subgroup[start], subgroup[stop - 1] + 1)
            shares = (present[:, None] == subgroup[start:stop]) * weights[start:stop]
            sums[present - offset] += shares @ outcomes

    with Workers(fit.settings.threads) as workers:
        workers.run([partial(add_up, *ends) for ends in pairwise(edges)], rows * classes * count)
    totals = np.zeros((subgroups, classes * count))
    for first in edges[:-1]:  # in a fixed order, so that threads do not change the rounding
        totals[subgroup[first] : subgroup[first] + len(sums_from[first])] += sums_from[first]
    return totals.reshape(subgroups, classes, count)


def _labelled(
    fit: Fit,
    name: str,
    changes: FloatArray,
    contrasts: list[str],
    subgroups: Labels | None,
    target: Target,
) -> Marginal:
    """The changes, given by (contrast, subgroup, class, draw), with only the axes that vary."""
    axes = [] if subgroups is None else [subgroups]
    if len(contrasts) > 1:
        axes.append(Labels(name, np.array(contrasts, object)))
    title = name if len(contrasts) > 1 else f"{name}: {contrasts[0]}"
    shape = (*map(len, axes), *shape_of(target)[1:])
    labels = (*axes, *_class_labels(fit.model, target))
    draws = changes.transpose(3, 1, 0, 2).reshape(fit.solution.shape + shape)
    return Marginal(title, shape, draws.view, labels if any(labels) else None, fits=fit_of(fit))


def _class_labels(fitted: Model, target: Target) -> Axes:
    """The labels of the axes that one row's outcome has."""
    row_shape, classes = shape_of(target)[1:], classes_of(fitted)
    if row_shape == (len(classes),):
        return (Labels(fitted.observations[0].name, np.array(classes, object)),)
    if isinstance(target, Node) and target.labels:
        return target.labels[1:]
    return (None,) * len(row_shape)
