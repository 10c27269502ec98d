"""Gauss-Hermite rules for integrals against a standard normal density."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray

# The corners of a product rule that weigh less are left out.
_LEAST_WEIGHT = 1e-14
# Prior sds to either side that a lattice spans: 5 with 12 nodes, and 6 with 28
_LEAST_REACH = 3.0
_REACH_PER_ROOT = 0.57
_GREATEST_REACH = 9.0
# In log odds. Nodes that lie further apart give ripples, which a search would take for modes.
WIDEST_SPACING = 5.0
# Nodes of a lattice that are taken together, a power of 2. They fill half of the AVX registers.
NODES_PER_BLOCK = 4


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


def lattice(order: int, groups: int) -> Rules:
    """Evenly spaced nodes that all the groups share. A row has a node, and its plain weight.

    Both the error of the spacing and the mass beyond the ends fall as the order grows. Nodes
    without weight fill up the last block.
    """
    nodes = np.linspace(-_reach(order), _reach(order), order)
    weights = np.exp(-(nodes**2) / 2)
    table = np.column_stack([nodes, weights / weights.sum()])
    table = np.vstack([table, np.zeros((-order % NODES_PER_BLOCK, 2))])
    return Rules(table, np.zeros(groups, int), np.full(groups, order), len(table))


def spacing_of(order: int) -> float:
    """The distance between the nodes of a lattice, in prior sds."""
    return 2 * _reach(order) / (order - 1)


def _reach(order: int) -> float:
    return min(_LEAST_REACH + _REACH_PER_ROOT * math.sqrt(order), _GREATEST_REACH)


@cache
def _rule(order: int, dimensions: int) -> FloatArray:
    points, weights = np.polynomial.hermite_e.hermegauss(order)
    cells = np.indices((order,) * dimensions).reshape(dimensions, -1).T
    nodes, log_weights = points[cells], np.log(weights / weights.sum())[cells].sum(axis=1)
    table = np.column_stack([nodes, log_weights + (nodes**2).sum(axis=1) / 2])
    return table if dimensions == 1 else table[log_weights > np.log(_LEAST_WEIGHT)]
