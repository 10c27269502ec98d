"""Integrating Gaussian coefficients and group effects out of a Gaussian likelihood.

What remains has no rows: its cost does not depend on the number of data.
"""

from dataclasses import replace
from typing import Any

from posteriori.graph import as_node, substitute, symbol
from posteriori.model import Model
from posteriori.reductions.factors import Layout, block_of
from posteriori.reductions.gaussian import GaussianSystem, Unsuitable
from posteriori.reductions.linear import LinearGaussian, linear_gaussian
from posteriori.reductions.reduction import Reduction, Restore, listed
from posteriori.reductions.restoring import restorer

# The widest system that is factorised at every point, and the widest that is factorised once
MOST_VARYING, _MOST_FIXED = 200, 2000


def collapse_gaussians(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, with the integral as a factor."""
    if (linear := linear_gaussian(model)) is None:
        return None
    layout = Layout(linear)
    varies = layout.factors or not all(block_of(each).is_fixed for each in layout.shared)
    if len(layout.factors) > 1 or layout.width > (MOST_VARYING if varies else _MOST_FIXED):
        return None
    if not linear.effects and layout.rows < 20 * (layout.given + 1):
        return None
    factor = layout.factors[0] if layout.factors else None
    try:
        system, integral = layout.system(factor, layout.squares(factor)[0])
    except Unsuitable:
        return None
    smaller = without_effects(model, linear, integral)
    step = (
        f"Replaced the {layout.rows} rows of {linear.observation.name!r} by sufficient statistics"
    )
    if not linear.effects:
        return Reduction(smaller, f"{step}.")
    names = listed(each.node.value for each in linear.effects)
    step += f", and integrated out {names}; these were drawn back exactly."
    return Reduction(smaller, step, lambda *args: _way_back(linear, system)(*args))


def without_effects(model: Model, linear: LinearGaussian, log_factor: Any) -> Model:
    """The model with a factor in place of the regression's observation and effects."""
    return replace(
        model,
        unknowns=tuple(each for each in model.unknowns if each.symbol not in linear.values),
        observations=tuple(each for each in model.observations if each is not linear.observation),
        factors=(*model.factors, as_node(log_factor)),
        recorded={},
    )


def _way_back(linear: LinearGaussian, system: GaussianSystem) -> Restore:
    effects = [block_of(each).effect for each in linear.effects]
    normals = {each: symbol("z", each.deviation.shape) for each in effects}
    standard, _ = system.standard_values(normals)
    deviations = {each.deviation: each.from_standard(standard[each]) for each in effects}
    values = substitute(list(linear.values.values()), deviations)
    return restorer(dict(zip(linear.values, values, strict=True)), list(normals.values()))
