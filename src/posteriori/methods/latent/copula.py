"""Proposals for the hyperparameters, from a copula with skewed margins.

Independent values u give correlated scores s. They follow a Student t near the standard normal,
since a tail that is too light would hold a chain for long. On either side of its median, a score
gives the distance y = slope |s|, and the hyperparameter then lies

    -wall log softplus((1 - y / wall) / softness) + constant

away. That is about y at first, and grows fast once y passes the wall. So for the log of a scale,
with a wall of 1, y is linear in the scale itself, whose density often stays level down to 0.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.jit import inner_helper

# The density of a u is (1 + u² / _SQUARED_WIDTH) to the power -4, with 7 degrees of freedom.
_POWER = 4
_SQUARED_WIDTH = 6.0
_FAR = 3.5  # a u beyond which the posterior need have no mass
# This share of the proposals stays near, to leave places that the copula makes too rare.
_NEAR_SHARE = 0.15
_NEAR_ANGLE = 0.6  # at most, as a share of the usual angle

_SOFTNESS = 0.2  # of a wall, as a share of its distance
_SOFTPLUS_AT_MEDIAN = math.log1p(math.exp(1 / _SOFTNESS))
# The distances that are tried for a wall, in sds of its side. At the last it has no effect.
_WALLS_IN_SDS = np.array([0.7, 1.0, 1.5, 2.2, 3.5, 6.0, 100.0])
# Few draws may miss a scale's level stretch down to 0, so a logarithm's wall below is no further
# than 1, or than so many sds if that is more.
_FURTHEST_WALL_BELOW_A_LOGARITHM = 4.0

_GREATEST_NARROWING = 100  # of a margin in one fit, as when most of its draws are equal
_MOST_CORRELATION_KEPT = 0.999  # so that the matrix stays positive definite
# A margin is fitted to the quantiles at these levels, and at their mirror images.
_LEVELS = 0.5 + 0.5 * (np.arange(25) + 0.5) / 25
_SCORES = np.array([NormalDist().inv_cdf(level) for level in _LEVELS])


class Copula(NamedTuple):
    """`cholesky` factors the scores' correlations. `slopes` and `walls` are (below or above, k)."""

    median: FloatArray
    slopes: FloatArray
    walls: FloatArray
    cholesky: FloatArray
    is_logarithm: BoolArray

    @property
    def spread(self) -> FloatArray:
        """About each hyperparameter's sd, but for a long tail."""
        return self.slopes.mean(0)

    def widened(self, factor: float) -> "Copula":
        """The same shape, so many times as wide."""
        return self._replace(slopes=factor * self.slopes, walls=factor * self.walls)

    def scores(self, values: FloatArray) -> FloatArray:
        """The scores of rows of hyperparameters."""
        is_above = values > self.median
        slopes, walls = (np.where(is_above, side[1], side[0]) for side in (self.slopes, self.walls))
        sizes = _before_walls(np.abs(values - self.median), walls) / slopes
        return np.where(is_above, sizes, -sizes)

    def independent_values(self, values: FloatArray) -> FloatArray:
        """The u of rows of hyperparameters."""
        return np.ascontiguousarray(np.linalg.solve(self.cholesky, self.scores(values).T).T)


def _before_walls(distances: FloatArray, walls: FloatArray) -> FloatArray:
    """The y that take a hyperparameter so far from its median."""
    log_softplus = math.log(_SOFTPLUS_AT_MEDIAN) - distances / walls
    softplus = np.exp(log_softplus).clip(np.finfo(float).tiny)
    argument = log_softplus + np.log(np.expm1(softplus) / softplus)
    return walls * (1 - _SOFTNESS * argument)


@inner_helper
def transform(copula: Copula, u: FloatArray, values: FloatArray) -> float:
    """Write the hyperparameters for u into `values`. Gives the log of their density."""
    total = 0.0
    for k in range(len(u)):
        score = 0.0
        for j in range(k + 1):
            score += copula.cholesky[k, j] * u[j]
        side = 1 if score > 0 else 0
        slope, wall = copula.slopes[side, k], copula.walls[side, k]
        exponential = math.exp((1 - slope * abs(score) / wall) / _SOFTNESS)
        softplus = math.log1p(exponential)
        distance = wall * math.log(_SOFTPLUS_AT_MEDIAN / softplus)
        values[k] = copula.median[k] + (distance if side else -distance)
        stretch = slope * exponential / ((1 + exponential) * softplus)
        total -= math.log(stretch) + _POWER * math.log1p(u[k] * u[k] / _SQUARED_WIDTH)
    return total


@inner_helper
def propose(u: FloatArray, angle: float, rng: np.random.Generator, proposed: FloatArray) -> bool:
    """A move that is reversible under the density of u. Tells whether it ends far out.

    A Student t is a normal value with a random variance. That is drawn given u, and then u turns
    by the angle towards a new normal value with the same variance.
    """
    if rng.random() < _NEAR_SHARE:
        angle *= _NEAR_ANGLE * rng.random()
    is_far = False
    for k in range(len(u)):
        product = 1.0
        for _ in range(_POWER):
            product *= 1 - rng.random()
        chi_square = -2 * math.log(product)
        sd = math.sqrt((_SQUARED_WIDTH + u[k] * u[k]) / chi_square)
        proposed[k] = u[k] * math.cos(angle) + sd * rng.standard_normal() * math.sin(angle)
        is_far |= abs(proposed[k]) > _FAR
    return is_far


def gaussian_copula(mean: FloatArray, covariance: FloatArray, is_logarithm: BoolArray) -> Copula:
    """The copula that is near this Gaussian, with no walls."""
    sds = np.sqrt(covariance.diagonal())
    slopes, cholesky = np.array([sds, sds]), np.linalg.cholesky(covariance / np.outer(sds, sds))
    return Copula(mean, slopes, _WALLS_IN_SDS[-1] * slopes, cholesky, is_logarithm)


def fitted_copula(draws: FloatArray, effective: float, earlier: Copula) -> Copula:
    """The copula of rows of hyperparameters that are worth so many independent ones."""
    identity = np.eye(draws.shape[1])
    ranks = np.r_[0.5, 1 - _LEVELS, _LEVELS] * len(draws)
    quantiles = np.sort(draws, axis=0)[ranks.astype(int)]
    median, by_side = quantiles[0], quantiles[1:].reshape(2, len(_LEVELS), len(identity))
    least_distances = np.outer(_SCORES, earlier.spread / _GREATEST_NARROWING)
    distances = np.maximum(np.abs(by_side - median), least_distances)
    slopes, walls = _slopes_and_walls(distances, earlier.is_logarithm)
    margins = Copula(median, slopes, walls, identity, earlier.is_logarithm)

    # Few draws show correlations that are not there, so these are shrunk by their own noise.
    tiny = np.finfo(float).tiny
    scores = margins.scores(draws)
    scores /= np.sqrt(np.mean(scores**2, 0)) + tiny
    correlations = scores.T @ scores / len(draws) * (1 - identity)
    noise = np.sum((1 - correlations**2 - identity) ** 2) / max(effective, 1)
    kept = min(1 - noise / max(np.sum(correlations**2), noise, tiny), _MOST_CORRELATION_KEPT)
    return margins._replace(cholesky=np.linalg.cholesky(identity + kept * correlations))


def _slopes_and_walls(
    distances: FloatArray, is_logarithm: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Those that take the quantiles' distances, shaped (side, level, k), nearest their scores."""
    least_squares = _SCORES / (_SCORES @ _SCORES)
    sds = least_squares @ distances
    walls = np.multiply.outer(_WALLS_IN_SDS, sds)
    furthest = np.maximum(_FURTHEST_WALL_BELOW_A_LOGARITHM * sds[0], 1)
    walls[:, 0] = np.minimum(walls[:, 0], np.where(is_logarithm, furthest, np.inf))
    before_walls = _before_walls(distances, walls[:, :, None])
    slopes = least_squares @ before_walls
    errors = np.square(before_walls / slopes[:, :, None] - _SCORES[:, None]).sum(2)
    best = errors.argmin(0)[None]
    return np.take_along_axis(slopes, best, 0)[0], np.take_along_axis(walls, best, 0)[0]
