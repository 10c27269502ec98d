"""`TransportMap`: a skewed proposal with long tails, fitted to weighted points.

Three triangular steps take standard normal values z to a point x:

    u_k = exp(Σ_j spread_jk z_j) z_k + Σ_j bend_jk (z_j² - 1),  over j < k
    v_k = an increasing function of u_k alone, through fitted quantiles
    x   = mean + scale v

The first lets a scale widen the coordinates after it. The second gives each coordinate its skew,
such as the long left tail of the log of a scale near 0. Where that still leaves too few proposals,
z gets further components.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.diagnostics.loops import elementwise
from posteriori.methods.gaussians import Gaussian

_KNOT_SPACING = 0.8  # sds; 1,000 effective points place the outer quantiles within a tenth of an sd
_KNOTS = _KNOT_SPACING * np.arange(-3, 4)
_LEVELS = np.array([math.erfc(-knot / math.sqrt(2)) / 2 for knot in _KNOTS])
# The variance of a Gaussian's quantile at each knot, times the number of points
_QUANTILE_VARIANCES = _LEVELS * (1 - _LEVELS) * 2 * math.pi * np.exp(_KNOTS**2)
_LEAST_SLOPE = 0.05  # between knots
# Beyond the outer knots the slope grows by this share for each sd, which makes tails exponential.
_TAIL_GROWTH = 0.3
_FURTHEST_INFLUENCE = 3.0  # sds, beyond which a coordinate widens and bends others no further
_SIGNIFICANT = 2.5  # standard errors from which a third moment is used
_GREATEST_EFFECT = 0.5  # of one spread or bend, in sds
# A share of z comes from a Student t, which finds mass that the fit has missed (Hesterberg 1995).
_DEGREES = 3
_STUDENT_WIDTH = 1.3
_PATCHES_AT_A_TIME = 12  # around so many of the heaviest proposals
_SHARE_OF_PATCHES = 0.12  # of the proposals, each time
_UNUSUAL = 1.3  # sds, from which a coordinate may be the cause of a heavy weight
_GREATEST_EXPONENT = 600.0  # short of overflow
_LEAST_SHRINKAGE = 1e-6  # of a covariance, which keeps it positive definite
_WIDTH_OF_A_PATCH = 0.3  # as a share of its distance from 0, and besides the usual sd


class Proposals(NamedTuple):
    """Rows of `points`, their log density, and the `standard` values z that they came from."""

    points: FloatArray
    log_density: FloatArray
    standard: FloatArray


class _Patches(NamedTuple):
    """Further Gaussians for z, a row for each, with their `shares` of the proposals."""

    centres: FloatArray
    sds: FloatArray
    shares: FloatArray


@dataclass(frozen=True, eq=False)
class TransportMap:
    """`quantiles` has a column for each coordinate. A map of a Gaussian alone is affine."""

    gaussian: Gaussian
    quantiles: FloatArray | None = None
    spread: FloatArray | None = None
    bend: FloatArray | None = None
    patches: _Patches | None = None

    @property
    def _patches(self) -> _Patches:
        none = np.empty((0, len(self.gaussian.mean)))
        return self.patches or _Patches(none, none, np.empty(0))

    def draw(self, count: int, student_share: float, rng: np.random.Generator) -> Proposals:
        """Independent proposals, of which about this share has very long tails."""
        standard, log_density = _standard_values(count, student_share, self._patches, rng)
        values = standard  # a row for each coordinate, which gives NumPy long inner loops
        if self.spread is not None and self.bend is not None:
            values, log_jacobian = _widened_and_bent(values, self.spread, self.bend)
            log_density -= log_jacobian
        if self.quantiles is not None:
            values, log_jacobian = _through_quantiles(values, self.quantiles)
            log_density -= log_jacobian
        points = self.gaussian.from_standard(values.T)
        return Proposals(points, log_density - self.gaussian.log_volume, standard.T)

    def patched(self, standard: FloatArray, weights: FloatArray) -> TransportMap:
        """The map with more proposals around those of its own that weigh most."""
        heaviest = np.argsort(-weights)[:_PATCHES_AT_A_TIME]
        # Most coordinates of a heavy point are ordinary, and no cause of its weight.
        centres = standard[heaviest] * (np.abs(standard[heaviest]) > _UNUSUAL)
        sds = np.hypot(1, _WIDTH_OF_A_PATCH * centres)
        shares = _SHARE_OF_PATCHES * np.sqrt(weights[heaviest]) / np.sqrt(weights[heaviest]).sum()
        new = _Patches(centres, sds, shares)
        joined = map(np.concatenate, zip(self._patches, new, strict=True))
        return replace(self, patches=_Patches(*joined))

    def refitted(self, points: FloatArray, weights: FloatArray, order: IntArray) -> TransportMap:
        """The map of points whose weights sum to 1. Coordinates shape those after them in `order`.

        What differs from this map's Gaussian by no more than noise is shrunk towards it.
        """
        effective = 1 / float(weights @ weights)
        gaussian = _shrunk_gaussian(self.gaussian, points, weights, order)
        whitened = gaussian.to_standard(points)
        quantiles = _shrunk_quantiles(whitened, weights, effective)
        normal = np.column_stack(
            [
                _inverse_through(column, own)
                for column, own in zip(whitened.T, quantiles.T, strict=True)
            ]
        ).clip(-_FURTHEST_INFLUENCE, _FURTHEST_INFLUENCE)
        # Half of E[(u_j² - 1) u_k] is the bend of k by j if j < k, and else the spread of j by k.
        moments = ((normal**2 - 1) * weights[:, None]).T @ normal / 2
        is_significant = np.abs(moments) > _SIGNIFICANT / math.sqrt(2 * effective)
        moments = (moments * is_significant).clip(-_GREATEST_EFFECT, _GREATEST_EFFECT)
        return TransportMap(gaussian, quantiles, np.triu(moments.T, 1), np.triu(moments, 1))


def _standard_values(
    count: int, student_share: float, patches: _Patches, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Draws of z as columns, and their log density relative to that of a standard normal at 0."""
    size = patches.centres.shape[1]
    z, chances = rng.standard_normal((size, count)), rng.random(count)
    bounds = student_share + np.concatenate([[0], np.cumsum(patches.shares)])
    students = np.flatnonzero(chances < student_share)
    z[:, students] *= _STUDENT_WIDTH * np.sqrt(_DEGREES / rng.chisquare(_DEGREES, len(students)))
    if len(patches.shares):
        in_patch = np.flatnonzero((chances >= student_share) & (chances < bounds[-1]))
        own = bounds.searchsorted(chances[in_patch], side="right") - 1
        z[:, in_patch] = patches.centres[own].T + patches.sds[own].T * z[:, in_patch]

    squares = np.einsum("ij,ij->j", z, z)
    power = (_DEGREES + size) / 2
    at_zero = math.lgamma(power) - math.lgamma(_DEGREES / 2) + math.log(student_share)
    at_zero -= size / 2 * math.log(_DEGREES * _STUDENT_WIDTH**2 / 2)
    student = at_zero - power * np.log(1 + squares / (_DEGREES * _STUDENT_WIDTH**2))
    # Relative to the Student's, no other density overflows.
    relative = 1 + (1 - bounds[-1]) * np.exp(-squares / 2 - student)
    if len(patches.shares):
        precisions = patches.sds**-2.0
        linear = patches.centres * precisions
        at_zeros = -np.sum(patches.centres * linear / 2 + np.log(patches.sds), axis=1)
        factors = np.column_stack([linear, -precisions / 2, at_zeros, -np.ones(len(linear))])
        exponents = factors @ np.vstack([z, z * z, np.ones(count), student])
        np.minimum(exponents, _GREATEST_EXPONENT, out=exponents)
        relative += patches.shares @ elementwise("exp", exponents, exponents)
    return z, student + np.log(relative)


def _widened_and_bent(
    z: FloatArray, spread: FloatArray, bend: FloatArray
) -> tuple[FloatArray, FloatArray | float]:
    """The values u, each with a variance of about 1, and the log Jacobian."""
    is_link = (spread != 0) | (bend != 0)
    sources, targets = np.flatnonzero(is_link.any(1)), np.flatnonzero(is_link.any(0))
    if not len(targets):
        return z, 0.0
    spread, bend = spread[sources][:, targets].T, bend[sources][:, targets].T
    influence = z[sources].clip(-_FURTHEST_INFLUENCE, _FURTHEST_INFLUENCE)
    variance_left = np.maximum(1 - 2 * np.vecdot(bend, bend), _GREATEST_EFFECT**2)
    log_sds = spread @ influence
    log_sds += (np.log(variance_left) / 2 - np.vecdot(spread, spread))[:, None]
    u = z.copy()
    u[targets] = elementwise("exp", log_sds) * z[targets] + bend @ (influence * influence - 1)
    return u, log_sds.sum(0)


def _through_quantiles(u: FloatArray, quantiles: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The values v, linear between knots and quadratic beyond, and the log Jacobian."""
    slopes = np.diff(quantiles.T) / _KNOT_SPACING
    intercepts = quantiles[:-1].T - slopes * _KNOTS[:-1]
    size, pieces = slopes.shape
    places = ((u - _KNOTS[0]) * (1 / _KNOT_SPACING)).clip(0, pieces - 1).astype(np.intp)
    places += pieces * np.arange(size)[:, None]
    slope = slopes.take(places, mode="clip")
    values = slope * u
    values += intercepts.take(places, mode="clip")
    log_jacobian = np.log(slopes).take(places, mode="clip").sum(0)

    outer = np.flatnonzero(np.abs(u) > _KNOTS[-1])
    beyond = u.take(outer) - np.copysign(_KNOTS[-1], u.take(outer))
    growth = _TAIL_GROWTH * np.abs(beyond)
    values.flat[outer] += slope.take(outer) * growth * beyond / 2
    count = u.shape[1]
    return values, log_jacobian + np.bincount(outer % count, np.log1p(growth), count)


def _inverse_through(v: FloatArray, quantiles: FloatArray) -> FloatArray:
    """About the u of each v, up to one sd beyond the outer knots."""
    below = quantiles[0] - (quantiles[1] - quantiles[0]) / _KNOT_SPACING
    above = quantiles[-1] + (quantiles[-1] - quantiles[-2]) / _KNOT_SPACING
    knots = np.concatenate([[_KNOTS[0] - 1], _KNOTS, [_KNOTS[-1] + 1]])
    return np.interp(v, np.concatenate([[below], quantiles, [above]]), knots)


def _shrunk_gaussian(
    earlier: Gaussian, points: FloatArray, weights: FloatArray, order: IntArray
) -> Gaussian:
    """The weighted moments, with a scale matrix that is triangular in this order."""
    size = points.shape[1]
    standard = earlier.to_standard(points)
    mean = weights @ standard
    deviations = standard - mean
    excess = (deviations * weights[:, None]).T @ deviations - np.eye(size)
    # James and Stein: keep the share of the squares that is not noise.
    noise = size * (size + 1) * (weights @ weights)
    kept = np.clip(1 - noise / np.sum(excess**2), 0, 1 - _LEAST_SHRINKAGE)
    factor = earlier.scale_matrix @ np.linalg.cholesky(np.eye(size) + kept * excess)
    scale = np.empty((size, size))
    scale[order] = np.linalg.qr(factor[order].T).R.T
    return Gaussian(earlier.from_standard(mean), scale)


def _shrunk_quantiles(values: FloatArray, weights: FloatArray, effective: float) -> FloatArray:
    """Each column's quantiles at the knots, shrunk towards a standard normal's."""
    columns = np.ascontiguousarray(values.T)
    ranked = np.argsort(columns, axis=1)
    levels = np.cumsum(weights[ranked], axis=1)
    quantiles = np.column_stack(
        [
            column[own_order[own_levels.searchsorted(_LEVELS)]]
            for column, own_order, own_levels in zip(columns, ranked, levels, strict=True)
        ]
    )
    gaps = quantiles - _KNOTS[:, None]
    chi_squares = effective * np.sum(gaps**2 / _QUANTILE_VARIANCES[:, None], axis=0)
    quantiles = _KNOTS[:, None] + gaps * np.clip(1 - len(_KNOTS) / chi_squares, 0, 1)
    increases = np.maximum(np.diff(quantiles, axis=0), _LEAST_SLOPE * _KNOT_SPACING)
    return np.cumsum(np.vstack([quantiles[0], increases]), axis=0)
