"""Λ, the root of the effects' prior covariance: of one block, one group, or all shared columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from posteriori.graph import Node, as_node
from posteriori.graph.matrices import Entries
from posteriori.graph.structure import broadcast_to, positions_of, scatter, take
from posteriori.reductions.analysis.effects import Effect
from posteriori.reductions.analysis.linear import Regressor


class EffectBlock(NamedTuple):
    """An effect, whose deviation enters the likelihood multiplied by `scale` if there is one."""

    effect: Effect
    scale: Node | None = None

    @property
    def is_fixed(self) -> bool:
        return self.scale is None and self.effect.is_fixed

    @property
    def root(self) -> Any:
        return self.effect.scale if self.scale is None else self.scale * self.effect.scale

    def root_matrix(self, size: int) -> Any:
        """The matrix that takes the first `size` standard values to their deviations."""
        if not self.effect.correlated:
            return np.diag(_leading(self.root, self.effect, size))
        order = len(self.root)
        if size == order:
            return self.root
        corners = np.arange(0, size, order)[:, None, None] * (size + 1)
        places = corners + positions_of((order, size))[:, :order]
        return scatter([(broadcast_to(self.root, places.shape), places)], (size, size))


def block_of(regressor: Regressor) -> EffectBlock:
    """The regressor's effect, with its scale."""
    assert regressor.effect is not None
    return EffectBlock(regressor.effect, regressor.scale)


def _leading(root: Node, effect: Effect, size: int) -> Any:
    return take(broadcast_to(root, effect.deviation.shape), np.arange(size))


class Scaling:
    """Λ for the shared columns: the identity on the first `fixed`, then each block's root."""

    def __init__(self, fixed: int, blocks: Sequence[EffectBlock]) -> None:
        sizes = [each.effect.size for each in blocks]
        self.factor: Any = 1.0
        if any(each.effect.correlated for each in blocks):
            total = fixed + sum(sizes)
            places, start = positions_of((total, total)), fixed
            pieces = [(as_node(np.ones(fixed)), np.diagonal(places)[:fixed])]
            for each, size in zip(blocks, sizes, strict=True):
                span = slice(start, start := start + size)
                pieces.append((as_node(each.root_matrix(size)), places[span, span]))
            self.factor = scatter(pieces, (total, total))
        elif blocks:
            roots = [_leading(each.root, each.effect, each.effect.size) for each in blocks]
            self.factor = np.concatenate([np.ones(fixed), *roots])
        self.is_matrix = np.ndim(self.factor) == 2

    def times(self, v: Any) -> Any:
        return self.factor @ v if self.is_matrix else self.factor * v

    def transposed(self, v: Any) -> Any:
        return v @ self.factor if self.is_matrix else self.factor * v

    def both_sides(self, matrix: Any) -> Any:
        if self.is_matrix:
            return self.factor.T @ matrix @ self.factor
        return matrix * self.factor[:, None] * self.factor


def group_root(blocks: Sequence[EffectBlock]) -> Entries:
    """Λ of one group: entries are numbers, or have one value per group."""
    rows: Entries = []
    for each in blocks:
        shape, before = each.effect.deviation.shape, len(rows)
        root, q = as_node(each.root), each.effect.size // shape[0]
        if each.effect.correlated:
            rows += [
                [0.0] * before + [take(root, a * q + c) for c in range(a + 1)] for a in range(q)
            ]
            continue
        places = np.broadcast_to(positions_of(root.shape), shape).reshape(-1, q)
        for a, column in enumerate(places.T):
            same = column.min() == column.max()
            rows.append([0.0] * (before + a) + [take(root, column[0] if same else column)])
    return rows
