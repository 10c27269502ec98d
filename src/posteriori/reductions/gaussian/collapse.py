"""Integrating Gaussian coefficients and group effects out of a Gaussian likelihood.

What remains has no rows: its cost does not depend on the number of data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import listed
from posteriori.graph import Node, Operand, as_node, evaluate_draws, substitute, symbol, symbols_in
from posteriori.model import Model
from posteriori.reductions.analysis.flattened import is_zero
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, linear_gaussian
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.elimination import eliminate, log_likelihood
from posteriori.reductions.gaussian.system import GaussianSystem
from posteriori.reductions.reduction import Reduction, Restore, Values
from posteriori.reductions.restoring import restorer


def collapse_gaussians(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, with the integral as a factor."""
    if (linear := linear_gaussian(model)) is None:
        return None
    if (elimination := eliminate(linear)) is None:
        return None
    system = elimination.system
    smaller = without_effects(model, linear, log_likelihood(linear, system))
    step = sentence_for(linear)
    if not linear.effects:
        return Reduction(smaller, step)
    # The graph of the way back is built only when the effects are asked for.
    way_back = cache(lambda: effects_restorer(linear, system))
    return Reduction(smaller, step, lambda *args: way_back()(*args))


def sentence_for(linear: LinearGaussian) -> str:
    """What `explain()` says."""
    rows, outcome = len(linear.response), linear.observation.name
    step = f"Replaced the {rows} rows of {outcome!r} by sufficient statistics"
    if not linear.effects:
        return f"{step}."
    names = listed(regressor.node.value for regressor in linear.effects)
    return f"{step}, and integrated out {names}; these were drawn back exactly."


def without_effects(model: Model, linear: LinearGaussian, log_factor: Operand) -> Model:
    """The model with a factor in place of the regression's observation and effects."""
    return replace(
        model,
        unknowns=tuple(kept for kept in model.unknowns if kept.symbol not in linear.values),
        observations=tuple(kept for kept in model.observations if kept is not linear.observation),
        factors=(*model.factors, as_node(log_factor)),
        recorded={},
    )


def effects_restorer(linear: LinearGaussian, system: GaussianSystem) -> Restore:
    """Draws the effects from their Gaussian posterior given the other unknowns."""
    effects = [block_of(regressor).effect for regressor in linear.effects]
    normals = {effect: symbol("z", effect.deviation.shape) for effect in effects}
    standard = system.standard_values(normals).values
    deviations = {effect.deviation: effect.from_standard(standard[effect]) for effect in effects}
    values = substitute(list(linear.values.values()), deviations)
    expressions = dict(zip(linear.values, values, strict=True))
    return restorer(expressions, [*normals.values(), *system.extra_normals])


def arguments_at(arguments: Sequence[Node], values: Values, count: int) -> FloatArray:
    """The elements of some expressions one after another, in a row for each of `count` draws."""
    parts = evaluate_draws(arguments, {node: values[node] for node in symbols_in(arguments)})
    rows = (part.reshape(len(part), -1) for part in parts)
    return np.hstack([np.broadcast_to(part, (count, part.shape[1])) for part in rows])


def unknowns_from(effects: Mapping[Regressor, FloatArray], values: Values) -> Values:
    """Turn draws of effects as they enter the mean into those of their unknowns, in place.

    The effects come in the model's order, since one may be the location of a later one.
    """
    drawn: Values = {}
    for regressor, draws in effects.items():
        effect, scale = block_of(regressor)
        if scale is not None:
            draws /= _aligned(scale, values, draws.ndim)
        if not is_zero(effect.location):
            draws += _aligned(as_node(effect.location), values | drawn, draws.ndim)
        drawn[effect.unknown.symbol] = draws
    return drawn


def _aligned(node: Node, values: Values, ndim: int) -> FloatArray:
    """An expression's draws, shaped to broadcast with draws that have so many axes."""
    (draws,) = evaluate_draws([node], {used: values[used] for used in symbols_in([node])})
    return draws.reshape(len(draws), *(1,) * (ndim - draws.ndim), *node.shape)
