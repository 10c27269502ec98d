"""Distributions that are cut off at bounds, or whose values are seen only up to a limit."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.distributions.base import Distribution, WithSameMarginals, wrapped
from posteriori.distributions.broadcasting import chosen_rows, expand, plain
from posteriori.distributions.counts import NegativeBinomial, Poisson
from posteriori.distributions.guards import guarded, guarded_quantile
from posteriori.distributions.numerics import fallbacks
from posteriori.distributions.numerics.fallbacks import log1mexp
from posteriori.distributions.positive import Exponential, Gamma, LogNormal
from posteriori.distributions.ranges import value_range
from posteriori.distributions.supports import BINARY, Integers, Interval, Support, is_bound
from posteriori.distributions.symmetric import Normal
from posteriori.errors import ModelError
from posteriori.graph import (
    Node,
    Operand,
    OperandLike,
    Shape,
    Tensor,
    as_node,
    is_symbolic,
    topological,
)
from posteriori.graph.special import log_total
from posteriori.graph.structure import scatter

# These cost many times more than moving rows about, so only rows that need them get them.
_SLOW_FUNCTIONS = frozenset({"log_ndtr", "erf", "gammainc", "gammaincc", "betainc", "arctan2"})

# Up to so many counts between two bounds, their sum costs less than the four tails do.
_MOST_SUMMED = 30

# The least log probability that unknowns may leave between the bounds. It is subtracted from a log
# density of its own size, so further out rounding would give 0, a better fit than the true one.
_LEAST_LOG_MASS = -1e12
# Beyond these a probability is near underflow, or so near 1 that it has lost five digits.
_LEAST_LOG_CDF, _LEAST_LOG_SF = -200, -12

# Of E[X²]. A smaller variance would lose too many digits as a difference, and is integrated.
_LEAST_VARIANCE_SHARE = 1e-4

# The distributions with density x · p(x)/mean, less 1 for counts. Their tails give partial means.
_SIZE_BIASED: dict[type, Callable[[Any], Distribution]] = {
    Exponential: lambda d: Gamma.unchecked(shape=np.array(2.0), rate=d.rate),
    Gamma: lambda d: Gamma.unchecked(shape=d.shape + 1, rate=d.rate),
    LogNormal: lambda d: LogNormal.unchecked(meanlog=d.meanlog + d.sdlog**2, sdlog=d.sdlog),
    Poisson: lambda d: d,
    NegativeBinomial: lambda d: d.unchecked(mean=d.mean * (1 + 1 / d.shape), shape=d.shape + 1),
}


def larger(a: Operand, b: Operand) -> Operand:
    """The larger of two bounds, without a new node where one is provably so."""
    (a_low, a_high), (b_low, b_high) = value_range(a), value_range(b)
    return a if a is b or a_low >= b_high else b if b_low >= a_high else np.maximum(a, b)


def smaller(a: Operand, b: Operand) -> Operand:
    """The smaller of two bounds, likewise."""
    (a_low, a_high), (b_low, b_high) = value_range(a), value_range(b)
    return a if a is b or a_high <= b_low else b if b_high <= a_low else np.minimum(a, b)


def _log_difference(a: Tensor, b: Tensor) -> Tensor:
    """log(exp(a) - exp(b))."""
    return a + np.where(b > -np.inf, log1mexp(b - a), 0.0)


class Truncated(Distribution):
    """A distribution on condition that its value lies from `low` to `high`, both included."""

    instead = "widen the bounds"

    distribution: Distribution
    low: Tensor | None
    high: Tensor | None

    def __init__(
        self,
        distribution: Distribution,
        low: OperandLike | None = None,
        high: OperandLike | None = None,
    ) -> None:
        super().__init__(distribution=wrapped("Truncated", distribution), low=low, high=high)

    def check_parameters(self) -> None:
        super().check_parameters()
        self.distribution.check_parameters()
        for name in ("low", "high"):
            if isinstance(bound := self.parameters[name], np.ndarray):
                self.require(name, ~np.isnan(bound), "numbers")
        low, high = self.support.low, self.support.high
        if not is_symbolic([low, high]) and (self.low is not None or self.high is not None):
            room = low <= high if self.support.discrete else low < high
            name = "low" if self.high is None else "high"
            self.require(name, room, f"a range that holds some values of {self.distribution!r}")

    @cached_property
    def support(self) -> Support:
        own = self.distribution.support
        low, high = own.low, own.high
        if self.low is not None:
            low = larger(low, np.ceil(self.low) if own.discrete else self.low)
        if self.high is not None:
            high = smaller(high, np.floor(self.high) if own.discrete else self.high)
        return Integers(low, high) if own.discrete else Interval(low, high)

    def check_values(
        self, name: str, values: ArrayLike, row_numbers: ArrayLike | None = None
    ) -> None:
        super().check_values(name, values, row_numbers)
        self.distribution.check_values(name, values, row_numbers)

    @cached_property
    def _start(self) -> Tensor | None:
        """The value above which the kept part begins, or None if nothing is cut off below."""
        if self.low is None or not is_bound(self.low):
            return None
        return np.ceil(self.low) - 1 if self.support.discrete else self.low

    @cached_property
    def _end(self) -> Tensor | None:
        return self.high if self.high is not None and is_bound(self.high) else None

    def _log_between(self, start: Tensor | None, end: Tensor | None) -> Operand:
        """log P(start < X ≤ end) before truncation, from the tail that has the digits."""
        d = self.distribution
        if start is None:
            return 0.0 if end is None else d.log_cdf(end)
        if end is None:
            return d.log_sf(start)
        if d.support.discrete and not is_symbolic([start, end]):
            most = np.max(end - start)
            if 1 <= most <= _MOST_SUMMED:
                counts = (start + step for step in range(1, int(most) + 1))
                return log_total([np.where(k <= end, d.log_density(k), -np.inf) for k in counts])
        below = d.log_cdf(start)
        from_below = _log_difference(d.log_cdf(end), below)
        from_above = _log_difference(d.log_sf(start), d.log_sf(end))
        return np.where(below < -math.log(2), from_below, from_above)

    @cached_property
    def log_mass(self) -> Tensor:
        """The log probability of the kept part, before truncation."""
        with np.errstate(all="ignore"):
            mass = self._log_between(self._start, self._end) if self.proper else 0.0
            # Unknown bounds can leave no probability at all, which must not give +inf.
            if type(mass) is Node and not is_bound(self.distribution.support.low):
                return mass
            return np.where(mass > -np.inf, mass, np.nan)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        value = self.distribution.log_density(x) - self.log_mass
        if type(self.log_mass) is Node:
            value = np.where(self.log_mass < _LEAST_LOG_MASS, -np.inf, value)
        return expand(value, self.batch_shape)

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return self._log_between(self._start, x) - self.log_mass

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return self._log_between(x, self._end) - self.log_mass

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        d, mass = self.distribution, self.log_mass
        before = -np.inf if self._start is None else d.log_cdf(self._start)
        after = -np.inf if self._end is None else d.log_sf(self._end)
        below, above = np.broadcast_arrays(
            np.logaddexp(before, np.log(q) + mass), np.logaddexp(after, np.log1p(-q) + mass)
        )
        far = np.asarray((below < _LEAST_LOG_CDF) | (above < _LEAST_LOG_SF))
        x = np.array(d.quantile(np.where(far, 0.5, np.exp(below))))
        if far.any():
            x[far] = fallbacks.invert(d.select(far), below[far], above[far])
        return np.clip(x, self.support.low, self.support.high)

    @property
    def mean(self) -> Tensor:
        d = self.distribution
        if type(d) in _SIZE_BIASED:
            biased = self._size_biased()
            with np.errstate(all="ignore"):
                log_share = biased._log_between(biased._start, biased._end) - self.log_mass
            return self.spread(d.mean * np.exp(log_share))
        if not isinstance(d, Normal):
            return plain(fallbacks.moment(self, fallbacks.mean))
        first, last = (
            0.0 if bound is None else np.exp(d.log_density(bound) - self.log_mass)
            for bound in (self._start, self._end)
        )
        return self.spread(d.mean + d.sd**2 * (first - last))

    @property
    def variance(self) -> Tensor:
        d = self.distribution
        if (type(d) in _SIZE_BIASED or isinstance(d, Normal)) and not is_symbolic(self.leaves()):
            with np.errstate(all="ignore"):
                mean, mean_square = self._two_moments()
                variance = mean_square - mean**2
            if np.all(variance > _LEAST_VARIANCE_SHARE * mean_square):
                return self.spread(variance)
        return plain(fallbacks.moment(self, fallbacks.variance))

    def _two_moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the mean square; for a normal, of the distance from its own mean."""
        d, mean = self.distribution, self.mean
        if not isinstance(d, Normal):
            return mean, mean * (self._size_biased().mean + self.support.discrete)
        at_bounds = 0.0
        for sign, bound in ((1, self._start), (-1, self._end)):
            if bound is not None:
                term = (bound - d.mean) * np.exp(d.log_density(bound) - self.log_mass)
                at_bounds = at_bounds + sign * np.where(np.isfinite(bound), term, 0.0)
        return mean - d.mean, d.sd**2 * (1 + at_bounds)

    def _size_biased(self) -> "Truncated":
        d, step = self.distribution, int(self.support.discrete)
        low, high = (None if bound is None else bound - step for bound in (self.low, self.high))
        return Truncated.unchecked(distribution=_SIZE_BIASED[type(d)](d), low=low, high=high)


class Censored(WithSameMarginals):
    """Data in which flagged rows give only a limit of the true value.

    A `right` flag means "at least this much", a `left` flag "at most this much". Draws, moments
    and quantiles are those of the true values.
    """

    domains: ClassVar[dict[str, Support]] = {"right": BINARY, "left": BINARY}
    delegates = True

    def __init__(
        self,
        distribution: Distribution,
        *unnamed: object,
        right: OperandLike | None = None,
        left: OperandLike | None = None,
    ) -> None:
        sides = {"right": right, "left": left}
        flags = {name: value for name, value in sides.items() if value is not None}
        if unnamed or not flags:
            raise ModelError(
                "Censored needs the side by name: right=flags where the true value is at least the "
                "recorded one, left=flags where it is at most that."
            )
        super().__init__(distribution=wrapped("Censored", distribution), **flags)

    right: Operand = 0.0
    left: Operand = 0.0

    def check_parameters(self) -> None:
        super().check_parameters()
        self.distribution.check_parameters()
        if "left" in self.parameters and not is_symbolic([self.right, self.left]):
            self.require("left", self.right * self.left == 0, "0 in rows that 'right' flags")

    def check_values(
        self, name: str, values: ArrayLike, row_numbers: ArrayLike | None = None
    ) -> None:
        low = self.support.low
        if not self.support.discrete and not is_symbolic([low, self.right]):
            # Leaving a study at time 0 tells nothing, but it is not impossible.
            at_start = (self.right != 0) & (np.asarray(values, dtype=float) == low)
            values = np.where(at_start, np.nextafter(low, np.inf), values)
        self.distribution.check_values(name, values, row_numbers)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        d = self.distribution
        value = d.log_density(x)
        if "right" in self.parameters:
            value = self._replace(value, self.right, "log_sf", x - 1 if d.support.discrete else x)
        if "left" in self.parameters:
            value = self._replace(value, self.left, "log_cdf", x)
        return value

    def _replace(self, value: Tensor, flags: Any, method: str, x: Tensor) -> Tensor:
        """The value, with the tail beyond x in its place where flags are set."""
        tail = getattr(self.distribution, method)(x)
        if type(tail) is Node and type(flags) is not Node and flags.shape == tail.shape != ():
            slow = any(node.op in _SLOW_FUNCTIONS for node in topological([tail]))
            if slow and flags.any():
                flagged = flags != 0
                part = getattr(self.distribution.select(flagged), method)(chosen_rows(x, flagged))
                part = as_node(expand(part, (int(flagged.sum()),)))
                tail = scatter([(part, np.flatnonzero(flagged))], flags.shape)
        return np.where(flags != 0, tail, value)

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return self.spread(self.distribution.log_cdf(x))

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return self.spread(self.distribution.log_sf(x))

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        return self.spread(self.distribution.quantile(q))

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return self.distribution.draw(rng, self.batch_shape if shape is None else shape)

    @property
    def mode(self) -> Tensor:
        return self.spread(self.distribution.mode)
