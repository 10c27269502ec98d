"""Which elements of an array each element of an expression depends on."""

from collections.abc import Mapping, Sequence

import numpy as np

from posteriori.graph import Node, topological
from posteriori.graph.primitives import PRIMITIVES

NOTHING, SEVERAL = -1, -2
# A reach is the highest mark and minus the lowest, along a last axis, so that one maximum serves.
_EMPTY = -np.inf


def owners(outputs: Sequence[Node], marks: Mapping[Node, np.ndarray]) -> list[np.ndarray]:
    """For each element of each output, the one mark that it depends on, `NOTHING` or `SEVERAL`.

    `marks` gives a whole number from 0 up to each element of some nodes.
    """
    reach: dict[Node, np.ndarray] = {}
    for node in topological(outputs):
        if node in marks:
            reach[node] = np.stack([marks[node], -marks[node]], axis=-1).astype(float)
        elif any(arg in reach for arg in node.args):
            found = _reach(node, [reach.get(arg) for arg in node.args])
            reach[node] = np.broadcast_to(found, (*node.shape, 2))

    def owner(node: Node) -> np.ndarray:
        if node not in reach:
            return np.full(node.shape, NOTHING)
        high, low = reach[node][..., 0], -reach[node][..., 1]
        return np.where(high == low, high, np.where(high < 0, NOTHING, SEVERAL)).astype(int)

    return [owner(node) for node in outputs]


def _reach(node: Node, args: list) -> np.ndarray:
    given = [each for each in args if each is not None]
    if node.op in PRIMITIVES:
        return np.maximum.reduce(np.broadcast_arrays(*given))
    if node.op == "take":
        return args[0].reshape(-1, 2)[node.value]
    if node.op == "reshape":
        return args[0].reshape(*node.shape, 2)
    if node.op == "sum":
        return args[0].max(node.value)
    if node.op == "scatter":
        result = np.full((node.size, 2), _EMPTY)
        for piece, positions in zip(args, node.value, strict=True):
            if piece is not None:
                np.maximum.at(result, positions.ravel(), piece.reshape(-1, 2))
        return result.reshape(*node.shape, 2)
    if node.op == "matmul":
        (a, b), (flip_a, flip_b) = args, node.value
        rows = _EMPTY if a is None else a.max(0 if flip_a else 1)[:, None]
        return np.maximum(rows, _EMPTY if b is None else b.max(1 if flip_b else 0))
    return np.max([each.reshape(-1, 2).max(0) for each in given], axis=0)
