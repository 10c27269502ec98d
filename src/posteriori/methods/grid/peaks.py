"""The peaks of a density of a few coordinates, found from its values alone, many per call."""

from collections.abc import Callable
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

# The log density at each row of points; never NaN.
Density = Callable[[np.ndarray], np.ndarray]

NEGLIGIBLE = 15.0  # nats below the top
MOST_PEAKS = 8
_STEPS = np.array([0, 1 / 64, 1 / 8, 0.5, 1, 2, 5, 20])[:, None]  # in Newton steps
_SHORT_STEPS = 4.0 ** -np.arange(4, 16)[:, None]  # below an exponential, Newton overshoots by far
_SIDESTEPS = np.array([-1, -0.1, -0.01, 0.01, 0.1, 1])[:, None]  # in sds
_RADIUS = 0.3  # of the finite differences, in sds
_STEEPEST = 1000.0
_RATIO = 1.3  # between neighbouring points of a ray


class Peak(NamedTuple):
    """Near the peak, the density is like that of `centre + frame @ standard normal`.

    `reach` has two rows: how far the density matters below and above it along each axis, in sds.
    """

    centre: np.ndarray
    scale: np.ndarray
    log_density: float
    reach: np.ndarray | None = None

    @property
    def log_volume(self) -> float:
        return float(np.log(np.diagonal(self.scale)).sum())

    def squared_distances(self, points: np.ndarray) -> np.ndarray:
        """The squared distance of each point, in sds."""
        return (((points - self.centre) @ np.linalg.inv(self.scale).T) ** 2).sum(-1)


def find_peaks(density: Density, limits: np.ndarray, rng: np.random.Generator) -> list[Peak]:
    """The peaks that matter, at most one more than `MOST_PEAKS`; none if no point is possible.

    Rays leave each peak, and where the density rises along one a new climb begins. A second peak
    suggests more, so it sets off a much denser search. `limits` bound each coordinate's size.
    """
    for count in (96, 20_000):
        scouts, values = _scout(density, limits, count, rng)
        if values.max() > -np.inf:
            break
    else:
        return []
    pending = [scouts[values.argmax()]]
    seen: list[Peak] = []
    kept: list[Peak] = []
    while pending and len(kept) <= MOST_PEAKS:
        peak = _climb(density, pending.pop(0), limits, seen)
        if peak is None:
            continue
        seen.append(peak)
        if not kept or _log_mass(peak) > max(map(_log_mass, kept)) - NEGLIGIBLE:
            peak, rises = _survey(density, peak, limits)
            kept = _weighty([*kept, peak])
            pending += rises
        if len(seen) == 2:
            scouts, values = _scout(density, limits, 20_000, rng)
            pending += _apart(scouts[np.argsort(-values)[:400]], seen)
    return kept


def _log_mass(peak: Peak) -> float:
    return peak.log_density + peak.log_volume


def _weighty(peaks: list[Peak]) -> list[Peak]:
    least = max(map(_log_mass, peaks)) - NEGLIGIBLE
    return [each for each in peaks if _log_mass(each) >= least]


def _scout(
    density: Density, limits: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Random points of every size, most of them small."""
    shape = (count, len(limits))
    points = rng.standard_normal(shape) * (10 * np.minimum(limits, 1e7) / 300) ** (
        rng.random(shape) ** 2
    )
    points[:12] *= 0.2 ** np.arange(12)[:, None]  # for a slope on a predictor in large units
    return points, density(points)


def _apart(points: np.ndarray, known: list[Peak]) -> list[np.ndarray]:
    """The first few points that are far from the known peaks and from each other."""
    for each in known:
        points = points[each.squared_distances(points) > 25]
    chosen: list[np.ndarray] = []
    while len(points) and len(chosen) < MOST_PEAKS:
        chosen.append(points[0])
        points = points[known[0]._replace(centre=points[0]).squared_distances(points) > 25]
    return chosen


@cache
def _stencil(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Offsets in opposite pairs around 0, and the map from rises there to slope and curvature."""
    axes = np.eye(size)
    half = _RADIUS * np.array([*axes, *(a + b for a, b in combinations(axes, 2))])
    offsets = np.concatenate([half, np.zeros((1, size)), -half[::-1]])
    squares = -0.5 * (offsets[:, :, None] * offsets[:, None, :]).reshape(len(offsets), -1)
    return offsets, np.linalg.pinv(np.hstack([offsets, squares]))


def _climb(density: Density, x: np.ndarray, limits: np.ndarray, known: list[Peak]) -> Peak | None:
    """Newton's method by finite differences; None if it leads to a known peak.

    Each call tries several step lengths and brings the differences around all of them.
    """
    size = len(x)
    offsets, differences = _stencil(size)
    frame, trials = np.diag(0.3 + 0.01 * np.abs(x)), x[None]
    height, idle = -np.inf, 0
    for _ in range(100):
        values = density((trials[:, None] + offsets @ frame.T).reshape(-1, size))
        values = values.reshape(len(trials), -1)
        best = values[:, len(offsets) // 2].argmax()
        x, top = trials[best], values[best, len(offsets) // 2]
        if top == -np.inf or any(each.squared_distances(x) < 9 for each in known):
            return None
        idle, height = idle + 1 if top < height + 0.01 else 0, top
        rises = values[best] - top
        if rises.min() == -np.inf:  # a wall: fall as steeply as the opposite side
            rises = np.where(rises > -np.inf, rises, -np.abs(rises[::-1]))
            rises[rises == -np.inf] = -10.0
        found = differences @ rises.clip(-1e100, 1e100)
        curvatures, axes = np.linalg.eigh(found[size:].reshape(size, size))
        axes /= np.sqrt(np.abs(curvatures).clip(0.01, 1e4))
        slope, frame = found[:size] @ axes, frame @ axes
        trusted = curvatures[0] > 0.01 and curvatures[-1] < 30
        step = frame @ (slope / np.maximum(np.abs(curvatures) / 1e4, 1))
        if trusted and slope @ slope < 0.1:
            x = x + step if rises.min() > -5 and values[best].min() > -np.inf else x
            break
        if idle > 8 or (np.abs(x) > limits / 2).any():
            break
        if curvatures[0] < -0.01 and slope @ slope < 0.1:  # a saddle, or the floor of a valley
            step = frame[:, 0]
        trials = x + _STEPS * step
        if idle and slope @ slope > 0.1:  # a kink or a wall blocks the way: try each axis alone
            moves = np.diag(np.linalg.norm(frame, axis=1))
            trials = np.vstack([trials, x + np.kron(_SIDESTEPS, moves), x + _SHORT_STEPS * step])
    return Peak(x, _aligned(frame), height)


def _aligned(frame: np.ndarray) -> np.ndarray:
    """A triangular frame of the same shape; diagonal if nearly so, as tails follow the axes."""
    lower = np.linalg.qr(frame.T).R.T
    lower = lower * np.where(np.diagonal(lower) < 0, -1, 1)
    own = np.diagonal(lower)
    return np.diag(own) if (own**2 > 0.7 * (lower**2).sum(1)).all() else lower


@cache
def _directions(size: int) -> np.ndarray:
    """Unit vectors to the faces of a cube, lower then upper, and then to its edges and corners."""
    others = [each for each in product((-1, 0, 1), repeat=size) if np.count_nonzero(each) > 1]
    rays = np.vstack([-np.eye(size), np.eye(size), *others])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _survey(density: Density, peak: Peak, limits: np.ndarray) -> tuple[Peak, list[np.ndarray]]:
    """The peak with its true widths and its reach, and the points where the density rises again."""
    size, frame = len(peak.centre), peak.scale
    directions = _directions(size)
    for attempt in range(6):
        furthest = np.clip(((4 * np.abs(peak.centre) + 10) / np.diagonal(frame)).max(), 300, 1e9)
        radii = _RATIO ** np.arange(np.log(furthest) / np.log(_RATIO))
        points = peak.centre + (directions @ frame.T)[:, None] * radii[:, None]
        values = density(points.reshape(-1, size)).reshape(len(directions), -1) - peak.log_density
        # A Gaussian has fallen by 2 nats at 2 sds. Walls and flat tops mislead the curvature.
        inside = np.logical_and.accumulate(values[: 2 * size] > -2, axis=1).sum(1)
        widths = (0.5 * _RATIO**inside).reshape(2, size).max(0) / 1.1
        widths = np.where(widths < 0.5, 0.25, np.where(widths > 3, widths, 1.0))
        if attempt == 5 or (widths == 1).all() or (limits < np.abs(frame * widths).T).any():
            break
        frame = frame * widths
    weighty = values + np.log(radii) > -NEGLIGIBLE
    lengths = _RATIO * np.where(weighty, radii, 1).max(1)
    spans = directions * lengths[:, None]
    reach = np.stack([-spans.min(0), spans.max(0)])
    with np.errstate(invalid="ignore"):
        rising = values[:, 1:] > values[:, :-1] + 0.5 + 1e-6 * np.abs(values[:, 1:])
    # Another peak of a like width lifts the ray above this; lower rises are rounding or overflow.
    rising &= values[:, 1:] > -_STEEPEST * radii[1:] ** 2
    heights = np.where(rising & (radii[1:] > 3), values[:, 1:], -np.inf)
    rays = np.argsort(-heights.max(1))[:4]
    rises = [points[k, 1 + heights[k].argmax()] for k in rays if heights[k].max() > -np.inf]
    return Peak(peak.centre, frame, peak.log_density, reach), rises
