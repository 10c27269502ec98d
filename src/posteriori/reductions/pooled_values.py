"""A few weighted values with the sufficient statistics of many that share one distribution."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posteriori.distributions import (
    Distribution,
    Exponential,
    Gamma,
    LogNormal,
    MultivariateNormal,
    Normal,
    Poisson,
)


class Kinds(NamedTuple):
    """Each row's kind and weight, and the total weight of each kind."""

    codes: np.ndarray
    weights: np.ndarray
    totals: np.ndarray

    def mean(self, x: np.ndarray) -> np.ndarray:
        """The weighted mean within each kind, shaped (kind, ...)."""
        shares, columns = self.weights / self.totals[self.codes], []
        for each in x.reshape(len(x), -1).T:
            rough = np.bincount(self.codes, shares * each)  # off by up to rows × 1e-16 of itself
            columns.append(rough + np.bincount(self.codes, shares * (each - rough[self.codes])))
        return np.stack(columns, 1).reshape(-1, *x.shape[1:])


class Pooled(NamedTuple):
    """Values and weights shaped (value, kind), and what they leave out of the log likelihood."""

    values: np.ndarray
    weights: np.ndarray
    rest: float = 0.0


def _evenly(values: np.ndarray, kinds: Kinds) -> Pooled:
    return Pooled(values, np.tile(kinds.totals / len(values), (len(values), 1)))


def _vectors(y: np.ndarray, kinds: Kinds) -> Pooled:
    """The mean, plus and minus √d times each column of a root of the covariance."""
    mean = kinds.mean(y)
    away = y - mean[kinds.codes]
    covariance = np.stack([kinds.mean(away * column[:, None]) for column in away.T], 1)
    units = np.sqrt(np.diagonal(covariance, 0, 1, 2))[..., None]
    safe = np.where(units > 0, units, 1.0)
    variances, axes = np.linalg.eigh(covariance / safe / safe.mT)
    steps = np.moveaxis(units * axes * np.sqrt(y.shape[1] * variances.clip(0))[:, None], 2, 0)
    return _evenly(np.concatenate([mean + steps, mean - steps]), kinds)


def _numbers(y: np.ndarray, kinds: Kinds) -> Pooled:
    values, weights, _ = _vectors(y[:, None], kinds)
    return Pooled(values[..., 0], weights)


def _logarithms(y: np.ndarray, kinds: Kinds) -> Pooled:
    values, weights, _ = _numbers(np.log(y), kinds)
    return Pooled(np.exp(values), weights)


def _waits(y: np.ndarray, kinds: Kinds) -> Pooled:
    return _evenly(kinds.mean(y)[None], kinds)


def _amounts(y: np.ndarray, kinds: Kinds) -> Pooled:
    """The two values with the same arithmetic and geometric means."""
    mean = kinds.mean(y)
    squared_ratio = np.exp(2 * kinds.mean(np.log(y / mean[kinds.codes])).clip(max=0))
    larger = 1 + np.sqrt(1 - squared_ratio)
    return _evenly(mean * np.stack([larger, squared_ratio / larger]), kinds)


def _counts(y: np.ndarray, kinds: Kinds) -> Pooled:
    """The whole numbers on either side of the mean."""
    below, fraction = np.divmod(kinds.mean(y), 1)
    values, weights = (
        np.stack([below, below + 1]),
        kinds.totals * np.stack([1 - fraction, fraction]),
    )
    own, theirs = (Poisson(1.0).log_density(x) for x in (y, values))
    return Pooled(values, weights, float(own @ kinds.weights - np.sum(theirs * weights)))


POOLED: dict[type[Distribution], Callable[[np.ndarray, Kinds], Pooled]] = {
    Normal: _numbers,
    MultivariateNormal: _vectors,
    LogNormal: _logarithms,
    Exponential: _waits,
    Gamma: _amounts,
    Poisson: _counts,
}
