"""Some elements of an expression, computed without the others."""

import numpy as np

from posteriori.graph import Node, constant
from posteriori.graph.matrices import product
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import positions_of, reshape, scatter, take, total
from posteriori.graph.traverse import rebuild

_DEEPEST = 200  # below this the whole array is computed, which bounds the recursion


def elements(node: Node, positions: np.ndarray) -> Node:
    """`take(node, positions)` for a vector of flat positions, moved as far inwards as it goes."""
    return Slicer().elements(node, positions, 0)


class Slicer:
    """Has a rule for each operation that need not compute all of its elements."""

    def __init__(self) -> None:
        self.known: dict[tuple[Node, bytes], Node] = {}

    def elements(self, node: Node, at: np.ndarray, depth: int) -> Node:
        key = (node, at.tobytes())
        if key not in self.known:
            self.known[key] = self._elements(node, at, depth + 1)
        return self.known[key]

    def stays_whole(self, node: Node, at: np.ndarray) -> bool:
        """Whether nothing is gained by looking inside the node."""
        return node.size <= len(at)

    def _elements(self, node: Node, at: np.ndarray, depth: int) -> Node:
        if node.op == "constant":
            return constant(node.value.flat[at])
        if self.stays_whole(node, at) or depth > _DEEPEST:
            return take(node, at)
        if node.op == "reshape":
            return self.elements(node.args[0], at, depth)
        if node.op == "take":
            return self.elements(node.args[0], node.value.flat[at], depth)
        if node.op in PRIMITIVES:
            args = [self._broadcast(arg, node, at, depth) for arg in node.args]
            found = rebuild(node, args)
            return found if found.shape else take(found, np.zeros(len(at), int))
        rule = getattr(self, f"_{node.op}", None)
        return rule(node, at, depth) if rule else take(node, at)

    def _broadcast(self, arg: Node, node: Node, at: np.ndarray, depth: int) -> Node:
        if arg.size == 1:
            return reshape(arg, ())
        if arg.size < node.size:
            at = np.broadcast_to(positions_of(arg.shape), node.shape).flat[at]
        return self.elements(arg, at, depth)

    def _sum(self, node: Node, at: np.ndarray, depth: int) -> Node:
        (x,) = node.args
        last = range(x.ndim - len(node.value), x.ndim)
        parts = np.moveaxis(positions_of(x.shape), node.value, last).reshape(node.size, -1)[at]
        return total(reshape(self.elements(x, parts.ravel(), depth), parts.shape), [1])

    def _scatter(self, node: Node, at: np.ndarray, depth: int) -> Node:
        wanted, back = np.unique(at, return_inverse=True)
        slots, pieces = np.full(node.size, -1), []
        slots[wanted] = np.arange(len(wanted))
        for piece, positions in zip(node.args, node.value, strict=True):
            targets = slots[positions.ravel()]
            if (own := np.flatnonzero(targets >= 0)).size:
                pieces.append((self.elements(piece, own, depth), targets[own]))
        return take(scatter(pieces, wanted.shape), back)

    def _matmul(self, node: Node, at: np.ndarray, depth: int) -> Node:
        (a, b), (flip_a, flip_b), width = node.args, node.value, node.shape[1]
        rows, back = np.unique(at // width, return_inverse=True)
        inner = np.arange(a.shape[not flip_a])
        places = (
            rows[:, None] + inner * a.shape[1] if flip_a else rows[:, None] * len(inner) + inner
        )
        left = reshape(self.elements(a, places.ravel(), depth), places.shape)
        return take(product(left, b, False, flip_b), back * width + at % width)
