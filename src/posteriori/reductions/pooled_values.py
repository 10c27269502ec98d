"""A few weighted values with the sufficient statistics of many that share one distribution.

A cell is a set of rows with the same parameters. In an exponential family its likelihood depends
only on the means of a few statistics, so any values with the same means can take its place.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import (
    Distribution,
    Exponential,
    Gamma,
    LogNormal,
    MultivariateNormal,
    Normal,
    Poisson,
)


class Cells(NamedTuple):
    """Each row's cell and weight, and the total weight of each cell."""

    codes: IntArray
    weights: FloatArray
    totals: FloatArray

    def mean(self, x: FloatArray) -> FloatArray:
        """The weighted mean within each cell, shaped (cell, ...)."""
        shares = self.weights / self.totals[self.codes]
        means = []
        for column in x.reshape(len(x), -1).T:
            rough = np.bincount(self.codes, shares * column)  # off by up to rows × 1e-16 of itself
            correction = np.bincount(self.codes, shares * (column - rough[self.codes]))
            means.append(rough + correction)
        return np.stack(means, 1).reshape(-1, *x.shape[1:])


class Pooled(NamedTuple):
    """Values and weights shaped (value, cell), and what they leave out of the log likelihood."""

    values: FloatArray
    weights: FloatArray
    log_constant: float = 0.0


def _equally_weighted(values: FloatArray, cells: Cells) -> Pooled:
    return Pooled(values, np.tile(cells.totals / len(values), (len(values), 1)))


def _multivariate_normal(y: FloatArray, cells: Cells) -> Pooled:
    """Sigma points: the mean, plus and minus √d times each column of a covariance's square root."""
    mean = cells.mean(y)
    residuals = y - mean[cells.codes]
    covariance = np.stack([cells.mean(residuals * column[:, None]) for column in residuals.T], 1)
    # The correlation matrix is factored, so that a column in small units keeps its digits.
    sds = np.sqrt(np.diagonal(covariance, 0, 1, 2))[..., None]
    divisors = np.where(sds > 0, sds, 1.0)
    variances, axes = np.linalg.eigh(covariance / divisors / divisors.mT)
    lengths = np.sqrt(y.shape[1] * variances.clip(0))
    steps = np.moveaxis(sds * axes * lengths[:, None], 2, 0)
    return _equally_weighted(np.concatenate([mean + steps, mean - steps]), cells)


def _normal(y: FloatArray, cells: Cells) -> Pooled:
    """The mean, plus and minus the sd."""
    values, weights, _ = _multivariate_normal(y[:, None], cells)
    return Pooled(values[..., 0], weights)


def _lognormal(y: FloatArray, cells: Cells) -> Pooled:
    """As for the normal, on the log scale."""
    values, weights, _ = _normal(np.log(y), cells)
    return Pooled(np.exp(values), weights)


def _exponential(y: FloatArray, cells: Cells) -> Pooled:
    """The mean."""
    return _equally_weighted(cells.mean(y)[None], cells)


def _gamma(y: FloatArray, cells: Cells) -> Pooled:
    """mean * (1 ± √(1 - r²)), where r is the geometric mean over the arithmetic one."""
    mean = cells.mean(y)
    squared_ratio = np.exp(2 * cells.mean(np.log(y / mean[cells.codes])).clip(max=0))
    larger = 1 + np.sqrt(1 - squared_ratio)
    smaller = squared_ratio / larger  # 1 - √(1 - r²), without the cancellation
    return _equally_weighted(mean * np.stack([larger, smaller]), cells)


def _poisson(y: FloatArray, cells: Cells) -> Pooled:
    """The whole numbers on either side of the mean. The log factorials go into the constant."""
    below, fraction = np.divmod(cells.mean(y), 1)
    values = np.stack([below, below + 1])
    weights = cells.totals * np.stack([1 - fraction, fraction])
    of_rows = Poisson(1.0).log_density(y) @ cells.weights
    of_pooled = np.sum(Poisson(1.0).log_density(values) * weights)
    return Pooled(values, weights, float(of_rows - of_pooled))


POOLED: dict[type[Distribution], Callable[[FloatArray, Cells], Pooled]] = {
    Normal: _normal,
    MultivariateNormal: _multivariate_normal,
    LogNormal: _lognormal,
    Exponential: _exponential,
    Gamma: _gamma,
    Poisson: _poisson,
}
