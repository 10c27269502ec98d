"""The value of an expression of which some parts are unknown, as in a non-linear formula."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from posteriori.errors import ModelError, suggest
from posteriori.formula.notation.functions import OF_ROWS, OPERATORS, TESTS, arguments
from posteriori.formula.notation.syntax import Tree
from posteriori.graph import Operand
from posteriori.graph.special import expit, ndtr

# Functions of Stan and R that curves are written with, and how many arguments each takes
OF_CURVES: dict[str, tuple[Callable[..., Operand], int]] = {
    **dict.fromkeys(("inv_logit", "plogis", "expit"), (expit, 1)),
    **dict.fromkeys(("Phi", "pnorm"), (ndtr, 1)),
    "expm1": (np.expm1, 1),
    "tanh": (np.tanh, 1),
    "inv": (lambda x: 1 / x, 1),
    "square": (np.square, 1),
    "fabs": (np.abs, 1),
    "step": (lambda x: np.where(np.greater_equal(x, 0), 1.0, 0.0), 1),
    "pow": (np.power, 2),
    "fmin": (np.minimum, 2),
    "fmax": (np.maximum, 2),
}


def known_parts(tree: Tree, unknown: Collection[Tree]) -> Iterator[Tree]:
    """The largest parts of an expression that the rows alone give."""
    if tree in unknown:
        return
    is_known = not any(part in unknown or part.is_call(*OF_CURVES) for part in tree.walk())
    if is_known:
        yield tree
        return
    for argument in _arguments(tree):
        yield from known_parts(argument, unknown)


def value_of(tree: Tree, given: Mapping[Tree, Operand]) -> Operand:
    """An expression, from the values of its unknown and its known parts."""
    if tree in given:
        return given[tree]
    values = [value_of(argument, given) for argument in _arguments(tree)]
    if tree.kind in OPERATORS:
        return OPERATORS[tree.kind](*values)
    if tree.kind in TESTS:
        return np.where(TESTS[tree.kind](*values), 1.0, 0.0)
    if tree.name == "ifelse":
        test, yes, no = values
        return np.where(np.not_equal(test, 0), yes, no)
    function = OF_CURVES[tree.name][0] if tree.name in OF_CURVES else OF_ROWS[tree.name]
    return function(*values)


def with_replaced(tree: Tree, parts: Mapping[Tree, Tree]) -> Tree:
    """An expression with some of its parts replaced by others."""
    if tree in parts:
        return parts[tree]
    return replace(tree, args=tuple(with_replaced(argument, parts) for argument in tree.args))


def _arguments(tree: Tree) -> list[Tree]:
    if tree.kind in OPERATORS or tree.kind in TESTS:
        return list(tree.args)
    if tree.is_call(*OF_ROWS):
        return list(arguments(tree).values())
    if not tree.is_call(*OF_CURVES):
        known = suggest(tree.name, [*OF_ROWS, *OF_CURVES], 40)
        raise ModelError(f"{tree.text} cannot be computed from a value that is unknown. {known}")
    _, count = OF_CURVES[tree.name]
    if len(tree.args) != count or any(argument.kind == "keyword" for argument in tree.args):
        raise ModelError(f"Cannot read {tree.text}: {tree.name} takes {count} unnamed argument(s).")
    return list(tree.args)
