"""Priors as text, such as "Normal(0, 10)": read without running code, and written exactly."""

import inspect
import math
import operator
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from posteriori import distributions
from posteriori.distributions import Distribution
from posteriori.errors import ModelError, suggest
from posteriori.formula.notation.slips import IN_PRIORS
from posteriori.formula.notation.syntax import Tree, parse
from posteriori.formula.priors.shrinking import horseshoe_of_brms
from posteriori.model.shrinkage import R2D2, Horseshoe

# A number fixes the parameter.
Prior: TypeAlias = Distribution | float
_Argument: TypeAlias = "Prior | list[_Argument]"

# Text names a distribution and its parameters as the manual does, whatever the class is called.
_FAMILIES = {
    name: family
    for name in distributions.__all__
    if isinstance(family := getattr(distributions, name), type)
    and Distribution in family.__mro__[1:]
} | {"Horseshoe": Horseshoe, "R2D2": R2D2}
# As Stan and brms write them, with their parameters in Stan's order and meaning
_OF_STAN: dict[str, Callable[..., Prior]] = {
    "normal": distributions.Normal,
    "std_normal": lambda: distributions.Normal(0, 1),
    "student_t": distributions.StudentT,
    "cauchy": distributions.Cauchy,
    "double_exponential": distributions.Laplace,
    "logistic": distributions.Logistic,
    "lognormal": distributions.LogNormal,
    "beta": distributions.Beta,
    "uniform": distributions.Uniform,
    "exponential": lambda rate: distributions.Exponential(rate=rate),
    "gamma": lambda shape, rate: distributions.Gamma(shape, rate=rate),
    "inv_gamma": lambda shape, scale: distributions.InverseGamma(shape, scale=scale),
    "weibull": lambda shape, scale: distributions.Weibull(shape, scale=scale),
    "chi_square": lambda nu: distributions.Gamma(nu / 2, rate=0.5),
    # A formula reads only eta.
    **dict.fromkeys(
        ("lkj", "lkj_corr", "lkj_corr_cholesky"), lambda eta: distributions.LKJ(2, eta)
    ),
    "dirichlet": distributions.Dirichlet,
    "horseshoe": horseshoe_of_brms,
    "constant": lambda value: value,
}
# What a number may be worked out with, as in normal(log(5), log(2) / 1.96)
_ARITHMETIC: dict[str, Callable[..., float]] = {
    "+": lambda *summands: math.fsum(summands),
    "-": operator.neg,
    "*": lambda a, b: float(a) * b,
    "/": operator.truediv,
    "^": math.pow,
    "()": float,
    "log": lambda x: math.log(x),  # without a base
    "exp": math.exp,
    "sqrt": math.sqrt,
    "logit": lambda p: math.log(p / (1 - p)),
}
_PUBLIC_NAMES = {family: name for name, family in _FAMILIES.items()}


def read_prior(text: str) -> Prior:
    """The distribution, or the number, that a text states."""
    statements = parse(text, IN_PRIORS)
    prior = _value(statements[0])
    if len(statements) > 1 or isinstance(prior, list):
        raise ModelError(f"A prior is one distribution or one number, not {text!r}.")
    return prior if isinstance(prior, Distribution) else float(prior)


def read_named_priors(texts: Iterable[str] | None) -> dict[str, Prior]:
    """The priors of texts such as "Days=Normal(0, 10)", by name."""
    priors: dict[str, Prior] = {}
    for text in texts or ():
        name, prior = _name_and_prior(text)
        if _holds_a_prior(name):
            raise ModelError(
                f"{text!r} holds two priors. Give each on a line or option of its own."
            )
        if name in priors:
            raise ModelError(f"{name!r} is given two priors. Leave one out.")
        priors[name] = read_prior(prior)
    return priors


def write_prior(prior: object) -> str:
    """The text from which `read_prior` makes exactly this prior."""
    if isinstance(prior, Distribution):
        name = _PUBLIC_NAMES.get(type(prior))
        if name is None:
            raise ModelError(
                f"The prior {prior!r} is defined by code, which is never saved. Use one of the "
                "library's distributions, or state the model as a function."
            )
        given = [f"{k}={write_prior(v)}" for k, v in prior.parameters.items() if v is not None]
        return f"{name}({', '.join(given)})"
    if isinstance(prior, np.ndarray | np.generic):
        prior = prior.tolist()
    if isinstance(prior, list | tuple):
        return f"[{', '.join(map(write_prior, prior))}]"
    return repr(prior)


def _name_and_prior(text: str) -> tuple[str, str]:
    """Split at the last = or ~ outside brackets, since names and priors may both hold one."""
    depth = 0
    for place in range(len(text) - 1, 0, -1):
        depth += (text[place] in ")]") - (text[place] in "([")
        if text[place] in "=~" and depth <= 0:
            return text[:place].strip(), text[place + 1 :]
    raise ModelError(f"Write a prior as NAME=PRIOR, such as 'x=Normal(0, 10)', not {text!r}.")


def _holds_a_prior(name: str) -> bool:
    """Whether what precedes the last = of a text has an = or ~ and a distribution of its own."""
    called = re.findall(r"[=~]\s*(?:po\.)?(\w+)\(", name)
    return any(family in _FAMILIES or family in _OF_STAN for family in called)


def _value(tree: Tree) -> _Argument:
    if isinstance(tree.value, int | float):
        return tree.value
    if tree.kind == "column" and tree.value in ("inf", "Inf"):
        return math.inf
    if tree.kind == "list":
        return [_value(arg) for arg in tree.args]
    operation = _ARITHMETIC.get(tree.name if tree.kind == "call" else tree.kind)
    if operation is not None:
        return _worked_out(operation, tree)
    if tree.kind == "call":
        return _distribution(tree)
    raise ModelError(
        f"A prior is made of distributions and plain numbers, as in Normal(0, 10), but "
        f"{tree.text!r} is neither."
    )


def _worked_out(operation: Callable[..., float], tree: Tree) -> float:
    numbers = [_value(arg) for arg in tree.args]
    if all(isinstance(number, int | float) for number in numbers):
        with suppress(ArithmeticError, TypeError, ValueError):
            return operation(*numbers)
    raise ModelError(f"{tree.text!r} in a prior does not come to a number.")


def _distribution(call: Tree) -> Prior:
    name = call.name.removeprefix("po.")
    make = _FAMILIES.get(name) or _OF_STAN.get(name)
    if name == "lasso":
        raise ModelError("brms's lasso(), whose scale is unknown, is not supported in a formula.")
    if make is None:
        raise ModelError(f"There is no distribution {name!r}. {suggest(name, _FAMILIES, 50)}")
    unnamed = [_value(arg) for arg in call.args if arg.kind != "keyword"]
    named = {arg.name: _value(arg.args[0]) for arg in call.args if arg.kind == "keyword"}
    if len(unnamed) + len(named) < len(call.args):
        raise ModelError(f"{call.text} names a parameter twice.")
    try:
        return make(*unnamed, **named)
    except TypeError:
        has_decimal_commas = re.search(r"\d,\d", call.text)
        advice = " Write decimals with a point, as in 0.5." if has_decimal_commas else ""
        raise ModelError(
            f"Cannot read the prior {call.text}: it is written {name}({_parameters(make)}).{advice}"
        ) from None


def _parameters(make: Callable[..., Prior]) -> str:
    """Such as "shape, rate=, scale=", for a message."""
    parameters = inspect.signature(make).parameters.values()
    by_name = [f"{x.name}=" for x in parameters if x.kind is x.KEYWORD_ONLY]
    in_order = [x.name for x in parameters if x.kind is not x.KEYWORD_ONLY]
    return ", ".join([*in_order, *by_name])
