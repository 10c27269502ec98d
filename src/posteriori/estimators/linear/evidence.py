"""The prior precision and noise under which a linear regression's data are most probable.

With singular values s of X, the projections c of y on them, and κ = precision · noise²:
-2 log evidence = Σ log(1 + s²/κ) + n log noise² + ρ²/noise², ρ² = rest + Σ c² κ/(s² + κ).
So the search is over κ alone: a grid finds the best peak, and a root of the slope refines it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from posteriori.methods.compiled import entry_point, helper

# The grid of log κ, from its greatest value down.
_STEPS, _STEP = 44, 1.5


class Spectrum(NamedTuple):
    """s², c² with a row per target, and the squares of each target that X cannot reach."""

    powers: np.ndarray
    projections: np.ndarray
    rest: np.ndarray

    @classmethod
    def of(cls, triangle: np.ndarray, size: int) -> "Spectrum":
        """From the triangle of [X y], where X has `size` columns."""
        x, y = triangle[:size, :size], triangle[:size, size:]
        powers, directions, _ = lapack.dsyevd(x.dot(x.T))
        if powers[0] < 1e-7 * powers[-1]:  # squaring has cost the small ones their digits
            directions, singular, _ = np.linalg.svd(x)
            powers = np.where(singular > 1e-14 * singular[0], singular**2, 0.0)
        rest = triangle[size:, size:].T
        return cls(powers, np.square(y.T.dot(directions)), np.vecdot(rest, rest))


@helper
def _noise(ridge: float, misfit: float, rows: float, precision: float, variance: float) -> float:
    if not math.isnan(variance):
        return variance
    return misfit / rows if math.isnan(precision) else ridge / precision


@helper
def _sums(powers: np.ndarray, squares: np.ndarray, ridge: float) -> tuple[float, float, float]:
    """With a = κ/(s² + κ): Σ a c², Σ (1 - a), and Σ a (1 - a) c²."""
    misfit = settled = pull = 0.0
    for k in range(len(powers)):
        inverse = 1 / (powers[k] + ridge)
        scaled = squares[k] * (ridge * inverse)
        misfit += scaled
        settled += powers[k] * inverse
        pull += scaled * (powers[k] * inverse)
    return misfit, settled, pull


@entry_point
def best_ridge(
    powers: np.ndarray,
    squares: np.ndarray,
    rest: float,
    rows: float,
    precision: float,
    variance: float,
) -> tuple[float, float, float]:
    """κ, the noise variance and ρ², from one target's spectrum.

    At most one of the precision and that variance is given; NaN stands for one that is not.
    """
    if precision == 0:
        return 0.0, rest / max(rows - len(powers), 1.0), rest
    total, all_squares, least, reached = 0.0, rest, np.inf, 0
    for k in range(len(powers)):
        total, all_squares = total + powers[k], all_squares + squares[k]
        if powers[k] > 0:
            least, reached = min(least, powers[k]), reached + 1
    total, free = total if total else 1.0, math.isnan(precision)
    # Where X can fit any y exactly, the evidence may peak at no noise at all. A flat prior on the
    # noise's share of the variance, κ/(κ + even), then joins it.
    even = total / rows if math.isnan(variance) and rows < reached + 1 else 0.0
    # The cap on κ keeps a signal worth one row's noise, so that doubt about the slopes survives.
    top = math.log(total if free else 2 * precision * all_squares / min(rows, 1.0))
    # Less would let rounding errors move the slopes that X does not reach.
    floor = math.log(least) - 35 if free and reached < len(powers) else -np.inf

    found, bottom, highest = top, top, -np.inf
    for step in range(_STEPS):
        at = top - step * _STEP
        if step and at <= floor:
            break
        ridge, bottom = math.exp(at), at
        misfit = rest + _sums(powers, squares, ridge)[0]
        noise = _noise(ridge, misfit, rows, precision, variance)
        height, product = -rows * math.log(noise) - misfit / noise, 1.0
        for power in powers:
            product *= ridge / (power + ridge)
            if product < 1e-100:
                height, product = height + math.log(product), 1.0
        height += math.log(product) + (2 * (at - 2 * math.log(ridge + even)) if even else 0.0)
        if height > highest:
            found, highest = at, height

    low, high = max(found - _STEP, bottom), min(found + _STEP, top)
    ends = low, high
    while high - low > 1e-11:
        middle = (low + high) / 2
        ridge = math.exp(middle)
        misfit, settled, pull = _sums(powers, squares, ridge)
        noise = _noise(ridge, rest + misfit, rows, precision, variance)
        slope = settled - pull / noise + (0.0 if free else (rest + misfit) / noise - rows)
        slope += 2 * (even - ridge) / (even + ridge) if even else 0.0
        low, high = (middle, high) if slope > 0 else (low, middle)
    if ends[0] < low and high < ends[1]:  # or else the peak is at an end of the grid
        found = (low + high) / 2
    ridge = math.exp(found)
    misfit = rest + _sums(powers, squares, ridge)[0]
    return ridge, _noise(ridge, misfit, rows, precision, variance), misfit
