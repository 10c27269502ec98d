"""A first search for modes, with all its optimisations side by side in blocks of points.

It takes the starts of the full search. If each leads back to the draws, that search is not needed,
and nor is the compiled gradient that it would call. It evaluates the exact density, or
that of a sample of very many rows, since a surrogate knows nothing of what lies far away.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.blas import one_blas_thread
from posteriori.inference.density.row_fits import row_fits
from posteriori.inference.measurements import ProposalRun
from posteriori.inference.plan.plan import Plan
from posteriori.methods.gaussians import Gaussian, gaussian_of
from posteriori.methods.modes import landscape
from posteriori.methods.proposals.ascent import ascend
from posteriori.methods.proposals.split import SplitDensity

_STARTS = 48
_FEWEST_STARTS = 4  # whatever they cost
_LANDMARKS = 200  # draws that mark the known region
_MOST_STEPS = 40
_USUAL_STEPS = 25
_FEWEST_STEPS = 20
_ALLOWANCE = 4_000_000  # instructions, besides a tenth of what the fit spent on exact values
_ALLOWANCE_ON_A_TAPE = 30_000_000  # which is slower than a kernel, but has spared its compiling
_MOST_SCANNED = 12  # coordinates that are moved one at a time
_NEGLIGIBLE_NATS = 10  # below the least of the draws, and one more for each coordinate
_ERROR_OF_A_SAMPLE = 0.03  # of rows, as a share of the log density
_LEAST_GAIN = 1e-5  # nats; the gradient of a far wider mode is tiny in the sds of the draws
_SPARSE_SCAN = 3  # an expensive density is scanned at one distance in so many
_SDS_BEYOND_THE_TYPICAL_SET = 3.0  # within which an optimisation has come back


class Screened(NamedTuple):
    """The `ends` that lie beyond a valley from the draws, and the number of `starts`."""

    ends: FloatArray
    starts: int
    is_high: bool  # whether the density at some end is as high as among the draws


@one_blas_thread()
@np.errstate(all="ignore")
def screen_for_modes(plan: Plan, run: ProposalRun) -> Screened:
    """Optimise from the starts that the structure suggests, and from scattered ones."""
    density, rng = plan.density, plan.settings.generator("modes")
    assert density is not None
    exact = run.exact.rough or run.exact
    rows = run.draws.reshape(-1, density.size)
    draws, gaussian = rows[:: max(1, len(rows) // _LANDMARKS)], gaussian_of(rows)
    allowance = _ALLOWANCE if density.tape is None else _ALLOWANCE_ON_A_TAPE
    instructions = allowance + run.exact_values * exact.function.cost // 10

    fits = row_fits(plan.model, density, exact.values, gaussian.mean, gaussian.sd, rng)
    rises = _rises_along_axes(exact, gaussian, density.is_logarithm(), instructions)
    scattered = landscape.scattered_starts(
        draws, density.prior_points(_STARTS // 2, rng), _STARTS, rng
    )
    affordable = max(instructions // (_USUAL_STEPS * exact.gradient_cost), _FEWEST_STARTS)
    starts = np.vstack([fits, rises, scattered[: max(affordable, exact.function.lanes)]])
    per_step = len(starts) * exact.gradient_cost + exact.overhead
    steps = int(np.clip(2 * instructions // per_step, _FEWEST_STEPS, _MOST_STEPS))

    radius = np.sqrt(density.size) + _SDS_BEYOND_THE_TYPICAL_SET
    lowest = exact.values(draws[:1])[0] - radius**2 / 2

    def is_back(points: FloatArray, log_densities: FloatArray) -> BoolArray:
        is_near = np.linalg.norm(gaussian.to_standard(points), axis=1) < radius
        return is_near & (log_densities > lowest)

    # A start must be able to find its own mode, so its first step goes only part of the way back.
    distances = np.linalg.norm(gaussian.to_standard(starts), axis=1)
    ends, log_densities = ascend(
        exact,
        starts,
        gaussian.scale_matrix,
        steps,
        gain=_LEAST_GAIN,
        longest_first_step=np.maximum(distances / 10, 1),
        has_arrived=is_back,
    )
    negligible = _NEGLIGIBLE_NATS + density.size
    if run.exact.rough is not None:
        negligible += _ERROR_OF_A_SAMPLE * abs(lowest)
    is_lead = (log_densities > lowest - negligible) & ~is_back(ends, log_densities)
    if is_lead.any():
        # Chains would cross a shallow valley from their outermost draws, but proposals do not.
        centre = draws[np.linalg.norm(gaussian.to_standard(draws), axis=1).argmin()]
        is_lead[is_lead] = landscape.separated_by_valley(
            exact.values, ends[is_lead], centre[None], gaussian.sd
        )
    return Screened(ends[is_lead], len(starts), bool((log_densities[is_lead] > lowest).any()))


def _rises_along_axes(
    exact: SplitDensity, gaussian: Gaussian, is_scale: BoolArray, instructions: int
) -> FloatArray:
    """If the whole scan costs too much, only the scales are moved, and to fewer places."""
    steps, distances = np.diag(gaussian.sd), landscape.DISTANCES_ALONG_AXES
    whole_cost = 2 * len(steps) * len(distances) * exact.function.cost
    if len(steps) > _MOST_SCANNED or whole_cost > instructions:
        steps, distances = steps[is_scale][:_MOST_SCANNED], distances[::_SPARSE_SCAN]
    if not len(steps):
        return steps
    return landscape.rises_along_axes(exact.values, gaussian.mean, steps, distances)
