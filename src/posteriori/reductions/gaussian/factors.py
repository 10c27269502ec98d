"""A regression's effects sorted into grouping factors and shared columns, and their system."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.reductions.analysis.linear import Regressor
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.limits import MAX_EFFECTS_PER_GROUP

_MOST_DESIGN_NUMBERS = 150_000_000
_FEWEST_GROUPS_IF_FIXED, _FEWEST_OUTER = 30, 8
# A factor with more effects is too dear to be among the shared columns of a wider system.
_LARGE_FACTOR, _NARROW_SYSTEM = 30, 80


class GroupingFactor(NamedTuple):
    """Effects with one row of values per group. `groups` is -1 in rows that use none of them."""

    regressors: list[Regressor]
    groups: np.ndarray

    @property
    def levels(self) -> int:
        return len(self.regressors[0].node)

    @property
    def size(self) -> int:
        return sum(each.node.size for each in self.regressors)

    def columns(self, row_scale: np.ndarray) -> list[np.ndarray]:
        """For each of a group's effects, its multiplier in every row."""
        found = []
        for each in self.regressors:
            q = each.node.size // self.levels
            for a in range(q):
                parts = (
                    t.weights * (t.columns % q == a) if q > 1 else t.weights for t in each.terms
                )
                found.append(sum((x.sum(1) for x in parts), np.zeros(len(row_scale))) * row_scale)
        return found


def factors_of(effects: Sequence[Regressor], rows: int) -> list[GroupingFactor]:
    """The sets of effects that share their groups, the largest first."""
    factors: list[GroupingFactor] = []
    for each in effects:
        if (groups := _groups(each, rows)) is None:
            continue
        for k, factor in enumerate(factors):
            room = factor.size + each.node.size <= MAX_EFFECTS_PER_GROUP * factor.levels
            if room and factor.levels == len(each.node) and _agree(factor.groups, groups):
                factors[k] = GroupingFactor(
                    [*factor.regressors, each], np.maximum(factor.groups, groups)
                )
                break
        else:
            factors.append(GroupingFactor([each], groups))
    return sorted(factors, key=lambda factor: -factor.size)


def _groups(regressor: Regressor, rows: int) -> np.ndarray | None:
    """The one group that each row uses, if the regressor is a set of group effects."""
    node, block = regressor.node, block_of(regressor)
    if block.effect.scale is None or node.ndim <= block.effect.correlated:
        return None
    q = node.size // len(node)
    too_few = len(node) < (_FEWEST_GROUPS_IF_FIXED if block.is_fixed else 2)
    if too_few or q > MAX_EFFECTS_PER_GROUP or node.ndim > 2:
        return None
    groups = np.full(rows, -1)
    for term in regressor.terms:
        for columns, weights in zip(term.columns.T, term.weights.T, strict=True):
            used = np.where(weights != 0, columns // q if q > 1 else columns, -1)
            if not _agree(groups, used):
                return None
            groups = np.maximum(groups, used)
    return groups


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(((a == b) | (np.minimum(a, b) < 0)).all())
