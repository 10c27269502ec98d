"""`node[key]`: by position, by label, or by an index that is itself an expression."""

from typing import Any, TypeAlias, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from posteriori.errors import ModelError
from posteriori.graph.labels import labels_of, with_labels
from posteriori.graph.node import Node, Tensor
from posteriori.graph.structure import positions_of, rearrange, take

# An index that is an expression compares with every position, so its axis must be short.
LONGEST_CHOICE = 100

Position: TypeAlias = int | np.integer | slice | np.ndarray


@overload
def at(x: Node, position: Position, axis: int = 0) -> Node: ...
@overload
def at(x: np.ndarray, position: Position, axis: int = 0) -> np.ndarray: ...
def at(x: Tensor, position: Position, axis: int = 0) -> Tensor:
    """`x` at a position or slice of one axis, whatever its labels. Also serves plain arrays."""
    key = (slice(None),) * normalize_axis_index(axis, np.ndim(x)) + (position,)
    return rearrange(lambda positions: positions[key], x) if type(x) is Node else x[key]


def index(x: Node, key: Any) -> Node:
    """`x[key]`, as in NumPy, except that a labelled axis is indexed by label."""
    parts = list(key) if isinstance(key, tuple) else [key]
    widths = [_axes_used(part) for part in parts]
    if sum(widths) > x.ndim:
        raise ModelError(
            f"An expression of shape {x.shape} has fewer axes than the {sum(widths)} indexed. To "
            "get one unknown per group, declare it with .per(column)."
        )
    axis = 0
    for slot, (part, width) in enumerate(zip(parts, widths, strict=True)):
        if type(part) is Node and part.op != "constant":
            return _choose(x, parts, slot, axis)
        if part is Ellipsis:
            axis += x.ndim - sum(widths)
        elif part is not None:
            parts[slot] = _positions(part, labels_of(x)[axis], x.shape[axis])
            axis += width
    key = tuple(parts)
    try:
        if not any(isinstance(part, np.ndarray) and part.ndim for part in parts):
            return rearrange(lambda positions: positions[key], x)
        picked = take(x, positions_of(x.shape)[key])
        return with_labels(picked, [None] * picked.ndim)
    except IndexError as error:
        raise ModelError(
            f"Cannot index an expression of shape {x.shape}: {error}. Positions count from 0; to "
            "index by a column's own values, declare the unknown with .per(column)."
        ) from None


def _axes_used(part: object) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype == bool and part.ndim else 1


def _positions(part: Any, labels: Any, length: int) -> slice | np.ndarray:
    if isinstance(part, slice):
        return part
    if type(part) is Node:
        part = part.value
    if labels is None and hasattr(part, "labels_for"):
        labels = part.labels_for(length)  # a data column that has served as a group
    if labels is not None:
        return labels.positions(part)
    positions = np.asarray(part)
    if positions.dtype.kind == "f" and np.all(positions == np.floor(positions)):
        return positions.astype(int)
    return positions


def _choose(x: Node, parts: list[Any], slot: int, axis: int) -> Node:
    """Select by an index that is known only at evaluation; NaN where it names no element."""
    if x.shape[axis] > LONGEST_CHOICE:
        raise ModelError(
            f"An index that is an unknown, or a step's value in po.scan, can choose among at most "
            f"{LONGEST_CHOICE} elements, not {x.shape[axis]}. Index by data outside the step, and "
            "pass the result to po.scan as a sequence."
        )
    chooser, labels = parts[slot], labels_of(x)[axis]
    if chooser.shape and len(parts) > 1:
        raise ModelError(
            "An array of unknown indices must be the only index. Select the other axes first, as "
            "in table[:, 0][state]."
        )
    if labels is None:
        chooser = np.where(chooser < 0, chooser + x.shape[axis], chooser)
    if chooser.shape:
        chooser = chooser.reshape(chooser.shape + (1,) * (x.ndim - 1))
    result: Any = np.nan
    for choice in range(x.shape[axis]) if labels is None else labels:
        option: Any = index(x, (*parts[:slot], choice, *parts[slot + 1 :]))
        result = np.where(chooser == choice, option, result)
    return result
