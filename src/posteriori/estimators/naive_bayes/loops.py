"""Naive Bayes's compiled passes over a dense table. Results have a column per class."""

import math

import numpy as np

from posteriori.conjugate.moments import ROUNDING
from posteriori.methods.compiled import entry_point, helper

# The forms of a predictive density. In the second, all columns of a class share their df.
_NORMAL, _T_OF_ONE_POWER, _ANY_T = range(3)
_HUGE_DF = 1e7  # times the rounding of 1 + z², it is an error of 1e-9 in a log density
_RUN = 64  # factors that are multiplied before one logarithm is taken


@entry_point
def class_moments(
    x: np.ndarray, codes: np.ndarray, weights: np.ndarray, moments: np.ndarray
) -> None:
    """Fill zeros shaped (4, classes, columns) with weight, centre and scatter, skipping NaN."""
    weight, centre, scatter, excess = moments[0], moments[1], moments[2], moments[3]
    rows, size = x.shape
    for i in range(rows):
        c, w = codes[i], weights[i]
        for j in range(size):
            known = x[i, j] == x[i, j]
            weight[c, j] += w if known else 0.0
            centre[c, j] += w * x[i, j] if known else 0.0
    for c in range(len(weight)):
        for j in range(size):
            centre[c, j] /= max(weight[c, j], 1e-300)
    for i in range(rows):
        c, w = codes[i], weights[i]
        for j in range(size):
            gap = x[i, j] - centre[c, j] if x[i, j] == x[i, j] else 0.0
            excess[c, j] += w * gap
            scatter[c, j] += w * gap * gap
    # The second pass also measures the rounding error of the first.
    for c in range(len(weight)):
        for j in range(size):
            error = excess[c, j] / max(weight[c, j], 1e-300)
            centre[c, j] += error
            scatter[c, j] = max(scatter[c, j] - error * excess[c, j], 0.0)


@entry_point
def pool_moments(
    weight: np.ndarray, centre: np.ndarray, scatter: np.ndarray, moments: np.ndarray
) -> None:
    """Pool earlier moments into those from `class_moments`, as `Moments.pooled` does."""
    for c in range(len(weight)):
        for j in range(weight.shape[1]):
            old, new, gap = weight[c, j], moments[0, c, j], moments[1, c, j] - centre[c, j]
            total = old + new if old + new else 1.0
            moments[0, c, j] = old + new
            moments[2, c, j] += scatter[c, j] + old * (new / total) * gap * gap
            if old > new:
                moments[1, c, j] = centre[c, j] + new / total * gap
            else:
                moments[1, c, j] -= old / total * gap


@entry_point
def population(weight: np.ndarray, centre: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """The fields of a `Population`, as rows, from moments shaped (classes, columns)."""
    found = np.empty((4, weight.shape[1]))
    for j in range(weight.shape[1]):
        total = middle = error = inside = between = 0.0
        for c in range(len(weight)):
            total += weight[c, j]
            middle += weight[c, j] * centre[c, j]
            inside += scatter[c, j]
        total = max(total, 1e-300)
        middle /= total
        for c in range(len(weight)):
            error += weight[c, j] * (centre[c, j] - middle)
        middle += error / total
        for c in range(len(weight)):
            between += weight[c, j] * (centre[c, j] - middle) ** 2
        variance = (inside + between) / total
        varies = variance > (ROUNDING * middle) ** 2
        variance = variance if varies else 1.0
        # One row's worth of the whole spread keeps the variance inside a class above 0.
        found[0, j], found[1, j], found[2, j] = middle, variance, (inside + variance) / (total + 1)
        found[3, j] = varies
    return found


@helper
def _log_peak(df: float) -> float:
    """log Γ((df + 1)/2) - log Γ(df/2) - log √π, by its series where the two would cancel."""
    if df < 1000:
        return math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(math.pi) / 2
    return math.log(df / (2 * math.pi)) / 2 - 1 / (4 * df) + 1 / (24 * df**3)


@entry_point
def fill_predictives(
    weight: np.ndarray,
    centre: np.ndarray,
    scatter: np.ndarray,
    rows: float,
    plug_in: bool,
    parameters: np.ndarray,
) -> int:
    """Write `Numeric.predictive` as `add_predictive_scores` reads it, and return its form."""
    columns, form = population(weight, centre, scatter), _T_OF_ONE_POWER
    for c in range(len(weight)):
        first = _log_peak(rows + weight[c, 0])
        for j in range(weight.shape[1]):
            middle, variance, within = columns[0, j], columns[1, j], columns[2, j]
            seen, worth, gap = weight[c, j], rows * within / variance, centre[c, j] - middle
            kappa, df = worth + seen, rows + seen
            squares = rows * within + scatter[c, j] + worth * (seen / kappa) * gap * gap
            if plug_in:
                width = 2 * (squares / df if seen > 0 else variance)
                peak = -math.log(math.pi) / 2
            else:
                width = squares * (1 + 1 / kappa)
                peak = first if seen == weight[c, 0] else _log_peak(df)
            # One log of a product rounds 1 + z², an error that a huge power would magnify.
            if seen != weight[c, 0] or df >= _HUGE_DF:
                form = _ANY_T
            loc = (
                middle + seen / kappa * gap if worth > seen else centre[c, j] - worth / kappa * gap
            )
            parameters[0, c, j], parameters[3, c, j] = loc, (df + 1) / 2
            parameters[1, c, j] = 1 / math.sqrt(width) if columns[3, j] else 0.0
            parameters[2, c, j] = peak - math.log(width) / 2 if columns[3, j] else 0.0
    return _NORMAL if plug_in else form


@entry_point
def add_predictive_scores(
    x: np.ndarray, parameters: np.ndarray, form: int, scores: np.ndarray
) -> None:
    """Add Σ peak - power · fall(z), z = (x - loc) · rate, over the cells that are not NaN.

    fall is z² for a normal, and log(1 + z²) for a t.
    """
    loc, rate, peak, power = parameters[0], parameters[1], parameters[2], parameters[3]
    rows, size = x.shape
    for i in range(rows):
        for c in range(len(loc)):
            total = 0.0
            for start in range(0, size, _RUN):
                run = range(np.uint64(start), np.uint64(min(start + _RUN, size)))
                product = 1.0
                for j in run:
                    known = x[i, j] == x[i, j]
                    z = (x[i, j] - loc[c, j]) * rate[c, j] if known else 0.0
                    total += peak[c, j] if known else 0.0
                    total -= min(z * z, 1e300) if form == _NORMAL else 0.0
                    product *= 1.0 + z * z
                if form == _T_OF_ONE_POWER and product < 1e300:
                    total -= power[c, 0] * math.log(product)
                elif form != _NORMAL:
                    for j in run:
                        if x[i, j] == x[i, j]:
                            z = (x[i, j] - loc[c, j]) * rate[c, j]
                            total -= power[c, j] * math.log1p(min(z * z, 1e300))
            scores[i, c] += total


@entry_point
def normalise(scores: np.ndarray, log: bool) -> None:
    """Turn each row of log weights into probabilities, or into their logs."""
    for i in range(len(scores)):
        top, total = -np.inf, 0.0
        for c in range(scores.shape[1]):
            top = max(top, scores[i, c])
        for c in range(scores.shape[1]):
            share = math.exp(scores[i, c] - top)
            total += share
            scores[i, c] = scores[i, c] - top if log else share
        total = math.log(total) if log else 1 / total
        for c in range(scores.shape[1]):
            scores[i, c] = scores[i, c] - total if log else scores[i, c] * total
