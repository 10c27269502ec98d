"""A first search for modes, with all its optimisations side by side in blocks of points.

It takes the starts of the full search. If each leads back to the draws, that search is not needed,
and nor is the compiled gradient that it would call. It evaluates the exact density, or
that of a sample of very many rows, since a surrogate knows nothing of what lies far away.
"""

import math
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.blas import one_blas_thread
from posteriori.inference.density.row_fits import row_fits
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.measurements import ProposalRun
from posteriori.inference.plan.plan import Plan
from posteriori.methods.gaussians import gaussian_of
from posteriori.methods.modes import landscape
from posteriori.methods.proposals.ascent import ascend

_STARTS = 48
_FEWEST_STARTS = 4  # whatever they cost
_LANDMARKS = 200  # draws that mark the known region
_MOST_STEPS = 40
_USUAL_STEPS = 25
_FEWEST_STEPS = 20
_ALLOWANCE = 4_000_000  # instructions, besides a tenth of what the fit spent on exact values
_ALLOWANCE_ON_A_TAPE = 30_000_000  # which is slower than a kernel, but has spared its compiling
_ALLOWANCE_FOR_ANY_SHAPE = 6_000_000  # for single values at draws from the prior
_INSTRUCTIONS_PER_NUMBER = 50  # of such a draw
_LEAST_EXPLAINED_STARTS = 16
_MOST_STEPPING_STONES = 2
_MOST_SCANNED = 12  # coordinates that are moved one at a time
_NEGLIGIBLE_NATS = 10.0  # below the least of the draws, and one more for each coordinate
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
    screen = _Screen(plan, run)
    suggested = screen.suggested_starts()
    starts = np.vstack([suggested, screen.scattered_starts(), screen.least_explained_starts()])
    ends, log_densities = screen.optimised(starts)
    # A mode with no mass may still lie on the way to one with much.
    stones = screen.are_apart(ends[: len(suggested)], log_densities[: len(suggested)], -np.inf)
    further = [screen.upturns(ends[k]) for k in np.flatnonzero(stones)[:_MOST_STEPPING_STONES]]
    if further and len(more := np.vstack(further)):
        both = zip((ends, log_densities), screen.optimised(more), strict=True)
        ends, log_densities = map(np.concatenate, both)
    negligible = _NEGLIGIBLE_NATS + run.exact.size
    if run.exact.rough is not None:
        negligible += _ERROR_OF_A_SAMPLE * abs(screen.lowest)
    is_lead = screen.are_apart(ends, log_densities, screen.lowest - negligible)
    return Screened(ends[is_lead], len(ends), bool((log_densities[is_lead] > screen.lowest).any()))


def scanned_coordinates(density: UnconstrainedDensity) -> IntArray:
    """Those of the shortest unknowns, which leaves group effects out."""
    by_length = sorted(density.coordinates.places.values(), key=np.size)
    short = (places.ravel() for places in by_length if places.size <= _MOST_SCANNED)
    return np.concatenate([np.zeros(0, dtype=int), *short])[:_MOST_SCANNED]


class _Screen:
    """The draws lie within `radius` sds of their mean, at log densities above `lowest`."""

    def __init__(self, plan: Plan, run: ProposalRun) -> None:
        assert plan.density is not None
        self.model, self.density = plan.model, plan.density
        self.rng = plan.settings.generator("modes")
        self.exact = run.exact.rough or run.exact
        rows = run.draws.reshape(-1, self.density.size)
        self.draws, self.gaussian = rows[:: max(1, len(rows) // _LANDMARKS)], gaussian_of(rows)
        allowance = _ALLOWANCE if self.density.tape is None else _ALLOWANCE_ON_A_TAPE
        self.instructions = allowance + run.exact_values * self.exact.function.cost // 10
        self.radius = math.sqrt(self.density.size) + _SDS_BEYOND_THE_TYPICAL_SET
        self.lowest = float(self.exact.values(self.draws[:1])[0]) - self.radius**2 / 2

    def suggested_starts(self) -> FloatArray:
        mean, sd = self.gaussian.mean, self.gaussian.sd
        fits = row_fits(self.model, self.density, self.exact.values, mean, sd, self.rng)
        return np.vstack([fits, self.upturns(mean)])

    def upturns(self, centre: FloatArray) -> FloatArray:
        """If the whole scan costs too much, only the scales are moved, and to fewer places."""
        moved, distances = scanned_coordinates(self.density), landscape.DISTANCES_ALONG_AXES
        scales = np.flatnonzero(self.density.is_logarithm())[:_MOST_SCANNED]
        if 2 * len(moved) * len(distances) * self.exact.function.cost > self.instructions:
            moved, distances = moved[:0], distances[::_SPARSE_SCAN]
        is_moved = np.zeros(len(centre), bool)
        is_moved[moved] = is_moved[scales] = True
        steps = np.diag(self.gaussian.sd)[is_moved]
        if not len(steps):
            return steps
        return landscape.upturns_along_axes(self.exact.values, centre, steps, distances)

    def scattered_starts(self) -> FloatArray:
        prior = self.density.prior_points(_STARTS // 2, self.rng)
        starts = landscape.scattered_starts(self.draws, prior, _STARTS, self.rng)
        affordable = self.instructions // (_USUAL_STEPS * self.exact.gradient_cost)
        starts = starts[: max(affordable, _FEWEST_STARTS, self.exact.function.lanes)]
        if self.density.tape is None:
            return starts
        # Chains would have set out from such points, and shown any mode that they met.
        like_chains = self.rng.uniform(-2, 2, (_FEWEST_STARTS, self.density.size))
        return np.vstack([starts, like_chains])

    def least_explained_starts(self) -> FloatArray:
        """A user's own factor may have any shape, so many draws from the prior are looked at."""
        cost = self.exact.function.cost + _INSTRUCTIONS_PER_NUMBER * self.density.size
        count = max(_ALLOWANCE_FOR_ANY_SHAPE // cost, _STARTS)
        # Without a tape, the only factors that come here keep a curve within its basis.
        if not self.model.factors or self.density.tape is None:
            return self.draws[:0]
        prior = self.density.prior_points(count, self.rng)
        points = landscape.throughout_the_prior(
            prior, self.gaussian.mean, self.gaussian.sd, self.rng
        )
        mode = self.gaussian, float(self.exact.values(self.gaussian.mean[None])[0])
        return landscape.least_explained(self.exact.values, points, [mode], _LEAST_EXPLAINED_STARTS)

    def optimised(self, starts: FloatArray) -> tuple[FloatArray, FloatArray]:
        per_step = len(starts) * self.exact.gradient_cost + self.exact.overhead
        steps = min(max(2 * self.instructions // per_step, _FEWEST_STEPS), _MOST_STEPS)
        # A start must be able to find its own mode, so its first step goes only part of the way.
        longest = np.maximum(np.sqrt(self._squared_distances(starts)) / 10, 1)
        return ascend(
            self.exact,
            starts,
            self.gaussian.scale_matrix,
            steps,
            gain=_LEAST_GAIN,
            longest_first_step=longest,
            has_arrived=self._are_back,
        )

    def are_apart(self, points: FloatArray, log_densities: FloatArray, least: float) -> BoolArray:
        """Which points are above this log density, and beyond a valley from the draws."""
        is_apart = (log_densities > least) & ~self._are_back(points, log_densities)
        if is_apart.any():
            # Chains would cross a shallow valley from their outermost draws, but proposals do not.
            centre = self.draws[self._squared_distances(self.draws).argmin()]
            is_apart[is_apart] = landscape.separated_by_valley(
                self.exact.values, points[is_apart], centre[None], self.gaussian.sd
            )
        return is_apart

    def _squared_distances(self, points: FloatArray) -> FloatArray:
        standard = self.gaussian.to_standard(points)
        return np.vecdot(standard, standard)

    def _are_back(self, points: FloatArray, log_densities: FloatArray) -> BoolArray:
        return (self._squared_distances(points) < self.radius**2) & (log_densities > self.lowest)
