"""Exchangeable residuals as a group's mean and its contrasts, which are independent.

In a group of n, the contrasts have the variance 1 - ρ, and √n times the mean 1 + (n - 1) ρ. So the
work is linear in the group's size, where that of its windows would be quadratic.
"""

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node
from posteriori.graph.structure import take


class GroupContrasts:
    """A diagonal whitening, with the members of a `Whitening`, for rows that have been `rotated`.

    The rows are sorted by their `groups`.
    """

    def __init__(self, groups: IntArray) -> None:
        _, self._starts, self._sizes = np.unique(groups, return_index=True, return_counts=True)
        self._distinct_sizes, kinds = np.unique(self._sizes, return_inverse=True)
        self.widths, self.firsts = np.ones(len(groups), int), np.zeros(len(groups), int)
        self.firsts[self._starts] = 1 + kinds
        self.diagonal = self.firsts

    def weights(self, coefficients: Node) -> Node:
        """One over the sd of a contrast, and then of the mean of each size of group."""
        multiples = np.append(-1, self._distinct_sizes - 1)
        return as_node(1 / np.sqrt(1 + multiples * take(coefficients, 0)))

    def times(self, weights: Node, z: Node) -> Node:
        """W z."""
        return take(weights, self.firsts) * z

    def rotated(self, table: FloatArray) -> FloatArray:
        """The rows after the Householder reflection that takes each group's mean to its first."""
        roots = np.sqrt(self._sizes)[:, None]
        sums = np.add.reduceat(table, self._starts) / roots
        shifts = (sums + table[self._starts]) / (roots + 1)
        reflected = table - np.repeat(shifts, self._sizes, axis=0)
        reflected[self._starts] = -sums
        return reflected
