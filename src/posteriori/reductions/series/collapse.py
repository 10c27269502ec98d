"""Integrating Gaussian series, and the regression beside them, out of a Gaussian likelihood."""

from dataclasses import replace

import numpy as np

from posteriori.distributions.paths import Path
from posteriori.errors import listed
from posteriori.graph import Node, symbols_in
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.linear import LinearGaussian
from posteriori.reductions.gaussian.collapse import without_effects
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.series.pooling import pooled
from posteriori.reductions.series.regression import (
    SeriesRegression,
    contribution,
    narrow_regression,
    state_space,
)
from posteriori.reductions.series.state_space import path_prior


def paths_of(model: Model) -> dict[Node, Unknown]:
    """The unknowns that are paths, by their symbol."""
    return {unknown.symbol: unknown for unknown in model.unknowns if type(unknown.prior) is Path}


def collapse_series(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, if series enter a Gaussian mean and nothing else."""
    if not paths_of(model) or (linear := narrow_regression(model)) is None:
        return None
    paths = _paths_in_mean(model, linear)
    if not paths or paths.keys() & _used_elsewhere(model, linear, paths):
        return None

    linear = pooled(linear, paths)
    given = [regressor for regressor in linear.others if regressor.node not in paths]
    response, noise = linear.response - contribution(given), linear.noise
    try:
        space = state_space(linear, list(paths.values()))
        regression = SeriesRegression(linear, space, response, linear.row_scale**2, noise * noise)
        integral = regression.log_marginal() + linear.constant - linear.count * np.log(noise)
    except Unsuitable:
        return None

    smaller = without_effects(model, linear, integral)
    kept = tuple(unknown for unknown in smaller.unknowns if unknown.symbol not in paths)
    names = listed(unknown.name for unknown in model.unknowns if unknown not in kept)
    step = (
        f"Integrated out {names} of the Gaussian likelihood; these were drawn back exactly, by a "
        "Kalman smoother."
    )
    return Reduction(replace(smaller, unknowns=kept), step, regression.restore)


def _paths_in_mean(model: Model, linear: LinearGaussian) -> dict[Node, Unknown]:
    """The paths that one filter can take, of those that enter the mean with known multipliers."""
    paths = paths_of(model)
    per_group = {node: unknown for node, unknown in paths.items() if path_prior(unknown).groups}
    # The filter takes the groups in turn, so a series that they share is left to the chain.
    candidates = per_group or paths
    in_mean = {regressor.node for regressor in linear.others if regressor.scale is None}
    return {node: unknown for node, unknown in candidates.items() if node in in_mean}


def _used_elsewhere(model: Model, linear: LinearGaussian, paths: dict[Node, Unknown]) -> set[Node]:
    """The symbols that the model uses other than as those paths' terms, or an effect's location."""
    expressions: list[object] = [linear.noise, *model.factors]
    expressions += [effect.scale for effect in linear.effects if effect.scale is not None]
    for regressor in linear.others:
        if regressor.node not in paths or regressor.scale is not None:
            expressions.append(regressor.value)
    for observation in model.observations:
        if observation is not linear.observation:
            expressions += observation.distribution.leaves()
    for unknown in model.unknowns:
        parameters = unknown.prior.leaves()
        expressions += parameters[1:] if unknown.symbol in linear.values else parameters
    return symbols_in(expressions)
