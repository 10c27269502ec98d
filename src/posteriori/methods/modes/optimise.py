"""Climbing a target by L-BFGS (Nocedal 1980), compiled, since a climb must cost microseconds."""

import math
from typing import Any, NamedTuple

import numpy as np

from posteriori.methods.compiled import call_target, entry_point, helper
from posteriori.methods.target import Target

_HISTORY = 10
# Rows of the working array; then the past steps, and the changes of the slope along them
_X, _SLOPE, _NEW_X, _NEW_SLOPE, _DIRECTION, _SCALE, _UNSCALED, _STEPS = range(8)
_CHANGES = _STEPS + _HISTORY


class Optimum(NamedTuple):
    """Where a climb ended, the log density there, and about the sd of its narrowest direction."""

    point: np.ndarray
    log_density: float
    width: float
    calls: int


def maximise(
    target: Target,
    start: np.ndarray,
    *,
    tolerance: float,
    most_steps: int,
    cautious: bool = False,
    workspace: Any = None,
    stop: np.ndarray | None = None,
) -> Optimum:
    """Climb until five steps together gain less than `tolerance`, or `stop[0]` is set.

    A `cautious` climb returns the point of its path with the most mass, not the highest, so it does
    not end in the neck of a funnel.
    """
    climber = Climber(target, np.ones(target.size), workspace, stop)
    return climber.climb(start, tolerance, most_steps, cautious)


class Climber:
    """The memory for many climbs of a target whose coordinates have about these scales."""

    def __init__(
        self,
        target: Target,
        scale: np.ndarray,
        workspace: Any = None,
        stop: np.ndarray | None = None,
    ) -> None:
        self.target, self.workspace = target, workspace or target.workspace()
        self.pointers = target.address, self.workspace.slots.ctypes.data
        rows = np.zeros((_CHANGES + _HISTORY, target.size))
        rows[_SCALE] = scale
        stop = np.zeros(1, dtype=np.int64) if stop is None else stop
        self.memory = rows, np.zeros((3, _HISTORY)), stop

    def climb(
        self, start: np.ndarray, tolerance: float, most_steps: int, cautious: bool = False
    ) -> Optimum:
        """As `maximise`. The width is in units of the scales."""
        point, weight = np.array(start, dtype=float), self.target.size * float(cautious)
        found = _climb(self.pointers, point, float(tolerance), most_steps, weight, *self.memory)
        return Optimum(point, *found)


@helper
def _evaluate(target: tuple[int, int], rows: np.ndarray, at: int) -> float:
    """The log density at a scaled point; its scaled slope goes to the next row."""
    size = rows.shape[1]
    for i in range(size):
        rows[_UNSCALED, i] = rows[at, i] * rows[_SCALE, i]
    base, stride = np.int64(rows.ctypes.data), 8 * size
    value = call_target(target[0], base + stride * _UNSCALED, base + stride * (at + 1), target[1])
    for i in range(size):
        rows[at + 1, i] *= rows[_SCALE, i]
    return value


@helper
def _dot(rows: np.ndarray, a: int, b: int) -> float:
    total = 0.0
    for i in range(rows.shape[1]):
        total += rows[a, i] * rows[b, i]
    return total


@helper
def _combine(rows: np.ndarray, target: int, a: int, factor: float, b: int) -> None:
    for i in range(rows.shape[1]):
        rows[target, i] = rows[a, i] + factor * rows[b, i]


@entry_point
def _climb(
    target: tuple[int, int],
    point: np.ndarray,
    tolerance: float,
    most_steps: int,
    volume_weight: float,
    rows: np.ndarray,
    notes: np.ndarray,
    stop: np.ndarray,
) -> tuple[float, float, int]:
    """`notes` has, for each past step, its curvature, its share of the slope and its value."""
    size = len(point)
    x: Any = np.int64(_X)  # literals would each compile a helper again
    slope, new_x, new_slope, direction = x + _SLOPE, x + _NEW_X, x + _NEW_SLOPE, x + _DIRECTION
    for i in range(size):
        rows[x, i] = point[i] / rows[_SCALE, i]
    value = _evaluate(target, rows, x)
    variance = 1 / math.sqrt(_dot(rows, slope, slope) + 1e-300)
    best_value, best_width, best_mass, kept, calls = value, 1.0, -np.inf, 0, 1

    narrowest = np.inf

    for turn in range(most_steps):
        _combine(rows, direction, slope, 0.0, slope)
        for back in range(min(kept, _HISTORY)):
            k = (kept - 1 - back) % _HISTORY
            notes[1, k] = _dot(rows, _STEPS + k, direction) / notes[0, k]
            _combine(rows, direction, direction, -notes[1, k], _CHANGES + k)
        for i in range(size):
            rows[direction, i] *= variance
        for past in range(max(kept - _HISTORY, 0), kept):
            k = past % _HISTORY
            share = notes[1, k] - _dot(rows, _CHANGES + k, direction) / notes[0, k]
            _combine(rows, direction, direction, share, _STEPS + k)

        promised, length, reached = _dot(rows, slope, direction), 1.0, value
        while 0 < promised < np.inf and length > 1e-18 and not stop[0]:
            _combine(rows, new_x, x, length, direction)
            reached = _evaluate(target, rows, new_x)
            calls += 1
            enough = value + 1e-4 * length * promised <= reached < np.inf
            if enough and _dot(rows, new_slope, new_slope) < np.inf:
                break
            length, reached = length / 4, value
        if not reached > value:
            break

        k = kept % _HISTORY
        _combine(rows, slope, slope, -1.0, new_slope)
        curvature = length * _dot(rows, direction, slope)
        if curvature > 0:
            _combine(rows, _STEPS + k, new_x, -1.0, x)
            _combine(rows, _CHANGES + k, slope, 0.0, slope)
            notes[0, k], variance, kept = curvature, curvature / _dot(rows, slope, slope), kept + 1
        else:  # the slope grew, so start afresh with a longer step
            variance = 3 * length * math.sqrt(_dot(rows, direction, direction))
            variance, kept = variance / math.sqrt(_dot(rows, new_slope, new_slope) + 1e-300), 0
        _combine(rows, x, new_x, 0.0, new_x)
        _combine(rows, slope, new_slope, 0.0, new_slope)
        notes[2, turn % 5], value = value, reached

        # Down a funnel, height and volume nearly cancel, and noise in the variance would decide.
        # So the volume counts twice, and is taken from the narrowest of the recent steps.
        narrowest = min(variance, 2 * narrowest)
        mass = value + volume_weight * math.log(narrowest + 1e-300)
        if mass > best_mass and (kept or not volume_weight):
            best_value, best_width, best_mass = value, math.sqrt(variance), mass
            for i in range(size):
                point[i] = rows[x, i] * rows[_SCALE, i]
        if turn >= 4 and value - notes[2, (turn + 1) % 5] < tolerance:
            break
    return best_value, best_width, calls
