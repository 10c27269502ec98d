"""Arithmetic on small matrices that are written out entry by entry.

An entry is a number or an expression, and has one value or one for each group. Products that are
known to be zero are left out of the graph.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from posteriori.arrays import IntArray
from posteriori.graph import Node, Operand, as_node
from posteriori.graph.matrices import Entries, factor_entries
from posteriori.graph.structure import total


def add_up(terms: Iterable[Operand]) -> Operand:
    """The sum of the terms, which is 0 if there are none."""
    result: Operand = 0.0
    for term in terms:
        result = result + term
    return result


def sum_elements(x: Operand) -> Node:
    """The sum of all elements."""
    return total(as_node(x))


def dot(a: Iterable[Operand], b: Iterable[Operand]) -> Operand:
    """Σ a b."""
    pairs = zip(a, b, strict=True)
    return add_up(x * y for x, y in pairs if _may_be_nonzero(x) and _may_be_nonzero(y))


def _may_be_nonzero(entry: Operand) -> bool:
    return type(entry) is Node or bool(np.any(entry))


def cholesky_of_identity_plus(rows: Sequence[Sequence[Operand]], precision: Operand) -> Entries:
    """The Cholesky factor of I + precision B B', for the matrix B with these rows."""
    lower_triangle = [
        [dot(rows[i], rows[j]) * precision + float(i == j) for j in range(i + 1)]
        for i in range(len(rows))
    ]
    return factor_entries(lower_triangle)


def log_diagonal(cholesky: Entries) -> Operand:
    """log|L|, which is half the log determinant of L L'."""
    return add_up(np.log(row[-1]) for row in cholesky)


def symmetric_positions(order: int) -> IntArray:
    """For each entry of a symmetric matrix, its position in the upper triangle read by rows."""
    upper = np.triu_indices(order)
    positions = np.zeros((order, order), dtype=int)
    positions[upper] = positions.T[upper] = np.arange(len(upper[0]))
    return positions
