"""Choosing how a regression's Gaussian effects are eliminated, and building that system."""

from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posteriori.graph import Operand, symbols_in
from posteriori.reductions.analysis.linear import LinearGaussian
from posteriori.reductions.gaussian.blocks import EffectBlock
from posteriori.reductions.gaussian.conditioning import noise_guess
from posteriori.reductions.gaussian.layout import EffectLayout
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.low_rank import LowRankEffects
from posteriori.reductions.gaussian.ridge import RidgeSystem, ridge_block
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics
from posteriori.reductions.gaussian.system import GaussianSystem, Likelihood

# In shared columns: the widest system that is factorised at every point.
MAX_VARYING_COLUMNS = 200
# In shared columns: the widest that is factorised only once, since all its priors are known. A
# dozen matrices of that order take 2.4 GB.
_MAX_FIXED_COLUMNS = 5000
# With no effect to remove, the statistics pay only if they are this much shorter than the rows.
_MIN_ROWS_PER_COLUMN = 20

# In effects. Fewer cost so little that it is not worth an SVD to look for a low rank.
_MIN_LOW_RANK_EFFECTS = 24
# In effects. The SVD of more would be slow, unless the rows are few.
_MAX_LOW_RANK_EFFECTS = 1000
# In products, for one value of the density. About as many as three `gp(x)` terms take.
_MAX_LOW_RANK_COST = 16_000_000
# In unknown numbers. With a scale for each effect, a chain would have as much left to explore.
_MAX_LOW_RANK_SCALES = 12
# In effects. Groups make every product of low-rank columns vary, so a few cost less among those.
_FEW_GROUP_EFFECTS = 64

# As a share of the response's spread. Some ways subtract what the effects explain from a sum of
# squares, which would lose a residual that is smaller.
_MIN_SUBTRACTED_RESIDUAL = 1e-4


class Way(Enum):
    """How the costliest effects are eliminated. A Cholesky factor then serves the rest."""

    RIDGE = "coefficients with one sd, along the singular vectors of their columns"
    LOW_RANK = "many effects, through the few directions that their columns span"
    BY_GROUP = "the groups of one factor, one by one"
    DENSE = "all together"


class Elimination(NamedTuple):
    """The way that was chosen, and its system."""

    way: Way
    system: GaussianSystem


class _Candidate:
    """A layout, with those of its properties that cost a pass over the rows or an SVD."""

    def __init__(self, layout: EffectLayout) -> None:
        self.layout = layout

    @cached_property
    def ridge(self) -> EffectBlock | None:
        layout = self.layout
        if layout.factors:
            return None
        return ridge_block(layout.shared_blocks, layout.rows, layout.width)

    @cached_property
    def statistics(self) -> QRStatistics:
        return self.layout.projected(self.layout.first_factor).statistics

    @cached_property
    def low_rank(self) -> tuple[LowRankEffects, QRStatistics]:
        """The independent effects in as few directions as they span, and the other columns."""
        layout = self.layout
        stop = layout.width - layout.given
        start = stop - sum(block.size for block in layout.independent)
        own, others = self.statistics.split(slice(start, stop))
        return LowRankEffects(layout.independent, own), others


def eliminate(linear: LinearGaussian) -> Elimination | None:
    """The system that integrates the effects out, unless it would cost more than it saves."""
    layout = EffectLayout(linear)
    elimination = _attempt(layout, subtracts=False)
    is_settled = elimination is not None and elimination.way is not Way.LOW_RANK
    if not is_settled and _has_few_group_effects(layout) and _may_have_low_rank(layout):
        without_groups = EffectLayout(linear, [])
        return _attempt(without_groups, subtracts=True) or elimination
    return elimination


def _choose_way(candidate: _Candidate) -> Way | None:
    """The first way that applies; None if the effects are better left to a sampler."""
    layout = candidate.layout
    if len(layout.factors) > 1:
        return None  # several large factors would fill a matrix with a row for every level
    if not layout.linear.effects and layout.rows < _MIN_ROWS_PER_COLUMN * (layout.given + 1):
        return None
    if candidate.ridge:
        return Way.RIDGE
    if _may_have_low_rank(layout) and _low_rank_pays(candidate.low_rank[0]):
        return Way.LOW_RANK
    if layout.factors:
        return Way.BY_GROUP if layout.width <= MAX_VARYING_COLUMNS else None
    if all(block.is_fixed for block in layout.shared_blocks):
        return Way.DENSE if layout.width <= _MAX_FIXED_COLUMNS else None
    return Way.DENSE if layout.width <= MAX_VARYING_COLUMNS else None


def _has_few_group_effects(layout: EffectLayout) -> bool:
    """Whether the factors' effects are few, and could join the independent ones."""
    blocks = [block for factor in layout.factors for block in factor.blocks]
    if any(block.effect.correlated for block in blocks):
        return False
    return 0 < sum(block.size for block in blocks) <= _FEW_GROUP_EFFECTS


def _may_have_low_rank(layout: EffectLayout) -> bool:
    """Whether it is worth finding out how many directions the independent effects span."""
    size = sum(block.size for block in layout.independent)
    if size < _MIN_LOW_RANK_EFFECTS or layout.width - size > MAX_VARYING_COLUMNS:
        return False
    if layout.width <= MAX_VARYING_COLUMNS:
        return True
    if size > _MAX_LOW_RANK_EFFECTS and layout.rows**2 * size > _MAX_LOW_RANK_COST:
        return False
    scales = symbols_in(block.scale for block in layout.independent)
    return sum(scale.size for scale in scales) <= _MAX_LOW_RANK_SCALES


def _low_rank_pays(effects: LowRankEffects) -> bool:
    is_cheaper = 2 * effects.rank <= effects.size or 2 * effects.cost <= effects.size**3
    return is_cheaper and effects.cost <= _MAX_LOW_RANK_COST


def _attempt(layout: EffectLayout, subtracts: bool) -> Elimination | None:
    """`subtracts` says that the share of some groups is subtracted from a sum of squares."""
    candidate = _Candidate(layout)
    try:
        way = _choose_way(candidate)
        return None if way is None else Elimination(way, _system(candidate, way, subtracts))
    except Unsuitable:
        return None


def _system(candidate: _Candidate, way: Way, subtracts: bool) -> GaussianSystem:
    layout, linear = candidate.layout, candidate.layout.linear
    grouped = layout.first_factor.blocks if layout.first_factor else []
    shared = layout.shared_blocks
    statistics, low_rank = candidate.statistics, None
    if subtracts and _has_tiny_residual(linear, statistics):
        raise Unsuitable
    if way is Way.LOW_RANK:
        low_rank, statistics = candidate.low_rank
        shared = shared[: -len(layout.independent)]
    likelihood = likelihood_of(linear, statistics)
    if way is Way.RIDGE:
        assert candidate.ridge is not None
        return RidgeSystem(statistics, candidate.ridge, shared, likelihood)
    return GaussianSystem(statistics, grouped, shared, likelihood, low_rank=low_rank)


def _has_tiny_residual(linear: LinearGaussian, statistics: QRStatistics) -> bool:
    spread = np.linalg.norm((linear.response - linear.response.mean()) * linear.row_scale)
    return bool(statistics.residual_norm < _MIN_SUBTRACTED_RESIDUAL * spread)


def likelihood_of(linear: LinearGaussian, statistics: QRStatistics) -> Likelihood:
    """The regression's noise and given values, for a system with these statistics."""
    given, rows = [regressor.value for regressor in linear.others], len(linear.response)
    guess = noise_guess(linear, statistics)
    return Likelihood(given, guess if linear.noise.op == "constant" else linear.noise, guess, rows)


def log_likelihood(linear: LinearGaussian, system: GaussianSystem) -> Operand:
    """The regression's log likelihood, with the system's effects integrated out."""
    return system.log_marginal + (linear.constant - linear.count * np.log(linear.noise))
