"""The compiled Gibbs moves for bounded and sparse x.

A chain's state is one vector [x, residual, R x], and a direction is the change in all three. Along
any line the posterior is a truncated normal, so each move is an exact draw and needs no step size.
`ends` holds where the three parts end.
"""

import math

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.methods.compiled import entry_point, helper

Ends = tuple[int, int, int]
Weights = tuple[float, float]  # the noise sd and the prior's sd, each to the power −2
Sparsity = tuple[FloatArray, IntArray, FloatArray]  # log odds, rivals, and room for directions
Dirichlet = tuple[FloatArray, FloatArray]  # concentrations up to 1, and room for directions

# What the conditional density of a scale needs, for each problem's noise and then its prior's sd:
# the mean and sd of the log under the prior, how many normal values have that scale, and the part
# of their sum of squares that x cannot change
CENTRE, SPREAD, COUNT, REST = range(4)
_WINDOW = 8.0  # of the log of a scale
# A share counts as small below a threshold that is drawn anew for each sweep, evenly in the logs
# from the even share down by this much.
_THRESHOLD_RANGE = 4.0
_MOST_TOGETHER = 48  # elements of a sparse x that move as one block


@helper
def _truncated_normal(
    rng: np.random.Generator, slope: float, precision: float, low: float, high: float
) -> float:
    """A draw from exp(slope·t − precision·t²/2) between the bounds. NaN ends every loop."""
    precision += 1e-300
    root, width, peak = math.sqrt(precision), high - low, slope / precision
    inside = low <= peak <= high
    mode = peak if inside else low if peak < low else high
    fall = 0.0 if inside else abs(slope - precision * mode)
    if width * (root + fall) < 2:
        while True:
            t = low + width * rng.random()
            gap = abs(t - mode)
            if not rng.standard_exponential() < gap * (fall + precision * gap / 2):
                return t
    while inside:
        t = peak + rng.standard_normal() / root
        if not (t < low or t > high):
            return t
    # Robert (1995): the best exponential proposal for a tail.
    reach = 2 / (fall + math.sqrt(fall * fall + 4 * precision))
    while True:
        gap = reach * rng.standard_exponential()
        if not (gap > width or rng.standard_exponential() < precision * (gap - reach) ** 2 / 2):
            return low + gap if peak < low else high - gap


@helper
def _dot(a: FloatArray, b: FloatArray, start: int, stop: int) -> float:
    total = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):  # unsigned indices vectorise
        total += a[i] * b[i]
    return total


@helper
def _inner(a: FloatArray, b: FloatArray, ends: Ends, weights: Weights) -> float:
    """The product under the posterior's precision."""
    return weights[0] * _dot(a, b, ends[0], ends[1]) + weights[1] * _dot(a, b, ends[1], ends[2])


@helper
def _add(state: FloatArray, t: float, direction: FloatArray) -> None:
    for i in range(len(state)):
        state[i] += t * direction[i]


@helper
def _room(
    state: FloatArray, direction: FloatArray, ends: Ends, bounded: bool
) -> tuple[float, float]:
    """How far back and forth the state may move."""
    low, high = -math.inf, math.inf
    for i in range(ends[0] if bounded else 0):
        if direction[i] > 0:
            low = max(low, -max(state[i], 0.0) / direction[i])
        elif direction[i] < 0:
            high = min(high, -max(state[i], 0.0) / direction[i])
    return low, high


@helper
def _slide(
    rng: np.random.Generator,
    state: FloatArray,
    direction: FloatArray,
    ends: Ends,
    weights: Weights,
    bounded: bool,
) -> None:
    low, high = _room(state, direction, ends, bounded)
    slope = -_inner(state, direction, ends, weights)
    precision = _inner(direction, direction, ends, weights)
    _add(state, _truncated_normal(rng, slope, precision, low, high), direction)


@helper
def _scale_density(u: float, terms: FloatArray, count: float, squares: float) -> float:
    """Of the log u of a scale, given `count` normal values with that sum of `squares`."""
    prior = (u - terms[CENTRE]) / terms[SPREAD]
    return -count * u - (squares * math.exp(-2 * u) + prior * prior) / 2


@helper
def _next_scale(
    rng: np.random.Generator, scale: float, terms: FloatArray, count: float, squares: float
) -> float:
    """A slice move. The density has one peak, so the bracket holds the whole slice."""
    start = math.log(scale)
    level = _scale_density(start, terms, count, squares) - rng.standard_exponential()
    down = up = 3 / math.sqrt(2 * count + 1 / terms[SPREAD] ** 2)
    while _scale_density(start - down, terms, count, squares) > level:
        down *= 2
    while _scale_density(start + up, terms, count, squares) > level:
        up *= 2
    # From a poor start the slice reaches absurd scales, so a randomly placed window cuts it.
    edge = start - _WINDOW * rng.random()
    low, high = max(start - down, edge), min(start + up, edge + _WINDOW)
    while high - low > 1e-12:
        u = low + (high - low) * rng.random()
        if _scale_density(u, terms, count, squares) > level:
            return math.exp(u)
        low, high = (u, high) if u < start else (low, u)
    return scale


@helper
def _log_beyond(z: float) -> float:
    """log P(|normal| > z) + z²/2, continued below 0; Mills' ratio where erfc would underflow."""
    if z > 30:
        return math.log(math.sqrt(2 / math.pi) / (z + 1 / z))
    return math.log(math.erfc(z / math.sqrt(2))) + z * z / 2


@helper
def _log_gain(slope: float, precision: float, held: float, bounded: bool, high: float) -> float:
    """The log Bayes factor for an element that is 0 leaving 0, if its prior precision is `held`."""
    z, narrowing = slope / math.sqrt(precision), math.log(held / precision) / 2
    if not bounded:
        return narrowing + z * z / 2
    if high == math.inf:
        return narrowing + _log_beyond(-z)
    width = high * math.sqrt(precision)
    rise = width * (z - width / 2)  # of the log density, from 0 to `high`
    if rise > 0:  # measure from the likelier end
        narrowing, z, rise = narrowing + rise, width - z, -rise
    whole = _log_beyond(-z)
    return narrowing + whole + math.log(-math.expm1(_log_beyond(width - z) + rise - whole))


@helper
def _gain_alone(
    state: FloatArray, units: FloatArray, i: int, ends: Ends, weights: Weights, bounded: bool
) -> float:
    """`_log_gain` for a move of element i alone. R is diagonal."""
    unit = units[i]
    held = weights[1] * unit[ends[1] + i] ** 2
    precision = weights[0] * _dot(unit, unit, ends[0], ends[1]) + held
    slope = -weights[0] * _dot(state, unit, ends[0], ends[1])
    return _log_gain(slope, precision, held, bounded, math.inf)


@helper
def _chance(rng: np.random.Generator, log_odds: float) -> bool:
    return rng.random() * (1 + math.exp(-log_odds)) < 1


@helper
def _append(
    block: FloatArray, filled: int, unit: FloatArray, ends: Ends, weights: Weights
) -> FloatArray:
    """Gram-Schmidt: the unit's direction, as the elements already in the block make way for it."""
    new = block[filled]
    for k in range(len(new)):
        new[k] = unit[k]
    for k in range(filled):
        old = block[k]
        squares = _inner(old, old, ends, weights)
        if squares > 0:  # or else nothing measures that direction
            _add(new, -_inner(new, old, ends, weights) / squares, old)
    return new


@helper
def _sparse_sweep(
    rng: np.random.Generator,
    state: FloatArray,
    units: FloatArray,
    ends: Ends,
    weights: Weights,
    bounded: bool,
    sparsity: Sparsity,
) -> int:
    """Switch each element on or off, let it hand over to a rival, and move those that are on."""
    log_odds, rivals, block = sparsity
    size, active = ends[0], 0
    for i in range(size):
        active += state[i] != 0
    for i in range(size):
        # Rivals that are on make way, or a look-alike of theirs could seldom come or go.
        filled = 0
        for j in rivals[i]:
            if state[j] != 0 and j != i:
                _append(block, filled, units[j], ends, weights)
                filled += 1
        direction = _append(block, filled, units[i], ends, weights) if filled else units[i]
        value, may_leave = state[i], True
        for j in rivals[i]:
            may_leave &= not (bounded and state[j] < value * direction[j])
        if may_leave:
            if value != 0:
                active -= 1
                _add(state, -value, direction)
            if filled:
                gain = _log_gain(
                    -_inner(state, direction, ends, weights),
                    _inner(direction, direction, ends, weights),
                    weights[1] * direction[ends[1] + i] ** 2,
                    bounded,
                    _room(state, direction, ends, bounded)[1],
                )
            else:
                gain = _gain_alone(state, units, i, ends, weights, bounded)
            if _chance(rng, log_odds[active] + gain):
                active += 1
                _slide(rng, state, direction, ends, weights, bounded)
        j = rivals[i, int(rng.random() * rivals.shape[1])]
        if (state[i] != 0) != (state[j] != 0):
            owner = i if state[i] != 0 else j
            _add(state, -state[owner], units[owner])
            odds = _gain_alone(state, units, i, ends, weights, bounded)
            odds -= _gain_alone(state, units, j, ends, weights, bounded)
            _slide(rng, state, units[i if _chance(rng, odds) else j], ends, weights, bounded)
    filled = 0
    for i in range(size):
        if state[i] != 0:
            direction = _append(block, filled, units[i], ends, weights)
            _slide(rng, state, direction, ends, weights, bounded)
            filled = (filled + 1) % len(block)
    return active


@helper
def _room_above(
    state: FloatArray, direction: FloatArray, size: int, floor: float, skip: int
) -> tuple[float, float]:
    """How far the state may move while the shares that change, but for one, stay above a floor."""
    low, high = -math.inf, math.inf
    for i in range(size):
        if i != skip and direction[i] > 0:
            low = max(low, (floor - state[i]) / direction[i])
        elif i != skip and direction[i] < 0:
            high = min(high, (floor - state[i]) / direction[i])
    return low, high


@helper
def _log_dirichlet_gain(
    state: FloatArray, t: float, direction: FloatArray, powers: FloatArray, skip: int
) -> float:
    """The change in the log prior of all shares but one."""
    gain = 0.0
    for i in range(len(powers)):
        if i != skip and direction[i] != 0:
            gain += (powers[i] - 1) * math.log(1 + t * direction[i] / state[i])
    return gain


@helper
def _dirichlet_sweep(
    rng: np.random.Generator,
    state: FloatArray,
    units: FloatArray,
    ends: Ends,
    weights: Weights,
    dirichlet: Dirichlet,
) -> None:
    """Metropolis moves for shares whose prior has a spike at 0.

    Shares above a threshold move along whitened lines, proposed as if their prior were flat. One
    below it is proposed from the spike itself, while those above make way. No move crosses the
    threshold, so each leaves the posterior as it is; shares cross it between sweeps.
    """
    powers, block = dirichlet
    size, anchor, filled = ends[0], -1, 0
    threshold = math.exp(-_THRESHOLD_RANGE * rng.random()) / size
    exchange = block[size]
    for large in (True, False):
        for i in range(size):
            if (state[i] >= threshold) != large:
                continue
            if anchor < 0:  # the first large share makes up the sum
                anchor = i
                continue
            for k in range(len(exchange)):
                exchange[k] = units[i, k] - units[anchor, k]
            direction = _append(block, filled, exchange, ends, weights)
            filled += large
            skip = -1 if large else i
            low, high = _room_above(state, direction, size, threshold, skip)
            slope = -_inner(state, direction, ends, weights)
            precision = _inner(direction, direction, ends, weights)
            if large:
                share, gain = 0.0, 0.0
                t = _truncated_normal(rng, slope, precision, low, high)
            else:
                share = threshold * rng.random() ** (1 / powers[i])
                t = share - state[i]
                gain = t * (slope - precision * t / 2)
            limit = -rng.standard_exponential()
            if (
                low <= t <= high
                and gain + _log_dirichlet_gain(state, t, direction, powers, skip) > limit
            ):
                _add(state, t, direction)
                if not large:
                    state[i] = share  # the sum would round a tiny share away


def sparse_workspace(length: int) -> np.ndarray:
    """Room for the directions of one chain."""
    return np.empty((_MOST_TOGETHER, length))


@entry_point
def run_chain(
    rng: np.random.Generator,
    states: FloatArray,
    scales: FloatArray,
    directions: FloatArray,
    ends: Ends,
    terms: FloatArray,
    least_noise: FloatArray,
    bounded: bool,
    sparsity: Sparsity | None,
    dirichlet: Dirichlet | None,
    thin: int,
    out: FloatArray,
    chain: int,
    stop: IntArray,
) -> None:
    """Continue one chain of each problem, and fill `out`, shaped (problem, scalar, chain, draw).

    The scalars are x and then the learned scales. `sparsity` and `dirichlet` are None unless the
    prior is of that kind.
    """
    size = ends[0]
    for p in range(len(states)):
        state, scale, own = states[p], scales[p], directions[p]
        for draw in range(out.shape[3]):
            for _ in range(thin):
                if stop[0]:
                    return
                weights = (1 / max(scale[0], least_noise[p]) ** 2, 1 / scale[1] ** 2)
                active = 0
                if dirichlet is not None:
                    _dirichlet_sweep(rng, state, own, ends, weights, dirichlet)
                elif sparsity is None:
                    for k in range(len(own)):
                        _slide(rng, state, own[k], ends, weights, bounded)
                else:
                    active = _sparse_sweep(rng, state, own, ends, weights, bounded, sparsity)
                for k in range(2):
                    if terms[p, k, SPREAD] > 0:
                        squares = terms[p, k, REST] + _dot(state, state, ends[k], ends[k + 1])
                        count = terms[p, k, COUNT] + k * active
                        scale[k] = _next_scale(rng, scale[k], terms[p, k], count, squares)
            for i in range(size):
                out[p, i, chain, draw] = max(state[i], 0.0) if bounded else state[i]
            column = size
            for k in range(2):
                if terms[p, k, SPREAD] > 0:
                    out[p, column, chain, draw] = scale[k]
                    column += 1
