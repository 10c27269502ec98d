"""Reading the main formula of `nl=True`: its curve, and any terms that are added to that."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from posteriori.errors import ModelError, listed
from posteriori.formula.design.expressions import with_replaced
from posteriori.formula.notation.algebra import BARS, ONE, ZERO
from posteriori.formula.notation.functions import check_calls
from posteriori.formula.notation.syntax import Tree, column, parse
from posteriori.formula.terms.curves import inputs_of
from posteriori.formula.terms.kinds import TERMS

# The curves that R's nls() and nlme() know by name: their arguments, and their value
_NAMED_CURVES = {
    "SSasymp": ("x top start rate", "top + (start - top) * exp(-exp(rate) * x)"),
    "SSasympOff": ("x top rate zero", "top * (1 - exp(-exp(rate) * (x - zero)))"),
    "SSasympOrig": ("x top rate", "top * (1 - exp(-exp(rate) * x))"),
    "SSbiexp": ("x a k b m", "a * exp(-exp(k) * x) + b * exp(-exp(m) * x)"),
    "SSfol": (
        "dose x ke ka cl",
        "dose * exp(ke + ka - cl) * (exp(-exp(ke) * x) - exp(-exp(ka) * x)) / (exp(ka) - exp(ke))",
    ),
    "SSfpl": ("x left right mid width", "left + (right - left) * inv_logit((x - mid) / width)"),
    "SSgompertz": ("x top b c", "top * exp(-b * c^x)"),
    "SSlogis": ("x top mid width", "top * inv_logit((x - mid) / width)"),
    "SSmicmen": ("x top half", "top * x / (half + x)"),
    "SSweibull": ("x top drop rate power", "top - drop * exp(-exp(rate) * x^power)"),
}


class StatedCurve(NamedTuple):
    """A curve's `expression`, and the names in it that are `parameters` and not columns."""

    expression: Tree
    parameters: tuple[str, ...]


def curve_and_terms(
    right: Tree, parameters: Collection[str], needs_intercept: bool
) -> tuple[StatedCurve, Tree]:
    """The curve of a right side, and the right side of the terms beside it, as `(1 | g)` is."""
    if not parameters:
        raise ModelError(
            "With nl=True, each parameter of the curve needs a formula, as in "
            '"y ~ a * exp(b * x); a + b ~ 1".'
        )
    summands = right.args if right.kind == "+" else (right,)
    terms = [summand for summand in summands if _is_term(summand)]
    expression = right
    if terms:
        others = tuple(summand for summand in summands if not _is_term(summand))
        expression = Tree("+", None, others, " + ".join(summand.text for summand in others))
    expression = _spelled_out(expression)
    if unused := [name for name in parameters if name not in expression.columns]:
        raise ModelError(
            f"The curve {expression.text} has no parameter {listed(unused)}. Each further formula "
            "is for one of its names, or for a parameter of the family."
        )
    for part in inputs_of(expression, parameters):
        if any(tree.is_call(*TERMS) or tree.kind == "." for tree in part.walk()):
            raise ModelError(
                f"{part.text} cannot be part of a curve. Put it in the formula of a parameter, as "
                f"in a ~ {part.text}."
            )
        check_calls(part)
    beside = Tree("+", None, (ONE if needs_intercept else ZERO, *terms), right.text)
    return StatedCurve(expression, tuple(parameters)), beside


def _is_term(summand: Tree) -> bool:
    is_group_term = summand.kind == "()" and summand.bare.kind in BARS
    return is_group_term or summand.is_call(*TERMS)


def _spelled_out(tree: Tree) -> Tree:
    tree = replace(tree, args=tuple(map(_spelled_out, tree.args)))
    if not tree.is_call(*_NAMED_CURVES):
        return tree
    names, value = _named_curve(tree.name)
    if len(tree.args) != len(names) or any(argument.kind == "keyword" for argument in tree.args):
        raise ModelError(f"Cannot read {tree.text}. Write it as {tree.name}({', '.join(names)}).")
    given = dict(zip(map(column, names), tree.args, strict=True))
    return Tree("()", None, (with_replaced(value, given),), tree.text)


@cache
def _named_curve(name: str) -> tuple[list[str], Tree]:
    names, value = _NAMED_CURVES[name]
    return names.split(), parse(value)[0]
