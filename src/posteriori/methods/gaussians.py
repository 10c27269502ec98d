"""Gaussians and their mixtures, fitted to draws, as proposals for other methods."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from posteriori.arrays import BoolArray, FloatArray

if TYPE_CHECKING:
    from posteriori.graph import Node

_Points = TypeVar("_Points", FloatArray, "Node")

_POINTS_PER_COORDINATE = 4  # with fewer, a fitted Gaussian is diagonal
# Where the estimated shrinkage of a correlation is less, some direction is truly narrow, and
# shrinking would widen it. It is then shrunk only so far that it has a Cholesky factor.
_LEAST_REAL_SHRINKAGE = 0.5
_JITTER = 1e-12
_MOST_COMPONENTS = 8
_POINTS_TO_FIND_A_CUT = 500  # of a cluster; the rest are only sorted by that cut


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The distribution of `mean + scale @ z`, for a standard normal z.

    `scale` is any square root of the covariance. With one axis it is a diagonal matrix.
    """

    mean: FloatArray
    scale: FloatArray

    @property
    def is_diagonal(self) -> bool:
        return self.scale.ndim == 1

    @property
    def scale_matrix(self) -> FloatArray:
        return np.diag(self.scale) if self.is_diagonal else self.scale

    @cached_property
    def inverse_scale(self) -> FloatArray:
        return 1 / self.scale if self.is_diagonal else np.linalg.inv(self.scale)

    @cached_property
    def log_volume(self) -> float:
        """Minus the log density at the mean."""
        if self.is_diagonal:
            log_determinant = np.log(self.scale).sum()
        else:
            log_determinant = np.linalg.slogdet(self.scale).logabsdet
        return float(log_determinant + 0.5 * len(self.scale) * math.log(2 * math.pi))

    @property
    def sd(self) -> FloatArray:
        return self.scale if self.is_diagonal else np.linalg.norm(self.scale, axis=1)

    def from_standard(self, z: FloatArray) -> FloatArray:
        return self.mean + (z * self.scale if self.is_diagonal else z @ self.scale.T)

    def to_standard(self, x: _Points) -> _Points:
        if self.is_diagonal:
            return (x - self.mean) * self.inverse_scale
        return (x - self.mean) @ self.inverse_scale.T

    def log_density(self, x: FloatArray) -> FloatArray:
        z = self.to_standard(x)
        return -0.5 * np.einsum("...i,...i", z, z) - self.log_volume

    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        return self.from_standard(rng.standard_normal((count, len(self.mean))))


def gaussian_of(points: FloatArray) -> Gaussian:
    """The Gaussian with the moments of the rows; diagonal if they are too few to show more."""
    count, size = points.shape
    mean = points.mean(0)
    deviations = points - mean
    rounding = 1e-15 * np.abs(mean)
    sd = np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / count) + rounding + 1e-150
    if count < _POINTS_PER_COORDINATE * size:
        return Gaussian(mean, sd)
    deviations /= sd
    correlation = deviations.T @ deviations / count
    # Ledoit and Wolf: shrink by the share of the squared correlations that is noise.
    off_diagonal_squares = np.square(correlation).sum() - size
    shrinkage = min(1.0, size * (size - 1) / count / max(off_diagonal_squares, 1e-9))
    if shrinkage < _LEAST_REAL_SHRINKAGE:
        shrinkage = _JITTER
    shrunk = (1 - shrinkage) * correlation + shrinkage * np.eye(size)
    return Gaussian(mean, sd[:, None] * np.linalg.cholesky(shrunk))


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """Gaussian `components`, whose `weights` sum to 1."""

    components: list[Gaussian]
    weights: FloatArray

    def joint_log_densities(self, x: FloatArray) -> FloatArray:
        """Each component's log weight plus its log density, along a first axis."""
        log_densities = np.array([component.log_density(x) for component in self.components])
        return log_densities + np.log(self.weights)[:, None]

    def log_density(self, x: FloatArray) -> FloatArray:
        return np.logaddexp.reduce(self.joint_log_densities(x))

    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        counts = zip(self.components, rng.multinomial(count, self.weights), strict=True)
        return np.vstack([component.draw(n, rng) for component, n in counts])


def mixture_of(points: FloatArray) -> GaussianMixture:
    """A mixture with a component for each cluster, found by splitting while the BIC improves."""
    pending = [(points, gaussian_of(points))]
    components: list[Gaussian] = []
    counts: list[int] = []
    while pending:
        cluster, fit = pending.pop(0)
        has_room = len(pending) + len(components) + 2 <= _MOST_COMPONENTS
        if has_room and (halves := _split(cluster, fit)):
            pending += halves
        else:
            components.append(fit)
            counts.append(len(cluster))
    return GaussianMixture(components, np.array(counts) / len(points))


def _split(cluster: FloatArray, whole: Gaussian) -> list[tuple[FloatArray, Gaussian]]:
    """Two halves of a cluster with their Gaussians, or nothing if one Gaussian does as well."""
    count, size = cluster.shape
    fewest = 10 * (size + 2)  # points in a half
    if count < 2 * fewest:
        return []
    is_below = _best_cut((cluster - whole.mean) / whole.sd)
    if not fewest <= is_below.sum() <= count - fewest:
        return []
    halves = [(half, gaussian_of(half)) for half in (cluster[is_below], cluster[~is_below])]
    loss = sum(len(half) * (fit.log_volume - math.log(len(half) / count)) for half, fit in halves)
    # Copies and correlated draws overstate the evidence, so the BIC's penalty is doubled.
    parameters = (size + 1) * (size + 2) / 2
    return halves if count * whole.log_volume - loss > parameters * math.log(count) else []


def _best_cut(points: FloatArray) -> BoolArray:
    """Which points lie below the cut, across a coordinate or principal axis, that explains most."""
    count, size = points.shape
    axes = np.hstack([np.eye(size), np.linalg.eigh(points.T @ points).eigenvectors])
    along = np.sort(points[:: math.ceil(count / _POINTS_TO_FIND_A_CUT)] @ axes, axis=0)
    centred = along - along.mean(0)
    below = np.arange(1, len(along))[:, None]
    variance_between = np.cumsum(centred, axis=0)[:-1] ** 2 / (below * (len(along) - below))
    explained = variance_between / (centred.var(0) + 1e-300)
    place, axis = np.unravel_index(explained.argmax(), explained.shape)
    return points @ axes[:, axis] <= along[place : place + 2, axis].mean()
