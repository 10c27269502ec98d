"""Which elements of an array each element of an expression depends on."""

from collections.abc import Mapping, Sequence

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, topological
from posteriori.model.reach import range_of, ranges_of_marks

NOTHING = -1
SEVERAL = -2


def owners(outputs: Sequence[Node], marks: Mapping[Node, IntArray]) -> list[IntArray]:
    """For each element of each output, the one mark that it depends on, `NOTHING` or `SEVERAL`.

    `marks` gives a whole number from 0 up to each element of some nodes.
    """
    ranges: dict[Node, FloatArray] = {}
    for node in topological(outputs):
        if node in marks:
            ranges[node] = ranges_of_marks(marks[node])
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
    if (found := range_of(node, ranges)) is not None:
        return found
    # Of any other operation, each element may depend on all its arguments' elements.
    return np.max([ranges[arg].reshape(-1, 2).max(0) for arg in node.args if arg in ranges], axis=0)
