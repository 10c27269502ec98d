"""The routes of Laplace's method and variational inference, corrected by importance weights."""

import numpy as np

from posteriori.arrays import FloatArray, zero_where_undefined
from posteriori.blas import one_blas_thread
from posteriori.errors import ModelError
from posteriori.inference.density.sample import Sample
from posteriori.inference.measurements import ImportanceRun
from posteriori.inference.plan.plan import Plan
from posteriori.inference.routes.labels import with_label_order
from posteriori.inference.solution import Solution
from posteriori.methods.approximate.importance import log_mean, resample, smoothed, with_long_tails
from posteriori.methods.approximate.variational import variational
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.modes.laplace import LARGEST_DENSE

# A full covariance has size² / 2 parameters, which need ever more draws to learn.
_MOST_FOR_FULL_BY_DEFAULT = 100
_MOST_FOR_FULL = 500
_FEWEST_PROPOSALS = 4000  # in a round, for a steady estimate of Pareto k
_ROUNDS = (1, 1, 2, 4)  # the proposals double until their weights suffice
_AMPLE_SHARE = 0.7  # effective draws, against the proposals of one round


@one_blas_thread()
def run_laplace(plan: Plan) -> Solution:
    """The Gaussian at the heaviest mode that a few optimisations reach."""
    density = plan.density
    assert density is not None
    if density.size > LARGEST_DENSE:
        raise ModelError(
            f"Laplace's method takes up to {LARGEST_DENSE} unknowns, but the model has "
            f'{density.size}. Leave method= out, or use "vi".'
        )
    mode = density.heaviest_mode(plan.settings, cautious=False)
    step = "Fitted a Gaussian to the curvature at the mode, in unconstrained coordinates."
    return _corrected(plan, mode.gaussian, step, found_mode=mode.converged)


@one_blas_thread()
def run_vi(plan: Plan) -> Solution:
    """The Gaussian with the greatest evidence lower bound."""
    density, settings = plan.density, plan.settings
    assert density is not None
    if settings.covariance is None:
        is_full = density.size <= _MOST_FOR_FULL_BY_DEFAULT
    else:
        is_full = settings.covariance == "full"
    if is_full and density.size > _MOST_FOR_FULL:
        raise ModelError(
            f"A full covariance takes up to {_MOST_FOR_FULL} unknowns, but the model has "
            f'{density.size}. Use covariance="diagonal", or leave method= out.'
        )
    guess = density.heaviest_mode(settings, cautious=True).gaussian
    rng = settings.generator("chains")
    with density.tolerating_errors():
        gaussian, bound = variational(density.target, guess, is_full, rng, settings.threads)
    step = (
        f"Fitted a {'full-rank' if is_full else 'mean-field'} Gaussian by variational inference, "
        f"in unconstrained coordinates; the evidence lower bound is {bound:.2f}."
    )
    return _corrected(plan, gaussian, step, found_mode=True)


def _corrected(plan: Plan, gaussian: Gaussian, step: str, found_mode: bool) -> Solution:
    """Draws by importance resampling where the weights allow it, and else the Gaussian's own."""
    density, settings = plan.density, plan.settings
    assert density is not None
    rng = settings.generator("draws")
    measured = _weighed_proposals(plan, gaussian, found_mode, rng)
    proposed = len(measured.proposals)
    steps: tuple[str, ...] = (step,)
    log_evidence, error = None, 0.0
    if measured.can_resample:
        chosen = resample(measured.weights.normalised, settings.total_draws, rng)
        points = measured.proposals[chosen]
        log_ratios = zero_where_undefined(measured.log_ratios)
        log_evidence = float(log_mean(log_ratios))
        error = float(np.exp(log_ratios - log_evidence).std() / np.sqrt(proposed))
        steps += (
            f"Corrected it by importance resampling from {proposed} draws, worth "
            f"{measured.weights.effective:.0f}; Pareto k is {measured.weights.k:.2f}.",
        )
    else:
        points = gaussian.draw(settings.total_draws, rng)
    points = points.reshape(settings.chains, settings.draws, -1)
    draws = density.draws(points)
    sample = Sample(density, points, cost=proposed * density.value_target.cost)
    solution = Solution(
        plan.method.value,
        (settings.chains, settings.draws),
        lambda: draws,
        steps,
        effective=min(measured.weights.effective, settings.total_draws),
        log_evidence=log_evidence,
        log_evidence_error=error,
        sample=sample,
        measurements=measured,
    )
    return with_label_order(solution, plan)


def _weighed_proposals(
    plan: Plan, gaussian: Gaussian, found_mode: bool, rng: np.random.Generator
) -> ImportanceRun:
    """More and more proposals, until their weights are ample or hopeless."""
    density, settings = plan.density, plan.settings
    assert density is not None
    per_round = max(settings.total_draws, _FEWEST_PROPOSALS)
    proposals: FloatArray = np.empty((0, density.size))
    log_ratios: FloatArray = np.empty(0)
    for rounds in _ROUNDS:
        fresh, log_proposal = with_long_tails(gaussian, rounds * per_round, rng)
        with density.tolerating_errors():
            fresh_ratios = density.log_densities(fresh, settings.threads) - log_proposal
        proposals = np.vstack([proposals, fresh])
        log_ratios = np.concatenate([log_ratios, fresh_ratios])
        weights = smoothed(zero_where_undefined(log_ratios))
        is_hopeless = weights.k > 1  # the weights have no mean
        is_ample = weights.reliable and weights.effective > _AMPLE_SHARE * per_round
        if is_hopeless or is_ample:
            break
    return ImportanceRun(gaussian, found_mode, proposals, log_ratios, weights)
