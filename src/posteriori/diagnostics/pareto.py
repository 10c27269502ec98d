"""Pareto-smoothed importance weights.

Vehtari, Simpson, Gelman, Yao and Gabry (2024), JMLR 25(72); the tail is fitted as in Zhang and
Stephens (2009), Technometrics 51(3).
"""

from math import sqrt
from typing import Any

import numpy as np

from posteriori.diagnostics.chains import as_chains, blocks

_SHORTEST_TAIL, _CACHED = 5, 1 << 17
_FLAT = 1e-9  # log weights this close differ by rounding alone


def pareto_smooth(log_weights: Any, r_eff: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed log weights, normalised to sum to one, and the shape k of their tail.

    `log_weights` is shaped (draw, ...), with chains pooled; each column is treated alone.
    `r_eff` is the draws' ESS over their number. Estimates are reliable for k below
    min(0.7, 1 − 1/log10(draws)). k is never NaN: it is 0 for constant weights, and infinite
    where the draws are too few to tell or the weights are NaN, infinite or all zero.
    """
    if not r_eff > 0:
        raise ValueError(f"r_eff must be positive, not {r_eff}.")
    pooled = as_chains(np.asarray(log_weights)[None])
    size, shape = pooled.shape[1], pooled.shape[2:]
    tail = _tail_length(size, r_eff)
    smoothed = np.empty((pooled[0, 0].size, size))
    k = np.empty(len(smoothed))
    with np.errstate(all="ignore"):
        for where, block in blocks(pooled):
            logs = np.subtract(block[:, 0], block.max(axis=2), out=smoothed[where])
            k[where] = _smooth_tails(logs, tail)
            logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
    return smoothed.T.reshape(size, *shape), np.where(np.isnan(k), np.inf, k).reshape(shape)


@np.errstate(all="ignore")
def left_out(logs: np.ndarray, shares: np.ndarray, r_eff: float) -> np.ndarray:
    """From log likelihoods shaped (row, draw), three figures of each row. Draws may be reordered.

    They are its log density once a share of its weight is left out, the k of that, and its log
    density in the fit. As weight × likelihood is constant, only the tail need be looked at twice.
    """
    size, tail = logs.shape[1], _tail_length(logs.shape[1], r_eff)
    found, plain = np.empty((3, len(logs))), np.zeros(len(logs), bool)
    if tail >= _SHORTEST_TAIL:
        logs = np.require(logs, float, ["C", "W"])
        logs.partition(tail, axis=1)
        logs[:, :tail].sort(axis=1)
        lowest = logs[:, 0]
        largest = np.exp(lowest[:, None] - logs[:, tail::-1])
        smoothed, found[1] = _fitted_tails(largest)
        rest, inverses = _sums_of_weights(logs, tail)
        total = rest + smoothed.sum(axis=1)
        found[0] = lowest + np.log((size - tail + (smoothed / largest[:, 1:]).sum(axis=1)) / total)
        found[2] = lowest + np.log(inverses / size)
        plain = np.isfinite(found).all(axis=0) & (largest[:, 1] < 1 - _FLAT) & (shares == 1)
    if not plain.all():
        logs = logs[~plain].T
        weights, k = pareto_smooth(logs * -shares[~plain], r_eff)
        found[:, ~plain] = log_mean_exp(weights + logs) + np.log(size), k, log_mean_exp(logs)
    return found


def _sums_of_weights(logs: np.ndarray, tail: int) -> np.ndarray:
    """Each row's sum of the weights after its tail, and of all their inverses, in cached parts."""
    step = max(1, _CACHED // logs.shape[1])
    sums, ones = np.empty((2, len(logs))), np.ones(logs.shape[1])
    spare, after = np.empty((step, len(ones))), ones * (np.arange(len(ones)) >= tail)
    for first in range(0, len(logs), step):
        part = logs[first : first + step]
        weights = np.subtract(part[:, :1], part, out=spare[: len(part)])
        sums[0, first : first + step] = np.exp(weights, out=weights).dot(after)
        sums[1, first : first + step] = np.reciprocal(weights, out=weights).dot(ones)
    return sums


def log_mean_exp(logs: np.ndarray) -> np.ndarray:
    """log mean exp along the first axis."""
    peak = np.nan_to_num(logs.max(0), nan=0, posinf=0, neginf=0)
    with np.errstate(divide="ignore"):
        return peak + np.log(np.exp(logs - peak).mean(0))


def _tail_length(size: int, r_eff: float) -> int:
    return int(min(size / 5, 3 * sqrt(size / r_eff)))


def _fitted_tails(largest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows of weights that rise from a cutoff to 1: fitted ones after the cutoff, and k."""
    cutoff, tail = largest[:, :1], largest.shape[1] - 1
    k, scale = _fit(largest[:, 1:] - cutoff)
    # Quantiles of the generalised Pareto distribution: scale ((1 − p)^−k − 1) / k.
    log_survival = np.log1p(-(np.arange(tail) + 0.5) / tail)
    fitted = cutoff + (scale / k)[:, None] * np.expm1(-k[:, None] * log_survival)
    return np.where(np.isfinite(fitted[:, -1:]), np.minimum(fitted, 1), np.nan), k


def _smooth_tails(logs: np.ndarray, tail: int) -> np.ndarray:
    """Replace the largest of each row's log weights, whose maximum is 0, by fitted quantiles."""
    if tail < _SHORTEST_TAIL:
        return np.where(logs.min(axis=1) > -_FLAT, 0, np.inf)
    rows = np.arange(len(logs))[:, None]
    top = np.argpartition(logs, -tail - 1, axis=1)[:, -tail - 1 :]
    top = top[rows, logs[rows, top].argsort(axis=1)]
    largest = logs[rows, top]
    weights = np.exp(largest)
    fitted, k = _fitted_tails(weights)
    flat = largest[:, 1] > -_FLAT
    regular = (fitted[:, -1] > 0) & np.isfinite(largest[:, 0]) & ~flat
    logs[rows[regular], top[regular, 1:]] = np.log(fitted[regular])
    for row in np.flatnonzero(~regular):
        k[row] = (
            0 if flat[row] else _shape_despite_ties(logs[row], weights[row, 1:] - weights[row, 0])
        )
    return k


def _shape_despite_ties(logs: np.ndarray, excess: np.ndarray) -> float:
    """k where much of the tail equals its cutoff, as for discrete or vanishing weights."""
    weights = np.exp(logs)
    if not weights.sum() > sqrt(weights.size):  # a few draws carry the weight
        return np.inf
    above = excess[excess > 0]
    return float(_fit(above[None])[0][0]) if above.size >= _SHORTEST_TAIL else 0.0


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape and scale of a generalised Pareto distribution for each sorted row."""
    size = excess.shape[1]
    points = 30 + int(sqrt(size))
    quartile = excess[:, int(size / 4 + 0.5) - 1, None]
    b = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = _mean_logs(b, excess)
    # At b = 0 the distribution is exponential, with -b / k = 1 / mean.
    rates = np.where(b == 0, size / excess.sum(axis=1, keepdims=True), -b / shapes)
    profile = size * (np.log(rates) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    mean_b = np.vecdot(b, weights) / weights.sum(axis=1)
    k = np.log1p(-mean_b[:, None] * excess).sum(axis=1) / size
    # A weak prior, worth ten draws, pulls k towards 0.5.
    return (size * k + 5) / (size + 10), -k / mean_b


def _mean_logs(b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The mean of log(1 − b x) over each row of x, for each b of that row.

    Sixteen factors share a logarithm, and a matrix product gives them in pairs.
    """
    rows, size = x.shape
    half = -(-size // 16) * 8
    padded, pairs = np.zeros((rows, 2 * half)), np.ones((rows, half, 3))
    np.divide(x, x[:, -1:], out=padded[:, :size])
    first, second, scaled = padded[:, :half], padded[:, half:], -b * x[:, -1:]
    pairs[..., 1], pairs[..., 2] = first + second, first * second
    products = pairs @ np.stack([np.ones_like(b), scaled, scaled**2], axis=1)
    found = np.ones(half // 8) @ np.log(products.reshape(rows, 8, -1, b.shape[1]).prod(1)) / size
    row, column = np.nonzero(~((np.abs(found) > 1e-4) & (found < np.inf)))  # digits were lost
    found[row, column] = np.log1p(-b[row, column, None] * x[row]).sum(axis=1) / size
    return found
