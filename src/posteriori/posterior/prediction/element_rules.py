"""For each operation of a graph, how to compute some elements of its result.

Positions are flat, and values are shaped as their positions and then an axis of draws or 1.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.diagnostics.loops import FUNCTIONS, elementwise
from posteriori.graph import Node, Shape
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.special import logsumexp

# A smaller sum of exponentials is near underflow, and has lost digits.
_SMALLEST_SUM = 1e-280


class Rule(NamedTuple):
    """The positions that are needed of each input, and the function of their values.

    If it `takes_out`, the function can write its result into an array given as `out=`.
    """

    needs: list[IntArray]
    combine: Callable[..., object]
    takes_out: bool = False


def can_split(node: Node) -> bool:
    """Whether `rule_for` has a rule for the node."""
    if node.op == "matmul":
        is_transposed = any(node.value)
        return node.args[0].op == "constant" and not is_transposed
    if node.op == "scatter":  # each piece must not overlap itself
        return all(np.bincount(places.ravel()).max() <= 1 for places in node.value)
    return node.op in PRIMITIVES or node.op in ("take", "reshape", "sum")


def rule_for(
    node: Node,
    operand: Node,
    positions: IntArray,
    whole: Mapping[Node, FloatArray],
    sources: Mapping[Node, list[IntArray]],
) -> Rule:
    """The rule for some positions of a node, whose first input is `operand`.

    `whole` has the values that are at hand, and `sources` the `scatter_sources` of each scatter.
    """
    if operand is not node.args[0]:  # it is the `logsumexp_operand`
        width = operand.shape[-1]
        return Rule([positions[:, None] * width + np.arange(width)], _logsumexp)
    if node.op in PRIMITIVES:
        return _elementwise_rule(node, positions)
    if node.op == "take":
        return Rule([node.value.flat[positions]], np.asarray)
    if node.op == "reshape":
        return Rule([positions], np.asarray)
    if node.op == "sum":
        return _sum_rule(operand.shape, node.value, positions)
    if node.op == "matmul":
        return _product_rule(node.args[1].shape, whole.get(node.args[1]), positions)
    return _scatter_rule(sources[node], positions)


def _elementwise_rule(node: Node, positions: IntArray) -> Rule:
    needs = [broadcast_from(arg.shape, node.shape, positions) for arg in node.args]
    if node.op in FUNCTIONS:  # compiled, and quicker than NumPy's
        return Rule(needs, partial(elementwise, node.op), takes_out=True)
    if node.op == "where":
        return Rule(needs, _where)
    function = PRIMITIVES[node.op].meaning
    return Rule(needs, function, takes_out=isinstance(function, np.ufunc))


def _sum_rule(shape: Shape, axes: Sequence[int], positions: IntArray) -> Rule:
    kept = [1 if axis in axes else length for axis, length in enumerate(shape)]
    summed = [length if axis in axes else 1 for axis, length in enumerate(shape)]
    starts = np.ravel_multi_index(np.unravel_index(positions, kept), shape)
    offsets = np.ravel_multi_index(tuple(np.indices(summed)), shape).ravel()
    return Rule([starts[:, None] + offsets], lambda terms: terms.sum(1))


def _product_rule(right_shape: Shape, right_whole: FloatArray | None, positions: IntArray) -> Rule:
    """Rows of a constant matrix meet all draws of the right factor in one product."""
    inner, width = right_shape
    rows, row_of_position = positions, np.arange(len(positions))
    if width > 1:
        rows, row_of_position = np.unique(positions // width, return_inverse=True)
    picked = row_of_position * width + positions % width
    picks_all_in_order = np.array_equal(picked, np.arange(len(rows) * width))

    def product(left: FloatArray, right: FloatArray) -> FloatArray:
        if right_whole is not None:
            right = right_whole
        result = (left[..., 0] @ right.reshape(inner, -1)).reshape(-1, right.shape[-1])
        return result if picks_all_in_order else result[picked]

    of_left = rows[:, None] * inner + np.arange(inner)
    of_right = np.arange(inner * width if right_whole is None else 0)
    return Rule([of_left, of_right], product)


def _scatter_rule(all_sources: Sequence[IntArray], positions: IntArray) -> Rule:
    sources = [source[positions] for source in all_sources]
    pieces_tile = (np.count_nonzero(np.array(sources) >= 0, axis=0) == 1).all()

    def scattered(*pieces: FloatArray) -> FloatArray:
        shape = (len(positions), max(piece.shape[-1] for piece in pieces))
        result = np.empty(shape) if pieces_tile else np.zeros(shape)
        for source, piece in zip(sources, pieces, strict=True):
            covered = source >= 0
            result[covered] = piece if pieces_tile else result[covered] + piece
        return result

    return Rule([source[source >= 0] for source in sources], scattered)


def scatter_sources(scatter: Node) -> list[IntArray]:
    """For each piece, the element of it that goes to each position; -1 where none does."""
    sources: list[IntArray] = []
    for piece, places in zip(scatter.args, scatter.value, strict=True):
        source = np.full(scatter.size, -1)
        source[places.ravel()] = np.arange(places.size) % piece.size
        sources.append(source)
    return sources


def logsumexp_operand(node: Node) -> Node | None:
    """x, if the node is log Σ exp(x − c) + c along x's last axis. c takes many steps to find."""
    inner = node
    for op in ("add", "log", "reshape", "sum", "exp"):
        is_other_sum = op == "sum" and inner.op == "sum" and inner.value != (node.ndim - 1,)
        if inner.op != op or is_other_sum:
            return None
        inner = inner.args[0]
    if inner.op != "subtract":
        return None
    x, shift = inner.args
    keeps_axis = node.shape == shift.shape == (*x.shape[:-1], 1)
    return x if shift is node.args[1] and keeps_axis else None


def broadcast_from(small: Shape, large: Shape, positions: IntArray) -> IntArray:
    """The positions in a `small` array that broadcasting takes to those in a `large` one."""
    if small == large:
        return positions
    if all(length == 1 for length in small):
        return np.zeros(1, int)
    index = np.unravel_index(positions, large)[len(large) - len(small) :]
    return np.ravel_multi_index(index, small, mode="clip")


@np.errstate(over="ignore")
def _logsumexp(x: FloatArray) -> FloatArray:
    """Without a shift where none is needed."""
    total = elementwise("exp", x).sum(1)
    if not _SMALLEST_SUM < total.min() <= total.max() < np.inf:
        return logsumexp(x, 1)
    return elementwise("log", total, total)


def _where(condition: FloatArray, if_true: FloatArray, if_false: FloatArray) -> FloatArray:
    """A condition on the data picks whole rows, which is quicker than element by element."""
    if condition.shape != (len(if_true), 1) or if_true.shape != if_false.shape:
        return np.where(condition, if_true, if_false)
    result, rows = if_false.copy(), np.flatnonzero(condition)
    result[rows] = if_true[rows]
    return result
