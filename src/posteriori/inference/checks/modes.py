"""Modes that a solution has missed: looking for them, reporting them, and weighing them.

To weigh them, the density is split into smooth shares that add up to the whole, one around each
mode. Chains explore each share, and bridge sampling measures its mass.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.graph import evaluate_draws
from posteriori.inference.density.label_switching import Labelling, order_among
from posteriori.inference.density.unconstrained import Sampled, Space
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.approximate.bridge import bridge
from posteriori.methods.gaussians import gaussian_of
from posteriori.methods.hmc.nuts import Nuts
from posteriori.methods.hmc.trial_chains import candidate_modes
from posteriori.methods.hmc.warmup import warm_up
from posteriori.methods.modes import search
from posteriori.methods.modes.laplace import Mode, mode_near
from posteriori.methods.rows import at_rows
from posteriori.methods.threads import Workers

# Runs chains in a space from the given starts.
Explore = Callable[[Space, Settings, np.ndarray], Solution]

_STARTS, _MORE_STARTS, _LANDMARKS = 48, 192, 200
# The search may take this share of the sampler's instructions, and this many besides.
_SHARE, _ALLOWANCE = 0.035, 1_500_000
_FEWEST_BY_DIFFERENCES = 20
_WELL_JUDGED = 50  # coordinates; each further one adds doubt to the mass by Laplace's method
_CLAIM_DEGREES = 20
_LONGEST = 24  # times the requested draws
_MOST_SPLITS, _OVERLAP = 4, 0.001
_IN_ORDER = 0.99  # of the draws of a named method
_WEIGHTY = 0.002
_GREATEST_WEIGHT_ERROR = 0.02


def searched(solution: Solution, settings: Settings, explore: Explore | None = None) -> Solution:
    """The solution, once other modes were looked for. With `explore` they are taken in."""
    found: Sampled = solution.state
    space = found.space
    if space.has_one_mode:
        return _after(solution, "The log density is concave, so it has no other mode.")
    order = found.labelling if explore else order_among(space, found.points, settings)
    if order is not None:
        if not explore and order.holds(found.points.reshape(-1, space.size)).mean() < _IN_ORDER:
            remedy = "Put one of them in order with po.Ordered, or leave method= out."
            return _doubted(solution, f"{order.sentence} {remedy}")
        step = f"{order.sentence} The draws keep to one order; po.Ordered would state it."
        solution = replace(_after(solution, step), log_evidence=None, copies=order.copies)
    with space.exploring(), one_blas_thread(), np.errstate(all="ignore"):
        modes, starts = _modes(found, order, settings)
    if len(modes) < 2:
        return _after(solution, f"Climbed from {starts} scattered starts, and found no other mode.")
    if explore is None or len(modes) > search.MOST_MODES:
        obstacle = "They are too many to weigh" * bool(explore)
        return _doubted(solution, _several_modes(space, modes, obstacle))
    for _ in range(_MOST_SPLITS):
        weighed, modes, complete = _weighed(space, modes, solution.copies, settings, explore)
        if complete:
            break
    else:
        problem = _several_modes(space, modes, "They are too entangled to weigh")
        weighed = replace(weighed, problems=(problem, *weighed.problems))
    steps = [solution.steps[0], *solution.steps[-1:] * (order is not None)]
    steps.append(f"A search found {len(modes)} separate modes, which chains do not cross between.")
    return replace(weighed, steps=(*steps, *weighed.steps))


def _doubted(solution: Solution, problem: str) -> Solution:
    state = replace(solution.state, lasting=(problem,))
    return replace(solution, problems=(problem, *solution.problems), log_evidence=None, state=state)


def _after(solution: Solution, step: str) -> Solution:
    return replace(solution, steps=(*solution.steps, step))


def _modes(found: Sampled, order: Labelling | None, settings: Settings) -> tuple[list[Mode], int]:
    """All weighty modes if the draws miss one or lie apart, and the number of climbs."""
    space, target, rng = found.space, found.space.target, settings.generator("modes")
    stride = max(1, found.points[..., 0].size // _LANDMARKS)
    by_chain = found.points[:, ::stride]
    draws = by_chain.reshape(-1, space.size)
    scale = np.median(by_chain.std(1), axis=0) if by_chain.shape[1] > 1 else draws.std(0)
    scale = np.where((scale > 1e-100) & (scale < 1e100), scale, 1.0)
    prior = space.prior_points(_STARTS // 2, rng)
    starts = np.vstack([*found.left, search.scattered_starts(draws, prior, _STARTS, rng)])
    fewest = len(found.left) + _FEWEST_BY_DIFFERENCES * (not space.has_gradient)

    def climbs(starts: np.ndarray, instructions: float, fewest: int = 0) -> np.ndarray:
        ends = search.optimise_from(target, starts, scale, instructions, fewest)
        return order.of(ends) if order and len(ends) else ends

    def looked_at(ends: np.ndarray, earlier: list[Mode]) -> list[Mode]:
        modes = search.distinct_modes(target, ends, scale, earlier, draws)
        if order and (new := [each.gaussian.mean for each in modes[len(earlier) :]]):
            # On its way to the summit, a climb may have changed the order again.
            modes = search.distinct_modes(target, order.of(np.array(new)), scale, earlier, draws)
        modes = search.non_negligible(modes, known)
        if known and space.size > _WELL_JUDGED:  # a climb may stall in a funnel, and seem heavy
            modes = [x for x in modes if x.converged or _holds_chains(space, x, draws, scale, rng)]
        return modes

    ends = climbs(starts, _SHARE * found.work + _ALLOWANCE, fewest)
    count = len(ends)
    if found.apart:
        known, ends = [], np.vstack([ends, by_chain[:, -1], by_chain[:, 0]])
    else:
        if len(ends) and len(ends := ends[search.separated_by_valley(target, ends, draws, scale)]):
            ends = candidate_modes(target, ends, draws, _widths(space, draws, scale), prior, rng)
        if (
            found.left and space.size <= search.MOST_COORDINATES_MEASURED
        ):  # a chain has stayed there, so no trial
            left = order.of(np.array(found.left)) if order else np.array(found.left)
            ends = np.vstack([ends, left[search.separated_by_valley(target, left, draws, scale)]])
        if not len(ends):
            return [], count
        known = [_mode_of(found, draws)]
    modes = looked_at(ends, known)
    if len(modes) < 2:
        return [], count
    # A second mode suggests more.
    around = np.vstack([each.gaussian.draw(20, rng) for each in modes])
    starts = search.scattered_starts(
        around, space.prior_points(_MORE_STARTS, rng), _MORE_STARTS, rng
    )
    ends = climbs(starts, found.work + 20 * _ALLOWANCE)
    return looked_at(ends, modes), count


def _holds_chains(
    space: Space, mode: Mode, draws: np.ndarray, scale: np.ndarray, rng: np.random.Generator
) -> bool:
    """Whether one of two chains that start at the mode is still away from the draws after a run."""
    chains = Nuts(space.target, np.tile(mode.gaussian.mean, (2, 1)), rng.spawn(2), False)
    with Workers(1) as workers:
        warm_up(chains, workers, lambda _: space.reraise())
    return bool(search.separated_by_valley(space.target, chains.positions, draws, scale).any())


def _widths(space: Space, draws: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Each sd given the other coordinates, which is all that a short trial chain may measure."""
    if not space.has_gradient:
        return scale
    slopes = np.empty(draws.shape)
    at_rows(space.target, draws, slopes)
    return np.fmin(scale, 1 / slopes.std(0).clip(max=1e100))


def _mode_of(found: Sampled, draws: np.ndarray) -> Mode:
    """The mode of the draws, no heavier than by Laplace's method, which judges its rivals.

    In many coordinates, bends and long tails put that method far below the draws' own figure.
    """
    space = found.space
    gaussian = gaussian_of(found.points.reshape(-1, space.size))
    height = space.heights(draws).mean() + space.size / 2
    if space.size <= search.MOST_COORDINATES_MEASURED:
        laplace = mode_near(space.target, draws[0], cautious=True).log_mass
        doubt = max(0, space.size - _WELL_JUDGED) / 3
        height = np.fmin(height, laplace - doubt - gaussian.log_volume)
    return Mode(gaussian, height, True)


def _several_modes(space: Space, modes: list[Mode], obstacle: str) -> str:
    a, b = (each.gaussian for each in modes[:2])
    coordinate = (np.abs(a.mean - b.mean) / (a.sd + b.sd)).argmax()
    remedy = (
        f"{obstacle}; give it a prior that keeps to the range of interest."
        if obstacle
        else "The draws do not weigh them rightly. Leave method= out, and the fit weighs them."
    )
    return (
        f"The posterior has at least {len(modes)} separate modes, which differ most in "
        f"{space.names()[coordinate]!r}. {remedy}"
    )


def _shares(space: Space, modes: list[Mode]) -> list[Any]:
    """The log share of each mode in every point. Student t claims leave a mode its own tails."""
    claims = []
    for each in modes:
        z = each.gaussian.to_standard(space.coordinates.x)
        fall = 0.5 * (_CLAIM_DEGREES + space.size) * np.log1p(np.sum(z * z) / _CLAIM_DEGREES)
        claims.append(-each.gaussian.log_volume - fall)
    total = reduce(np.logaddexp, claims)
    return [claim - total for claim in claims]


def _lengthened(part: Solution, wanted: float, settings: Settings) -> Solution:
    """Run on to so many effective draws: mixing the modes would hide an autocorrelation."""
    have = part.shape[1]
    needed = min(have * wanted / (part.effective or 1), _LONGEST * settings.draws)
    if part.problems or needed < 1.2 * have:
        return part
    return part.state.more(int(needed) - have)


def _weighed(
    space: Space,
    modes: list[Mode],
    copies: int,
    settings: Settings,
    explore: Explore,
) -> tuple[Solution, list[Mode], bool]:
    """The solution, the modes as their draws describe them, and whether no mass was left out."""
    rng, shares = settings.generator("modes", 1), _shares(space, modes)
    parts, masses = [], []
    for k, (gaussian, *_) in enumerate(modes):
        part = space.times(shares[k])
        starts = (gaussian.mean + gaussian.draw(settings.chains, rng)) / 2
        with space.exploring():
            starts[~np.isfinite(part.heights(starts))] = gaussian.mean
        parts.append(explore(part, settings.reseeded("modes", 2, k), starts))
        with space.exploring():
            masses.append(bridge(part.heights, parts[-1].state.points, rng))
    values, errors = np.array(masses).T
    # A mass that could not be measured is taken as Laplace's, with an infinite error.
    values = np.where(np.isfinite(values), values, [each.log_mass for each in modes])
    total, errors = np.logaddexp.reduce(values), np.minimum(errors, 1e3)
    weights = np.exp(values - total)
    wanted = settings.chains * settings.draws * weights
    parts = [_lengthened(*each, settings) for each in zip(parts, wanted, strict=True)]
    matters = values + 2 * np.minimum(errors, 3) > total + np.log(_WEIGHTY)
    problems = [x for each, m in zip(parts, matters, strict=True) if m for x in each.problems]
    doubts = np.linalg.norm(weights[:, None] * (np.eye(len(modes)) - weights) * errors, axis=1)
    if not problems and not doubts.max() <= _GREATEST_WEIGHT_ERROR:
        problems = [
            f"The posterior has {len(modes)} separate modes, whose weights are known only to "
            f"{doubts.max():.2f}. Raise draws=, or use priors that keep to one mode."
        ]

    length = settings.draws
    chosen = rng.choice(len(parts), (settings.chains, length), p=weights / weights.sum())
    points = np.empty((settings.chains, length, space.size))
    for k, each in enumerate(parts):
        spaced = np.arange(length) * each.state.points.shape[1] // length
        points[chosen == k] = each.state.points[:, spaced][chosen == k]
    draws = space.draws(points)
    listing = ", ".join(f"{weight:.3f}" for weight in np.sort(weights)[::-1])
    steps = (f"Ran chains in each mode, and weighed the modes by bridge sampling: {listing}.",)
    solution = Solution(
        parts[0].method,
        (settings.chains, length),
        lambda: draws,
        steps,
        tuple(dict.fromkeys(problems)),
        log_evidence=float(total + np.log(float(copies))),
        log_evidence_error=float(np.linalg.norm(weights * errors)),
        copies=copies,
    )
    rows = [each.state.points.reshape(-1, space.size) for each in parts]
    refitted = [each._replace(gaussian=gaussian_of(x)) for each, x in zip(modes, rows, strict=True)]
    return solution, refitted, _is_complete(space, shares, rows, weights)


def _is_complete(
    space: Space, shares: list[Any], rows: list[np.ndarray], weights: np.ndarray
) -> bool:
    """Whether no share reaches into another mode's slopes, where its own chains never go.

    The integral of the density times two shares must be the same from the draws of either.
    """
    means = [np.exp(evaluate_draws(shares, {space.coordinates.x: x})).mean(1) for x in rows]
    overlap = weights[:, None] * np.array(means)
    return bool((overlap - 2 * overlap.T).max() < _OVERLAP)
