"""Keeping the limits that a prior sets on its parameters, once a reduction has removed the prior.

Integrated out or standardised, Normal(0, tau) leaves only tau², which would let tau be negative.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from posteriori.distributions.array_supports import REAL_VECTORS
from posteriori.distributions.supports import POSITIVE, REAL
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in
from posteriori.model import Model, Unknown

# Without a Cholesky factor, these give NaN in any form of the model.
_FACTORED = ("cov", "corr")


def guarded(model: Model, removed: Iterable[Unknown]) -> Model:
    """The model with a factor of NaN wherever the removed priors had one."""
    limited = [
        (domain, value)
        for each in removed
        for name, domain in each.prior.domains.items()
        if type(value := each.prior.parameters.get(name)) is Node
        if domain is not REAL and domain is not REAL_VECTORS and name not in _FACTORED
    ]
    if not limited:
        return model
    parameters = [value for _, value in limited]
    doubts = [
        condition
        for (domain, value), possible in zip(limited, _possible(model, parameters), strict=True)
        if domain.condition(possible) is not None
        if (condition := domain.condition(value)) is not None
    ]
    factors = (as_node(np.sum(np.where(each, 0.0, np.nan))) for each in doubts)
    return replace(model, factors=(*model.factors, *factors))


def is_positive(model: Model, value: Node) -> bool:
    """Whether the priors' supports prove an expression to be above 0."""
    return POSITIVE.condition(_possible(model, [value])[0]) is None


def _possible(model: Model, values: list[Node]) -> list[Node]:
    used = symbols_in(values)
    within = {x.symbol: _within_support(x) for x in model.unknowns if x.symbol in used}
    return substitute(values, within)


def _within_support(unknown: Unknown) -> Node:
    """An expression from which the unknown's range can be read."""
    support = unknown.prior.support
    if support.discrete:
        return unknown.symbol
    return as_node(support.constrain(symbol("u", support.free_shape(unknown.symbol.shape)))[0])
