"""Importance weights: how far they can be trusted, and equally weighted draws from them."""

import math
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.diagnostics import pareto_smooth
from posteriori.methods.gaussians import Gaussian

GREATEST_K = 0.7  # Pareto shape, beyond which importance sampling converges too slowly
_STUDENT_SHARE = 0.2  # of the proposals
_STUDENT_WIDTH = 1.5  # times the Gaussian's sd
_DEGREES = 2  # of freedom
_EVEN = 5.0  # times the mean: if no weight is greater, the shape of their tail is of no account


class Weights(NamedTuple):
    """Smoothed weights that sum to 1, the shape `k` of their tail, and their effective number."""

    normalised: FloatArray
    k: float
    effective: float
    greatest: float  # before smoothing, and in units of the mean

    @property
    def reliable(self) -> bool:
        greatest_k = min(GREATEST_K, 1 - 1 / math.log10(len(self.normalised)))
        return self.k < greatest_k or self.greatest < _EVEN


def smoothed(log_weights: FloatArray) -> Weights:
    """Pareto-smoothed weights."""
    logs, k = pareto_smooth(log_weights)
    weights = np.exp(logs)
    with np.errstate(invalid="ignore"):
        greatest = float(np.exp(log_weights.max() - log_mean(log_weights)))
    return Weights(weights, float(k), float(np.nan_to_num(1 / (weights @ weights))), greatest)


def with_long_tails(
    fit: Gaussian, count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Draws and their log density, from the Gaussian mixed with a Student t (Hesterberg 1995).

    A Gaussian alone never visits a longer tail, so its weights cannot show or mend one.
    """
    size = len(fit.mean)
    z = rng.standard_normal((count, size))
    is_student = rng.random(count) < _STUDENT_SHARE
    chi_squares = rng.chisquare(_DEGREES, (is_student.sum(), 1))
    z[is_student] *= _STUDENT_WIDTH * np.sqrt(_DEGREES / chi_squares)

    # Both log densities are relative to the Gaussian's at its mean.
    squares = np.einsum("ij,ij->i", z, z)
    power = (_DEGREES + size) / 2
    at_mean = math.lgamma(power) - math.lgamma(_DEGREES / 2)
    at_mean -= size / 2 * math.log(_DEGREES * _STUDENT_WIDTH**2 / 2)
    student = at_mean - power * np.log1p(squares / (_DEGREES * _STUDENT_WIDTH**2))
    gaussian = -squares / 2
    mixed = np.logaddexp(math.log1p(-_STUDENT_SHARE) + gaussian, math.log(_STUDENT_SHARE) + student)
    return fit.from_standard(z), mixed - fit.log_volume


def resample(weights: FloatArray, count: int, rng: np.random.Generator) -> IntArray:
    """Systematic resampling. Copies stay side by side, so that the ESS of the result sees them."""
    cumulative = np.cumsum(weights)
    return cumulative.searchsorted((np.arange(count) + rng.random()) * (cumulative[-1] / count))


def log_mean(logs: FloatArray) -> FloatArray:
    """The log of the mean of exp(logs) along the last axis."""
    top = np.maximum(logs.max(-1), -1e300)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(logs - top[..., None]).mean(-1))
