"""The peaks of a density of a few coordinates, found from its values alone, many per call."""

from collections.abc import Callable
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.methods.grid.scan import Survey, beyond_a_valley, candidates

# The log density at each row of points; never NaN.
Density = Callable[[FloatArray], FloatArray]

NEGLIGIBLE = 15.0  # nats below the top
MOST_PEAKS = 8  # each gets a lattice of its own; with more, the grid gives up

# Starting points
_FEW_STARTS = 96
_MANY_STARTS = 20_000  # if none of the few is possible, or a second peak is found
_BEST_STARTS = 400  # of the many, among which further peaks are looked for
_FAR_APART = 25  # squared sds, from which a start may lead to another peak
_ABSURD = -1e6  # nats, as under exp(1000 x)
_MOST_LOOKS = 24  # at the points of a survey
_MOST_MISSES = 3  # looks that end at a known peak, as they do along a curved ridge

# Newton's method
_MOST_ITERATIONS = 100
_STEPS = np.array([0, 1 / 64, 1 / 8, 0.5, 1, 2, 5, 20])[:, None]  # in Newton steps
_SHORT_STEPS = 4.0 ** -np.arange(4, 16)[:, None]  # below an exponential, Newton overshoots by far
_SIDESTEPS = np.array([-1, -0.1, -0.01, 0.01, 0.1, 1])[:, None]  # in sds
_RADIUS = 0.3  # of the finite differences, in sds
_LEAST_CURVATURE = 0.01  # per squared sd; an iteration widens an sd at most tenfold
_GREATEST_CURVATURE = 1e4
_GREATEST_TRUSTED_CURVATURE = 30
_SMALL_DECREMENT = 0.1  # squared sds to the peak that Newton's method predicts
_SAME_PEAK = 9  # squared sds
_LEAST_RISE = 0.01  # nats; an iteration that gains less has stalled
_MOST_STALLS = 8
_NARROWEST = 1e-16  # of a ridge, as a share of its length; rounding could make it 0
_CUT = 1e3  # of a width at which the density overflows
_MOST_CUTS = 30

# Rays from a peak
_RATIO = 1.3  # between the distances of neighbouring points
_MOST_RESCALINGS = 5
_STEEPEST = 1000.0  # nats per squared sd; a ray that has fallen faster shows no other peak
_MOST_RISING_RAYS = 4


class Peak(NamedTuple):
    """Near the peak, the density is like that of `centre + scale @ standard normal`.

    `reach` has two rows: how far the density matters below and above it along each axis, in sds.
    """

    centre: FloatArray
    scale: FloatArray
    log_density: float
    reach: FloatArray | None = None

    @property
    def log_volume(self) -> float:
        return float(np.log(np.diagonal(self.scale)).sum())

    @property
    def log_mass(self) -> float:
        return self.log_density + self.log_volume

    def squared_distances(self, points: FloatArray) -> FloatArray:
        """The squared distance of each point, in sds."""
        return (((points - self.centre) @ np.linalg.inv(self.scale).T) ** 2).sum(-1)


def find_peaks(
    density: Density, limits: FloatArray, rng: np.random.Generator, survey: Survey | None = None
) -> list[Peak]:
    """The peaks that matter, at most one more than `MOST_PEAKS`; none if no point is possible.

    Rays leave each peak, and Newton's method starts where the density rises along one. It also
    starts where the `survey` points. A second peak suggests more, so it sets off a much denser
    search. `limits` bound the coordinates.
    """
    for count in (_FEW_STARTS, _MANY_STARTS):
        starts, log_densities = _starting_points(density, limits, count, rng)
        if log_densities.max() > -np.inf:
            break
    else:
        return []
    search = _PeakSearch(density, limits, rng)
    search.follow(starts[log_densities.argmax()])
    if survey is not None and search.kept:
        search.follow_survey(survey)
    return search.kept


class _PeakSearch:
    """The peaks that were `seen` so far, and those of them that are `kept` since they matter."""

    def __init__(self, density: Density, limits: FloatArray, rng: np.random.Generator) -> None:
        self.density, self.limits, self.rng = density, limits, rng
        self.seen: list[Peak] = []
        self.kept: list[Peak] = []

    def follow(self, start: FloatArray, widest: FloatArray | float = np.inf) -> None:
        """Optimise from the start, and from wherever the peaks that this finds suggest."""
        density, limits, seen = self.density, self.limits, self.seen
        pending = [start]
        while pending and len(self.kept) <= MOST_PEAKS:
            peak = _optimise(density, pending.pop(0), limits, seen, widest)
            if peak is None:
                continue
            seen.append(peak)
            if not self.kept or peak.log_mass > _least_log_mass(self.kept):
                peak, rises = _measured(density, peak, limits)
                least = _least_log_mass([*self.kept, peak])
                self.kept = [other for other in [*self.kept, peak] if other.log_mass >= least]
                pending += rises
            if len(seen) == 2:
                starts, log_densities = _starting_points(density, limits, _MANY_STARTS, self.rng)
                pending += _far_apart(starts[np.argsort(-log_densities)[:_BEST_STARTS]], seen)

    def follow_survey(self, survey: Survey) -> None:
        """Follow each of the survey's points that a valley parts from every peak."""
        best = max(self.kept, key=lambda peak: peak.log_mass)
        sd = np.linalg.norm(best.scale, axis=1)
        points = candidates(self.density, survey, best.centre, sd)
        compared = misses = 0
        for _ in range(_MOST_LOOKS):
            for peak in self.seen[compared:]:
                points = points[beyond_a_valley(self.density, points, peak.centre)]
            compared = len(self.seen)
            if not len(points) or misses > _MOST_MISSES:
                return
            # Wide differences would step over a narrow peak, and on to a known one.
            self.follow(points[0], widest=sd)
            points = points[1:]
            misses += len(self.seen) == compared


def _least_log_mass(peaks: list[Peak]) -> float:
    """Of a peak that matters beside these."""
    return max(peak.log_mass for peak in peaks) - NEGLIGIBLE


def _starting_points(
    density: Density, limits: FloatArray, count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Random points of every size, most of them small, and their log densities."""
    shape = (count, len(limits))
    greatest_sd = 10 * np.minimum(limits, 1e7) / 300
    points = rng.standard_normal(shape) * greatest_sd ** (rng.random(shape) ** 2)
    points[:12] *= 0.2 ** np.arange(12)[:, None]  # for the coefficient of a large predictor
    log_densities = density(points)
    if log_densities.max() < _ABSURD:  # that predictor may be in far larger units still
        points[12] = 0
        log_densities = density(points)
    return points, log_densities


def _far_apart(points: FloatArray, known: list[Peak]) -> list[FloatArray]:
    """The first few points that are far from the known peaks and from each other."""
    for peak in known:
        points = points[peak.squared_distances(points) > _FAR_APART]
    chosen: list[FloatArray] = []
    while len(points) and len(chosen) < MOST_PEAKS:
        chosen.append(points[0])
        like_known = known[0]._replace(centre=points[0])
        points = points[like_known.squared_distances(points) > _FAR_APART]
    return chosen


@cache
def _stencil(size: int) -> tuple[FloatArray, FloatArray]:
    """Offsets in opposite pairs around 0, and the map from rises there to the derivatives."""
    axes = np.eye(size)
    half = _RADIUS * np.array([*axes, *(a + b for a, b in combinations(axes, 2))])
    offsets = np.concatenate([half, np.zeros((1, size)), -half[::-1]])
    squares = -0.5 * (offsets[:, :, None] * offsets[:, None, :]).reshape(len(offsets), -1)
    return offsets, np.linalg.pinv(np.hstack([offsets, squares]))


def _optimise(
    density: Density,
    x: FloatArray,
    limits: FloatArray,
    known: list[Peak],
    widest: FloatArray | float,
) -> Peak | None:
    """Newton's method by finite differences; None if it leads to a known peak.

    Each call of the density tries several step lengths, and brings the differences around all.
    """
    size = len(x)
    offsets, _ = _stencil(size)
    middle = len(offsets) // 2
    scale = np.diag(np.minimum(_first_widths(density, x), widest))
    trials = x[None]
    log_density = -np.inf
    stalls = 0
    for _ in range(_MOST_ITERATIONS):
        values = density((trials[:, None] + offsets @ scale.T).reshape(-1, size))
        values = values.reshape(len(trials), -1)
        best = values[:, middle].argmax()
        x, reached = trials[best], values[best, middle]
        if reached == -np.inf or any(peak.squared_distances(x) < _SAME_PEAK for peak in known):
            return None
        stalls = stalls + 1 if reached < log_density + _LEAST_RISE else 0
        log_density = reached

        rises = values[best] - log_density
        gradient, curvatures, axes = _standardised_derivatives(rises, size)
        scale = scale @ axes
        step = scale @ (gradient / np.maximum(np.abs(curvatures) / _GREATEST_CURVATURE, 1))
        is_level = gradient @ gradient < _SMALL_DECREMENT
        is_trusted = (
            curvatures[0] > _LEAST_CURVATURE and curvatures[-1] < _GREATEST_TRUSTED_CURVATURE
        )
        if is_trusted and is_level:
            is_smooth = rises.min() > -5  # nats; next to a wall, the last step might cross it
            x = x + step if is_smooth else x
            break
        if stalls > _MOST_STALLS or (np.abs(x) > limits / 2).any():
            break
        if is_level and curvatures[0] < -_LEAST_CURVATURE:  # a saddle, or the floor of a valley
            step = scale[:, 0]
        trials = x + _STEPS * step
        if stalls and not is_level:  # a kink or a wall blocks the way: try each axis alone
            moves = np.diag(np.linalg.norm(scale, axis=1))
            trials = np.vstack([trials, x + np.kron(_SIDESTEPS, moves), x + _SHORT_STEPS * step])
    return Peak(x, _aligned(scale), log_density)


def _first_widths(density: Density, x: FloatArray) -> FloatArray:
    """A guess at each coordinate's sd, cut down while both sides of it overflow."""
    widths = 0.3 + 0.01 * np.abs(x)
    for _ in range(_MOST_CUTS):
        moves = np.diag(widths)
        values = density(np.vstack([x, x - moves, x + moves]))
        is_too_wide = values[1:].reshape(2, -1).max(axis=0) == -np.inf
        if not is_too_wide.any():
            break
        widths[is_too_wide] /= _CUT
    return widths


def _standardised_derivatives(
    rises: FloatArray, size: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """From the rises on the stencil: the gradient along new axes, the curvatures, and those axes.

    They are the principal axes, each one sd long.
    """
    if rises.min() == -np.inf:  # a wall: fall as steeply as the opposite side
        rises = np.where(rises > -np.inf, rises, -np.abs(rises[::-1]))
        rises[rises == -np.inf] = -10.0
    derivatives = _stencil(size)[1] @ rises.clip(-1e100, 1e100)
    curvatures, axes = np.linalg.eigh(derivatives[size:].reshape(size, size))
    axes /= np.sqrt(np.abs(curvatures).clip(_LEAST_CURVATURE, _GREATEST_CURVATURE))
    return derivatives[:size] @ axes, curvatures, axes


def _aligned(scale: FloatArray) -> FloatArray:
    """A triangular scale of the same shape; diagonal if nearly so, as tails follow the axes."""
    lower = np.linalg.qr(scale.T).R.T
    lower = lower * np.where(np.diagonal(lower) < 0, -1, 1)
    own = np.maximum(np.diagonal(lower), _NARROWEST * np.linalg.norm(lower, axis=1) + 1e-300)
    np.fill_diagonal(lower, own)
    return np.diag(own) if (own**2 > 0.7 * (lower**2).sum(1)).all() else lower


@cache
def _directions(size: int) -> FloatArray:
    """Unit vectors to the faces of a cube, lower then upper, and then to its edges and corners."""
    others = [ray for ray in product((-1, 0, 1), repeat=size) if np.count_nonzero(ray) > 1]
    rays = np.vstack([-np.eye(size), np.eye(size), *others])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _measured(density: Density, peak: Peak, limits: FloatArray) -> tuple[Peak, list[FloatArray]]:
    """The peak with its true widths and its reach, and the points where the density rises again."""
    size = len(peak.centre)
    scale = peak.scale
    directions = _directions(size)
    for attempt in range(_MOST_RESCALINGS + 1):
        furthest = np.clip(((4 * np.abs(peak.centre) + 10) / np.diagonal(scale)).max(), 300, 1e9)
        radii = _RATIO ** np.arange(np.log(furthest) / np.log(_RATIO))
        points = peak.centre + (directions @ scale.T)[:, None] * radii[:, None]
        values = density(points.reshape(-1, size)).reshape(len(directions), -1) - peak.log_density
        # A Gaussian has fallen by 2 nats at 2 sds. Walls and flat tops mislead the curvature.
        inside = np.logical_and.accumulate(values[: 2 * size] > -2, axis=1).sum(1)
        widths = (0.5 * _RATIO**inside).reshape(2, size).max(0) / 1.1
        widths = np.where(widths < 0.5, 0.25, np.where(widths > 3, widths, 1.0))
        is_too_wide = (limits < np.abs(scale * widths).T).any()
        if attempt == _MOST_RESCALINGS or (widths == 1).all() or is_too_wide:
            break
        scale = scale * widths
    matters = values + np.log(radii) > -NEGLIGIBLE
    spans = directions * (_RATIO * np.where(matters, radii, 1).max(1))[:, None]
    reach = np.stack([-spans.min(0), spans.max(0)])
    return Peak(peak.centre, scale, peak.log_density, reach), _rising_points(points, values, radii)


def _rising_points(points: FloatArray, values: FloatArray, radii: FloatArray) -> list[FloatArray]:
    """On a few rays, the highest point at which the log density, less the peak's, rises again."""
    earlier, later, radii = values[:, :-1], values[:, 1:], radii[1:]
    with np.errstate(invalid="ignore"):
        is_rising = later > earlier + 0.5 + 1e-6 * np.abs(later)
    # Another peak of a like width lifts the ray above this; lower rises are rounding or overflow.
    is_rising &= later > -_STEEPEST * radii**2
    is_rising &= radii**2 > _SAME_PEAK
    risen = np.where(is_rising, later, -np.inf)
    rays = np.argsort(-risen.max(1))[:_MOST_RISING_RAYS]
    return [points[ray, 1 + risen[ray].argmax()] for ray in rays if risen[ray].max() > -np.inf]
