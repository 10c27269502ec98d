"""Distributions of quantities that are computed from an exact posterior."""

from functools import cached_property
from typing import Any

import numpy as np

from posteriori.distributions import Beta, Distribution, Gamma, Interval, InverseGamma
from posteriori.graph import Shape
from posteriori.reductions.conjugacy.block import require
from posteriori.reductions.conjugacy.powers import Power, close


def distribution_of(form: Power, elements: Any, shape: Shape) -> Distribution:
    """The distribution of a power of some `elements`, a vector of betas or of gammas."""
    require((form.factor != 0) & (form.power != 0) & np.isfinite(form.shift + form.factor))
    shift, factor, place, power = (part.reshape(shape) for part in form)
    if type(elements) is Beta:
        require(close(power, 1.0))
        a, b, flip = elements.a[place], elements.b[place], factor < 0
        base: Distribution = Beta(np.where(flip, b, a), np.where(flip, a, b))
        shift, factor = shift + np.minimum(factor, 0), np.abs(factor)
        plain = not shift.any() and close(factor, 1.0).all()
        return base if plain else Powered(base, shift, factor, 1.0)
    require(factor > 0)
    a, rate = elements.shape[place], elements.rate[place]
    if not shift.any() and close(power, 1.0).all():
        return Gamma(a, rate=rate / factor)
    if not shift.any() and close(power, -1.0).all():
        return InverseGamma(a, scale=rate * factor)
    return Powered(Gamma(a, rate=rate), shift, factor, power)


class Powered(Distribution):
    """shift + factor · x^power for a gamma variable x, or with power 1 for a beta variable."""

    def __init__(self, base: Distribution, shift: Any, factor: Any, power: Any) -> None:
        super().__init__(base=base, shift=shift, factor=factor, power=power)

    @cached_property
    def support(self) -> Interval:
        return Interval(self.shift, self.shift + self.factor * self.base.support.high)

    def _inner(self, y: Any) -> Any:
        return (np.maximum(y - self.shift, 0) / self.factor) ** (1 / self.power)

    def log_density(self, y: Any) -> Any:
        x = self._inner(y)
        slope = self.factor * np.abs(self.power) * x ** (self.power - 1)
        return self.base.log_density(x) - np.log(slope)

    def log_cdf(self, y: Any) -> Any:
        x = self._inner(y)
        return np.where(self.power > 0, self.base.log_cdf(x), self.base.log_sf(x))

    def quantile(self, q: Any) -> Any:
        x = self.base.quantile(np.where(self.power > 0, q, 1 - q))
        return self.shift + self.factor * x**self.power

    @cached_property
    def _moments(self) -> tuple[Any, Any]:
        """The mean and variance of x^power, from E x^p = Γ(a + p) / (Γ(a) rate^p)."""
        if type(self.base) is Beta:
            return self.base.mean, self.base.variance
        from scipy.special import poch

        a, p = self.base.shape, self.power
        with np.errstate(all="ignore"):
            mean = poch(a, p) / self.base.rate**p
            variance = mean**2 * (poch(a + p, p) / poch(a, p) - 1)
        return np.where(a + p > 0, mean, np.inf), np.where(a + 2 * p > 0, variance, np.inf)

    mean = property(lambda self: self.shift + self.factor * self._moments[0])
    variance = property(lambda self: self.factor**2 * self._moments[1])


class Listed(Distribution):
    """The `values` along the last axis, in rising order, each with its probability."""

    def __init__(self, values: np.ndarray, p: np.ndarray) -> None:
        order = np.argsort(values, axis=-1)
        super().__init__(values=np.take_along_axis(values, order, -1), p=p[order])

    @cached_property
    def support(self) -> Interval:
        return Interval(self.values[..., 0], self.values[..., -1])

    def _event_ndim(self, name: str) -> int:
        return 1

    mean = property(lambda self: np.vecdot(self.values, self.p))
    variance = property(lambda self: np.vecdot((self.values - self.mean[..., None]) ** 2, self.p))

    def log_density(self, x: Any) -> Any:
        return np.log(np.vecdot(self.values == x[..., None], self.p))

    def cdf(self, x: Any) -> Any:
        return np.vecdot(self.values <= np.expand_dims(x, -1), self.p).clip(max=1)

    def quantile(self, q: Any) -> Any:
        reached = np.cumsum(self.p, axis=-1) >= np.expand_dims(q, -1) - 1e-14
        return np.where(reached, self.values, self.values[..., -1:]).min(-1)

    def interval(self, level: float = 0.95, kind: str = "equal") -> tuple[Any, Any]:
        if kind != "hdi":
            return super().interval(level, kind)
        ends = np.empty((2, *self.batch_shape))
        for index in np.ndindex(self.batch_shape):
            values, above = self.values[index], np.cumsum(self.p[index])
            last = above.searchsorted(above - self.p[index] + level - 1e-14)
            widths = np.append(values, np.inf)[last] - values
            ends[:, *index] = values[widths.argmin()], values[last[widths.argmin()]]
        return ends[0], ends[1]
