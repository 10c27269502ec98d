"""Laplace's approximation: a mode by Newton's method, and the Gaussian with the curvature there.

The Hessian comes from finite differences of gradients along the axes of the latest Gaussian. In
those standardised coordinates it tends to the identity, whatever the units of the target.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, zero_where_undefined
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.rows import at_rows
from posteriori.methods.target import Target

# For rows of points, the log densities and the rows of their gradients
Evaluate = Callable[[FloatArray], tuple[FloatArray, FloatArray]]

LARGEST_DENSE = 2000  # coordinates; beyond them a Hessian takes too long to factorise

_DIFFERENCE_STEP = 0.01  # sds
_WALL_CURVATURE = 100.0  # stands in where a difference leaves the support: the sd shrinks tenfold
_LEAST_CURVATURE = 1e-4  # in a flat direction, an iteration widens the sd at most 100 times
_GREATEST_CURVATURE = 1e8  # and it narrows one by at most the root of this
# Differences can be trusted if the standardised curvatures that they give lie in this range.
_TRUSTED_CURVATURES = (0.2, 5.0)
_CONVERGED_DECREMENT = 0.1  # squared sds between an iterate and the mode that it predicts
_ROUNDING = 1e-3  # nats by which a step may lower the log density and still be kept
_CONDITIONAL_STEPS = 3
_LEAST_GAIN = 0.1  # nats, for such a step to be taken
_STEP_LENGTHS = 4.0 ** -np.arange(-1, 7)  # of the line search, in Newton steps


class Mode(NamedTuple):
    """A mode. It has `converged` if the gradient is nil and the density falls on every side."""

    gaussian: Gaussian
    log_density: float
    converged: bool

    @property
    def log_mass(self) -> float:
        """The log of the integral around the mode, by Laplace's approximation."""
        return self.log_density + self.gaussian.log_volume


class _Iterate(NamedTuple):
    """A point, with the Gaussian of its curvature, and its gradient in that Gaussian's sds."""

    gaussian: Gaussian
    log_density: float
    standard_gradient: FloatArray
    is_trusted: bool

    @property
    def newton_step(self) -> FloatArray:
        return self.gaussian.scale @ self.standard_gradient

    @property
    def decrement(self) -> float:
        """The squared length of the Newton step, in sds."""
        return float(self.standard_gradient @ self.standard_gradient)

    @property
    def mode(self) -> Mode:
        converged = self.is_trusted and self.decrement < _CONVERGED_DECREMENT
        return Mode(self.gaussian, self.log_density, converged)


class _Rules(NamedTuple):
    """How Newton's method moves and stops. `next_point` gives None to stay where it is."""

    next_point: Callable[[_Iterate], FloatArray | None]
    most_iterations: int
    tolerance: float  # of the decrement


def mode_near(target: Target, start: FloatArray, cautious: bool = False) -> Mode:
    """Optimise by L-BFGS, and then by Newton's method.

    A `cautious` search stops short of any funnel's neck, and only measures the curvature there.
    """
    optimum = maximise(target, start, tolerance=1e-4, most_steps=1000, cautious=cautious)
    sd = np.full(target.size, np.clip(optimum.width, 1e-100, 1e100))
    if target.size > LARGEST_DENSE:
        return Mode(Gaussian(optimum.point, sd), target(optimum.point)[0], converged=False)
    if cautious:
        rules = _Rules(lambda _: None, most_iterations=4, tolerance=np.inf)
    else:
        rules = _Rules(partial(_line_search, target), most_iterations=26, tolerance=1e-6)
    return _newton(partial(_evaluate, target), Gaussian(optimum.point, np.diag(sd)), rules).mode


@np.errstate(all="ignore")
def conditional_mode(target: Target, start: FloatArray, sd: FloatArray) -> FloatArray:
    """A few Newton steps in the coordinates whose `sd` is not 0. They follow the thinnest ridge."""
    is_free = sd > 0
    point = start
    for _ in range(_CONDITIONAL_STEPS):
        log_density, gradient, minus_hessian = _second_order_expansion(
            partial(_evaluate, target), point, np.diag(sd)
        )
        if not np.isfinite(gradient).all():
            break
        step = np.zeros(len(point))
        block = minus_hessian[np.ix_(is_free, is_free)]
        step[is_free] = np.linalg.lstsq(block, (sd * gradient)[is_free])[0]
        trials = point + _STEP_LENGTHS[:, None] * sd * step
        log_densities = zero_where_undefined(at_rows(target, trials))
        if not log_densities.max() > log_density + _LEAST_GAIN:
            break
        point = trials[log_densities.argmax()]
    return point


def curvature(target: Target, point: FloatArray, scale: FloatArray) -> FloatArray:
    """Minus the Hessian of the log density, along the columns of the matrix `scale`."""
    return _second_order_expansion(partial(_evaluate, target), point, scale)[2]


@np.errstate(all="ignore")
def _newton(evaluate: Evaluate, start: Gaussian, rules: _Rules) -> _Iterate:
    """The last iterate that was kept. Each iteration calls `evaluate` once."""
    best = _measure(evaluate, start.mean, start.scale)
    overshoot = None  # the last point, if it was worse than the best
    for _ in range(rules.most_iterations - 1):
        if best.is_trusted and best.decrement < rules.tolerance:
            break
        if overshoot is None:
            point = rules.next_point(best)
        else:
            point = (overshoot + 3 * best.gaussian.mean) / 4
        if point is None:
            if best.is_trusted:
                break
            # Measure again in the same place, with differences of a better length.
            best = _measure(evaluate, best.gaussian.mean, best.gaussian.scale)
            continue
        trial = _measure(evaluate, point, best.gaussian.scale)
        is_finite = np.isfinite(trial.log_density) and np.isfinite(trial.standard_gradient).all()
        if is_finite and not trial.log_density < best.log_density - _ROUNDING:
            best, overshoot = trial, None
        else:
            overshoot = point
    return best


def _measure(evaluate: Evaluate, point: FloatArray, scale: FloatArray) -> _Iterate:
    """The iterate at a point, from differences along the columns of `scale`."""
    log_density, gradient, minus_hessian = _second_order_expansion(evaluate, point, scale)
    curvatures, axes = np.linalg.eigh(minus_hessian)
    # With absolute values the step leads uphill at a saddle too.
    usable = np.abs(curvatures).clip(_LEAST_CURVATURE, _GREATEST_CURVATURE)
    scale = scale @ axes / np.sqrt(usable)
    least, greatest = _TRUSTED_CURVATURES
    is_trusted = bool(curvatures[0] > least and curvatures[-1] < greatest)
    return _Iterate(Gaussian(point, scale), log_density, scale.T @ gradient, is_trusted)


def _second_order_expansion(
    evaluate: Evaluate, point: FloatArray, scale: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    """The log density, its gradient, and minus its Hessian along the columns of `scale`."""
    size = len(point)
    offsets = _DIFFERENCE_STEP * np.vstack([np.zeros(size), -scale.T, scale.T])
    log_densities, gradients = evaluate(point + offsets)
    behind, ahead = gradients[1 : size + 1], gradients[size + 1 :]
    change = (behind - ahead) @ scale / (2 * _DIFFERENCE_STEP)
    in_support = np.isfinite(log_densities[1:]).reshape(2, size).all(0)
    at_wall = ~(in_support & np.isfinite(change).all(1))
    change[at_wall] = 0
    change[:, at_wall] = 0
    change[at_wall, at_wall] = _WALL_CURVATURE
    symmetric = (change + change.T).clip(-1e100, 1e100) / 2
    return float(log_densities[0]), gradients[0], symmetric


def _evaluate(target: Target, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    gradients = np.empty(points.shape)
    return at_rows(target, points, gradients), gradients


def _line_search(target: Target, iterate: _Iterate) -> FloatArray | None:
    """The best of several points along the Newton step; None if none improves on the iterate."""
    trials = iterate.gaussian.mean + _STEP_LENGTHS[:, None] * iterate.newton_step
    log_densities = zero_where_undefined(at_rows(target, trials))
    return trials[log_densities.argmax()] if log_densities.max() > iterate.log_density else None
