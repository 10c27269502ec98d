"""The prior precision and noise under which a linear regression's data are most probable.

With singular values s of X, the projections c of y on them, and κ = precision · noise²:
-2 log evidence = Σ log(1 + s²/κ) + n log noise² + ρ²/noise², ρ² = rest + Σ c² κ/(s² + κ).
Where rows have weights below 1, the slope of the first sum in log κ is less their `refund`.
So the search is over κ alone: a grid finds the best peak, and a root of the slope refines it.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal, lapack

from posteriori.arrays import FloatArray
from posteriori.estimators.linear.weights import refund, residual_weight
from posteriori.methods.compiled import entry_point, helper

# The grid of log κ, from its greatest value down.
_STEPS = 44
_STEP = 1.5
_GAUSS_NODES = (0.5 - 12**-0.5, 0.5 + 12**-0.5)  # as shares of a step
# Leave-one-out overrules the evidence if it finds a squared error this many times smaller, from at
# least this many rows more than there are columns. A still smaller κ must gain the third factor.
_DECISIVE = 3.0
_FEWEST_SPARE_ROWS = 10
_WORTHWHILE = 1.05
_LARGE = 100  # columns from which a whole SVD takes most of a fit's time
_SMALL_POWER = 1e-7  # of the largest s²; squaring costs smaller ones their digits
_PANEL = 64  # columns that LAPACK may reflect together


class Spectrum(NamedTuple):
    """s², c² with a row per target, and the squares of each target that X cannot reach."""

    powers: np.ndarray
    projections: np.ndarray
    rest: np.ndarray

    @classmethod
    def of(cls, triangle: np.ndarray, size: int) -> "Spectrum":
        """From the triangle of [X y], where X has `size` columns."""
        x, y = triangle[:size, :size], triangle[:size, size:]
        found = _by_squares(x, y) if size < _LARGE else _by_tridiagonal(x, y)
        if found is None:
            directions, singular, _ = np.linalg.svd(x)
            found = np.where(singular > 1e-14 * singular[0], singular**2, 0.0), y.T @ directions
        rest = triangle[size:, size:].T
        return cls(found[0], np.square(found[1]), np.vecdot(rest, rest))


def _by_squares(x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray] | None:
    """s² and c from the eigenvectors of x x', or None if that would lose digits."""
    powers, directions, _ = lapack.dsyevd(x.dot(x.T))
    return None if powers[0] < _SMALL_POWER * powers[-1] else (powers, y.T.dot(directions))


def _by_tridiagonal(x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray] | None:
    """The same from x x' = Q T Q' for a tridiagonal T. Q is never formed."""
    size = len(x)
    room = _PANEL * size
    packed, diagonal, beside, factors, _ = lapack.dsytrd(
        lapack.dlauum(x)[0].T, lower=True, lwork=room
    )
    powers, directions = eigh_tridiagonal(diagonal, beside, check_finite=False)
    small = np.count_nonzero(powers < _SMALL_POWER * powers[-1])
    if small > size // 2:
        return None
    reflections = np.asfortranarray(packed[1:, :-1])

    def turned(columns: FloatArray, transpose: Literal["N", "T"]) -> FloatArray:
        """Q or Q' times the columns. Q leaves the first row alone."""
        work = _PANEL * (columns.shape[1] + 2 * _PANEL)
        below = lapack.dormqr("L", transpose, reflections, factors, columns[1:], work)[0]
        return np.vstack([columns[:1], below])

    projections = turned(y, "T").T @ directions
    if small:  # only their subspace is factored again; it is known to about 12 digits
        subspace = turned(directions[:, :small], "N")
        turn, singular, _ = np.linalg.svd(subspace.T @ x, full_matrices=False)
        projections[:, :small] = projections[:, :small] @ turn
        powers[:small] = np.where(singular**2 > 1e-24 * powers[-1], singular**2, 0.0)
    return powers, projections


@helper
def _noise(ridge: float, misfit: float, rows: float, precision: float, variance: float) -> float:
    if not math.isnan(variance):
        return variance
    return misfit / rows if math.isnan(precision) else ridge / precision


@helper
def _sums(powers: np.ndarray, squares: np.ndarray, ridge: float) -> tuple[float, float, float]:
    """With a = κ/(s² + κ): Σ a c², Σ (1 - a), and Σ a (1 - a) c²."""
    misfit = settled = growth = 0.0
    for k in range(len(powers)):
        inverse = 1 / (powers[k] + ridge)
        scaled = squares[k] * (ridge * inverse)
        misfit += scaled
        settled += powers[k] * inverse
        growth += scaled * (powers[k] * inverse)
    return misfit, settled, growth


@helper
def _ridge_refund(powers: np.ndarray, ridge: float, groups: np.ndarray, flat: float) -> float:
    """The refund for the directions that this κ leaves to the data, and for the flat ones."""
    if not groups.size:
        return 0.0
    return refund(groups, _sums(powers, powers, ridge)[1] + flat)


@helper
def _left_out_error(
    powers: np.ndarray,
    squares: np.ndarray,
    rest: float,
    ridge: float,
    groups: np.ndarray,
    flat: float,
) -> float:
    """The mean squared leave-one-out error of weighted rows."""
    residuals, settled = rest, flat
    for k in range(len(powers)):
        residuals += squares[k] * (ridge / (powers[k] + ridge)) ** 2
        settled += powers[k] / (powers[k] + ridge)
    return residuals / residual_weight(groups, settled)


@entry_point
def best_ridge(
    powers: np.ndarray,
    squares: np.ndarray,
    rest: float,
    count: float,
    groups: np.ndarray,
    flat: float,
    precision: float,
    variance: float,
) -> tuple[float, float, float, float]:
    """κ, the noise variance, ρ² and the rows left for them, from one target's spectrum.

    `count` is the total weight, and `groups` are those of `RowWeights`. `flat` counts directions
    outside the spectrum, as of an intercept. At most one of the precision and the variance is
    given; NaN stands for one that is not.
    """
    if precision == 0:
        rows = max(count - flat + refund(groups, len(powers) + flat), 0.0)
        return 0.0, rest / max(rows - len(powers), 1.0), rest, rows
    flat_refund = refund(groups, flat)
    rows = max(count - flat + flat_refund, 0.0)
    total, all_squares, least, reached = 0.0, rest, np.inf, 0
    for k in range(len(powers)):
        total, all_squares = total + powers[k], all_squares + squares[k]
        if powers[k] > 0:
            least, reached = min(least, powers[k]), reached + 1
    total, free = total if total else 1.0, math.isnan(precision)
    # Where X can fit any y exactly, the evidence may peak at no noise at all. A flat prior on the
    # noise's share of the variance, κ/(κ + even), then joins it.
    distinct = -flat
    for k in range(groups.shape[1]):
        distinct += groups[1, k]
    even = total / rows if math.isnan(variance) and max(rows, distinct) < reached + 1 else 0.0
    # The cap on κ keeps a signal worth one row's noise, so that doubt about the slopes survives.
    top = math.log(total if free else 2 * precision * all_squares / min(rows, 1.0))
    # Less would let rounding errors move the slopes that X does not reach.
    floor = math.log(least) - 35 if free and reached < len(powers) else -np.inf

    found, bottom, best = top, top, -np.inf
    refunded = 0.0  # the integral over log κ from the top, by Gauss's rule with two points
    for step in range(_STEPS):
        at = top - step * _STEP
        if step and at <= floor:
            break
        for node in _GAUSS_NODES:
            if step and groups.size:
                between = math.exp(at + node * _STEP)
                refunded += (_ridge_refund(powers, between, groups, flat) - flat_refund) * _STEP / 2
        ridge, bottom = math.exp(at), at
        misfit = rest + _sums(powers, squares, ridge)[0]
        noise = _noise(ridge, misfit, rows, precision, variance)
        value, product = refunded - rows * math.log(noise) - misfit / noise, 1.0
        for power in powers:
            product *= ridge / (power + ridge)
            if product < 1e-100:
                value, product = value + math.log(product), 1.0
        value += math.log(product) + (2 * (at - 2 * math.log(ridge + even)) if even else 0.0)
        if value > best:
            found, best = at, value

    low, high = max(found - _STEP, bottom), min(found + _STEP, top)
    ends = low, high
    while high - low > 1e-11:
        middle = (low + high) / 2
        ridge = math.exp(middle)
        misfit, settled, growth = _sums(powers, squares, ridge)
        settled -= _ridge_refund(powers, ridge, groups, flat) - flat_refund
        noise = _noise(ridge, rest + misfit, rows, precision, variance)
        slope = settled - growth / noise + (0.0 if free else (rest + misfit) / noise - rows)
        slope += 2 * (even - ridge) / (even + ridge) if even else 0.0
        low, high = (middle, high) if slope > 0 else (low, middle)
    if ends[0] < low and high < ends[1]:  # or else the peak is at an end of the grid
        found = (low + high) / 2
    ridge = math.exp(found)
    # Columns that far outnumber the total weight can be settled by the many rows of small weight,
    # which the evidence cannot see. Leave-one-out can.
    if free and distinct >= reached + _FEWEST_SPARE_ROWS:
        to_beat = _left_out_error(powers, squares, rest, ridge, groups, flat) / _DECISIVE
        for step in range(1, int((found - bottom) / _STEP)):
            smaller = math.exp(found - step * _STEP)
            error = _left_out_error(powers, squares, rest, smaller, groups, flat)
            if error < to_beat:
                ridge, to_beat = smaller, error / _WORTHWHILE
    misfit = rest + _sums(powers, squares, ridge)[0]
    return ridge, _noise(ridge, misfit, rows, precision, variance), misfit, rows
