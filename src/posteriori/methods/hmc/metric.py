"""The metric of NUTS, fitted to draws and their gradients by Fisher divergence.

For a Gaussian, draws have covariance Σ and gradients Σ⁻¹, so the M with M Cov(g) M = Cov(x) is Σ.
A few points give it exactly, even points far from the typical set (Seyboldt, Carlson and Carpenter,
arXiv 2603.18845).
"""

from typing import Any, NamedTuple

import numpy as np

LARGEST_DENSE = 64
_MOST_ROWS_FOR_DIRECTIONS = 320
_RIDGE = 1e-8


class Metric(NamedTuple):
    """The inverse mass M, a root R with R R' = M⁻¹, and M⁻¹, as `trajectory` multiplies by them."""

    matrix: np.ndarray
    momentum_root: np.ndarray
    rank: int
    precision: np.ndarray
    scale: np.ndarray

    @property
    def kind(self) -> str:
        if not self.rank:
            return "diagonal"
        return "dense" if len(self.matrix) == 1 + self.rank else "low-rank"


def diagonal(scale: np.ndarray) -> Metric:
    """The metric for independent coordinates with these standard deviations."""
    return Metric(scale[None] ** 2, 1 / scale[None], 0, scale[None] ** -2, scale)


def dense(variances: np.ndarray, axes: np.ndarray, scale: np.ndarray) -> Metric:
    """The metric with these variances along the `axes` of the coordinates divided by `scale`."""
    root = axes / scale[:, None] / np.sqrt(variances)
    axes = axes * scale[:, None]
    matrices = np.zeros((3, 1 + len(scale), len(scale)))
    matrices[:, 1:] = (axes * variances) @ axes.T, root.T, root @ root.T
    return Metric(matrices[0], matrices[1], len(scale), matrices[2], scale)


def misfit(metric: Metric, draws: np.ndarray, gradients: np.ndarray) -> float:
    """Centred rows' Fisher divergence from the metric's Gaussian: (g + M⁻¹x)' M (g + M⁻¹x)."""
    surplus = gradients + times(metric.precision, metric.rank, draws)
    return float(np.sum(surplus * times(metric.matrix, metric.rank, surplus)))


def centred(x: np.ndarray) -> np.ndarray:
    """Draws or gradients shaped (chain, draw, coordinate), less each chain's mean."""
    return x - x.mean(axis=1, keepdims=True)


def fitted_scale(draws: np.ndarray, gradients: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Each coordinate's scale from centred draws and gradients, along the axis before the last."""
    with np.errstate(all="ignore"):
        scale = (np.square(draws).sum(-2) / np.square(gradients).sum(-2)) ** 0.25
    return np.where((scale > 1e-100) & (scale < 1e100), scale, fallback)


def fitted(draws: np.ndarray, gradients: np.ndarray, fallback: np.ndarray, cost: int) -> Metric:
    """The metric for centred rows: dense for few coordinates, else diagonal plus low rank."""
    count, size = draws.shape
    scale = fitted_scale(draws, gradients, fallback)
    x, g = draws / scale, gradients * scale
    if size == 1 or not np.square(x).sum() + np.square(g).sum() < 1e50:
        return diagonal(scale)
    if size <= LARGEST_DENSE and count >= 2 * size:
        return dense(*_balance(x, g), scale)
    # A direction costs about size / 2 instructions a step; spend about as much as the gradient.
    most = int(np.clip(2 * cost // size, 8, 64))
    basis = np.linalg.qr(np.hstack([_wide_directions(x, most), _wide_directions(g, most)]))[0]
    if not basis.size:
        return diagonal(scale)
    variances, axes = _balance(x @ basis, g @ basis)
    kept = np.argsort(-np.abs(np.log(variances)))[:most]
    kept = kept[np.abs(np.log(variances[kept])) > np.log(2)]
    axes, variances = (basis @ axes[:, kept]).T, variances[kept, None]

    def packed(left: np.ndarray, power: float, right: Any) -> np.ndarray:
        parts = [left * right, (variances**power - 1) * axes * left, axes * right]
        return np.ascontiguousarray(np.vstack(parts))

    root, precision = packed(1 / scale, -0.5, 1.0), packed(1 / scale, -1, 1 / scale)
    return Metric(packed(scale, 1, scale), root, len(kept), precision, scale)


def times(matrix: np.ndarray, rank: int, rows: np.ndarray) -> np.ndarray:
    """One of a metric's matrices times each row."""
    weights = rows @ matrix[1 + rank :].T if len(matrix) > 1 + rank else rows[..., :rank]
    return rows * matrix[0] + weights @ matrix[1 : 1 + rank]


def _balance(x: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors of the M with M g'g M = x'x."""
    of_x, of_g = x.T @ x, g.T @ g
    ridge = _RIDGE * min(np.trace(of_x), np.trace(of_g)) / len(of_x) + 1e-100
    values, vectors = np.linalg.eigh(of_g)
    sds = np.sqrt(np.abs(values) + ridge)
    root, inverse_root = vectors * sds, vectors / sds
    values, vectors = np.linalg.eigh(root.T @ of_x @ root + np.diag(ridge * sds**2))
    half = inverse_root @ vectors * np.maximum(values, 1e-16 * values[-1]) ** 0.25
    axes, lengths, _ = np.linalg.svd(half)
    return np.clip(lengths**2, 1e-12, 1e12), axes


def _wide_directions(rows: np.ndarray, most: int) -> np.ndarray:
    """The principal axes whose variance stands out from the noise of so few rows."""
    rows = rows[:: -(-len(rows) // _MOST_ROWS_FOR_DIRECTIONS)]
    count, size = rows.shape
    values, vectors = np.linalg.eigh(rows @ rows.T if count < size else rows.T @ rows)
    # The Marchenko-Pastur edge, for noise at the level of the typical coordinate
    noise = np.median(np.square(rows).sum(0)) * (1 + np.sqrt(size / count)) ** 2
    vectors = vectors[:, values > 1.1 * noise][:, -most:]
    return rows.T @ vectors if count < size else vectors
