"""The metric of NUTS, fitted to draws and their gradients by Fisher divergence.

For a Gaussian, draws have covariance Σ and gradients Σ⁻¹, so the M with M Cov(g) M = Cov(x) is Σ.
A few points give it exactly, even points far from the typical set (Seyboldt, Carlson and Carpenter,
arXiv 2603.18845).
"""

from typing import NamedTuple

import numpy as np

LARGEST_DENSE = 64
_MOST_ROWS_FOR_DIRECTIONS = 320
_RIDGE = 1e-8


class Metric(NamedTuple):
    """The inverse mass M, and a root R with R R' = M⁻¹, both as `trajectory` multiplies by them."""

    matrix: np.ndarray
    momentum_root: np.ndarray
    rank: int
    scale: np.ndarray

    @property
    def kind(self) -> str:
        if not self.rank:
            return "diagonal"
        return "dense" if len(self.matrix) == 1 + self.rank else "low-rank"


def diagonal(scale: np.ndarray) -> Metric:
    """The metric for independent coordinates with these standard deviations."""
    return Metric(scale[None] ** 2, 1 / scale[None], 0, scale)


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
    if size == 1 or not np.isfinite(np.square(x).sum() + np.square(g).sum()):
        return diagonal(scale)
    if size <= LARGEST_DENSE and count >= 2 * size:
        variances, axes = _balance(x, g)
        root = axes / scale[:, None] / np.sqrt(variances)
        axes = axes * scale[:, None]
        zero = np.zeros((1, size))
        return Metric(
            np.vstack([zero, (axes * variances) @ axes.T]), np.vstack([zero, root.T]), size, scale
        )
    # A direction costs about size / 2 instructions a step; spend about as much as the gradient.
    most = int(np.clip(2 * cost // size, 8, 64))
    basis = np.linalg.qr(np.hstack([_wide_directions(x, most), _wide_directions(g, most)]))[0]
    if not basis.size:
        return diagonal(scale)
    variances, axes = _balance(x @ basis, g @ basis)
    kept = np.argsort(-np.abs(np.log(variances)))[:most]
    kept = kept[np.abs(np.log(variances[kept])) > np.log(2)]
    axes, variances = (basis @ axes[:, kept]).T, variances[kept, None]
    matrix = np.vstack([scale**2, (variances - 1) * axes * scale, axes * scale])
    root = np.vstack([1 / scale, (variances**-0.5 - 1) * axes / scale, axes])
    return Metric(np.ascontiguousarray(matrix), np.ascontiguousarray(root), len(kept), scale)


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
