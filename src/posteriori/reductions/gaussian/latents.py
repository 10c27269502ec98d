"""Integrating out a few Gaussian values per group, where their design depends on other unknowns.

Examples are true values behind measurements, factor scores, and the amplitudes of a curve. The rows
stay, since no fixed statistics sum them up, but the chain or the grid has far fewer coordinates.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from posteriori.distributions import Normal
from posteriori.errors import listed
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in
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
from posteriori.reductions.gaussian.limits import MAX_EFFECTS_PER_GROUP
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.restoring import restorer

_MOST_OBSERVATIONS = 24
_MOST_LEFT_OF_ONE_GROUP = 2  # a few coefficients are worth removing only to make a grid cheap
# A row costs the square of its group's values, while a chain does well on values with ample rows.
_NARROW, _AMPLE_ROWS, _MOST_PRODUCTS = 2, 10, 150_000


class Rows(NamedTuple):
    """Rows of a least-squares problem: a column for each value of their group, and the response."""

    groups: np.ndarray
    columns: list[Any]


def collapse_latents(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, with the integral as a factor."""
    gaussian = [each for each in model.observations if type(each.distribution) is Normal]
    if not 0 < len(gaussian) <= _MOST_OBSERVATIONS or not all(x.values.size for x in gaussian):
        return None
    found = (effect_of(each) for each in model.unknowns if type(each.prior) is Normal)
    candidates = [each for each in found if each is not None and each.size]
    elsewhere: list[object] = [*model.factors, *(each.scale for each in candidates)]
    for each in model.observations:
        elsewhere += each.distribution.leaves()[each in gaussian :]
    blocked = symbols_in(elsewhere)
    while True:
        ways = (
            _largest_factor(model, candidates, blocked, few) for few in (MAX_EFFECTS_PER_GROUP, 1)
        )
        effects, count = next((x for x in ways if x[0] and _is_worthwhile(model, *x)), ([], 0))
        if not effects:
            return None
        values, deviations = in_deviations(effects), [each.deviation for each in effects]
        means = substitute([as_node(x.distribution.leaves()[0]) for x in gaussian], values)
        try:
            forms = {
                each: multiples(mean, each.values.shape, deviations)
                for each, mean in zip(gaussian, means, strict=True)
            }
            forms = {each: form for each, form in forms.items() if form.parts}
            rows = [_data_rows(each, form, deviations, count) for each, form in forms.items()]
            break
        except NotLinear as error:
            blocked |= {x.unknown.symbol for x in effects if x.deviation in error.variables}

    roots = _roots(effects, count)
    rows += _prior_rows(roots, count)
    squares, slopes = _orthogonalised(rows, count)
    integral = sum(map(_normaliser, forms))
    for root, square in zip(roots, squares, strict=True):
        integral -= count * (np.mean(np.log(root)) + 0.5 * np.mean(np.log(square)))
    integral -= 0.5 * sum(len(x.groups) * np.mean(x.columns[-1] ** 2) for x in rows)
    smaller = replace(
        model,
        unknowns=tuple(each for each in model.unknowns if each.symbol not in values),
        observations=tuple(each for each in model.observations if each not in forms),
        factors=(*model.factors, as_node(integral)),
        recorded={},
    )

    def restore(*args: Any) -> Any:
        normals = symbol("z", (len(squares), count))
        drawn = _deviations(effects, squares, slopes, normals)
        whole = dict(zip(values, substitute(list(values.values()), drawn), strict=True))
        return restorer(whole, [normals])(*args)

    names = listed(each.unknown.name for each in effects)
    step = f"Integrated out {names}, Gaussian given the rest; these were drawn back exactly."
    return Reduction(smaller, step, restore)


def _largest_factor(
    model: Model, candidates: list[Effect], blocked: set[Node], few: int
) -> tuple[list[Effect], int]:
    """Effects with as many groups as the largest, and that number; a `few` are one group."""
    free = sorted(unblocked(model, candidates, blocked), key=lambda each: -each.size)
    count = len(free[0].deviation) if free and free[0].size > few else 1
    chosen: list[Effect] = []
    for each in free:
        fits = each.size + sum(x.size for x in chosen) <= MAX_EFFECTS_PER_GROUP * count
        if fits and (count == 1 or each.deviation.shape[:1] == (count,)):
            chosen.append(each)
    return unblocked(model, [each for each in candidates if each in chosen], blocked), count


def _is_worthwhile(model: Model, effects: Sequence[Effect], count: int) -> bool:
    removed = sum(each.size for each in effects)
    left = sum(each.symbol.size for each in model.unknowns) - removed
    rows = sum(x.values.size for x in model.observations if type(x.distribution) is Normal)
    width = removed // count
    if width > _NARROW and rows > _AMPLE_ROWS * removed and rows * width**2 > _MOST_PRODUCTS:
        return False
    return left <= (removed if count > 1 else _MOST_LEFT_OF_ONE_GROUP)


def _data_rows(observed: Observation, form: Multiples, variables: list[Node], count: int) -> Rows:
    """An observation's rows, for the deviations. Each row may see one group only."""
    shape, widths = observed.values.shape, {each: each.size // count for each in variables}
    first = max(form.parts, key=lambda part: part.variable.size)
    groups = first.columns // widths[first.variable]
    columns: dict[tuple[Node, int], Any] = {(x, k): 0.0 for x in widths for k in range(widths[x])}
    for variable, places, multiplier in form.parts:
        own, within = np.divmod(places, widths[variable])
        if (own != groups).any():
            raise NotLinear({variable})
        for k in np.unique(within).tolist():
            columns[variable, k] += multiplier * (within == k) if np.ptp(within) else multiplier
    scale = 1 / flat(observed.distribution.leaves()[1], shape)
    if observed.weights is not None:
        scale = scale * flat(np.sqrt(observed.weights), shape)
    response = flat(observed.values, shape) - form.offset
    scaled = (x if is_zero(x) else x * scale for x in (*columns.values(), response))
    return Rows(groups, [x if is_zero(x) else where_counted(x, observed.weights) for x in scaled])


def _normaliser(observed: Observation) -> Any:
    sd, weights = observed.distribution.leaves()[1], observed.weights
    terms = np.log(flat(sd, observed.values.shape)) + 0.5 * np.log(2 * np.pi)
    if weights is not None:
        terms = where_counted(terms, weights) * flat(weights, observed.values.shape)
    return -observed.values.size * np.mean(terms)


def _roots(effects: Sequence[Effect], count: int) -> list[Any]:
    """The prior sd of each of a group's values."""
    return [
        picked(flat(each.scale, each.deviation.shape), column)
        for each in effects
        for column in positions_of((count, each.size // count)).T
    ]


def _prior_rows(roots: list[Any], count: int) -> list[Rows]:
    return [
        Rows(np.arange(count), [1 / root if j == k else 0.0 for j in range(len(roots) + 1)])
        for k, root in enumerate(roots)
    ]


def _orthogonalised(rows: list[Rows], count: int) -> tuple[list[Any], list[list[Any]]]:
    """Modified Gram-Schmidt in all groups at once, which leaves the residual as the response.

    Returns each column's sum of squares, and the slopes of the later columns on it. A Gram matrix
    would lose twice the digits where columns are nearly collinear.
    """

    def product(a: int, b: int) -> Any:
        pairs = ((each.columns[a], each.columns[b], each.groups) for each in rows)
        terms = [(x * y, groups) for x, y, groups in pairs if not (is_zero(x) or is_zero(y))]
        return sum((group_totals(*each, count) for each in terms), 0.0)

    width, squares, slopes = len(rows[0].columns), [], []
    for a in range(width - 1):
        squares.append(product(a, a))
        slopes.append([product(a, b) / squares[a] for b in range(a + 1, width)])
        for groups, columns in (each for each in rows if not is_zero(each.columns[a])):
            for b, slope in enumerate(slopes[a], a + 1):
                columns[b] = columns[b] - columns[a] * picked(slope, groups)
    return squares, slopes


def _deviations(
    effects: Sequence[Effect], squares: list[Any], slopes: list[list[Any]], normals: Any
) -> dict[Node, Any]:
    """By back substitution, from standard normal values."""
    drawn: list[Any] = []
    for a in reversed(range(len(squares))):
        later = sum(slope * x for slope, x in zip(slopes[a], drawn, strict=False))
        drawn.insert(0, slopes[a][-1] - later + normals[a] / np.sqrt(squares[a]))
    columns, count = iter(drawn), normals.shape[1]
    return {
        x: np.stack([next(columns) for _ in range(x.size // count)], 1).reshape(x.shape)
        for x in (each.deviation for each in effects)
    }
