"""A regression's effects sorted into grouping factors and shared columns, and their system."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from posteriori.reductions.analysis.linear import LinearGaussian
from posteriori.reductions.gaussian.blocks import EffectBlock, block_of
from posteriori.reductions.gaussian.factors import GroupingFactor, factors_of
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.low_rank import LowRankEffects
from posteriori.reductions.gaussian.nested import NestedSystem, Outer, nested_squares, parents_of
from posteriori.reductions.gaussian.ridge import RidgeSystem, ridge_block
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics, statistics_of_rows
from posteriori.reductions.gaussian.system import GaussianSystem, Offset

_MOST_DESIGN_NUMBERS = 150_000_000
_FEWEST_GROUPS_IF_FIXED, _FEWEST_OUTER = 30, 8
# A factor with more effects is too dear to be among the shared columns of a wider system.
_LARGE_FACTOR, _NARROW_SYSTEM = 30, 80


def _around(factors: Sequence[GroupingFactor]) -> Iterator[tuple[GroupingFactor, np.ndarray]]:
    """The factors in which the first is nested, each with the parents of the first one's groups."""
    for each in factors[1:]:
        if each.size > _FEWEST_OUTER:
            parents = parents_of(factors[0].groups, each.groups, factors[0].levels)
            yield from [] if parents is None else [(each, parents)]


def _is_plain(block: EffectBlock) -> bool:
    return not (block.is_fixed or block.effect.correlated)


class EffectLayout:
    """The `factors` whose groups are eliminated one by one, and the `shared` effects.

    The last of these are `plain`: their elements are independent, with unknown sds. With `nest`,
    a factor within whose groups those of the first lie is set apart as the `outer` one.
    """

    def __init__(self, linear: LinearGaussian, by_group: bool = True, nest: bool = False) -> None:
        self.linear, self.rows = linear, len(linear.response)
        self.factors = factors_of(linear.effects, self.rows) if by_group else []
        self.given = sum(each.node.size for each in linear.others)
        total = self.given + sum(each.node.size for each in linear.effects)
        self.has_several = len(self.factors) > 1
        self.factors.sort(key=lambda each: -each.levels * nest)
        self.outer = next(_around(self.factors), None) if nest else None
        apart = [self.outer[0]] if self.outer else []
        self.factors = [each for each in self.factors if not any(each is x for x in apart)]
        total -= sum(each.size for each in apart)
        is_narrow = not self.factors or total - self.factors[0].size <= _NARROW_SYSTEM
        self.factors[1:] = [x for x in self.factors[1:] if x.size > _LARGE_FACTOR and not is_narrow]
        grouped = [each for factor in self.factors + apart for each in factor.regressors]
        self.shared = [each for each in linear.effects if each not in grouped]
        self.shared.sort(key=lambda each: (not block_of(each).is_fixed, _is_plain(block_of(each))))
        self.plain = [block for block in map(block_of, self.shared) if _is_plain(block)]
        self.width = total - sum(factor.size for factor in self.factors)
        blocks = [] if self.factors else list(map(block_of, self.shared))
        self.ridge = ridge_block(blocks, self.rows, self.width)

    def _table(self, of_batch: bool) -> np.ndarray:
        """The shared columns and the response, if they fit in memory."""
        linear, too_few = self.linear, 4 * self.given > max(self.rows, 20) and not of_batch
        if self.rows * self.width > _MOST_DESIGN_NUMBERS or too_few:
            raise Unsuitable
        table, start = np.zeros((self.rows, self.width + 1), order="F"), 0
        for each in [*self.shared, *linear.others]:
            span = slice(start, start := start + each.node.size)
            for term in each.terms:
                term.add_to(table[:, span])
        table[:, -1] = linear.response
        table *= linear.row_scale[:, None]
        return table

    def squares(
        self, factor: GroupingFactor | None, of_batch: bool = False
    ) -> tuple[QRStatistics, list[np.ndarray], np.ndarray]:
        """The squares, the factor's orthonormal columns, and what they leave of the shared ones.

        Those `of_batch` are worth making however few its rows are.
        """
        table = self._table(of_batch)
        own = factor.columns(self.linear.row_scale) if factor else []
        groups = np.maximum(factor.groups, 0) if factor else np.zeros(0, int)
        squares = statistics_of_rows(groups, factor.levels if factor else 0, own, table)
        if not all(np.isfinite(each).all() for each in squares):
            raise Unsuitable
        return squares, own, table

    def nested_squares(self) -> tuple[QRStatistics, Outer]:
        """The squares of the first factor, and the outer factor's share in them."""
        assert self.outer is not None
        both, parents = (self.factors[0], self.outer[0]), self.outer[1]
        columns = [each.columns(self.linear.row_scale) for each in both]
        blocks, groups = list(map(block_of, both[1].regressors)), [each.groups for each in both]
        squares, outer = nested_squares(groups, columns, self._table(False), blocks, parents)
        if not all(np.isfinite(each).all() for each in (*squares, outer.products)):
            raise Unsuitable
        return squares, outer

    def wide(self, squares: QRStatistics) -> tuple[LowRankEffects, QRStatistics]:
        """The plain effects in as few directions as they span, and the squares of the rest."""
        end = self.width - self.given
        own, rest = squares.split(slice(end - sum(each.effect.size for each in self.plain), end))
        return LowRankEffects(self.plain, own), rest

    def system(
        self,
        factor: GroupingFactor | None,
        squares: QRStatistics,
        offset: Offset | None = None,
        wide: LowRankEffects | None = None,
        outer: Outer | None = None,
    ) -> tuple[GaussianSystem, Any]:
        """The system, and the log likelihood with its effects integrated out."""
        linear = self.linear
        shared = self.shared[: -len(self.plain)] if wide else self.shared
        is_known = linear.noise.op == "constant"
        noise = float(linear.noise.value) if is_known else linear.noise
        guess = (
            float(linear.noise.value) if is_known else _noise_guess(squares, linear.count or 1.0)
        )
        rest = list(map(block_of, shared)), [each.value for each in linear.others], noise, guess
        grouped = [block_of(each) for each in (factor.regressors if factor else [])]
        if self.ridge:
            system: GaussianSystem = RidgeSystem(squares, self.ridge, *rest)
        elif outer:
            system = NestedSystem(outer, squares, grouped, *rest)
        else:
            system = GaussianSystem(squares, grouped, *rest, offset, rows=self.rows, wide=wide)
        return system, system.log_marginal + (linear.constant - linear.count * np.log(noise))


def _noise_guess(squares: QRStatistics, rows: float) -> float:
    """The size of the residual, or failing that of the response."""
    residual = abs(squares.shared[-1, -1])
    size = np.hypot(np.linalg.norm(squares.shared[:, -1]), np.linalg.norm(squares.crossed[..., -1]))
    return float((residual if residual > 1e-13 * size else size or 1.0) / np.sqrt(rows))
