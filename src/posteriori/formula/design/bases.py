"""Columns for curves in one variable. Each is fitted once, as plain lists, and then applied."""

from typing import TypedDict

import numpy as np

from posteriori.arrays import FloatArray

# A shape whose roughness is below this share of the largest comes of knots that nearly coincide.
_NEGLIGIBLE_ROUGHNESS = 1e-13


class PolynomialBasis(TypedDict):
    """The recurrence of orthogonal polynomials in (x - centre) / unit. The keys are saved."""

    centre: float
    unit: float
    shifts: list[float]
    norms: list[float]


class SplineBasis(TypedDict):
    """The knots, and the matrix that mixes the raw columns. The keys are saved."""

    knots: list[float]
    mixing: list[list[float]]


def fit_polynomials(x: FloatArray, degree: int) -> PolynomialBasis:
    """The recurrence p[k+1] = (x - a[k]) p[k] - b[k] p[k-1] of polynomials orthogonal on x."""
    centre, unit = float(x.mean()), float(x.std())
    z = (x - centre) / unit
    before, current = np.zeros_like(z), np.ones_like(z)
    shifts, norms = [], [float(len(z))]
    for k in range(degree):
        shifts.append(float(z @ current**2 / norms[k]))
        before, current = current, (z - shifts[k]) * current - norms[k] / norms[k - 1] * before
        norms.append(float(current @ current))
    return {"centre": centre, "unit": unit, "shifts": shifts, "norms": norms}


def polynomials(x: FloatArray, fitted: PolynomialBasis) -> FloatArray:
    """A column per degree from 1 up, each of length 1 on the fitted rows, as in R."""
    z, norms = (x - fitted["centre"]) / fitted["unit"], fitted["norms"]
    before, current, columns = np.zeros_like(z), np.ones_like(z), []
    for k, shift in enumerate(fitted["shifts"]):
        before, current = current, (z - shift) * current - norms[k] / norms[k - 1] * before
        columns.append(current / np.sqrt(norms[k + 1]))
    return np.array(columns).T


def fit_spline(x: FloatArray, size: int, reaches_tails: bool = False) -> SplineBasis:
    """A natural cubic spline, f = Σ d |x - knot|³, less its straight line on these rows.

    Its columns are mixed so that ∫f''² is proportional to the sum of the squared coefficients:
    independent normal coefficients are then the usual penalty. With sd 1 they give a curve whose
    mean square over the rows is 1 on average.

    The knots are quantiles of the distinct values. If it `reaches_tails`, half of them are spread
    evenly over the range instead.
    """
    distinct = np.unique(x)
    knots = np.quantile(distinct, np.linspace(0, 1, min(size, len(distinct))))
    if reaches_tails and size < len(distinct):
        places = np.linspace(0, 1, len(distinct)) + (distinct - distinct[0]) / np.ptp(distinct)
        knots = np.interp(np.linspace(0, 2, size), places, distinct)
    raw = raw_spline(knots, knots)
    # A natural spline has Σ d = Σ d·knot = 0.
    natural = np.linalg.qr(raw[:, :2], mode="complete")[0][:, 2:]
    roughness, shapes = np.linalg.eigh(natural.T @ raw[:, 2:] @ natural)
    kept = roughness > _NEGLIGIBLE_ROUGHNESS * roughness[-1]
    mixing = natural @ (shapes[:, kept] / np.sqrt(roughness[kept]))
    raw = raw_spline(x, knots)
    line = np.linalg.lstsq(raw[:, :2], raw[:, 2:] @ mixing)[0]
    mixing = np.vstack([-line, mixing])
    mixing *= np.sqrt(len(x)) / np.linalg.norm(raw @ mixing)
    return {"knots": knots.tolist(), "mixing": mixing.tolist()}


def spline(x: FloatArray, fitted: SplineBasis) -> FloatArray:
    """The spline's columns. Beyond the outer knots they go on in straight lines."""
    return raw_spline(x, np.array(fitted["knots"])) @ np.array(fitted["mixing"])


def raw_spline(x: FloatArray, knots: FloatArray) -> FloatArray:
    """1, z and each |z - knot|³, where z runs from 0 to 1 between the outer knots."""
    span = knots[-1] - knots[0]
    z, places = (x - knots[0]) / span, (knots - knots[0]) / span
    inside = np.clip(z, 0, 1)[:, None]
    gaps = inside - places
    # Continuing by the tangent avoids a difference of huge cubes far outside.
    cubes = np.abs(gaps) * gaps * (gaps + 3 * (z[:, None] - inside))
    return np.column_stack([np.ones_like(z), z, cubes])
