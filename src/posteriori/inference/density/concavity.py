"""Proof that a log density is concave, and so has one mode, by the rules of composition.

The rules are those of disciplined convex programming (Grant, Boyd and Ye 2006).
"""

from enum import Flag

from posteriori.graph import Node, topological


class _Curvature(Flag):
    """What is known of every element of a node."""

    UNKNOWN = 0
    CONCAVE = 1
    CONVEX = 2
    AFFINE = CONCAVE | CONVEX


_LINEAR = ("constant", "symbol", "add", "sum", "take", "reshape", "scatter")
_CONVEX_AND_RISING = ("exp", "expm1", "softplus", "logaddexp")
_CONCAVE_AND_RISING = ("log", "log1p", "sqrt", "log_ndtr")
_NEGATED = {_Curvature.CONCAVE: _Curvature.CONVEX, _Curvature.CONVEX: _Curvature.CONCAVE}


def is_concave(expression: Node) -> bool:
    """True only if the expression is concave in its symbols; False may mean that it is unknown."""
    known: dict[Node, _Curvature] = {}
    for node in topological([expression]):
        known[node] = _curvature(node, [known[arg] for arg in node.args])
    return _Curvature.CONCAVE in known[expression]


def _curvature(node: Node, of_args: list[_Curvature]) -> _Curvature:
    op, args = node.op, node.args
    shared = _Curvature.AFFINE
    for curvature in of_args:
        shared &= curvature
    if op in _LINEAR:
        return shared
    if op in _CONVEX_AND_RISING:
        return shared & _Curvature.CONVEX
    if op in _CONCAVE_AND_RISING:
        return shared & _Curvature.CONCAVE
    if op == "negative":
        return _negated(shared)
    if op == "subtract":
        return of_args[0] & _negated(of_args[1])
    is_square = op == "multiply" and args[0] is args[1]
    if op == "absolute" or is_square:
        return _Curvature.CONVEX if shared is _Curvature.AFFINE else _Curvature.UNKNOWN
    if op in ("multiply", "matmul", "divide") and args[1].op == "constant":
        return _scaled(of_args[0], args[1])
    if op in ("multiply", "matmul") and args[0].op == "constant":
        return _scaled(of_args[1], args[0])
    if op == "where" and args[0].op == "constant":
        return shared
    return _Curvature.UNKNOWN


def _negated(curvature: _Curvature) -> _Curvature:
    return _NEGATED.get(curvature, curvature)


def _scaled(curvature: _Curvature, factor: Node) -> _Curvature:
    if curvature not in _NEGATED or factor.value.min(initial=0) >= 0:
        return curvature
    return _negated(curvature) if factor.value.max(initial=0) <= 0 else _Curvature.UNKNOWN
