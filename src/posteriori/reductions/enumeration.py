"""Summing out unknowns that have a few possible values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.distributions import Distribution, Support
from posteriori.graph import as_node, evaluate_draws, substitute, symbols_in
from posteriori.graph.special import logsumexp
from posteriori.model import Model, Unknown
from posteriori.model.coordinates import add_up
from posteriori.reductions.reduction import Reduction, Values, listed

# Each case is a copy of the terms that the discrete unknowns enter.
_MOST_CASES = 512


class _Elsewhere(Distribution):
    """The support of a prior whose density is counted in a factor."""

    settings = ("support", "proper")

    def __init__(self, support: Support, proper: bool) -> None:
        super().__init__(support=support, proper=proper)

    def log_density(self, x: Any) -> Any:
        return np.zeros(x.shape[: x.ndim - self.support.event_ndim])


def joint_values(unknowns: Sequence[Unknown], most: int) -> Values | None:
    """Every combination of the unknowns' values, along a first axis; None if there are too many."""
    choices: list[np.ndarray] = []
    for each in unknowns:
        values = each.prior.support.values
        if values is None or each.prior.event_shape or each.symbol.size > 30:
            return None
        choices += [values] * each.symbol.size
        if math.prod(map(len, choices)) > most or len(choices) > 30:
            return None
    columns = iter(np.meshgrid(*choices, indexing="ij"))
    return {
        each.symbol: np.stack(
            [next(columns).ravel() for _ in range(each.symbol.size)], axis=1, dtype=float
        ).reshape(-1, *each.symbol.shape)
        for each in unknowns
    }


def sum_out_discrete(model: Model) -> Reduction | None:
    """The model of the continuous unknowns, with the sum over the others as a factor."""
    discrete = [each for each in model.unknowns if each.prior.support.discrete]
    if not discrete or (cases := joint_values(discrete, _MOST_CASES)) is None:
        return None

    def touched(leaves: Sequence[Any]) -> bool:
        return not symbols_in(leaves).isdisjoint(cases)

    unknowns, terms = [], [each.log_prior() for each in discrete]
    for each in (each for each in model.unknowns if each.symbol not in cases):
        support = each.prior.support
        if touched(each.prior.leaves()):
            if symbols_in([getattr(support, end, None) for end in ("low", "high")]):
                return None
            terms.append(each.log_prior())
            each = replace(each, prior=_Elsewhere(support, each.prior.proper))
        unknowns.append(each)
    observed = [each for each in model.observations if touched(each.distribution.leaves())]
    terms += [each.log_likelihood() for each in observed]
    joint = add_up([*terms, *(each for each in model.factors if touched([each]))])
    count = len(cases[discrete[0].symbol])
    copies: Any = [
        substitute([joint], {node: x[case] for node, x in cases.items()})[0]
        for case in range(count)
    ]
    scores = as_node(np.stack(copies))

    def restore(values: Values, count: int, rng: np.random.Generator, workers: Any) -> Values:
        (found,) = evaluate_draws([scores], values)
        chosen = (found + rng.gumbel(size=(count, scores.size))).argmax(1)
        return {node: x[chosen] for node, x in cases.items()}

    smaller = replace(
        model,
        unknowns=tuple(unknowns),
        observations=tuple(each for each in model.observations if each not in observed),
        factors=(*(x for x in model.factors if not touched([x])), as_node(logsumexp(scores))),
        recorded={},
    )
    names = listed(each.name for each in discrete)
    return Reduction(
        smaller, f"Summed over the {count} cases of {names}, and drew them back.", restore
    )
