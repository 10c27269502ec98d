"""Gauss-Hermite rules for integrals against a standard normal density."""

from functools import cache
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray

# The corners of a product rule that weigh less are left out.
_LEAST_WEIGHT = 1e-14


class Rules(NamedTuple):
    """Group g has `sizes[g]` nodes, which are rows of the `table` from `starts[g]` on.

    A row has a node's coordinates x, and then log(weight) + |x|² / 2. With those,
    ∫ f(x) dx / √(2π)ᵈ ≈ Σ exp(last column) f(x).
    """

    table: FloatArray
    starts: IntArray
    sizes: IntArray
    most_nodes: int

    @property
    def dimensions(self) -> int:
        """The number of effects in a group."""
        return self.table.shape[1] - 1

    def of_groups(self, groups: IntArray) -> "Rules":
        """The rules of some of the groups."""
        return self._replace(starts=self.starts[groups], sizes=self.sizes[groups])


def rules_of(orders: IntArray, dimensions: int) -> Rules:
    """For each group, the product rule with `orders[g]` nodes along each axis."""
    is_used = np.bincount(orders) > 0
    tables = [_rule(order, dimensions) for order in np.flatnonzero(is_used).tolist()]
    sizes = np.array([len(table) for table in tables])
    which = (np.cumsum(is_used) - 1)[orders]
    return Rules(np.vstack(tables), (np.cumsum(sizes) - sizes)[which], sizes[which], sizes.max())


@cache
def _rule(order: int, dimensions: int) -> FloatArray:
    points, weights = np.polynomial.hermite_e.hermegauss(order)
    cells = np.indices((order,) * dimensions).reshape(dimensions, -1).T
    nodes, log_weights = points[cells], np.log(weights / weights.sum())[cells].sum(axis=1)
    table = np.column_stack([nodes, log_weights + (nodes**2).sum(axis=1) / 2])
    return table if dimensions == 1 else table[log_weights > np.log(_LEAST_WEIGHT)]
