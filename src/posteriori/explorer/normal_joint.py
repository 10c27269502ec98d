"""The posterior of a normal mean and variance, by one integral over the log of the variance.

Under a conjugate and a semi-conjugate prior alike, the mean is normal given the variance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Normal

# The variance's prior is InverseGamma(SHAPE, scale=SCALE), whose mean is 1.
SHAPE, SCALE = 3, 2
# The arguments of geomspace. The ends are far beyond any variance of 200 points within ±1,000,
# and a step is a tenth of the least posterior sd of its log.
VARIANCES = (1e-3, 1e10, 3000)
# Shares of the posterior that the outlines enclose
MASSES = (0.5, 0.8, 0.95)
# Variances whose density is below this share of the peak are left out of pictures.
_NEGLIGIBLE = 1e-4
_ROWS_IN_PICTURES = 300
# Heights that are tried, from the peak down to so many nats below it
_DEPTHS = np.geomspace(0.05, 20, 60)


class Slices(NamedTuple):
    """At each variance: the density of its log, and the mean's normal distribution given it."""

    variance: FloatArray
    density: FloatArray
    centre: FloatArray
    sd: FloatArray

    @property
    def weights(self) -> FloatArray:
        """The posterior mass of each slice, where their logs are evenly spaced."""
        return self.density / self.density.sum()


class Joint:
    """`prior_variance` gives that of the mean, from the variance of the data."""

    def __init__(
        self, y: FloatArray, prior_mean: float, prior_variance: Callable[[FloatArray], FloatArray]
    ) -> None:
        self._y, self._prior_mean, self._prior_variance = y, prior_mean, prior_variance
        everywhere = self._slices(np.geomspace(*VARIANCES))
        self.mean_of_mean = float(everywhere.weights @ everywhere.centre)
        self.mean_of_variance = float(everywhere.weights @ everywhere.variance)
        bulk = everywhere.variance[everywhere.density > _NEGLIGIBLE * everywhere.density.max()]
        self.slices = self._slices(np.geomspace(bulk[0], bulk[-1], _ROWS_IN_PICTURES))

    def _slices(self, v: FloatArray) -> Slices:
        """p(log v | y) ∝ v^-(a + n/2) exp(-(b + S/2) / v) ∫ p(μ | v) exp(-n (μ - ȳ)² / 2v) dμ."""
        y, m, t = self._y, self._prior_mean, self._prior_variance(v)
        n, average = len(y), y.mean() if len(y) else 0.0
        squares = np.sum((y - average) ** 2)
        log_density = -(SHAPE + n / 2) * np.log(v) - (SCALE + squares / 2) / v
        log_density -= np.log1p(n * t / v) / 2 + n * (average - m) ** 2 / (2 * (v + n * t))
        density = np.exp(log_density - log_density.max())
        density /= np.trapezoid(density, np.log(v))
        precision = 1 / t + n / v
        return Slices(v, density, (m / t + n * average / v) / precision, precision**-0.5)

    def outlines(self) -> tuple[list[FloatArray], list[FloatArray]]:
        """The means and variances along the contours of p(μ, log v) that enclose the `MASSES`."""
        variance, density, centre, sd = self.slices
        with np.errstate(divide="ignore"):
            ridge = np.log(density / sd)  # the greatest log density in each slice, plus a constant

        def half_widths(depth: FloatArray) -> FloatArray:
            """In sds, of the part of each slice that is above a height."""
            return np.sqrt(2 * np.maximum(ridge - ridge.max() + depth[:, None], 0))

        enclosed = (2 * Normal(0, 1).cdf(half_widths(_DEPTHS)) - 1) @ self.slices.weights
        means, variances = [], []
        for reach in half_widths(np.interp(MASSES, enclosed, _DEPTHS)) * sd:
            inside = np.flatnonzero(reach)
            for mode in np.split(inside, np.flatnonzero(np.diff(inside) > 1) + 1):
                up_and_down = np.concatenate([mode, mode[::-1], mode[:1]])
                sides = np.repeat([-1, 1, -1], [len(mode), len(mode), 1])
                means.append(centre[up_and_down] + sides * reach[up_and_down])
                variances.append(variance[up_and_down])
        return means, variances

    def places_for_the_mean(self) -> FloatArray:
        """Values of the mean that lie close wherever its mass is, so that no peak is missed."""
        shares = np.concatenate([[0.002], np.linspace(0.02, 0.98, 13), [0.998]])
        rows = np.searchsorted(np.cumsum(self.slices.weights), shares)
        z = np.linspace(-2.5, 2.5, 15)
        near = self.slices.centre[rows, None] + self.slices.sd[rows, None] * z
        return np.union1d(near, np.linspace(near.min(), near.max(), 80))


def semi_conjugate_density(mean: FloatArray, y: FloatArray, prior: Normal) -> FloatArray:
    """p(μ | y) ∝ p(μ) (b + Σ (y - μ)² / 2)^-(a + n/2), at values that cover its mass."""
    squares = np.sum((y - mean[:, None]) ** 2, axis=1)
    log_density = prior.log_density(mean) - (SHAPE + len(y) / 2) * np.log(SCALE + squares / 2)
    density = np.exp(log_density - log_density.max())
    return density / np.trapezoid(density, mean)
