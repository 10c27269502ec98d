"""NUTS transitions (Hoffman and Gelman 2014), with multinomial sampling (Betancourt 2017).

A step whose energy error is large is done again in 2, 4, ... parts, as in WALNUTS (Bou-Rabee,
Carpenter, Kleppe and Liu 2025). A chain then passes through a narrow region without a small step
everywhere. This is reversible as long as the way back needs the same number of parts, so the
trajectory ends where it does not.

Where a Gaussian fits closely, most draws can be made by jumps: Metropolis proposals from that
Gaussian, which cost one gradient each. The trajectories between them look after the tails.

A flight is a Hamiltonian move of a random length that keeps its last point. It follows the Gaussian
exactly, and is kicked only by the target's difference from it (Shahbaba, Lan, Johnson and Neal
2014), so its steps can be long. Flights make most draws where they are mostly accepted, and
elsewhere go before a cheap trajectory.

All vectors are rows of one array, `rows`, since views of an array cost more here than the sums.
"""

import math
from typing import Any

import numpy as np

from posteriori.methods.compiled import call_target, entry_point, helper
from posteriori.methods.sampler import DIVERGENT, UNDEFINED

DEEPEST = 12
_TOLERATED_ERROR = 2.0
_MOST_PARTS = 64
_DIVERGENT_ERROR = 1000.0

# A state is five rows: position, momentum, gradient, velocity M p, and M times the gradient.
_X, _P, _G, _V, _W = range(5)
_STATE = 5
_TRIAL = 3 * _STATE  # after the states at both ends of the trajectory and a spare one
# The rest are pairs of rows: a position, with its gradient or its momentum.
_CHOSEN = _TRIAL + _STATE
_CANDIDATE = _CHOSEN + 2
_JOINT = _CANDIDATE + 2
_FIRST = _JOINT + 2
_LAST = _FIRST + 2 * (DEEPEST + 1)
BEFORE_TROUBLE = _LAST + 2 * (DEEPEST + 1)  # one row: the last position that led to trouble
ROWS = BEFORE_TROUBLE + 1

STATISTICS = ("log_density", "energy", "acceptance", "step", "gradients", "depth", "divergence")
STEP, GAIN_COUNT, ACCEPTANCE, JUMPS = range(4)  # entries of `tuning`
# More entries: the flights before each trajectory, whether they make draws alone, and their shape
FLIGHTS, FLIGHTS_ALONE, FLIGHT_STEP, FLIGHT_TIME = range(4, 8)
DRAWS_PER_TRAJECTORY, DRAWS_PER_TRAJECTORY_IN_FLIGHT = 10, 5  # with jumps, or flights, between
STOP, DONE = range(2)  # entries of `signals`


@helper
def _copy(rows: np.ndarray, source: int, target: int) -> None:
    for i in range(rows.shape[1]):
        rows[target, i] = rows[source, i]


@helper
def _multiply(matrix: np.ndarray, rank: int, rows: np.ndarray, source: int, target: int) -> None:
    """`matrix` holds a diagonal and `rank` rows A; then rows B for D + A'B, or none for D + A'."""
    size = rows.shape[1]
    for i in range(size):
        rows[target, i] = matrix[0, i] * rows[source, i]
    for k in range(rank):
        weight = rows[source, k]
        if len(matrix) > 1 + rank:
            weight = 0.0
            for i in range(size):
                weight += matrix[1 + rank + k, i] * rows[source, i]
        for i in range(size):
            rows[target, i] += matrix[1 + k, i] * weight


@helper
def _start_at(rows: np.ndarray, pair: int, state: int, metric: np.ndarray, rank: int) -> None:
    """Give a state the position and the gradient of a pair."""
    _copy(rows, pair, state + _X)
    _copy(rows, pair + 1, state + _G)
    _multiply(metric, rank, rows, state + _G, state + _W)


@helper
def _leap(
    target: tuple[int, int],
    metric: np.ndarray,
    rank: int,
    rows: np.ndarray,
    start: int,
    end: int,
    time: float,
    parts: int,
    energy: float,
) -> tuple[float, float]:
    """Leapfrog from the state `start` to the state `end`; returns its log density and energy.

    If the density stops being finite, the energy is infinite, and in place of the log density
    comes -inf at a wall, NaN where the density is undefined, or 0 if the steps had run away first.
    """
    size, step = rows.shape[1], time / parts
    base, stride = np.int64(rows.ctypes.data), 8 * size
    log_density, runaway = 0.0, energy + _DIVERGENT_ERROR
    for _ in range(parts):
        for i in range(size):
            rows[end + _P, i] = rows[start + _P, i] + 0.5 * step * rows[start + _G, i]
        for i in range(size):
            rows[end + _V, i] = rows[start + _V, i] + 0.5 * step * rows[start + _W, i]
        for i in range(size):
            rows[end + _X, i] = rows[start + _X, i] + step * rows[end + _V, i]
        x, gradient = base + stride * (end + _X), base + stride * (end + _G)
        log_density = call_target(target[0], x, gradient, target[1])
        _multiply(metric, rank, rows, end + _G, end + _W)
        kinetic = 0.0
        for i in range(size):
            rows[end + _P, i] += 0.5 * step * rows[end + _G, i]
            rows[end + _V, i] += 0.5 * step * rows[end + _W, i]
            kinetic += rows[end + _P, i] * rows[end + _V, i]
        if not math.isfinite(kinetic - log_density):
            return (log_density if energy < runaway else 0.0), np.inf
        start, energy = end, 0.5 * kinetic - log_density
    return log_density, energy


@helper
def _fly(
    target: tuple[int, int],
    metric: np.ndarray,
    rank: int,
    centre: np.ndarray,
    rows: np.ndarray,
    step: float,
    steps: int,
) -> tuple[float, float]:
    """Move the first state, and return its log density and energy.

    The row after it holds the Gaussian's pull, M⁻¹ (x - centre), which turns with the momentum.
    """
    size, base = rows.shape[1], np.int64(rows.ctypes.data)
    cos, sin, log_density, kinetic = math.cos(step), math.sin(step), 0.0, 0.0
    for _ in range(steps):
        for i in range(size):
            pull = rows[_STATE, i]
            momentum = rows[_P, i] + 0.5 * step * (rows[_G, i] + pull)
            rows[_STATE, i], rows[_P, i] = pull * cos + momentum * sin, momentum * cos - pull * sin
        for i in range(size):
            away = rows[_X, i] - centre[i]
            velocity = rows[_V, i] + 0.5 * step * (rows[_W, i] + away)
            rows[_X, i] = centre[i] + away * cos + velocity * sin
            rows[_V, i] = velocity * cos - away * sin
        log_density = call_target(target[0], base, base + 8 * size * _G, target[1])
        _multiply(metric, rank, rows, np.int64(_G), np.int64(_W))
        kinetic = 0.0
        for i in range(size):
            rows[_P, i] += 0.5 * step * (rows[_G, i] + rows[_STATE, i])
            rows[_V, i] += 0.5 * step * (rows[_W, i] + rows[_X, i] - centre[i])
            kinetic += 0.5 * rows[_P, i] * rows[_V, i]
        if not math.isfinite(kinetic - log_density):
            return log_density, np.inf
    return log_density, kinetic - log_density


@helper
def _turned(rows: np.ndarray, earlier: int, later: int, time: float) -> bool:
    """Whether going on from either of two (position, momentum) pairs would bring them closer."""
    at_earlier = at_later = 0.0
    for i in range(rows.shape[1]):
        gap = rows[later, i] - rows[earlier, i]
        at_earlier += gap * rows[earlier + 1, i]
        at_later += gap * rows[later + 1, i]
    return at_earlier * time < 0 or at_later * time < 0


@entry_point
def run_chain(
    target: tuple[int, int],
    position: np.ndarray,
    metric: np.ndarray,
    momentum_root: np.ndarray,
    rank: int,
    precision: np.ndarray,
    centre: np.ndarray,
    tuning: np.ndarray,
    deepest: int,
    rng: np.random.Generator,
    rows: np.ndarray,
    draws: np.ndarray,
    gradients: np.ndarray,
    statistics: np.ndarray,
    signals: np.ndarray,
) -> None:
    """Fill `draws` and `statistics`, moving `position`. Given `gradients` too, tune the step."""
    size = len(position)
    chosen, candidate, joint = np.int64(_CHOSEN), np.int64(_CANDIDATE), np.int64(_JOINT)
    trial, one = np.int64(_TRIAL), np.int64(1)  # literals would each compile a helper again
    calls: Any
    for i in range(size):
        rows[chosen, i] = position[i]
    at = np.int64(rows.ctypes.data) + 8 * size * chosen
    log_density = call_target(target[0], at, at + 8 * size, target[1])

    for draw in range(len(draws)):
        near, far, spare = np.int64(0), np.int64(_STATE), np.int64(2 * _STATE)
        jumps = int(tuning[JUMPS]) if draw % DRAWS_PER_TRAJECTORY else 0
        alone = int(tuning[FLIGHTS_ALONE] > 0 and draw % DRAWS_PER_TRAJECTORY_IN_FLIGHT > 0)
        accepted, leaves, calls, kinetic = 0.0, jumps + alone, jumps, 0.0
        flights = int(tuning[FLIGHTS]) + alone
        for turn in range(flights + max(jumps, 1) - alone):
            kinetic = 0.0
            for i in range(size):
                rows[spare, i] = rng.standard_normal()
                kinetic += 0.5 * rows[spare, i] ** 2
            _multiply(momentum_root, rank, rows, spare, near + _P)
            _multiply(metric, rank, rows, near + _P, near + _V)
            if turn >= flights and not jumps:
                break
            for i in range(size):
                rows[spare, i] = rows[chosen, i] - centre[i]
            _multiply(precision, rank, rows, spare, far)
            if jumps:
                for i in range(size):
                    rows[candidate, i] = centre[i] + rows[near + _V, i]
                at = np.int64(rows.ctypes.data) + 8 * size * candidate
                density = call_target(target[0], at, at + 8 * size, target[1])
                log_ratio = density - log_density + kinetic
                for i in range(size):
                    log_ratio -= 0.5 * rows[spare, i] * rows[far, i]
            else:
                _start_at(rows, chosen, near, metric, rank)
                time = tuning[FLIGHT_TIME] * (0.5 + rng.random())
                parts = one + np.int64(time / tuning[FLIGHT_STEP] - 0.5)
                step = tuning[FLIGHT_STEP] * (0.9 + 0.2 * rng.random())
                density, reached = _fly(target, metric, rank, centre, rows, step, parts)
                calls, log_ratio = calls + parts, kinetic - log_density - reached
                _copy(rows, near + _X, candidate)
                _copy(rows, near + _G, candidate + 1)
            if leaves and log_ratio > -np.inf:
                accepted += math.exp(min(log_ratio, 0.0))
            if rng.random() < math.exp(log_ratio):
                chosen, candidate, log_density = candidate, chosen, density
        if signals[STOP]:
            return

        _start_at(rows, chosen, near, metric, rank)
        for row in range(_STATE):
            _copy(rows, near + row, far + row)
        start_energy = kinetic - log_density
        energy = near_energy = far_energy = candidate_energy = start_energy
        candidate_density = log_density
        time = tuning[STEP] * (0.9 + 0.2 * rng.random())
        weight, depth, trouble, ended = 1.0, 0, 0, leaves > 0

        while depth < deepest and not ended:
            if rng.random() < 0.5:
                near, far, near_energy, far_energy, time = far, near, far_energy, near_energy, -time
            _copy(rows, near + _X, joint)
            _copy(rows, near + _P, joint + 1)
            new_weight, level = 0.0, 0  # `level` counts the 1 bits of `leaf`
            for leaf in range(1 << depth):
                parts, density, reached, ratio = one, 0.0, 0.0, 0.0
                while True:
                    density, reached = _leap(
                        target, metric, rank, rows, near, spare, time, parts, near_energy
                    )
                    calls += parts
                    ratio = math.exp(min(start_energy - reached, 600.0))
                    if parts == 1:
                        accepted += 2 * min(1.0, ratio) / (1 + ratio)
                        leaves += 1
                    if signals[STOP]:
                        return
                    if abs(reached - near_energy) <= _TOLERATED_ERROR or parts == _MOST_PARTS:
                        break
                    parts *= 2
                ended = reached - start_energy > _DIVERGENT_ERROR
                if ended and density != -np.inf:
                    trouble = UNDEFINED if math.isnan(density) else DIVERGENT
                    _copy(rows, near + _X, np.int64(BEFORE_TROUBLE))
                while parts > 1 and not ended:
                    parts //= 2
                    calls += parts
                    _, back = _leap(target, metric, rank, rows, spare, trial, -time, parts, reached)
                    ended = abs(back - reached) <= _TOLERATED_ERROR
                if ended:
                    break
                near, spare, near_energy = spare, near, reached

                new_weight += ratio
                if leaf == 0 or rng.random() * new_weight < ratio:
                    _copy(rows, near + _X, candidate)
                    _copy(rows, near + _G, candidate + 1)
                    candidate_density, candidate_energy = density, reached

                # An even leaf begins subtrees. An odd one ends a subtree for each of its trailing
                # 1 bits; these are checked from end to end, and across their middles.
                closed = 0
                while (leaf >> closed) & 1 and not ended:
                    first = _FIRST + 2 * (level - closed - 1)
                    ended = _turned(rows, first, near, time)
                    if closed and not ended:
                        ended = _turned(rows, first, first + 2, time) or _turned(
                            rows, _LAST + 2 * closed, near, time
                        )
                    closed += 1
                if ended:
                    break
                kept = _LAST + 2 * closed if closed else _FIRST + 2 * level
                _copy(rows, near + _X, kept)
                _copy(rows, near + _P, kept + 1)
                level += 1 - closed
            if ended:
                break

            if rng.random() * weight < new_weight:
                chosen, candidate = candidate, chosen
                log_density, energy = candidate_density, candidate_energy
            weight += new_weight
            ended = _turned(rows, far, near, time)
            if depth and not ended:
                ended = _turned(rows, far, np.int64(_FIRST), time) or _turned(
                    rows, joint, near, time
                )
            depth += 1

        for i in range(size):
            draws[draw, i] = position[i] = rows[chosen, i]
        statistics[draw, 0], statistics[draw, 1] = log_density, energy
        statistics[draw, 2], statistics[draw, 3] = accepted / leaves, tuning[STEP]
        statistics[draw, 4], statistics[draw, 5], statistics[draw, 6] = calls, depth, trouble
        if len(gradients):
            for i in range(size):
                gradients[draw, i] = rows[chosen + 1, i]
            # Robbins-Monro on the log of the step
            tuning[GAIN_COUNT] += 1
            gain = 2.0 / math.sqrt(tuning[GAIN_COUNT])
            shift = math.exp(gain * (accepted / leaves - tuning[ACCEPTANCE]))
            tuning[STEP] = min(tuning[STEP] * shift, 2.0)
        signals[DONE] += 1
