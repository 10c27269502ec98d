"""Checks that the draws miss no mode, and that modes which were sampled apart are weighed well.

Neither R-hat nor Pareto k can see a mode that no draw has visited.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.inference.checks.chains import FEW_DIVERGENCES
from posteriori.inference.checks.conflicts import shows_conflict
from posteriori.inference.checks.mode_screen import Screened, screen_for_modes
from posteriori.inference.checks.proposals import IN_MEMORY
from posteriori.inference.density.components import components_of
from posteriori.inference.density.concavity import is_concave
from posteriori.inference.density.sample import Sample
from posteriori.inference.measurements import (
    ChainRun,
    ImportanceRun,
    ModeRuns,
    ParallelRuns,
    ProposalRun,
)
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.problems import (
    PASSED,
    HeavierMode,
    Kind,
    Problem,
    SeveralModes,
    Verdict,
    failed,
    skipped,
)
from posteriori.inference.solution import Solution
from posteriori.methods.sampler import DIVERGENT

if TYPE_CHECKING:
    from posteriori.methods.modes.laplace import Mode

# Chains that fail with an R-hat above this may lie in different modes.
_RHAT_OF_SEPARATE_CHAINS = 1.02
# In up to this many coordinates, one fitted Gaussian may straddle two modes.
_MOST_STRADDLED = 20
_GREATEST_WEIGHT_ERROR = 0.02  # about the Monte Carlo error of a probability from 400 draws
_GREATEST_MISSED_MASS = 0.001  # too little to move a probability beyond that error
_NEGLIGIBLE_NATS = 30.0
_MOST_CASES = 256  # of mixture priors; each costs a fit of its own
_NARROWER_PRIOR = "give it a prior that keeps to the range of interest."


def check_modes(plan: Plan, solution: Solution) -> Verdict:
    """Look for modes that the draws miss: where the model's structure suggests, and at random."""
    if plan.method in (Method.EXACT, Method.GRID):
        return skipped("the method covers every peak itself")
    if plan.modes or plan.covers_one_mode or plan.peaks:
        return skipped("an earlier run has found the modes")
    if plan.runs_on_cluster:
        return skipped("each worker has searched")
    if plan.density is not None and plan.density.is_log_concave:
        return Verdict(note="The log density is concave, so it has no other mode.")
    if plan.scale_mixture is not None:
        return _check_scale_mixture(plan, solution)
    if plan.gibbs is not None:
        return _check_gibbs(plan, solution)
    if plan.whitened is not None:
        return _check_whitened(plan, solution)
    if solution.sample is None:
        return skipped("the density cannot be evaluated cheaply")
    if any(problem.kind is Kind.LABEL_SWITCHING for problem in solution.problems):
        return skipped("the draws lie in several orders of a mixture's components")

    if (problem := _missed_cases(plan, solution.sample)) is not None:
        return Verdict((problem,))

    conflict = shows_conflict(plan.integrated_model, solution.few_draws(1))
    screened = Screened(np.empty((0, solution.sample.density.size)), starts=0, is_high=False)
    if isinstance(run := solution.measurements, ProposalRun):
        screened = screen_for_modes(plan, run)
        reads_batches = solution.sample.density.reads_batches
        if not len(screened.ends) and (reads_batches or not conflict):
            return _no_other_mode(screened.starts)
        if reads_batches:
            return _judged_in_one_pass(run, screened.ends, screened.starts)
        if plan.factors_many_effects and plan.may_change_course:  # Gibbs has a cheaper search
            return failed(Kind.POOR_PROPOSALS, "The posterior may have a second mode.")

    from posteriori.inference.checks.mode_search import Suspicions, search_for_modes  # loads Numba

    suspicions = Suspicions(
        spans_modes=_may_span_modes(solution),
        conflict=conflict,
        any_shape=bool(plan.model.factors),
    )
    found = search_for_modes(plan, solution.sample, suspicions, screened.ends)
    if found.restart is not None:
        message = (
            "A prior conflicts with the data, and some draws lie in a separate mode that holds no "
            "mass. Leave method= out, or use priors that allow the values in the data."
        )
        return Verdict((HeavierMode(Kind.SEVERAL_MODES, message, found.restart),))
    if len(found.modes) > 1:
        return Verdict((_several_modes(plan, found.modes, _remedy(plan)),))
    if screened.is_high:
        message = 'The proposals miss a region that chains would reach. Use method="nuts".'
        return failed(Kind.POOR_PROPOSALS, message)
    return _no_other_mode(found.starts)


def _judged_in_one_pass(run: ProposalRun, leads: FloatArray, starts: int) -> Verdict:
    """Modes of a sample of the rows matter if the density of all rows is not far lower there."""
    log_densities = run.exact.values(np.vstack([run.draws[0, :1], leads]))
    # The sample's mode lies many sds from that of all rows, which the comparison must allow for.
    assert run.exact.rough is not None
    rows_per_sampled = run.exact.function.cost / run.exact.rough.function.cost
    allowance = _NEGLIGIBLE_NATS + 2 * rows_per_sampled * run.exact.size
    if not (log_densities[1:] > log_densities[0] - allowance).any():
        return _no_other_mode(starts)
    return failed(Kind.SEVERAL_MODES, f"The posterior may have a second mode. {IN_MEMORY}")


def _no_other_mode(starts: int) -> Verdict:
    return Verdict(note=f"Optimised from {starts} scattered starts, and found no other mode.")


def check_mixture_priors(plan: Plan, solution: Solution) -> Verdict:
    """Chains that struggle between a spike and a slab would gain nothing from running on."""
    run = solution.measurements
    is_first_run = plan.may_change_course and not plan.repairs and not plan.first_draw
    if solution.sample is None or not isinstance(run, ChainRun) or not is_first_run:
        return skipped("this is not the first run of an automatic fit's chains")
    if run.convergence.passes and run.share_of(DIVERGENT) <= FEW_DIVERGENCES:
        return skipped("the search for modes will look at the components")
    problem = _missed_cases(plan, solution.sample)
    return Verdict((problem,)) if isinstance(problem, SeveralModes) else PASSED


def _missed_cases(plan: Plan, sample: Sample) -> Problem | None:
    """The cases of mixture priors that the draws do not weigh; a plain problem if too many."""
    if (components := components_of(sample.density)) is None:
        return None

    from posteriori.inference.checks.component_search import search_components  # loads Numba

    if (cases := search_components(sample, components)) is None:
        return None
    problem = _several_modes(plan, cases.modes, _remedy(plan))
    if not cases.complete or len(cases.modes) > _MOST_CASES:
        return Problem(problem.kind, problem.message)
    return replace(problem, log_shares=tuple(cases.log_shares))


def _check_scale_mixture(plan: Plan, solution: Solution) -> Verdict:
    """A conflict is a doubt, which hands the model to NUTS and its own search."""
    if shows_conflict(plan.integrated_model, solution.few_draws(1)):
        return Verdict(doubts=(Problem(Kind.SEVERAL_MODES, "There may be another mode."),))
    return skipped("no prior conflicts with the data, and the chains' starts were dispersed")


def _check_gibbs(plan: Plan, solution: Solution) -> Verdict:
    """A Gaussian hierarchy has several modes where a prior conflicts with the data."""
    from posteriori.methods.gibbs_modes import gibbs_modes  # loads Numba

    run = solution.measurements
    assert plan.gibbs is not None and isinstance(run, ChainRun)
    has_conflict = shows_conflict(plan.integrated_model, solution.few_draws(1))
    if not has_conflict and run.convergence.passes:
        return Verdict(note="No prior conflicts with the data, so there is no other mode.")
    with one_blas_thread():
        found = gibbs_modes(plan.gibbs.blocks, run.draws, plan.settings.generator("modes"))
    if found.heaviest == 0 and found.chains_agree:
        return Verdict(note="A prior conflicts with the data, but no other mode has any mass.")
    first, second = (state[: plan.gibbs.blocks[0].target.size] for state in found.states[:2])
    message = (
        f"The posterior has at least {len(found.states)} separate modes, which differ most in "
        f"{run.names()[np.abs(first - second).argmax()]!r}, since a prior conflicts with the data. "
        "Give the coefficients priors that allow the values in the data."
    )
    if found.heaviest is None:
        return failed(Kind.SEVERAL_MODES, message)
    return Verdict((HeavierMode(Kind.SEVERAL_MODES, message, found.states[found.heaviest]),))


def _check_whitened(plan: Plan, solution: Solution) -> Verdict:
    """Any sign of another mode is a doubt, which hands the model to NUTS and its own search."""
    run = solution.measurements
    assert plan.whitened is not None and isinstance(run, ChainRun)
    if shows_conflict(plan.integrated_model, solution.few_draws(1)):
        return Verdict(doubts=(Problem(Kind.SEVERAL_MODES, "A prior conflicts with the data."),))
    hierarchy = plan.whitened.hierarchy
    if hierarchy.is_plain and is_concave(hierarchy.predictors[0].reading.likelihood.terms):
        return Verdict(note="No prior conflicts with the data, so there is no other mode.")

    from posteriori.inference.checks.mode_search import Suspicions, search_for_modes  # loads Numba

    sample = plan.whitened.without_funnels(run.draws)
    suspicions = Suspicions(spans_modes=False, conflict=False, any_shape=bool(plan.model.factors))
    found = search_for_modes(plan, sample, suspicions, np.empty((0, sample.density.size)))
    if len(found.modes) < 2:
        return _no_other_mode(found.starts)
    return Verdict(doubts=(_several_modes(plan, found.modes, _remedy(plan)),))


def _remedy(plan: Plan) -> str:
    if plan.settings.is_automatic:
        return f"They are too many to weigh; {_NARROWER_PRIOR}"
    return "The draws do not weigh them rightly. Leave method= out, and the fit weighs them."


def check_mode_weights(plan: Plan, solution: Solution) -> Verdict:
    """That each mode's chains passed, covered its whole share, and measured its mass."""
    runs = solution.measurements
    if not isinstance(runs, ModeRuns):
        return skipped("no modes were sampled apart")
    if not runs.missed_mass < _GREATEST_MISSED_MASS:
        remedy = f"They are too entangled to weigh; {_NARROWER_PRIOR}"
        return Verdict((_several_modes(plan, runs.modes, remedy), *runs.problems))
    if runs.problems:
        return Verdict(runs.problems)
    if not runs.weight_error <= _GREATEST_WEIGHT_ERROR:
        return failed(
            Kind.UNCERTAIN_WEIGHTS,
            f"The posterior has {len(runs.modes)} separate modes, whose weights are known only to "
            f"{runs.weight_error:.2f}. Raise draws=, or use priors that keep to one mode.",
        )
    return PASSED


def _may_span_modes(solution: Solution) -> bool:
    """Whether the draws cannot be taken for those of a single mode."""
    runs = solution.measurements
    if isinstance(runs, ImportanceRun):
        return runs.proposals.shape[1] <= _MOST_STRADDLED
    if isinstance(runs, ParallelRuns) and not runs.convergence.passes:
        return not runs.convergence.rhat.max() < _RHAT_OF_SEPARATE_CHAINS
    return False


def _several_modes(plan: Plan, modes: Sequence[Mode], remedy: str) -> SeveralModes:
    assert plan.density is not None
    first, second = modes[0].gaussian, modes[1].gaussian
    coordinate = (np.abs(first.mean - second.mean) / (first.sd + second.sd)).argmax()
    message = (
        f"The posterior has at least {len(modes)} separate modes, which differ most in "
        f"{plan.density.names()[coordinate]!r}. {remedy}"
    )
    return SeveralModes(Kind.SEVERAL_MODES, message, tuple(modes))
