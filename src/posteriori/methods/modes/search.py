"""The search for modes that draws have missed: many short optimisations, then a closer look."""

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, zero_where_undefined
from posteriori.methods.modes.laplace import Mode, mode_near
from posteriori.methods.modes.optimise import Optimiser
from posteriori.methods.rows import at_rows
from posteriori.methods.target import Target

NEGLIGIBLE_LOG_MASS = 12.0  # nats below the greatest mode, by Laplace's approximation
MOST_MODES = 24  # that can be weighed
MOST_COORDINATES_MEASURED = 500  # up to which Laplace's method measures every abandoned position

# Starting points
_DISTANCES_IN_SDS = (20.0, 40.0, 8.0)  # from the draws, in turn
_PRIOR_WIDENING = 1.5
_DISTANCES_ALONG_AXES = 3 * 1.6 ** np.arange(12)  # in sds, up to 500

# The short optimisations
_FEWEST_OPTIMISATIONS = 4  # whatever they cost
_MOST_STEPS = 60
_TOLERANCE = 0.5  # nats
_OVERHEAD_PER_STEP = 300  # instructions, besides the gradient
_OVERHEAD_PER_COORDINATE = 20

# Valleys
_VALLEY_DEPTH = 2.0  # nats below the lower end of a straight path
_PLACES_ON_PATH = np.array([0.0, 0.03, 0.15, 0.35, 0.5, 0.65, 0.85, 0.97, 1.0])[:, None]

# The closer looks
_MOST_LOOKS = 40
_MOST_MISSES = 5  # looks that find no mode
_MANY_COORDINATES = 50  # beyond them, a whole optimisation is expensive and mostly ends in a funnel
_PROBES_IN_SDS = (-1, -0.1, 0.1, 1)  # along each axis of a mode that did not converge
_GREATEST_RISE = 0.5  # nats, from a mode to those probes


def scattered_starts(
    draws: FloatArray, prior: FloatArray, count: int, rng: np.random.Generator
) -> FloatArray:
    """`count` starts in opposite pairs, in turn from the prior and from far around the draws.

    Before them comes a draw's mirror image in 0, for a sign that the data cannot tell. `prior` has
    draws from the prior; columns that are not finite have none.
    """
    mean, sd = draws.mean(0), draws.std(0)
    signs = np.resize([1.0, -1.0], count)[:, None]
    normals = rng.standard_normal((count // 2, draws.shape[1])).repeat(2, axis=0) * signs
    distances = np.resize(np.repeat(_DISTANCES_IN_SDS, 2), count)[:, None]
    around_draws = mean + sd * distances * normals

    median = np.median(prior, axis=0)
    deviations = prior[: count // 2].repeat(2, axis=0) - median
    from_prior = median + _PRIOR_WIDENING * signs * deviations

    # Beyond the range of both the prior and the draws, an optimiser takes long and finds nothing.
    lowest = np.minimum(from_prior.min(0), draws.min(0) - 3 * sd)
    highest = np.maximum(from_prior.max(0), draws.max(0) + 3 * sd)
    around_draws = np.fmin(np.fmax(around_draws, lowest), highest)

    is_turn_of_prior = (np.arange(count) % 4 < 2)[:, None]
    starts = np.where(is_turn_of_prior & np.isfinite(from_prior), from_prior, around_draws)
    may_change_sign = (np.abs(median) < prior.std(0)) | np.isnan(median)
    return np.vstack([np.where(may_change_sign, -draws[0], draws[0]), starts])


def rises_along_axes(target: Target, centre: FloatArray, sd: FloatArray) -> FloatArray:
    """Far out on each side of each axis, the highest point at which the density rises again."""
    directions = np.vstack([np.diag(sd), -np.diag(sd)])
    points = centre + _DISTANCES_ALONG_AXES[:, None] * directions[:, None]
    heights = zero_where_undefined(at_rows(target, points.reshape(-1, target.size)))
    heights = heights.reshape(points.shape[:2])
    has_risen = (heights[:, 1:] > heights[:, :-1] + _VALLEY_DEPTH) & (heights[:, 1:] > -1e15)
    best = np.where(has_risen, heights[:, 1:], -np.inf).argmax(1)
    return points[np.arange(len(points)), 1 + best][has_risen.any(1)]


def least_explained(
    target: Target, points: FloatArray, known: list[Mode], count: int
) -> FloatArray:
    """The points at which the density has fallen least, against what the known modes predict.

    One value for each point finds a small basin far sooner than an optimisation from each would.
    """
    predicted = [
        mode.log_density + mode.gaussian.log_volume + mode.gaussian.log_density(points)
        for mode in known
    ]
    top = max(mode.log_density for mode in known) + _VALLEY_DEPTH
    share_of_fall = (top - at_rows(target, points)) / (top - np.max(predicted, axis=0))
    return points[np.argsort(share_of_fall)[:count]]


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
    centre = known.mean(0)
    a, b = (points - centre) / scale, (known - centre) / scale
    # |a - b|² less |a|², which is the same for every b
    nearest = known[(np.einsum("ij,ij->i", b, b) - 2 * a @ b.T).argmin(1)]
    paths = points[:, None] + _PLACES_ON_PATH * (nearest - points)[:, None]
    log_densities = zero_where_undefined(at_rows(target, paths.reshape(-1, target.size)))
    log_densities = log_densities.reshape(len(points), len(_PLACES_ON_PATH))
    lower_end = log_densities[:, [0, -1]].min(1)
    return log_densities.min(1) < lower_end - _VALLEY_DEPTH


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
