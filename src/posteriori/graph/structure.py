"""The four operations that move elements about: `take`, `scatter`, `reshape` and `total`.

Every slice, transpose, stack or repeat is one of these with positions that NumPy works out.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from posteriori.graph.labels import follow_labels, labels_of, with_labels
from posteriori.graph.node import Node, OperandLike, Shape, as_node, constant


def positions_of(shape: Shape) -> np.ndarray:
    """An array of that shape that holds each element's flat position."""
    return np.arange(math.prod(shape)).reshape(shape)


def run_start(positions: np.ndarray) -> int | None:
    """The first position if they count up from there by one, else None."""
    if positions.size == 0:
        return 0
    first, last = int(positions.flat[0]), int(positions.flat[-1])
    if last - first != positions.size - 1:
        return None
    if positions.size > 2 and (positions.ravel() != np.arange(first, last + 1)).any():
        return None
    return first


def reshape(x: Node, shape: Shape) -> Node:
    """The same elements in the same order, under another shape."""
    if x.shape == shape:
        return x
    if x.op == "constant":
        return constant(x.value.reshape(shape))
    if x.op == "reshape":
        return reshape(x.args[0], shape)
    return Node("reshape", (x,), shape)


def take(x: Node, positions: ArrayLike) -> Node:
    """The elements of `x` at known flat positions, in the shape of `positions`."""
    positions = np.asarray(positions)
    if x.op == "constant":
        return constant(x.value.take(positions))
    if positions.size == 0:
        return constant(np.zeros(positions.shape))
    if x.op == "take":
        return take(x.args[0], x.value.take(positions))
    if x.op == "reshape":
        return take(x.args[0], positions)
    if positions.size == x.size and run_start(positions) == 0:
        return reshape(x, positions.shape)
    return Node("take", (x,), positions.shape, positions)


def scatter(pieces: Sequence[tuple[Node, np.ndarray]], shape: Shape) -> Node:
    """Zeros of that shape, to which each piece is added at its flat positions."""
    pieces = [(x, positions) for x, positions in pieces if positions.size]
    size = math.prod(shape)
    if len(pieces) == 1 and pieces[0][0].size == size and run_start(pieces[0][1]) == 0:
        return reshape(pieces[0][0], shape)
    if all(x.op == "constant" for x, _ in pieces):
        sums = (np.bincount(at.ravel(), x.value.ravel(), size) for x, at in pieces)
        return constant(sum(sums, np.zeros(size)).reshape(shape))
    args, positions = zip(*pieces, strict=True)
    return Node("scatter", args, shape, positions)


def total(x: Node, axes: Sequence[int] | None = None) -> Node:
    """The sum over some axes, by default over all."""
    axes = tuple(range(x.ndim)) if axes is None else tuple(sorted(axes))
    if not axes:
        return x
    if x.op == "constant":
        with np.errstate(all="ignore"):
            return constant(x.value.sum(axes))
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = tuple(x.shape[axis] for axis in kept)
    if x.size == 0:
        return constant(np.zeros(shape))
    result = Node("sum", (x,), shape, axes)
    return with_labels(result, [labels_of(x)[axis] for axis in kept]) if x.labels else result


def broadcast_to(x: Node, shape: Shape) -> Node:
    """`x` repeated as NumPy's broadcasting would."""
    if x.op == "constant":
        return constant(np.broadcast_to(x.value, shape))
    return x if x.shape == shape else rearrange(lambda at: np.broadcast_to(at, shape), x)


def rearrange(function: Callable[[np.ndarray], ArrayLike], x: OperandLike) -> Node:
    """Apply a NumPy function that only selects, repeats or reorders elements."""
    x = as_node(x)
    positions = np.asarray(function(positions_of(x.shape)))
    result = take(x, positions)
    return follow_labels(result, x, positions) if x.labels else result


def join(function: Callable[[list[np.ndarray]], np.ndarray], parts: Iterable[OperandLike]) -> Node:
    """Apply a NumPy function that lays several arrays side by side, each element once."""
    nodes = [as_node(part) for part in parts]
    starts = np.cumsum([0] + [node.size for node in nodes])
    sources = [start + positions_of(x.shape) for x, start in zip(nodes, starts, strict=False)]
    layout = function(sources)
    targets = np.empty(layout.size, dtype=int)
    targets[layout.ravel()] = np.arange(layout.size)
    pieces = [(x, np.asarray(targets[at])) for x, at in zip(nodes, sources, strict=True)]
    result = scatter(pieces, layout.shape)
    for x, start in zip(nodes, starts, strict=False):
        if x.labels:
            own = (layout >= start) & (layout < start + x.size)
            result = follow_labels(result, x, np.where(own, layout - start, -1))
    return result
