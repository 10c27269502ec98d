"""The functions that a formula may call, and the check that it calls no other."""

from collections.abc import Callable, Collection
from functools import reduce
from typing import NoReturn, TypeAlias

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError, suggest
from posteriori.formula.notation.syntax import Tree

# A factor's level. True and false count among the numbers.
Label: TypeAlias = str | float
Setting: TypeAlias = "Label | list[Setting]"

# Numbers that a range such as 1:5 may list; no factor can have more levels.
_LONGEST_RANGE = 5_000

_OF_ONE: dict[str, Callable[..., FloatArray]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "ceil": np.ceil,
    "I": np.positive,
    "offset": np.positive,
    "logit": lambda p: np.log(p / (1 - p)),
}
OF_ROWS: dict[str, Callable[..., FloatArray]] = _OF_ONE | {
    "pmin": np.minimum,
    "pmax": np.maximum,
    "ifelse": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
}
# No text is parsed to this operator, or to a comparison with this value: `migration` makes them.
NOT_ZERO = "not zero"  # 1 also where its argument is undefined
EXACT_TEXT = "exact text"  # the label "1" is not the label "1.0"
OPERATORS: dict[str, Callable[..., FloatArray]] = {
    "()": np.positive,
    "+": lambda *parts: reduce(np.add, parts, np.zeros(())),
    "-": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    NOT_ZERO: lambda x: (x != 0) * 1.0,
}
TESTS: dict[str, np.ufunc] = {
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
# The true value of a predictor that has gaps, or known errors
UNCERTAIN = ("mi", "me")
MONOTONIC = "mo"

# Each function's arguments; a question mark ends those that may be left out.
_SIGNATURES = {
    **dict.fromkeys((*_OF_ONE, *SUMMARIES, "center", "scale", "days"), "x"),
    **dict.fromkeys(("pmin", "pmax"), "x y"),
    **dict.fromkeys(FACTORS, "x ref? levels? ordered?"),
    "ifelse": "test yes no",
    "poly": "x degree",
    "mi": "x",
    "me": "x sdx",
    MONOTONIC: "x id?",
    "cbind": "successes failures",
    "Surv": "time time2? event? type?",
}
# R's factor(a, c("p", "q")) has the levels in second place.
_FACTOR_OF_LISTED_LEVELS = "x levels? ref? ordered?"
# What to write for the functions and arguments of other libraries.
_INSTEAD = {
    **dict.fromkeys(
        ("as.numeric", "as.integer"),
        "I(1 * x) if x is true or false; the codes of a factor are not supported",
    ),
    **dict.fromkeys(("mvbind", "bf"), "it first, as in mvbind(y1, y2) ~ x or bf(y ~ x, sigma ~ x)"),
    "set_rescor": "it beside the formula, as in bf(mvbind(y1, y2) ~ x) + set_rescor(FALSE)",
    # The structures of R's mmrm. Those with a final h, and us(), have an sd for each visit.
    "us": "unstr(visit, id), and add the formula sigma ~ visit",
    "ar1": "ar(time, id)",
    "ar1h": "ar(time, id), and add the formula sigma ~ C(time)",
    "csh": "cosy(visit, id), and add the formula sigma ~ visit",
    "hsgp": "gp(x)",
    "interaction": "a:b",
    "me": "me(x, se), with a true value for each row; gr= is not supported",
    "mi": "mi(x), with a true value for each row; idx= is not supported",
    "standardize": "scale(x)",
    "scale": "scale(x), or center(x) to keep the units",
    "log": "log(x), log2(x) or log10(x)",
    "poly": "poly(x, degree), or x + I(x^2) for raw powers",
}


# The calls of other libraries that state another model than any here, and how the nearest differs
_OTHER_MODELS = {
    **dict.fromkeys(
        ("bs", "ns", "cr", "cc", "rcs"), "It is a spline without a penalty, and s(x) one with it."
    ),
    **dict.fromkeys(("cs", "cse"), "Here a predictor shifts all cutpoints alike."),
    "mmc": "Here all members of a row share its predictors.",
    "sar": "No term here states a simultaneous autoregression.",
    "fcor": "No term here gives the residuals a known covariance.",
    **dict.fromkeys(
        ("frailty", "frailty.gamma", "frailty.t", "frailty.gaussian"),
        "(1 | g) is a log-normal frailty, as in coxme; that of frailty(g) is by default gamma.",
    ),
    "cluster": "It widens the errors of an average hazard ratio. (1 | g) gives ratios within g.",
    "tt": "Split the rows at some times, as Surv(start, stop, event), and interact x with those.",
    "pspline": "s(x) is a penalised spline.",
}


def bind(call: Tree, signature: str, usage: str | None = None) -> dict[str, Tree]:
    """A call's arguments by the names in a signature, and in its order."""
    unnamed = [arg for arg in call.args if arg.kind != "keyword"]
    keywords = [arg for arg in call.args if arg.kind == "keyword"]
    if signature.startswith("*") and unnamed:
        unnamed = [Tree("list", None, tuple(unnamed), ", ".join(arg.text for arg in unnamed))]
    slots = signature.lstrip("*").split()
    names = [slot.rstrip("?") for slot in slots]
    required = {slot for slot in slots if not slot.endswith("?")}
    given = dict(zip(names, unnamed, strict=False)) | {arg.name: arg.args[0] for arg in keywords}
    if len(given) != len(unnamed) + len(keywords) or not required <= set(given) <= set(names):
        _refuse_call(call, signature, usage)
    return {name: given[name] for name in names if name in given}


def _refuse_call(call: Tree, signature: str, usage: str | None) -> NoReturn:
    slots = [slot.replace("?", "=...") for slot in signature.split()]
    listed = ", ".join(f"{slot[1:]}, ..." if slot[0] == "*" else slot for slot in slots)
    raise ModelError(f"Cannot read {call.text}. Write it as {usage or f'{call.name}({listed})'}.")


def arguments(call: Tree) -> dict[str, Tree]:
    """The arguments of a call of a function by name, in the function's own order."""
    unnamed = [arg for arg in call.args if arg.kind != "keyword"]
    named = {arg.name: arg.args[0] for arg in call.args if arg.kind == "keyword"}
    signature, usage = _signature(call, unnamed, named), _INSTEAD.get(call.name)
    given = bind(call, signature, usage)
    if call.args[0].kind == "keyword":
        _refuse_call(call, signature, usage)
    if "ref" in given and (given["ref"].columns or given["ref"].kind in ("list", "call")):
        raise ModelError(
            f"In {call.text}, {given['ref'].text} is no single label. A factor has treatment "
            'contrasts alone: name its reference level in quotes, as in C(f, ref="b").'
        )
    return given


def _signature(call: Tree, unnamed: list[Tree], named: dict[str, Tree]) -> str:
    if call.name not in _SIGNATURES and call.name in _INSTEAD:
        raise ModelError(f"A formula cannot call {call.name!r}. Write {_INSTEAD[call.name]}.")
    if call.name not in _SIGNATURES:
        _refuse_unknown(call, ())
    if call.name != "factor":
        return _SIGNATURES[call.name]
    lists_levels = len(unnamed) > 1 and unnamed[1].kind in ("list", ":")
    lists_labels = lists_levels and (len(unnamed) > 2 or "levels" in named)
    if lists_labels or "labels" in named:
        raise ModelError(
            f"{call.text} gives the levels new labels, which a formula cannot do. Leave the labels "
            "out, or rename the levels in the data."
        )
    return _FACTOR_OF_LISTED_LEVELS if lists_levels else _SIGNATURES["factor"]


def _refuse_unknown(call: Tree, terms: Collection[str]) -> NoReturn:
    if call.name in _OTHER_MODELS:
        raise ModelError(f"{call.text} is not supported. {_OTHER_MODELS[call.name]}")
    raise ModelError(
        f"A formula cannot call {call.name!r}; compute it as a column of the data. "
        f"{suggest(call.name, [*_SIGNATURES, *terms], 70)}"
    )


def check_calls(tree: Tree, terms: Collection[str] = (), within: Tree | None = None) -> None:
    """Refuse a call of any function that is not listed here, or with other arguments.

    Calls of the `terms` check their own arguments, and may not stand `within` another call.
    """
    if tree.is_call(*terms) and within is not None:
        raise ModelError(
            f"{tree.text} cannot stand inside {within.text}. Add it as a term of its own."
        )
    lists_columns = tree.is_call("cbind") and within is not None and within.is_call(*terms)
    if tree.kind == "call" and tree.name not in terms and not lists_columns:
        if tree.name not in _SIGNATURES and tree.name not in _INSTEAD:
            _refuse_unknown(tree, terms)
        arguments(tree)
    for argument in tree.args:
        check_calls(argument, terms, tree if tree.kind == "call" else within)


def inside_factor(tree: Tree) -> Tree:
    """The `a` of `relevel(factor(a), ref="q")`; any other tree as it is."""
    while tree.is_call(*FACTORS):
        tree = tree.args[0]
    return tree


def labelled_parts(tree: Tree) -> list[Tree]:
    """What a piece takes as labels: itself if it is a factor, or what it compares with text."""
    if tree.kind in ("==", "!=") and any(arg.kind == "text" for arg in tree.args):
        return [arg for arg in tree.args if arg.kind != "text"]
    return [tree] if tree.is_call(*FACTORS) else []


def literal(tree: Tree) -> Setting:
    """A setting such as a label, a list of labels or a range of whole numbers."""
    if tree.kind in ("number", "text") and tree.value is not None:
        return tree.value
    if tree.kind == "list":
        return [literal(arg) for arg in tree.args]
    numbers = [arg.value for arg in tree.args if isinstance(arg.value, int | float)]
    if tree.kind == "-" and numbers:
        return -numbers[0]
    ends = [number for number in numbers if isinstance(number, int)]
    if tree.kind == ":" and len(ends) == 2 and abs(ends[1] - ends[0]) < _LONGEST_RANGE:
        first, last = ends
        step = 1 if last >= first else -1
        return list(range(first, last + step, step))
    raise ModelError(f"{tree.text} must be a number, or a label in quotes.")


def whole_setting(call: Tree, name: str, least: int, most: int, default: int = 0) -> int:
    """A call's argument that is a small whole number."""
    return whole_number(call, name, arguments(call).get(name), least, most, default)


def whole_number(
    call: Tree, name: str, given: Tree | None, least: int, most: int, default: int = 0
) -> int:
    """The small whole number that is `given` for an argument."""
    value = default if given is None else given.value
    if type(value) is not int or not least <= value <= most:
        raise ModelError(f"In {call.text}, {name} needs a whole number from {least} to {most}.")
    return value
