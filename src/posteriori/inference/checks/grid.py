"""Checks of the grid, and of the chains that take over from one with too many peaks."""

from posteriori.inference.checks.propriety import runaway_message
from posteriori.inference.measurements import GridRun
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import PASSED, Kind, Verdict, failed, skipped
from posteriori.inference.solution import Solution
from posteriori.methods.grid.rejection import GridFailure

# A chain has visited a peak if it came within two sds of it.
_SQUARED_DISTANCE_OF_A_VISIT = 4


def check_grid(plan: Plan, solution: Solution) -> Verdict:
    """That the lattices cover the posterior, and resolve it."""
    run = solution.measurements
    if not isinstance(run, GridRun):
        return skipped("no grid was laid")
    if run.grid.failure in (None, GridFailure.UNDEFINED):  # NaN has a check of its own
        return PASSED
    assert plan.density is not None
    name = plan.density.names()[run.grid.coordinate]
    if run.grid.failure is GridFailure.UNBOUNDED:
        # Under proper priors the posterior is proper too, and chains may reach further.
        return failed(Kind.GRID_UNRESOLVED, runaway_message(name))
    if run.grid.failure is GridFailure.TOO_MANY_PEAKS:
        return failed(
            Kind.TOO_MANY_PEAKS,
            f"The posterior of {name!r} has more separate peaks than the grid can follow. Give it "
            "a prior that keeps to the range of interest.",
        )
    return failed(
        Kind.GRID_UNRESOLVED,
        f'The posterior of {name!r} is too irregular for the grid. Use method="nuts".',
    )


def check_peaks_visited(plan: Plan, solution: Solution) -> Verdict:
    """If every chain passes all of a grid's peaks, they lie on one ridge, such as a ring."""
    if not plan.peaks or solution.sample is None:
        return skipped("no grid has left its peaks to these draws")
    for peak in plan.peaks:
        nearest_by_chain = peak.squared_distances(solution.sample.points).min(1)
        if nearest_by_chain.max() > _SQUARED_DISTANCE_OF_A_VISIT:
            return failed(Kind.TOO_MANY_PEAKS, "The chains do not pass between the grid's peaks.")
    return PASSED
