"""Families that are symmetric about a location, and their positive halves."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.base import Distribution
from posteriori.distributions.guards import guarded, guarded_quantile
from posteriori.distributions.numerics.tails import inverse, log_betainc, log_student_tail
from posteriori.distributions.supports import NONNEGATIVE, POSITIVE, REAL, Support
from posteriori.graph import Operand, OperandLike, Shape, Tensor
from posteriori.graph.special import erf, log_ndtr, log_rising, logit, ndtri, softplus

LOG_2 = math.log(2)
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
# Where z²/df is tiny, Student's tail as a beta function has an argument that rounds to 1. A normal
# expansion takes over from so many degrees of freedom, and a Taylor series below this z².
_NEARLY_NORMAL_DF = 1e5
_NEAR_CENTRE = 1e-5


class Symmetric(Distribution):
    """loc + scale · z, where a family describes the standard variable z."""

    support = REAL
    domains: ClassVar[dict[str, Support]] = {"loc": REAL, "scale": POSITIVE}
    self_guarding = ("scale", "sd")

    if TYPE_CHECKING:  # parameters, which Normal has under other names

        @property
        def loc(self) -> Tensor: ...
        @property
        def scale(self) -> Tensor: ...

    def __init__(self, loc: OperandLike, scale: OperandLike) -> None:
        super().__init__(loc=loc, scale=scale)

    def _log_peak(self) -> Operand:
        """The log density of z at 0."""
        raise NotImplementedError

    def _log_fall(self, z: Tensor) -> Tensor:
        """How far the log density of z lies below its peak."""
        raise NotImplementedError

    def _log_below(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _standard_quantile(self, q: FloatArray) -> Tensor:
        raise NotImplementedError

    def _standardise(self, x: Tensor) -> Tensor:
        return (x - self.loc) * (1 / self.scale)  # compiled rows then multiply, which is cheaper

    def _tail(self, z: Tensor) -> Tensor:
        positive = POSITIVE.condition(self.scale)
        return self._log_below(z if positive is None else np.where(positive, z, np.nan))

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        return (self._log_peak() - np.log(self.scale)) - self._log_fall(self._standardise(x))

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return self._tail(self._standardise(x))

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return self._tail(-self._standardise(x))

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return self.loc + self.scale * self._standard_quantile(q)

    @cached_property
    def mean(self) -> Tensor:
        return self.mode

    @property
    def mode(self) -> Tensor:
        return self.spread(self.loc)


class Normal(Symmetric):
    """The bell curve.

    log p(x) = -z²/2 - log(sd) - log(2π)/2, with z = (x - mean)/sd
    """

    domains: ClassVar[dict[str, Support]] = {"mean": REAL, "sd": POSITIVE}

    mean: Tensor
    sd: Tensor

    def __init__(self, mean: OperandLike, sd: OperandLike) -> None:
        Distribution.__init__(self, mean=mean, sd=sd)

    @property
    def loc(self) -> Tensor:
        return self.mean

    @property
    def scale(self) -> Tensor:
        return self.sd

    def _log_peak(self) -> Operand:
        return -LOG_ROOT_2PI

    def _log_fall(self, z: Tensor) -> Tensor:
        return 0.5 * (z * z)

    def _log_below(self, z: Tensor) -> Tensor:
        return log_ndtr(z)

    def _standard_quantile(self, q: FloatArray) -> Tensor:
        return ndtri(q)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        z = rng.standard_normal(self.batch_shape if shape is None else shape)
        return z * self.sd + self.mean

    @property
    def variance(self) -> Tensor:
        return self.spread(self.sd**2)


class StudentT(Symmetric):
    """A bell curve with heavier tails, the more so the fewer its degrees of freedom.

    p(z) ∝ (1 + z²/df)^(-(df + 1)/2), with z = (x - loc)/scale
    """

    domains: ClassVar[dict[str, Support]] = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}
    self_guarding = ("df", "scale")

    df: Tensor

    def __init__(self, df: OperandLike, loc: OperandLike, scale: OperandLike) -> None:
        Distribution.__init__(self, df=df, loc=loc, scale=scale)

    def _log_peak(self) -> Operand:
        return log_rising(0.5 * self.df, 0.5) - 0.5 * (np.log(self.df) + math.log(math.pi))

    def _log_fall(self, z: Tensor) -> Tensor:
        return (0.5 * (self.df + 1)) * np.log1p(z * z * (1 / self.df))

    def _log_below(self, z: Tensor) -> Tensor:
        df, square = self.df, z * z
        # Beside 0 the tail's gradient has the root of z² in it, so a series takes over.
        is_central = square < 1e-5 * np.minimum(df, 1.0)
        centre = 0.5 + np.exp(self._log_peak()) * z * (1 - (df + 1) / (6 * df) * square)
        tail = self._log_peak() + log_student_tail(df, np.where(is_central, 1.0, square))
        outer = np.where(z < 0, tail, np.log1p(-np.exp(tail)))
        return np.where(is_central, np.log(centre), outer)

    def _standard_quantile(self, q: FloatArray) -> Tensor:
        return inverse("stdtrit", self.df, q)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        z = rng.standard_t(self.df, self.batch_shape if shape is None else shape)
        return z * self.scale + self.loc

    @cached_property
    def mean(self) -> Tensor:
        return self.spread(np.where(self.df > 1, self.loc, np.nan))

    @property
    def variance(self) -> Tensor:
        df = self.df
        with np.errstate(divide="ignore"):
            ratio = np.where(df > 2, df / (df - 2), np.where(df > 1, np.inf, np.nan))
        return self.spread(self.scale**2 * ratio)


class Cauchy(Symmetric):
    """A bell curve with tails so heavy that it has no mean.

    p(z) = 1/(π(1 + z²)), with z = (x - loc)/scale
    """

    def _log_peak(self) -> Operand:
        return -math.log(math.pi)

    def _log_fall(self, z: Tensor) -> Tensor:
        return np.log1p(z * z)

    def _log_below(self, z: Tensor) -> Tensor:
        return np.log(np.arctan2(1.0, -z) / math.pi)

    def _standard_quantile(self, q: FloatArray) -> Tensor:
        tail = np.minimum(q, 1 - q)
        return np.sin(math.pi * (q - 0.5)) / np.sin(math.pi * tail)

    @cached_property
    def mean(self) -> Tensor:
        return self.spread(np.nan)

    @property
    def variance(self) -> Tensor:
        return self.mean


class Laplace(Symmetric):
    """Two exponential tails, back to back.

    p(z) = exp(-|z|)/2, with z = (x - loc)/scale
    """

    def _log_peak(self) -> Operand:
        return -LOG_2

    def _log_fall(self, z: Tensor) -> Tensor:
        return np.abs(z)

    def _log_below(self, z: Tensor) -> Tensor:
        return np.where(z < 0, z - LOG_2, np.log1p(-0.5 * np.exp(-z)))

    def _standard_quantile(self, q: FloatArray) -> Tensor:
        return np.where(q < 0.5, np.log(2 * q), -np.log(2 * (1 - q)))

    @property
    def variance(self) -> Tensor:
        return self.spread(2 * self.scale**2)


class Logistic(Symmetric):
    """The distribution whose cdf is the logistic function.

    p(z) = exp(-z)/(1 + exp(-z))², with z = (x - loc)/scale
    """

    def _log_peak(self) -> Operand:
        return -2 * LOG_2

    def _log_fall(self, z: Tensor) -> Tensor:
        size = np.abs(z)
        return size + 2 * (softplus(-size) - LOG_2)

    def _log_below(self, z: Tensor) -> Tensor:
        return -softplus(-z)

    def _standard_quantile(self, q: FloatArray) -> Tensor:
        return logit(q)

    @property
    def variance(self) -> Tensor:
        return self.spread((math.pi * self.scale) ** 2 / 3)


class Half(Distribution):
    """The size |x| of a symmetric variable about 0."""

    support = NONNEGATIVE
    domains: ClassVar[dict[str, Support]] = {"scale": POSITIVE}
    self_guarding = ("df",)
    instead = "use a family that allows negative values"

    scale: Tensor

    def __init__(self, scale: OperandLike) -> None:
        super().__init__(scale=scale)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        whole = self.whole
        peak = whole._log_peak() + LOG_2
        return (peak - np.log(self.scale)) - whole._log_fall(x * (1 / self.scale))

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return LOG_2 + self.whole._log_below(-x / self.scale)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return np.abs(self.whole.draw(rng, shape))

    @property
    def mode(self) -> Tensor:
        return self.spread(0.0)


class HalfNormal(Half):
    """The positive half of Normal(0, scale)."""

    @property
    def whole(self) -> Normal:
        return Normal.unchecked(mean=0.0, sd=self.scale)

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return np.log(erf(x / (math.sqrt(2) * self.scale)))

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return math.sqrt(2) * self.scale * inverse("erfinv", q)

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * (1 - 2 / math.pi)


class HalfCauchy(Half):
    """The positive half of Cauchy(0, scale)."""

    @property
    def whole(self) -> Cauchy:
        return Cauchy.unchecked(loc=0.0, scale=self.scale)

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return np.log(np.arctan2(x, self.scale) * (2 / math.pi))

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return self.scale * np.sin(math.pi / 2 * q) / np.sin(math.pi / 2 * (1 - q))

    @property
    def mean(self) -> Tensor:
        return self.spread(np.inf)

    @property
    def variance(self) -> Tensor:
        return self.spread(np.inf)


class HalfStudentT(Half):
    """The positive half of StudentT(df, 0, scale)."""

    domains: ClassVar[dict[str, Support]] = {"df": POSITIVE, "scale": POSITIVE}

    df: Tensor

    def __init__(self, df: OperandLike, scale: OperandLike) -> None:
        Distribution.__init__(self, df=df, scale=scale)

    @property
    def whole(self) -> StudentT:
        return StudentT.unchecked(df=self.df, loc=0.0, scale=self.scale)

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        square = (x / self.scale) ** 2
        near = log_betainc(0.5, 0.5 * self.df, square / (self.df + square))
        return np.where(square < self.df, near, np.log(-np.expm1(self.log_sf(x))))

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        share = inverse("betaincinv", 0.5, 0.5 * self.df, q)
        near = self.scale * np.sqrt(self.df * share / (1 - share))
        return np.where(q < 0.1, near, -self.whole.quantile((1 - q) / 2))

    @property
    def mean(self) -> Tensor:
        with np.errstate(divide="ignore"):
            ratio = 2 * np.exp(self.whole._log_peak()) * self.df / (self.df - 1)
        return self.scale * np.where(self.df > 1, ratio, np.inf)

    @property
    def variance(self) -> Tensor:
        with np.errstate(invalid="ignore"):
            return self.spread(np.where(self.df > 2, self.whole.variance - self.mean**2, np.inf))
