"""Checks of chains: that they agree and mix, and that their trajectories hold."""

import numpy as np

from posteriori.inference.convergence import describe, enough_ess
from posteriori.inference.density.descriptions import most_extreme
from posteriori.inference.measurements import ChainRun, ParallelRuns, RemoteRuns
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import Kind, Problem, Verdict, failed, skipped
from posteriori.inference.solution import Solution
from posteriori.methods.sampler import DIVERGENT

# In heavy tails a run passes most easily while it has not yet met their end, so chains in
# transformed tails aim at this many times the effective draws of a pass.
MARGIN_IN_HEAVY_TAILS = 3
# Shares of trajectories that diverge: enough to try smaller steps, and enough to fail.
FEW_DIVERGENCES = 0.001
_MANY_DIVERGENCES = 0.005


def check_convergence(plan: Plan, solution: Solution) -> Verdict:
    """R-hat and the effective sample size of every scalar."""
    runs = solution.measurements
    if not isinstance(runs, ParallelRuns):
        return skipped("there are no chains to compare")
    if solution.problems:
        return skipped("the draws have failed already")
    measured = runs.convergence
    problems = runs.problems if isinstance(runs, RemoteRuns) else ()
    if not measured.passes:
        messages = describe(measured, runs.draws, runs.names())
        problems += failed(Kind.NOT_CONVERGED, *messages).problems
    if problems:
        return Verdict(problems)
    _, length, size = runs.draws.shape
    note = (
        f"Checked {length} draws a chain of {size} unknowns: R-hat at most "
        f"{measured.rhat.max():.3f}, and at least {measured.ess.min():.0f} effective draws."
    )
    has_heavy_tails = plan.density is not None and plan.density.sinh is not None
    aim = MARGIN_IN_HEAVY_TAILS * enough_ess(plan.settings.total_draws)
    if has_heavy_tails and measured.ess.min() < aim:
        doubt = Problem(Kind.NARROW_PASS, "The chains passed narrowly for such heavy tails.")
        return Verdict(doubts=(doubt,), note=note)
    return Verdict(note=note)


def check_divergences(plan: Plan, solution: Solution) -> Verdict:
    """Divergences mark a region that the chains cannot enter, and so leave out."""
    run = solution.measurements
    if not isinstance(run, ChainRun):
        return skipped("no trajectories were made here")
    share = run.share_of(DIVERGENT)
    if share > _MANY_DIVERGENCES:
        return failed(
            Kind.DIVERGENCES,
            f"{share:.1%} of the draws diverged, mostly at {place_of(run, DIVERGENT)}. The density "
            "changes too sharply there to be explored. Give it a prior that avoids such values, or "
            "write the model so that it is smooth there.",
        )
    count = np.count_nonzero(run.run.statistics["divergence"])
    note = f"There were {count} divergences." if count != 1 else "There was 1 divergence."
    if share > FEW_DIVERGENCES:
        doubt = Problem(Kind.DIVERGENCES, f"{share:.1%} of the draws diverged.")
        return Verdict(doubts=(doubt,), note=note)
    return Verdict(note=note)


def place_of(run: ChainRun, failure: int) -> str:
    """In words, where the trajectories began that ended in this failure."""
    had_failure = (run.run.statistics["divergence"] == failure).any(1)
    positions = run.chains.sampler.divergence_positions[had_failure]
    return most_extreme(run.draws, positions, run.names())
