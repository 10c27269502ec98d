"""Integrating out Beta and Dirichlet probabilities, and Gamma rates, of counts.

Their priors may depend on other unknowns, as where each group has its own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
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
from posteriori.graph import Node, Shape, as_node, constant, symbols_in
from posteriori.graph.special import gammaln, log_rising, xlogy
from posteriori.model import Model, Observation, Unknown
from posteriori.reductions.analysis.dependence import hyperparameters
from posteriori.reductions.analysis.flattened import flat, group_totals, is_zero, where_counted
from posteriori.reductions.analysis.multiples import NotLinear, multiples
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.restoring import sampler

_MOST_EVENTS = 1e11  # the integral's terms cancel, and with more their rounding shows


class _Use(NamedTuple):
    """An observation whose i-th rate or probability is multiplier[i] * unknown.flat[places[i]]."""

    observed: Observation
    places: IntArray
    multiplier: Node


class _Integral(NamedTuple):
    """The log likelihood with an unknown integrated out, and its posterior given the others."""

    log_likelihood: Node
    posterior: Distribution


class _Rule(NamedTuple):
    """The likelihoods to which a prior is conjugate, and the integral over it."""

    likelihoods: tuple[type[Distribution], ...]
    integrate: Callable[[Unknown, list[_Use]], _Integral | None]


def collapse_rates(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, with the integrals as factors."""
    posteriors: dict[Unknown, Distribution] = {}
    for unknown in model.unknowns:
        rule = _RULES.get(type(unknown.prior))
        if rule is None or unknown.symbol.size < 2:
            continue
        uses = _conjugate_uses(model, unknown.symbol, rule)
        if not uses or (integral := rule.integrate(unknown, uses)) is None:
            continue
        posteriors[unknown] = integral.posterior
        absorbed = [use.observed for use in uses]
        model = replace(
            model,
            unknowns=tuple(other for other in model.unknowns if other is not unknown),
            observations=tuple(other for other in model.observations if other not in absorbed),
            factors=(*model.factors, integral.log_likelihood),
            recorded={},
        )
    if not posteriors:
        return None
    names = listed(unknown.name for unknown in posteriors)
    return Reduction(
        model,
        f"Integrated out {names}, conjugate to the counts; these were drawn back exactly.",
        sampler({unknown.symbol: posterior for unknown, posterior in posteriors.items()}),
    )


def _conjugate_uses(model: Model, node: Node, rule: _Rule) -> list[_Use]:
    """The observations whose rate is a multiple of the unknown; none if anything else uses it."""
    if node in symbols_in(model.factors) or node in hyperparameters(model):
        return []
    uses = []
    for observed in model.observations:
        leaves = observed.distribution.leaves()
        if node not in symbols_in(leaves):
            continue
        *trials, rate = leaves
        if type(observed.distribution) not in rule.likelihoods or symbols_in(trials):
            return []
        try:
            offset, parts = multiples(as_node(rate), _shape_of_rates(observed), [node])
        except NotLinear:
            return []
        if len(parts) != 1 or not is_zero(offset):
            return []
        uses.append(_Use(observed, parts[0].columns, parts[0].multiplier))
    return uses if sum(_event_count(use.observed) for use in uses) <= _MOST_EVENTS else []


def _event_count(observed: Observation) -> float:
    """The number of trials where that is stated, else the total of the values."""
    events = observed.distribution.parameters.get("n", observed.values)
    return float(_weights(observed) @ np.broadcast_to(events, observed.batch_shape).ravel())


def _shape_of_rates(observed: Observation) -> Shape:
    if type(observed.distribution) is Categorical:
        return (*observed.values.shape, observed.distribution.p.shape[-1])
    return observed.values.shape


def _weights(observed: Observation) -> FloatArray:
    weights = 1.0 if observed.weights is None else observed.weights
    return np.broadcast_to(weights, observed.batch_shape).ravel()


def _total_log_rising(a: Node, counts: FloatArray) -> Node:
    """Σ log Γ(a + count) - log Γ(a), with equal terms computed once."""
    if a.shape:
        return as_node(np.sum(log_rising(a, counts)))
    distinct, repeats = np.unique(counts, return_counts=True)
    return as_node(np.sum(log_rising(a, distinct) * repeats))


def _beta(unknown: Unknown, uses: list[_Use]) -> _Integral | None:
    """Σ_rows log C(n, k) + Σ_groups log B(a + successes, b + failures) - log B(a, b)."""
    shape, size = unknown.symbol.shape, unknown.symbol.size
    successes, failures, log_orderings = np.zeros(size), np.zeros(size), 0.0
    for observed, groups, multiplier in uses:
        if not is_zero(multiplier - 1):
            return None
        k, weights = observed.values.ravel(), _weights(observed)
        trials = observed.distribution.parameters.get("n", 1.0)
        n = np.broadcast_to(trials, observed.values.shape).ravel()
        successes += np.bincount(groups, weights * k, size)
        failures += np.bincount(groups, weights * (n - k), size)
        log_orderings += float(weights @ log_choose(n, k))
    a, b = flat(unknown.prior.a, shape), flat(unknown.prior.b, shape)
    log_likelihood = (
        log_orderings
        + _total_log_rising(a, successes)
        + _total_log_rising(b, failures)
        - _total_log_rising(a + b, successes + failures)
    )
    posterior = Beta((a + successes).reshape(shape), (b + failures).reshape(shape))
    return _Integral(log_likelihood, posterior)


def _gamma(unknown: Unknown, uses: list[_Use]) -> _Integral:
    """For a group with total count K and total exposure E, under Gamma(a, rate):

    Π_rows exposure^k / k! × Γ(a + K) / Γ(a) × rate^-K (1 + E / rate)^-(a + K)
    """
    shape, size = unknown.symbol.shape, unknown.symbol.size
    counts, total_exposure, row_terms = np.zeros(size), constant(0.0), constant(0.0)
    for observed, groups, multiplier in uses:
        k, weights = observed.values.ravel(), _weights(observed)
        exposure = where_counted(multiplier, weights, 1.0)
        counts += np.bincount(groups, weights * k, size)
        total_exposure += group_totals(exposure * weights, groups, size)
        # A negative rate must stay undefined, even in a row that counted 0.
        log_powers = xlogy(weights * k, exposure) + np.where(exposure < 0, np.nan, 0.0)
        row_terms += np.sum(log_powers) - weights @ gammaln(k + 1)
    a, rate = flat(unknown.prior.shape, shape), flat(unknown.prior.rate, shape)
    rate_terms = (a + counts) * np.log1p(total_exposure / rate) + counts * np.log(rate)
    log_likelihood = row_terms + _total_log_rising(a, counts) - np.sum(rate_terms)
    posterior_rate = rate + total_exposure + np.zeros(size)
    posterior = Gamma((a + counts).reshape(shape), rate=posterior_rate.reshape(shape))
    return _Integral(log_likelihood, posterior)


def _dirichlet(unknown: Unknown, uses: list[_Use]) -> _Integral | None:
    """As for the Beta. Each row must see one whole set of shares, in any order."""
    shape = unknown.symbol.shape
    category_count = shape[-1]
    counts, log_orderings = np.zeros(unknown.symbol.size), 0.0
    for observed, flat_places, multiplier in uses:
        places, weights = flat_places.reshape(-1, _shape_of_rates(observed)[-1]), _weights(observed)
        whole_sets = places[:, :1] // category_count * category_count + np.arange(category_count)
        if not is_zero(multiplier - 1) or not np.array_equal(np.sort(places), whole_sets):
            return None
        k = observed.values.reshape(len(places), -1)
        if type(observed.distribution) is Categorical:  # a count of 1 for the row's category
            places, k = np.take_along_axis(places, k.astype(int), 1), np.ones(k.shape)
        counts += np.bincount(places.ravel(), (weights[:, None] * k).ravel(), len(counts))
        log_orderings += weights @ (gammaln(k.sum(1) + 1) - gammaln(k + 1).sum(1))
    concentration, table = unknown.prior.concentration, counts.reshape(shape)
    total_concentration = flat(np.sum(concentration, -1), shape[:-1])
    log_likelihood = (
        log_orderings
        + _total_log_rising(flat(concentration, shape), counts)
        - _total_log_rising(total_concentration, table.sum(-1).ravel())
    )
    return _Integral(log_likelihood, Dirichlet(concentration + table))


_RULES: dict[type[Distribution], _Rule] = {
    Beta: _Rule((Bernoulli, Binomial), _beta),
    Gamma: _Rule((Poisson,), _gamma),
    Dirichlet: _Rule((Categorical, Multinomial), _dirichlet),
}
