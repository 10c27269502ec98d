"""The one table of repairs: from a kind of problem to a change of the plan."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from posteriori.inference.plan.plan import AppliedRepair, Plan
from posteriori.inference.problems import Kind
from posteriori.inference.repairs.bases import finer_solver, larger_bases, rescale_loss
from posteriori.inference.repairs.changes import (
    Change,
    chains_for_grid,
    chains_for_proposals,
    chains_through_peaks,
    nuts_for_hmc,
    nuts_for_metropolis,
    nuts_for_scale_mixture,
    restart_in_heaviest_mode,
    run_longer,
    sample_each_case,
    sample_each_mode,
    smaller_steps,
    stated_coordinates,
    transform_tails,
    widen_defaults,
)
from posteriori.inference.repairs.quadrature import (
    chains_for_quadrature,
    cheaper_chains,
    more_nodes,
)
from posteriori.inference.solution import Solution


class Timing(Enum):
    """When a repair is taken, and what becomes of the solution that it repairs."""

    AT_ONCE = auto()  # before the remaining checks; the solution is dropped
    AFTER_CHECKS = auto()  # the solution is dropped
    AS_A_TRIAL = auto()  # after all checks; the solution stands if the repaired run fails


class Repair(NamedTuple):
    """A `change` for problems and doubts of these `kinds`. It gives None where it cannot help."""

    kinds: set[Kind]
    change: Callable[[Plan, Solution], Change | None]
    timing: Timing


_FAILED_CHAINS = {
    Kind.NOT_CONVERGED,
    Kind.DIVERGENCES,
    Kind.UNDEFINED,
    Kind.SEVERAL_MODES,
    Kind.UNCERTAIN_WEIGHTS,
}

_FAILED_PROPOSALS = {Kind.POOR_PROPOSALS, Kind.SEVERAL_MODES}
_FAILED_QUADRATURE = {Kind.TOO_FEW_NODES, Kind.MODES_IN_GROUPS, Kind.SEVERAL_MODES, Kind.UNDEFINED}

# The first row that applies is taken, so cheap and likely repairs come first. Those that are taken
# at once are tried before any other, wherever they stand.
REPAIRS: dict[str, Repair] = {
    "widen defaults": Repair({Kind.MISJUDGED_DEFAULTS}, widen_defaults, Timing.AT_ONCE),
    "larger bases": Repair({Kind.LIMITING_BASIS}, larger_bases, Timing.AT_ONCE),
    "finer solver": Repair({Kind.SOLVER_ERROR}, finer_solver, Timing.AT_ONCE),
    "more nodes": Repair({Kind.TOO_FEW_NODES}, more_nodes, Timing.AT_ONCE),
    "chains for the quadrature": Repair(_FAILED_QUADRATURE, chains_for_quadrature, Timing.AT_ONCE),
    "cheaper chains": Repair({Kind.COSTLY_QUADRATURE}, cheaper_chains, Timing.AT_ONCE),
    "chains for the proposals": Repair(_FAILED_PROPOSALS, chains_for_proposals, Timing.AT_ONCE),
    "rescale the loss": Repair({Kind.MISJUDGED_SCALE}, rescale_loss, Timing.AT_ONCE),
    "sample each case": Repair({Kind.SEVERAL_MODES}, sample_each_case, Timing.AT_ONCE),
    "run longer": Repair({Kind.NOT_CONVERGED, Kind.NARROW_PASS}, run_longer, Timing.AT_ONCE),
    "NUTS for HMC": Repair(_FAILED_CHAINS, nuts_for_hmc, Timing.AT_ONCE),
    "NUTS for local scales": Repair(_FAILED_CHAINS, nuts_for_scale_mixture, Timing.AT_ONCE),
    "smaller steps": Repair({Kind.NOT_CONVERGED, Kind.DIVERGENCES}, smaller_steps, Timing.AT_ONCE),
    "chains for the grid": Repair(
        {Kind.GRID_UNRESOLVED, Kind.LABEL_SWITCHING}, chains_for_grid, Timing.AFTER_CHECKS
    ),
    "chains through peaks": Repair({Kind.TOO_MANY_PEAKS}, chains_through_peaks, Timing.AS_A_TRIAL),
    "sample each mode": Repair({Kind.SEVERAL_MODES}, sample_each_mode, Timing.AFTER_CHECKS),
    "heaviest mode": Repair({Kind.SEVERAL_MODES}, restart_in_heaviest_mode, Timing.AFTER_CHECKS),
    "transform tails": Repair({Kind.HEAVY_TAILS}, transform_tails, Timing.AS_A_TRIAL),
    "stated coordinates": Repair(_FAILED_CHAINS, stated_coordinates, Timing.AS_A_TRIAL),
    "NUTS for Metropolis": Repair(_FAILED_CHAINS, nuts_for_metropolis, Timing.AS_A_TRIAL),
}


class Repaired(NamedTuple):
    """The next `plan`, and the solution to return if it and its own repairs fail."""

    plan: Plan
    fallback: Solution | None


def repair(
    solution: Solution, fallback: Solution | None, timings: Collection[Timing]
) -> Repaired | None:
    """The first repair of these `timings` that applies to the solution; None if there is none."""
    has_sound_fallback = fallback is not None and not fallback.problems
    for name, row in _rows_for(solution):
        if row.timing not in timings:
            continue
        if row.timing is Timing.AS_A_TRIAL and has_sound_fallback:
            continue
        assert solution.plan is not None
        if (change := row.change(solution.plan, solution)) is None:
            continue
        applied = (*solution.plan.repairs, AppliedRepair(name, change.reason))
        plan = replace(change.plan, repairs=applied)
        if row.timing is Timing.AS_A_TRIAL:
            return Repaired(plan, fallback or solution)
        if row.timing is Timing.AFTER_CHECKS and has_sound_fallback:
            return Repaired(plan, None)  # the trial has found a fault that the fallback shares
        return Repaired(plan, fallback)
    return None


def _rows_for(solution: Solution) -> Iterator[tuple[str, Repair]]:
    """The rows for the solution's problems and doubts."""
    assert solution.plan is not None
    kinds = {problem.kind for problem in (*solution.problems, *solution.doubts)}
    # Further draws of chains must stay draws of those chains.
    if Kind.IMPROPER in kinds or solution.plan.first_draw:
        return
    yield from ((name, row) for name, row in REPAIRS.items() if row.kinds & kinds)
