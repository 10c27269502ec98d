"""Which rows of the data each element of an expression depends on."""

from collections.abc import Sequence

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node, Shape, topological
from posteriori.model.reach import range_of, ranges_of_marks
from posteriori.model.reuse.opaque import Ledger


class Reach:
    """For each element of some expressions, the range of the rows that it reads."""

    def __init__(self, outputs: Sequence[Node], ledger: Ledger) -> None:
        self._ledger = ledger
        self._of: dict[Node, FloatArray] = {}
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

    def _own_rows(self, shape: Shape, axis: int) -> FloatArray:
        rows = np.indices(shape, sparse=True)[axis]
        return np.broadcast_to(ranges_of_marks(rows), (*shape, 2))

    def _all_rows(self, shape: Shape) -> FloatArray:
        return np.broadcast_to([self._ledger.rows - 1.0, 0.0], (*shape, 2))

    def _of_data(self, node: Node) -> FloatArray:
        axis = self._ledger.axis_of_rows(node.shape)
        if axis is None or node in self._ledger.mixed:
            return self._all_rows(node.shape)
        return self._own_rows(node.shape, axis)

    def _follows_position(self, node: Node) -> bool:
        """Whether a constant was made from the number of rows, as np.arange(len(mu)) is."""
        if node.op != "constant" or self._ledger.rows not in node.shape:
            return False
        return bool(node.value.strides[node.shape.index(self._ledger.rows)])

    def _combined(self, node: Node) -> FloatArray:
        if node.op == "by_row":
            parts = (self._of[arg] for arg in node.args if arg in self._of)
            return np.maximum.reduce(np.broadcast_arrays(*parts))
        found = range_of(node, self._of)
        # A recurrence or a factorisation has no rule.
        return self._all_rows(node.shape) if found is None else found
