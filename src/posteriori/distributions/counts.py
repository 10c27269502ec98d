"""Families for counts of successes and events."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from posteriori.distributions.base import Distribution, plain
from posteriori.distributions.supports import (
    BINARY,
    COUNTS,
    NONNEGATIVE,
    POSITIVE,
    UNIT,
    Integers,
    Support,
)
from posteriori.distributions.tails import (
    is_huge,
    log_betainc,
    log_gammainc,
    log_gammaincc,
    log_poisson,
    log_split,
)
from posteriori.errors import ModelError
from posteriori.graph import Shape, is_symbolic
from posteriori.graph.special import gammaln, log_rising, softplus, xlog1py, xlogy

# NumPy's generator refuses rates near 2⁶³; long before, the skew is below any test's reach.
_LARGEST_EXACT_RATE = 1e15


def log_choose(n: Any, k: Any) -> Any:
    """The logarithm of the binomial coefficient."""
    fewer = np.minimum(k, n - k)
    return log_rising(n - fewer + 1, fewer) - gammaln(fewer + 1)


def _draw_poisson(rng: np.random.Generator, rate: Any, shape: Shape | None) -> Any:
    ordinary = rate < _LARGEST_EXACT_RATE
    counts = np.asarray(rng.poisson(np.where(ordinary, rate, 0.0), shape), dtype=float)
    if not np.all(ordinary):
        large = np.round(rate * (1 + rng.standard_normal(counts.shape) / np.sqrt(rate + 1)))
        counts = np.where(ordinary, counts, large)
    return plain(counts)


def draw_binomial(rng: np.random.Generator, n: Any, p: Any, shape: Shape | None) -> Any:
    """Binomial draws, as floats."""
    return rng.binomial(np.asarray(n).astype(np.int64), p, shape) * 1.0


class Bernoulli(Distribution):
    """1 with probability p, and otherwise 0."""

    support = BINARY
    domains: ClassVar[dict[str, Support]] = {"p": UNIT}
    instead = "use Binomial for counts of successes"

    def __init__(self, p: Any) -> None:
        super().__init__(p=p)

    def log_density(self, k: Any) -> Any:
        return np.where(k != 0, np.log(self.p), np.log1p(-self.p))

    def log_cdf(self, k: Any) -> Any:
        return np.log1p(-self.p) + np.zeros(k.shape)

    def log_sf(self, k: Any) -> Any:
        return np.log(self.p) + np.zeros(k.shape)

    def quantile(self, q: Any) -> Any:
        return (q > 1 - self.p) * 1.0

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        return (rng.random(self.batch_shape if shape is None else shape) > 1 - self.p).astype(float)

    mean = property(lambda self: plain(self.p))
    variance = property(lambda self: self.p * (1 - self.p))
    mode = property(lambda self: (self.p > 0.5) * 1.0)


class _Successes(Distribution):
    instead = "give the right number of trials"

    @cached_property
    def support(self) -> Support:
        return Integers(0, self.n)


class Binomial(_Successes):
    """The successes in n independent trials that each succeed with probability p.

    log p(k) = log C(n, k) + k log p + (n - k) log(1 - p)
    """

    domains: ClassVar[dict[str, Support]] = {"n": COUNTS, "p": UNIT}

    def __init__(self, n: Any, p: Any) -> None:
        super().__init__(n=n, p=p)

    def log_density(self, k: Any) -> Any:
        if is_huge(self.n, k, self.p):
            return log_split(k, self.n - k, self.p)
        return log_choose(self.n, k) + xlogy(k, self.p) + xlog1py(self.n - k, -self.p)

    def log_cdf(self, k: Any) -> Any:
        return log_betainc(self.n - k, k + 1, 1 - self.p)

    def log_sf(self, k: Any) -> Any:
        return log_betainc(k + 1, self.n - k, self.p)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        return draw_binomial(rng, self.n, self.p, shape)

    mean = property(lambda self: self.n * self.p)
    variance = property(lambda self: self.n * self.p * (1 - self.p))
    mode = property(lambda self: np.minimum(np.floor((self.n + 1) * self.p), self.n))


class BetaBinomial(_Successes):
    """The successes in n trials that share a probability drawn from Beta(a, b).

    log p(k) = log C(n, k) + log B(a + k, b + n - k) - log B(a, b)
    """

    domains: ClassVar[dict[str, Support]] = {"n": COUNTS, "a": POSITIVE, "b": POSITIVE}

    def __init__(self, n: Any, a: Any, b: Any) -> None:
        super().__init__(n=n, a=a, b=b)

    def log_density(self, k: Any) -> Any:
        n, a, b = self.n, self.a, self.b
        return log_choose(n, k) + log_rising(a, k) + log_rising(b, n - k) - log_rising(a + b, n)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        p = rng.beta(self.a, self.b, self.batch_shape if shape is None else shape)
        return draw_binomial(rng, self.n, p, shape)

    mean = property(lambda self: self.n * self.a / (self.a + self.b))

    @property
    def variance(self) -> Any:
        total = self.a + self.b
        return self.mean * (self.b / total) * (total + self.n) / (total + 1)


class Poisson(Distribution):
    """The count of events that occur independently at a given rate.

    log p(k) = k log(rate) - rate - log k!
    """

    support = COUNTS
    domains: ClassVar[dict[str, Support]] = {"rate": NONNEGATIVE}
    instead = "use Gamma for positive amounts"

    def __init__(self, rate: Any) -> None:
        super().__init__(rate=rate)

    def log_density(self, k: Any) -> Any:
        if is_huge(k, self.rate):
            return log_poisson(k, self.rate)
        # xlogy keeps p(0) = 1 when the rate is 0.
        return xlogy(k, self.rate) - self.rate - gammaln(k + 1)

    def log_cdf(self, k: Any) -> Any:
        return log_gammaincc(k + 1, self.rate)

    def log_sf(self, k: Any) -> Any:
        if not is_symbolic(k) and not k.any():  # the usual truncation, without a slow function
            return np.log(-np.expm1(-self.rate)) + k
        return log_gammainc(k + 1, self.rate)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        return _draw_poisson(rng, self.rate, shape)

    mean = variance = property(lambda self: plain(self.rate))
    mode = property(lambda self: np.floor(self.rate))


class NegativeBinomial(Distribution):
    """A count with variance mean + mean²/shape: a Poisson whose rate is gamma distributed.

    log p(k) = log Γ(shape + k) - log Γ(shape) - log k! + k log(odds) - (shape + k) log(1 + odds),
    with odds = mean/shape
    """

    support = COUNTS
    domains: ClassVar[dict[str, Support]] = {"mean": NONNEGATIVE, "shape": POSITIVE}
    self_guarding = ("shape",)
    instead = Poisson.instead

    def __init__(self, *unnamed: Any, mean: Any = None, shape: Any = None) -> None:
        if unnamed or mean is None or shape is None:
            raise ModelError(
                "Libraries disagree on the parameters of NegativeBinomial, so give both by name: "
                "NegativeBinomial(mean=..., shape=...), with variance mean + mean²/shape."
            )
        super().__init__(mean=mean, shape=shape)

    def log_density(self, k: Any) -> Any:
        log_shape = np.log(self.shape)
        ways = log_rising(self.shape, k) - gammaln(k + 1)
        log_one_plus_odds = softplus(np.log(self.mean) - log_shape)
        return ways + xlogy(k, self.mean) - k * log_shape - (self.shape + k) * log_one_plus_odds

    def log_cdf(self, k: Any) -> Any:
        tail = log_betainc(self.shape, k + 1, self.shape / (self.shape + self.mean))
        # With a huge shape that argument rounds to 1, where the limit is Poisson.
        huge = self.shape > 1e9 * (1 + self.mean)
        if is_symbolic(huge) or huge.any():
            return np.where(huge, log_gammaincc(k + 1, self.mean), tail)
        return tail

    def log_sf(self, k: Any) -> Any:
        if not is_symbolic(k) and not k.any():  # the usual truncation, without a slow function
            return np.log(-np.expm1(-self.shape * np.log1p(self.mean / self.shape))) + k
        return log_betainc(k + 1, self.shape, self.mean / (self.shape + self.mean))

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        return _draw_poisson(rng, rng.gamma(self.shape, self.mean / self.shape, shape), shape)

    variance = property(lambda self: self.mean + self.mean**2 / self.shape)
    mode = property(lambda self: np.floor(self.mean * np.maximum(1 - 1 / self.shape, 0)))
