"""Gaussians and their mixtures, fitted to draws, as proposals for other methods."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

_MOST_COMPONENTS = 8
_ROWS_FOR_A_SPLIT = 500


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The distribution of `mean + root @ z`. A `root` with one axis is a diagonal matrix."""

    mean: np.ndarray
    scale: np.ndarray

    @cached_property
    def inverse_scale(self) -> np.ndarray:
        return 1 / self.scale if self.scale.ndim == 1 else np.linalg.inv(self.scale)

    @cached_property
    def log_volume(self) -> float:
        """Minus the log density at the mean."""
        root = self.scale
        log_size = np.log(root).sum() if root.ndim == 1 else np.linalg.slogdet(root)[1]
        return float(log_size + 0.5 * len(root) * math.log(2 * math.pi))

    @property
    def sd(self) -> np.ndarray:
        return self.scale if self.scale.ndim == 1 else np.linalg.norm(self.scale, axis=1)

    def from_standard(self, z: np.ndarray) -> np.ndarray:
        return self.mean + (z * self.scale if self.scale.ndim == 1 else z @ self.scale.T)

    def to_standard(self, x: Any) -> Any:
        away, inverse = x - self.mean, self.inverse_scale
        return away * inverse if inverse.ndim == 1 else away @ inverse.T

    def log_density(self, x: np.ndarray) -> np.ndarray:
        z = self.to_standard(x)
        return -0.5 * np.einsum("...i,...i", z, z) - self.log_volume

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.from_standard(rng.standard_normal((count, len(self.mean))))


def gaussian_of(points: np.ndarray) -> Gaussian:
    """The Gaussian with the moments of the rows; diagonal if they are too few to show more."""
    count, size = points.shape
    mean = points.mean(0)
    away = points - mean
    sd = np.sqrt(np.einsum("ij,ij->j", away, away) / count) + 1e-15 * np.abs(mean) + 1e-150
    if count < 4 * size:
        return Gaussian(mean, sd)
    away /= sd
    correlation = away.T @ away / count
    # Ledoit and Wolf: shrink by the share of the correlations that is noise, unless some
    # direction is narrow, which shrinking would widen.
    signal = np.square(correlation).sum() - size
    share = min(1.0, size * (size - 1) / count / max(signal, 1e-9))
    if share < 0.5:
        share = 1e-12
    return Gaussian(
        mean, sd[:, None] * np.linalg.cholesky((1 - share) * correlation + share * np.eye(size))
    )


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """Gaussian `parts`, whose `weights` sum to 1."""

    parts: list[Gaussian]
    weights: np.ndarray

    def claims(self, x: np.ndarray) -> np.ndarray:
        """Each part's weighted log density, along a first axis."""
        return (
            np.array([part.log_density(x) for part in self.parts]) + np.log(self.weights)[:, None]
        )

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.claims(x))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        counts = rng.multinomial(count, self.weights)
        return np.vstack([part.draw(n, rng) for part, n in zip(self.parts, counts, strict=True)])


def mixture_of(points: np.ndarray) -> GaussianMixture:
    """A mixture with a part for each cluster, found by splitting while the BIC improves."""
    pending = [(points, gaussian_of(points))]
    done: list[tuple[int, Gaussian]] = []
    while pending:
        rows, whole = pending.pop(0)
        room = len(pending) + len(done) + 2 <= _MOST_COMPONENTS
        if room and (halves := _split(rows, whole)):
            pending += halves
        else:
            done.append((len(rows), whole))
    return GaussianMixture([x for _, x in done], np.array([n for n, _ in done]) / len(points))


def _split(rows: np.ndarray, whole: Gaussian) -> list[tuple[np.ndarray, Gaussian]]:
    """Cut across the coordinate or principal axis along which two groups stand out most."""
    count, size = rows.shape
    fewest = 10 * (size + 2)
    if count < 2 * fewest:
        return []
    scaled = (rows - whole.mean) / whole.sd
    axes = np.hstack([np.eye(size), np.linalg.eigh(scaled.T @ scaled)[1]])
    along = np.sort(scaled[:: -(-count // _ROWS_FOR_A_SPLIT)] @ axes, axis=0)
    centred, below = along - along.mean(0), np.arange(1, len(along))[:, None]
    between = np.cumsum(centred, axis=0)[:-1] ** 2 / (below * (len(along) - below))
    explained = between / (centred.var(0) + 1e-300)
    place, axis = np.unravel_index(explained.argmax(), explained.shape)
    low = scaled @ axes[:, axis] <= along[place : place + 2, axis].mean()
    if not fewest <= low.sum() <= count - fewest:
        return []
    halves = [(part, gaussian_of(part)) for part in (rows[low], rows[~low])]
    loss = sum(len(part) * (fit.log_volume - math.log(len(part) / count)) for part, fit in halves)
    # Copies and correlated draws overstate the evidence, so the penalty is doubled.
    penalty = (size + 1) * (size + 2) / 2 * math.log(count)
    return halves if count * whole.log_volume - loss > penalty else []
