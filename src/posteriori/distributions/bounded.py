"""Families on an interval, and the improper flat ones."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.base import Distribution
from posteriori.distributions.broadcasting import expand
from posteriori.distributions.guards import guarded, guarded_quantile
from posteriori.distributions.numerics.fallbacks import log1mexp
from posteriori.distributions.numerics.tails import (
    inverse,
    is_huge,
    log_betainc,
    log_split,
    rounded_up,
)
from posteriori.distributions.supports import (
    NONNEGATIVE,
    OPEN_UNIT,
    POSITIVE,
    REAL,
    Interval,
    Support,
)
from posteriori.graph import OperandLike, Shape, Tensor, is_symbolic
from posteriori.graph.special import betaln, gammaln, xlog1py, xlogy

# Of an x below this, 1 - x keeps no more than three digits.
_ROUNDED_AWAY = 1e-13


class Beta(Distribution):
    """A proportion with mean a/(a + b).

    log p(x) = (a - 1) log x + (b - 1) log(1 - x) - log B(a, b)
    """

    support = OPEN_UNIT
    domains: ClassVar[dict[str, Support]] = {"a": POSITIVE, "b": POSITIVE}
    density_at_bounds = True
    instead = "use Binomial if they come from counts"

    a: Tensor
    b: Tensor

    def __init__(self, a: OperandLike, b: OperandLike) -> None:
        super().__init__(a=a, b=b)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        a, b = self.a, self.b
        if is_huge(a, b, x) and is_huge(b):
            share = log_split(a, b, x) + np.log(a / x * b / (1 - x) / (a + b))
            return np.where((x > 0) & (x < 1), share, self._direct_log_density(x))
        return self._direct_log_density(x)

    def _direct_log_density(self, x: Tensor) -> Tensor:
        a, b = self.a, self.b
        # The careful form would double the cost of a regression's rows.
        if is_symbolic([a, b]):
            log_beta: Tensor = gammaln(a) + gammaln(b) + rounded_up(-gammaln(a + b))
        else:
            log_beta = betaln(a, b)
        return xlogy(a - 1, x) + xlog1py(b - 1, -x) - log_beta

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return log_betainc(self.a, self.b, x)

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        mirrored = log_betainc(self.b, self.a, 1 - x)
        if is_symbolic([self.a, self.b, x]) or not np.any(x < _ROUNDED_AWAY):
            return mirrored
        below = self.log_cdf(x)
        return np.where(x < _ROUNDED_AWAY, log1mexp(below), mirrored)

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return inverse("betaincinv", self.a, self.b, q)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return rng.beta(self.a, self.b, shape)

    @property
    def mean(self) -> Tensor:
        return self.a / (self.a + self.b)

    @property
    def variance(self) -> Tensor:
        total = self.a + self.b
        return (self.a / total) * (self.b / total) / (total + 1)

    @property
    def mode(self) -> Tensor:
        """The peak; the end with more mass if the density has none inside; 0.5 if it is flat."""
        a, b = self.a, self.b
        with np.errstate(divide="ignore", invalid="ignore"):
            peak = np.where((a > 1) & (b > 1), (a - 1) / (a + b - 2), (a > b) * 1.0)
        return self.spread(np.where((a == 1) & (b == 1), 0.5, peak))


class Uniform(Distribution):
    """Every value from `low` to `high` is equally likely."""

    domains: ClassVar[dict[str, Support]] = {"low": REAL, "high": REAL}
    instead = "widen the bounds"

    low: Tensor
    high: Tensor

    def __init__(self, low: OperandLike, high: OperandLike) -> None:
        super().__init__(low=low, high=high)

    def check_parameters(self) -> None:
        super().check_parameters()
        if not is_symbolic([self.low, self.high]):
            self.require("high", self.low < self.high, "numbers above 'low'")

    @cached_property
    def support(self) -> Support:
        return Interval(self.low, self.high)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        return expand(-np.log(self.high - self.low), x.shape)

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return np.log(x - self.low) - np.log(self.high - self.low)

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return np.log(self.high - x) - np.log(self.high - self.low)

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return self.low + q * (self.high - self.low)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12


class Flat(Distribution):
    """The improper prior with density 1 on the real line."""

    support = REAL
    proper = False

    def __init__(self) -> None:
        super().__init__()

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        return np.zeros(x.shape)


class HalfFlat(Flat):
    """The improper prior with density 1 on the positive numbers."""

    support = NONNEGATIVE


class LogFlat(Flat):
    """The improper prior with density 1/x, which is flat in log x."""

    support = POSITIVE

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        return -np.log(x)
