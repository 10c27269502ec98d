"""The check that the posterior has a finite integral."""

import numpy as np

from posteriori.inference.measurements import GridRun
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import PASSED, Kind, Verdict, failed, skipped
from posteriori.inference.solution import Solution
from posteriori.methods.grid.rejection import GridFailure
from posteriori.methods.threads import Workers

# Two points far out along a coordinate, as shares of its limit.
_NEARER = 0.3
_FURTHER = 0.6
_LEAST_FALL = 1e-3  # nats between them; a proper tail falls by far more over such a distance


def check_propriety(plan: Plan, solution: Solution) -> Verdict:
    """Look for a direction in which the density never falls to 0, however low it has become."""
    if all(unknown.prior.proper for unknown in plan.reduced_model.unknowns):
        return skipped("every prior is proper")
    run, density = solution.measurements, plan.density
    if not isinstance(run, GridRun) or density is None:
        return skipped("no grid was laid")
    directions = np.vstack([np.diag(run.limits), -np.diag(run.limits)])
    points = run.grid.peaks[0].centre + np.vstack([_NEARER * directions, _FURTHER * directions])
    with density.tolerating_errors(), Workers(1) as workers:
        nearer, further = density.without_gradient(len(points), workers)(points).reshape(2, -1)
    level = np.flatnonzero(np.isfinite(further) & (further >= nearer - _LEAST_FALL))
    if level.size:
        return failed(Kind.IMPROPER, runaway_message(density.names()[level[0] % density.size]))
    if run.grid.failure is GridFailure.UNBOUNDED:
        return failed(Kind.IMPROPER, runaway_message(density.names()[run.grid.coordinate]))
    return PASSED


def runaway_message(name: str) -> str:
    """The problem of an unknown that nothing bounds."""
    return (
        f"{name!r} runs off to infinity or to the edge of its range, so the posterior is probably "
        "improper: neither the data nor the prior bound it. Give it a proper prior."
    )
