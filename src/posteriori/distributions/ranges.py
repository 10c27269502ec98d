"""What can be proved about an expression's values without evaluating it."""

import math
from collections.abc import Callable
from typing import overload

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node, Operand, Tensor, as_node
from posteriori.graph.structure import take

Range = tuple[float, float]
ANY: Range = (-math.inf, math.inf)
# The proofs that matter are short, and a graph can be too deep to walk at every density.
_DEPTH = 8
_TINY = 5e-324
_BELOW_ONE = 1 - 2**-53


def value_range(x: Operand, depth: int = _DEPTH) -> Range:
    """Bounds on every element of an array or node, short of underflow and NaN."""
    if type(x) is not Node:
        return _extremes(x)
    if x.op == "constant":
        return _extremes(x.value)
    if not depth or x.op not in _RULES:
        return ANY
    if x.op == "multiply" and x.args[0] is x.args[1]:
        return (0.0, math.inf)
    return _RULES[x.op](x, lambda arg: value_range(arg, depth - 1))


def _extremes(x: FloatArray | float) -> Range:
    if not isinstance(x, np.ndarray) or not x.ndim:
        return (float(x), float(x))
    return (float(x.min()), float(x.max())) if x.size else (math.inf, -math.inf)


def _sum(a: Range, b: Range) -> Range:
    return (a[0] + b[0], a[1] + b[1])


def _negated(a: Range) -> Range:
    return (-a[1], -a[0])


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return (max(min(corners), _TINY if a[0] > 0 and b[0] > 0 else -math.inf), max(corners))


def _reciprocal(a: Range) -> Range:
    return (max(1 / a[1], _TINY), 1 / a[0]) if a[0] > 0 else ANY


def _hull(ranges: list[Range]) -> Range:
    return (min(low for low, _ in ranges), max(high for _, high in ranges))


def _scattered(x: Node, of: Callable[[Node], Range]) -> Range:
    places = np.concatenate([positions.ravel() for positions in x.value])
    once_each = (np.bincount(places, minlength=x.size) == 1).all()
    return _hull([of(arg) for arg in x.args]) if once_each and len(x.args) <= 8 else ANY


_RULES: dict[str, Callable[[Node, Callable[[Node], Range]], Range]] = {
    "exp": lambda x, of: (_TINY, 1.0 if of(x.args[0])[1] <= 0 else math.inf),
    "softplus": lambda x, of: (_TINY, math.inf),
    "expit": lambda x, of: (_TINY, _BELOW_ONE),
    "ndtr": lambda x, of: (_TINY, _BELOW_ONE),
    "sqrt": lambda x, of: (_TINY if of(x.args[0])[0] > 0 else 0.0, math.inf),
    "absolute": lambda x, of: (0.0, math.inf),
    "take": lambda x, of: of(x.args[0]),
    "reshape": lambda x, of: of(x.args[0]),
    "negative": lambda x, of: _negated(of(x.args[0])),
    "add": lambda x, of: _sum(*map(of, x.args)),
    "subtract": lambda x, of: _sum(of(x.args[0]), _negated(of(x.args[1]))),
    "multiply": lambda x, of: _product(*map(of, x.args)),
    "divide": lambda x, of: _product(of(x.args[0]), _reciprocal(of(x.args[1]))),
    "where": lambda x, of: _hull([of(arg) for arg in x.args[1:]]),
    "sum": lambda x, of: _product(of(x.args[0]), (x.args[0].size / max(x.size, 1),) * 2),
    "scatter": _scattered,
}


def same(a: Node, b: Node, depth: int = _DEPTH) -> bool:
    """Whether two nodes are plainly the same expression."""
    if a is b:
        return True
    if not depth or (a.op, a.shape, len(a.args)) != (b.op, b.shape, len(b.args)):
        return False
    if a.op == "symbol":
        return False
    if a.value is not b.value and not (
        a.op in ("constant", "take") and np.array_equal(a.value, b.value)
    ):
        return False
    return all(same(x, y, depth - 1) for x, y in zip(a.args, b.args, strict=True))


def is_softmax(x: Node) -> bool:
    """Whether the node is `softmax` along its last axis, or whole rows selected from one."""
    while x.op in ("take", "reshape") and x.shape and x.shape[-1:] == x.args[0].shape[-1:]:
        if x.op == "take":
            starts = x.value - np.arange(x.shape[-1])
            if (starts != starts[..., :1] // x.shape[-1] * x.shape[-1]).any():
                return False
        (x,) = x.args
    if x.op != "exp" or x.args[0].op != "subtract":
        return False
    scores, offset = x.args[0].args
    if offset.op != "add" or offset.args[0].op != "log":
        return False
    total, peak = offset.args[0].args[0], offset.args[1]
    if total.op != "reshape" or total.shape[-1] != 1 or total.args[0].op != "sum":
        return False
    total = total.args[0]
    return total.value == (x.ndim - 1,) and same(total.args[0], as_node(np.exp(scores - peak)))


def is_increasing(x: Node) -> bool:
    """Whether the node is a rising function of running sums of positive numbers."""
    while x.op in ("add", "multiply", "expit"):
        if x.op != "expit":
            shared = x.args[0]
            if shared.shape[-1:] not in ((), (1,)):
                return False
            if x.op == "multiply" and not value_range(shared)[0] > 0:
                return False
        x = x.args[-1]
    if x.op != "sum" or x.value != (x.ndim,) or x.args[0].op != "multiply":
        return False
    steps, pattern = x.args[0].args
    if pattern.op != "constant" or pattern.ndim != 2 or steps.shape[-2:-1] != (1,):
        return False
    rises = np.diff(pattern.value, axis=0)
    return value_range(steps)[0] > 0 and bool((rises >= 0).all() and rises.any(axis=1).all())


@overload
def component(x: Node, position: int) -> Node: ...
@overload
def component(x: np.ndarray, position: int) -> np.ndarray: ...
def component(x: Tensor, position: int) -> Tensor:
    """`x[..., position]`. A stacked node gives back the part, whose logarithm may simplify."""
    if type(x) is not Node:
        return x[..., position]
    places = np.arange(position, x.size, x.shape[-1]).reshape(x.shape[:-1])
    if x.op == "scatter" and len(x.args) == x.shape[-1]:
        columns = (places - position + shift for shift in range(x.shape[-1]))
        if all(map(np.array_equal, x.value, columns)):
            return x.args[position]
    return take(x, places)
