"""How the labels of an axis follow an expression, so that `(2 * m.a)[county]` finds its county.

The graph does not look inside labels. It needs `labels.positions(key)`, equality and a name.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori.errors import ModelError
from posteriori.graph.node import Node, Shape


def labels_of(node: Node) -> tuple[Any, ...]:
    """The labels of each axis, with None for a positional one."""
    return node.labels or (None,) * node.ndim


def with_labels(node: Node, labels: Sequence[object]) -> Node:
    """The same expression with other labels."""
    if all(old is new for old, new in zip(labels_of(node), labels, strict=True)):
        return node
    kept = tuple(labels) if any(axis is not None for axis in labels) else None
    if node.op == "symbol":  # a symbol is known by its identity, so it cannot be copied
        return Node("reshape", (node,), node.shape, None, kept)
    return Node(node.op, node.args, node.shape, node.value, kept)


def merge_labels(args: Sequence[Node], shape: Shape) -> list[object]:
    """The labels of the result of broadcasting `args` to `shape`."""
    merged: list[Any] = [None] * len(shape)
    for arg in args:
        for axis, labels in enumerate(arg.labels or (), len(shape) - arg.ndim):
            if labels is None or len(labels) != shape[axis]:
                continue
            if merged[axis] is not None and merged[axis] != labels:
                raise ModelError(
                    f"One value per {merged[axis]} cannot be combined with one value per {labels}. "
                    "Index each by its own column first, as in m.a[county] + m.b[year]."
                )
            merged[axis] = labels
    return merged


def follow_labels(result: Node, source: Node, positions: np.ndarray) -> Node:
    """Label each axis of `result` that runs through a labelled axis of `source` in order.

    `positions` has the flat position in `source` of each element, or -1 for other elements.
    """
    followed = list(labels_of(result))
    inside = positions >= 0
    coordinates = np.unravel_index(np.maximum(positions, 0), source.shape)
    for coordinate, labels in zip(coordinates, labels_of(source), strict=True):
        for axis, steps in enumerate(np.indices(result.shape, sparse=True)):
            fits = labels is not None and followed[axis] is None and steps.size == len(labels)
            if fits and np.all(coordinate == steps, where=inside):
                followed[axis] = labels
                break
    return with_labels(result, followed)
