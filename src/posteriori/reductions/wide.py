"""Many Gaussian effects whose columns span few directions, as the sines of a Gaussian process do.

With columns U B, where U has r orthonormal ones, the rows see only the r values u = B (sds * z).
Integrating out z then takes a factor of order r, however many effects there are.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori.graph import Node, as_node, cholesky, solve_triangular, symbol
from posteriori.graph.matrices import product
from posteriori.reductions.blocks import Block, Scaling
from posteriori.reductions.effects import Effect
from posteriori.reductions.squares import Squares

_NEGLIGIBLE = 1e-10  # a singular value, for columns of length 1
_ROUNDING = 1e-13


class Wide:
    """Blocks with independent elements, and the `columns` of U that stand for theirs."""

    def __init__(self, blocks: Sequence[Block], squares: Squares) -> None:
        count, q, size = squares.crossed.shape
        table = np.concatenate([squares.crossed.reshape(-1, size), squares.shared])
        lengths = np.linalg.norm(table, axis=0)
        left, values, right = np.linalg.svd(table / np.where(lengths, lengths, 1), False)
        self.rank = rank = max(int(np.sum(values > _NEGLIGIBLE)), 1)
        self.mixing = values[:rank, None] * right[:rank] * lengths
        crossed, shared = np.split(left[:, :rank], [count * q])
        self.columns = crossed.reshape(count, q, rank), shared
        self.blocks, self.sds = blocks, Scaling(0, blocks).factor
        self.noise = symbol("z", (rank,))

    def beside(self, squares: Squares) -> Squares:
        """The squares with the columns of U after their own."""
        pairs = zip(squares[1:], self.columns, strict=True)
        return Squares(squares.own, *(np.concatenate(each, axis=-1) for each in pairs))

    def eliminate(self, gram: Any, precision: Any) -> tuple[Any, Any]:
        """The Gram matrix of the other columns, and the change in the log marginal likelihood.

        As r rows, the squares in u are |C x + A (sds * z)|², and K = I + A sds² A' / noise².
        """
        own, rest, identity = slice(-self.rank, None), slice(-self.rank), np.eye(self.rank)
        root = cholesky(gram[own, own] * (1 + _ROUNDING * identity))
        self.a, self.c = as_node(root.T @ self.mixing), solve_triangular(root, gram[own, rest])
        self.precision, self.pull = precision, self.sds * precision
        spread = product(as_node(self.a * (self.sds * self.pull)), self.a, False, True)
        # Both margins outweigh rounding, which would leave no factor, or squares below zero.
        self.low = cholesky(spread * (1 + 0.1 * _ROUNDING * identity) + identity)
        white = solve_triangular(self.low, self.c)
        unseen = gram[rest, rest] - (1 - _ROUNDING) * (self.c.T @ self.c)
        return unseen + white.T @ white, -np.sum(np.log(np.diagonal(self.low)))

    def draw(self, normals: dict[Effect, Node], x: Any) -> tuple[dict[Effect, Any], Any]:
        """Each effect's z given the other columns' values, by correcting a prior draw; and u."""
        z: Any = np.concatenate([normals[each.effect].reshape(-1) for each in self.blocks])
        miss = self.c @ x + self.a @ (self.sds * z) + self.noise / np.sqrt(self.precision)
        solved = solve_triangular(self.low, solve_triangular(self.low, miss), transposed=True)
        z = z - self.pull * (solved @ self.a)
        found, start = {}, 0
        for effect in (each.effect for each in self.blocks):
            found[effect] = z[start : (start := start + effect.size)].reshape(
                effect.deviation.shape
            )
        return found, self.mixing @ (self.sds * z)
