"""The prior precision and noise under which a linear regression's data are most probable.

With singular values s of X, the projections c of y on them, and κ = precision · noise²:
-2 log evidence = Σ log(1 + s²/κ) + n log noise² + ρ²/noise², ρ² = rest + Σ c² κ/(s² + κ).
So the search is over κ alone: a grid finds the best peak, and a root of the slope refines it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import brentq

# log κ, from its greatest value down.
_GRID = -np.arange(0.0, 66.0, 1.5)


class Spectrum(NamedTuple):
    """s², c² with a column per target, and the squares of each target that X cannot reach."""

    powers: np.ndarray
    projections: np.ndarray
    rest: np.ndarray

    @classmethod
    def of(cls, triangle: np.ndarray, size: int) -> "Spectrum":
        """From the triangle of [X y], where X has `size` columns."""
        x, y = triangle[:size, :size], triangle[:size, size:]
        powers, directions, _ = lapack.dsyevd(x @ x.T)
        if powers[0] < 1e-7 * powers[-1]:  # squaring has cost the small ones their digits
            directions, singular, _ = np.linalg.svd(x)
            powers = np.where(singular > 1e-14 * singular[0], singular**2, 0.0)
        return cls(powers, (directions.T @ y) ** 2, (triangle[size:, size:] ** 2).sum(0))


def best_ridge(
    spectrum: Spectrum, target: int, rows: float, precision: float | None, variance: float | None
) -> tuple[float, float, float]:
    """κ, the noise variance and ρ², given at most one of the precision and that variance."""
    powers, squares, rest = spectrum.powers, spectrum.projections[:, target], spectrum.rest[target]
    total = powers.sum() or 1.0
    # Where X can fit any y exactly, the evidence may peak at no noise at all. A flat prior on the
    # noise's share of the variance, κ/(κ + even), then joins it.
    even = total / rows if variance is None and rows < np.count_nonzero(powers) + 1 else 0.0

    def noise(ridge: Any, misfit: Any) -> Any:
        return variance or (misfit / rows if precision is None else ridge / precision)

    def slope(log_ridge: float) -> float:
        ridge = math.exp(log_ridge)
        inverse = 1 / (powers + ridge)
        scaled = squares * inverse
        misfit = rest + ridge * scaled.sum()
        settled = powers * inverse
        own = noise(ridge, misfit)
        result = settled.sum() - ridge * scaled.dot(settled) / own
        result += 0.0 if precision is None else misfit / own - rows
        return result + (2 * (even - ridge) / (even + ridge) if even else 0.0)

    if precision == 0:
        return 0.0, rest / max(rows - len(powers), 1.0), rest
    # The cap on κ keeps a signal worth one row's noise, so that doubt about the slopes survives.
    top = total if precision is None else 2 * precision * (rest + squares.sum()) / min(rows, 1)
    grid = math.log(top) + _GRID
    if precision is None and not powers.all():
        # Less would let rounding errors move the slopes that X does not reach.
        grid = (
            grid[:1] if not powers.any() else grid[grid > math.log(powers[powers > 0].min()) - 35]
        )
    ridges = np.exp(grid)
    shrunk = ridges[:, None] / (powers + ridges[:, None])
    misfits = rest + shrunk @ squares
    variances = noise(ridges, misfits)
    heights = np.log(shrunk).sum(1) - rows * np.log(variances) - misfits / variances
    if even:
        heights += 2 * (grid - 2 * np.log(ridges + even))
    peak = heights.argmax()
    try:
        found = brentq(
            slope, grid[min(peak + 1, len(grid) - 1)], grid[max(peak - 1, 0)], xtol=1e-10
        )
    except ValueError:  # the peak is at an end
        found = grid[peak]
    ridge = math.exp(found)
    misfit = rest + ridge * squares.dot(1 / (powers + ridge))
    return ridge, noise(ridge, misfit), misfit
