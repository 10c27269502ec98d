"""A smooth function of a few numbers that outside code computes, as one operation of a graph.

A reduction uses it for a factor that no expression can give, such as a marginal likelihood from a
sparse factorisation or from quadrature.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph.node import Node, OperandLike, as_node
from posteriori.graph.structure import join, reshape, take
from posteriori.graph.traverse import substitute, topological

# Instructions in a value, up to which exact values of all proposals cost less than a surrogate.
# The scales that a reduction leaves take a surrogate several rounds, unless the groups are many.
CHEAP_VALUE = 40_000
# Of central differences. Outside code often stops an inner iteration near 1e-8, which is far above
# the rounding error that a smaller step would suit.
_RELATIVE_STEP = 1e-4
_LEAST_SIZE = 1e-2  # of an argument, for the purpose of its step


class ExternalFunction(ABC):
    """A function from k numbers to one, at many points at once.

    Any thread may call it, and a value must not depend on earlier calls. Checks ask for it very
    far out, where it gives -inf or NaN and never raises.
    """

    cost: int  # about the instructions for one value
    has_gradient: bool = False  # whether `values_and_gradients` does better than differences
    values_per_gradient: float = 3  # what it then costs
    overhead: int = 0  # the instructions of a call, however few its points
    lanes: int = 1  # points that cost no more together than one alone

    @abstractmethod
    def values(self, points: FloatArray) -> FloatArray:
        """The value at each row of an array shaped (n, k)."""

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The values, and their gradients shaped (n, k); by default from central differences."""
        count, size = points.shape
        steps = _RELATIVE_STEP * np.maximum(np.abs(points), _LEAST_SIZE)
        moves = np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        around = points[:, None] + steps[:, None] * moves
        values = self.values(around.reshape(-1, size)).reshape(count, -1)
        changes = values[:, 1:].reshape(count, 2, size) - values[:, :1, None]
        return values[:, 0], central_differences(changes, steps)

    def guess(self) -> FloatArray | None:
        """Arguments near the maximum, if any are known."""
        return None

    def tune(self, points: FloatArray) -> None:  # noqa: B027
        """Settle the accuracy, and so the `cost`, for arguments like these rows.

        It is called from one thread, once the mode is known and before any value is relied on.
        """

    def rough(self) -> "ExternalFunction | None":
        """A far cheaper function with the same shape in the large, as of a sample of the rows.

        Searches for modes use it, and no draw rests on it.
        """
        return None

    def for_curvature(self) -> "ExternalFunction":
        """The function for a first point and others a short step from it, to measure curvature.

        At the others it may follow its second-order expansion, if that costs less.
        """
        return self

    def on_threads(self, threads: int | None) -> "ExternalFunction | None":
        """The function with each point's work shared among threads; None to share out points."""
        return None


def central_differences(changes: FloatArray, steps: FloatArray) -> FloatArray:
    """Derivatives, from the changes over steps forwards and backwards on the last axis but one.

    Beside a wall, the other side alone is used.
    """
    is_usable = np.isfinite(changes)
    forward, backward = np.moveaxis(np.where(is_usable, changes, 0), -2, 0)
    return (forward - backward) / (np.maximum(is_usable.sum(-2), 1) * steps)


def external(function: ExternalFunction, arguments: Iterable[OperandLike]) -> Node:
    """The function's value at the arguments, which are flattened and joined to one vector."""
    parts = [as_node(argument) for argument in arguments]
    vector = join(np.concatenate, [reshape(part, (part.size,)) for part in parts])
    return reshape(Node("external", (vector,), (1,), function), ())


def externals_in(outputs: Sequence[Node]) -> list[Node]:
    """The nodes that call outside code. The `value` of each is its function."""
    return [node for node in topological(outputs) if node.op == "external"]


def with_gradients(output: Node) -> Node:
    """The same expression, in which each external node holds its gradient after its value."""
    for position in range(len(externals_in([output]))):
        node = externals_in([output])[position]
        both = Node("external", node.args, (1 + node.args[0].size,), node.value)
        (output,) = substitute([output], {node: take(both, [0])})
    return output


def called(node: Node, points: FloatArray) -> FloatArray:
    """The elements of an external node, for each row of arguments."""
    function: ExternalFunction = node.value
    points = np.ascontiguousarray(points, dtype=float)
    if node.size == 1:
        return function.values(points)[:, None]
    return np.column_stack(function.values_and_gradients(points))


def cost_of(node: Node) -> int:
    """About the instructions in one call of an external node."""
    function: ExternalFunction = node.value
    if node.size == 1:
        return function.cost
    values = function.values_per_gradient if function.has_gradient else 2 * node.args[0].size + 1
    return int(values * function.lanes * function.cost)
