"""The Cholesky factor of a large matrix, worked out in square tiles.

The gradient of one whole factor takes twelve times the products of its value; that of tiles, two.
"""

from collections.abc import Callable, Sequence

import numpy as np

from posteriori.graph import Node, Operand, as_node, cholesky, solve_triangular
from posteriori.graph.matrices import product
from posteriori.reductions.gaussian.entries import add_up


class TiledCholesky:
    """L, with L L' the symmetric matrix that has `tile(i, j)` on and above its diagonal.

    A matrix that it solves for is given as its strips of rows, one per tile, from the top.
    """

    def __init__(self, tile: Callable[[int, int], Operand], count: int) -> None:
        self.diagonal: list[Node] = []
        # For each column of tiles of L', those above the diagonal
        self.above: list[list[Node]] = []
        for j in range(count):
            above = self.solve([tile(i, j) for i in range(j)])
            self.diagonal.append(cholesky(as_node(tile(j, j) - inner(above, above))))
            self.above.append(above)
        self.log_determinant = add_up(np.sum(np.log(np.diagonal(part))) for part in self.diagonal)

    def solve(self, strips: Sequence[Operand]) -> list[Node]:
        """L⁻¹ times a matrix. Strips of zeros at its top may be left out, as in the result."""
        first = len(self.diagonal) - len(strips)
        solved: list[Node] = []
        for j, strip in enumerate(strips, first):
            remainder = as_node(strip - inner(self.above[j], solved))
            solved.append(solve_triangular(self.diagonal[j], remainder))
        return solved

    def solve_transposed(self, strips: Sequence[Operand]) -> list[Node]:
        """L'⁻¹ times a matrix."""
        solved = [as_node(strip) for strip in strips]
        for j in reversed(range(len(solved))):
            solved[j] = solve_triangular(self.diagonal[j], solved[j], transposed=True)
            for i, tile in enumerate(self.above[j]):
                solved[i] = solved[i] - tile @ solved[j]
        return solved


def inner(a: Sequence[Node], b: Sequence[Node]) -> Operand:
    """A' B, from their strips. Those that one has left out at the top are zero."""
    count = min(len(a), len(b))
    pairs = zip(a[len(a) - count :], b[len(b) - count :], strict=True)
    return add_up(product(x, y, flip_a=True) for x, y in pairs)
