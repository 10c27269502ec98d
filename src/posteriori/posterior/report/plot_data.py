"""The outcome beside simulated copies of itself, from as few draws and rows as a picture shows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.random import default_rng

from posteriori.arrays import FloatArray
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.inference.solution import by_symbol
from posteriori.model import Observation
from posteriori.plots.outcomes import CURVES, CensoredReplicas, Replicas
from posteriori.posterior.criticism.kaplan_meier import (
    CensoredValues,
    Censoring,
    completed,
    given_entry,
)
from posteriori.posterior.criticism.outcomes import is_seen_in_part
from posteriori.posterior.marginals.streaming import Stream
from posteriori.posterior.prediction.predictive import classes_of
from posteriori.posterior.prediction.targets import STREAMED_NUMBERS, ObservedBlocks
from posteriori.reductions.deferred import some_draws

# Draws behind a plot, which are all that a picture can show
DRAWS = 400
# Rows that are simulated for a predictive check
_CHECKED_ROWS = 5000
# Values that a smooth density needs
_FEWEST_FOR_DENSITY = 30
# Points along a Kaplan-Meier curve that is set beside simulated ones
_CURVE_POINTS = 150


def thinned(fit: Fit, most: int = DRAWS) -> Fit:
    """The posterior as so many of its draws, evenly spaced."""
    count = fit.solution.shape[0] * fit.solution.shape[1]
    some = np.linspace(0, count - 1, min(count, most)).astype(int)
    draws = {name: some_draws(fit.solution.draws(), name, some) for name in fit.solution.draws()}
    solution = replace(fit.solution, shape=(1, len(some)), draws=lambda: draws, closed_form=None)
    return replace(fit, solution=solution)


def replicas_of(fit: Fit, observed: Observation) -> Replicas | CensoredReplicas:
    """The outcome and simulated copies of it, in at most some thousands of its rows."""
    is_censored = is_seen_in_part(observed)
    is_continuous = not observed.distribution.support.discrete
    if is_censored or (is_continuous and observed.values.size >= _FEWEST_FOR_DENSITY):
        simulations = CURVES
    else:
        simulations = DRAWS // 2 if observed.values.size > _CHECKED_ROWS // 2 else DRAWS
    observed = _some_rows(observed)
    few = thinned(fit, simulations)
    observed = completed(observed, by_symbol(few.model, few.solution.draws()), default_rng(0))
    seen, copies = observed.values, _simulated(few, given_entry(observed))
    if is_censored:
        return _of_censored(observed, copies.reshape(len(copies), -1))

    classes = classes_of(fit.model)
    if classes and seen.ndim == 2:
        return Replicas(observed.name, seen.argmax(-1), copies.argmax(-1), classes)
    formula = formula_of(fit.model)
    if formula is not None and formula.event is not None and not formula.trial_columns:
        is_binary = not formula.statement.left.is_call("cbind")
        classes = classes or (["otherwise", formula.event] if is_binary else [])
    elif classes and not isinstance(classes[0], str):
        classes = []  # the values are the categories' own numbers
    is_seen = ~np.isnan(seen)
    return Replicas(observed.name, seen[is_seen], copies[:, is_seen], classes)


def _some_rows(observed: Observation) -> Observation:
    """At most `_CHECKED_ROWS` rows without weights, each taken as often as it counts."""
    weights, count = observed.weights, len(np.atleast_1d(observed.values))
    if len(observed.batch_shape) != 1 or (count <= _CHECKED_ROWS and weights is None):
        return observed
    totals = np.cumsum(np.ones(count) if weights is None else weights)
    size = int(np.clip(round(totals[-1]), min(count, _CHECKED_ROWS), _CHECKED_ROWS))
    places = (np.arange(size) + default_rng(0).random(size)) * totals[-1] / size
    return replace(observed, weights=None).take(totals.searchsorted(places))


def _simulated(fit: Fit, observed: Observation) -> FloatArray:
    """A data set for each draw, along the first axis."""
    draws, event_size = fit.solution.shape[1], math.prod(observed.distribution.event_shape)
    values = by_symbol(fit.model, fit.solution.draws())
    blocks = ObservedBlocks(observed, values, draws, default_rng)
    step = event_size * max(1, STREAMED_NUMBERS // (event_size * draws))
    stream = Stream(blocks, observed.values.size, step, (1, draws), fit.settings.threads)
    return stream.draws().reshape(draws, *observed.values.shape)


def _of_censored(observed: Observation, copies: FloatArray) -> CensoredReplicas:
    data, rng = CensoredValues.of(observed), default_rng(0)
    censor = Censoring(data, copies)
    times = np.linspace(max(data.times.min(), data.start), data.times.max(), _CURVE_POINTS)
    simulated = np.array([censor.applied(copy, rng).curve().at(times) for copy in copies])
    side = "above" if data.sign > 0 else "below"
    return CensoredReplicas(
        observed.name, data.sign * times, data.curve().at(times), simulated, side
    )
