"""Beliefs about the rate at which events occur."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.conjugate.belief import Arrays, Belief, Need
from posteriori.conjugate.rows import PerBelief
from posteriori.distributions import (
    BINARY,
    COUNTS,
    NONNEGATIVE,
    POSITIVE,
    Distribution,
    Exponential,
    Gamma,
    Integers,
    Lomax,
    NegativeBinomial,
    Poisson,
)
from posteriori.distributions.base import one_of
from posteriori.graph.special import gammaln, log_rising, xlogy


def log_gamma_average(
    shape: PerBelief, rate: PerBelief, power: PerBelief, decay: PerBelief
) -> PerBelief:
    """log E[x^power · exp(-decay · x)] for x ~ Gamma(shape, rate): the core of an evidence."""
    return log_rising(shape, power) - shape * np.log1p(decay / rate) - power * np.log(rate + decay)


class _GammaRate(Belief[FloatArray]):
    """rate ~ Gamma(shape, rate=). Events add to `shape`, and the time watched to `rate`."""

    unknowns = ("rate",)
    _shown = ("shape", "rate")

    def __init__(
        self,
        shape: ArrayLike,
        *unnamed: object,
        rate: ArrayLike | None = None,
        scale: ArrayLike | None = None,
    ) -> None:
        if "scale" in one_of(type(self).__name__, unnamed, rate=rate, scale=scale):
            rate = 1 / self._parameter("scale", scale, POSITIVE)
        self._start(
            shape=self._parameter("shape", shape, NONNEGATIVE),
            rate=self._parameter("rate", rate, NONNEGATIVE),
        )

    @classmethod
    def flat(cls) -> Self:
        """The improper prior with the same density for every rate."""
        return cls(1, rate=0)

    def _no_data(self) -> Arrays:
        return dict.fromkeys(("count", "events", "exposure", "log_base"), 0.0)

    @property
    def shape(self) -> PerBelief:
        return self._prior["shape"] + self._data["events"]

    @property
    def rate(self) -> PerBelief:
        return self._prior["rate"] + self._data["exposure"]

    def _needs(self) -> list[Need]:
        return [
            Need(self.rate == 0, "1 observation that covers some time"),
            Need(self.shape == 0, "1 event"),
        ]

    def _marginal(self, name: str) -> Distribution:
        return Gamma.unchecked(shape=np.asarray(self.shape), rate=np.asarray(self.rate))

    def _log_evidence(self) -> PerBelief:
        prior, data = self._prior, self._data
        return log_gamma_average(prior["shape"], prior["rate"], data["events"], data["exposure"])


class GammaPoisson(_GammaRate, tag="GammaPoisson"):
    """A rate of events, from counts ~ Poisson(rate · exposure), with rate ~ Gamma(shape, rate=).

    shape = 0 and rate = 0 are improper limits.
    """

    @classmethod
    def jeffreys(cls) -> Self:
        """The improper prior with density 1/√rate."""
        return cls(0.5, rate=0)

    def update(
        self,
        counts: ArrayLike,
        exposure: ArrayLike = 1,
        *,
        weights: ArrayLike | None = None,
        at: ArrayLike | None = None,
    ) -> Self:
        """The belief after those counts, each over its exposure."""
        rows = self._rows(weights, at, counts=(counts, COUNTS), exposure=(exposure, NONNEGATIVE))
        k, time = rows.columns
        if rows.single and time:
            log_base = k * math.log(time) - math.lgamma(k + 1)
        else:
            possible = Integers(0, np.where(time == 0, 0, np.inf))
            possible.check_values("counts", k, family="an exposure of 0")
            log_base = xlogy(k, time) - gammaln(k + 1)
        return self._adding(
            count=rows.total(),
            events=rows.total(k),
            exposure=rows.total(time),
            log_base=rows.total(log_base),
        )

    def predictive(self, exposure: ArrayLike = 1) -> Distribution:
        """The count over a further exposure, with the uncertainty about the rate."""
        exposure = self._parameter("exposure", exposure, NONNEGATIVE)
        return NegativeBinomial(mean=self.mean * exposure, shape=self.shape)

    def plug_in(self, exposure: ArrayLike = 1, *, estimate: str = "map") -> Distribution:
        """The same if the rate were known to equal its estimate."""
        exposure = self._parameter("exposure", exposure, NONNEGATIVE)
        return Poisson(self._estimate(estimate) * exposure)

    @property
    def prior_worth(self) -> PerBelief:
        """The exposure that weighs as much as the prior."""
        return self._prior["rate"]


class GammaExponential(_GammaRate, tag="GammaExponential"):
    """A rate of events, from waiting times ~ Exponential(rate), with rate ~ Gamma(shape, rate=).

    shape = 0 and rate = 0 are improper limits.
    """

    @classmethod
    def jeffreys(cls) -> Self:
        """The improper prior with density 1/rate."""
        return cls(0, rate=0)

    def update(
        self,
        times: ArrayLike,
        *,
        censored: ArrayLike = False,
        weights: ArrayLike | None = None,
        at: ArrayLike | None = None,
    ) -> Self:
        """The belief after those waits. `censored` flags the ones that ended without an event."""
        rows = self._rows(weights, at, times=(times, NONNEGATIVE), censored=(censored, BINARY))
        time, unfinished = rows.columns
        return self._adding(
            count=rows.total(),
            events=rows.total(1 - unfinished),
            exposure=rows.total(time),
            log_base=0.0,
        )

    def predictive(self) -> Distribution:
        """The next wait, with the uncertainty about the rate."""
        self._require_proper()
        return Lomax(self.shape, scale=self.rate)

    def plug_in(self, *, estimate: str = "map") -> Distribution:
        """The same if the rate were known to equal its estimate."""
        return Exponential(rate=self._estimate(estimate))

    @property
    def prior_worth(self) -> PerBelief:
        """The number of events that weigh as much as the prior."""
        return self._prior["shape"]
