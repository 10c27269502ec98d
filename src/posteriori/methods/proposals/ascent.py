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

_SUFFICIENT_RISE = 1e-4  # Armijo's condition: the share of the rise that the slope promises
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
    spares_hessians = density.size * density.gradient_cost > _CALLS_PER_HESSIAN * density.overhead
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
        value, slope, curvature = density.expansion(point, scale, difference)
        if untested is not None and not value > untested.value:
            point, scale, untested = _line_search(density, untested), untested.scale, None
            continue
        if not np.isfinite(value):
            break
        if not np.isfinite(curvature).all():
            scale, untested = _SHRINKAGE_AT_A_WALL * scale, None
            continue
        turn, curvatures = whitened_by(curvature)
        scale, slope, untested = scale @ turn, slope @ turn, None
        iterate = _Iterate(point, value, scale, slope)
        is_steady = _lie_within(curvatures, _STEADY_CURVATURES)
        if may_have_kinks:
            near = density.size  # at a kink the slope never vanishes
        if slope @ slope < (near if is_steady else _NEAR_THE_MODE):
            if _lie_within(curvatures, _TRUSTED_CURVATURES):
                gaussian = Gaussian(point + scale @ slope, scale)
                return Laplace(gaussian, value + float(slope @ slope) / 2, converged=True)
        elif spares_hessians:
            known = np.array([value]), slope[None]
            (point,), _ = ascend(density, point[None], scale, _BFGS_STEPS_PER_HESSIAN, known=known)
        elif is_steady:
            point, untested = point + scale @ slope, iterate
        else:
            point = _line_search(density, iterate)
    return Laplace(Gaussian(point, scale), value, converged=False)


def whitened_by(curvature: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A matrix whose columns are one sd long under this curvature, and its rising eigenvalues."""
    curvatures, axes = np.linalg.eigh(curvature)
    # With absolute values a Newton step leads uphill at a saddle too.
    usable = np.abs(curvatures).clip(_LEAST_CURVATURE, _GREATEST_CURVATURE)
    return axes / np.sqrt(usable), curvatures


class _Iterate(NamedTuple):
    """A point and its log density, with the `scale` of its curvature and its slope along that."""

    point: FloatArray
    value: float
    scale: FloatArray
    slope: FloatArray


def _lie_within(rising: FloatArray, limits: tuple[float, float]) -> bool:
    return bool(limits[0] < rising[0] and rising[-1] < limits[1])


def _line_search(density: SplitDensity, iterate: _Iterate) -> FloatArray:
    """The best of several points along the Newton step, all evaluated at once."""
    trials = iterate.point + _STEP_LENGTHS[:, None] * (iterate.scale @ iterate.slope)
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
    """Where BFGS ends from each start, and how high, with one call a step for all of them.

    `scale` whitens the density, and step lengths are in its sds. A run ends once a step promises
    less than `gain` nats, or `has_arrived(points, log_densities)`. The values and slopes at the
    starts may be `known`.
    """
    points = starts.copy()
    values, slopes = known or density.slopes(points, scale)
    covariances = np.tile(np.eye(density.size), (len(points), 1, 1))
    longest = np.broadcast_to(longest_first_step, len(points)).copy()
    for _ in range(most_steps):
        steps = np.einsum("ijk,ik->ij", covariances, slopes)
        promised = np.einsum("ij,ij->i", steps, slopes)
        is_running = np.isfinite(values) & (promised > 2 * gain) & (promised < np.inf)
        if has_arrived is not None:
            is_running &= ~has_arrived(points, values)
        if not (runs := np.flatnonzero(is_running)).size:
            break
        full_lengths = np.linalg.norm(steps[runs], axis=1)
        shares = np.minimum(1, longest[runs] / full_lengths)
        steps = steps[runs] * shares[:, None]
        trials = points[runs] + steps @ scale.T
        reached, new_slopes = density.slopes(trials, scale)
        rose = reached > values[runs] + _SUFFICIENT_RISE * shares * promised[runs]
        rose &= np.isfinite(reached) & np.isfinite(new_slopes).all(1)
        lengths = shares * full_lengths
        longest[runs] = np.where(
            rose, np.maximum(longest[runs], _GROWTH * lengths), lengths / _BACKTRACKING
        )
        moved = runs[rose]
        falls = slopes[moved] - new_slopes[rose]
        covariances[moved] = _updated(covariances[moved], steps[rose], falls)
        points[moved], values[moved], slopes[moved] = trials[rose], reached[rose], new_slopes[rose]
    return points, values


def _updated(covariances: FloatArray, steps: FloatArray, falls: FloatArray) -> FloatArray:
    """The BFGS update of inverse Hessians, by steps and the falls of the slope along them."""
    curvatures = np.einsum("ij,ij->i", steps, falls)[:, None, None]
    turned = np.einsum("ijk,ik->ij", covariances, falls)
    along = np.einsum("ij,ij->i", turned, falls)[:, None] / curvatures[:, 0]
    # Far from the mode the density is flatter in every direction, which BFGS is slow to learn.
    widening = np.clip(1 / along, 1, _MOST_WIDENING)
    covariances, turned, along = (
        covariances * widening[:, None],
        turned * widening,
        along * widening,
    )
    half = steps[:, :, None] * (((1 + along) / 2 * steps - turned) / curvatures[:, 0])[:, None]
    updated = covariances + half + half.mT
    # Where the slope grew, only a longer step is known to be right.
    return np.where(curvatures > 0, updated, _GROWTH * covariances)
