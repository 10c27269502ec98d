"""Beliefs about the mean or the variance of normal data, where the other is known."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import BoolArray, FloatArray
from posteriori.conjugate.belief import Need
from posteriori.conjugate.moments import Moments, NormalNumbers, variance_needs
from posteriori.conjugate.rates import log_gamma_average
from posteriori.conjugate.rows import PerBelief
from posteriori.distributions import (
    NONNEGATIVE,
    POSITIVE,
    REAL,
    Distribution,
    Interval,
    InverseGamma,
    Normal,
    StudentT,
)


class _Spreads(Interval):
    """Standard deviations of priors, where infinity stands for a flat prior."""

    def contains(self, x: ArrayLike) -> BoolArray:
        return np.asarray(x) > 0


SPREADS = _Spreads(0, strict=True)


class NormalMean(NormalNumbers[FloatArray], tag="NormalMean"):
    """The mean of normal data whose `noise_sd` is known, with the prior Normal(mean, sd).

    Precisions add: 1/sd² grows by 1/noise_sd² a row. sd = inf is the flat limit.
    """

    unknowns = ("mean",)
    _shown = ("mean", "sd", "noise_sd")

    def __init__(self, mean: ArrayLike, sd: ArrayLike, *, noise_sd: ArrayLike) -> None:
        self._start(
            mean=self._parameter("mean", mean, REAL),
            sd=self._parameter("sd", sd, SPREADS),
            noise_sd=self._parameter("noise_sd", noise_sd, POSITIVE),
        )

    @classmethod
    def flat(cls, *, noise_sd: ArrayLike) -> Self:
        """The improper prior with the same density for every mean, which is also Jeffreys'."""
        return cls(0, np.inf, noise_sd=noise_sd)

    jeffreys = flat

    @property
    def noise_sd(self) -> PerBelief:
        return self._prior["noise_sd"]

    @property
    def prior_worth(self) -> PerBelief:
        """The number of observations that weigh as much as the prior."""
        return (self.noise_sd / self._prior["sd"]) ** 2

    @cached_property
    def _pooled(self) -> Moments:
        return Moments(self.prior_worth, self._prior["mean"], 0.0).pooled(self._seen)

    def _needs(self) -> list[Need]:
        return [Need(self._pooled.weight == 0, "1 observation")]

    def _marginal(self, name: str) -> Distribution:
        weight, centre, _ = self._pooled
        return Normal.unchecked(mean=np.array(centre), sd=self.noise_sd / np.sqrt(weight))

    def predictive(self) -> Distribution:
        """The next observation, with the uncertainty about the mean."""
        return Normal(self.mean, np.hypot(self.sd, self.noise_sd))

    def plug_in(self, *, estimate: str = "map") -> Distribution:
        """The same if the mean were known to equal its estimate."""
        return Normal(self._estimate(estimate), self.noise_sd)

    def _log_evidence(self) -> PerBelief:
        narrowing = np.log1p(self._seen.weight / self.prior_worth)
        misfit = self._pooled.scatter / self.noise_sd**2
        return -0.5 * (narrowing + misfit) - self.count * np.log(self.noise_sd)


class NormalVariance(NormalNumbers[FloatArray], tag="NormalVariance"):
    """The variance of normal data about a known `mean`, with the prior InverseGamma(shape, scale=).

    A row adds 1/2 to `shape`, and half its squared error to `scale`. scale = 0 and shape ≤ 0 are
    improper limits.
    """

    unknowns = ("variance",)
    _shown = ("shape", "scale", "known_mean")

    def __init__(self, shape: ArrayLike, *, scale: ArrayLike, mean: ArrayLike) -> None:
        self._start(
            shape=self._parameter("shape", shape, REAL),
            scale=self._parameter("scale", scale, NONNEGATIVE),
            mean=self._parameter("mean", mean, REAL),
        )

    @classmethod
    def flat(cls, *, mean: ArrayLike) -> Self:
        """The improper prior with the same density for every variance."""
        return cls(-1, scale=0, mean=mean)

    @classmethod
    def jeffreys(cls, *, mean: ArrayLike) -> Self:
        """The improper prior with density 1/variance."""
        return cls(0, scale=0, mean=mean)

    @property
    def _squares(self) -> PerBelief:
        weight, centre, scatter = self._seen
        return scatter + weight * (centre - self.known_mean) ** 2

    @property
    def known_mean(self) -> PerBelief:
        return self._prior["mean"]

    @property
    def shape(self) -> PerBelief:
        return self._prior["shape"] + self.count / 2

    @property
    def scale(self) -> PerBelief:
        return self._prior["scale"] + self._squares / 2

    def _needs(self) -> list[Need]:
        return variance_needs(self.shape, self.scale == 0, "1 observation away from the mean")

    def _marginal(self, name: str) -> Distribution:
        return InverseGamma.unchecked(shape=np.asarray(self.shape), scale=np.asarray(self.scale))

    def predictive(self) -> Distribution:
        """The next observation, with the uncertainty about the variance."""
        self._require_proper()
        return StudentT(2 * self.shape, self.known_mean, np.sqrt(self.scale / self.shape))

    def plug_in(self, *, estimate: str = "map") -> Distribution:
        """The same if the variance were known to equal its estimate."""
        return Normal(self.known_mean, np.sqrt(self._estimate(estimate)))

    @property
    def prior_worth(self) -> PerBelief:
        """The number of observations that weigh as much as the prior."""
        return np.maximum(2 * self._prior["shape"], 0)

    def _log_evidence(self) -> PerBelief:
        shape, scale = self._prior["shape"], self._prior["scale"]
        return log_gamma_average(shape, scale, self.count / 2, self._squares / 2)
