"""The search for modes that draws have missed: many short optimisations, then a closer look."""

from functools import partial

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, zero_where_undefined
from posteriori.methods.modes import landscape
from posteriori.methods.modes.laplace import Mode, mode_near
from posteriori.methods.modes.optimise import Optimiser
from posteriori.methods.rows import at_rows
from posteriori.methods.target import Target

NEGLIGIBLE_LOG_MASS = 12.0  # nats below the greatest mode, by Laplace's approximation
MOST_MODES = 24  # that can be weighed
MOST_COORDINATES_MEASURED = 500  # up to which Laplace's method measures every abandoned position

# The short optimisations
_FEWEST_OPTIMISATIONS = 4  # whatever they cost
_MOST_STEPS = 60
_TOLERANCE = 0.5  # nats
_OVERHEAD_PER_STEP = 300  # instructions, besides the gradient
_OVERHEAD_PER_COORDINATE = 20

# The closer looks
_MOST_LOOKS = 40
_MOST_MISSES = 5  # looks that find no mode
_MANY_COORDINATES = 50  # beyond them, a whole optimisation is expensive and mostly ends in a funnel
_PROBES_IN_SDS = (-1, -0.1, 0.1, 1)  # along each axis of a mode that did not converge
_GREATEST_RISE = 0.5  # nats, from a mode to those probes


def optimise_from(
    target: Target, starts: FloatArray, scale: FloatArray, instructions: float, fewest: int = 0
) -> FloatArray:
    """Rough optima from the first `fewest` starts, and as many more as `instructions` pay for."""
    optimiser = Optimiser(target, scale)
    cost = target.cost + _OVERHEAD_PER_COORDINATE * target.size + _OVERHEAD_PER_STEP
    optima = []
    for done, start in enumerate(starts):
        if instructions <= 0 and done >= fewest + _FEWEST_OPTIMISATIONS:
            break
        optimum = optimiser.run(start, tolerance=_TOLERANCE, most_steps=_MOST_STEPS)
        instructions -= optimum.evaluations * cost
        if np.isfinite(optimum.log_density):
            optima.append(optimum.point)
    return np.array(optima).reshape(-1, target.size)


def separated_by_valley(
    target: Target, points: FloatArray, known: FloatArray, scale: FloatArray
) -> BoolArray:
    """Which points have a valley between them and the nearest of the `known` ones."""
    return landscape.separated_by_valley(partial(at_rows, target), points, known, scale)


def distinct_modes(
    target: Target, points: FloatArray, scale: FloatArray, known: list[Mode], draws: FloatArray
) -> list[Mode]:
    """The `known` modes, which cover the `draws` if there are any, and those the points lead to."""
    modes = list(known)
    visited = [*(mode.gaussian.mean for mode in known), *draws] if known else []

    def is_new(candidates: FloatArray) -> BoolArray:
        if not visited or not len(candidates):
            return np.ones(len(candidates), bool)
        return separated_by_valley(target, candidates, np.array(visited), scale)

    points = points[np.argsort(-zero_where_undefined(at_rows(target, points)))]
    misses = 0
    for _ in range(_MOST_LOOKS):
        points = points[is_new(points)]
        if not len(points) or misses > _MOST_MISSES:
            break
        start, points = points[0], points[1:]
        mode, counts = _look_closer(target, start, known)
        if not counts:
            misses += 1
        elif is_new(mode.gaussian.mean[None])[0] and not any(_same(mode, old) for old in modes):
            modes.append(mode)
        visited += [start, mode.gaussian.mean]
    return modes


def non_negligible(modes: list[Mode], known: list[Mode]) -> list[Mode]:
    """The modes that may hold some of the mass. The `known` ones come first, and always stay."""
    least = max((mode.log_mass for mode in modes), default=0) - NEGLIGIBLE_LOG_MASS
    return modes[: len(known)] + [mode for mode in modes[len(known) :] if mode.log_mass > least]


def _look_closer(target: Target, start: FloatArray, known: list[Mode]) -> tuple[Mode, bool]:
    """Laplace's approximation from a start, and whether it counts as a mode.

    A region without a maximum, such as a funnel, counts if its mass matters beside a known mode's.
    """
    cautious = bool(known) and target.size > _MANY_COORDINATES
    mode = mode_near(target, start, cautious)
    if _is_maximum(target, mode):
        return mode, True
    if not known:
        return mode, False
    if not cautious:
        mode = mode_near(target, start, cautious=True)
    return mode, mode.log_mass > known[0].log_mass - NEGLIGIBLE_LOG_MASS


def _is_maximum(target: Target, mode: Mode) -> bool:
    """A mode at a wall or a kink never converges, but no step from it leads much higher."""
    if mode.converged or target.size > _MANY_COORDINATES:
        return mode.converged
    steps = np.vstack([length * mode.gaussian.scale.T for length in _PROBES_IN_SDS])
    highest = zero_where_undefined(at_rows(target, mode.gaussian.mean + steps)).max()
    return bool(np.isfinite(mode.log_mass) and highest < mode.log_density + _GREATEST_RISE)


def _same(first: Mode, second: Mode) -> bool:
    """Whether each lies within one sd of the other."""
    a, b = first.gaussian, second.gaussian
    gaps = a.to_standard(b.mean), b.to_standard(a.mean)
    return bool(max(gap @ gap for gap in gaps) < 1)
