"""The check that independent proposals cover the posterior."""

from posteriori.inference.measurements import MOST_UNDEFINED, ProposalRun
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import Kind, Problem, Verdict, failed, skipped
from posteriori.inference.solution import Solution
from posteriori.methods.proposals.independence import HARMLESS_WEIGHT

# One proposal may hold this share of the weight: a chain stays there for 20 draws in 4,000.
_GREATEST_WEIGHT = 0.005
_LEAST_EFFECTIVE_SHARE = 0.25  # of the draws; with fewer, trajectories do better
IN_MEMORY = "Fit the rows in memory, as posteriori.data.read_table(data), where chains can run."


def check_proposals(plan: Plan, solution: Solution) -> Verdict:
    """The tail of the importance weights, and how well any chains mix."""
    run = solution.measurements
    if not isinstance(run, ProposalRun):
        return skipped("the draws come from no fitted proposal")
    assert plan.density is not None
    remedy = IN_MEMORY if plan.density.reads_batches else 'Use method="nuts".'
    if run.chains_cost_less:
        return failed(Kind.COSTLY_QUADRATURE, f"The integrals would take too long. {remedy}")
    if run.weights is None:
        return failed(Kind.POOR_PROPOSALS, f"No smooth mode was found. {remedy}")
    note = None
    if run.comparison is not None and run.comparison.points:
        note = (
            f"At {run.comparison.points} fresh points, far ones among them, the surrogate's error "
            f"was {run.comparison.error:.3f} nats. No mean moves by more posterior sds than that."
        )
    if run.undefined_share > MOST_UNDEFINED:
        return failed(Kind.POOR_PROPOSALS, f"The log density is NaN beside the draws. {remedy}")
    heaviest = run.weights.greatest / len(run.weights.normalised)
    if not heaviest < (_GREATEST_WEIGHT if run.weights.reliable else HARMLESS_WEIGHT):
        shape = f"The proposals do not cover the posterior (Pareto k {run.weights.k:.2f})."
        return failed(Kind.POOR_PROPOSALS, f"{shape} {remedy}")
    if (measured := run.convergence) is None:
        return Verdict(note=note)
    if not measured.passes:
        slowest = plan.density.names()[measured.failing[0]]
        return failed(Kind.POOR_PROPOSALS, f"Few proposals of {slowest!r} are accepted. {remedy}")
    checked = (
        f"R-hat is at most {measured.rhat.max():.3f}, with at least {measured.ess.min():.0f} "
        "effective draws."
    )
    note = checked if note is None else f"{note} {checked}"
    if measured.ess.min() < _LEAST_EFFECTIVE_SHARE * plan.settings.total_draws:
        doubt = Problem(Kind.POOR_PROPOSALS, "Few of the proposals were accepted.")
        return Verdict(doubts=(doubt,), note=note)
    return Verdict(note=note)
