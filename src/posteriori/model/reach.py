"""Passing marks up a graph, to see which of them reach each element of an expression.

The range of the marks that reach an element is held as (highest, -lowest) along a last axis, so
that one maximum joins two ranges.
"""

from collections.abc import Mapping

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node
from posteriori.graph.primitives import PRIMITIVES

_EMPTY_RANGE = -np.inf


def ranges_of_marks(marks: IntArray) -> FloatArray:
    """The ranges of elements that each have one mark."""
    return np.stack([marks, -marks], axis=-1).astype(float)


def range_of(node: Node, ranges: Mapping[Node, FloatArray]) -> FloatArray | None:
    """The node's ranges, from those of its arguments that have any; None if no rule covers it."""
    marked = [ranges[arg] for arg in node.args if arg in ranges]
    if node.op in PRIMITIVES:
        return np.maximum.reduce(np.broadcast_arrays(*marked))
    if node.op == "take":
        return marked[0].reshape(-1, 2)[node.value]
    if node.op == "reshape":
        return marked[0].reshape(*node.shape, 2)
    if node.op == "sum":
        return marked[0].max(node.value)
    if node.op == "scatter":
        result = np.full((node.size, 2), _EMPTY_RANGE)
        for piece, positions in zip(node.args, node.value, strict=True):
            if piece in ranges:
                np.maximum.at(result, positions.ravel(), ranges[piece].reshape(-1, 2))
        return result.reshape(*node.shape, 2)
    if node.op == "matmul":
        (a, b), (a_is_transposed, b_is_transposed) = node.args, node.value
        rows = ranges[a].max(0 if a_is_transposed else 1)[:, None] if a in ranges else _EMPTY_RANGE
        columns = ranges[b].max(1 if b_is_transposed else 0) if b in ranges else _EMPTY_RANGE
        return np.maximum(rows, columns)
    return None
