"""Which elements of an array each element of an expression depends on.

Some nodes have a mark on each element. The range of the marks that reach an element is passed up
the graph as (highest, -lowest) along a last axis, so that one maximum joins two ranges.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, topological
from posteriori.graph.primitives import PRIMITIVES

NOTHING = -1
SEVERAL = -2
_EMPTY_RANGE = -np.inf


def owners(outputs: Sequence[Node], marks: Mapping[Node, IntArray]) -> list[IntArray]:
    """For each element of each output, the one mark that it depends on, `NOTHING` or `SEVERAL`.

    `marks` gives a whole number from 0 up to each element of some nodes.
    """
    ranges: dict[Node, FloatArray] = {}
    for node in topological(outputs):
        if node in marks:
            ranges[node] = np.stack([marks[node], -marks[node]], axis=-1).astype(float)
        elif any(arg in ranges for arg in node.args):
            ranges[node] = np.broadcast_to(_range_of(node, ranges), (*node.shape, 2))

    def owner(node: Node) -> IntArray:
        if node not in ranges:
            return np.full(node.shape, NOTHING)
        highest, lowest = ranges[node][..., 0], -ranges[node][..., 1]
        none_or_several = np.where(highest < 0, NOTHING, SEVERAL)
        return np.where(highest == lowest, highest, none_or_several).astype(int)

    return [owner(node) for node in outputs]


def _range_of(node: Node, ranges: Mapping[Node, FloatArray]) -> FloatArray:
    """The node's ranges, from those of the arguments that have any."""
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
    # Of any other operation, each element may depend on all its arguments' elements.
    return np.max([of_arg.reshape(-1, 2).max(0) for of_arg in marked], axis=0)
