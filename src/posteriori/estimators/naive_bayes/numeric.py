"""Naive Bayes columns that are summarised by their moments: numbers, and counts of events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from posteriori.conjugate import GammaPoisson, NormalInverseGamma
from posteriori.conjugate.moments import Moments
from posteriori.distributions import Distribution, Normal
from posteriori.estimators.naive_bayes import loops

_BLOCK_NUMBERS = 1 << 16


class Smoothing(NamedTuple):
    """The strength of the priors, and whether estimates stand in for the posterior."""

    alpha: float
    rows: float
    plug_in: bool


class Population(NamedTuple):
    """Each column over all classes, from which its prior takes its place and unit."""

    centre: np.ndarray
    variance: np.ndarray
    within: np.ndarray  # the variance inside a class
    varies: np.ndarray

    @classmethod
    def of(cls, seen: Moments) -> "Population":
        """From moments shaped (classes, columns). A constant column gets variances of 1."""
        centre, variance, within, varies = loops.population(*seen)
        return cls(centre, variance, within, varies > 0)


@dataclass(frozen=True, eq=False)
class _Summed:
    """Moments shaped (classes, columns)."""

    smoothing: Smoothing
    classes: int
    size: int
    seen: Any = None

    def after(self, x: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> Self:
        found = np.zeros((4, self.classes, self.size))
        loops.class_moments(x, codes, weights, found)
        if self.seen is not None:
            loops.pool_moments(*self.seen, found)
        seen = Moments(found[0], found[1], found[2])
        return type(self)(self.smoothing, self.classes, self.size, seen)

    @property
    def predictive(self) -> tuple[Distribution, np.ndarray]:
        """The next value per class and column, and which columns tell the classes apart."""
        raise NotImplementedError

    def terms(self, x: np.ndarray) -> np.ndarray:
        """The log probability of each cell, shaped (rows, classes, columns)."""
        distribution, useful = self.predictive
        known = (useful & ~np.isnan(x))[:, None]
        return np.where(known, distribution.log_density(np.where(known, x[:, None], 0.0)), 0.0)

    def shares(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.size), self.terms(x)[0].T


class Numeric(_Summed):
    """A normal with unknown mean and variance for each class and column."""

    @cached_property
    def predictive(self) -> tuple[Distribution, np.ndarray]:
        centre, variance, within, varies = Population.of(self.seen)
        rows = self.smoothing.rows
        prior = NormalInverseGamma(centre, rows * within / variance, rows / 2, rows * within / 2)
        belief = prior.update_moments(self.seen)
        if not self.smoothing.plug_in:
            return belief.predictive(), varies
        spread = np.where(self.seen.weight > 0, belief.scale / belief.shape, variance)
        return Normal.unchecked(mean=belief.loc, sd=np.sqrt(spread)), varies

    @cached_property
    def _parameters(self) -> tuple[np.ndarray, int]:
        parameters, (_, rows, plug_in) = np.empty((4, self.classes, self.size)), self.smoothing
        return parameters, loops.fill_predictives(*self.seen, rows, plug_in, parameters)

    def add_scores(self, x: np.ndarray, scores: np.ndarray) -> None:
        loops.add_predictive_scores(x, *self._parameters, scores)


class Counts(_Summed):
    """A Poisson with an unknown rate for each class and column."""

    @cached_property
    def predictive(self) -> tuple[Distribution, np.ndarray]:
        centre, _, _, varies = Population.of(self.seen)
        weight, events = self.seen.weight, self.smoothing.alpha
        prior = GammaPoisson(events, rate=events / np.where(varies, centre, 1.0))
        belief = prior.update_totals(weight, events=weight * self.seen.centre, exposure=weight)
        if self.smoothing.plug_in:
            return belief.plug_in(estimate="mean"), varies
        return belief.predictive(), varies

    def add_scores(self, x: np.ndarray, scores: np.ndarray) -> None:
        step = max(_BLOCK_NUMBERS // (self.classes * self.size), 1)
        for start in range(0, len(x), step):
            scores[start : start + step] += self.terms(x[start : start + step]).sum(-1)
