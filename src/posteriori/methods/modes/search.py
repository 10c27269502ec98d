"""The search for modes that a set of draws has missed: many short climbs, then a closer look."""

import numpy as np

from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.metric import diagonal, fitted_scale
from posteriori.methods.hmc.trajectory import ACCEPTANCE
from posteriori.methods.modes.laplace import Mode, mode_near
from posteriori.methods.modes.optimise import Climber
from posteriori.methods.rows import at_rows, zero_where_undefined
from posteriori.methods.target import Target
from posteriori.methods.threads import Workers

NEGLIGIBLE = 12.0  # nats of mass below the greatest mode, by Laplace's approximation
MOST_MODES = 24
_FEWEST_CLIMBS, _MOST_STEPS = 4, 60
_VALLEY = 2.0  # nats below the lower end of a straight path
_ALONG = np.array([0.0, 0.03, 0.15, 0.35, 0.5, 0.65, 0.85, 0.97, 1.0])[:, None]
_MANY = 50  # coordinates
_LOOKS, _MOST_MISSES = 40, 5  # closer looks at the end of a climb, and those that find no summit
_MOST_TRIALS, _TRIAL_RUNS, _TRIAL_DRAWS = 24, 4, 16
_FAR_TOO_LIGHT = 100.0  # nats


def scattered(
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


def climbs(
    target: Target, starts: np.ndarray, scale: np.ndarray, instructions: float, fewest: int = 0
) -> np.ndarray:
    """The ends of climbs from the first starts, as many as the `instructions` pay for."""
    climber, ends = Climber(target, scale), []
    for done, start in enumerate(starts):
        if instructions <= 0 and done >= fewest + _FEWEST_CLIMBS:
            break
        summit = climber.climb(start, 0.5, _MOST_STEPS)
        instructions -= summit.calls * (target.cost + 20 * target.size + 300)
        if np.isfinite(summit.value):
            ends.append(summit.point)
    return np.array(ends).reshape(-1, target.size)


def cut_off(target: Target, points: np.ndarray, known: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Which points have a valley between them and the nearest of the `known` ones."""
    centre = known.mean(0)
    a, b = (points - centre) / scale, (known - centre) / scale
    nearest = known[(np.einsum("ij,ij->i", b, b) - 2 * a @ b.T).argmin(1)]
    paths = points[:, None] + _ALONG * (nearest - points)[:, None]
    heights = zero_where_undefined(at_rows(target, paths.reshape(-1, target.size)))
    heights = heights.reshape(len(points), len(_ALONG))
    return heights.min(1) < heights[:, [0, -1]].min(1) - _VALLEY


def beyond(
    target: Target,
    ends: np.ndarray,
    draws: np.ndarray,
    scale: np.ndarray,
    prior: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The ends of climbs that are cut off from the draws, and may hold some mass.

    A mode is taken to be no wider than the prior, or without one than 100 times the draws. A climb
    may also stall in a funnel or on a ledge, which a short chain from its end leaves again.
    """
    if not len(ends) or not len(ends := ends[cut_off(target, ends, draws, scale)]):
        return ends
    widest = np.nan_to_num(prior.std(0) / scale, nan=100, posinf=100).clip(1, None)
    usual, heights = at_rows(target, draws[::10]).mean(), at_rows(target, ends)
    order = np.argsort(-heights)
    ends = ends[order[heights[order] > usual - 3 * NEGLIGIBLE - np.log(widest).sum()]]
    # So short a chain measures the mass only roughly.
    least = usual + np.log(scale).sum() - NEGLIGIBLE - 3 - target.size / 3
    kept: list[np.ndarray] = []
    light = 0
    for end in ends[:_MOST_TRIALS]:
        if kept and not cut_off(target, end[None], np.array(kept), scale)[0]:
            continue
        rest = end
        for _ in range(_TRIAL_RUNS):
            rest, mass = _come_to_rest(target, rest, scale, rng)
            if not (mass > least and cut_off(target, rest[None], draws, scale)[0]):
                break
        else:
            kept.append(end)
        if (light := light + (mass < least - _FAR_TOO_LIGHT)) == 2:  # and the rest lie lower
            break
    return np.array(kept).reshape(-1, target.size)


def _come_to_rest(
    target: Target, start: np.ndarray, scale: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Where a short chain ends, and the log density plus the log volume there."""
    chain = Chains(target, start[None], [rng])
    chain.metrics, chain.tuning[:, ACCEPTANCE] = [diagonal(scale)], 0.7
    with Workers(1) as workers:
        run = chain.run(_TRIAL_DRAWS, workers, lambda _: None, tune=True, depth=4)
    x, slopes = (each[0, _TRIAL_DRAWS // 2 :] for each in (run.draws, run.gradients))
    widths = fitted_scale(x - x.mean(0), slopes - slopes.mean(0), scale)
    return x[-1], run.statistics["log_density"].max() + np.log(widths).sum()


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
            points = points[cut_off(target, points, np.array(seen), scale)]
        if not len(points) or misses > _MOST_MISSES:
            break
        start, points = points[0], points[1:]
        # With many coordinates a whole climb is dear, and mostly ends in a funnel.
        mode = mode_near(target, start, cautious=bool(known) and target.size > _MANY)
        if not (real := _is_summit(target, mode)) and known:
            mode = mode if target.size > _MANY else mode_near(target, start, cautious=True)
            real = mode.log_mass > known[0].log_mass - NEGLIGIBLE
        summit = mode.gaussian.mean
        if real and (not seen or cut_off(target, summit[None], np.array(seen), scale)[0]):
            modes += [] if any(_same(mode, each) for each in modes) else [mode]
        seen, misses = [*seen, start, summit], misses + (not real)
    return modes


def weighty(modes: list[Mode], known: list[Mode]) -> list[Mode]:
    """The modes that may hold some of the mass, and the `known` ones in any case."""
    least = max((each.log_mass for each in modes), default=0) - NEGLIGIBLE
    return [each for k, each in enumerate(modes) if k < len(known) or each.log_mass > least]


def _is_summit(target: Target, mode: Mode) -> bool:
    """A mode at a wall or a kink never settles, but no step from it leads much higher."""
    if mode.settled or target.size > _MANY:
        return mode.settled
    steps = np.vstack([length * mode.gaussian.root.T for length in (-1, -0.1, 0.1, 1)])
    heights = zero_where_undefined(at_rows(target, mode.gaussian.mean + steps))
    return bool(np.isfinite(mode.log_mass) and heights.max() < mode.height + 0.5)


def _same(a: Mode, b: Mode) -> bool:
    gaps = a.gaussian.to_standard(b.gaussian.mean), b.gaussian.to_standard(a.gaussian.mean)
    return max(gap @ gap for gap in gaps) < 1
