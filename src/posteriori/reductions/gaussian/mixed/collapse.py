"""The reduction: a mixed model in which the observation and the effects have become one factor."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from posteriori.distributions import LogNormal, Normal
from posteriori.graph import symbols_in
from posteriori.graph.external import external
from posteriori.methods.threads import Workers
from posteriori.model import Model
from posteriori.reductions.analysis.dependence import scale_count
from posteriori.reductions.analysis.effects import GAUSSIAN
from posteriori.reductions.analysis.linear import LinearGaussian, linear_gaussian
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.collapse import sentence_for, without_effects
from posteriori.reductions.gaussian.crossed import has_several_large_factors
from posteriori.reductions.gaussian.elimination import MAX_VARYING_COLUMNS
from posteriori.reductions.gaussian.factors import GroupingFactor
from posteriori.reductions.gaussian.limits import MAX_CROSSED_SCALES, Unsuitable
from posteriori.reductions.gaussian.mixed.levels import Levels, levels_of
from posteriori.reductions.reduction import Reduction, Values, chained

if TYPE_CHECKING:
    from posteriori.reductions.gaussian.mixed.effects import MixedEffects

# Unknown numbers that are left. More need chains, and so a gradient.
_MOST_REMAINING = 16
_MOST_ROWS_FOR_NUMPY = 50  # with one scale, a grid on the graph is done before the code is loaded
# Of one block of coefficients. More, as of a Gaussian process, may span few directions.
_FEW_SDS = 6
# In numbers, which is 160 MB: the first factor's effects times the columns that each may meet
_MOST_LINKS = 20_000_000
# Effects of the first factor, of which 4,000 draws take 128 MB. More are drawn when they are read.
_MOST_DRAWN_AT_ONCE = 4000


def collapse_mixed(model: Model) -> Reduction | None:
    """The model of the scales, if every outcome is a mixed model and little else is left."""
    if not all(type(x.distribution) in (Normal, LogNormal) for x in model.observations):
        return None
    steps = []
    while model.observations:
        if (step := _collapse_largest(model)) is None:
            return None
        steps.append(step)
        model = step.model
    return reduce(chained, steps) if steps else None


def _collapse_largest(model: Model) -> Reduction | None:
    if (linear := linear_gaussian(model)) is None:
        return None
    left = [unknown for unknown in model.unknowns if unknown.symbol not in linear.values]
    if len(model.observations) > 1:  # whose effects may follow
        left = [unknown for unknown in left if type(unknown.prior) not in GAUSSIAN]
    remaining = sum(unknown.coordinate_count for unknown in left)
    if not 0 < remaining <= _MOST_REMAINING or (levels := levels_of(linear)) is None:
        return None
    is_tiny = remaining == 1 and model.rows <= _MOST_ROWS_FOR_NUMPY
    if is_tiny or not _pays(model, levels):
        return None

    # These load LLVM.
    from posteriori.reductions.gaussian.mixed.effects import MixedEffects
    from posteriori.reductions.gaussian.mixed.marginal import MixedMarginal
    from posteriori.reductions.gaussian.mixed.system import MixedSystem

    try:
        system = MixedSystem(linear, levels)
    except Unsuitable:
        return None
    marginal = MixedMarginal(linear, system)
    if marginal.loses_digits(linear):
        return None

    def defer(
        values: Values, count: int, rng: np.random.Generator, threads: int | None
    ) -> MixedEffects:
        return MixedEffects(linear, system, values, count, int(rng.integers(2**63)), threads)

    def restore(values: Values, count: int, rng: np.random.Generator, workers: Workers) -> Values:
        return defer(values, count, rng, None).whole(workers)

    smaller = without_effects(model, linear, external(marginal, system.arguments))
    first = levels.nested[0]
    is_deferred = first.size > _MOST_DRAWN_AT_ONCE and _can_be_drawn_by_group(linear, first)
    return Reduction(smaller, sentence_for(linear), restore, defer if is_deferred else None)


def _pays(model: Model, levels: Levels) -> bool:
    """Whether the matrices are small, and neither a low rank nor Gibbs would do better."""
    if levels.width > MAX_VARYING_COLUMNS or levels.nested[0].size * levels.width > _MOST_LINKS:
        return False
    blocks = map(block_of, levels.varying)
    has_many_sds = any(x.scale.size > _FEW_SDS and not x.effect.correlated for x in blocks)
    if has_many_sds and not has_several_large_factors(model):
        return False
    has_many_scales = bool(levels.crossed) and scale_count(model) > MAX_CROSSED_SCALES
    return not (has_many_scales and has_several_large_factors(model))


def _can_be_drawn_by_group(linear: LinearGaussian, first: GroupingFactor) -> bool:
    """Whether its groups share their location, and are no other effect's."""
    own = [block.effect for block in first.blocks]
    if any(np.size(effect.location) > first.per_group for effect in own):
        return False
    used = symbols_in(block_of(regressor).effect.location for regressor in linear.effects)
    return not any(effect.unknown.symbol in used for effect in own)
