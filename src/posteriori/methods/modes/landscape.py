"""What values of a density show of other modes: where to start, and the valleys between."""

from collections.abc import Callable, Sequence

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, zero_where_undefined
from posteriori.methods.gaussians import Gaussian

LogDensities = Callable[[FloatArray], FloatArray]

# Starting points
_DISTANCES_IN_SDS = (20.0, 40.0, 8.0)  # from the draws, in turn
_PRIOR_WIDENING = 1.5
DISTANCES_ALONG_AXES = 3 * 1.6 ** np.arange(12)  # in sds, up to 500
_DISTANCES_WITHOUT_PRIOR = np.array([5.0, 15.0, 50.0])  # sds of the draws
_SHRINKAGE = (0.4, 1.2)  # the range of the factor on a draw's distance from the prior's median
_DRAWS_FOR_A_MEDIAN = 192

# Valleys
VALLEY_DEPTH = 2.0  # nats below the lower end of a straight path
_PLACES_ON_PATH = np.array([0.0, 0.03, 0.15, 0.35, 0.5, 0.65, 0.85, 0.97, 1.0])[:, None]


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


def throughout_the_prior(
    prior: FloatArray, centre: FloatArray, sd: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """A point for each draw from the prior. Columns that are not finite lie around the centre."""
    count = len(prior)
    if not (is_drawn := np.isfinite(prior)).all():
        distances = _DISTANCES_WITHOUT_PRIOR[rng.integers(0, 3, (count, 1))]
        around = centre + distances * sd * rng.standard_normal(prior.shape)
        prior = np.where(is_drawn, prior, around)
    # In many coordinates, a prior's draws leave the inside of its range empty.
    median = np.median(prior[:_DRAWS_FOR_A_MEDIAN], axis=0)
    return median + rng.uniform(*_SHRINKAGE, (count, 1)) * (prior - median)


def least_explained(
    log_density: LogDensities,
    points: FloatArray,
    modes: Sequence[tuple[Gaussian, float]],
    count: int,
) -> FloatArray:
    """The points at which the density has fallen least, against what the modes predict.

    Each mode is a Gaussian and the log density at its centre. One value for each point finds a
    small basin far sooner than an optimisation from each would.
    """
    predicted = [top + own.log_volume + own.log_density(points) for own, top in modes]
    ceiling = max(top for _, top in modes) + VALLEY_DEPTH
    share_of_fall = (ceiling - log_density(points)) / (ceiling - np.max(predicted, axis=0))
    return points[np.argsort(share_of_fall)[:count]]


def upturns_along_axes(
    log_density: LogDensities, centre: FloatArray, steps: FloatArray, distances: FloatArray
) -> FloatArray:
    """Far out on each side along each row of `steps`, the highest point at which it rises again."""
    directions = np.vstack([steps, -steps])
    points = centre + distances[:, None] * directions[:, None]
    values = zero_where_undefined(log_density(points.reshape(-1, points.shape[-1])))
    values = values.reshape(points.shape[:2])
    has_risen = (values[:, 1:] > values[:, :-1] + VALLEY_DEPTH) & (values[:, 1:] > -1e15)
    best = np.where(has_risen, values[:, 1:], -np.inf).argmax(1)
    return points[np.arange(len(points)), 1 + best][has_risen.any(1)]


def separated_by_valley(
    log_density: LogDensities, points: FloatArray, known: FloatArray, scale: FloatArray
) -> BoolArray:
    """Which points have a valley between them and the nearest of the `known` ones."""
    centre = known.mean(0)
    a, b = (points - centre) / scale, (known - centre) / scale
    # |a - b|² less |a|², which is the same for every b
    nearest = known[(np.einsum("ij,ij->i", b, b) - 2 * a @ b.T).argmin(1)]
    paths = points[:, None] + _PLACES_ON_PATH * (nearest - points)[:, None]
    log_densities = zero_where_undefined(log_density(paths.reshape(-1, points.shape[-1])))
    log_densities = log_densities.reshape(len(points), len(_PLACES_ON_PATH))
    lower_end = log_densities[:, [0, -1]].min(1)
    return log_densities.min(1) < lower_end - VALLEY_DEPTH
