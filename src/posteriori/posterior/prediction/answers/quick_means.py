"""Averages over a population of groups that need no copy of the graph for each point.

`averaging.py` is the slow twin of all of these, and takes what they do not recognise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from posteriori import distributions as d
from posteriori.arrays import FloatArray
from posteriori.distributions.regression.hazards import ProportionalHazards
from posteriori.graph import Node, Tensor, as_node, symbols_in
from posteriori.graph.structure import take
from posteriori.model import Observation, Unknown
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.answers.logistic_normal import (
    WIDEST_SD,
    Curve,
    LogisticNormal,
    grid_for,
)
from posteriori.posterior.prediction.averaging import NormalPredictor, normal_predictor
from posteriori.posterior.prediction.targets import Target

# The largest value that an expression takes in the draws.
Largest: TypeAlias = Callable[[Node], float]


class Ratings(NamedTuple):
    """An ordinal mean, or each category's probability: `lowest` + `steps` @ P(above each cut)."""

    above_cuts: list[Observation]
    lowest: FloatArray
    steps: FloatArray


class QuickMeans:
    """Means of one variable over the `effects`. Each method gives None if it has no quick way."""

    def __init__(self, observed: Observation, effects: Sequence[Unknown], largest: Largest) -> None:
        self._observed, self._effects, self._largest = observed, effects, largest

    def probability(self) -> Observation | None:
        """The mean under the logit or the cloglog link."""
        mean = populations.expected(self._observed)
        link = _link_of(mean) if mean.ndim == 1 else None
        if link is None or (predictor := self._predictor(link[1])) is None:
            return None
        averaged = self._averager(link[0], np.sqrt(predictor.variance))
        return None if averaged is None else averaged(predictor.centre)

    def ratings(self, of_each_category: bool) -> Ratings | None:
        """The mean of an ordinal outcome, or the probabilities of its categories."""
        from posteriori.formula.outcomes.ratings import Rated  # importing formulas takes time

        rated = self._observed.distribution
        family = rated.distribution if isinstance(rated, Rated) else rated
        if type(family) is not d.OrderedLogistic or self._observed.values.ndim != 1:
            return None
        cuts = as_node(family.cutpoints)
        predictor = self._predictor(family.eta, cuts)
        if predictor is None or cuts.ndim != 1:
            return None
        if (averaged := self._averager("logistic", np.sqrt(predictor.variance))) is None:
            return None
        values = rated.values if isinstance(rated, Rated) else range(cuts.size + 1)
        scores = np.eye(cuts.size + 1) if of_each_category else np.array([values], float)
        above_cuts = [averaged(predictor.centre - take(cuts, cut)) for cut in range(cuts.size)]
        return Ratings(above_cuts, scores[:, 0], np.diff(scores, axis=1))

    def survival(self, lifetime: d.Distribution) -> Callable[[float], Target] | None:
        """For a value of the outcome, each row's probability of outliving it."""
        if type(lifetime) is d.Normal:
            return self._normal_survival(d.Normal, lifetime.mean, lifetime.sd)
        if type(lifetime) is d.LogNormal:
            return self._normal_survival(d.LogNormal, lifetime.meanlog, lifetime.sdlog)
        if type(lifetime) is d.Weibull:
            return self._weibull_survival(as_node(lifetime.scale), lifetime.shape)
        if type(lifetime) is d.Exponential:
            return self._weibull_survival(as_node(lifetime.scale), np.ones(()))
        if type(lifetime) is ProportionalHazards:
            return self._cox_survival(lifetime)
        return None

    def _cox_survival(self, lifetime: ProportionalHazards) -> Callable[[float], Target] | None:
        """S(t) = exp(-exp(log ratio + log H(t)))."""
        if (predictor := self._predictor(lifetime.log_ratio)) is None:
            return None
        if (averaged := self._averager("survival", np.sqrt(predictor.variance))) is None:
            return None
        return lambda time: averaged(predictor.centre + np.log(lifetime.baseline(time)))

    def _normal_survival(
        self, family: Callable[[Tensor, Tensor], d.Distribution], centre: Tensor, sd: Tensor
    ) -> Callable[[float], Target] | None:
        """The groups' variance adds to that of the noise."""
        if (predictor := self._predictor(centre, sd)) is None:
            return None
        wider = family(predictor.centre, np.sqrt(sd**2 + predictor.variance))
        shape = self._observed.values.shape
        return lambda time: as_node(np.broadcast_to(np.exp(wider.log_sf(time)), shape))

    def _weibull_survival(self, scale: Node, shape: Tensor) -> Callable[[float], Target] | None:
        """S(t) = exp(-exp(shape (log t - log scale)))."""
        predictor = self._predictor(scale.args[0], shape) if scale.op == "exp" else None
        if predictor is None:
            return None
        if (averaged := self._averager("survival", shape * np.sqrt(predictor.variance))) is None:
            return None
        return lambda time: averaged(shape * (np.log(time) - predictor.centre))

    def _predictor(self, value: Tensor, other: Tensor | float = 0.0) -> NormalPredictor | None:
        """The value among groups, if it is normal and the `other` parameter is alike in all."""
        if symbols_in([as_node(other)]) & {effect.symbol for effect in self._effects}:
            return None
        predictor = normal_predictor(as_node(value), self._effects)
        return predictor if predictor is not None and not predictor.functions else None

    def _averager(self, curve: Curve, sd: Tensor) -> Callable[[Tensor], Observation] | None:
        """For a centre, a variable whose mean is that of the curve at centre + sd z."""
        spread = as_node(sd)
        if not (widest := self._largest(spread)) < WIDEST_SD:
            return None
        shared = {"spread_of_groups": spread, "grid": grid_for(widest, curve)}

        def averaged(centre: Tensor) -> Observation:
            distribution = LogisticNormal.unchecked(centre=centre, **shared)
            return replace(self._observed, distribution=distribution)

        return averaged


def _link_of(mean: Node) -> tuple[Curve, Node] | None:
    """The curve and the x of a mean that is expit(x) or 1 - exp(-exp(x))."""
    if mean.op == "expit":
        return "logistic", mean.args[0]
    if mean.op != "subtract":
        return None
    one, inner = mean.args
    for op in ("exp", "negative", "exp"):
        if inner.op != op:
            return None
        inner = inner.args[0]
    return ("cloglog", inner) if one.op == "constant" and np.all(one.value == 1) else None
