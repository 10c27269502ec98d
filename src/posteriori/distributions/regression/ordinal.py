"""Ordered categories with normal or extreme-value noise, beside `OrderedLogistic`."""

from functools import cached_property

import numpy as np

from posteriori.distributions.categories import Cumulative, padded, pick
from posteriori.distributions.guards import guarded
from posteriori.distributions.numerics.fallbacks import log1mexp
from posteriori.graph import Tensor
from posteriori.graph.special import log_ndtr, ndtr

# Stands for the infinite ends of the outer categories. Its square is finite, so no gradient is NaN.
_FAR = 1e100
# From here exp(-exp(x)) is 0 in floats.
_CERTAIN = 7.0


class _ByIntervals(Cumulative):
    """Each category's probability is that of an interval of the noise."""

    def _log_between(self, low: Tensor, high: Tensor) -> Tensor:
        """log P(low < noise ≤ high)."""
        raise NotImplementedError

    @cached_property
    def _edges(self) -> Tensor:
        return padded(self.cutpoints, -_FAR, _FAR)

    @cached_property
    def p(self) -> Tensor:
        """The probability of each outcome, along the last axis."""
        edges = self._edges - np.expand_dims(self.eta, -1)
        with np.errstate(all="ignore"):
            return np.exp(self._log_between(edges[..., :-1], edges[..., 1:]))

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        below, above = pick(self._edges, k), pick(self._edges, k + 1)
        return self._log_between(below - self.eta, above - self.eta)


class OrderedProbit(_ByIntervals):
    """P(Y ≤ k) = Φ(c[k] - eta)."""

    def _log_between(self, low: Tensor, high: Tensor) -> Tensor:
        """An interval is mirrored into the lower tail, where the difference keeps its digits."""
        is_upper = low + high > 0
        nearer = log_ndtr(np.where(is_upper, -low, high))
        further = log_ndtr(np.where(is_upper, -high, low))
        return nearer + log1mexp(further - nearer)

    def _above(self, cut: Tensor) -> Tensor:
        return ndtr(self.eta - cut)


class OrderedCloglog(_ByIntervals):
    """P(Y ≤ k) = 1 - exp(-exp(c[k] - eta))."""

    def _log_between(self, low: Tensor, high: Tensor) -> Tensor:
        log_hazard = high + log1mexp(low - high)
        return log1mexp(-np.exp(np.minimum(log_hazard, _CERTAIN))) - np.exp(low)

    def _above(self, cut: Tensor) -> Tensor:
        return np.exp(-np.exp(np.minimum(cut - self.eta, _CERTAIN)))
