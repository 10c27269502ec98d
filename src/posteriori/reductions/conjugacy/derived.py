"""Distributions of quantities that are computed from an exact posterior."""

from functools import cached_property

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import (
    POSITIVE,
    Beta,
    Distribution,
    Gamma,
    Interval,
    InverseGamma,
    LogNormal,
    Lomax,
    StudentT,
)
from posteriori.graph import OperandLike, Shape, Tensor
from posteriori.reductions.conjugacy.block import require
from posteriori.reductions.conjugacy.powers import Power, close

_ROUNDING = 1e-14  # by which a running total of probabilities may fall short of a level


def distribution_of(form: Power, elements: Distribution, shape: Shape) -> Distribution:
    """The distribution of a power of some `elements`, a vector of betas or of gammas."""
    require((form.factor != 0) & (form.power != 0) & np.isfinite(form.shift + form.factor))
    form = Power._make(part.reshape(shape) for part in form)
    return _of_betas(form, elements) if type(elements) is Beta else _of_gammas(form, elements)


def _of_betas(form: Power, betas: Distribution) -> Distribution:
    """A negative factor is made positive by 1 - x ~ Beta(b, a)."""
    require(close(form.power, 1.0))
    a, b, is_falling = betas.a[form.place], betas.b[form.place], form.factor < 0
    base = Beta(np.where(is_falling, b, a), np.where(is_falling, a, b))
    shift, factor = form.shift + np.minimum(form.factor, 0), np.abs(form.factor)
    is_identity = not shift.any() and close(factor, 1.0).all()
    return base if is_identity else Powered(base, shift, factor, 1.0)


def _of_gammas(form: Power, gammas: Distribution) -> Distribution:
    shift, factor, place, power = form
    require(factor > 0)
    shape, rate = gammas.shape[place], gammas.rate[place]
    if not shift.any() and close(power, 1.0).all():
        return Gamma(shape, rate=rate / factor)
    if not shift.any() and close(power, -1.0).all():
        return InverseGamma(shape, scale=rate * factor)
    return Powered(Gamma(shape, rate=rate), shift, factor, power)


class Powered(Distribution):
    """shift + factor · x^power for a gamma variable x, or with power 1 for a beta variable."""

    def __init__(
        self, base: Distribution, shift: FloatArray, factor: FloatArray, power: FloatArray | float
    ) -> None:
        super().__init__(base=base, shift=shift, factor=factor, power=power)

    @cached_property
    def support(self) -> Interval:
        return Interval(self.shift, self.shift + self.factor * self.base.support.high)

    def _to_base(self, y: FloatArray) -> FloatArray:
        return (np.maximum(y - self.shift, 0) / self.factor) ** (1 / self.power)

    def log_density(self, y: FloatArray) -> FloatArray:
        x = self._to_base(y)
        jacobian = self.factor * np.abs(self.power) * x ** (self.power - 1)
        return self.base.log_density(x) - np.log(jacobian)

    def log_cdf(self, y: FloatArray) -> FloatArray:
        x = self._to_base(y)
        return np.where(self.power > 0, self.base.log_cdf(x), self.base.log_sf(x))

    def quantile(self, q: FloatArray) -> FloatArray:
        x = self.base.quantile(np.where(self.power > 0, q, 1 - q))
        return self.shift + self.factor * x**self.power

    @cached_property
    def _moments(self) -> tuple[FloatArray, FloatArray]:
        """The mean and variance of x^power, from E x^p = Γ(a + p) / (Γ(a) rate^p)."""
        if type(self.base) is Beta:
            return np.asarray(self.base.mean), np.asarray(self.base.variance)
        from scipy.special import poch

        a, p = self.base.shape, self.power
        with np.errstate(all="ignore"):
            mean = poch(a, p) / self.base.rate**p
            variance = mean**2 * (poch(a + p, p) / poch(a, p) - 1)
        return np.where(a + p > 0, mean, np.inf), np.where(a + 2 * p > 0, variance, np.inf)

    @property
    def mean(self) -> FloatArray:
        return self.shift + self.factor * self._moments[0]

    @property
    def variance(self) -> FloatArray:
        return self.factor**2 * self._moments[1]


class Listed(Distribution):
    """The `values` along the last axis, in rising order, each with its probability."""

    def __init__(self, values: FloatArray, p: FloatArray) -> None:
        order = np.argsort(values, axis=-1)
        super().__init__(values=np.take_along_axis(values, order, -1), p=p[order])

    @cached_property
    def support(self) -> Interval:
        return Interval(self.values[..., 0], self.values[..., -1])

    def _event_ndim(self, name: str) -> int:
        return 1

    @property
    def mean(self) -> FloatArray:
        return np.vecdot(self.values, self.p)

    @property
    def variance(self) -> FloatArray:
        return np.vecdot((self.values - self.mean[..., None]) ** 2, self.p)

    def log_density(self, x: FloatArray) -> FloatArray:
        return np.log(np.vecdot(self.values == x[..., None], self.p))

    def cdf(self, x: OperandLike) -> FloatArray:
        return np.vecdot(self.values <= np.asarray(x)[..., None], self.p).clip(max=1)

    def quantile(self, q: FloatArray) -> FloatArray:
        reached = np.cumsum(self.p, axis=-1) >= np.expand_dims(q, -1) - _ROUNDING
        return np.where(reached, self.values, self.values[..., -1:]).min(-1)

    def interval(self, level: float = 0.95, kind: str = "equal") -> tuple[FloatArray, FloatArray]:
        if kind != "hdi":
            return super().interval(level, kind)
        ends = np.empty((2, *self.batch_shape))
        for index in np.ndindex(self.batch_shape):
            values, p = self.values[index], self.p[index]
            cumulative = np.cumsum(p)
            # For an interval that starts at each value, the first value at which it is full
            last = cumulative.searchsorted(cumulative - p + level - _ROUNDING)
            shortest = np.argmin(np.append(values, np.inf)[last] - values)
            ends[:, *index] = values[shortest], values[last[shortest]]
        return ends[0], ends[1]


def has_heavy_tail(distribution: Distribution) -> bool:
    """Whether each element's upper tail is so heavy that its exponential has no mean."""
    if type(distribution) is Powered:
        return bool(np.all(distribution.power < 0))
    return type(distribution) in (StudentT, InverseGamma, Lomax, LogNormal, Exponentiated)


class Exponentiated(Distribution):
    """exp(x), where the upper tail of x is so heavy that this has no mean, as a Student t's is."""

    support = POSITIVE

    def __init__(self, base: Distribution) -> None:
        super().__init__(base=base)

    def log_density(self, y: FloatArray) -> Tensor:
        return self.base.log_density(np.log(y)) - np.log(y)

    def log_cdf(self, y: FloatArray) -> Tensor:
        return self.base.log_cdf(np.log(y))

    def log_sf(self, y: FloatArray) -> Tensor:
        return self.base.log_sf(np.log(y))

    def quantile(self, q: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            return np.exp(self.base.quantile(q))

    @property
    def mean(self) -> Tensor:
        return self.spread(np.inf)

    @property
    def variance(self) -> Tensor:
        return self.spread(np.inf)
