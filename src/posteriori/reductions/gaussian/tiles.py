"""The Cholesky factor of a large matrix, worked out in square tiles.

The gradient of one whole factor takes twelve times the products of its value; that of tiles, two.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from posteriori.graph import as_node, cholesky, solve_triangular
from posteriori.graph.matrices import product

# A matrix as its strips of rows, from the top. Strips at the top that are zero may be None.
Strips = Sequence[Any]


class Tiled:
    """L, with L L' the symmetric matrix that has `tile(i, j)` on and above its diagonal."""

    def __init__(self, tile: Callable[[int, int], Any], count: int) -> None:
        self.lows: list[Any] = []
        self.columns: list[list[Any]] = []  # of L', above the diagonal
        for j in range(count):
            above = self.solve([tile(i, j) for i in range(j)])
            self.lows.append(cholesky(as_node(tile(j, j) - inner(above, above))))
            self.columns.append(above)
        self.log_determinant = sum(np.sum(np.log(np.diagonal(each))) for each in self.lows)

    def solve(self, strips: Strips) -> list[Any]:
        """L⁻¹ times a matrix."""
        solved: list[Any] = []
        for low, column, strip in zip(self.lows, self.columns, strips, strict=True):
            if strip is not None:
                strip = solve_triangular(low, as_node(strip - inner(column, solved)))
            solved.append(strip)
        return solved

    def solve_transposed(self, strips: Strips) -> list[Any]:
        """L'⁻¹ times a matrix."""
        left = list(strips)
        for j in reversed(range(len(left))):
            left[j] = solve_triangular(self.lows[j], as_node(left[j]), transposed=True)
            for i, tile in enumerate(self.columns[j]):
                left[i] = left[i] - tile @ left[j]
        return left


def inner(a: Strips, b: Strips) -> Any:
    """A' B."""
    pairs = [(x, y) for x, y in zip(a, b, strict=True) if x is not None and y is not None]
    return sum((product(as_node(x), as_node(y), True) for x, y in pairs), 0.0)
