"""Reading an expression as an offset plus multiples of some variables' elements.

Unlike in `affine`, the offset and the multipliers may be expressions of other unknowns.
"""

from collections.abc import Collection
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from posteriori.graph import Node, Shape, constant, symbols_in, topological
from posteriori.graph.structure import positions_of
from posteriori.graph.traverse import dependents
from posteriori.reductions.analysis.flattened import flat, is_zero, picked

_MOST_PARTS = 24


class Part(NamedTuple):
    """Element i of the expression gains multiplier[i] * variable.flat[columns[i]]."""

    variable: Node
    columns: np.ndarray
    multiplier: Any


class Multiples(NamedTuple):
    """An expression, flattened. A scalar offset or multiplier stands for all elements."""

    offset: Any
    parts: tuple[Part, ...] = ()

    def picked(self, positions: np.ndarray) -> "Multiples":
        """The elements at these flat positions."""
        at = positions.ravel()
        parts = (Part(v, columns[at], picked(x, at)) for v, columns, x in self.parts)
        return Multiples(picked(self.offset, at), tuple(parts))

    def times(self, factor: Any) -> "Multiples":
        parts = (each._replace(multiplier=each.multiplier * factor) for each in self.parts)
        return Multiples(self.offset if is_zero(self.offset) else self.offset * factor, (*parts,))

    def plus(self, other: "Multiples") -> "Multiples":
        return Multiples(self.offset + other.offset, self.parts + other.parts)


class NotLinear(Exception):
    """The expression is not linear unless these variables are left out."""

    def __init__(self, variables: set[Node]) -> None:
        self.variables = variables


def multiples(node: Node, shape: Shape, variables: Collection[Node]) -> Multiples:
    """The node, broadcast to `shape`. Raises `NotLinear`."""
    order = topological([node])
    reader, varying = _Reader(variables), dependents(order, variables)
    for each in (each for each in order if each in varying):
        form = reader.read(each)
        if form is None or len(form.parts) > _MOST_PARTS:
            raise NotLinear(reader.used(each))
        reader.forms[each] = form
    return reader.spread(node, shape)


class _Reader:
    def __init__(self, variables: Collection[Node]) -> None:
        self.variables = set(variables)
        self.forms: dict[Node, Multiples] = {}

    def used(self, node: Node) -> set[Node]:
        return symbols_in([node]) & self.variables

    def at(self, node: Node, positions: np.ndarray) -> Multiples:
        return self.forms.get(node, Multiples(flat(node, node.shape))).picked(positions)

    def spread(self, node: Node, shape: Shape) -> Multiples:
        return self.at(node, np.broadcast_to(positions_of(node.shape), shape))

    def read(self, node: Node) -> Multiples | None:
        op, args = node.op, node.args
        if op == "symbol":
            return Multiples(constant(0.0), (Part(node, np.arange(node.size), constant(1.0)),))
        if op in ("reshape", "take"):
            return self.at(args[0], node.value if op == "take" else positions_of(node.shape))
        if op == "sum" and args[0].size <= _MOST_PARTS * node.size:
            last = range(node.ndim, args[0].ndim)
            rows = np.moveaxis(positions_of(args[0].shape), node.value, last).reshape(node.size, -1)
            return reduce(Multiples.plus, (self.at(args[0], column) for column in rows.T))
        if op == "matmul" and args[0].size <= _MOST_PARTS * len(node):
            left, right = (positions_of(x.shape) for x in args)
            left, right = left if node.value[0] else left.T, right.T if node.value[1] else right
            pairs = (np.broadcast_arrays(a[:, None], b) for a, b in zip(left, right, strict=True))
            terms = (self._product(node, *map(self.at, args, pair)) for pair in pairs)
            return reduce(Multiples.plus, terms)
        if op not in ("negative", "add", "subtract", "multiply", "divide"):
            return None
        a, b = (self.spread(each, node.shape) for each in (args[0], args[-1]))
        if op == "multiply":
            return self._product(node, a, b)
        if op == "divide":
            if b.parts:
                raise NotLinear(self.used(args[1]))
            return a.times(1 / b.offset)
        if op == "add":
            return a.plus(b)
        return b.times(-1.0) if op == "negative" else a.plus(b.times(-1.0))

    def _product(self, node: Node, a: Multiples, b: Multiples) -> Multiples:
        if a.parts and b.parts:
            raise NotLinear(min(map(self.used, node.args), key=lambda x: sum(v.size for v in x)))
        return a.times(b.offset) if a.parts else b.times(a.offset)
