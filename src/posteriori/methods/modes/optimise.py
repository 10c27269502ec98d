"""Maximising a target by L-BFGS (Nocedal 1980), compiled, since a run must cost microseconds."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.memory import Workspace
from posteriori.methods.compiled import Pointers, call_target, entry_point, inlined, inner_helper
from posteriori.methods.target import Target, pointers_to

_HISTORY = 10  # past steps that shape the inverse Hessian
_PATIENCE = 5  # steps whose joint gain is compared with the tolerance
_SUFFICIENT_RISE = 1e-4  # Armijo's condition: the share of the rise that the gradient promises
_SHORTEST_LENGTH = 1e-18  # of a step, as a share of the first that is tried

# All vectors are rows of one matrix. Points and gradients are in coordinates divided by the scale.
_POINT = 0
_GRADIENT = 1
_NEW_POINT = 2
_NEW_GRADIENT = 3
_DIRECTION = 4
_SCALE = 5
_UNSCALED_POINT = 6
_PAST_STEPS = 7  # a ring of `_HISTORY` rows s
_PAST_CHANGES = _PAST_STEPS + _HISTORY  # and one of the falls y of the gradient along them
_ROWS = _PAST_CHANGES + _HISTORY

# For each past step: s'y, its coefficient in the two-loop recursion, and the log density before it
_PAST = np.dtype([("curvature", float), ("alpha", float), ("log_density", float)], align=True)


class Optimum(NamedTuple):
    """Where a run ended. `width` is about the sd of the narrowest direction there."""

    point: FloatArray
    log_density: float
    width: float
    evaluations: int


def maximise(
    target: Target,
    start: FloatArray,
    *,
    tolerance: float,
    most_steps: int,
    cautious: bool = False,
    workspace: Workspace | None = None,
    stop: IntArray | None = None,
) -> Optimum:
    """Optimise until five steps together gain less than `tolerance`, or `stop[0]` is set.

    A `cautious` run returns the point of its path with the most mass, not the highest, so it does
    not end in the neck of a funnel.
    """
    optimiser = Optimiser(target, np.ones(target.size), workspace, stop)
    return optimiser.run(start, tolerance=tolerance, most_steps=most_steps, cautious=cautious)


class Optimiser:
    """The memory for many runs on a target whose coordinates have about these scales."""

    def __init__(
        self,
        target: Target,
        scale: FloatArray,
        workspace: Workspace | None = None,
        stop: IntArray | None = None,
    ) -> None:
        self._target = target
        self._workspace = workspace or target.workspace()
        self._pointers = pointers_to(target, self._workspace)
        self._rows = np.zeros((_ROWS, target.size))
        self._rows[_SCALE] = scale
        self._past = np.zeros(_HISTORY, _PAST)
        self._stop = np.zeros(1, dtype=np.int64) if stop is None else stop

    def run(
        self, start: FloatArray, *, tolerance: float, most_steps: int, cautious: bool = False
    ) -> Optimum:
        """As `maximise`. The width is in units of the scales."""
        point = np.array(start, dtype=float)
        volume_weight = float(self._target.size if cautious else 0)
        memory = self._rows, self._past, self._stop
        found = _lbfgs(self._pointers, point, float(tolerance), most_steps, volume_weight, *memory)
        return Optimum(point, *found)


@entry_point
def _lbfgs(
    target: Pointers,
    point: FloatArray,
    tolerance: float,
    most_steps: int,
    volume_weight: float,
    rows: FloatArray,
    past: NDArray[np.void],
    stop: IntArray,
) -> tuple[float, float, int]:
    """Move `point` to the best of the path, by log density + `volume_weight` × log variance."""
    size = len(point)
    for i in range(size):
        rows[_POINT, i] = point[i] / rows[_SCALE, i]
    log_density, steepness = _evaluate(target, rows, _POINT, _GRADIENT)
    variance = 1 / steepness  # times the identity, the inverse Hessian before any update
    evaluations = 1
    remembered = 0  # steps since the history was last cleared
    best_log_density, best_width, best_log_mass = log_density, 1.0, -np.inf
    least_recent_variance = np.inf

    for step in range(most_steps):
        promised_rise = _choose_direction(rows, past, remembered, variance)
        if not 0 < promised_rise < np.inf:
            break
        # A backtracking line search
        length, reached = 1.0, log_density
        while length > _SHORTEST_LENGTH and not stop[0]:
            for i in range(size):
                rows[_NEW_POINT, i] = rows[_POINT, i] + length * rows[_DIRECTION, i]
            reached, steepness = _evaluate(target, rows, _NEW_POINT, _NEW_GRADIENT)
            evaluations += 1
            sufficient = log_density + _SUFFICIENT_RISE * length * promised_rise
            if sufficient <= reached < np.inf and steepness < np.inf:
                break
            length, reached = length / 4, log_density
        if not reached > log_density:
            break
        variance, remembered = _take_step(rows, past, remembered, length)
        past[step % _PATIENCE]["log_density"] = log_density
        log_density = reached

        # Down a funnel, density and volume nearly cancel, and noise in the variance would decide.
        # So the volume counts twice, and is taken from the narrowest of the recent steps.
        least_recent_variance = min(variance, 2 * least_recent_variance)
        log_mass = log_density + volume_weight * math.log(least_recent_variance + 1e-300)
        is_measured = remembered > 0 or volume_weight == 0
        if is_measured and log_mass > best_log_mass:
            best_log_density, best_width, best_log_mass = log_density, math.sqrt(variance), log_mass
            for i in range(size):
                point[i] = rows[_POINT, i] * rows[_SCALE, i]
        recent_gain = log_density - past[(step + 1) % _PATIENCE]["log_density"]
        if step + 1 >= _PATIENCE and recent_gain < tolerance:
            break
    return best_log_density, best_width, evaluations


@inlined
def _choose_direction(
    rows: FloatArray, past: NDArray[np.void], remembered: int, variance: float
) -> float:
    """The two-loop recursion for the inverse Hessian times the gradient; the slope along that."""
    oldest = max(remembered - _HISTORY, 0)
    _copy(rows, _GRADIENT, _DIRECTION)
    for step in range(remembered - 1, oldest - 1, -1):
        k = step % _HISTORY
        past[k]["alpha"] = _dot(rows, _PAST_STEPS + k, _DIRECTION) / past[k]["curvature"]
        _add(rows, _DIRECTION, -past[k]["alpha"], _PAST_CHANGES + k, _DIRECTION)
    for i in range(rows.shape[1]):
        rows[_DIRECTION, i] *= variance
    for step in range(oldest, remembered):
        k = step % _HISTORY
        beta = _dot(rows, _PAST_CHANGES + k, _DIRECTION) / past[k]["curvature"]
        _add(rows, _DIRECTION, past[k]["alpha"] - beta, _PAST_STEPS + k, _DIRECTION)
    return _dot(rows, _GRADIENT, _DIRECTION)


@inlined
def _take_step(
    rows: FloatArray, past: NDArray[np.void], remembered: int, length: float
) -> tuple[float, int]:
    """Move to the new point and update the history; the new variance and count of past steps."""
    change = _GRADIENT  # the old gradient is not needed again
    _add(rows, _GRADIENT, -1.0, _NEW_GRADIENT, change)
    curvature = length * _dot(rows, _DIRECTION, change)
    if curvature > 0:
        k = remembered % _HISTORY
        _add(rows, _NEW_POINT, -1.0, _POINT, _PAST_STEPS + k)
        _copy(rows, change, _PAST_CHANGES + k)
        past[k]["curvature"] = curvature
        variance = curvature / _dot(rows, change, change)
        remembered += 1
    else:  # the gradient grew, so start afresh with a step three times as long
        distance = 3 * length * math.sqrt(_dot(rows, _DIRECTION, _DIRECTION))
        variance = distance / math.sqrt(_dot(rows, _NEW_GRADIENT, _NEW_GRADIENT) + 1e-300)
        remembered = 0
    _copy(rows, _NEW_POINT, _POINT)
    _copy(rows, _NEW_GRADIENT, _GRADIENT)
    return variance, remembered


@inner_helper
def _evaluate(target: Pointers, rows: FloatArray, point: int, gradient: int) -> tuple[float, float]:
    """The log density at a scaled point, and the length of the gradient, whose row it fills."""
    size = rows.shape[1]
    for i in range(size):
        rows[_UNSCALED_POINT, i] = rows[point, i] * rows[_SCALE, i]
    log_density = call_target(target, rows, _UNSCALED_POINT, rows, gradient)
    for i in range(size):
        rows[gradient, i] *= rows[_SCALE, i]
    return log_density, math.sqrt(_dot(rows, gradient, gradient) + 1e-300)


@inner_helper
def _dot(rows: FloatArray, first: int, second: int) -> float:
    total = 0.0
    for i in range(rows.shape[1]):
        total += rows[first, i] * rows[second, i]
    return total


@inner_helper
def _add(rows: FloatArray, first: int, factor: float, second: int, destination: int) -> None:
    """destination = first + factor × second"""
    for i in range(rows.shape[1]):
        rows[destination, i] = rows[first, i] + factor * rows[second, i]


@inner_helper
def _copy(rows: FloatArray, source: int, destination: int) -> None:
    for i in range(rows.shape[1]):
        rows[destination, i] = rows[source, i]
