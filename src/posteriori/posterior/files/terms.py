"""A recorded array as a sum of products of unknowns, so that a file need not hold its draws too.

A term is a list of factors. A factor is an array of numbers, or an unknown's name with a position
for each element. All have the shape of the recorded array.
"""

from collections.abc import Mapping
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

from posteriori.graph import Node, as_node, evaluate_draws
from posteriori.graph.labels import labels_of, with_labels
from posteriori.graph.structure import positions_of, take
from posteriori.inference.solution import Draws, by_symbol
from posteriori.model import Model, Unknown

_MOST_STEPS, _MOST_FACTORS = 60, 24


def terms_of(node: Node, model: Model, points: Draws) -> list[list[Any]] | None:
    """The terms of an expression, if they are few and give its values to the last bit."""
    names, budget = {each.symbol: each.name for each in model.unknowns}, iter(range(_MOST_STEPS))

    def expanded(part: Node, at: np.ndarray) -> list[list[Any]]:
        if next(budget, None) is None:
            raise ValueError
        if part.op in ("symbol", "constant"):
            return [[(names[part], at) if part.op == "symbol" else part.value.take(at)]]
        if part.op in ("take", "reshape"):
            return expanded(part.args[0], part.value.take(at) if part.op == "take" else at)
        if part.op not in ("add", "subtract", "multiply"):
            raise ValueError
        left, right = (
            expanded(x, np.broadcast_to(positions_of(x.shape), part.shape).take(at))
            for x in part.args
        )
        if part.op != "multiply":
            return left + [x + [np.full(at.shape, -1.0)] * (part.op != "add") for x in right]
        if len(left) + len(right) > 2:
            raise ValueError
        return [left[0] + right[0]]

    try:
        terms = expanded(node, positions_of(node.shape))
        again = sum_of(terms, {each.name: each for each in model.unknowns}, node)
    except ValueError:
        return None
    wanted, found = evaluate_draws([node, again], by_symbol(model, points))
    return terms if np.array_equal(wanted, found) else None


def sum_of(terms: list[list[Any]], unknowns: Mapping[str, Unknown], like: Node) -> Node:
    """The expression with those terms, which must have the shape of `like`, and gets its labels."""
    if sum(map(len, terms)) > _MOST_FACTORS:
        raise ValueError("a recorded array has too many terms")

    def factor(saved: Any) -> Node:
        name, values = saved if isinstance(saved, tuple) else (None, saved)
        if values.shape != like.shape:
            raise ValueError("a term does not have the shape of its sum")
        if name is None:
            return as_node(values)
        symbol = unknowns[name].symbol
        if values.dtype.kind != "i" or not 0 <= values.min() <= values.max() < symbol.size:
            raise ValueError(f"a term names elements that {name!r} does not have")
        return with_labels(take(symbol, values), [None] * like.ndim)

    total = reduce(add, (reduce(mul, map(factor, term)) for term in terms))
    return with_labels(total, labels_of(like))
