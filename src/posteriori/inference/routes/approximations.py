"""Laplace's method and variational inference, judged and corrected by importance weights."""

from dataclasses import dataclass

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.errors import ModelError
from posteriori.inference.checks.convergence import ENOUGH_ESS, most_extreme, undefined
from posteriori.inference.density.unconstrained import Sampled, Space
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.approximate.importance import (
    Weights,
    log_mean,
    resample,
    smoothed,
    with_long_tails,
)
from posteriori.methods.approximate.variational import variational
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.modes.laplace import LARGEST_DENSE, Mode, mode_near
from posteriori.methods.rows import zero_where_undefined

_USUALLY_FULL, _LARGEST_FULL = 100, 500  # coordinates
_FEWEST_PROPOSALS, _MOST_ROUNDS = 4000, 8
_MOST_STRADDLED = 20  # coordinates
_MANY_NAN = 0.005


@dataclass(frozen=True, eq=False, kw_only=True)
class Approximated(Sampled):
    """With the Gaussian as it was fitted, before any correction, and its Pareto k."""

    gaussian: Gaussian
    k: float


@one_blas_thread()
def by_laplace(space: Space, settings: Settings) -> Solution:
    """The Gaussian at the highest summit that a few climbs reach."""
    if space.size > LARGEST_DENSE:
        raise ModelError(
            f"Laplace's method takes up to {LARGEST_DENSE} unknowns, but the model has "
            f'{space.size}. Leave method= out, or use "vi".'
        )
    mode = _best_mode(space, settings, cautious=False)
    step = "Fitted a Gaussian to the curvature at the mode, in unconstrained coordinates."
    return corrected("laplace", space, mode.gaussian, step, settings, mode.converged)


@one_blas_thread()
def by_vi(space: Space, settings: Settings) -> Solution:
    """The Gaussian with the greatest evidence lower bound."""
    full = settings.covariance == "full" if settings.covariance else space.size <= _USUALLY_FULL
    if full and space.size > _LARGEST_FULL:
        raise ModelError(
            f"A full covariance takes up to {_LARGEST_FULL} unknowns, but the model has "
            f'{space.size}. Use covariance="diagonal", or leave method= out.'
        )
    guess = _best_mode(space, settings, cautious=True).gaussian
    with space.exploring():
        rng = settings.generator("chains")
        gaussian, bound = variational(space.target, guess, full, rng, settings.threads)
    step = (
        f"Fitted a {'full-rank' if full else 'mean-field'} Gaussian by variational inference, in "
        f"unconstrained coordinates; the evidence lower bound is {bound:.2f}."
    )
    return corrected("vi", space, gaussian, step, settings)


def _best_mode(space: Space, settings: Settings, cautious: bool) -> Mode:
    starts = space.starts(settings)[: 1 if space.has_one_mode or space.size > 50 else 4]
    with space.exploring():
        modes = [mode_near(space.target, start, cautious) for start in starts]
    return max(modes, key=lambda each: (each.converged, each.log_mass))


def corrected(
    method: str, space: Space, fit: Gaussian, step: str, settings: Settings, settled: bool = True
) -> Solution:
    """Draws from a Gaussian fit, checked by Pareto k and resampled where that is sound."""
    rng, count = settings.generator("draws"), settings.chains * settings.draws
    points: np.ndarray = np.empty((0, space.size))
    ratios = np.empty(0)
    each_round = max(count, _FEWEST_PROPOSALS)
    for rounds in (1, 1, 2, _MOST_ROUNDS - 4):
        fresh, proposed = with_long_tails(fit, rounds * each_round, rng)
        with space.exploring():
            found = space.heights(fresh, settings.threads) - proposed
        points, ratios = np.vstack([points, fresh]), np.concatenate([ratios, found])
        logs = zero_where_undefined(ratios)
        weights = smoothed(logs)
        if weights.k > 1 or (weights.reliable and weights.effective > 0.7 * each_round):
            break
    problems = []
    if not settled:
        problems.append(
            f"No smooth mode was found in {space.names()[fit.sd.argmax()]!r} and the other "
            "unknowns: the density is level, unbounded or cut off there. Leave method= out."
        )
    elif not weights.reliable or weights.effective < 2 * ENOUGH_ESS:
        problems.append(_misfit(space, fit, points, logs, weights))
    near = np.square(fit.to_standard(points)).sum(1) < space.size + 5 * np.sqrt(2 * space.size)
    if (troubled := np.isnan(ratios) & near).mean() > _MANY_NAN:
        problems.append(undefined(most_extreme(points[None], points[troubled][:20], space.names())))
    steps, evidence, error = [step], None, 0.0
    if not problems:
        steps.append(
            f"Corrected it by importance resampling from {len(points)} draws, worth "
            f"{weights.effective:.0f}; Pareto k is {weights.k:.2f}."
        )
        points = points[resample(weights.normalised, count, rng)]
        evidence = float(log_mean(logs))
        error = float(np.exp(logs - evidence).std() / np.sqrt(len(logs)))
    else:
        points = fit.draw(count, rng)
    points = points.reshape(settings.chains, settings.draws, -1)
    draws, work = space.draws(points), len(logs) * space.value_target.cost
    # One Gaussian may straddle two modes, so the search is not to take the draws for one.
    apart = space.size <= _MOST_STRADDLED
    return Solution(
        method,
        points.shape[:2],
        lambda: draws,
        tuple(steps),
        tuple(problems),
        log_evidence=evidence,
        log_evidence_error=error,
        effective=min(weights.effective, count),
        state=Approximated(space, points, work, apart, gaussian=fit, k=weights.k),
    )


def _misfit(
    space: Space, fit: Gaussian, points: np.ndarray, logs: np.ndarray, weights: Weights
) -> str:
    heaviest = points[np.argsort(-logs)[:30]]
    worst = np.square((heaviest - fit.mean) / fit.sd).mean(0).argmax()
    return (
        f"The Gaussian fits the posterior badly, above all in {space.names()[worst]!r} (Pareto k "
        f"{weights.k:.2f}; {weights.effective:.0f} effective draws of {len(logs)}). The posterior "
        "is more skewed, correlated or heavy-tailed, and the draws are the Gaussian's own. Leave "
        "method= out."
    )
