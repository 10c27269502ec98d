"""The route for separate modes, which chains do not cross between.

The density is split into smooth shares that add up to the whole, one around each mode. Chains
explore each share, bridge sampling measures its mass, and the draws are mixed by those masses.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.graph import Node, as_node, evaluate_draws
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.measurements import ModeRuns
from posteriori.inference.plan.plan import LONGEST_RUN_IN_A_MODE, Plan
from posteriori.inference.problems import distinct
from posteriori.inference.solution import Solution
from posteriori.methods.approximate.bridge import bridge
from posteriori.methods.gaussians import gaussian_of
from posteriori.methods.modes.laplace import Mode

# A mode claims points by a Student t of these degrees of freedom, so that it keeps its own tails.
_CLAIM_DEGREES = 20
_WORTH_RUNNING_ON = 1.2  # times the draws at hand
# Below this weight, even a wrong shape of a mode moves no probability by a visible amount.
_LEAST_WEIGHT_THAT_MATTERS = 0.002
_GREATEST_DOUBT_OF_LOG_MASS = 3  # nats that a standard error may count for in judging that
_MOST_LISTED = 12  # weights in a sentence
_UNMEASURED_ERROR = 1e3  # stands for an infinite standard error


@one_blas_thread()
def run_each_mode(plan: Plan, solve_plan: Callable[[Plan], Solution]) -> Solution:
    """A fit for each of the plan's modes, and draws from all in proportion to their masses."""
    density, settings = plan.density, plan.settings
    assert density is not None
    rng = settings.generator("modes", 1)
    log_shares = plan.log_shares or _log_shares(density, plan.modes)
    parts, estimates = [], []
    for index, mode in enumerate(plan.modes):
        share = density.times(log_shares[index])
        part = solve_plan(_plan_of_one_mode(plan, index, share, _starts(share, mode, plan, rng)))
        with density.tolerating_errors():
            estimates.append(bridge(share.log_densities, _points(part), rng))
        parts.append(part)

    log_masses, errors = np.array(estimates).T
    by_laplace = [mode.log_mass for mode in plan.modes]
    log_masses = np.where(np.isfinite(log_masses), log_masses, by_laplace)
    errors = np.minimum(errors, _UNMEASURED_ERROR)
    log_total = np.logaddexp.reduce(log_masses)
    weights = np.exp(log_masses - log_total)

    parts = [
        _with_enough_draws(part, settings.total_draws * weight, solve_plan)
        for part, weight in zip(parts, weights, strict=True)
    ]
    draws = density.draws(_mixed(parts, weights, plan, rng))
    upper_log_weights = log_masses + 2 * np.minimum(errors, _GREATEST_DOUBT_OF_LOG_MASS) - log_total
    matters = upper_log_weights > np.log(_LEAST_WEIGHT_THAT_MATTERS)
    problems = tuple(problem for k in np.flatnonzero(matters) for problem in parts[k].problems)

    rows = [_points(part).reshape(-1, density.size) for part in parts]
    refitted = tuple(
        mode._replace(gaussian=gaussian_of(points))
        for mode, points in zip(plan.modes, rows, strict=True)
    )
    # A case of mixture priors has no part on another's slopes.
    missed_mass = 0.0 if plan.log_shares else _missed_mass(density, log_shares, rows, weights)
    listing = ", ".join(f"{weight:.3f}" for weight in np.sort(weights)[::-1][:_MOST_LISTED])
    listing += " and less" if len(weights) > _MOST_LISTED else ""
    return Solution(
        plan.method.value,
        (settings.chains, settings.draws),
        lambda: draws,
        (f"Ran chains in each mode, and weighed the modes by bridge sampling: {listing}.",),
        log_evidence=float(log_total + np.log(float(plan.copies))),
        log_evidence_error=float(np.linalg.norm(weights * errors)),
        copies=plan.copies,
        measurements=ModeRuns(
            refitted, _weight_error(weights, errors), missed_mass, distinct(problems)
        ),
    )


def _log_shares(density: UnconstrainedDensity, modes: Sequence[Mode]) -> list[Node]:
    """The log of each mode's share in every point, as an expression of the coordinates."""
    claims = []
    for mode in modes:
        z = mode.gaussian.to_standard(density.coordinates.x)
        fall = 0.5 * (_CLAIM_DEGREES + density.size) * np.log1p(np.sum(z * z) / _CLAIM_DEGREES)
        claims.append(-mode.gaussian.log_volume - fall)
    total = reduce(np.logaddexp, claims)
    return [as_node(claim - total) for claim in claims]


def _starts(
    share: UnconstrainedDensity, mode: Mode, plan: Plan, rng: np.random.Generator
) -> FloatArray:
    """Points halfway between the mode and draws from its Gaussian."""
    centre = mode.gaussian.mean
    starts = (centre + mode.gaussian.draw(plan.settings.chains, rng)) / 2
    with share.tolerating_errors():
        starts[~np.isfinite(share.log_densities(starts))] = centre
    return starts


def _plan_of_one_mode(
    plan: Plan, index: int, share: UnconstrainedDensity, starts: FloatArray
) -> Plan:
    settings = plan.settings.reseeded("modes", 2, index)
    return replace(
        plan, settings=settings, density=share, starts=starts, modes=(), covers_one_mode=True
    )


def _points(part: Solution) -> FloatArray:
    assert part.sample is not None
    return part.sample.points


def _with_enough_draws(
    part: Solution, wanted: float, solve_plan: Callable[[Plan], Solution]
) -> Solution:
    """Run on to so many effective draws, since mixing the modes would hide an autocorrelation."""
    assert part.plan is not None
    made = part.shape[1]
    needed = min(
        made * wanted / (part.effective or 1), LONGEST_RUN_IN_A_MODE * part.plan.settings.draws
    )
    if part.problems or needed < _WORTH_RUNNING_ON * made:
        return part
    return solve_plan(part.plan_for_more(int(needed) - made))


def _mixed(
    parts: Sequence[Solution], weights: FloatArray, plan: Plan, rng: np.random.Generator
) -> FloatArray:
    """Points shaped (chain, draw, coordinate), each from a mode that is chosen by the weights."""
    chains, length = plan.settings.chains, plan.settings.draws
    chosen = rng.choice(len(parts), (chains, length), p=weights / weights.sum())
    mixed = np.empty((chains, length, _points(parts[0]).shape[2]))
    for index, part in enumerate(parts):
        points = _points(part)
        evenly_spaced = np.arange(length) * points.shape[1] // length
        mixed[chosen == index] = points[:, evenly_spaced][chosen == index]
    return mixed


def _weight_error(weights: FloatArray, log_mass_errors: FloatArray) -> float:
    """The greatest standard error of a weight: d w_i / d log m_j = w_i (δ_ij - w_j)."""
    jacobian = weights[:, None] * (np.eye(len(weights)) - weights)
    return float(np.linalg.norm(jacobian * log_mass_errors, axis=1).max())


def _missed_mass(
    density: UnconstrainedDensity,
    log_shares: Sequence[Node],
    rows: Sequence[FloatArray],
    weights: FloatArray,
) -> float:
    """How much of a share lies on another mode's slopes, where its own chains never go.

    The integral of the density times two shares is the same from the draws of either. What one
    finds beyond twice the other's figure is taken as missed.
    """
    x = density.coordinates.x
    mean_shares = [np.exp(evaluate_draws(log_shares, {x: points})).mean(1) for points in rows]
    overlap = weights[:, None] * np.array(mean_shares)
    return float((overlap - 2 * overlap.T).max())
