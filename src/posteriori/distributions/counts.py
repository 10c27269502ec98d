"""Families for counts of successes and events."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.base import Distribution
from posteriori.distributions.broadcasting import plain
from posteriori.distributions.guards import guarded, guarded_quantile
from posteriori.distributions.numerics.tails import (
    is_huge,
    log_betainc,
    log_gammainc,
    log_gammaincc,
    log_poisson,
    log_split,
)
from posteriori.distributions.supports import (
    BINARY,
    COUNTS,
    NONNEGATIVE,
    POSITIVE,
    UNIT,
    Integers,
    Support,
)
from posteriori.errors import ModelError
from posteriori.graph import Node, OperandLike, Shape, Tensor
from posteriori.graph.special import gammaln, log_rising, softplus, xlog1py, xlogy

# NumPy's generator refuses rates near 2⁶³; long before, the skew is below any test's reach.
_LARGEST_EXACT_RATE = 1e15
# A shape this many times 1 + mean rounds shape / (shape + mean) too near 1. The limit is Poisson.
_POISSON_FROM = 1e9


def log_choose(n: Node | np.ndarray, k: Node | np.ndarray) -> Tensor:
    """The logarithm of the binomial coefficient."""
    fewer = np.minimum(k, n - k)
    return log_rising(n - fewer + 1, fewer) - gammaln(fewer + 1)


def _draw_poisson(rng: np.random.Generator, rate: Tensor, shape: Shape | None) -> FloatArray:
    ordinary = rate < _LARGEST_EXACT_RATE
    counts = np.asarray(rng.poisson(np.where(ordinary, rate, 0.0), shape), dtype=float)
    if not np.all(ordinary):
        large = np.round(rate * (1 + rng.standard_normal(counts.shape) / np.sqrt(rate + 1)))
        counts = np.where(ordinary, counts, large)
    return plain(counts)


def draw_binomial(
    rng: np.random.Generator, n: Tensor, p: Tensor, shape: Shape | None
) -> FloatArray:
    """Binomial draws, as floats."""
    return rng.binomial(np.asarray(n).astype(np.int64), p, shape) * 1.0


class Bernoulli(Distribution):
    """1 with probability p, and otherwise 0."""

    support = BINARY
    domains: ClassVar[dict[str, Support]] = {"p": UNIT}
    instead = "use Binomial for counts of successes"

    p: Tensor

    def __init__(self, p: OperandLike) -> None:
        super().__init__(p=p)

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        return np.where(k != 0, np.log(self.p), np.log1p(-self.p))

    @guarded
    def log_cdf(self, k: Tensor) -> Tensor:
        return np.log1p(-self.p) + np.zeros(k.shape)

    @guarded
    def log_sf(self, k: Tensor) -> Tensor:
        return np.log(self.p) + np.zeros(k.shape)

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return (q > 1 - self.p) * 1.0

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return (rng.random(self.batch_shape if shape is None else shape) > 1 - self.p).astype(float)

    @property
    def mean(self) -> Tensor:
        return plain(self.p)

    @property
    def variance(self) -> Tensor:
        return self.p * (1 - self.p)

    @property
    def mode(self) -> Tensor:
        return (self.p > 0.5) * 1.0


class _Successes(Distribution):
    instead = "give the right number of trials"

    n: Tensor

    @cached_property
    def support(self) -> Support:
        return Integers(0, self.n)


class Binomial(_Successes):
    """The successes in n independent trials that each succeed with probability p.

    log p(k) = log C(n, k) + k log p + (n - k) log(1 - p)
    """

    domains: ClassVar[dict[str, Support]] = {"n": COUNTS, "p": UNIT}

    p: Tensor

    def __init__(self, n: OperandLike, p: OperandLike) -> None:
        super().__init__(n=n, p=p)

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        if is_huge(self.n, k, self.p):
            return log_split(k, self.n - k, self.p)
        return log_choose(self.n, k) + xlogy(k, self.p) + xlog1py(self.n - k, -self.p)

    @guarded
    def log_cdf(self, k: Tensor) -> Tensor:
        return log_betainc(self.n - k, k + 1, 1 - self.p)

    @guarded
    def log_sf(self, k: Tensor) -> Tensor:
        return log_betainc(k + 1, self.n - k, self.p)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return draw_binomial(rng, self.n, self.p, shape)

    @property
    def mean(self) -> Tensor:
        return self.n * self.p

    @property
    def variance(self) -> Tensor:
        return self.n * self.p * (1 - self.p)

    @property
    def mode(self) -> Tensor:
        return np.minimum(np.floor((self.n + 1) * self.p), self.n)


class BetaBinomial(_Successes):
    """The successes in n trials that share a probability drawn from Beta(a, b).

    log p(k) = log C(n, k) + log B(a + k, b + n - k) - log B(a, b)
    """

    domains: ClassVar[dict[str, Support]] = {"n": COUNTS, "a": POSITIVE, "b": POSITIVE}

    a: Tensor
    b: Tensor

    def __init__(self, n: OperandLike, a: OperandLike, b: OperandLike) -> None:
        super().__init__(n=n, a=a, b=b)

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        n, a, b = self.n, self.a, self.b
        return log_choose(n, k) + log_rising(a, k) + log_rising(b, n - k) - log_rising(a + b, n)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        p = rng.beta(self.a, self.b, self.batch_shape if shape is None else shape)
        return draw_binomial(rng, self.n, p, shape)

    @property
    def mean(self) -> Tensor:
        return self.n * self.a / (self.a + self.b)

    @property
    def variance(self) -> Tensor:
        total = self.a + self.b
        return self.mean * (self.b / total) * (total + self.n) / (total + 1)


class Poisson(Distribution):
    """The count of events that occur independently at a given rate.

    log p(k) = k log(rate) - rate - log k!
    """

    support = COUNTS
    domains: ClassVar[dict[str, Support]] = {"rate": NONNEGATIVE}
    instead = "use Gamma for positive amounts"

    rate: Tensor

    def __init__(self, rate: OperandLike) -> None:
        super().__init__(rate=rate)

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        if is_huge(k, self.rate):
            return log_poisson(k, self.rate)
        # xlogy keeps p(0) = 1 when the rate is 0.
        return xlogy(k, self.rate) - self.rate - gammaln(k + 1)

    @guarded
    def log_cdf(self, k: Tensor) -> Tensor:
        return log_gammaincc(k + 1, self.rate)

    @guarded
    def log_sf(self, k: Tensor) -> Tensor:
        if type(k) is not Node and not k.any():  # the usual truncation, without a slow function
            return np.log(-np.expm1(-self.rate)) + k
        return log_gammainc(k + 1, self.rate)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return _draw_poisson(rng, self.rate, shape)

    @property
    def mean(self) -> Tensor:
        return plain(self.rate)

    @property
    def variance(self) -> Tensor:
        return plain(self.rate)

    @property
    def mode(self) -> Tensor:
        return np.floor(self.rate)


class NegativeBinomial(Distribution):
    """A count with variance mean + mean²/shape: a Poisson whose rate is gamma distributed.

    log p(k) = log Γ(shape + k) - log Γ(shape) - log k! + k log(odds) - (shape + k) log(1 + odds),
    with odds = mean/shape
    """

    support = COUNTS
    domains: ClassVar[dict[str, Support]] = {"mean": NONNEGATIVE, "shape": POSITIVE}
    self_guarding = ("shape",)
    instead = Poisson.instead

    mean: Tensor
    shape: Tensor

    def __init__(
        self, *unnamed: object, mean: OperandLike | None = None, shape: OperandLike | None = None
    ) -> None:
        if unnamed or mean is None or shape is None:
            raise ModelError(
                "Libraries disagree on the parameters of NegativeBinomial, so give both by name: "
                "NegativeBinomial(mean=..., shape=...), with variance mean + mean²/shape."
            )
        super().__init__(mean=mean, shape=shape)

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        log_shape = np.log(self.shape)
        ways = log_rising(self.shape, k) - gammaln(k + 1)
        log_one_plus_odds = softplus(np.log(self.mean) - log_shape)
        return ways + xlogy(k, self.mean) - k * log_shape - (self.shape + k) * log_one_plus_odds

    @guarded
    def log_cdf(self, k: Tensor) -> Tensor:
        tail = log_betainc(self.shape, k + 1, self.shape / (self.shape + self.mean))
        huge = self.shape > _POISSON_FROM * (1 + self.mean)
        if type(huge) is Node or huge.any():
            return np.where(huge, log_gammaincc(k + 1, self.mean), tail)
        return tail

    @guarded
    def log_sf(self, k: Tensor) -> Tensor:
        if type(k) is not Node and not k.any():  # the usual truncation, without a slow function
            return np.log(-np.expm1(-self.shape * np.log1p(self.mean / self.shape))) + k
        return log_betainc(k + 1, self.shape, self.mean / (self.shape + self.mean))

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return _draw_poisson(rng, rng.gamma(self.shape, self.mean / self.shape, shape), shape)

    @property
    def variance(self) -> Tensor:
        return self.mean + self.mean**2 / self.shape

    @property
    def mode(self) -> Tensor:
        return np.floor(self.mean * np.maximum(1 - 1 / self.shape, 0))
