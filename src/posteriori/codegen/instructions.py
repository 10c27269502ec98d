"""The instructions for each elementwise primitive."""

import operator
from collections.abc import Callable, Mapping, Sequence

from posteriori.codegen import vector_math
from posteriori.codegen.ir import Value, select
from posteriori.codegen.routines import special_function
from posteriori.graph import Node, topological

_DIRECT: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "detach": lambda x: x,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "not_equal": Value.differs,
}


def as_number(value: Value) -> Value:
    """The value as floats; comparisons are kept as flags until arithmetic needs them."""
    return select(value, 1.0, 0.0) if value.kind == "i1" else value


def can_be_inlined(op: str) -> bool:
    """Whether `instructions` can write the primitive out, with no call of a routine."""
    is_composed = op in ("where", "logaddexp", "softplus", "expit")
    return is_composed or op in _DIRECT or hasattr(vector_math, op)


def instructions(op: str, args: Sequence[Value], inline: bool) -> Value:
    """The primitive `op` on the arguments. With `inline`, functions are written out, not called."""
    if op == "where":
        return _where(*args)
    if op == "equal" and args[0].kind == "i1" and args[1].number == 0:
        return args[0] ^ 1
    args = [as_number(arg) for arg in args]
    if op in _DIRECT:
        return _DIRECT[op](*args)

    def function(name: str, *values: Value) -> Value:
        if inline and hasattr(vector_math, name):
            return getattr(vector_math, name)(*values)
        return special_function(name, *values)

    # These three share e^-|x|, so a logistic term and its gradient cost one exponential.
    if op == "logaddexp":
        a, b = args
        small = function("exp_of_negative", abs(select(a.equals(b), 0.0, a - b)))
        return select(a > b, a, b) + function("log1p_of_fraction", small)
    if op not in ("softplus", "expit"):
        return function(op, *args)
    (x,) = args
    small = function("exp_of_negative", abs(x))
    if op == "softplus":
        return select(x > 0.0, x, 0.0) + function("log1p_of_fraction", small)
    inverse = 1.0 / (small + 1.0)
    return select(x > 0.0, inverse, small * inverse)


def written(outputs: Sequence[Node], given: Mapping[Node, Value], inline: bool) -> list[Value]:
    """The instructions for elementwise expressions, given a value for each of their symbols."""
    known = dict(given)
    function = next(iter(given.values())).block.function
    for node in topological(outputs):
        if node.op == "constant":
            known[node] = function.literal(node.value.item())
        elif node.op != "symbol":
            known[node] = instructions(node.op, [known[arg] for arg in node.args], inline)
    return [as_number(known[output]) for output in outputs]


def _where(condition: Value, yes: Value, no: Value) -> Value:
    if condition.kind != "i1":
        condition = condition.differs(0.0)
    if yes.kind == "i1" and no.number == 0:
        return condition & yes
    if no.kind == "i1" and yes.number == 1:
        return condition | no
    return select(condition, as_number(yes), as_number(no))
