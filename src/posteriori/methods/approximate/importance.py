"""Importance weights: how far they can be trusted, and equally weighted draws from them."""

import math
from typing import NamedTuple

import numpy as np

from posteriori.diagnostics import pareto_smooth
from posteriori.methods.gaussians import Gaussian

GREATEST_K = 0.7
_WIDE_SHARE, _WIDTH, _DEGREES = 0.2, 1.5, 2
_EVEN = 5.0  # times the mean: if no weight is greater, the shape of their tail is of no account


class Weights(NamedTuple):
    """Smoothed weights that sum to 1, the shape `k` of their tail, and their effective number."""

    normalised: np.ndarray
    k: float
    effective: float
    greatest: float  # before smoothing, and in units of the mean

    @property
    def reliable(self) -> bool:
        count = len(self.normalised)
        return self.k < min(GREATEST_K, 1 - 1 / math.log10(count)) or self.greatest < _EVEN


def smoothed(log_weights: np.ndarray) -> Weights:
    """Pareto-smoothed weights."""
    logs, k = pareto_smooth(log_weights)
    shares = np.exp(logs)
    with np.errstate(invalid="ignore"):
        greatest = float(np.exp(log_weights.max() - log_mean(log_weights)))
    return Weights(shares, float(k), float(np.nan_to_num(1 / (shares @ shares))), greatest)


def with_long_tails(
    fit: Gaussian, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws and their log density, from the Gaussian mixed with a Student t (Hesterberg 1995).

    A Gaussian alone never visits a longer tail, so its weights cannot show or mend one.
    """
    size, z = len(fit.mean), rng.standard_normal((count, len(fit.mean)))
    wide = rng.random(count) < _WIDE_SHARE
    z[wide] *= _WIDTH * np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (wide.sum(), 1)))
    squares, power = np.einsum("ij,ij->i", z, z), (_DEGREES + size) / 2
    peak = math.lgamma(power) - math.lgamma(_DEGREES / 2)
    peak -= size / 2 * math.log(_DEGREES * _WIDTH**2 / 2)
    student = peak - power * np.log1p(squares / (_DEGREES * _WIDTH**2))
    mixed = np.logaddexp(math.log1p(-_WIDE_SHARE) - squares / 2, math.log(_WIDE_SHARE) + student)
    return fit.from_standard(z), mixed - fit.log_volume


def resample(shares: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling. Copies stay side by side, so that the ESS of the result sees them."""
    cumulative = np.cumsum(shares)
    return cumulative.searchsorted((np.arange(count) + rng.random()) * (cumulative[-1] / count))


def log_mean(logs: np.ndarray) -> np.ndarray:
    """The log of the mean of exp(logs) along the last axis."""
    top = np.maximum(logs.max(-1), -1e300)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(logs - top[..., None]).mean(-1))
