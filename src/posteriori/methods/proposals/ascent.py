"""Optimising a `SplitDensity` in few calls: Newton's method for a mode, BFGS from many starts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, zero_where_undefined
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.proposals.split import SplitDensity

_MOST_NEWTON_STEPS = 25
# Steps of finite differences, in sds. A wide one sees the curvature that kinks add up to.
_DIFFERENCE = 0.02
_WIDE_DIFFERENCE = 1.0
_STEPS_BEFORE_KINKS = 10
# Standardised curvatures are kept in this range, so a step changes an sd at most by these factors.
_LEAST_CURVATURE = 1e-3
_GREATEST_CURVATURE = 1e10
# Differences can be trusted if the standardised curvatures that they give lie in this range.
_TRUSTED_CURVATURES = (0.02, 50.0)
_STEADY_CURVATURES = (0.5, 2.0)  # and within this one, a full Newton step is likely to hold
_SHRINKAGE_AT_A_WALL = 0.03  # of all sds, where a difference leaves the support
# Squared sds from the mode that count as near. Proposals are fitted to weighted draws afterwards.
_NEAR_THE_MODE = 0.25
_STEP_LENGTHS = np.array([4, 2, 1, 1 / 2, 1 / 4, 1 / 16, 1 / 128, 1e-4])  # in Newton steps
_CALLS_PER_HESSIAN = 4  # a Hessian that costs more than these calls is worth sparing by BFGS
_BFGS_STEPS_PER_HESSIAN = 15

_SUFFICIENT_INCREASE = 1e-4  # Armijo's condition: the share of what the gradient promises
_LEAST_GAIN = 0.01  # nats that a BFGS step must promise
_MOST_WIDENING = 10  # of the variances, in one step
_BACKTRACKING = 4  # a step that fails is so many times shorter next time
_GROWTH = 3  # and one that succeeds allows the next to be so many times longer


class Laplace(NamedTuple):
    """The Gaussian at a mode and the log density there; or, unless `converged`, the last guess."""

    gaussian: Gaussian
    log_density: float
    converged: bool


@np.errstate(all="ignore")
def laplace(density: SplitDensity, start: Gaussian) -> Laplace:
    """Newton's method. Where a Hessian is expensive, several steps of BFGS follow each."""
    point, scale = start.mean, start.scale_matrix
    hessian_cost = density.size * density.for_curvature().gradient_cost
    spares_hessians = hessian_cost > _CALLS_PER_HESSIAN * density.overhead
    near = _NEAR_THE_MODE
    if density.rough is not None and (rough := laplace(density.rough, start)).converged:
        point, scale = rough.gaussian.mean, rough.gaussian.scale_matrix
        near = density.size  # with so many rows, the curvature hardly changes over a few sds
        if spares_hessians:
            (point,), _ = ascend(
                density, point[None], scale, _BFGS_STEPS_PER_HESSIAN, gain=near / 4
            )
    untested: _Iterate | None = None  # from which a full step was taken without a line search
    value = -np.inf
    for done in range(_MOST_NEWTON_STEPS):
        may_have_kinks = done >= _STEPS_BEFORE_KINKS
        difference = _WIDE_DIFFERENCE if may_have_kinks else _DIFFERENCE
        value, gradient, curvature = density.expansion(point, scale, difference)
        if untested is not None and not value > untested.value:
            point, scale, untested = _line_search(density, untested), untested.scale, None
            continue
        if not np.isfinite(value):
            break
        if not np.isfinite(curvature).all():
            scale, untested = _SHRINKAGE_AT_A_WALL * scale, None
            continue
        turn, curvatures = whitened_by(curvature)
        scale, gradient, untested = scale @ turn, gradient @ turn, None
        iterate = _Iterate(point, value, scale, gradient)
        is_steady = _lie_within(curvatures, _STEADY_CURVATURES)
        if may_have_kinks:
            near = density.size  # at a kink the gradient never vanishes
        if gradient @ gradient < (near if is_steady else _NEAR_THE_MODE):
            if _lie_within(curvatures, _TRUSTED_CURVATURES):
                gaussian = Gaussian(point + scale @ gradient, scale)
                return Laplace(gaussian, value + float(gradient @ gradient) / 2, converged=True)
        elif spares_hessians:
            known = np.array([value]), gradient[None]
            (point,), _ = ascend(density, point[None], scale, _BFGS_STEPS_PER_HESSIAN, known=known)
        elif is_steady:
            if density.rough is not None and (found := _foreseen(density.rough, iterate)):
                return found
            point, untested = point + scale @ gradient, iterate
        else:
            point = _line_search(density, iterate)
    return Laplace(Gaussian(point, scale), value, converged=False)


def whitened_by(curvature: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A matrix whose columns are one sd long under this curvature, and its sorted eigenvalues."""
    curvatures, axes = np.linalg.eigh(curvature)
    # With absolute values a Newton step leads uphill at a saddle too.
    usable = np.abs(curvatures).clip(_LEAST_CURVATURE, _GREATEST_CURVATURE)
    return axes / np.sqrt(usable), curvatures


class _Iterate(NamedTuple):
    """A point and its log density, with the `scale` of its curvature and its gradient in that."""

    point: FloatArray
    value: float
    scale: FloatArray
    gradient: FloatArray


def _foreseen(rough: SplitDensity, iterate: _Iterate) -> Laplace | None:
    """The mode after a Newton step, without another look at the exact density.

    What the expansion misses over that step is taken from the rough density; None if it is much.
    """
    point, value, scale, step = iterate
    end = point + scale @ step
    before, after = (rough.expansion(place, scale, _DIFFERENCE) for place in (point, end))
    expected_gradient = before.gradient - before.curvature @ step
    expected_value = before.value + step @ (before.gradient + expected_gradient) / 2
    gradient = after.gradient - expected_gradient
    curvature = np.eye(len(point)) + after.curvature - before.curvature
    if not (gradient @ gradient < _NEAR_THE_MODE and np.isfinite(curvature).all()):
        return None
    turn, curvatures = whitened_by(curvature)
    if not _lie_within(curvatures, _STEADY_CURVATURES):
        return None
    scale, gradient = scale @ turn, gradient @ turn
    gain = (step @ step + gradient @ gradient) / 2 + after.value - expected_value
    return Laplace(Gaussian(end + scale @ gradient, scale), value + float(gain), converged=True)


def _lie_within(ascending: FloatArray, limits: tuple[float, float]) -> bool:
    return bool(limits[0] < ascending[0] and ascending[-1] < limits[1])


def _line_search(density: SplitDensity, iterate: _Iterate) -> FloatArray:
    """The best of several points along the Newton step, all evaluated at once."""
    trials = iterate.point + _STEP_LENGTHS[:, None] * (iterate.scale @ iterate.gradient)
    values = zero_where_undefined(density.values(trials))
    return trials[values.argmax()] if values.max() > iterate.value else iterate.point


@np.errstate(all="ignore")
def ascend(
    density: SplitDensity,
    starts: FloatArray,
    scale: FloatArray,
    most_steps: int,
    *,
    gain: float = _LEAST_GAIN,
    longest_first_step: FloatArray | float = np.inf,
    has_arrived: Callable[[FloatArray, FloatArray], BoolArray] | None = None,
    known: tuple[FloatArray, FloatArray] | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Where BFGS ends from each start, and the log density there. They share one call a step.

    `scale` whitens the density, and step lengths are in its sds. A run ends once a step promises
    less than `gain` nats, or `has_arrived(points, log_densities)`. The values and gradients at the
    starts may be `known`.
    """
    values, gradients = known or density.gradients(starts, scale)
    ends, end_values = starts.copy(), values.copy()
    covariances = np.tile(np.eye(density.size), (len(starts), 1, 1))
    longest = np.broadcast_to(longest_first_step, len(starts))
    runs, points = np.arange(len(starts)), starts  # from here on, only those that are still going
    for _ in range(most_steps):
        steps = np.matvec(covariances, gradients)
        promised = np.vecdot(steps, gradients)
        goes_on = np.isfinite(values + promised) & (promised > 2 * gain)
        if has_arrived is not None:
            goes_on &= ~has_arrived(points, values)
        if len(kept := goes_on.nonzero()[0]) < len(runs):
            ends[runs], end_values[runs] = points, values
            state = runs, points, values, gradients, covariances, longest, steps, promised
            runs, points, values, gradients, covariances, longest, steps, promised = (
                array.take(kept, axis=0) for array in state
            )
        if not len(runs):
            break
        full_lengths = np.sqrt(np.vecdot(steps, steps))
        lengths = np.minimum(longest, full_lengths)
        shares = lengths / full_lengths
        steps *= shares[:, None]
        trials = points + steps @ scale.T
        reached, new_gradients = density.gradients(trials, scale)
        is_better = reached > values + _SUFFICIENT_INCREASE * shares * promised
        is_better &= np.isfinite(reached + new_gradients.sum(1))
        grown = np.maximum(longest, _GROWTH * lengths)
        longest = np.where(is_better, grown, lengths / _BACKTRACKING)
        new_gradients = np.where(is_better[:, None], new_gradients, gradients)
        _update(covariances, steps, gradients - new_gradients, is_better)
        points, gradients = np.where(is_better[:, None], trials, points), new_gradients
        values = np.where(is_better, reached, values)
    ends[runs], end_values[runs] = points, values
    return ends, end_values


def _update(
    covariances: FloatArray, steps: FloatArray, decreases: FloatArray, has_moved: BoolArray
) -> None:
    """The BFGS update of inverse Hessians, by steps and the decreases of the gradient over them."""
    curvatures = np.vecdot(steps, decreases)
    is_concave = curvatures > 0
    inverse_curvatures = np.where(is_concave, 1 / curvatures, 0)
    predicted = np.matvec(covariances, decreases)
    along = np.vecdot(predicted, decreases) * inverse_curvatures
    # Far from the mode the density is flatter in every direction, which BFGS is slow to learn.
    widening = np.minimum(np.maximum(1 / along, 1), _MOST_WIDENING)
    # Where the gradient grew, only a longer step is known to be right.
    widening = np.where(is_concave, widening, np.where(has_moved, _GROWTH, 1))
    factors = ((1 + along * widening) / 2)[:, None] * steps - widening[:, None] * predicted
    half = steps[:, :, None] * (inverse_curvatures[:, None] * factors)[:, None]
    covariances *= widening[:, None, None]
    covariances += half
    covariances += half.mT
