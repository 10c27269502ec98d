"""`Variables`: coordinates changed so that a low polynomial in them can follow a likelihood.

The log of a scale s can go to -∞, but the likelihood levels off on the way. It depends on v + s²,
where v is the noise in what s describes, and so it is smooth in asinh(s / √v): that is s itself
near 0, and log s far from it. The changed coordinates are whitened in turn, the scales first.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray

# √v is taken as this share of a high quantile of s. Twice or half as much fits nearly as well.
_KNEE = 0.45
_HIGH = 0.95
_FURTHEST = 300.0  # in a logarithm, short of overflow


class Variables(NamedTuple):
    """t = (u - centre) @ whitening, where u is asinh(exp(x) / √v) at the `scales`, and else x."""

    scales: IntArray
    log_knees: FloatArray  # log √v
    centre: FloatArray
    whitening: FloatArray
    colouring: FloatArray  # its inverse

    def at(self, points: FloatArray) -> FloatArray:
        """The variables at each row of points."""
        return (_levelled(points, self.scales, self.log_knees) - self.centre) @ self.whitening

    def derivatives(self, points: FloatArray) -> FloatArray:
        """The derivative of each u in its x. Where that is tiny, so is any gradient in x."""
        derivatives = np.ones(points.shape)
        below_knees = self.log_knees - points[:, self.scales]
        derivatives[:, self.scales] = (1 + np.exp(2 * below_knees)) ** -0.5
        return derivatives

    def gradients(self, points: FloatArray, gradients: FloatArray) -> FloatArray:
        """Gradients in the coordinates as gradients in the variables."""
        return (gradients / self.derivatives(points)) @ self.colouring.T


def scales_first(is_scale: BoolArray) -> IntArray:
    """An order of the coordinates. Scales come first, since they shape the others."""
    return np.argsort(~is_scale, kind="stable")


def variables_for(points: FloatArray, weights: FloatArray, is_scale: BoolArray) -> Variables | None:
    """Variables that are about standard under these weighted points; None if they are too few."""
    counts = weights > 1e-6 / len(weights)
    points, weights = points[counts], weights[counts] / weights[counts].sum()
    if len(points) <= points.shape[1]:
        return None
    scales, order = np.flatnonzero(is_scale), scales_first(is_scale)
    log_knees = np.log(_KNEE) + np.array([_high(points[:, scale], weights) for scale in scales])
    levelled = _levelled(points, scales, log_knees)
    centre = weights @ levelled
    deviations = ((levelled - centre) * np.sqrt(weights)[:, None])[:, order]
    whitening = np.empty((len(centre), len(centre)))
    try:
        whitening[order] = np.linalg.inv(np.linalg.cholesky(deviations.T @ deviations)).T
    except np.linalg.LinAlgError:
        return None
    if not np.isfinite(whitening).all():
        return None
    return Variables(scales, log_knees, centre, whitening, np.linalg.inv(whitening))


def _high(values: FloatArray, weights: FloatArray) -> float:
    ranked = np.argsort(values)
    return float(values[ranked[np.cumsum(weights[ranked]).searchsorted(_HIGH)]])


def _levelled(points: FloatArray, scales: IntArray, log_knees: FloatArray) -> FloatArray:
    levelled = points.copy()
    excess = points[:, scales] - log_knees
    capped = np.minimum(excess, _FURTHEST)
    levelled[:, scales] = np.arcsinh(np.exp(capped)) + (excess - capped)
    return levelled
