"""The prior, likelihood and posterior of one number, as curves to draw.

The likelihood, with the other unknowns averaged out, is the posterior over the prior.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from posteriori.distributions import Distribution
from posteriori.errors import ModelError
from posteriori.graph import Node, evaluate_draws, is_symbolic, symbols_in
from posteriori.inference.fit import Fit
from posteriori.model import Model
from posteriori.model.model import drawn_in_turn
from posteriori.plots.learning import Curves
from posteriori.plots.smoothing import bandwidth, centres, density, quantiles, smoothed
from posteriori.posterior.prediction.parameters import parameter
from posteriori.reductions.analysis.dependence import with_ancestors

# Points along a curve; also the most whole numbers that get a bar each
_CELLS = 240
# The most distinct fractional values that get a bar each
_MOST_VALUES = 40
# Draws from the priors: as many as fit in so many numbers (32 MB), between these bounds
_MOST_PRIOR_NUMBERS = 4_000_000
_PRIOR_DRAWS = 20_000
_FEWEST_PRIOR_DRAWS = 1000
# The likelihood is in view once it has fallen to this share of its peak at both edges.
_EDGE_SHARE = 0.05

# A prior's distribution, or draws from it, or None where neither can be had
_Prior: TypeAlias = Distribution | np.ndarray | None


def curves_of(fit: Fit, name: str, element: int) -> Curves:
    """The curves of one element of a reported quantity."""
    marginal, node = parameter(fit, name), fit.model.recorded[name]
    title = marginal.scalar_names()[element]
    draws = marginal.draws.reshape(-1, node.size)[:, element]
    prior: _Prior = _stated_prior(fit.model, node, element)
    if prior is None:
        prior = _prior_draws(fit.model, node, element)
    exact = None if marginal.exact is None else _member(marginal.exact, node, element)
    with np.errstate(all="ignore"):
        values = np.unique(draws)
        are_whole = (np.floor(values) == values).all()
        most_bars = _CELLS if are_whole else min(_MOST_VALUES, len(draws) // 10)
        if len(values) <= most_bars:
            return _discrete(title, draws, exact, prior)
        if isinstance(prior, Distribution) and prior.support.discrete:
            prior = None  # too many values for bars, and none between them for a curve
        if exact is not None and isinstance(prior, Distribution):
            return _exact(title, draws, exact, prior)
        return _estimated(title, draws, prior)


def _member(distribution: Distribution, node: Node, element: int) -> Distribution:
    return distribution.select(np.arange(node.size).reshape(node.shape) == element)


def _stated_prior(model: Model, node: Node, element: int) -> Distribution | None:
    """The element's prior, if the element is an unknown whose prior involves no other."""
    while node.op in ("take", "reshape") and len(node.args) == 1:
        element = int(np.ravel(node.value)[element]) if node.op == "take" else element
        node = node.args[0]
    prior = next((unknown.prior for unknown in model.unknowns if unknown.symbol is node), None)
    if prior is None or prior.event_shape or is_symbolic(prior.leaves()) or model.factors:
        return None
    if type(prior).log_density is Distribution.log_density:  # a file held only its description
        return None
    return _member(prior, node, element)


def _prior_draws(model: Model, node: Node, element: int) -> np.ndarray | None:
    """The element under draws from the priors, if they can be drawn from."""
    needed = with_ancestors(model, symbols_in([node]))
    count = min(_PRIOR_DRAWS, _MOST_PRIOR_NUMBERS // max(sum(x.size for x in needed), 1))
    if model.factors or not needed or count < _FEWEST_PRIOR_DRAWS:
        return None
    unknowns = (unknown for unknown in model.unknowns if unknown.symbol in needed)
    try:
        values = drawn_in_turn(unknowns, count, np.random.default_rng(0))
    except ModelError:
        return None
    draws = evaluate_draws([node], values)[0].reshape(count, -1)[:, element]
    return draws if np.isfinite(draws).all() else None


def _discrete(title: str, draws: np.ndarray, exact: Distribution | None, prior: _Prior) -> Curves:
    values = np.unique(draws).astype(float)
    if isinstance(prior, np.ndarray) and len(possible := np.union1d(values, prior)) <= _MOST_VALUES:
        values = possible

    def shares(of: np.ndarray) -> np.ndarray:
        ordered = np.sort(of)
        return (ordered.searchsorted(values, "right") - ordered.searchsorted(values)) / len(of)

    before = np.full(len(values), np.nan)
    if prior is not None:
        before = (
            shares(prior) if isinstance(prior, np.ndarray) else np.exp(prior.log_density(values))
        )
    after = shares(draws)
    if exact is not None:
        after = np.diff(exact.cdf(values), prepend=exact.cdf(np.nextafter(values[:1], -np.inf)))
    return Curves(title, values, before, np.where(before > 0, after / before, np.nan), after, True)


def _window(draws: np.ndarray, prior: _Prior, margin: float) -> np.ndarray:
    """Edges that reach past the bulk of the draws, but not past what the prior allows."""
    low, high = quantiles(draws, [0.005, 0.995])
    low, high = low - margin * (high - low), high + margin * (high - low)
    if isinstance(prior, Distribution):
        low, high = max(low, np.min(prior.support.low)), min(high, np.max(prior.support.high))
    else:
        seen = draws if prior is None else np.concatenate([draws, prior])
        low, high = max(low, seen.min()), min(high, seen.max())
    return np.linspace(low, high, _CELLS + 1)


def _exact(title: str, draws: np.ndarray, exact: Distribution, prior: Distribution) -> Curves:
    """The window widens until it shows the peaks of the likelihood and of a prior that matters."""
    for margin in (0.3, 0.6, 1.0, 2.0, 4.0):
        x = centres(_window(draws, prior, margin))
        before, after = prior.log_density(x), exact.log_density(x)
        likelihood = np.exp(after - before - np.nanmax(after - before))
        if max(likelihood[0], likelihood[-1]) < _EDGE_SHARE or np.ptp(likelihood) < 1e-6:
            break
    shown = np.exp(before) if prior.proper else np.full(_CELLS, np.nan)
    return Curves(title, x, shown, likelihood, np.exp(after))


def _estimated(title: str, draws: np.ndarray, prior: _Prior) -> Curves:
    edges, width = _window(draws, prior, 0.2), 1.5 * bandwidth(draws)
    x, after, blank = centres(edges), density(draws, edges, width), np.full(_CELLS, np.nan)
    if prior is None:
        return Curves(title, x, blank, blank, after)
    if isinstance(prior, Distribution):
        before = np.exp(prior.log_density(x))
        shown = before if prior.proper else blank
    else:
        shown = before = density(prior, edges, bandwidth(prior))
    return Curves(title, x, shown, _ratio(draws, x, after, before, width), after)


def _ratio(
    draws: np.ndarray, x: np.ndarray, after: np.ndarray, before: np.ndarray, width: float
) -> np.ndarray:
    """The posterior over a prior that is blurred as much, where there are draws enough to tell."""
    low, high = quantiles(draws, [0.01, 0.99])
    blurred = smoothed(before, width / (x[1] - x[0]))
    return np.where((x >= low) & (x <= high) & (blurred > 0), after / blurred, np.nan)
