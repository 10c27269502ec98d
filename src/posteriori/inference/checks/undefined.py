"""The check that the log density is not NaN beside the draws, which would cut the posterior off."""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.inference.checks.chains import place_of
from posteriori.inference.density.descriptions import most_extreme
from posteriori.inference.measurements import (
    MOST_UNDEFINED,
    ChainRun,
    GridRun,
    ImportanceRun,
    ParticleRun,
)
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import PASSED, Kind, Verdict, failed, skipped
from posteriori.inference.solution import Solution
from posteriori.methods.grid.rejection import Grid, GridFailure
from posteriori.methods.sampler import UNDEFINED

_POINTS_TO_LOCATE = 20  # enough to tell which coordinate is at fault


def check_undefined(plan: Plan, solution: Solution) -> Verdict:
    """Each method has met its own points just beyond the draws."""
    run = solution.measurements
    if isinstance(run, ChainRun):
        is_common = run.share_of(UNDEFINED) > MOST_UNDEFINED
        place = f"at {place_of(run, UNDEFINED)}" if is_common else None
    elif isinstance(run, ParticleRun):
        place = _among(plan, run.draws, run.undefined)
    elif isinstance(run, ImportanceRun):
        place = _among(plan, run.proposals[None], run.undefined)
    elif isinstance(run, GridRun):
        place = _on_grid(plan, run.grid)
    else:
        return skipped("this route evaluates no density of its own")
    if place is None:
        return PASSED
    return failed(
        Kind.UNDEFINED,
        f"The log density is NaN {place}, as with the root or log of a negative number or a "
        "negative scale; the draws leave that region out. Give it a prior whose support excludes "
        "those values.",
    )


def _among(plan: Plan, draws: FloatArray, undefined: FloatArray) -> str | None:
    """Where the `undefined` points lie, if they are many against the draws."""
    assert plan.density is not None
    if len(undefined) <= MOST_UNDEFINED * draws[..., 0].size:
        return None
    return f"at {most_extreme(draws, undefined[:_POINTS_TO_LOCATE], plan.density.names())}"


def _on_grid(plan: Plan, grid: Grid) -> str | None:
    """The value of one unknown beyond which the density is NaN."""
    if grid.failure is not GridFailure.UNDEFINED:
        return None
    assert plan.density is not None and grid.where is not None
    coordinates = plan.density.coordinates
    symbol = next(
        node for node, places in coordinates.places.items() if np.any(places == grid.coordinate)
    )
    element = np.flatnonzero(coordinates.places[symbol] == grid.coordinate)[0]
    both = coordinates.constrain(np.stack([grid.where, grid.peaks[0].centre]))[symbol]
    edge, centre = both.reshape(2, -1)[:, element]
    # Two digits of the distance from the centre are all that the cells resolve.
    decimals = 1 - int(np.floor(np.log10(abs(edge - centre) + 1e-300)))
    name = plan.density.names()[grid.coordinate]
    side = "below" if edge < centre else "above"
    return f"where {name!r} is {side} about {round(edge, decimals):zg}"
