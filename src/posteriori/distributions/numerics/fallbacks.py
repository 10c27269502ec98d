"""Quantiles, moments and modes by search and summation, for families without a formula."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.interface import Family
from posteriori.distributions.numerics.interpolation import interpolated
from posteriori.errors import ModelError
from posteriori.graph import Operand, Tensor, is_symbolic
from posteriori.graph.special import as_operand, expit, logsumexp

# The most terms of one sum over whole numbers.
MOST_TERMS = 10_000_000
_BLOCK_NUMBERS = 1 << 20
_SIGN_FREE = np.int64(2**63 - 1)
# In nats. A count's tail may miss its target by this, so that quantile(cdf(k)) is k after rounding.
_ROUNDING = 1e-12
# The probability that a sum over counts leaves out at each end
_NEGLIGIBLE_TAIL = 1e-15
# Grids of the search for a maximum, and their points. Each is an eighth as wide as the last.
_ZOOMS = 12
_ZOOM_POINTS = 17


class NoFormula(ModelError):
    """A moment is found by search, and so only for parameters that are numbers."""


def log1mexp(x: Operand) -> Tensor:
    """log(1 - exp(x)) for x ≤ 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(-np.expm1(x if is_symbolic(x) else np.minimum(x, 0.0)))


def _leading(values: np.ndarray, ndim: int) -> np.ndarray:
    return values.reshape(values.shape + (1,) * ndim)


def _blocks(count: float, shape: tuple[int, ...]) -> list[np.ndarray]:
    """The numbers below `count`, in blocks along a new first axis that bound the memory."""
    if not count <= MOST_TERMS:
        raise ModelError(f"This needs a sum of over {MOST_TERMS:,} terms. Use draws instead.")
    step = max(1, _BLOCK_NUMBERS // max(int(np.prod(shape)), 1))
    steps = np.arange(max(count, 1.0))
    return [_leading(steps[at : at + step], len(shape)) for at in range(0, len(steps), step)]


def summed_log_cdf(d: Family, x: Operand, upper: bool = False) -> Tensor:
    """log P(X ≤ x), or log P(X > x), as a sum over the whole numbers of the support."""
    x, low, high = as_operand(x), d.support.low, d.support.high
    last = high if upper or is_symbolic(x) else np.minimum(x, high)
    if is_symbolic([low, last]) or (is_symbolic(x) and np.isinf(last).any()):
        raise ModelError(f"The tails of {d!r} are summed, so their ends must be known numbers.")
    shape = np.broadcast_shapes(x.shape, d.batch_shape)
    first = np.min(low)
    total: Operand = np.float64(-np.inf)
    count = np.max(last, initial=first, where=np.isfinite(last)) - first + 1
    with np.errstate(all="ignore"):
        for block in _blocks(count, shape):
            k = first + block
            terms = np.where(k > x if upper else k <= x, d.log_density(k), -np.inf)
            total = np.logaddexp(total, logsumexp(terms, axis=0))
    return np.where(x < low if upper else x >= high, 0.0, total)[()]


def _rank(x: FloatArray) -> np.ndarray:
    """Floats as integers in the same order; applied to those integers, the floats' bits."""
    bits = np.array(x).view(np.int64)
    return np.where(bits < 0, bits ^ _SIGN_FREE, bits)


def invert(d: Family, log_below: FloatArray, log_above: FloatArray) -> FloatArray:
    """The least x that has that much probability at or below it, and at most that much above."""
    if d.event_shape or not d.proper:
        raise d._lacks("quantile")
    shape = np.broadcast_shapes(np.shape(log_below), d.batch_shape)
    log_below, log_above = np.broadcast_to(log_below, shape), np.broadcast_to(log_above, shape)
    result = np.empty(shape)
    # The smaller tail has all its digits.
    for upper, here in enumerate([log_below <= log_above, ~(log_below <= log_above)]):
        if here.any():
            target = (log_above if upper else log_below)[here]
            result[here] = _search(d.select(np.asarray(here)), target, bool(upper))
    return result[()]


def _search(d: Family, target: np.ndarray, upper: bool) -> np.ndarray:
    slack = _ROUNDING if d.support.discrete else 0.0

    def reached(x: np.ndarray) -> np.ndarray:
        gap = target + slack - d.log_sf(x) if upper else d.log_cdf(x) - target + slack
        return ~np.less(gap, 0)  # NaN ends the search

    low, high = (np.broadcast_to(b, target.shape) for b in (d.support.low, d.support.high))
    at_end, target = target == -np.inf, np.where(target == -np.inf, -1.0, target)
    with np.errstate(all="ignore"):
        found = (_search_integers if d.support.discrete else _search_floats)(reached, low, high)
    found = np.where(np.isnan(target + d.log_cdf(found)), np.nan, found)
    return np.where(at_end, high if upper else low, found)


def _search_floats(
    reached: Callable[..., np.ndarray], low: FloatArray, high: FloatArray
) -> np.ndarray:
    """Halve the count of floats between the ends, which takes 64 steps at any scale."""
    short, enough = _rank(low), _rank(high)
    for _ in range(64):
        middle = (short >> 1) + (enough >> 1) + ((short | enough) & 1)
        there = reached(_rank(middle).view(float))
        short, enough = np.where(there, short, middle), np.where(there, middle, enough)
    return _rank(enough).view(float)


def _search_integers(
    reached: Callable[..., np.ndarray], low: FloatArray, high: FloatArray
) -> np.ndarray:
    """Double the step until the target is passed, then halve it."""
    short = np.maximum(low, -(2.0**53)) - 1
    enough = short + 1
    while (moving := ~reached(enough) & (enough < high)).any():
        further = np.minimum(enough + 2 * np.maximum(enough - short, 1), high)
        short, enough = np.where(moving, enough, short), np.where(moving, further, enough)
    while True:
        middle = np.floor(short / 2 + enough / 2)
        if not (open_ := (short < middle) & (middle < enough)).any():
            return enough
        there = reached(middle)
        short = np.where(open_ & ~there, middle, short)
        enough = np.where(open_ & there, middle, enough)


def _whole_numbers(d: Family) -> list[np.ndarray]:
    """Blocks of the whole numbers that hold nearly all of the probability."""
    first, last = d.support.low, d.support.high
    if d.support.values is None:
        first, last = d.quantile(_NEGLIGIBLE_TAIL), d.quantile(1 - _NEGLIGIBLE_TAIL)
    return [first + block for block in _blocks(np.max(last - first) + 1, d.batch_shape)]


def probability_rule() -> tuple[np.ndarray, np.ndarray]:
    """Points and weights of the tanh-sinh rule on (0, 1), which copes with singular ends."""
    t = np.arange(-48, 49) / 16
    odds = np.pi * np.sinh(t)
    weights = np.cosh(t) * expit(odds) * expit(-odds)
    return expit(odds), weights / weights.sum()


def expectation(d: Family, function: Callable[[FloatArray], Tensor]) -> Tensor:
    """The mean of a function of a scalar distribution; infinite if a tail is too heavy."""
    if d.support.discrete and not d.event_shape:
        blocks = ((np.exp(d.log_density(k)) * function(k)).sum(0) for k in _whole_numbers(d))
        return reduce(np.add, blocks)
    q, weights = (_leading(column, len(d.batch_shape)) for column in probability_rule())
    values = function(d.quantile(q))
    # Terms that have not died out at probabilities of 1e-13 belong to an integral that diverges.
    # They are measured from the middle, since a tail may pass through 0 just there.
    with np.errstate(invalid="ignore"):
        ends, inner = (weights[k] * (values[k] - values[len(q) // 2]) for k in ([0, -1], [1, -2]))
        diverging = (np.abs(ends) >= np.abs(inner)) & (ends != 0)
        return (weights * values).sum(0) + np.where(diverging, ends * np.inf, 0.0).sum(0)


def moment(d: Family, statistic: Callable[[Family], Tensor]) -> Tensor:
    """The `mean` or the `variance` of each member of a batch."""
    if is_symbolic(d.leaves()):
        raise NoFormula(f"The moments of {d!r} have no formula that unknowns can enter.")
    return interpolated(d, statistic)


def mean(d: Family) -> Tensor:
    """The mean of a scalar distribution."""
    return expectation(d, lambda x: x)


def variance(d: Family) -> Tensor:
    """The variance of a scalar distribution."""
    mean = d.mean
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(mean), np.inf, expectation(d, lambda x: (x - mean) ** 2))


def _best(points: np.ndarray, scores: Tensor, offset: int = 0) -> np.ndarray:
    """The point with the highest score along the first axis, or its neighbour."""
    best = np.argmax(np.where(np.isnan(scores), -np.inf, scores), axis=0)[None]
    points = np.broadcast_to(points, scores.shape)
    return np.take_along_axis(points, np.clip(best + offset, 0, len(scores) - 1), 0)[0]


def _zoom(score: Callable[[FloatArray], Tensor], points: np.ndarray) -> np.ndarray:
    """Where a function is highest, by ever finer grids around the best of the sorted points."""
    for _ in range(_ZOOMS):
        scores = score(points)
        points = np.linspace(_best(points, scores, -1), _best(points, scores, 1), _ZOOM_POINTS)
    return _best(points, score(points))


def mode(d: Family) -> FloatArray:
    """The most probable value of a scalar distribution."""
    if d.support.discrete and not d.event_shape:
        peaks = np.array([_best(k, d.log_density(k)) for k in _whole_numbers(d)])
        return _best(peaks, d.log_density(peaks))
    points = d.quantile(_leading(np.linspace(0, 1, 257), len(d.batch_shape)))
    nearly = d.quantile(_leading(np.array([1e-12, 1 - 1e-12]), len(d.batch_shape)))
    points[[0, -1]] = np.where(np.isinf(points[[0, -1]]), nearly, points[[0, -1]])
    return _zoom(d.log_density, points)


def shortest_start(d: Family, level: float) -> FloatArray:
    """The probability that lies below the shortest interval of that level."""

    def shortness(below: FloatArray) -> FloatArray:
        return d.quantile(below) - d.quantile(np.minimum(below + level, 1))

    return _zoom(shortness, _leading(np.linspace(0, 1 - level, 65), len(d.batch_shape)))
