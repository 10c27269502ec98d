"""Columns for curves in one variable. Each is fitted once, as plain lists, and then applied."""

from typing import Any

import numpy as np


def fit_polynomials(x: np.ndarray, degree: int) -> dict[str, Any]:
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


def polynomials(x: np.ndarray, fitted: dict[str, Any]) -> np.ndarray:
    """A column per degree from 1 up, each of length 1 on the fitted rows, as in R."""
    z, norms = (x - fitted["centre"]) / fitted["unit"], fitted["norms"]
    before, current, columns = np.zeros_like(z), np.ones_like(z), []
    for k, shift in enumerate(fitted["shifts"]):
        before, current = current, (z - shift) * current - norms[k] / norms[k - 1] * before
        columns.append(current / np.sqrt(norms[k + 1]))
    return np.array(columns).T


def fit_spline(x: np.ndarray, size: int) -> dict[str, Any]:
    """A natural cubic spline, f = Σ d |x - knot|³, less its straight line on these rows.

    Its columns are mixed so that ∫f''² is proportional to the sum of the squared coefficients:
    independent normal coefficients are then the usual penalty. With sd 1 they give a curve whose
    mean square over the rows is 1.
    """
    distinct = np.unique(x)
    knots = np.quantile(distinct, np.linspace(0, 1, min(size, len(distinct))))
    raw = _raw_spline(knots, knots)
    # A natural spline has Σ d = Σ d·knot = 0.
    natural = np.linalg.qr(raw[:, :2], mode="complete")[0][:, 2:]
    roughness, shapes = np.linalg.eigh(natural.T @ raw[:, 2:] @ natural)
    kept = roughness > 1e-13 * roughness[-1]  # knots that nearly coincide act as one
    mixing = natural @ (shapes[:, kept] / np.sqrt(roughness[kept]))
    raw = _raw_spline(x, knots)
    line = np.linalg.lstsq(raw[:, :2], raw[:, 2:] @ mixing)[0]
    mixing = np.vstack([-line, mixing])
    mixing *= np.sqrt(len(x)) / np.linalg.norm(raw @ mixing)
    return {"knots": knots.tolist(), "mixing": mixing.tolist()}


def spline(x: np.ndarray, fitted: dict[str, Any]) -> np.ndarray:
    """The spline's columns. Beyond the outer knots they go on in straight lines."""
    return _raw_spline(x, np.array(fitted["knots"])) @ np.array(fitted["mixing"])


def _raw_spline(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """1, z and each |z - knot|³, where z runs from 0 to 1 between the outer knots."""
    z, places = ((each - knots[0]) / (knots[-1] - knots[0]) for each in (x, knots))
    inside = np.clip(z, 0, 1)[:, None]
    gaps = inside - places
    # Continuing by the tangent avoids a difference of huge cubes far outside.
    cubes = np.abs(gaps) * gaps * (gaps + 3 * (z[:, None] - inside))
    return np.column_stack([np.ones_like(z), z, cubes])
