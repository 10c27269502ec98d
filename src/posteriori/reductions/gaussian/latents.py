"""Integrating out a few Gaussian values per group, where their design depends on other unknowns.

Examples are true values behind measurements, factor scores, and the amplitudes of a curve. The rows
stay, since no fixed statistics sum them up, but the chain or the grid has far fewer coordinates.

Each group is a least-squares problem, with a row for each of its observations and priors, divided
by that one's sd. If its orthogonalised columns have the squared lengths d, the integral is

    exp(-RSS / 2) / (Π √d · Π prior sds · Π √(2π) observation sds).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import IntArray
from posteriori.distributions import Normal
from posteriori.errors import listed
from posteriori.graph import Node, Operand, as_node, substitute, symbol, symbols_in
from posteriori.graph.structure import positions_of
from posteriori.model import Model, Observation
from posteriori.reductions.analysis.effects import Effect, effect_of, in_deviations, unblocked
from posteriori.reductions.analysis.flattened import (
    flat,
    group_totals,
    is_zero,
    picked,
    where_counted,
)
from posteriori.reductions.analysis.multiples import Multiples, NotLinear, multiples
from posteriori.reductions.gaussian.entries import add_up
from posteriori.reductions.gaussian.limits import MAX_EFFECTS_PER_GROUP
from posteriori.reductions.reduction import Reduction, Restore
from posteriori.reductions.restoring import restorer

# Each observation adds its own copy of the orthogonalisation to the graph.
_MAX_OBSERVATIONS = 24
# In unknown numbers. A few coefficients without groups are worth removing only for a cheap grid.
_MAX_LEFT_WITHOUT_GROUPS = 2
# A row costs the square of its group's values, while a chain does well on values with ample rows.
# So they are left to the chain if all three of these are exceeded.
_FEW_VALUES_PER_GROUP = 2
_AMPLE_ROWS_PER_VALUE = 10
_MAX_PRODUCTS = 150_000


class _Latents(NamedTuple):
    """Effects whose values fall into that many independent `groups`."""

    effects: list[Effect]
    groups: int

    @property
    def size(self) -> int:
        return sum(effect.size for effect in self.effects)


class _Rows(NamedTuple):
    """Rows of a least-squares problem: a column for each value of their group, and the response."""

    groups: IntArray
    columns: list[Operand]


class _Triangle(NamedTuple):
    """For each orthogonalised column: its squared length, and the later columns' slopes on it."""

    squares: list[Operand]
    slopes: list[list[Operand]]


def collapse_latents(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, with the integral as a factor."""
    if (found := _linear_latents(model)) is None:
        return None
    latents, data_rows = found
    sds = _prior_sds(latents)
    rows = [*data_rows.values(), *_prior_rows(sds, latents.groups)]
    triangle = _orthogonalise(rows, latents.groups)

    # A scalar stands for the same value in all groups or rows, so sums are taken as means.
    integral = add_up(_log_normaliser(observation) for observation in data_rows)
    for sd, square in zip(sds, triangle.squares, strict=True):
        integral -= latents.groups * (np.mean(np.log(sd)) + 0.5 * np.mean(np.log(square)))
    integral -= 0.5 * add_up(len(part.groups) * np.mean(part.columns[-1] ** 2) for part in rows)

    removed = {effect.unknown.symbol for effect in latents.effects}
    smaller = replace(
        model,
        unknowns=tuple(unknown for unknown in model.unknowns if unknown.symbol not in removed),
        observations=tuple(kept for kept in model.observations if kept not in data_rows),
        factors=(*model.factors, as_node(integral)),
        recorded={},
    )
    names = listed(effect.unknown.name for effect in latents.effects)
    step = f"Integrated out {names}, Gaussian given the rest; these were drawn back exactly."
    return Reduction(smaller, step, lambda *args: _restorer(latents, triangle)(*args))


def _linear_latents(model: Model) -> tuple[_Latents, dict[Observation, _Rows]] | None:
    """Latents in which the Normal observations' means are linear, and the rows that see them."""
    observations = [part for part in model.observations if type(part.distribution) is Normal]
    if not 0 < len(observations) <= _MAX_OBSERVATIONS:
        return None
    if not all(observation.values.size for observation in observations):
        return None
    normal = (effect_of(unknown) for unknown in model.unknowns if type(unknown.prior) is Normal)
    candidates = [effect for effect in normal if effect is not None and effect.size]
    blocked = _used_outside_means(model, candidates)
    while (latents := _choose(model, candidates, blocked)) is not None:
        try:
            return latents, _rows_by_observation(observations, latents)
        except NotLinear as error:
            culprits = [effect for effect in latents.effects if effect.deviation in error.variables]
            blocked |= {effect.unknown.symbol for effect in culprits}
    return None


def _used_outside_means(model: Model, candidates: Sequence[Effect]) -> set[Node]:
    expressions: list[object] = [*model.factors, *(effect.scale for effect in candidates)]
    for observation in model.observations:
        parameters = observation.distribution.leaves()
        expressions += parameters[1:] if type(observation.distribution) is Normal else parameters
    return symbols_in(expressions)


def _choose(model: Model, candidates: list[Effect], blocked: set[Node]) -> _Latents | None:
    """A short vector is tried first as the values of one group, and then as a value per group."""
    for max_ungrouped in (MAX_EFFECTS_PER_GROUP, 1):
        latents = _largest_factor(model, candidates, blocked, max_ungrouped)
        if latents.effects and _is_worthwhile(model, latents):
            return latents
    return None


def _largest_factor(
    model: Model, candidates: list[Effect], blocked: set[Node], max_ungrouped: int
) -> _Latents:
    """Effects with the groups of the largest. One of up to `max_ungrouped` values is one group."""
    free = sorted(unblocked(model, candidates, blocked), key=lambda effect: -effect.size)
    has_groups = bool(free) and free[0].size > max_ungrouped
    groups = len(free[0].deviation) if has_groups else 1
    chosen: set[Effect] = set()
    room = MAX_EFFECTS_PER_GROUP * groups
    for effect in free:
        has_those_groups = groups == 1 or effect.deviation.shape[:1] == (groups,)
        if has_those_groups and effect.size <= room:
            chosen.add(effect)
            room -= effect.size
    in_model_order = [effect for effect in candidates if effect in chosen]
    return _Latents(unblocked(model, in_model_order, blocked), groups)


def _is_worthwhile(model: Model, latents: _Latents) -> bool:
    rows = sum(part.values.size for part in model.observations if type(part.distribution) is Normal)
    per_group = latents.size // latents.groups
    has_ample_rows = rows > _AMPLE_ROWS_PER_VALUE * latents.size
    is_expensive = per_group > _FEW_VALUES_PER_GROUP and rows * per_group**2 > _MAX_PRODUCTS
    if has_ample_rows and is_expensive:
        return False
    left = sum(unknown.symbol.size for unknown in model.unknowns) - latents.size
    if latents.groups == 1:
        return left <= _MAX_LEFT_WITHOUT_GROUPS
    return left <= latents.size


def _rows_by_observation(
    observations: Sequence[Observation], latents: _Latents
) -> dict[Observation, _Rows]:
    """The rows of those observations that see the latents. Raises `NotLinear`."""
    deviations = [effect.deviation for effect in latents.effects]
    means = [as_node(observation.distribution.leaves()[0]) for observation in observations]
    means = substitute(means, in_deviations(latents.effects))
    forms = {
        observation: multiples(mean, observation.values.shape, deviations)
        for observation, mean in zip(observations, means, strict=True)
    }
    return {
        observation: _data_rows(observation, form, latents)
        for observation, form in forms.items()
        if form.parts
    }


def _data_rows(observation: Observation, mean: Multiples, latents: _Latents) -> _Rows:
    """An observation's rows, for the deviations. Each row may see one group only."""
    per_group = {effect.deviation: effect.size // latents.groups for effect in latents.effects}
    largest = max(mean.parts, key=lambda part: part.variable.size)
    groups = largest.columns // per_group[largest.variable]
    columns: dict[tuple[Node, int], Operand] = {
        (deviation, k): 0.0 for deviation, count in per_group.items() for k in range(count)
    }
    for deviation, positions, multiplier in mean.parts:
        own_groups, within = np.divmod(positions, per_group[deviation])
        if (own_groups != groups).any():
            raise NotLinear({deviation})
        for k in np.unique(within).tolist():
            columns[deviation, k] += multiplier * (within == k) if np.ptp(within) else multiplier

    shape, weights = observation.values.shape, observation.weights
    row_scale = 1 / flat(observation.distribution.leaves()[1], shape)
    if weights is not None:
        row_scale = row_scale * flat(np.sqrt(weights), shape)

    def weighted(column: Operand) -> Operand:
        return column if is_zero(column) else where_counted(column * row_scale, weights)

    response = flat(observation.values, shape) - mean.offset
    return _Rows(groups, [weighted(column) for column in (*columns.values(), response)])


def _log_normaliser(observation: Observation) -> Operand:
    """-Σ weight log(√(2π) sd)."""
    shape, weights = observation.values.shape, observation.weights
    sd = flat(observation.distribution.leaves()[1], shape)
    terms: Operand = np.log(sd) + 0.5 * np.log(2 * np.pi)
    if weights is not None:
        terms = where_counted(terms, weights) * flat(weights, shape)
    return -observation.values.size * np.mean(terms)


def _prior_sds(latents: _Latents) -> list[Node]:
    """The prior sd of each of a group's values."""
    sds = []
    for effect in latents.effects:
        by_element = flat(as_node(effect.scale), effect.deviation.shape)
        positions = positions_of((latents.groups, effect.size // latents.groups))
        sds += [picked(by_element, column) for column in positions.T]
    return sds


def _prior_rows(sds: Sequence[Node], groups: int) -> list[_Rows]:
    """For each of a group's values, the row value / sd = 0."""
    rows = []
    for k, sd in enumerate(sds):
        columns: list[Operand] = [0.0] * (len(sds) + 1)
        columns[k] = 1 / sd
        rows.append(_Rows(np.arange(groups), columns))
    return rows


def _orthogonalise(rows: Sequence[_Rows], count: int) -> _Triangle:
    """Modified Gram-Schmidt in all `count` groups at once. The responses become the residuals.

    A Gram matrix would lose twice the digits where columns are nearly collinear.
    """

    def product(a: int, b: int) -> Operand:
        return add_up(
            group_totals(columns[a] * columns[b], groups, count)
            for groups, columns in rows
            if not (is_zero(columns[a]) or is_zero(columns[b]))
        )

    width = len(rows[0].columns)
    triangle = _Triangle([], [])
    for a in range(width - 1):
        square = product(a, a)
        slopes = [product(a, b) / square for b in range(a + 1, width)]
        for groups, columns in rows:
            if is_zero(columns[a]):
                continue
            for b, slope in enumerate(slopes, a + 1):
                columns[b] = columns[b] - columns[a] * picked(slope, groups)
        triangle.squares.append(square)
        triangle.slopes.append(slopes)
    return triangle


def _restorer(latents: _Latents, triangle: _Triangle) -> Restore:
    """Draws the latents by back substitution, from standard normal values."""
    normals = symbol("z", (len(triangle.squares), latents.groups))
    drawn: list[Operand] = []
    for a in reversed(range(len(normals))):
        *on_later, on_response = triangle.slopes[a]
        explained = add_up(slope * value for slope, value in zip(on_later, drawn, strict=True))
        drawn.insert(0, on_response - explained + normals[a] / np.sqrt(triangle.squares[a]))

    columns, deviations = iter(drawn), {}
    for effect in latents.effects:
        table = np.stack([next(columns) for _ in range(effect.size // latents.groups)], 1)
        deviations[effect.deviation] = table.reshape(effect.deviation.shape)
    values = in_deviations(latents.effects)
    expressions = substitute(list(values.values()), deviations)
    return restorer(dict(zip(values, expressions, strict=True)), [normals])
