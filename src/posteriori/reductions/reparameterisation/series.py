"""Coordinates for series that cannot be integrated out, as under counts or changing volatility.

The likelihood of each predictor that holds a series is approximated by Gaussian
pseudo-observations, found by a pilot fit. The chain moves in the standard normal values that their
Kalman smoother takes to the series and the coefficients beside it. The map is exact whatever the
pilot found.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.distributions import Flat, Normal
from posteriori.errors import listed
from posteriori.graph import Node, as_node, symbol, symbols_in
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.affine import affine
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.reparameterisation.series_pilot import SeriesPilot
from posteriori.reductions.reparameterisation.smoother_maps import (
    composed,
    in_normals,
    mapped_values,
    series_predictors,
    smoother_maps,
)
from posteriori.reductions.restoring import restorer
from posteriori.reductions.series.collapse import paths_of
from posteriori.reductions.series.state_space import StateSpace

# The smoother's work grows with the square of its state, so a component with more known lags than
# this, such as a changing season, is left out of it...
_MOST_LAGS = 5
# ...unless it has this many cycles, over which the data tie its innovations tightly together.
_MANY_CYCLES = 25


@one_blas_thread()
def precondition_series(model: Model) -> Reduction | None:
    """The model with standard normal values in place of its series."""
    noncentred, from_innovations = _noncentre_expensive_paths(model)
    maps = smoother_maps(noncentred)
    if not maps:
        if not from_innovations:
            return None
        names = listed(node.value for node in from_innovations)
        step = f"Reparameterised {names} by standard normal innovations."
        return Reduction(noncentred, step, restorer(from_innovations))

    values = mapped_values(maps)
    with np.errstate(all="ignore"):  # the pilot may stray, and the map is exact whatever it finds
        pilot = SeriesPilot(noncentred, maps, values)
        try:
            pseudo_observations = pilot.pseudo_observations()
        except Unsuitable:
            return None
    restored = composed(from_innovations, values) | values
    names = listed(unknown.name for unknown in model.unknowns if unknown.symbol in restored)
    return Reduction(
        in_normals(noncentred, maps, values).substituted(pseudo_observations),
        f"Standardised {names} by a Kalman smoother of the likelihood's Gaussian approximation.",
        restorer(composed(restored, pseudo_observations)),
    )


def _noncentre_expensive_paths(model: Model) -> tuple[Model, dict[Node, Node]]:
    """The model with some paths in terms of their innovations, and those paths' expressions."""
    paths = paths_of(model)
    expensive: list[Node] = []
    for parts in series_predictors(model):
        used = symbols_in(parts)
        together = [path for node, path in paths.items() if node in used]
        expensive += [path.symbol for path in _too_expensive_to_smooth(together)]

    values: dict[Node, Node] = {}
    for node in dict.fromkeys(expensive):
        path = paths_of(model)[node]  # its prior may hold a path that has just been replaced
        innovations = symbol(node.value, node.shape)
        space = StateSpace({path: affine(node, node.shape, []).terms}, node.size)
        log_prior = np.sum(Normal(0, 1).log_density(innovations))
        factor = as_node(np.where(space.allowed != 0, log_prior, -np.inf))
        unknowns = (Unknown(path.name, innovations, Flat()), *model.unknowns)
        model = replace(model, unknowns=unknowns, factors=(*model.factors, factor), recorded={})
        replacement = {node: space.from_shocks(innovations)}
        model = model.substituted(replacement)
        values = composed(values, replacement) | replacement
    return model, values


def _too_expensive_to_smooth(paths: list[Unknown]) -> list[Unknown]:
    """Of one predictor's paths, those that are better left out of the smoother of the others."""
    if any(path.prior.groups for path in paths):
        # The smoother takes groups in turn, so it cannot hold a path that they share.
        return [path for path in paths if not path.prior.groups]
    lag_counts: Counter[str] = Counter()
    for path in paths:
        if not symbols_in(path.prior.lags):
            lag_counts[path.prior.title] += len(path.prior.lags)
    return [
        path
        for path in paths
        if lag_counts[path.prior.title] > max(_MOST_LAGS, path.symbol.size / _MANY_CYCLES)
    ]
