"""Pareto-smoothed importance weights.

Vehtari, Simpson, Gelman, Yao and Gabry (2024), JMLR 25(72); the tail is fitted as in Zhang and
Stephens (2009), Technometrics 51(3).
"""

from math import sqrt
from typing import Any

import numpy as np

from posteriori.diagnostics.chains import as_chains, blocks

_SHORTEST_TAIL = 5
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
    tail = int(min(size / 5, 3 * sqrt(size / r_eff)))
    smoothed = np.empty((pooled[0, 0].size, size))
    k = np.empty(len(smoothed))
    with np.errstate(all="ignore"):
        for where, block in blocks(pooled):
            logs = np.subtract(block[:, 0], block.max(axis=2), out=smoothed[where])
            k[where] = _smooth_tails(logs, tail)
            logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
    return smoothed.T.reshape(size, *shape), np.where(np.isnan(k), np.inf, k).reshape(shape)


def _smooth_tails(logs: np.ndarray, tail: int) -> np.ndarray:
    """Replace the largest of each row's log weights, whose maximum is 0, by fitted quantiles."""
    if tail < _SHORTEST_TAIL:
        return np.where(logs.min(axis=1) > -_FLAT, 0, np.inf)
    rows = np.arange(len(logs))[:, None]
    top = np.argpartition(logs, -tail - 1, axis=1)[:, -tail - 1 :]
    top = top[rows, logs[rows, top].argsort(axis=1)]
    largest = logs[rows, top]
    weights = np.exp(largest)
    cutoff = weights[:, :1]
    excess = weights[:, 1:] - cutoff
    k, scale = _fit(excess)

    # Quantiles of the generalised Pareto distribution: scale ((1 − p)^−k − 1) / k.
    log_survival = np.log1p(-(np.arange(tail) + 0.5) / tail)
    fitted = np.log(cutoff + (scale / k)[:, None] * np.expm1(-k[:, None] * log_survival))
    flat = largest[:, 1] > -_FLAT
    regular = np.isfinite(fitted[:, -1]) & np.isfinite(largest[:, 0]) & ~flat
    logs[rows[regular], top[regular, 1:]] = np.minimum(fitted[regular], 0)
    for row in np.flatnonzero(~regular):
        k[row] = 0 if flat[row] else _shape_despite_ties(logs[row], excess[row])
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
    terms = -b[:, :, None] * excess[:, None, :]
    shapes = np.log1p(terms, out=terms).sum(axis=2) / size
    # At b = 0 the distribution is exponential, with -b / k = 1 / mean.
    rates = np.where(b == 0, size / excess.sum(axis=1, keepdims=True), -b / shapes)
    profile = size * (np.log(rates) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    mean_b = np.vecdot(b, weights) / weights.sum(axis=1)
    k = np.log1p(-mean_b[:, None] * excess).sum(axis=1) / size
    # A weak prior, worth ten draws, pulls k towards 0.5.
    return (size * k + 5) / (size + 10), -k / mean_b
