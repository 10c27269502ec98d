"""Applying a primitive to nodes: broadcasting, folding constants, and rewriting to stable forms."""

from collections.abc import Callable

import numpy as np

from posteriori.errors import ModelError
from posteriori.graph import structure
from posteriori.graph.labels import merge_labels, with_labels
from posteriori.graph.node import Node, Shape, as_node, constant, require_small
from posteriori.graph.primitives import PRIMITIVES, TESTS

# Functions that `where` moves behind its choice
CHOSEN_FIRST = ("softplus", "log_ndtr", "log")


def apply(op: str, *operands: object) -> Node:
    """The node for the primitive `op` on nodes, arrays or numbers."""
    args = tuple([x if type(x) is Node else as_node(x) for x in operands])
    shape, known, labelled = args[0].shape, True, False
    for arg in args:
        if arg.shape != shape and arg.shape:
            shape = _broadcast_shape(shape, arg.shape) if shape else arg.shape
        known = known and arg.op == "constant"
        labelled = labelled or arg.labels is not None
    if known:
        with np.errstate(all="ignore"):
            return constant(PRIMITIVES[op].meaning(*[arg.value for arg in args]))
    rewrite = _REWRITES.get(op)
    result = rewrite(*args) if rewrite else None
    if result is None:
        result = Node(op, args, shape)
    elif result.shape != shape:
        result = structure.broadcast_to(result, shape)
    return with_labels(result, merge_labels(args, shape)) if labelled else result


def _broadcast_shape(first: Shape, second: Shape) -> Shape:
    shorter, longer = (first, second) if len(first) < len(second) else (second, first)
    if longer[-len(shorter) :] == shorter:
        return longer
    try:
        shape = np.broadcast_shapes(first, second)
    except ValueError:
        raise ModelError(
            f"Arrays of shapes {first} and {second} cannot be combined. To get one value per row "
            "from an unknown with one value per group, index it by the group column: m.a[group]."
        ) from None
    require_small(shape, first, second)
    return shape


def equals(node: Node, number: float) -> bool:
    """Whether the node is the single known number given."""
    return node.op == "constant" and not node.shape and node.value.item() == number


def argument_of(op: str, node: Node) -> Node | None:
    """The x for which `node` is the unary `op` of x, also where `node` was indexed afterwards."""
    if node.op == op:
        return node.args[0]
    if node.op in ("take", "reshape") and (inner := argument_of(op, node.args[0])) is not None:
        if node.op == "take":
            return structure.take(inner, node.value)
        return structure.reshape(inner, node.shape)
    return None


def _one_plus(node: Node) -> Node | None:
    """The x for which `node` is 1 + x."""
    if node.op == "add" and equals(node.args[0], 1):
        return node.args[1]
    if node.op == "add" and equals(node.args[1], 1):
        return node.args[0]
    if node.op == "subtract" and equals(node.args[0], 1):
        return -node.args[1]
    return None


def _add(a: Node, b: Node) -> Node | None:
    return b if equals(a, 0) else a if equals(b, 0) else None


def _subtract(a: Node, b: Node) -> Node | None:
    return -b if equals(a, 0) else a if equals(b, 0) else None


def _multiply(a: Node, b: Node) -> Node | None:
    for factor, other in ((a, b), (b, a)):
        if equals(factor, 1):
            return other
        if equals(factor, -1):
            return -other
    return None


def _divide(a: Node, b: Node) -> Node | None:
    if equals(b, 1):
        return a
    rest = _one_plus(b)
    if rest is not None and rest.op == "exp":
        (x,) = rest.args
        if a.op == "exp" and a.args[0] is x:
            return apply("expit", x)
        return a * apply("expit", -x)
    return None


def _negative(x: Node) -> Node | None:
    return x.args[0] if x.op == "negative" else None


def _absolute(x: Node) -> Node | None:
    return x if x.op in ("exp", "expit", "softplus", "sqrt", "absolute") else None


def _log(x: Node) -> Node | None:
    if (inner := argument_of("exp", x)) is not None:
        return inner
    if (inner := argument_of("expit", x)) is not None:
        return -apply("softplus", -inner)
    if (inner := argument_of("ndtr", x)) is not None:
        return apply("log_ndtr", inner)
    if (inner := _one_plus(x)) is not None:
        return apply("log1p", inner)
    if x.op == "sqrt":
        return 0.5 * apply("log", x.args[0])
    return _log_of_factors(x) if _has_exponential_factor(x) else None


def _log_of_factors(x: Node) -> Node:
    """Each split parts off a positive factor. A Python loop may have chained thousands."""
    chain = [x]
    while inner := [arg for arg in chain[-1].args if _has_exponential_factor(arg)]:
        chain += inner
    logs: dict[Node, Node] = {}
    for node in reversed(chain):
        a, b = (logs[arg] if arg in logs else apply("log", arg) for arg in node.args)
        logs[node] = a + b if node.op == "multiply" else a - b
    return logs[x]


def _has_exponential_factor(x: Node) -> bool:
    return x.op in ("multiply", "divide") and any(map(_is_exponential, x.args))


def _is_exponential(x: Node) -> bool:
    while x.op in ("take", "reshape"):
        (x,) = x.args
    return x.op in ("exp", "expit")


def _log1p(x: Node) -> Node | None:
    if (inner := argument_of("exp", x)) is not None:
        return apply("softplus", inner)
    if x.op == "negative":
        if (inner := argument_of("expit", x.args[0])) is not None:
            return -apply("softplus", inner)
        if (inner := argument_of("ndtr", x.args[0])) is not None:
            return apply("log_ndtr", -inner)
        if (inner := _one_plus(x.args[0])) is not None:
            return apply("log", -inner)
    return None


def _where(condition: Node, a: Node, b: Node) -> Node | None:
    if condition.op == "constant":
        chosen = np.count_nonzero(condition.value)
        if chosen in (0, condition.size):
            return a if chosen else b
    if a is b:
        return a
    if a.op == b.op and a.op in ("negative", *CHOSEN_FIRST) and (a.shape or not condition.shape):
        # Choosing the argument first halves the work.
        return apply(a.op, apply("where", condition, a.args[0], b.args[0]))
    return None


def _not_equal(a: Node, b: Node) -> Node | None:
    return a if a.op in TESTS and equals(b, 0) else None


_REWRITES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "negative": _negative,
    "absolute": _absolute,
    "log": _log,
    "log1p": _log1p,
    "where": _where,
    "not_equal": _not_equal,
}
