"""Climbing a log density by L-BFGS.

SciPy's optimisers take longer to import than most fits take in all.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

_HISTORY = 10


def maximise(
    density: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    *,
    tolerance: float,
    most_steps: int,
) -> np.ndarray:
    """The point at which five steps together gained less than `tolerance`, or the last one."""
    x = start
    value, slope = density(x)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_HISTORY)
    values = [value]
    with np.errstate(all="ignore"):
        for _ in range(most_steps):
            direction = _direction(slope, history)
            promised = slope @ direction
            if not 0 < promised < np.inf:
                break
            for length in 0.25 ** np.arange(30):
                reached, new_slope = density(moved := x + length * direction)
                if reached >= value + 1e-4 * length * promised and np.isfinite(new_slope).all():
                    break
            else:
                break
            step, change = moved - x, slope - new_slope
            if (curvature := step @ change) > 0:
                history.append((step, change, 1 / curvature))
            x, value, slope = moved, reached, new_slope
            values.append(value)
            if len(values) > 5 and value - values[-6] < tolerance:
                break
    return x


def _direction(
    slope: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray, float]]
) -> np.ndarray:
    """The inverse Hessian times the slope, by the two-loop recursion (Nocedal 1980)."""
    if not history:
        return slope / np.abs(slope).max()
    direction, shares = slope.copy(), []
    for step, change, inverse in reversed(history):
        shares.append(inverse * (step @ direction))
        direction -= shares[-1] * change
    _, change, inverse = history[-1]
    direction /= inverse * (change @ change)
    for step, change, inverse in history:
        direction += (shares.pop() - inverse * (change @ direction)) * step
    return direction
