"""Keeping the limits that a prior sets on its parameters, once a reduction has removed the prior.

Integrated out or standardised, Normal(0, tau) leaves only tau², which would let tau be negative.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from posteriori.distributions import Support
from posteriori.distributions.array_supports import REAL_VECTORS
from posteriori.distributions.supports import POSITIVE, REAL
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in
from posteriori.model import Model, Unknown

# Parameters that need no guard: where they have no Cholesky factor, any form of the model is NaN.
_FACTORED_MATRICES = ("cov", "corr")


def guarded(model: Model, removed: Iterable[Unknown]) -> Model:
    """The model with a factor that is NaN wherever the removed priors were undefined."""
    limited = [pair for unknown in removed for pair in _limited_parameters(unknown)]
    if not limited:
        return model
    constrained = _within_supports(model, [parameter for _, parameter in limited])
    guards = []
    for (domain, parameter), reachable in zip(limited, constrained, strict=True):
        always_holds = domain.condition(reachable) is None
        if not always_holds and (is_valid := domain.condition(parameter)) is not None:
            guards.append(as_node(np.sum(np.where(is_valid, 0.0, np.nan))))
    return replace(model, factors=(*model.factors, *guards))


def is_positive(model: Model, value: Node) -> bool:
    """Whether the priors' supports prove an expression to be above 0."""
    (reachable,) = _within_supports(model, [value])
    return POSITIVE.condition(reachable) is None


def _limited_parameters(unknown: Unknown) -> list[tuple[Support, Node]]:
    """The prior's parameters that depend on unknowns and must stay in a domain, with that."""
    limited = []
    for name, domain in unknown.prior.domains.items():
        parameter = unknown.prior.parameters.get(name)
        is_unlimited = domain is REAL or domain is REAL_VECTORS or name in _FACTORED_MATRICES
        if type(parameter) is Node and not is_unlimited:
            limited.append((domain, parameter))
    return limited


def _within_supports(model: Model, expressions: list[Node]) -> list[Node]:
    """The expressions with each unknown as its constraining transform, which shows its range.

    A positive unknown becomes exp(u), for example, which `Support.condition` knows to be above 0.
    """
    used = symbols_in(expressions)
    transforms = {}
    for unknown in model.unknowns:
        support = unknown.prior.support
        if unknown.symbol in used and not support.discrete:
            unconstrained = symbol("u", support.free_shape(unknown.symbol.shape))
            transforms[unknown.symbol] = as_node(support.constrain(unconstrained)[0])
    return substitute(expressions, transforms)
