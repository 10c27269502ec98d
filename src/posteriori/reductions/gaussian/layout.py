"""Which of a regression's effects are eliminated group by group, and the order of the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, size_of
from posteriori.reductions.gaussian.blocks import EffectBlock, block_of
from posteriori.reductions.gaussian.factors import GroupingFactor, grouping_factors
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics, statistics_of_rows

# In effects. A second factor up to this size costs little as shared columns.
SMALL_FACTOR = 30
# In columns. If all but the largest factor come to no more, one Cholesky factor serves them all.
_NARROW_SYSTEM = 80
# In numbers, which is 1.2 GB.
_MAX_DESIGN_SIZE = 150_000_000
# The statistics cost the square of the regressors that stay, at every point. That pays only if the
# rows outnumber those regressors by this factor, or if they are so few that it does not matter.
_MIN_ROWS_PER_GIVEN = 4
_FEW_GIVEN = 5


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
        self, linear: LinearGaussian, candidates: Sequence[GroupingFactor] | None = None
    ) -> None:
        self.linear = linear
        self.rows = len(linear.response)
        self.given = size_of(linear.others)

        columns = self.given + size_of(linear.effects)
        if candidates is None:
            candidates = grouping_factors(linear)
        self.factors = _worth_keeping(candidates, columns)
        grouped = [regressor for factor in self.factors for regressor in factor.regressors]
        self.width = columns - size_of(grouped)

        shared = [regressor for regressor in linear.effects if regressor not in grouped]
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
        has_few_rows = self.given > _FEW_GIVEN and self.rows < _MIN_ROWS_PER_GIVEN * self.given
        if has_few_rows and not of_batch:
            raise Unsuitable
        return dense_table(self.linear, [*self.shared, *self.linear.others])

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


def dense_table(
    linear: LinearGaussian, regressors: Sequence[Regressor], before: Sequence[FloatArray] = ()
) -> FloatArray:
    """Some columns, then the regressors' and the response, weighted. Raises `Unsuitable`."""
    start, rows = len(before), len(linear.response)
    width = start + size_of(regressors)
    if rows * width > _MAX_DESIGN_SIZE:
        raise Unsuitable
    table = np.zeros((rows, width + 1), order="F")
    for regressor in regressors:
        stop = start + regressor.node.size
        for term in regressor.terms:
            term.add_to(table[:, start:stop])
        start = stop
    table[:, -1] = linear.response
    table *= linear.row_scale[:, None]
    for k, column in enumerate(before):
        table[:, k] = column
    return table


def _worth_keeping(candidates: Sequence[GroupingFactor], columns: int) -> list[GroupingFactor]:
    """The first factor, and any other that would cost too much among the shared `columns`."""
    if not candidates:
        return []
    first, *others = candidates
    if columns - first.size <= _NARROW_SYSTEM:
        return [first]
    return [first, *(factor for factor in others if factor.size > SMALL_FACTOR)]


def _is_independent(block: EffectBlock) -> bool:
    return not block.is_fixed and not block.effect.correlated


def _place_in_design(regressor: Regressor) -> int:
    block = block_of(regressor)
    if block.is_fixed:
        return 0
    return 1 if block.effect.correlated else 2
