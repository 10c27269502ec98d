"""The search for modes that a set of draws has missed: many short climbs, then a closer look."""

import numpy as np

from posteriori.methods.modes.laplace import Mode, mode_near
from posteriori.methods.modes.optimise import Climber
from posteriori.methods.rows import at_rows, zero_where_undefined
from posteriori.methods.target import Target

NEGLIGIBLE = 12.0  # nats of mass below the greatest mode, by Laplace's approximation
MOST_MODES = 24
MOST_COORDINATES_MEASURED = 500  # up to which Laplace's method measures every abandoned position
_FEWEST_CLIMBS, _MOST_STEPS = 4, 60
_VALLEY = 2.0  # nats below the lower end of a straight path
_ALONG = np.array([0.0, 0.03, 0.15, 0.35, 0.5, 0.65, 0.85, 0.97, 1.0])[:, None]
_MANY = 50  # coordinates
_LOOKS, _MOST_MISSES = 40, 5  # closer looks at the end of a climb, and those that find no summit


def scattered_starts(
    draws: np.ndarray, prior: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Starts in opposite pairs: in turn from the prior, and 8 to 40 sds around the draws.

    The first is the draws' mirror image in 0, for a sign that the data cannot
    tell. Columns of `prior` that are not finite have no prior to draw from.
    """
    signs = np.resize([1.0, -1.0], count)[:, None]
    z = rng.standard_normal((count // 2, draws.shape[1])).repeat(2, axis=0) * signs
    reach = np.resize(np.repeat([20.0, 40.0, 8.0], 2), count)[:, None]
    starts = draws.mean(0) + draws.std(0) * reach * z
    middle = np.median(prior, axis=0)
    wide = middle + 1.5 * signs * (prior[: count // 2].repeat(2, axis=0) - middle)
    # Beyond the reach of both the prior and the draws, a climb is long and finds nothing.
    lowest = np.minimum(wide.min(0), draws.min(0) - 3 * draws.std(0))
    highest = np.maximum(wide.max(0), draws.max(0) + 3 * draws.std(0))
    starts = np.fmin(np.fmax(starts, lowest), highest)
    starts = np.where((np.arange(count) % 4 < 2)[:, None] & np.isfinite(wide), wide, starts)
    centred = np.abs(middle) < prior.std(0)
    return np.vstack([np.where(centred | np.isnan(middle), -draws[0], draws[0]), starts])


def optimise_from(
    target: Target, starts: np.ndarray, scale: np.ndarray, instructions: float, fewest: int = 0
) -> np.ndarray:
    """The ends of climbs from the first starts, as many as the `instructions` pay for."""
    climber, ends = Climber(target, scale), []
    for done, start in enumerate(starts):
        if instructions <= 0 and done >= fewest + _FEWEST_CLIMBS:
            break
        summit = climber.climb(start, 0.5, _MOST_STEPS)
        instructions -= summit.calls * (target.cost + 20 * target.size + 300)
        if np.isfinite(summit.log_density):
            ends.append(summit.point)
    return np.array(ends).reshape(-1, target.size)


def separated_by_valley(
    target: Target, points: np.ndarray, known: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Which points have a valley between them and the nearest of the `known` ones."""
    centre = known.mean(0)
    a, b = (points - centre) / scale, (known - centre) / scale
    nearest = known[(np.einsum("ij,ij->i", b, b) - 2 * a @ b.T).argmin(1)]
    paths = points[:, None] + _ALONG * (nearest - points)[:, None]
    heights = zero_where_undefined(at_rows(target, paths.reshape(-1, target.size)))
    heights = heights.reshape(len(points), len(_ALONG))
    return heights.min(1) < heights[:, [0, -1]].min(1) - _VALLEY


def distinct_modes(
    target: Target, points: np.ndarray, scale: np.ndarray, known: list[Mode], draws: np.ndarray
) -> list[Mode]:
    """The `known` modes, which cover the `draws` if there are any, and those the points lead to."""
    modes, seen = list(known), [each.gaussian.mean for each in known]
    seen += list(draws) if known else []
    points = points[np.argsort(-zero_where_undefined(at_rows(target, points)))]
    misses = 0
    for _ in range(_LOOKS):
        if seen and len(points):
            points = points[separated_by_valley(target, points, np.array(seen), scale)]
        if not len(points) or misses > _MOST_MISSES:
            break
        start, points = points[0], points[1:]
        # With many coordinates a whole climb is dear, and mostly ends in a funnel.
        mode = mode_near(target, start, cautious=bool(known) and target.size > _MANY)
        if not (real := _is_summit(target, mode)) and known:
            mode = mode if target.size > _MANY else mode_near(target, start, cautious=True)
            real = mode.log_mass > known[0].log_mass - NEGLIGIBLE
        summit = mode.gaussian.mean
        if real and (
            not seen or separated_by_valley(target, summit[None], np.array(seen), scale)[0]
        ):
            modes += [] if any(_same(mode, each) for each in modes) else [mode]
        seen, misses = [*seen, start, summit], misses + (not real)
    return modes


def non_negligible(modes: list[Mode], known: list[Mode]) -> list[Mode]:
    """The modes that may hold some of the mass, and the `known` ones in any case."""
    least = max((each.log_mass for each in modes), default=0) - NEGLIGIBLE
    return [each for k, each in enumerate(modes) if k < len(known) or each.log_mass > least]


def _is_summit(target: Target, mode: Mode) -> bool:
    """A mode at a wall or a kink never settles, but no step from it leads much higher."""
    if mode.converged or target.size > _MANY:
        return mode.converged
    steps = np.vstack([length * mode.gaussian.scale.T for length in (-1, -0.1, 0.1, 1)])
    heights = zero_where_undefined(at_rows(target, mode.gaussian.mean + steps))
    return bool(np.isfinite(mode.log_mass) and heights.max() < mode.log_density + 0.5)


def _same(a: Mode, b: Mode) -> bool:
    gaps = a.gaussian.to_standard(b.gaussian.mean), b.gaussian.to_standard(a.gaussian.mean)
    return max(gap @ gap for gap in gaps) < 1
