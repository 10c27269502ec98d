"""The functions that a formula may call, and the check that it calls no other."""

from collections.abc import Callable
from typing import Any

import numpy as np

from posteriori.errors import ModelError, suggest
from posteriori.formula.notation.syntax import Tree

_OF_ONE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in [
            "log",
            "log2",
            "log10",
            "log1p",
            "exp",
            "sqrt",
            "abs",
            "sin",
            "cos",
            "floor",
            "ceil",
        ]
    },
    **dict.fromkeys(("I", "offset"), np.positive),
    "logit": lambda p: np.log(p / (1 - p)),
}
OF_ROWS: dict[str, Callable[..., Any]] = _OF_ONE | {
    "pmin": np.minimum,
    "pmax": np.maximum,
    "ifelse": np.where,
}
OPERATORS: dict[str, Callable[..., Any]] = {
    "()": np.positive,
    "+": lambda *parts: sum(parts),
    "-": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
TESTS: dict[str, Callable[..., Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
}
SUMMARIES = ("mean", "sd", "median", "min", "max")
FACTORS = ("C", "factor", "relevel")

# Each function's arguments; a question mark ends those that may be left out.
_SIGNATURES = {
    **dict.fromkeys((*_OF_ONE, *SUMMARIES, "center", "scale", "days"), "x"),
    **dict.fromkeys(("pmin", "pmax"), "x y"),
    **dict.fromkeys(FACTORS, "x ref? levels? ordered?"),
    "ifelse": "test yes no",
    "poly": "x degree",
    "s": "x k? by?",
    "gp": "x nu? lengths? over?",
    "cbind": "successes failures",
    "Surv": "time event",
}
# What to write for the functions and arguments of other libraries.
_INSTEAD = {
    **dict.fromkeys(("bs", "ns", "cr", "cc", "rcs"), "s(x), or s(x, k=20) for more knots"),
    **dict.fromkeys(("te", "ti", "t2"), "s(a) + s(b) + a:b; a curve has one variable"),
    **dict.fromkeys(("as.numeric", "as.integer"), "the column itself, or a test such as I(x > 0)"),
    **dict.fromkeys(("mvbind", "bf"), "one outcome, as in y ~ x; sigma ~ x"),
    "hsgp": "gp(x)",
    "gr": "(1 | g)",
    "interaction": "a:b",
    "mo": "C(x), with an effect for each level",
    "standardize": "scale(x)",
    "scale": "scale(x), or center(x) to keep the units",
    "log": "log(x), log2(x) or log10(x)",
    "poly": "poly(x, degree), or x + I(x^2) for raw powers",
}


def arguments(call: Tree) -> dict[str, Tree]:
    """A call's arguments by name, in the function's own order."""
    if call.value not in _SIGNATURES and call.value in _INSTEAD:
        raise ModelError(f"A formula cannot call {call.value!r}. Write {_INSTEAD[call.value]}.")
    if call.value not in _SIGNATURES:
        raise ModelError(
            f"A formula cannot call {call.value!r}; compute it as a column of the data. "
            f"{suggest(call.value, _SIGNATURES, 50)}"
        )
    slots = _SIGNATURES[call.value].split()
    names = [slot.rstrip("?") for slot in slots]
    given = dict(zip(names, (each for each in call.args if each.kind != "keyword"), strict=False))
    given |= {each.value: each.args[0] for each in call.args if each.kind == "keyword"}
    fits = {slot for slot in slots if slot in names} <= set(given) <= set(names)
    if not fits or len(given) != len(call.args) or call.args[0].kind == "keyword":
        listed = ", ".join(slot.replace("?", "=...") for slot in slots)
        usage = _INSTEAD.get(call.value, f"{call.value}({listed})")
        raise ModelError(f"Cannot read {call.text}. Write it as {usage}.")
    return {name: given[name] for name in names if name in given}


def check_calls(tree: Tree) -> None:
    """Refuse a call of any function that is not listed here, or with other arguments."""
    for each in tree.walk():
        if each.kind == "call":
            arguments(each)


def literal(tree: Tree) -> Any:
    """A setting such as a label or a list of labels."""
    if tree.kind == "list":
        return [literal(each) for each in tree.args]
    if tree.kind == "-" and tree.args[0].kind == "number":
        return -tree.args[0].value
    if tree.kind not in ("number", "text"):
        raise ModelError(f"{tree.text} must be a number, or a label in quotes.")
    return tree.value


def whole_setting(call: Tree, name: str, least: int, most: int, default: int = 0) -> int:
    """A call's argument that is a small whole number."""
    given = arguments(call).get(name)
    value = default if given is None else given.value
    if type(value) is not int or not least <= value <= most:
        raise ModelError(f"In {call.text}, {name} needs a whole number from {least} to {most}.")
    return value
