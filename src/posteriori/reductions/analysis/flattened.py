"""Expressions with one value per row, where a scalar stands for the same value in every row."""

import math

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, Operand, Shape, as_node
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import broadcast_to, reshape, scatter, take, total


def flat(x: Operand, shape: Shape) -> Node:
    """The expression, broadcast to `shape` and flattened; a single number stays a scalar."""
    node = as_node(x)
    if node.size == 1:
        return reshape(node, ())
    return with_labels(reshape(broadcast_to(node, shape), (math.prod(shape),)), [None])


def picked(x: Operand, positions: IntArray) -> Node:
    """The rows at these positions."""
    node = as_node(x)
    return take(node, positions) if node.ndim else node


def where_counted(x: Operand, weights: FloatArray | None, otherwise: float = 0.0) -> Node:
    """The expression, with `otherwise` in the rows of weight 0, where it may be NaN."""
    if weights is None or weights.all():
        return as_node(x)
    return as_node(np.where(weights.ravel() != 0, x, otherwise))


def is_zero(x: Operand) -> bool:
    """Whether the value is known to be zero."""
    node = as_node(x)
    return node.op == "constant" and not node.value.any()


def group_totals(x: Operand, groups: IntArray, count: int) -> Node:
    """The sum over the rows of each of `count` groups; a scalar if all groups have the same."""
    node = as_node(x)
    if node.ndim:
        return total(node) if count == 1 else scatter([(node, groups)], (count,))
    sizes = np.bincount(groups, minlength=count).astype(float)
    return node * (sizes if np.ptp(sizes) else sizes[0])
