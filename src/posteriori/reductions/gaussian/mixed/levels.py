"""The order in which a mixed model's effects are eliminated.

The groups of one factor go first, each by itself. Then come those of any factors that it is nested
in, which fill nothing in. All else is one dense matrix: crossed factors, and shared coefficients.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import IntArray
from posteriori.graph.structure import positions_of
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, size_of
from posteriori.reductions.gaussian.blocks import EffectBlock, block_of
from posteriori.reductions.gaussian.factors import (
    NO_GROUP,
    GroupingFactor,
    grouping_factors,
    parents_within,
)

# In effects. An outer factor up to this size costs less in the dense matrix.
_SMALL_OUTER_FACTOR = 8


class Levels(NamedTuple):
    """`nested` has the first factor and those round it, and `parents` each one's outer groups.

    Those of the last are all 0, for the dense matrix. Its columns are the effects of the `crossed`
    factors, the coefficients with `fixed` and with `varying` priors, and the `given` columns: other
    regressors, and the response.
    """

    nested: list[GroupingFactor]
    parents: list[IntArray]
    crossed: list[GroupingFactor]
    fixed: list[Regressor]
    varying: list[Regressor]
    given: int

    @property
    def dense_effects(self) -> int:
        """The columns of the dense matrix that are eliminated."""
        return sum(factor.size for factor in self.crossed) + size_of([*self.fixed, *self.varying])

    @property
    def width(self) -> int:
        """The columns that a group of the first factor may be linked with."""
        return sum(x.per_group for x in self.nested[1:]) + self.dense_effects + self.given


def levels_of(linear: LinearGaussian) -> Levels | None:
    """None without a grouping factor, or if groups have sds of their own."""
    factors = grouping_factors(linear)
    if not factors:
        return None
    grouped = {regressor for factor in factors for regressor in factor.regressors}
    shared = [regressor for regressor in linear.effects if regressor not in grouped]
    fixed = [regressor for regressor in shared if block_of(regressor).is_fixed]
    varying = [regressor for regressor in shared if regressor not in fixed]
    if not all(_groups_are_alike(block) for factor in factors for block in factor.blocks):
        return None

    finest_first = sorted(factors, key=lambda factor: -factor.levels)
    largest, finest, given = factors[0], finest_first[0], size_of(linear.others) + 1
    choices = []
    for first in [largest] if largest is finest else [largest, finest]:
        others = [factor for factor in finest_first if factor is not first]
        choices.append(Levels(*_nested_in(first, others), fixed, varying, given))
    return min(choices, key=lambda levels: levels.width)


def _nested_in(
    first: GroupingFactor, others: Sequence[GroupingFactor]
) -> tuple[list[GroupingFactor], list[IntArray], list[GroupingFactor]]:
    nested, all_parents, crossed = [first], [], []
    for outer in others:
        inner = nested[-1]
        parents = parents_within(inner, outer) if outer.size > _SMALL_OUTER_FACTOR else None
        if parents is None:
            crossed.append(outer)
            continue
        # A row belongs to the outer group of its inner one, even if it does not use its effects.
        groups = np.where(inner.groups == NO_GROUP, outer.groups, parents[inner.groups])
        nested.append(outer._replace(groups=groups))
        all_parents.append(parents)
    return nested, [*all_parents, np.zeros(nested[-1].levels, int)], crossed


def _groups_are_alike(block: EffectBlock) -> bool:
    if block.effect.correlated or block.scale.size == 1:
        return True
    positions = np.broadcast_to(positions_of(block.scale.shape), block.effect.deviation.shape)
    return bool((positions == positions[0]).all())
