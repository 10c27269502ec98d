"""Integrating Gaussian coefficients and group effects out of a Gaussian likelihood.

What remains has no rows: its cost does not depend on the number of data.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.errors import listed
from posteriori.graph import as_node, substitute, symbol, symbols_in
from posteriori.model import Model
from posteriori.reductions.analysis.linear import LinearGaussian, linear_gaussian
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.layout import EffectLayout
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.low_rank import LowRankEffects
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics
from posteriori.reductions.gaussian.system import GaussianSystem
from posteriori.reductions.reduction import Reduction, Restore
from posteriori.reductions.restoring import restorer

# The widest system that is factorised at every point, and the widest that is factorised once
MOST_VARYING, _MOST_FIXED = 200, 2000
# For effects that span few directions: how many are worth a look, and the products at each point
_FEWEST_WIDE, _MOST_WIDE, _MOST_PRODUCTS = 24, 1000, 16_000_000
_MOST_BESIDE_NESTED = 80
_FEW_SCALES, _FEW_GROUPED = 12, 64


def collapse_gaussians(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, with the integral as a factor."""
    if (linear := linear_gaussian(model)) is None:
        return None
    layout = EffectLayout(linear)
    found = (
        _nested(EffectLayout(linear, nest=True)) if layout.has_several else None
    ) or _integrated(layout)
    # Groups make every product of the wide columns vary, so a few are cheaper among those.
    grouped = [block_of(each).effect for factor in layout.factors for each in factor.regressors]
    are_few = 0 < sum(each.size for each in grouped) <= _FEW_GROUPED
    are_plain = not any(each.correlated for each in grouped)
    if are_few and are_plain and _may_be_wide(layout) and (found is None or found[0].wide):
        # Unlike the groups' own sums, those products lose a noise that is tiny beside the signal.
        found = _integrated(EffectLayout(linear, by_group=False), _least_residual(linear)) or found
    if found is None:
        return None
    system, integral = found
    smaller = without_effects(model, linear, integral)
    step = (
        f"Replaced the {layout.rows} rows of {linear.observation.name!r} by sufficient statistics"
    )
    if not linear.effects:
        return Reduction(smaller, f"{step}.")
    names = listed(each.node.value for each in linear.effects)
    step += f", and integrated out {names}; these were drawn back exactly."
    return Reduction(smaller, step, lambda *args: _way_back(linear, system)(*args))


def _least_residual(linear: LinearGaussian) -> Any:
    return 1e-4 * np.linalg.norm((linear.response - linear.response.mean()) * linear.row_scale)


def _integrated(
    layout: EffectLayout, least_residual: Any = 0.0
) -> tuple[GaussianSystem, Any] | None:
    """The system and its integral, unless they would cost more than they save."""
    varies = layout.factors or not all(block_of(each).is_fixed for each in layout.shared)
    is_narrow = layout.ridge or layout.width <= (MOST_VARYING if varies else _MOST_FIXED)
    may_be_wide = not layout.ridge and _may_be_wide(layout)
    if len(layout.factors) > 1 or not (is_narrow or may_be_wide):
        return None
    if not layout.linear.effects and layout.rows < 20 * (layout.given + 1):
        return None
    factor = layout.factors[0] if layout.factors else None
    try:
        squares = layout.squares(factor)[0]
        if abs(squares.shared[-1, -1]) < least_residual:
            return None
        wide, squares = _narrowed(layout, squares) if may_be_wide else (None, squares)
        return layout.system(factor, squares, wide=wide) if is_narrow or wide else None
    except Unsuitable:
        return None


def _nested(layout: EffectLayout) -> tuple[GaussianSystem, Any] | None:
    if not layout.outer or len(layout.factors) > 1 or layout.width > _MOST_BESIDE_NESTED:
        return None
    try:
        squares, outer = layout.nested_squares()
        # What the outer groups explain is subtracted, which loses a noise that is tiny beside it.
        if abs(squares.shared[-1, -1]) < _least_residual(layout.linear):
            return None
        return layout.system(layout.factors[0], squares, outer=outer)
    except Unsuitable:
        return None


def _may_be_wide(layout: EffectLayout) -> bool:
    """With a scale for each effect, a chain would still have as many coordinates to explore."""
    size = sum(each.effect.size for each in layout.plain)
    if size < _FEWEST_WIDE or layout.width - size > MOST_VARYING:
        return False
    scales = sum(each.size for each in symbols_in(each.root for each in layout.plain))
    is_cheap = size <= _MOST_WIDE or layout.rows**2 * size <= _MOST_PRODUCTS
    return layout.width <= MOST_VARYING or (is_cheap and scales <= _FEW_SCALES)


def _narrowed(
    layout: EffectLayout, squares: QRStatistics
) -> tuple[LowRankEffects | None, QRStatistics]:
    wide, rest = layout.wide(squares)
    pays = 2 * wide.rank <= wide.mixing.shape[1] and wide.products <= _MOST_PRODUCTS
    return (wide, rest) if pays else (None, squares)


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
    more = [system.wide.noise] if system.wide else []
    return restorer(dict(zip(linear.values, values, strict=True)), [*normals.values(), *more])
