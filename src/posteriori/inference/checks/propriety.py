"""The check that the posterior has a finite integral.

Converged draws do not show that: a plateau that reaches to infinity may lie far below them. So the
model's linear structure is read first, and then the density is followed outwards along rays.
"""

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.errors import listed
from posteriori.inference.checks.flat_directions import FlatDirections
from posteriori.inference.checks.level_rays import Rays
from posteriori.inference.measurements import GridRun, ImportanceRun
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import PASSED, Kind, Verdict, failed, skipped
from posteriori.inference.solution import Solution
from posteriori.methods.grid.rejection import GridFailure

_DRAWS = 16  # that give the rays their origin, and suggest directions
_MOST_NAMED = 6


@one_blas_thread()
@np.errstate(all="ignore")
def check_propriety(plan: Plan, solution: Solution) -> Verdict:
    """Look for a direction in which the density never falls to 0, however low it has become."""
    # A reduction integrates an unknown out only where that integral is finite.
    if all(unknown.prior.proper for unknown in plan.integrated_model.unknowns):
        return skipped("every prior is proper")
    if plan.runs_on_cluster:
        return skipped("each worker has checked")
    is_transformed = plan.density is not None and plan.density.sinh is not None
    is_reweighted = solution.reduced_draws is None
    if plan.modes or plan.covers_one_mode or plan.first_draw or is_transformed or is_reweighted:
        return skipped("an earlier run has had this check")
    message = _why_improper(plan, solution)
    return PASSED if message is None else failed(Kind.IMPROPER, message)


def _why_improper(plan: Plan, solution: Solution) -> str | None:
    values = solution.few_draws(_DRAWS)
    rays = Rays(plan, values)
    flat = FlatDirections(plan.integrated_model, values) if rays.sees_all_terms else None
    if flat is not None:
        if unsettled := flat.unsettled_coordinates(rays.density.coordinates):
            names = rays.density.names()
            return _unsettled_message([names[place] for place in unsettled])
        # With its effects integrated out, a very large sd is lost in rounding.
        stated = FlatDirections(plan.model, values) if plan.reductions else flat
        if (scale := stated.scale_of_too_few_groups()) is not None:
            return _few_groups_message(scale)
    if (name := rays.level_along_axes_or_diagonals()) is not None:
        return runaway_message(name)
    run = solution.measurements
    if flat is not None:
        places = flat.places(rays.density.coordinates)
        centre = run.gaussian.mean if isinstance(run, ImportanceRun) else rays.points[0]
        directions = flat.separating_directions(centre[places], rays.points[:, places])
        if (name := rays.level_along(places, directions)) is not None:
            return runaway_message(name)
    if isinstance(run, GridRun) and run.grid.failure is GridFailure.UNBOUNDED:
        return runaway_message(rays.density.names()[run.grid.coordinate])
    return None


def runaway_message(name: str) -> str:
    """The problem of an unknown that nothing bounds."""
    return (
        f"{name!r} runs off to infinity or to the edge of its range, so the posterior is probably "
        "improper: neither the data nor the prior bound it. Give it a proper prior."
    )


def _unsettled_message(names: list[str]) -> str:
    shown = listed(map(repr, names[:_MOST_NAMED]))
    subject = f"a combination of {shown}" if len(names) > 1 else shown
    return (
        f"The data say nothing of {subject} and the prior is flat, so the posterior is improper. "
        "Use a proper prior, or leave out a term that is empty or repeats others."
    )


def _few_groups_message(name: str) -> str:
    return (
        f"{name!r} is the spread of too few groups to bound it, so the posterior is improper. "
        "Give it a proper prior, such as a HalfNormal."
    )
