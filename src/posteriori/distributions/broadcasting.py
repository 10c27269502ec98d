"""Broadcasting and selecting the rows of a parameter, whether it is an array or a node."""

from typing import Any, overload

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node, Operand, Shape, Tensor
from posteriori.graph.structure import positions_of, take


@overload
def expand(value: Node, shape: Shape) -> Node: ...
@overload
def expand(value: np.ndarray | float, shape: Shape) -> FloatArray: ...
def expand(value: Operand, shape: Shape) -> Tensor:
    """An array or node, broadcast with that shape."""
    own = np.shape(value)
    if own != shape and (shape := np.broadcast_shapes(own, shape)) != own:
        return np.broadcast_to(value, shape)
    return plain(value)


@overload
def chosen_rows(x: Node, chosen: np.ndarray, event_ndim: int = 0) -> Node: ...
@overload
def chosen_rows(x: np.ndarray | float, chosen: np.ndarray, event_ndim: int = 0) -> FloatArray: ...
def chosen_rows(x: Operand, chosen: np.ndarray, event_ndim: int = 0) -> Tensor:
    """The elements of an array or node that a mask picks, once it is broadcast with the mask."""
    event = np.shape(x)[np.ndim(x) - event_ndim :]
    if type(x) is Node:
        return (
            x
            if x.shape == event
            else take(x, chosen_rows(positions_of(x.shape), chosen, event_ndim))
        )
    return np.broadcast_to(x, chosen.shape + event)[chosen]


@overload
def plain(value: Node) -> Node: ...
@overload
def plain(value: np.ndarray | float) -> FloatArray: ...
def plain(value: Any) -> Tensor:
    """A result as users expect it: a NumPy scalar in place of an array without axes."""
    return value[()] if type(value) is np.ndarray else value


def as_numbers(value: Operand) -> FloatArray:
    """Like `plain`, for a result that cannot be a node, since all that went into it is known."""
    return np.asarray(value)[()]
