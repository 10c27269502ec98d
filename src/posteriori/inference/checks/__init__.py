"""The one list of checks, which the solution of every route passes through."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

from posteriori.inference.checks.approximations import check_importance_weights, check_particles
from posteriori.inference.checks.bases import check_bases
from posteriori.inference.checks.chains import check_convergence, check_divergences
from posteriori.inference.checks.grid import check_grid, check_peaks_visited
from posteriori.inference.checks.labels import check_label_order
from posteriori.inference.checks.modes import check_mixture_priors, check_mode_weights, check_modes
from posteriori.inference.checks.perfect_fit import check_perfect_fit
from posteriori.inference.checks.priors.defaults import check_default_priors
from posteriori.inference.checks.proposals import check_proposals
from posteriori.inference.checks.propriety import check_propriety
from posteriori.inference.checks.quadrature import check_quadrature
from posteriori.inference.checks.sampling_weights import check_sampling_weights
from posteriori.inference.checks.solver import check_solver
from posteriori.inference.checks.tails import check_tails
from posteriori.inference.checks.undefined import check_undefined
from posteriori.inference.checks.working_scale import check_working_scale
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import Kind, Verdict
from posteriori.inference.solution import Solution

# The solution has the problems that earlier checks found. Its `draws()` cost the way back from any
# reductions, which a fit otherwise puts off until they are needed.
Check: TypeAlias = Callable[[Plan, Solution], Verdict]

# Cheap checks come first, since a run that they send back is spared the others.
CHECKS: dict[str, Check] = {
    "proposals": check_proposals,
    "quadrature": check_quadrature,
    "solver": check_solver,
    "perfect fit": check_perfect_fit,
    "propriety": check_propriety,
    "bases": check_bases,
    "grid": check_grid,
    "default priors": check_default_priors,
    "working scale": check_working_scale,
    "importance weights": check_importance_weights,
    "particles": check_particles,
    "mixture priors": check_mixture_priors,
    "convergence": check_convergence,
    "divergences": check_divergences,
    "undefined": check_undefined,
    "peaks visited": check_peaks_visited,
    "label order": check_label_order,
    "modes": check_modes,
    "mode weights": check_mode_weights,
    "tails": check_tails,
    "sampling weights": check_sampling_weights,
}

# With these, the draws cover a part of the posterior, whose integral is not the evidence.
_PARTIAL_COVERAGE = (Kind.SEVERAL_MODES, Kind.LABEL_SWITCHING)


def check(solution: Solution) -> Solution:
    """The solution with each check's verdict."""
    checked, _ = list(checks_in_turn(solution))[-1]
    return checked


def checks_in_turn(solution: Solution) -> Iterator[tuple[Solution, Verdict]]:
    """After each check, the solution with the verdicts so far, and the latest of them."""
    plan = solution.plan
    assert plan is not None
    verdicts = dict(solution.verdicts)
    solution = replace(solution, verdicts=verdicts)
    for name, one_check in CHECKS.items():
        verdict = verdicts[name] = one_check(plan, solution)
        if verdict.problems or verdict.remarks or verdict.note is not None:
            solution = _with_findings(solution, verdict)
        yield solution, verdict
        if any(problem.kind is Kind.IMPROPER for problem in verdict.problems):
            return


def _with_findings(solution: Solution, verdict: Verdict) -> Solution:
    notes = () if verdict.note is None else (verdict.note,)
    is_partial = any(problem.kind in _PARTIAL_COVERAGE for problem in verdict.problems)
    # Missed modes are the cause of any disagreement between chains, so they are named first.
    before, after = (verdict.problems, ()) if is_partial else ((), verdict.problems)
    is_improper = any(problem.kind is Kind.IMPROPER for problem in verdict.problems)
    earlier = () if is_improper else solution.problems  # which it explains
    return replace(
        solution,
        steps=(*solution.steps, *notes),
        remarks=(*solution.remarks, *verdict.remarks),
        problems=(*before, *earlier, *after),
        log_evidence=None if is_partial else solution.log_evidence,
    )
