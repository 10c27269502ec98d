"""Newton's method for the logarithm of a positive scale, kept safe by a bracket."""

import math
from collections.abc import Callable

from posteriori.errors import UnreliableError

_LONGEST_STEP = 3.0
_MOST_STEPS = 400  # enough to walk across the range of a double, and then bisect


def increasing_root(
    function: Callable[[float], tuple[float, float]], start: float, tolerance: float
) -> float:
    """Where an increasing function is zero. It returns its value and its slope."""
    low, high, at = -math.inf, math.inf, start
    last_step = math.inf
    for _ in range(_MOST_STEPS):
        value, slope = function(at)
        if value > 0:
            high = at
        else:
            low = at
        if abs(value) < _LONGEST_STEP * slope:
            step = -value / slope
        else:
            step = -_LONGEST_STEP if value > 0 else _LONGEST_STEP
        slow = abs(step) > abs(last_step) / 2
        if math.isfinite(high - low) and (slow or not low <= at + step <= high):
            step = (low + high) / 2 - at
        at, last_step = at + step, step
        if abs(step) < tolerance:
            return at
    raise UnreliableError(f"No optimum was found in {_MOST_STEPS} steps; check the data's scale.")
