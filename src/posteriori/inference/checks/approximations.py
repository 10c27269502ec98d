"""Checks of Gaussian approximations and of SMC's particles."""

import numpy as np

from posteriori.inference.measurements import ImportanceRun, ParticleRun
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import PASSED, Kind, Verdict, failed, skipped
from posteriori.inference.solution import Solution

_HEAVIEST_PROPOSALS = 30  # that show in which coordinate the Gaussian is too narrow
# Above this correlation across the last moves, copies from resampling have not parted.
_GREATEST_AUTOCORRELATION = 0.5


def check_importance_weights(plan: Plan, solution: Solution) -> Verdict:
    """Pareto k and the effective number of the weights that correct a Gaussian."""
    run = solution.measurements
    if not isinstance(run, ImportanceRun):
        return skipped("the draws come from no Gaussian approximation")
    assert plan.density is not None
    remedy = "Leave method= out."
    if not run.found_mode:
        widest = plan.density.names()[run.gaussian.sd.argmax()]
        return failed(
            Kind.POOR_APPROXIMATION,
            f"No smooth mode was found in {widest!r} and the other unknowns: the density is level, "
            f"unbounded or cut off there. {remedy}",
        )
    if run.weights_suffice:
        return PASSED
    log_ratios = np.where(run.log_ratios < np.inf, run.log_ratios, -np.inf)
    heaviest = run.proposals[np.argsort(-log_ratios)[:_HEAVIEST_PROPOSALS]]
    worst = np.square((heaviest - run.gaussian.mean) / run.gaussian.sd).mean(0).argmax()
    return failed(
        Kind.POOR_APPROXIMATION,
        f"The Gaussian fits the posterior badly, above all in {plan.density.names()[worst]!r} "
        f"(Pareto k {run.weights.k:.2f}; {run.weights.effective:.0f} effective draws of "
        f"{len(log_ratios)}). The posterior is more skewed, correlated or heavy-tailed, and the "
        f"draws are the Gaussian's own. {remedy}",
    )


def check_particles(plan: Plan, solution: Solution) -> Verdict:
    """That tempering reached the posterior with particles that still move."""
    run = solution.measurements
    if not isinstance(run, ParticleRun):
        return skipped("there are no particles")
    if run.reached_posterior and not run.autocorrelation.max() > _GREATEST_AUTOCORRELATION:
        return PASSED
    slowest = run.names()[run.autocorrelation.argmax()]
    return failed(
        Kind.POOR_APPROXIMATION,
        f"The particles hardly move in {slowest!r}, so they are mostly copies. The posterior may "
        "be improper or far from Gaussian. Leave method= out.",
    )
