"""Integrating out Beta and Dirichlet probabilities, and Gamma rates, of counts.

Their priors may depend on other unknowns, as where each group has its own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.distributions import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Dirichlet,
    Distribution,
    Gamma,
    Multinomial,
    Poisson,
)
from posteriori.distributions.counts import log_choose
from posteriori.errors import listed
from posteriori.graph import Node, as_node, symbols_in
from posteriori.graph.special import gammaln, log_rising, xlogy
from posteriori.model import Model, Observation, Unknown
from posteriori.reductions.analysis.flattened import flat, group_totals, is_zero, where_counted
from posteriori.reductions.analysis.multiples import NotLinear, Part, multiples
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.restoring import sampler

_MOST_EVENTS = 1e11  # the integral's terms cancel, and with more their rounding shows

# An observation, and how its rows see the unknown
Seen = list[tuple[Observation, Part]]
# The log likelihood with the unknown integrated out, and its posterior given the others
Integral = tuple[Any, Distribution]


def collapse_rates(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, with the integrals as factors."""
    posteriors: dict[Unknown, Distribution] = {}
    for unknown in model.unknowns:
        if type(unknown.prior) not in _RULES or unknown.symbol.size < 2:
            continue
        rule, likelihoods = _RULES[type(unknown.prior)]
        if not (seen := _seen(model, unknown, likelihoods)) or not (found := rule(unknown, seen)):
            continue
        integral, posteriors[unknown] = found
        used = [observed for observed, _ in seen]
        model = replace(
            model,
            unknowns=tuple(each for each in model.unknowns if each is not unknown),
            observations=tuple(each for each in model.observations if each not in used),
            factors=(*model.factors, as_node(integral)),
            recorded={},
        )
    if not posteriors:
        return None
    return Reduction(
        model,
        f"Integrated out {listed(each.name for each in posteriors)}, conjugate to the counts; "
        "these were drawn back exactly.",
        sampler({each.symbol: posterior for each, posterior in posteriors.items()}),
    )


def _seen(model: Model, unknown: Unknown, likelihoods: tuple[type, ...]) -> Seen:
    """The observations whose rate is a multiple of the unknown, if nothing else uses it."""
    node, seen = unknown.symbol, []
    if node in symbols_in([*model.factors, *(x for u in model.unknowns for x in u.prior.leaves())]):
        return []
    for each in model.observations:
        if node not in symbols_in(leaves := each.distribution.leaves()):
            continue
        if type(each.distribution) not in likelihoods or symbols_in(leaves[:-1]):
            return []
        try:
            offset, parts = multiples(as_node(leaves[-1]), _shape_of_rates(each), [node])
        except NotLinear:
            return []
        if len(parts) != 1 or not is_zero(offset):
            return []
        seen.append((each, parts[0]))
    return seen if sum(_events(each) for each, _ in seen) <= _MOST_EVENTS else []


def _events(observed: Observation) -> float:
    trials = getattr(observed.distribution, "n", observed.values)
    return float(_weights(observed) @ np.broadcast_to(trials, observed.batch_shape).ravel())


def _shape_of_rates(observed: Observation) -> tuple[int, ...]:
    family: Any = observed.distribution
    return observed.values.shape + (family.p.shape[-1:] if type(family) is Categorical else ())


def _weights(observed: Observation) -> np.ndarray:
    weights = 1.0 if observed.weights is None else observed.weights
    return np.broadcast_to(weights, observed.batch_shape).ravel()


def _rising(a: Node, counts: np.ndarray) -> Any:
    """Σ log Γ(a + count) - log Γ(a), with equal terms computed once."""
    if a.shape:
        return np.sum(log_rising(a, counts))
    distinct, repeats = np.unique(counts, return_counts=True)
    return np.sum(log_rising(a, distinct) * repeats)


def _beta(unknown: Unknown, seen: Seen) -> Integral | None:
    """log B(a + hits, b + misses) - log B(a, b), and the ways to order the trials."""
    shape, size = unknown.symbol.shape, unknown.symbol.size
    hits, misses, ways = np.zeros(size), np.zeros(size), 0.0
    for observed, (_, groups, multiplier) in seen:
        if not is_zero(multiplier - 1):
            return None
        k, weights = observed.values.ravel(), _weights(observed)
        n = np.broadcast_to(getattr(observed.distribution, "n", 1.0), observed.values.shape).ravel()
        hits += np.bincount(groups, weights * k, size)
        misses += np.bincount(groups, weights * (n - k), size)
        ways += weights @ log_choose(n, k)
    prior: Any = unknown.prior
    a, b = flat(prior.a, shape), flat(prior.b, shape)
    integral = ways + _rising(a, hits) + _rising(b, misses) - _rising(a + b, hits + misses)
    return integral, Beta(*(x.reshape(shape) for x in (a + hits, b + misses)))


def _gamma(unknown: Unknown, seen: Seen) -> Integral | None:
    """A negative binomial for each group's total, times a multinomial for its rows."""
    shape, size = unknown.symbol.shape, unknown.symbol.size
    counts, exposure, rows = np.zeros(size), 0.0, 0.0
    for observed, (_, groups, multiplier) in seen:
        k, weights = observed.values.ravel(), _weights(observed)
        multiplier = where_counted(multiplier, weights, 1.0)
        counts += np.bincount(groups, weights * k, size)
        exposure += group_totals(multiplier * weights, groups, size)
        terms = xlogy(weights * k, multiplier) + np.where(multiplier < 0, np.nan, 0.0)
        rows += np.sum(terms) - weights @ gammaln(k + 1)
    prior: Any = unknown.prior
    a, rate = flat(prior.shape, shape), flat(prior.rate, shape)
    terms = (a + counts) * np.log1p(exposure / rate) + counts * np.log(rate)
    after, more = ((x + np.zeros(size)).reshape(shape) for x in (a + counts, rate + exposure))
    return rows + _rising(a, counts) - np.sum(terms), Gamma(after, rate=more)


def _dirichlet(unknown: Unknown, seen: Seen) -> Integral | None:
    """As for the Beta. Each row must see one whole set of shares, in any order."""
    shape, kinds = unknown.symbol.shape, unknown.symbol.shape[-1]
    counts, ways = np.zeros(unknown.symbol.size), 0.0
    for observed, (_, places, multiplier) in seen:
        places, weights = places.reshape(-1, _shape_of_rates(observed)[-1]), _weights(observed)
        whole = places[:, :1] // kinds * kinds + np.arange(kinds)
        if not (is_zero(multiplier - 1) and np.array_equal(np.sort(places), whole)):
            return None
        k = observed.values.reshape(len(places), -1)
        if type(observed.distribution) is Categorical:
            places, k = np.take_along_axis(places, k.astype(int), 1), np.ones(k.shape)
        counts += np.bincount(places.ravel(), (weights[:, None] * k).ravel(), len(counts))
        ways += weights @ (gammaln(k.sum(1) + 1) - gammaln(k + 1).sum(1))
    prior: Any = unknown.prior
    a, table = prior.concentration, counts.reshape(shape)
    totals = flat(np.sum(a, -1), shape[:-1])
    integral = ways + _rising(flat(a, shape), counts) - _rising(totals, table.sum(-1).ravel())
    return integral, Dirichlet(a + table)


_RULES: dict[type, tuple[Callable[[Unknown, Seen], Integral | None], tuple[type, ...]]] = {
    Beta: (_beta, (Bernoulli, Binomial)),
    Gamma: (_gamma, (Poisson,)),
    Dirichlet: (_dirichlet, (Categorical, Multinomial)),
}
