"""A reference distribution for the hyperparameters: a copula with skewed margins.

Independent values u give correlated scores s. On either side of its median, a hyperparameter lies
slope |s| + bend s² away, so a bend makes a long tail, as the log of a small sd has. The u follow a
Student t near the standard normal, since a tail that is too light would hold a chain for long.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.jit import inner_helper

# The density of a u is (1 + u² / _SQUARED_WIDTH) to the power -4, with 7 degrees of freedom.
_POWER = 4
_SQUARED_WIDTH = 6.0
_GREATEST_BEND = 0.5  # as a share of its side's spread
_QUANTILES = 25  # on either side, to which a margin is fitted


class Copula(NamedTuple):
    """`root` is that of the scores' correlations. `slopes` and `bends` are (below or above, k)."""

    median: FloatArray
    slopes: FloatArray
    bends: FloatArray
    root: FloatArray

    @property
    def spread(self) -> FloatArray:
        """About each hyperparameter's sd."""
        return (self.slopes + self.bends).mean(0)

    def widened(self, factor: float) -> "Copula":
        """The same shape, so many times as wide."""
        return self._replace(slopes=factor * self.slopes, bends=factor * self.bends)

    def scores(self, values: FloatArray) -> FloatArray:
        """The scores of rows of hyperparameters."""
        distances, is_above = np.abs(values - self.median), values > self.median
        slopes, bends = (np.where(is_above, side[1], side[0]) for side in (self.slopes, self.bends))
        sizes = 2 * distances / (slopes + np.sqrt(slopes**2 + 4 * bends * distances))
        return np.where(is_above, sizes, -sizes)

    def normals(self, values: FloatArray) -> FloatArray:
        """The u of rows of hyperparameters."""
        return np.ascontiguousarray(np.linalg.solve(self.root, self.scores(values).T).T)


@inner_helper
def transform(copula: Copula, u: FloatArray, point: FloatArray, coordinates: IntArray) -> float:
    """Write the hyperparameters for u into a point. Gives minus the log of their density."""
    total = 0.0
    for k in range(len(u)):
        score = 0.0
        for j in range(k + 1):
            score += copula.root[k, j] * u[j]
        side = 1 if score > 0 else 0
        slope, bending = copula.slopes[side, k], copula.bends[side, k] * abs(score)
        point[coordinates[k]] = copula.median[k] + score * (slope + bending)
        total += math.log(slope + 2 * bending) + _POWER * math.log1p(u[k] * u[k] / _SQUARED_WIDTH)
    return total


@inner_helper
def partner(u: float, rng: np.random.Generator) -> float:
    """A normal value with the variance that u may have had, as a draw from a scale mixture."""
    product = 1.0
    for _ in range(_POWER):
        product *= 1 - rng.random()
    chi_square = -2 * math.log(product)
    return rng.standard_normal() * math.sqrt((_SQUARED_WIDTH + u * u) / chi_square)


def gaussian_copula(mean: FloatArray, covariance: FloatArray) -> Copula:
    """The copula that is near this Gaussian."""
    sds = np.sqrt(covariance.diagonal())
    slopes = np.array([sds, sds])
    root = np.linalg.cholesky(covariance / np.outer(sds, sds))
    return Copula(mean, slopes, 0 * slopes, root)


def fitted_copula(draws: FloatArray, effective: float, earlier: Copula) -> Copula:
    """The copula of rows of hyperparameters that are worth so many independent ones."""
    size = draws.shape[1]
    shares = 0.5 + 0.5 * (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    scores = np.array([NormalDist().inv_cdf(share) for share in shares])
    median = np.median(draws, axis=0)
    below, above = (
        median - np.quantile(draws, 1 - shares, 0),
        np.quantile(draws, shares, 0) - median,
    )
    distances = np.array([below, above])

    # Least squares on the quantiles: for the spread alone, for the bend, and then for the slope.
    spreads = np.maximum(scores @ distances / (scores @ scores), earlier.spread / 100)
    bends = np.linalg.pinv(np.column_stack([scores, scores**2]))[1] @ distances
    bends = np.clip(bends, 0, _GREATEST_BEND * spreads)
    slopes = spreads - bends * np.sum(scores**3) / (scores @ scores)
    margins = Copula(median, slopes, bends, np.eye(size))

    # Few draws show correlations that are not there, so these are shrunk by their own noise.
    fitted = margins.scores(draws)
    fitted /= np.sqrt(np.mean(fitted**2, 0)) + 1e-300
    correlations = fitted.T @ fitted / len(draws) * (1 - np.eye(size))
    noise = np.sum((1 - correlations**2 - np.eye(size)) ** 2) / max(effective, 1)
    kept = np.clip(1 - noise / (np.sum(correlations**2) + 1e-300), 0, 0.999)
    return margins._replace(root=np.linalg.cholesky(np.eye(size) + kept * correlations))
