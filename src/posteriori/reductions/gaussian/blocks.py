"""Blocks of Gaussian effects, and Λ, the Cholesky factor of their prior covariance.

As in lme4, the effects are written Λ v with a standard normal v, so an sd may go to zero.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.graph import Node, Operand, Tensor, as_node
from posteriori.graph.labels import with_labels
from posteriori.graph.matrices import Entries
from posteriori.graph.structure import broadcast_to, positions_of, scatter, take
from posteriori.reductions.analysis.effects import Effect
from posteriori.reductions.analysis.linear import Regressor


class EffectBlock(NamedTuple):
    """An effect whose deviation enters the mean times `multiplier`, as `z` does in `tau * z`."""

    effect: Effect
    multiplier: Node | None = None

    @property
    def size(self) -> int:
        return self.effect.size

    @property
    def is_flat(self) -> bool:
        """Whether the prior is flat, so that there is no Λ."""
        return self.effect.scale is None

    @property
    def is_fixed(self) -> bool:
        """Whether the prior is flat or Λ is known."""
        return self.multiplier is None and self.effect.is_fixed

    @property
    def scale(self) -> Node:
        """The sds; or for correlated effects, the Cholesky factor that acts along the last axis."""
        assert self.effect.scale is not None
        if self.multiplier is None:
            return self.effect.scale
        return self.multiplier * self.effect.scale

    def sds(self) -> Node:
        """The sd of each element of an uncorrelated block, as a vector."""
        return take(broadcast_to(self.scale, self.effect.deviation.shape), np.arange(self.size))

    def cholesky(self) -> Node:
        """Λ of the whole block, as one matrix."""
        if not self.effect.correlated:
            return as_node(np.diag(self.sds()))
        size, order = self.size, len(self.scale)
        if size == order:
            return self.scale
        # Each group has a copy of the same factor on the diagonal.
        corners = np.arange(0, size, order)[:, None, None] * (size + 1)
        positions = corners + positions_of((order, size))[:, :order]
        return scatter([(broadcast_to(self.scale, positions.shape), positions)], (size, size))


def block_of(regressor: Regressor) -> EffectBlock:
    """The block of a regressor that is a Gaussian effect."""
    assert regressor.effect is not None
    return EffectBlock(regressor.effect, regressor.scale)


class SharedCholesky:
    """Λ of the shared columns: the identity on the first `fixed`, and then that of each block.

    Unless a block is correlated, only the diagonal is kept.
    """

    def __init__(self, fixed: int, blocks: Sequence[EffectBlock]) -> None:
        self.matrix: Node | None = None
        self.diagonal: Node | None = None
        if any(block.effect.correlated for block in blocks):
            self.matrix = _block_diagonal_cholesky(fixed, blocks)
        elif blocks:
            self.diagonal = diagonal_cholesky(fixed, blocks)

    def times(self, v: Tensor) -> Tensor:
        """Λ v."""
        if self.matrix is not None:
            return self.matrix @ v
        return v if self.diagonal is None else self.diagonal * v

    def transposed_times(self, v: Tensor) -> Tensor:
        """Λ' v."""
        return self.times(v) if self.matrix is None else v @ self.matrix

    def on_both_sides(self, matrix: Tensor) -> Tensor:
        """Λ' M Λ."""
        if self.matrix is not None:
            return self.matrix.T @ matrix @ self.matrix
        return matrix if self.diagonal is None else matrix * self.diagonal[:, None] * self.diagonal


def diagonal_cholesky(fixed: int, blocks: Sequence[EffectBlock]) -> Node:
    """`fixed` ones, and then the sds of uncorrelated blocks."""
    return as_node(np.concatenate([np.ones(fixed), *(block.sds() for block in blocks)]))


def _block_diagonal_cholesky(fixed: int, blocks: Sequence[EffectBlock]) -> Node:
    order = fixed + sum(block.size for block in blocks)
    positions = positions_of((order, order))
    pieces = [(as_node(np.ones(fixed)), np.diagonal(positions)[:fixed])]
    for block, span in zip(blocks, column_spans(blocks, fixed), strict=True):
        pieces.append((block.cholesky(), positions[span, span]))
    return scatter(pieces, (order, order))


def column_spans(blocks: Sequence[EffectBlock], start: int = 0) -> list[slice]:
    """The columns of each block, where they stand side by side from `start` on."""
    spans = []
    for block in blocks:
        spans.append(slice(start, start + block.size))
        start += block.size
    return spans


def group_cholesky(blocks: Sequence[EffectBlock]) -> Entries:
    """Λ of one group's effects, as a lower triangle. An entry may have a value per group."""
    rows: Entries = []
    for block in blocks:
        shape, scale = block.effect.deviation.shape, block.scale
        q = block.size // shape[0]
        earlier = len(rows)
        if block.effect.correlated:
            for a in range(q):
                rows.append([0.0] * earlier + [take(scale, a * q + c) for c in range(a + 1)])
            continue
        sd_positions = np.broadcast_to(positions_of(scale.shape), shape).reshape(-1, q)
        for a, by_group in enumerate(sd_positions.T):
            is_common = by_group.min() == by_group.max()
            sd = take(scale, by_group[0] if is_common else by_group)
            rows.append([0.0] * (earlier + a) + [sd])
    return rows


def group_columns(blocks: Sequence[EffectBlock], values: Mapping[Effect, Node]) -> list[Node]:
    """For each of a group's effects, its values in all groups."""
    columns = []
    for block in blocks:
        table = values[block.effect]
        positions = positions_of((len(table), table.size // len(table)))
        # Effects of one length may be taken together, whatever their labels.
        columns += [with_labels(take(table, column), [None]) for column in positions.T]
    return columns


def from_group_columns(
    blocks: Sequence[EffectBlock], columns: Sequence[Operand]
) -> dict[Effect, Node]:
    """The inverse of `group_columns`."""
    values, remaining = {}, iter(columns)
    for block in blocks:
        shape = block.effect.deviation.shape
        own = [as_node(next(remaining)) for _ in range(block.size // shape[0])]
        table = own[0] if len(own) == 1 else as_node(np.stack(own, 1))
        values[block.effect] = table.reshape(shape)
    return values
