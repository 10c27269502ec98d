"""Many integrals over one real number each, by a rule that is centred on each integrand's peak."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph.special import logsumexp

# The log of each integrand at a point of its own
LogIntegrand: TypeAlias = Callable[[FloatArray], FloatArray]

# The trapezoid rule in t, for u = peak + width × 1.5 sinh t: it reaches 18 widths out.
_T = np.linspace(-3.2, 3.2, 17)
_NODES = 1.5 * np.sinh(_T)
_LOG_WEIGHTS = np.log(1.5 * np.cosh(_T) * (_T[1] - _T[0]))
_MOST_NEWTON_STEPS = 30
# The factors by which one step may change a width. A rough difference over a steep wall would
# otherwise shrink it too far.
_NARROWEST_FACTOR = 0.03
_WIDEST_FACTOR = 2
# Curvatures, per squared width, that stand in where the integrand is convex or undefined
_IF_CONVEX = 0.5
_IF_UNDEFINED = 1e3
# A peak is found once the step is under a width, and the log width changes by less than this.
_SETTLED_LOG_FACTOR = 0.5


@np.errstate(all="ignore")
def log_integral(log_integrand: LogIntegrand, start: FloatArray) -> FloatArray:
    """log ∫ exp(log_integrand(u)) du, for each element of `start`, shaped (draw, point)."""
    peak, width = _peak_and_width(log_integrand, np.clip(start, -1e300, 1e300))
    rule = zip(_NODES, _LOG_WEIGHTS, strict=True)
    log_terms = [log_integrand(peak + node * width) + log_weight for node, log_weight in rule]
    return logsumexp(np.nan_to_num(log_terms, nan=-np.inf, neginf=-np.inf), 0) + np.log(width)


def _peak_and_width(log_integrand: LogIntegrand, u: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Newton's method in a trust region, with differences taken one width to either side."""
    upper, lower = np.quantile(u, [0.84, 0.16], axis=0)
    width = np.broadcast_to((upper - lower) / 2, u.shape)
    current, trust_radius = log_integrand(u), 2 * width
    for _ in range(_MOST_NEWTON_STEPS):
        below, above = log_integrand(u - width), log_integrand(u + width)
        gradient = (above - below) / 2
        curvature = 2 * current - below - above
        step = np.nan_to_num(width * gradient / np.maximum(curvature, 1e-9))
        step = np.clip(step, -trust_radius, trust_radius)

        # A Gaussian has a curvature of 1 at a width of one sd.
        usable = np.select([curvature > 0, curvature <= 0], [curvature, _IF_CONVEX], _IF_UNDEFINED)
        factor = np.clip(usable**-0.5, _NARROWEST_FACTOR, _WIDEST_FACTOR)
        width = width * factor

        proposed = log_integrand(u + step)
        is_better = proposed >= current
        u = np.where(is_better, u + step, u)
        current = np.where(is_better, proposed, current)
        length = np.abs(step)
        trust_radius = np.where(is_better, np.maximum(trust_radius, 2 * length), length / 3)
        is_moving = (length > width) | (np.abs(np.log(factor)) > _SETTLED_LOG_FACTOR)
        if not is_moving.any():
            break
    return u, width
