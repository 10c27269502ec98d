"""Integrating Gaussian coefficients and group effects out of a Gaussian likelihood.

What remains has no rows: its cost does not depend on the number of data.
"""

from dataclasses import replace
from functools import cache

from posteriori.errors import listed
from posteriori.graph import Operand, as_node, substitute, symbol
from posteriori.model import Model
from posteriori.reductions.analysis.linear import LinearGaussian, linear_gaussian
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.elimination import eliminate, log_likelihood
from posteriori.reductions.gaussian.system import GaussianSystem
from posteriori.reductions.reduction import Reduction, Restore
from posteriori.reductions.restoring import restorer


def collapse_gaussians(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, with the integral as a factor."""
    if (linear := linear_gaussian(model)) is None:
        return None
    if (elimination := eliminate(linear)) is None:
        return None
    system = elimination.system
    smaller = without_effects(model, linear, log_likelihood(linear, system))
    rows, outcome = len(linear.response), linear.observation.name
    step = f"Replaced the {rows} rows of {outcome!r} by sufficient statistics"
    if not linear.effects:
        return Reduction(smaller, f"{step}.")
    names = listed(regressor.node.value for regressor in linear.effects)
    step += f", and integrated out {names}; these were drawn back exactly."
    # The graph of the way back is built only when the effects are asked for.
    way_back = cache(lambda: effects_restorer(linear, system))
    return Reduction(smaller, step, lambda *args: way_back()(*args))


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
