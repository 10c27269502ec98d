"""Which rows of the data each element of an expression depends on."""

from collections.abc import Sequence

import numpy as np

from posteriori.arrays import IntArray
from posteriori.graph import Node, Shape, topological
from posteriori.graph.primitives import PRIMITIVES
from posteriori.model.reuse.opaque import Ledger

# The reach of an element that depends on no row. It is below that of any other.
_NONE = np.iinfo(np.int64).min


class Reach:
    """For each element of some expressions, the last row that it reads and minus the first.

    That pair is on a last axis, so the reach of any combination is the maximum over its parts.
    """

    def __init__(self, outputs: Sequence[Node], ledger: Ledger) -> None:
        self._ledger = ledger
        self._of: dict[Node, IntArray] = {}
        for node in topological(outputs):
            if node in ledger.data:
                self._of[node] = self._of_data(node)
            elif any(arg in self._of for arg in node.args):
                self._of[node] = np.broadcast_to(self._combined(node), (*node.shape, 2))
            elif self._follows_position(node):
                self._of[node] = self._all_rows(node.shape)

    def reads_rows(self, node: Node) -> bool:
        """Whether any element depends on a row, or on its position."""
        return node in self._of

    def is_by_row(self, node: Node, axis: int | None) -> bool:
        """Whether the elements at each place along this axis depend on that row alone."""
        if node not in self._of:
            return True
        if axis is None or node.shape[axis] != self._ledger.rows:
            return False
        return bool((self._of[node] <= self._own_rows(node.shape, axis)).all())

    def _own_rows(self, shape: Shape, axis: int) -> IntArray:
        rows = np.indices(shape, sparse=True)[axis]
        return np.broadcast_to(np.stack([rows, -rows], -1), (*shape, 2))

    def _all_rows(self, shape: Shape) -> IntArray:
        return np.broadcast_to([self._ledger.rows - 1, 0], (*shape, 2))

    def _of_data(self, node: Node) -> IntArray:
        axis = self._ledger.axis_of_rows(node.shape)
        if axis is None or node in self._ledger.mixed:
            return self._all_rows(node.shape)
        return self._own_rows(node.shape, axis)

    def _follows_position(self, node: Node) -> bool:
        """Whether a constant was made from the number of rows, as np.arange(len(mu)) is."""
        if node.op != "constant" or self._ledger.rows not in node.shape:
            return False
        return bool(node.value.strides[node.shape.index(self._ledger.rows)])

    def _combined(self, node: Node) -> IntArray:
        parts = [
            self._of[arg] if arg in self._of else np.broadcast_to(_NONE, (*arg.shape, 2))
            for arg in node.args
        ]
        if node.op in PRIMITIVES or node.op == "by_row":
            return np.max(np.broadcast_arrays(*parts), axis=0)
        if node.op == "reshape":
            return parts[0].reshape(*node.shape, 2)
        if node.op == "take":
            return parts[0].reshape(-1, 2)[node.value]
        if node.op == "sum":
            return parts[0].max(axis=node.value)
        if node.op == "matmul":
            flip_left, flip_right = node.value
            left, right = parts[0].max(axis=int(not flip_left)), parts[1].max(axis=int(flip_right))
            return np.maximum(left[:, None], right)
        if node.op == "scatter":
            reach = np.full((node.size, 2), _NONE)
            for part, positions in zip(parts, node.value, strict=True):
                np.maximum.at(reach, positions.ravel(), part.reshape(-1, 2))
            return reach.reshape(*node.shape, 2)
        return self._all_rows(node.shape)  # a recurrence or a factorisation
