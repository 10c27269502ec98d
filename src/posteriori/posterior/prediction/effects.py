"""Average contrasts and slopes: how the expected outcome changes if one column alone changes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from posteriori.data import Table, encode, read_table
from posteriori.errors import DataError, ModelError, suggest
from posteriori.graph import Node, as_node, evaluate, symbols_in
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import columns_of_grouping, formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.methods.threads import Workers
from posteriori.model import FunctionRecipe, Labels, Model, Observation
from posteriori.model.columns import values_or_labels
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.streaming import require_room
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.identity import fit_of
from posteriori.posterior.prediction.predictive import (
    STREAMED_NUMBERS,
    classes_of,
    draws_for,
    expected_blocks,
    leaves_of,
    outcome,
    shape_of,
)

MOST_VALUES = 200
_STEP = 1e-5
_JOBS = 16
# The model of the rows with one column changed, and their expected outcome.
Scenario = tuple[Model, Node | Observation]


def effect(
    post: Fit,
    name: str,
    values: Iterable[Any] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    data: Any = None,
    ratio: bool = False,
    var: str | None = None,
    groups: str | Mapping[str, str] = "known",
) -> Marginal:
    """The average change in the expected outcome when the column `name` changes in every row.

    For labels, or a column with two values, that is each one against the first; for other numbers
    it is the slope. `values` lists those to compare with the first, and `ratio=True` divides the
    averages. The average is over the fitted rows or those of `data`, within each subgroup of `by`.
    `var` and `groups` are as in `predict`.
    """
    kinds = populations.read_kinds(post.model, groups)
    if isinstance(post.model.recipe, FunctionRecipe):
        post.model.recipe.require_independent_rows()
    used = Rows.of(post.model, post.table)
    outcomes = frozenset().union(*(each.columns for each in post.model.observations))
    # An outcome of two columns holds the number of trials, which a row's expectation needs.
    is_whole = len(outcomes) > len(post.model.observations)
    inputs = [each for each in used.table.names if is_whole or each not in outcomes]
    if name not in inputs:
        raise ModelError(f"The model has no predictor {name!r}. {suggest(name, inputs)}")
    table, weights = _rows(post, used, data, var)
    subgroups, codes = _subgroups(table, [by] if isinstance(by, str) else list(by or ()))
    values = _levels(post, name) if values is None else list(values)
    if values is not None and not 2 <= len(values) <= MOST_VALUES:
        raise ModelError(f"values= needs 2 to {MOST_VALUES} values of {name!r}, not {len(values)}.")
    if values is None and ratio:
        raise ModelError(f"A ratio needs two values of {name!r} to compare, as in values=[0, 1].")
    alike = [each for each in inputs if each in table and (values is None or each != name)]
    table, weights, codes = _distinct(table, alike, weights, codes)
    weights = weights / np.bincount(codes, weights)[codes]

    def scenario(value: Any) -> Scenario:
        changed = populations.with_columns(table, {name: value})
        model = populations.model_of_rows(post.model, post.table, changed, kinds)
        target = populations.settled(outcome(model, var), model, kinds)
        if shape_of(target)[:1] != codes.shape:
            raise ModelError(f"An effect needs a value per row, but {var!r} has none.")
        return model, target

    if values is None:
        x = np.broadcast_to(table.numbers(name), codes.shape)
        step = _steps(x, post.table.numbers(name))
        scenarios, weights = (
            [scenario(x - step), scenario(x + step)],
            weights / (x + step - (x - step)),
        )
        _require_smooth(post, name, scenarios, [scenario(x - step / 2), scenario(x + step / 2)])
    else:
        scenarios = [scenario(_repeated(each, len(codes))) for each in values]
    _require_free_of_groups(name, [model for model, _ in scenarios], kinds)
    totals = np.array([_totals(post, *each, kinds, weights, codes) for each in scenarios])
    changes = totals[1:] / totals[0] if ratio else totals[1:] - totals[0]
    sign = "/" if ratio else "-"
    contrasts = [f"{each} {sign} {values[0]}" for each in values[1:]] if values else ["slope"]
    axes = [subgroups, Labels(name, np.array(contrasts, object)) if len(contrasts) > 1 else None]
    title = f"{name}: {contrasts[0]}" if len(contrasts) == 1 else name
    draws = np.moveaxis(changes, (-1, 1), (0, 1))  # draw, subgroup, contrast, class
    kept = [each for each in axes if each is not None]
    shape = (*map(len, kept), *shape_of(scenarios[0][1])[1:])
    labels = (*kept, *_class_labels(post.model, scenarios[0][1]))
    found = draws.reshape(post.solution.shape + shape)
    return Marginal(title, shape, lambda: found, labels if any(labels) else None, fits=fit_of(post))


def _rows(post: Fit, used: Rows, data: Any, var: str | None) -> tuple[Table, np.ndarray]:
    """The rows to average over, and how often each counts."""
    if data is not None:
        table = read_table(data)
        return table, np.ones(table.rows or 1)
    post.require_rows("effect() without data=")
    count, usable = used.table.rows, used.usable()
    if count is None:
        raise DataError("The fitted columns differ in length. Give the rows to average as data=.")
    lengths = {name: each.length for name, each in post.table.columns.items()}
    table = post.table.select(name for name, n in lengths.items() if n in (count, None))
    observed = next(
        (x for x in post.model.observations if x.name == var), post.model.observations[0]
    )
    weights = np.ones(count) if observed.weights is None or not post.rows else observed.weights
    weights = weights if len(weights) == len(usable) else weights[usable]
    return table.take(usable[weights > 0]), weights[weights > 0]


def _subgroups(table: Table, by: list[str]) -> tuple[Labels | None, np.ndarray]:
    codes, names = np.zeros(table.rows or 1, int), None
    for column in by:
        levels, own = encode(
            np.broadcast_to(table.labels(column), codes.shape), table.levels(column)
        )
        if own.min() < 0:
            row = table.row_numbers[own.argmin()]
            raise DataError(
                f"{column!r} is missing in row {row} (counting from 0). Give it a label."
            )
        pairs, codes = encode(codes * len(levels) + own)
        outer, inner = pairs // len(levels), levels[pairs % len(levels)]
        names = inner if names is None else _joined(names[outer], inner)
    return None if names is None else Labels(":".join(by), names), codes


def _joined(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Each pair as "a:b", with b in quotes if colons in the labels would make two pairs alike."""
    pairs = list(zip(outer, inner, strict=True))
    joined = [f"{a}:{b}" for a, b in pairs]
    if len(set(joined)) < len(joined):
        joined = [f"{a}:{str(b)!r}" for a, b in pairs]
    return np.array(joined, object)


def _levels(post: Fit, name: str) -> list[Any] | None:
    """The labels to compare, the reference first; None for a column that has a slope."""
    formula = formula_of(post.model)
    if formula is not None and (of_factor := formula.outline.levels(name)):
        return of_factor
    for grouping, unknowns in populations.groupings(post.model).items():
        if columns_of_grouping(post.model, grouping) == [name]:
            return list(unknowns[0].symbol.labels[0])  # type: ignore[index]
    values = post.table.column(name)
    if values.ndim > 1 or values.dtype.kind == "M":
        raise ModelError(f"{name!r} holds dates or a matrix, so say what to compare with values=.")
    levels = encode(values)[0].tolist()
    return levels if values.dtype.kind in "Ob" or len(levels) == 2 else None


def _distinct(
    table: Table, names: list[str], weights: np.ndarray, codes: np.ndarray
) -> tuple[Table, np.ndarray, np.ndarray]:
    """Each distinct row once, with the sum of its weights, in the order of the subgroups."""
    kinds = codes
    for name in names:
        if table._find(name).length is not None:
            is_plain = values_or_labels(table, name).ndim == 1
            column = table.labels(name) if is_plain else np.arange(len(codes))
            levels, own = encode(column)
            kinds = encode(kinds * (len(levels) + 1) + own + 1)[1]
    first = np.unique(kinds, return_index=True)[1]
    return table.take(first) if table.rows else table, np.bincount(kinds, weights), codes[first]


def _repeated(value: Any, count: int) -> np.ndarray:
    return np.repeat(np.array([value], object if isinstance(value, str) else None), count, 0)


def _steps(x: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Small beside the column's spread and, for a positive column, beside each value."""
    spread = np.full(x.shape, np.nanstd(fitted) or 1.0)
    step = _STEP * (np.minimum(spread, x) if (x > 0).all() else spread)
    return np.maximum(step, 1e3 * np.spacing(np.abs(x)))


def _point(nodes: Sequence[Any]) -> dict[Node, np.ndarray]:
    """An arbitrary point, the same for models that differ in their data alone."""
    rngs = {x: np.random.default_rng(list(x.value.encode())) for x in symbols_in(nodes)}
    return {x: rng.uniform(0.2, 0.8, x.shape) for x, rng in rngs.items()}


def _require_smooth(post: Fit, name: str, far: list[Scenario], near: list[Scenario]) -> None:
    """Across a jump, as of I(x > 3), half the step would not give half the change."""
    found = []
    for model, target in (*far, *near):
        values = draws_for(post, model, leaves_of(target), post.settings)
        block = expected_blocks(target, {x: draws[:1] for x, draws in values.items()}, 1)
        with np.errstate(all="ignore"):
            found.append(block(0, math.prod(shape_of(target))))
    whole, half = np.nansum(np.abs(found[1] - found[0])), np.nansum(np.abs(found[3] - found[2]))
    if abs(whole - 2 * half) > 0.01 * whole + 1e-13 * np.nansum(np.abs(found[0])):
        raise ModelError(
            f"The outcome jumps with {name!r} in some of these rows, so it has no slope there. Say "
            "what to compare, as in values=[0, 1]."
        )


def _require_free_of_groups(name: str, models: Sequence[Model], kinds: Mapping[str, str]) -> None:
    """A known group keeps its effect, so a predictor of that effect would seem to do nothing."""
    for title in populations.groupings(models[0]).keys() - kinds.keys() - {name}:
        priors = [
            [
                as_node(x)
                for each in populations.groupings(model)[title]
                for x in each.prior.leaves()
            ]
            for model in models[:2]
        ]
        before, after = (evaluate(leaves, _point(leaves)) for leaves in priors)
        if not all(
            np.array_equal(*pair, equal_nan=True) for pair in zip(before, after, strict=True)
        ):
            raise ModelError(
                f"{name!r} predicts the effects of {title!r}, which known groups keep. Ask for its "
                'effect in the population, with groups="average" or groups="typical".'
            )


def _totals(
    post: Fit,
    model: Model,
    target: Node | Observation,
    kinds: Mapping[str, str],
    weights: np.ndarray,
    codes: np.ndarray,
) -> np.ndarray:
    """Each subgroup's weighted sum of the target's rows, shaped (subgroup, class, draw)."""
    count, width = math.prod(post.solution.shape), math.prod(shape_of(target)[1:])
    require_room(count, (codes[-1] + 1) * width)
    values = draws_for(
        post, model, leaves_of(target), post.settings, populations.of_kind(model, kinds, "new")
    )
    block = expected_blocks(target, values, count)
    step = max(1, STREAMED_NUMBERS // (count * width))
    edges = np.unique(np.linspace(0, len(codes), min(_JOBS, len(codes) // step + 1) + 1, dtype=int))
    parts: dict[int, np.ndarray] = {}

    def job(first: int, last: int) -> None:
        sums = parts[first] = np.zeros((codes[last - 1] - codes[first] + 1, width * count))
        for start in range(first, last, step):
            rows = np.arange(start, min(start + step, last))
            with np.errstate(all="ignore"):
                found = block(start * width, (start + len(rows)) * width).reshape(len(rows), -1)
            present = np.arange(codes[rows[0]], codes[rows[-1]] + 1)
            shares = (present[:, None] == codes[rows]) * weights[rows]
            sums[present - codes[first]] += shares @ found

    with Workers(post.settings.threads) as workers:
        workers.run([partial(job, *pair) for pair in pairwise(edges)], len(codes) * width * count)
    totals = np.zeros((codes[-1] + 1, width * count))
    for first in edges[:-1]:  # in a fixed order, so that threads do not change the rounding
        totals[codes[first] : codes[first] + len(parts[first])] += parts[first]
    return totals.reshape(-1, width, count)


def _class_labels(fitted: Model, target: Node | Observation) -> tuple[Any, ...]:
    inner, classes = shape_of(target)[1:], classes_of(fitted)
    if inner == (len(classes),):
        return (Labels(fitted.observations[0].name, np.array(classes, object)),)
    return target.labels[1:] if isinstance(target, Node) and target.labels else (None,) * len(inner)
