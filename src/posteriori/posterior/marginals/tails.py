"""`Tails`: how heavy the tails of a quantity can be, going by its priors and its arithmetic.

A posterior's tails are no heavier than its prior's. So most quantities are known to have a mean
and an sd, and only the draws of the others need be looked at.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from posteriori import distributions as families
from posteriori.distributions import Distribution, Interval
from posteriori.distributions.correlated.gaps import MultivariateNormalWithGaps
from posteriori.distributions.correlated.rows import Correlated
from posteriori.distributions.paths import Path
from posteriori.distributions.regression.hazards import ProportionalHazards
from posteriori.distributions.structured import StructuredNormal
from posteriori.graph import Node, Operand, topological
from posteriori.graph.elementwise import equals
from posteriori.graph.primitives import TESTS
from posteriori.model import Model


class Tails(IntEnum):
    """From the lightest to the heaviest."""

    BOUNDED = 0
    LIGHT = 1  # as those of sums and products of normals
    LOGNORMAL = 2  # the draws may be too few to estimate a moment
    POWER = 3  # a moment may not exist; also where nothing is known


class WithStatedTails(Distribution):
    """A distribution whose formula is not at hand, as in a file, though its `tails` may be."""

    tails: int = Tails.POWER


TailsOfSymbol = Callable[[Node], Tails]

# Levels of priors that are followed. A Python loop may chain more unknowns than it has frames.
_DEEPEST_HIERARCHY = 20
_BOUNDED_OPS = {*TESTS, "expit", "tanh", "erf", "ndtr", "sin", "cos", "arcsin", "arctan2"}
# These give a result that is at most a polynomial of their arguments.
_POLYNOMIAL_OPS = {
    *("add", "subtract", "multiply", "negative", "absolute", "sqrt", "floor", "detach"),
    *("softplus", "logaddexp", "arcsinh", "take", "reshape", "sum", "scatter", "matmul"),
    "cholesky",
}
_BOUNDED_FAMILIES = (
    ProportionalHazards,  # its draws end with the follow-up
    families.Dirichlet,
    families.LKJ,
    families.Multinomial,
)
# The tails of each family while its parameters are fixed.
_FAMILIES: dict[type[Distribution], Tails] = {
    families.Normal: Tails.LIGHT,
    families.HalfNormal: Tails.LIGHT,
    families.MultivariateNormal: Tails.LIGHT,
    MultivariateNormalWithGaps: Tails.LIGHT,
    families.ICAR: Tails.LIGHT,
    StructuredNormal: Tails.LIGHT,
    families.Laplace: Tails.LIGHT,
    families.Logistic: Tails.LIGHT,
    families.Exponential: Tails.LIGHT,
    families.Gamma: Tails.LIGHT,
    families.Poisson: Tails.LIGHT,
    families.Uniform: Tails.BOUNDED,
    families.NegativeBinomial: Tails.LOGNORMAL,
    families.LogNormal: Tails.LOGNORMAL,
    families.Weibull: Tails.LOGNORMAL,
}


def tails_of(expression: Operand, of_symbol: TailsOfSymbol) -> Tails:
    """The tails of an expression, given those of its symbols."""
    if not isinstance(expression, Node):
        return Tails.BOUNDED
    tails: dict[Node, Tails] = {}
    for node in topological([expression]):
        if node.op == "symbol":
            tails[node] = of_symbol(node)
        else:
            tails[node] = _tails_of_result(node, [tails[arg] for arg in node.args])
    return tails[expression]


def _tails_of_result(node: Node, args: list[Tails]) -> Tails:
    if node.op == "constant" or node.op in _BOUNDED_OPS:
        return Tails.BOUNDED
    if node.op == "where":
        return Tails.BOUNDED if _is_clip(node) else max(args[1:])
    if node.op in _POLYNOMIAL_OPS or (node.op == "divide" and node.args[1].op == "constant"):
        return max(args)
    if node.op in ("log", "log1p"):
        return Tails.LIGHT if args[0] < Tails.POWER else Tails.POWER
    if node.op in ("exp", "expm1") and args[0] <= Tails.LIGHT:
        return Tails.LOGNORMAL
    return Tails.POWER


class _Limited(NamedTuple):
    """np.maximum or np.minimum of a `value` and finite numbers."""

    value: Node
    is_maximum: bool


def _is_clip(node: Node) -> bool:
    """Whether a node limits a value from both sides, as np.clip does."""
    outer = _as_limited(node)
    inner = None if outer is None else _as_limited(outer.value)
    return outer is not None and inner is not None and outer.is_maximum != inner.is_maximum


def _as_limited(node: Node) -> _Limited | None:
    """A graph holds np.minimum(a, b) as where((a <= b) | (a != a), a, b), and | as a `where`."""
    if node.op != "where" or node.args[0].op != "where":
        return None
    either, a, b = node.args
    order, if_in_order, is_nan = either.args
    tests_for_nan = is_nan.op == "not_equal" and is_nan.args[0] is is_nan.args[1]
    is_either = equals(if_in_order, 1) and (tests_for_nan or equals(is_nan, 0))
    if not is_either or order.op != "less_equal" or set(order.args) != {a, b}:
        return None
    bound, value = (a, b) if a.op == "constant" else (b, a)
    is_finite = bound.op == "constant" and np.isfinite(bound.value).all()
    return _Limited(value, is_maximum=order.args[0] is b) if is_finite else None


def tails_of_family(distribution: Distribution, of_symbol: TailsOfSymbol) -> Tails:
    """The tails of a draw from a distribution, given those of the unknowns in its parameters."""
    if isinstance(distribution, WithStatedTails):
        return Tails(distribution.tails)
    if _is_bounded(distribution):
        return Tails.BOUNDED
    if parts := parts_of(distribution):
        own = max(tails_of_family(part, of_symbol) for part in parts)
        sizes = [distribution.parameters.get(bound) for bound in ("low", "high")]
    elif isinstance(distribution, Path):
        own = Tails.LIGHT if distribution.is_walk else Tails.LOGNORMAL
        sizes = list(distribution.leaves())
    else:
        own = _FAMILIES.get(type(distribution), Tails.POWER)
        sizes = list(distribution.leaves())
    if "rate" in distribution.parameters and type(distribution) is not families.Poisson:
        sizes.append(distribution.scale)  # a rate near 0 gives huge amounts
    return max([own, *(tails_of(size, of_symbol) for size in sizes if size is not None)])


def parts_of(distribution: Distribution) -> list[Distribution]:
    """The distributions that a mixture, a truncation or a like wrapper takes its values from."""
    if isinstance(distribution, families.Mixture):
        components = distribution.components
        return list(components) if isinstance(components, tuple) else [components]
    if isinstance(distribution, Correlated):
        return [distribution.distribution]
    wrappers = (families.Truncated, families.Censored, families.ZeroInflated, families.Ordered)
    if isinstance(distribution, wrappers):
        return [part for part in distribution.parameters.values() if isinstance(part, Distribution)]
    return []


def _is_bounded(distribution: Distribution) -> bool:
    if isinstance(distribution, _BOUNDED_FAMILIES):
        return True
    support = distribution.support
    if not isinstance(support, Interval):
        return False
    ends = (support.low, support.high)
    return all(not isinstance(end, Node) and np.isfinite(end).all() for end in ends)


def tails_of_unknowns(model: Model) -> TailsOfSymbol:
    """The tails of each unknown of a model, from its prior."""
    priors = {unknown.symbol: unknown.prior for unknown in model.unknowns}
    known: dict[Node, Tails] = {}
    depth = 0

    def of_symbol(symbol: Node) -> Tails:
        nonlocal depth
        if symbol not in priors or depth > _DEEPEST_HIERARCHY:
            return Tails.POWER
        if symbol not in known:
            depth += 1
            known[symbol] = tails_of_family(priors[symbol], of_symbol)
            depth -= 1
        return known[symbol]

    return of_symbol
