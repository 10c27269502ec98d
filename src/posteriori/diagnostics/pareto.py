"""Pareto-smoothed importance weights.

Vehtari, Simpson, Gelman, Yao and Gabry (2024), JMLR 25(72); the tail is fitted as in Zhang and
Stephens (2009), Technometrics 51(3).
"""

from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posteriori.codegen import vector_math
from posteriori.codegen.ir import Function, Value, lane_numbers, select
from posteriori.diagnostics.chains import as_chains, blocks
from posteriori.diagnostics.loops import LANES, elementwise, lanes_for, run, sum_of_lanes

_SHORTEST_TAIL = 5  # draws; fewer cannot be fitted
_FACTORS = 16  # that are multiplied before one logarithm is taken
_FEWEST_LOGS = 30_000  # for which a compiled loop is worth loading
_FLAT = 1e-9  # log weights this close differ by rounding alone


def pareto_smooth(log_weights: ArrayLike, r_eff: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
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
            logs -= np.log(elementwise("exp", logs).sum(axis=1, keepdims=True))
    return smoothed.T.reshape(size, *shape), np.where(np.isnan(k), np.inf, k).reshape(shape)


@np.errstate(all="ignore")
def left_out(logs: np.ndarray, shares: np.ndarray, r_eff: float) -> np.ndarray:
    """From log likelihoods shaped (row, draw), three figures of each row. Draws may be reordered.

    They are its log density once a share of its weight is left out, the k of that, and its log
    density in the fit. As weight × likelihood is constant, only the tail need be looked at twice.
    """
    size, tail = logs.shape[1], _tail_length(logs.shape[1], r_eff)
    found, plain = np.empty((3, len(logs))), np.zeros(len(logs), bool)
    if tail >= _SHORTEST_TAIL and len(logs):
        logs = np.require(logs, float, ["C", "W"])
        logs.partition(tail, axis=1)
        logs[:, :tail].sort(axis=1)
        lowest = logs[:, 0]
        largest = elementwise("exp", lowest[:, None] - logs[:, tail::-1])
        smoothed, found[1] = _fitted_tails(largest)
        rest, inverses = np.empty((2, len(logs)))
        run(_sums_of_weights, (lanes_for(size),), logs, len(logs), size, tail, rest, inverses)
        total = rest + smoothed.sum(axis=1)
        found[0] = lowest + np.log((size - tail + (smoothed / largest[:, 1:]).sum(axis=1)) / total)
        found[2] = lowest + np.log(inverses / size)
        plain = np.isfinite(found).all(axis=0) & (largest[:, 1] < 1 - _FLAT) & (shares == 1)
    if not plain.all():
        logs = logs[~plain].T
        weights, k = pareto_smooth(logs * -shares[~plain], r_eff)
        found[:, ~plain] = log_mean_exp(weights + logs) + np.log(size), k, log_mean_exp(logs)
    return found


def _sums_of_weights(function: Function, lanes: int, *parameters: Value) -> None:
    """Each row's sum of the weights after its tail, and of the inverses of all its weights."""
    logs, rows, size, tail, *sums = parameters
    with function.loop(rows) as row:
        first = logs.offset(row.counter * size)
        with function.loop(size, lanes, row) as draw:
            above = first.offset(draw.counter).load(width=lanes) - first.load()
            weight = vector_math.exp_of_negative(above)
            place = draw.counter + lane_numbers(function, lanes) if lanes > 1 else draw.counter
            totals = []
            for term in select(place < tail, 0.0, weight), 1.0 / weight:
                total = draw.carry(function.literal(0, width=lanes))
                totals.append(draw.next.setdefault(total, total + term))
        for total, out in zip(totals, sums, strict=True):
            row.block.store(sum_of_lanes(total, row), out.offset(row.counter))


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
    fitted = cutoff + (scale / k)[:, None] * elementwise("expm1", -k[:, None] * log_survival)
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
    profile = size * (elementwise("log", rates) - shapes - 1)
    weights = elementwise("exp", profile - profile.max(axis=1, keepdims=True))
    mean_b = np.vecdot(b, weights) / weights.sum(axis=1)
    k = elementwise("log1p", -mean_b[:, None] * excess).sum(axis=1) / size
    # A weak prior, worth ten draws, moves k towards 0.5.
    return (size * k + 5) / (size + 10), -k / mean_b


def _mean_logs(b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The mean of log(1 − b x) over each row of x, for each b of that row."""
    (rows, size), points = x.shape, b.shape[1]
    if b.size * size < _FEWEST_LOGS:
        return np.log1p(-b[:, :, None] * x[:, None]).mean(axis=2)
    wide_b, wide_x = _padded(b, LANES), _padded(x, _FACTORS)
    run(_sums_of_logs, (), wide_b, wide_x, rows, wide_b.shape[1], wide_x.shape[1])
    found = wide_b[:, :points] / size
    row, column = np.nonzero(~((np.abs(found) > 1e-4) & (found < np.inf)))  # digits were lost
    found[row, column] = np.log1p(-b[row, column, None] * x[row]).sum(axis=1) / size
    return found


def _padded(rows: np.ndarray, multiple: int) -> np.ndarray:
    wide = np.zeros((len(rows), rows.shape[1] + -rows.shape[1] % multiple))
    wide[:, : rows.shape[1]] = rows
    return wide


def _sums_of_logs(
    function: Function, b: Value, x: Value, rows: Value, points: Value, size: Value
) -> None:
    """Replace each b by Σ log(1 − b x). Sixteen factors share a logarithm."""
    with function.loop(rows) as row, function.loop(points, LANES, row) as point:
        place = b.offset(row.counter * points + point.counter)
        with function.loop(size, _FACTORS, point) as step:
            at = (row.counter * size + step.counter + k for k in range(_FACTORS))
            factors = [1.0 - place.load(width=LANES) * x.offset(index).load() for index in at]
            product: Any = prod(prod(factors[k::4]) for k in range(4))
            total = step.carry(function.literal(0, width=LANES))
            step.next[total] = total + vector_math.log(product)
        point.block.store(step.next[total], place)
