"""Families for positive amounts and waiting times."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.base import Distribution, one_of
from posteriori.distributions.guards import guarded, guarded_quantile
from posteriori.distributions.numerics.fallbacks import log1mexp
from posteriori.distributions.numerics.tails import (
    inverse,
    is_huge,
    log_gammainc,
    log_gammaincc,
    log_poisson,
    rounded_up,
)
from posteriori.distributions.supports import NONNEGATIVE, POSITIVE, REAL, Support
from posteriori.distributions.symmetric import Normal, Symmetric
from posteriori.graph import OperandLike, Shape, Tensor
from posteriori.graph.special import gammaln, xlogy

_FOR_ZEROS = "use a family that allows zero and negative values, such as Normal"
# Below this log of a cumulative hazard H, 1 - exp(-H) is H to the last digit.
_LOG_TINY_HAZARD = -40


class LogSymmetric(Distribution):
    """A positive amount whose logarithm has a symmetric distribution."""

    support = POSITIVE
    instead = _FOR_ZEROS

    @property
    def _of_log(self) -> Symmetric:
        raise NotImplementedError

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        log_x = np.log(x)
        return self._of_log.log_density(log_x) - log_x

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return self._of_log.log_cdf(np.log(x))

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return self._of_log.log_sf(np.log(x))

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return np.exp(self._of_log.quantile(q))


class LogNormal(LogSymmetric):
    """A positive amount whose logarithm is Normal(meanlog, sdlog)."""

    domains: ClassVar[dict[str, Support]] = {"meanlog": REAL, "sdlog": POSITIVE}
    self_guarding = ("sdlog",)

    meanlog: Tensor
    sdlog: Tensor

    def __init__(self, meanlog: OperandLike, sdlog: OperandLike) -> None:
        super().__init__(meanlog=meanlog, sdlog=sdlog)

    @property
    def _of_log(self) -> Normal:
        return Normal.unchecked(mean=self.meanlog, sd=self.sdlog)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return np.exp(self._of_log.draw(rng, shape))

    @property
    def mean(self) -> Tensor:
        return np.exp(self.meanlog + 0.5 * self.sdlog**2)

    @property
    def variance(self) -> Tensor:
        return np.expm1(self.sdlog**2) * self.mean**2

    @property
    def mode(self) -> Tensor:
        return np.exp(self.meanlog - self.sdlog**2)


class _RateOrScale(Distribution):
    """A family that is given a rate or a scale, and works out the other."""

    @cached_property
    def rate(self) -> Tensor:
        return 1 / self.scale

    @cached_property
    def scale(self) -> Tensor:
        return 1 / self.rate


class Exponential(_RateOrScale):
    """The waiting time for an event that occurs at a constant `rate`, or once per `scale`.

    log p(x) = log(rate) - rate · x
    """

    support = NONNEGATIVE
    domains: ClassVar[dict[str, Support]] = {"rate": POSITIVE, "scale": POSITIVE}
    instead = "use a family that allows negative values"

    def __init__(
        self, *unnamed: object, rate: OperandLike | None = None, scale: OperandLike | None = None
    ) -> None:
        super().__init__(**one_of("Exponential", unnamed, rate=rate, scale=scale))

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        return np.log(self.rate) - self.rate * x

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return log1mexp(-self.rate * x)

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return -self.rate * x

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return -np.log1p(-q) * self.scale

    @property
    def mean(self) -> Tensor:
        return self.spread(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.scale**2

    @property
    def mode(self) -> Tensor:
        return self.spread(0.0)


class Gamma(_RateOrScale):
    """A positive amount with mean shape/rate, or shape · scale.

    log p(x) = shape log(rate) + (shape - 1) log x - rate · x - log Γ(shape)
    """

    support = POSITIVE
    domains: ClassVar[dict[str, Support]] = {"shape": POSITIVE, "rate": POSITIVE, "scale": POSITIVE}
    density_at_bounds = True
    instead = _FOR_ZEROS

    shape: Tensor

    def __init__(
        self,
        shape: OperandLike,
        *unnamed: object,
        rate: OperandLike | None = None,
        scale: OperandLike | None = None,
    ) -> None:
        super().__init__(shape=shape, **one_of("Gamma", unnamed, rate=rate, scale=scale))

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        if is_huge(self.shape, self.rate, x):
            return log_poisson(self.shape - 1, self.rate * x) + np.log(self.rate)
        constant = self.shape * np.log(self.rate) - rounded_up(gammaln(self.shape))
        return constant + xlogy(self.shape - 1, x) - self.rate * x

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return log_gammainc(self.shape, self.rate * x)

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return log_gammaincc(self.shape, self.rate * x)

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return inverse("gammaincinv", self.shape, q) * self.scale

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return rng.gamma(self.shape, self.scale, shape)

    @property
    def mean(self) -> Tensor:
        return self.shape / self.rate

    @property
    def variance(self) -> Tensor:
        return self.shape / self.rate**2

    @property
    def mode(self) -> Tensor:
        return np.maximum(self.shape - 1, 0) / self.rate


class _ShapeAndScale(Distribution):
    support = POSITIVE
    domains: ClassVar[dict[str, Support]] = {"shape": POSITIVE, "scale": POSITIVE}
    instead = _FOR_ZEROS

    shape: Tensor
    scale: Tensor

    def __init__(
        self, shape: OperandLike, *unnamed: object, scale: OperandLike | None = None
    ) -> None:
        super().__init__(shape=shape, **one_of(type(self).__name__, unnamed, scale=scale))


class InverseGamma(_ShapeAndScale):
    """The reciprocal of a Gamma(shape, rate=scale) amount; the conjugate prior of a variance.

    log p(x) = shape log(scale) - (shape + 1) log x - scale/x - log Γ(shape)
    """

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        if is_huge(self.shape, self.scale, x):
            return log_poisson(self.shape, self.scale / x) + np.log(self.shape / x)
        constant = self.shape * np.log(self.scale) - rounded_up(gammaln(self.shape))
        return constant - (self.shape + 1) * np.log(x) - self.scale / x

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return log_gammaincc(self.shape, self.scale / x)

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return log_gammainc(self.shape, self.scale / x)

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return self.scale / inverse("gammainccinv", self.shape, q)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        with np.errstate(divide="ignore", over="ignore"):
            size = self.batch_shape if shape is None else shape
            return np.divide(self.scale, rng.standard_gamma(self.shape, size))

    @property
    def mean(self) -> Tensor:
        with np.errstate(divide="ignore"):
            return self.scale / np.maximum(self.shape - 1, 0.0)

    @property
    def variance(self) -> Tensor:
        with np.errstate(divide="ignore"):
            return self.mean**2 / np.maximum(self.shape - 2, 0.0)

    @property
    def mode(self) -> Tensor:
        return self.scale / (self.shape + 1)


class Weibull(_ShapeAndScale):
    """A lifetime whose hazard rises with age (shape above 1) or falls (below 1).

    log P(X > x) = -(x/scale)^shape
    """

    density_at_bounds = True

    def _hazard_so_far(self, x: Tensor) -> Tensor:
        return np.exp(self.shape * (np.log(x) - np.log(self.scale)))

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        constant = np.log(self.shape) - self.shape * np.log(self.scale)
        return constant + xlogy(self.shape - 1, x) - self._hazard_so_far(x)

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        log_hazard = self.shape * (np.log(x) - np.log(self.scale))
        return np.where(log_hazard < _LOG_TINY_HAZARD, log_hazard, log1mexp(-np.exp(log_hazard)))

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return -self._hazard_so_far(x)

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return self.scale * (-np.log1p(-q)) ** (1 / self.shape)

    @property
    def mean(self) -> Tensor:
        return self.scale * np.exp(gammaln(1 + 1 / self.shape))

    @property
    def variance(self) -> Tensor:
        step = 1 / self.shape
        return self.mean**2 * np.expm1(gammaln(1 + 2 * step) - 2 * gammaln(1 + step))

    @property
    def mode(self) -> Tensor:
        return self.scale * np.maximum(1 - 1 / self.shape, 0) ** (1 / self.shape)


class Lomax(_ShapeAndScale):
    """An exponential waiting time whose rate is drawn from Gamma(shape, rate=scale).

    P(X > x) = (1 + x/scale)^(-shape)
    """

    support = NONNEGATIVE
    instead = Exponential.instead

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        return np.log(self.shape / self.scale) - (self.shape + 1) * np.log1p(x / self.scale)

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return log1mexp(self.log_sf(x))

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return -self.shape * np.log1p(x / self.scale)

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return self.scale * np.expm1(-np.log1p(-q) / self.shape)

    @property
    def _mean_wait(self) -> InverseGamma:
        return InverseGamma.unchecked(**self.parameters)

    @property
    def mean(self) -> Tensor:
        return self._mean_wait.mean

    @property
    def variance(self) -> Tensor:
        return self.shape * self._mean_wait.variance

    @property
    def mode(self) -> Tensor:
        return self.spread(0.0)
