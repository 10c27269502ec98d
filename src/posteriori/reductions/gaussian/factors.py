"""Finding a regression's grouping factors: sets of effects of which each row sees one group."""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, size_of
from posteriori.reductions.gaussian.blocks import EffectBlock, block_of
from posteriori.reductions.gaussian.limits import MAX_EFFECTS_PER_GROUP

NO_GROUP = -1
# In levels. Fewer effects with a known prior cost less as shared columns, which are diagonalised.
_MIN_LEVELS_WITH_KNOWN_PRIOR = 30


class GroupingFactor(NamedTuple):
    """Effects with a row of values per level, and the group of each data row, or `NO_GROUP`."""

    regressors: list[Regressor]
    groups: IntArray

    @property
    def levels(self) -> int:
        return len(self.regressors[0].node)

    @property
    def size(self) -> int:
        """The number of effects in all groups."""
        return size_of(self.regressors)

    @property
    def per_group(self) -> int:
        """The number of effects in one group."""
        return self.size // self.levels

    @property
    def blocks(self) -> list[EffectBlock]:
        return [block_of(regressor) for regressor in self.regressors]

    @property
    def group_indices(self) -> IntArray:
        """`groups` for indexing. A row without a group has zero columns, so it may count as any."""
        return np.maximum(self.groups, 0)

    def columns(self, row_scale: FloatArray) -> list[FloatArray]:
        """For each of a group's effects, its multiplier in every row."""
        columns: list[FloatArray] = []
        for regressor in self.regressors:
            q = regressor.node.size // self.levels
            for a in range(q):
                column = np.zeros(len(row_scale))
                for term in regressor.terms:
                    weights = term.weights * (term.columns % q == a) if q > 1 else term.weights
                    column += weights.sum(1)
                columns.append(column * row_scale)
        return columns

    def can_take(self, regressor: Regressor, groups: IntArray) -> bool:
        """Whether a regressor with these groups belongs to this factor, and there is room."""
        has_room = self.size + regressor.node.size <= MAX_EFFECTS_PER_GROUP * self.levels
        return has_room and self.levels == len(regressor.node) and _agree(self.groups, groups)


def grouping_factors(linear: LinearGaussian) -> list[GroupingFactor]:
    """The regression's factors, from the one with the most effects down."""
    factors: list[GroupingFactor] = []
    for regressor in linear.effects:
        if not _has_group_shape(regressor):
            continue
        groups = _group_of_each_row(regressor, len(linear.response))
        if groups is None:
            continue
        for k, factor in enumerate(factors):
            if factor.can_take(regressor, groups):
                joint_groups = np.maximum(factor.groups, groups)
                factors[k] = GroupingFactor([*factor.regressors, regressor], joint_groups)
                break
        else:
            factors.append(GroupingFactor([regressor], groups))
    return sorted(factors, key=lambda factor: -factor.size)


def _has_group_shape(regressor: Regressor) -> bool:
    """Whether the effect has a proper prior, and enough independent rows of a few values each."""
    node, block = regressor.node, block_of(regressor)
    allowed_axes = (2,) if block.effect.correlated else (1, 2)
    if block.is_flat or block.effect.is_structured or node.ndim not in allowed_axes:
        return False
    min_levels = _MIN_LEVELS_WITH_KNOWN_PRIOR if block.is_fixed else 2
    return len(node) >= min_levels and node.size // len(node) <= MAX_EFFECTS_PER_GROUP


def _group_of_each_row(regressor: Regressor, rows: int) -> IntArray | None:
    """The one group that each row uses; None if some row uses several."""
    q = regressor.node.size // len(regressor.node)
    groups: IntArray = np.full(rows, NO_GROUP)
    for term in regressor.terms:
        for columns, weights in zip(term.columns.T, term.weights.T, strict=True):
            used = np.where(weights != 0, columns // q if q > 1 else columns, NO_GROUP)
            if not _agree(groups, used):
                return None
            groups = np.maximum(groups, used)
    return groups


def _agree(a: IntArray, b: IntArray) -> bool:
    """Whether two groupings are the same in the rows where both have a group."""
    return bool(((a == b) | (np.minimum(a, b) == NO_GROUP)).all())


def parents_within(inner: GroupingFactor, outer: GroupingFactor) -> IntArray | None:
    """The outer group of each inner one; None if the factors are crossed."""
    has_both = np.minimum(inner.groups, outer.groups) != NO_GROUP
    inner_groups, outer_groups = inner.groups[has_both], outer.groups[has_both]
    parents = np.zeros(inner.levels, int)
    parents[inner_groups] = outer_groups
    return parents if np.array_equal(parents[inner_groups], outer_groups) else None
