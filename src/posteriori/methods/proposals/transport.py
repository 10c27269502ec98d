"""`TransportMap`: a skewed proposal with long tails, fitted to weighted points.

Three triangular steps take standard normal values z to a point x:

    u_k = exp(Σ_j spread_jk z_j) z_k + Σ_j bend_jk (z_j² - 1),  over j < k
    v_k = a rising function of u_k alone, through fitted quantiles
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
_PATCHES_AT_A_TIME = 12
_SHARE_OF_PATCHES = 0.12  # of the proposals, each time
_UNUSUAL = 1.3  # sds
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
        values = standard
        if self.spread is not None and self.bend is not None:
            values, log_jacobian = _widened_and_bent(values, self.spread, self.bend)
            log_density -= log_jacobian
        if self.quantiles is not None:
            values, log_jacobian = _through_quantiles(values, self.quantiles)
            log_density -= log_jacobian
        points = self.gaussian.from_standard(values)
        return Proposals(points, log_density - self.gaussian.log_volume, standard)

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
    """Draws of z, and their log density relative to that of a standard normal at 0."""
    size = patches.centres.shape[1]
    z = rng.standard_normal((count, size))
    shares = np.concatenate([[student_share], patches.shares])
    component = np.cumsum(shares).searchsorted(rng.random(count))
    is_student = component == 0
    chi_squares = rng.chisquare(_DEGREES, (is_student.sum(), 1))
    z[is_student] *= _STUDENT_WIDTH * np.sqrt(_DEGREES / chi_squares)
    in_patch = np.flatnonzero((component > 0) & (component < len(shares)))
    own = component[in_patch] - 1
    z[in_patch] = patches.centres[own] + patches.sds[own] * z[in_patch]

    squares = np.einsum("ij,ij->i", z, z)
    power = (_DEGREES + size) / 2
    at_zero = math.lgamma(power) - math.lgamma(_DEGREES / 2) + math.log(student_share)
    at_zero -= size / 2 * math.log(_DEGREES * _STUDENT_WIDTH**2 / 2)
    student = at_zero - power * np.log1p(squares / (_DEGREES * _STUDENT_WIDTH**2))
    # Relative to the Student's, no other density overflows.
    relative = 1 + (1 - shares.sum()) * np.exp(-squares / 2 - student)
    if len(patches.shares):
        precisions = patches.sds**-2.0
        pulls = patches.centres * precisions
        at_centres = np.sum(patches.centres * pulls / 2 + np.log(patches.sds), axis=1)
        exponents = z @ pulls.T - (z * z) @ (precisions.T / 2) - at_centres - student[:, None]
        relative += np.exp(exponents.clip(-50, 600)) @ patches.shares
    return z, student + np.log(relative)


def _widened_and_bent(
    z: FloatArray, spread: FloatArray, bend: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The values u, each with a variance of about 1, and the log Jacobian."""
    influence = z.clip(-_FURTHEST_INFLUENCE, _FURTHEST_INFLUENCE)
    variance_left = np.maximum(1 - 2 * np.sum(bend**2, axis=0), _GREATEST_EFFECT**2)
    log_sds = influence @ spread + (np.log(variance_left) / 2 - np.sum(spread**2, axis=0))
    return np.exp(log_sds) * z + (influence**2 - 1) @ bend, log_sds @ np.ones(z.shape[1])


def _through_quantiles(u: FloatArray, quantiles: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The values v, linear between knots and quadratic beyond, and the log Jacobian."""
    size, pieces = u.shape[1], len(_KNOTS) - 1
    slopes = np.diff(quantiles, axis=0) / _KNOT_SPACING
    intercepts = quantiles[:-1] - slopes * _KNOTS[:-1, None]
    piece = ((u - _KNOTS[0]) / _KNOT_SPACING).clip(0, pieces - 1).astype(np.intp)
    places = piece * size + np.arange(size)
    beyond = u - u.clip(_KNOTS[0], _KNOTS[-1])
    growth = _TAIL_GROWTH * np.abs(beyond)
    slope = slopes.take(places)
    values = intercepts.take(places) + slope * (u + growth * beyond / 2)
    return values, np.log(slope * (1 + growth)) @ np.ones(size)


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
    # James and Stein: keep the share of the squares that is not noise. A little is always given
    # up, which keeps the covariance positive definite.
    noise = size * (size + 1) * (weights @ weights)
    kept = np.clip(1 - noise / np.sum(excess**2), 0, 1 - 1e-6)
    root = earlier.scale_matrix @ np.linalg.cholesky(np.eye(size) + kept * excess)
    scale = np.empty((size, size))
    scale[order] = np.linalg.qr(root[order].T).R.T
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
    rises = np.maximum(np.diff(quantiles, axis=0), _LEAST_SLOPE * _KNOT_SPACING)
    return np.cumsum(np.vstack([quantiles[0], rises]), axis=0)
