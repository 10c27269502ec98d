"""A recorded array as a sum of products of unknowns, so that a file need not hold its draws too."""

from collections.abc import Mapping
from functools import reduce
from operator import add, mul
from typing import TypeAlias

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node, evaluate_draws
from posteriori.graph.labels import labels_of, with_labels
from posteriori.graph.structure import positions_of, take
from posteriori.inference.solution import Draws, by_symbol
from posteriori.model import Model, Unknown

# Numbers, or an unknown's name with a position for each element, in the recorded array's shape
Factor: TypeAlias = FloatArray | tuple[str, IntArray]
Term: TypeAlias = list[Factor]

# Nodes of an expression that are visited. Expanding shared nodes could take exponential time.
_MOST_NODES = 60
# Factors in all terms. Each takes the room of the whole array, in the file and for every draw.
_MOST_FACTORS = 24


def terms_of(node: Node, model: Model, points: Draws) -> list[Term] | None:
    """The terms of an expression, if they are few and give its values to the last bit."""
    names = {unknown.symbol: unknown.name for unknown in model.unknowns}
    visited = 0

    def expanded(part: Node, positions: IntArray) -> list[Term]:
        nonlocal visited
        visited += 1
        if visited > _MOST_NODES:
            raise ValueError("the expression is too long")
        if part.op == "symbol":
            return [[(names[part], positions)]]
        if part.op == "constant":
            return [[part.value.take(positions)]]
        if part.op == "take":
            return expanded(part.args[0], part.value.take(positions))
        if part.op == "reshape":
            return expanded(part.args[0], positions)
        if part.op not in ("add", "subtract", "multiply"):
            raise ValueError("the expression is no sum of products")
        left, right = (
            expanded(arg, np.broadcast_to(positions_of(arg.shape), part.shape).take(positions))
            for arg in part.args
        )
        if part.op == "add":
            return left + right
        if part.op == "subtract":
            return left + [[*term, np.full(positions.shape, -1.0)] for term in right]
        if len(left) > 1 or len(right) > 1:
            raise ValueError("multiplying out a sum would change its rounding")
        return [left[0] + right[0]]

    try:
        terms = expanded(node, positions_of(node.shape))
        rebuilt = sum_of(terms, {unknown.name: unknown for unknown in model.unknowns}, node)
    except ValueError:
        return None
    wanted, found = evaluate_draws([node, rebuilt], by_symbol(model, points))
    return terms if np.array_equal(wanted, found) else None


def sum_of(terms: list[Term], unknowns: Mapping[str, Unknown], like: Node) -> Node:
    """The expression with those terms, which must have the shape of `like`, and gets its labels."""
    if sum(map(len, terms)) > _MOST_FACTORS:
        raise ValueError("a recorded array has too many terms")

    def as_expression(factor: Factor) -> Node:
        array = factor[1] if isinstance(factor, tuple) else factor
        if array.shape != like.shape:
            raise ValueError("a term does not have the shape of its sum")
        if not isinstance(factor, tuple):
            return as_node(factor)
        name, positions = factor
        symbol = unknowns[name].symbol
        if positions.dtype.kind != "i" or positions.min() < 0 or positions.max() >= symbol.size:
            raise ValueError(f"a term names elements that {name!r} does not have")
        return with_labels(take(symbol, positions), [None] * like.ndim)

    products = [reduce(mul, map(as_expression, term)) for term in terms]
    return with_labels(reduce(add, products), labels_of(like))
