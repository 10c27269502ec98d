"""The joint mode, in the unknowns as they were declared."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.distributions import REAL
from posteriori.errors import ModelError, listed
from posteriori.graph import Node, evaluate, substitute, symbols_in
from posteriori.inference.density.unconstrained import Space, space_of
from posteriori.inference.fit import Fit
from posteriori.inference.solution import Draws, by_symbol
from posteriori.model import Model
from posteriori.model.coordinates import add_up
from posteriori.model.model import with_values

_CANDIDATES, _CLIMBS = 400, 6
_MOST_CASES, _COMMON = 8, 0.02  # of discrete unknowns: the cases tried, and the least top share
_NEAR_EDGE = (15.0, 30.0)  # unconstrained coordinates
_MOST_PROBED = 50  # unknowns


def joint_mode(post: Fit) -> dict[str, Any]:
    """Each name's value at the joint mode of the unknowns as they were declared.

    It refuses where the density is unbounded, as it is when group effects have an unknown spread
    that may be 0.
    """
    model, closed = post.model, post.solution.closed_form
    if closed is None:
        post.require_rows("map")
        mode = _highest_case(model, post.solution.draws())
    else:
        mode = closed.mode()
    if unbounded := [name for name, x in mode.items() if not np.isfinite(x).all()]:
        _refuse(unbounded)
    values = evaluate(list(model.recorded.values()), by_symbol(model, mode))
    return {name: x if x.ndim else float(x) for name, x in zip(model.recorded, values, strict=True)}


def _refuse(names: list[str]) -> NoReturn:
    raise ModelError(
        "The density has no greatest value: it is unbounded or level towards the edge of "
        f"{listed(repr(name.lstrip('_')) for name in names)}, so there is no mode. Use the mean or "
        "the median."
    )


def _highest_case(model: Model, draws: Draws) -> Draws:
    """The highest summit among the commonest values of any discrete unknowns."""
    discrete = [each for each in model.unknowns if each.prior.support.discrete]
    if not discrete:
        return _summit(model, draws)[1]
    table = np.hstack([draws[each.name].reshape(-1, each.symbol.size) for each in discrete])
    _, cases, counts = np.unique(table, axis=0, return_inverse=True, return_counts=True)
    if counts.max() < _COMMON * len(table):
        raise ModelError(
            f"The discrete {listed(repr(each.name) for each in discrete)} has too many likely "
            "values for its mode to be found. Use the mean or the median."
        )
    found = []
    for case in np.argsort(-counts)[:_MOST_CASES]:
        given = {name: x[cases == case] for name, x in draws.items()}
        fixed = {each.name: given[each.name][0] for each in discrete}
        factors = (*model.factors, *(each.log_prior() for each in discrete))
        rest = replace(model, factors=factors).substituted(by_symbol(model, fixed))
        height, mode = _summit(rest, given)
        found.append((height, {**mode, **fixed}))
    return max(found, key=lambda each: each[0])[1]


@one_blas_thread()
def _summit(model: Model, draws: Draws) -> tuple[float, Draws]:
    """Climb from the highest draws, with the Jacobians of the transforms left out."""
    from posteriori.methods.modes.laplace import mode_near  # loads Numba
    from posteriori.methods.rows import zero_where_undefined

    space = space_of(model)
    coordinates = space.coordinates
    if not space.size:
        return float(evaluate([coordinates.log_density], {})[0]), {}
    terms = substitute([add_up([each.log_prior() for each in model.unknowns])], coordinates.values)
    space = replace(space, coordinates=replace(coordinates, log_prior=terms[0]))
    count = len(draws[model.unknowns[0].name])
    few = {name: x[:: math.ceil(count / _CANDIDATES)] for name, x in draws.items()}
    points = space.points(few, len(few[model.unknowns[0].name]))
    with space.exploring():
        order = np.argsort(-zero_where_undefined(space.heights(points)))
        _refuse_rising_edges(space, points[order[0]])
        climbs = 1 if space.has_one_mode or space.size > 100 else _CLIMBS
        ranks = np.unique(np.geomspace(1, len(order), climbs).astype(int)) - 1
        modes = [mode_near(space.target, points[order[rank]]) for rank in ranks]
    best = max(modes, key=lambda each: np.nan_to_num(each.log_density, nan=-np.inf))
    x = best.gaussian.mean
    with space.exploring():
        _refuse_rising_edges(space, x)
    mode = {name: values[0] for name, values in space.draws(x).items()}
    if not best.converged:
        for name, value in mode.items():
            if (np.abs(value - few[name].mean(0)) > 30 * np.ptp(few[name], axis=0) + 1e-300).any():
                _refuse([name])
        if best.log_density > space.heights(points[order[:1]])[0] + 50 + 5 * space.size:
            _refuse([space.names()[np.abs((x - points.mean(0)) / points.std(0)).argmax()]])
    return best.log_density, mode


def _refuse_rising_edges(space: Space, point: np.ndarray) -> None:
    """Push bounded unknowns to their edges, with those that depend on them at their centre."""
    coordinates = space.coordinates
    bounded = [each for each in space.model.unknowns if each.prior.support is not REAL]
    for each in bounded[:_MOST_PROBED]:
        places = coordinates.places[each.symbol].ravel()
        for place in places[np.argsort(-np.abs(point[places]))[:3]]:
            for sign in (-1, 1):
                probes = np.tile(point, (len(_NEAR_EDGE), 1))
                probes[:, place] = sign * np.array(_NEAR_EDGE) + point[place].clip(-5, 5)
                near, nearer = space.heights(
                    np.array([_centred(space, x, each.symbol) for x in probes])
                )
                if np.isfinite(near) and abs(near) < 1e12 and nearer > near + 0.1:
                    _refuse([each.name])


def _centred(space: Space, point: np.ndarray, scale: Node) -> np.ndarray:
    """The point with every unknown whose prior depends on `scale` at the mode of that prior."""
    dependent = [x for x in space.model.unknowns if scale in symbols_in(x.prior.leaves())]
    if not dependent:
        return point
    values = {node: x[0] for node, x in space.coordinates.constrain(point[None]).items()}
    for each in dependent:
        try:
            mode = with_values(each.prior, values).mode
        except ValueError:
            continue
        values[each.symbol] = np.broadcast_to(mode, each.symbol.shape)
    moved = space.points({x.name: values[x.symbol][None] for x in space.model.unknowns}, 1)[0]
    for each in dependent:
        places = space.coordinates.places[each.symbol]
        point[places] = np.where(np.isfinite(moved[places]), moved[places], point[places])
    return point
