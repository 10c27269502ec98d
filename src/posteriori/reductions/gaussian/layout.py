"""Which of a regression's effects are eliminated group by group, and the order of the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor
from posteriori.reductions.gaussian.blocks import EffectBlock, block_of
from posteriori.reductions.gaussian.factors import GroupingFactor, grouping_factors, parents_within
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics, statistics_of_rows

# In effects. A second factor up to this size costs little as shared columns.
SMALL_FACTOR = 30
# In columns. If all but the largest factor come to no more, one Cholesky factor serves them all.
NARROW_SYSTEM = 80
# In effects. An outer factor up to this size is not worth a level of elimination of its own.
_SMALL_OUTER_FACTOR = 8
# In numbers, which is 1.2 GB.
_MAX_DESIGN_SIZE = 150_000_000
# The statistics cost the square of the regressors that stay, at every point. That pays only if the
# rows outnumber those regressors by this factor, or if they are so few that it does not matter.
_MIN_ROWS_PER_GIVEN = 4
_FEW_GIVEN = 5


class Nesting(NamedTuple):
    """An `outer` factor, and its group for each group of the factor within it."""

    outer: GroupingFactor
    parents: IntArray


class ProjectedRows(NamedTuple):
    """Statistics, with a factor's orthonormal columns and what those leave of the shared ones."""

    statistics: QRStatistics
    unit_columns: list[FloatArray]
    residuals: FloatArray


class EffectLayout:
    """The `factors` whose groups are eliminated one by one, and the `shared` effects.

    The design has `width` columns before the response. They are the shared effects with a flat or
    known prior, the correlated ones, the `independent` ones with unknown sds, and last the `given`
    columns of regressors that are not integrated out.

    `candidates` are the factors to choose from, by default all. The first is always kept.
    """

    def __init__(
        self,
        linear: LinearGaussian,
        candidates: Sequence[GroupingFactor] | None = None,
        nesting: Nesting | None = None,
    ) -> None:
        self.linear, self.nesting = linear, nesting
        self.rows = len(linear.response)
        self.given = _size(linear.others)

        outer = nesting.outer.regressors if nesting else []
        columns = self.given + _size(linear.effects) - _size(outer)
        if candidates is None:
            candidates = grouping_factors(linear)
        self.factors = _worth_keeping(candidates, columns)
        grouped = [regressor for factor in self.factors for regressor in factor.regressors]
        self.width = columns - _size(grouped)

        set_apart = {*grouped, *outer}
        shared = [regressor for regressor in linear.effects if regressor not in set_apart]
        self.shared = sorted(shared, key=_place_in_design)
        self.shared_blocks = [block_of(regressor) for regressor in self.shared]
        self.independent = [block for block in self.shared_blocks if _is_independent(block)]

    @property
    def first_factor(self) -> GroupingFactor | None:
        return self.factors[0] if self.factors else None

    def design(self, of_batch: bool = False) -> FloatArray:
        """The shared columns and the response, weighted. Raises `Unsuitable` if they do not pay.

        Those `of_batch` are worth making however few its rows are.
        """
        if self.rows * self.width > _MAX_DESIGN_SIZE:
            raise Unsuitable
        has_few_rows = self.given > _FEW_GIVEN and self.rows < _MIN_ROWS_PER_GIVEN * self.given
        if has_few_rows and not of_batch:
            raise Unsuitable
        table = np.zeros((self.rows, self.width + 1), order="F")
        start = 0
        for regressor in [*self.shared, *self.linear.others]:
            stop = start + regressor.node.size
            for term in regressor.terms:
                term.add_to(table[:, start:stop])
            start = stop
        table[:, -1] = self.linear.response
        table *= self.linear.row_scale[:, None]
        return table

    def projected(self, factor: GroupingFactor | None, of_batch: bool = False) -> ProjectedRows:
        """The design with a factor's columns, if there is one, projected out of it."""
        table = self.design(of_batch)
        if factor is None:
            own, groups, levels = [], np.zeros(0, int), 0
        else:
            own = factor.columns(self.linear.row_scale)
            groups, levels = factor.group_indices, factor.levels
        statistics = statistics_of_rows(groups, levels, own, table)
        if not statistics.is_finite:
            raise Unsuitable
        return ProjectedRows(statistics, own, table)


def nested_layout(linear: LinearGaussian, factors: Sequence[GroupingFactor]) -> EffectLayout | None:
    """The layout for the factor with the most levels and one that it is nested in, if any is."""
    if len(factors) < 2:
        return None
    inner, *others = sorted(factors, key=lambda factor: -factor.levels)
    for outer in others:
        if outer.size <= _SMALL_OUTER_FACTOR:
            continue
        if (parents := parents_within(inner, outer)) is not None:
            rest = [factor for factor in others if factor is not outer]
            return EffectLayout(linear, [inner, *rest], Nesting(outer, parents))
    return None


def _worth_keeping(candidates: Sequence[GroupingFactor], columns: int) -> list[GroupingFactor]:
    """The first factor, and any other that would cost too much among the shared `columns`."""
    if not candidates:
        return []
    first, *others = candidates
    if columns - first.size <= NARROW_SYSTEM:
        return [first]
    return [first, *(factor for factor in others if factor.size > SMALL_FACTOR)]


def _size(regressors: Sequence[Regressor]) -> int:
    return sum(regressor.node.size for regressor in regressors)


def _is_independent(block: EffectBlock) -> bool:
    return not block.is_fixed and not block.effect.correlated


def _place_in_design(regressor: Regressor) -> int:
    block = block_of(regressor)
    if block.is_fixed:
        return 0
    return 1 if block.effect.correlated else 2
