"""The metric of NUTS, fitted to draws and their gradients by Fisher divergence.

For a Gaussian, draws x have covariance Σ and gradients g have Σ⁻¹, so the inverse mass matrix with
M⁻¹ Cov(g) M⁻¹ = Cov(x) is Σ. A few points give it exactly, even points far from the typical set
(Seyboldt, Carlson and Carpenter, arXiv 2603.18845).
"""

import math
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray

LARGEST_DENSE = 64  # coordinates; beyond them the metric is diagonal plus low rank

_DRAWS_PER_COORDINATE = 2  # that a dense fit needs
_LEAST_RANK_ALLOWED = 8  # directions that even the cheapest gradient may pay for
_GREATEST_RANK = 64
_LEAST_VARIANCE_RATIO = 2  # to the diagonal metric's, either way, for a direction to be kept
_MOST_ROWS_FOR_DIRECTIONS = 320  # bounds the size of an eigenproblem
_NOISE_MARGIN = 1.1  # times the greatest eigenvalue that noise alone would give
_RIDGE = 1e-8  # times the mean variance


class Metric(NamedTuple):
    """The inverse mass matrix M⁻¹, an R with R R' = M, and M. `scale` has the coordinates' sds.

    Each matrix is packed in rows. The first is a diagonal D, and `rank` rows A follow. A dense
    matrix is D + A'. A low-rank one has `rank` further rows B, and is D + A'B.
    """

    inverse_mass: FloatArray
    momentum_scale: FloatArray
    mass: FloatArray
    rank: int
    scale: FloatArray

    @property
    def kind(self) -> str:
        if not self.rank:
            return "diagonal"
        return "dense" if len(self.inverse_mass) == 1 + self.rank else "low-rank"


def diagonal(scale: FloatArray) -> Metric:
    """The metric for independent coordinates with these standard deviations."""
    return Metric(scale[None] ** 2, 1 / scale[None], scale[None] ** -2, 0, scale)


def dense(variances: FloatArray, axes: FloatArray, scale: FloatArray) -> Metric:
    """The metric with these variances along the `axes` of the coordinates divided by `scale`."""
    size = len(scale)
    factor = axes / scale[:, None] / np.sqrt(variances)
    scaled_axes = axes * scale[:, None]
    inverse_mass, momentum_scale, mass = np.zeros((3, 1 + size, size))
    inverse_mass[1:] = (scaled_axes * variances) @ scaled_axes.T
    momentum_scale[1:] = factor.T
    mass[1:] = factor @ factor.T
    return Metric(inverse_mass, momentum_scale, mass, size, scale)


def low_rank(variances: FloatArray, axes: FloatArray, scale: FloatArray) -> Metric:
    """As `dense` for a few orthonormal axes, with variance 1 in all other directions."""

    def packed(left: FloatArray, power: float, right: FloatArray | float) -> FloatArray:
        """diag(left) Σ^power diag(right), where Σ is the covariance of the scaled coordinates."""
        excess = variances[:, None] ** power - 1
        parts = [left * right, excess * axes.T * left, axes.T * right]
        return np.ascontiguousarray(np.vstack(parts))

    return Metric(
        inverse_mass=packed(scale, 1, scale),
        momentum_scale=packed(1 / scale, -0.5, 1.0),
        mass=packed(1 / scale, -1, 1 / scale),
        rank=len(variances),
        scale=scale,
    )


def times(matrix: FloatArray, rank: int, rows: FloatArray) -> FloatArray:
    """One of a metric's packed matrices times each row."""
    is_low_rank = len(matrix) > 1 + rank
    weights = rows @ matrix[1 + rank :].T if is_low_rank else rows[..., :rank]
    return rows * matrix[0] + weights @ matrix[1 : 1 + rank]


def fisher_divergence(metric: Metric, draws: FloatArray, gradients: FloatArray) -> float:
    """How far centred rows are from the metric's Gaussian: Σ (g + M x)' M⁻¹ (g + M x)."""
    residuals = gradients + times(metric.mass, metric.rank, draws)
    return float(np.sum(residuals * times(metric.inverse_mass, metric.rank, residuals)))


def centred(values: FloatArray) -> FloatArray:
    """Draws or gradients shaped (chain, draw, coordinate), less each chain's mean."""
    return values - values.mean(axis=1, keepdims=True)


def fitted_scale(draws: FloatArray, gradients: FloatArray, fallback: FloatArray) -> FloatArray:
    """Each coordinate's sd, from centred draws and gradients along the axis before the last."""
    with np.errstate(all="ignore"):
        scale = (np.square(draws).sum(-2) / np.square(gradients).sum(-2)) ** 0.25
    return np.where((scale > 1e-100) & (scale < 1e100), scale, fallback)


def fitted(draws: FloatArray, gradients: FloatArray, fallback: FloatArray, cost: int) -> Metric:
    """The metric for centred rows, of a target whose gradient takes `cost` instructions."""
    count, size = draws.shape
    scale = fitted_scale(draws, gradients, fallback)
    draws, gradients = draws / scale, gradients * scale
    is_moderate = np.square(draws).sum() + np.square(gradients).sum() < 1e50
    if size == 1 or not is_moderate:
        return diagonal(scale)
    if size <= LARGEST_DENSE and count >= _DRAWS_PER_COORDINATE * size:
        return dense(*_fitted_covariance(draws, gradients), scale)

    # A direction costs about size / 2 instructions a step; spend about as much as the gradient.
    max_rank = int(np.clip(2 * cost // size, _LEAST_RANK_ALLOWED, _GREATEST_RANK))
    wide, narrow = _principal_axes(draws, max_rank), _principal_axes(gradients, max_rank)
    basis = np.linalg.qr(np.hstack([wide, narrow])).Q
    if not basis.size:
        return diagonal(scale)
    variances, axes = _fitted_covariance(draws @ basis, gradients @ basis)
    log_ratios = np.abs(np.log(variances))
    kept = np.argsort(-log_ratios)[:max_rank]
    kept = kept[log_ratios[kept] > np.log(_LEAST_VARIANCE_RATIO)]
    return low_rank(variances[kept], basis @ axes[:, kept], scale)


def _fitted_covariance(x: FloatArray, g: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Eigenvalues and eigenvectors of the Σ with Σ g'g Σ = x'x.

    With g'g = S S', it is S⁻ᵀ (S' x'x S)^½ S⁻¹: the geometric mean of x'x and (g'g)⁻¹.
    """
    x_squares, g_squares = x.T @ x, g.T @ g
    ridge = _RIDGE * min(np.trace(x_squares), np.trace(g_squares)) / len(x_squares) + 1e-100
    values, vectors = np.linalg.eigh(g_squares)
    sds = np.sqrt(np.abs(values) + ridge)
    factor, inverse_transposed = vectors * sds, vectors / sds
    values, vectors = np.linalg.eigh(factor.T @ x_squares @ factor + np.diag(ridge * sds**2))
    scale = inverse_transposed @ vectors * np.maximum(values, 1e-16 * values[-1]) ** 0.25
    axes, lengths, _ = np.linalg.svd(scale)
    return np.clip(lengths**2, 1e-12, 1e12), axes


def _principal_axes(rows: FloatArray, most: int) -> FloatArray:
    """As columns, the axes whose variance stands out from the noise of so few rows."""
    rows = rows[:: math.ceil(len(rows) / _MOST_ROWS_FOR_DIRECTIONS)]
    count, size = rows.shape
    is_wide = count < size
    values, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    # The Marchenko-Pastur edge, for noise at the level of the typical coordinate
    edge = np.median(np.square(rows).sum(0)) * (1 + np.sqrt(size / count)) ** 2
    vectors = vectors[:, values > _NOISE_MARGIN * edge][:, -most:]
    return rows.T @ vectors if is_wide else vectors
