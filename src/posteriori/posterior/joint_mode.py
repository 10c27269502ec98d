"""The joint mode, in the unknowns as they were declared."""

import math
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np

from posteriori.arrays import FloatArray, zero_where_undefined
from posteriori.blas import one_blas_thread
from posteriori.distributions import REAL
from posteriori.errors import ModelError, listed
from posteriori.graph import Node, evaluate, substitute, symbols_in
from posteriori.inference.density import density_of
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.fit import Fit
from posteriori.inference.solution import by_symbol
from posteriori.model import Model
from posteriori.model.coordinates import add_up
from posteriori.model.model import Draws, with_values

# Optimisations start from a few of so many draws: the highest, and others down to the lowest.
_CANDIDATE_DRAWS = 400
_STARTS = 6
_MOST_FOR_SEVERAL_STARTS = 100  # coordinates
# Of discrete unknowns: the commonest cases that are tried, and the share of the draws that the
# commonest needs, so that the draws are likely to have met the best.
_MOST_CASES = 8
_LEAST_TOP_SHARE = 0.02
# An optimisation that never converged has run away if it ends this many ranges from the draws,
# or this many nats above the highest draw, and so many more for each coordinate.
_RUNAWAY_RANGES = 30
_RUNAWAY_NATS = 50
_RUNAWAY_NATS_PER_COORDINATE = 5
# Edges are probed at these unconstrained distances, for a few elements of so many unknowns.
_NEAR_EDGE = np.array([15.0, 30.0])
_ELEMENTS_PROBED = 3
_UNKNOWNS_PROBED = 50
_LEAST_RISE = 0.1  # nats between the two probes
_GREATEST_RESOLVED = 1e12  # a larger log density is rounded too coarsely to show that rise


class _Maximum(NamedTuple):
    log_density: float
    values: Draws


def joint_mode(fit: Fit) -> dict[str, FloatArray | float]:
    """Each name's value at the joint mode. It refuses where the density is unbounded."""
    model, closed = fit.model, fit.solution.closed_form
    if closed is None:
        fit.require_rows("map")
        mode = _over_discrete_cases(model, fit.solution.draws())
    else:
        mode = closed.mode()
    if unbounded := [name for name, value in mode.items() if not np.isfinite(value).all()]:
        _refuse(unbounded)
    values = evaluate(list(model.recorded.values()), by_symbol(model, mode))
    return {name: x if x.ndim else float(x) for name, x in zip(model.recorded, values, strict=True)}


def _refuse(names: list[str]) -> NoReturn:
    raise ModelError(
        "The density has no greatest value: it is unbounded or level towards the edge of "
        f"{listed(repr(name.lstrip('_')) for name in names)}, so there is no mode. Use the mean or "
        "the median."
    )


def _over_discrete_cases(model: Model, draws: Draws) -> Draws:
    """The highest maximum among the commonest values of any discrete unknowns."""
    discrete = [unknown for unknown in model.unknowns if unknown.prior.support.discrete]
    if not discrete:
        return _maximum(model, draws).values
    table = np.hstack([draws[x.name].reshape(-1, x.symbol.size) for x in discrete])
    _, cases, counts = np.unique(table, axis=0, return_inverse=True, return_counts=True)
    if counts.max() < _LEAST_TOP_SHARE * len(table):
        raise ModelError(
            f"The discrete {listed(repr(unknown.name) for unknown in discrete)} has too many "
            "likely values for its mode to be found. Use the mean or the median."
        )
    # Substituting an unknown drops its prior, which the cases must still be weighed by.
    factors = (*model.factors, *(unknown.log_prior() for unknown in discrete))
    maxima = []
    for case in np.argsort(-counts)[:_MOST_CASES]:
        in_case = {name: values[cases == case] for name, values in draws.items()}
        fixed = {unknown.name: in_case[unknown.name][0] for unknown in discrete}
        continuous = replace(model, factors=factors).substituted(by_symbol(model, fixed))
        found = _maximum(continuous, in_case)
        maxima.append(_Maximum(found.log_density, {**found.values, **fixed}))
    return max(maxima, key=lambda maximum: maximum.log_density).values


@one_blas_thread()
def _maximum(model: Model, draws: Draws) -> _Maximum:
    """The maximum over continuous unknowns, by optimising from the highest draws."""
    from posteriori.methods.modes.laplace import mode_near  # loads Numba

    density = _without_jacobians(model)
    if not density.size:
        return _Maximum(float(evaluate([density.coordinates.log_density], {})[0]), {})
    first = model.unknowns[0].name
    stride = math.ceil(len(draws[first]) / _CANDIDATE_DRAWS)
    candidates = {name: values[::stride] for name, values in draws.items()}
    points = density.points(candidates, len(candidates[first]))
    one_will_do = density.is_log_concave or density.size > _MOST_FOR_SEVERAL_STARTS
    ranks = np.unique(np.geomspace(1, len(points), 1 if one_will_do else _STARTS).astype(int)) - 1
    with density.tolerating_errors():
        log_densities = zero_where_undefined(density.log_densities(points))
        highest_first = points[np.argsort(-log_densities)]
        _refuse_rising_edges(density, highest_first[0])
        modes = [mode_near(density.target, highest_first[rank]) for rank in ranks]
        best = max(modes, key=lambda mode: np.nan_to_num(mode.log_density, nan=-np.inf))
        point = best.gaussian.mean
        _refuse_rising_edges(density, point)
    values = {name: rows[0] for name, rows in density.draws(point).items()}
    if not best.converged:
        _refuse_far_values(values, candidates)
        allowed_rise = _RUNAWAY_NATS + _RUNAWAY_NATS_PER_COORDINATE * density.size
        if best.log_density > log_densities.max() + allowed_rise:
            furthest = np.abs((point - points.mean(0)) / points.std(0)).argmax()
            _refuse([density.names()[furthest]])
    return _Maximum(best.log_density, values)


def _without_jacobians(model: Model) -> UnconstrainedDensity:
    """The density of the declared unknowns, as a function of unconstrained coordinates."""
    density = density_of(model)
    log_prior = add_up([unknown.log_prior() for unknown in model.unknowns])
    (in_coordinates,) = substitute([log_prior], density.coordinates.values)
    return replace(density, coordinates=replace(density.coordinates, log_prior=in_coordinates))


def _refuse_far_values(values: Draws, draws: Draws) -> None:
    for name, value in values.items():
        distance = np.abs(value - draws[name].mean(0))
        if (distance > _RUNAWAY_RANGES * np.ptp(draws[name], axis=0) + 1e-300).any():
            _refuse([name])


def _refuse_rising_edges(density: UnconstrainedDensity, point: FloatArray) -> None:
    """Refuse if the density keeps rising as a bounded unknown nears an edge of its range."""
    bounded = [unknown for unknown in density.model.unknowns if unknown.prior.support is not REAL]
    for unknown in bounded[:_UNKNOWNS_PROBED]:
        places = density.coordinates.places[unknown.symbol].ravel()
        nearest_an_edge = places[np.argsort(-np.abs(point[places]))[:_ELEMENTS_PROBED]]
        for place in nearest_an_edge:
            if any(_rises(density, point, unknown.symbol, place, side) for side in (-1, 1)):
                _refuse([unknown.name])


def _rises(
    density: UnconstrainedDensity, point: FloatArray, unknown: Node, place: int, side: int
) -> bool:
    probes = np.tile(point, (len(_NEAR_EDGE), 1))
    probes[:, place] = side * _NEAR_EDGE + point[place].clip(-5, 5)
    centred = np.array([_with_dependants_centred(density, probe, unknown) for probe in probes])
    near, nearer = density.log_densities(centred)
    return bool(abs(near) < _GREATEST_RESOLVED and nearer > near + _LEAST_RISE)


def _with_dependants_centred(
    density: UnconstrainedDensity, point: FloatArray, parent: Node
) -> FloatArray:
    """The point with every unknown whose prior depends on `parent` at the mode of that prior."""
    unknowns = density.model.unknowns
    dependants = [unknown for unknown in unknowns if parent in symbols_in(unknown.prior.leaves())]
    if not dependants:
        return point
    values = {node: rows[0] for node, rows in density.coordinates.constrain(point[None]).items()}
    for unknown in dependants:
        try:
            mode = with_values(unknown.prior, values).mode
        except ValueError:  # the family has no formula for it
            continue
        values[unknown.symbol] = np.broadcast_to(mode, unknown.symbol.shape)
    moved = density.points({unknown.name: values[unknown.symbol][None] for unknown in unknowns}, 1)[
        0
    ]
    for unknown in dependants:
        places = density.coordinates.places[unknown.symbol]
        point[places] = np.where(np.isfinite(moved[places]), moved[places], point[places])
    return point
