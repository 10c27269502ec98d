"""A Gaussian process on many rows, from one pass with a limited number of inducing points.

`Inducing` adds points until the whole posterior is close to the exact one, which in several inputs
takes too many. Here they need only explain a typical row to well within the noise. What they leave
out of a row's prior variance counts as noise of that row (FITC; Snelson and Ghahramani 2006) and is
added to each prediction, so too few points widen the intervals and do not falsify them.
"""

import copy
from typing import ClassVar

import numpy as np
from scipy.optimize import minimize

from posteriori import linalg
from posteriori.arrays import FloatArray, IntArray
from posteriori.conjugate import KnownNoiseRegression
from posteriori.estimators.gaussian_process.exact import Singular, cross
from posteriori.estimators.gaussian_process.inducing import LEAST_SHARE, Inducing, pivots
from posteriori.kernels import Kernel

# The most prior variance left out of a candidate row, as a share of the noise variance. On average
# a row then loses a small part of that, in nats.
_LEFT_SHARE = 0.05
_CANDIDATES = 2500  # rows from which the points are chosen
_MOST_POINTS = 800  # a pass takes rows × points² operations
_CHECKED_ROWS = 5000  # whose leave-one-out errors settle the noise
# The mean variance left out of all rows, as a share of the noise's, up to which little is lost.
_CLOSE = 0.05
_NOISE_FACTORS = (0.5, 10.0)  # by which those errors may change the noise sd
_LEAST_SHARE_HELD = 0.05


def _some(x: FloatArray, count: int) -> IntArray:
    return np.random.default_rng(0).permutation(len(x))[:count]


def _narrowing(share: float, variances: FloatArray, prior: FloatArray) -> FloatArray:
    """A factor that is `share` near the data, and rises to 1 where the variance is the prior's."""
    return share + (1 - share) * np.clip(variances / np.maximum(prior, 1e-300), 0, 1)


def points_needed(
    kernel: Kernel, x: FloatArray, least: float, candidates: int = _CANDIDATES
) -> tuple[FloatArray, FloatArray]:
    """Inputs that leave at most `least` of the variance of some rows, and their factor."""
    x = x[_some(x, min(candidates, _CANDIDATES))]
    matrix = cross(kernel, x, x)
    kept, root = pivots(matrix.T, max(least, LEAST_SHARE * matrix.diagonal().max()))
    return x[kept], root


class LowRank(Inducing):
    """The approximate posterior of a zero-mean process, given y at x."""

    name: ClassVar[str] = "low-rank"

    def __init__(self, kernel: Kernel, noise_sd: float, x: FloatArray, y: FloatArray) -> None:
        self.kernel, self.noise_sd, self.x, self.y = kernel, noise_sd, x, y
        points, root = points_needed(kernel, x, _LEFT_SHARE * noise_sd**2)
        if not len(points):  # the function is slight beside the noise
            points, root = points_needed(kernel, x[:1], 0.0)
        self.points = points[:_MOST_POINTS]
        self.root = np.asfortranarray(root[:_MOST_POINTS, :_MOST_POINTS])
        self.belief = KnownNoiseRegression.ridge(len(self.root), noise_sd**2, noise_sd=noise_sd)
        self.share = 1.0  # see `calibrated`
        self.left = self._log_widening = 0.0
        self._absorb(x, y)

    def _absorb(self, x: FloatArray, y: FloatArray) -> None:
        gram = np.zeros((len(self.root) + 1,) * 2)
        for part in self._batches(x):
            features = self._features(x[part])
            left = np.maximum(self._unexplained(x[part], features), 0.0)
            widening = 1 + left / self.belief.noise_sd**2
            rows = np.column_stack([features, y[part]])
            rows /= np.sqrt(widening)[:, None]
            gram += rows.T @ rows
            self.left += left.sum()
            self._log_widening += np.log(widening).sum()
        if not np.isfinite(gram).all():
            raise Singular
        self.belief = self.belief.update_triangle(linalg.triangle_of_gram(gram), len(x))

    @property
    def is_close(self) -> bool:
        """Whether the exact process would predict little better."""
        return self.left / len(self.x) <= _CLOSE * self.noise_sd**2

    @property
    def log_evidence(self) -> float:
        """That of the approximate model."""
        return float(self.belief.log_evidence) - self._log_widening / 2

    def calibrated(self) -> "LowRank":
        """The same mean, with the variances that give its leave-one-out errors the least log loss.

        The noise is fitted, and where the points leave out much, so is the share of the function's
        variance that holds near the data: a prior overstates what a smooth function does there.
        """
        rows = _some(self.x, _CHECKED_ROWS)
        features = self._features(self.x[rows])
        left = np.maximum(self._unexplained(self.x[rows], features), 0.0)
        z = self.belief.noise_sd * self.belief.whitened(features)
        doubt = np.vecdot(z, z)
        rest = 1 - doubt / (left + self.belief.noise_sd**2)  # 1 - leverage
        squares = ((self.y[rows] - features @ self.belief.loc) / rest) ** 2
        variances, new = left + doubt / rest, copy.copy(self)
        prior = np.asarray(self.kernel.between(self.x[rows], None))

        def loss(logs: FloatArray) -> float:
            noise_factor, share = np.exp(logs)
            total = (noise_factor * self.noise_sd) ** 2 + variances * _narrowing(
                share, variances, prior
            )
            return float(np.mean(np.log(total) + squares / total))

        shares = (1.0 if self.is_close else _LEAST_SHARE_HELD, 1.0)
        noise_factor, share = np.exp(
            minimize(loss, np.zeros(2), bounds=np.log([_NOISE_FACTORS, shares])).x
        )
        new.noise_sd, new.share = float(noise_factor * self.noise_sd), float(share)
        return new

    def variance(self, x: FloatArray) -> FloatArray:
        """Of the function at each row of x."""
        variances = super().variance(x)
        return variances * _narrowing(
            self.share, variances, np.asarray(self.kernel.between(x, None))
        )

    def covariance(self, x: FloatArray) -> FloatArray:
        """Of the function between the rows of x."""
        matrix = super().covariance(x)
        prior = np.asarray(self.kernel.between(x, None))
        factors = np.sqrt(_narrowing(self.share, matrix.diagonal(), prior))
        return matrix * np.outer(factors, factors)

    def extended(self, x: FloatArray, y: FloatArray) -> "LowRank":
        """With these rows too, and the same points."""
        new = copy.copy(self)
        new.x, new.y = np.vstack([self.x, x]), np.append(self.y, y)
        new._absorb(x, y)
        return new
