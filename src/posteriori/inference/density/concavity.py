"""Proof that a log density is concave, and so has one mode, by the rules of composition.

The rules are those of disciplined convex programming (Grant, Boyd and Ye 2006).
"""

from posteriori.graph import Node, topological

# What is known of every element of a node, as bits; an affine node is both concave and convex.
_NOTHING, _CONCAVE, _CONVEX, _AFFINE = range(4)
_LINEAR = ("add", "sum", "take", "reshape", "scatter")
_CONVEX_AND_RISING = ("exp", "expm1", "softplus", "logaddexp")
_CONCAVE_AND_RISING = ("log", "log1p", "sqrt", "log_ndtr")


def is_concave(expression: Node) -> bool:
    """True only if the expression is concave in its symbols; False may mean that it is unknown."""
    known: dict[Node, int] = {}
    for node in topological([expression]):
        known[node] = _shape(node, [known[arg] for arg in node.args])
    return bool(known[expression] & _CONCAVE)


def _flipped(shape: int) -> int:
    return {_CONCAVE: _CONVEX, _CONVEX: _CONCAVE}.get(shape, shape)


def _shape(node: Node, shapes: list[int]) -> int:
    op, args, shared = node.op, node.args, _AFFINE
    for shape in shapes:
        shared &= shape
    if op in _LINEAR or op in ("constant", "symbol"):
        return shared
    if op in _CONVEX_AND_RISING:
        return shared & _CONVEX
    if op in _CONCAVE_AND_RISING:
        return shared & _CONCAVE
    if op == "negative":
        return _flipped(shared)
    if op == "subtract":
        return shapes[0] & _flipped(shapes[1])
    if op == "absolute" or (op == "multiply" and args[0] is args[1]):
        return _CONVEX if shared == _AFFINE else _NOTHING
    if op in ("multiply", "matmul", "divide") and args[1].op == "constant":
        return _scaled(shapes[0], args[1])
    if op in ("multiply", "matmul") and args[0].op == "constant":
        return _scaled(shapes[1], args[0])
    if op == "where" and args[0].op == "constant":
        return shared
    return _NOTHING


def _scaled(shape: int, factor: Node) -> int:
    if shape in (_AFFINE, _NOTHING) or factor.value.min(initial=0) >= 0:
        return shape
    return _flipped(shape) if factor.value.max(initial=0) <= 0 else _NOTHING
