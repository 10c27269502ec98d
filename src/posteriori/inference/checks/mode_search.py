"""The search for modes around a sample: short optimisations, then a closer look at their ends."""

from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.graph import symbols_in
from posteriori.inference.checks.mode_screen import scanned_coordinates
from posteriori.inference.checks.ties import is_spike_on_ties
from posteriori.inference.density.row_fits import row_fits
from posteriori.inference.density.sample import Sample
from posteriori.inference.plan.plan import Plan
from posteriori.methods.gaussians import gaussian_of
from posteriori.methods.hmc.nuts import Nuts
from posteriori.methods.hmc.trial_chains import candidate_modes
from posteriori.methods.hmc.warmup import warm_up
from posteriori.methods.modes import landscape, search
from posteriori.methods.modes.laplace import Mode, conditional_mode, mode_near
from posteriori.methods.rows import at_rows
from posteriori.methods.threads import Workers

_STARTS = 48
_STARTS_AFTER_A_FIND = 192  # a second mode suggests more
_LANDMARKS = 200  # draws that mark the known region
_DRAWS_AROUND_A_MODE = 20
# The first search may take this share of the sampler's instructions, and this many besides, which
# is about a millisecond. After a find it may take as long as the sampler.
_SHARE_OF_COST = 0.035
_ALLOWANCE = 1_500_000
_ALLOWANCE_AFTER_A_FIND = 20 * _ALLOWANCE
_ALLOWANCE_FOR_ANY_SHAPE = 4 * _ALLOWANCE
# The screening of the prior by single values of the density
_MOST_SCREENED = 50_000  # points
_INSTRUCTIONS_PER_NUMBER = 50  # to draw it, and to compare it with the known modes
_SCREENED_STARTS = 16
_SCREENINGS_AFTER_A_FIND = 2
_SHIFTS_OF_A_LOG_SCALE = (-3.0, 3.0, 6.0)  # factors of 20 and 400
_MOST_SHIFTED = 6  # scales
_MOST_FOR_NEWTON = 200  # coordinates; each step takes two gradients for each
_MOST_STEPPING_STONES = 2
_MOST_ROUNDS_OF_COMBINING = 3  # each doubles the parts that can change at once
# Finite differences cost so much more than Metropolis that its share would pay for too few starts.
_FEWEST_STARTS_WITHOUT_GRADIENT = 20
# Laplace's method judges a mass well in this many coordinates. Each further one adds doubt.
_WELL_JUDGED = 50
_DOUBT_PER_COORDINATE = 1 / 3  # nats


class Suspicions(NamedTuple):
    """Reasons for a wider search."""

    spans_modes: bool  # the draws themselves may lie in several
    conflict: bool  # between a prior and the data
    any_shape: bool  # the user wrote a part of the log density


class Found(NamedTuple):
    """All modes that matter, if they are several, and the number of starts that were tried."""

    modes: list[Mode]
    starts: int
    restart: FloatArray | None = None  # the only mode that matters, if some chains lie elsewhere


@one_blas_thread()
@np.errstate(all="ignore")
def search_for_modes(
    plan: Plan, sample: Sample, suspicions: Suspicions, leads: FloatArray
) -> Found:
    """Look for modes that the sample misses; if it may span several, for those within it too.

    `leads` are further starts, from an earlier search.
    """
    with sample.density.tolerating_errors():
        return _Search(plan, sample, suspicions).run(leads)


class _Search:
    def __init__(self, plan: Plan, sample: Sample, suspicions: Suspicions) -> None:
        self.stated, self.sample, self.suspicions = plan.model, sample, suspicions
        self.rng = plan.settings.generator("modes")
        self.density, self.target = sample.density, sample.density.target
        stride = max(1, len(sample.rows) // _LANDMARKS)
        self.by_chain = sample.points[:, ::stride]
        self.draws = self.by_chain.reshape(-1, self.density.size)
        self.scale = self._sd_within_chains()

    def run(self, leads: FloatArray) -> Found:
        from_prior = self.density.prior_points(_STARTS // 2, self.rng)
        ends = self._first_optimisations(from_prior)
        if len(leads):
            ends = np.vstack([ends, self._optimised(leads, 0, len(leads))])
        starts = len(ends)
        if self.suspicions.spans_modes:
            known = []
            ends = np.vstack([ends, self.by_chain[:, -1], self.by_chain[:, 0]])
        else:
            ends = self._apart_from_draws(ends, from_prior)
            if not len(ends):
                return Found([], starts)
            known = [self._mode_of_draws()]
        modes = self._modes_at(ends, known, known)
        if len(modes) < 2:
            return Found([], starts, None if known or not modes else self._restart(modes[0]))
        modes = self._modes_at(self._more_optimisations(modes), modes, known)
        for _ in range(_SCREENINGS_AFTER_A_FIND):
            ends = self._screened(modes, _ALLOWANCE_AFTER_A_FIND)
            modes = self._modes_at(ends, modes, known) if len(ends) else modes
        return Found(self._with_combinations(modes, known), starts)

    def _restart(self, mode: Mode) -> FloatArray | None:
        centre = mode.gaussian.mean
        if not (mode.converged and self.suspicions.conflict):
            return None
        strays = search.separated_by_valley(
            self.target, self.by_chain[:, -1], centre[None], self.scale
        )
        return centre if strays.any() else None

    def _with_combinations(self, modes: list[Mode], known: list[Mode]) -> list[Mode]:
        """Where two parts of a model each have a second mode, both may be in theirs at once."""
        for _ in range(_MOST_ROUNDS_OF_COMBINING):
            if not 2 < len(modes) <= search.MOST_MODES:
                break
            first, *others = (mode.gaussian.mean for mode in modes)
            starts = np.array([a + b - first for a, b in combinations(others, 2)])
            ends = self._optimised(starts, self.sample.cost + _ALLOWANCE_AFTER_A_FIND, 0)
            before, modes = modes, self._modes_at(ends, modes, known)
            if {id(mode) for mode in modes} == {id(mode) for mode in before}:
                break
        return modes

    def _suggested_starts(self, centre: FloatArray, from_prior: FloatArray) -> FloatArray:
        """Starts that the model's structure suggests, as seen from a mode."""
        density, conflict = self.density, self.suspicions.conflict
        fits = row_fits(
            self.stated, density, density.log_densities, centre, self.scale, self.rng, conflict
        )
        return np.vstack([fits, self._moves_along_axes(centre, from_prior)])

    def _moves_along_axes(self, centre: FloatArray, from_prior: FloatArray) -> FloatArray:
        starts: list[FloatArray] = [np.zeros((0, self.density.size))]
        if self.density.has_gradient and len(moved := scanned_coordinates(self.density)):
            steps = self.scale * (np.arange(self.density.size) == moved[:, None])
            distances = landscape.DISTANCES_ALONG_AXES
            log_densities = self.density.log_densities
            starts.append(landscape.upturns_along_axes(log_densities, centre, steps, distances))
        if self.suspicions.conflict:
            starts.append(self._either_side_of_a_conflict(centre, from_prior))
        return np.vstack(starts)

    def _either_side_of_a_conflict(self, centre: FloatArray, from_prior: FloatArray) -> FloatArray:
        """Each scale far smaller or larger, and each coefficient at the centre of its prior."""
        moved, is_scale = scanned_coordinates(self.density), self.density.is_logarithm()
        at_prior = np.median(from_prior, axis=0)
        at_prior = np.where(np.isfinite(at_prior), at_prior, centre)
        starts = [np.where(is_scale, centre, at_prior), np.where(is_scale, at_prior, centre)]
        for place, shift in product(moved[is_scale[moved]][:_MOST_SHIFTED], _SHIFTS_OF_A_LOG_SCALE):
            start = centre + shift * (np.arange(len(centre)) == place)
            if self.density.size <= _MOST_FOR_NEWTON and self.density.has_gradient:
                # Left free, the scale would return before the effects could follow it.
                start = conditional_mode(self.target, start, np.where(is_scale, 0, self.scale))
            starts.append(start)
        return np.array(starts)

    def _sd_within_chains(self) -> FloatArray:
        if self.by_chain.shape[1] > 1:
            sd = np.median(self.by_chain.std(1), axis=0)
        else:
            sd = self.draws.std(0)
        is_usable = (sd > 1e-100) & (sd < 1e100)  # not stuck, and not run away
        return np.where(is_usable, sd, 1.0)

    def _first_optimisations(self, from_prior: FloatArray) -> FloatArray:
        abandoned = self.sample.abandoned
        scattered = landscape.scattered_starts(self.draws, from_prior, _STARTS, self.rng)
        centre = self.by_chain[-1].mean(0)
        suggested = self._suggested_starts(centre, from_prior)
        fewest = len(abandoned) + len(suggested)
        if not self.density.has_gradient:
            fewest += _FEWEST_STARTS_WITHOUT_GRADIENT
        instructions = _SHARE_OF_COST * self.sample.cost + _ALLOWANCE
        starts = np.vstack([*abandoned, suggested, scattered])
        ends = [self._optimised(starts, instructions, fewest)]
        if self.suspicions.any_shape:
            ends.append(self._screened([self._gaussian_of_draws()], _ALLOWANCE_FOR_ANY_SHAPE))
        # A mode with no mass may still lie on the way to one with much.
        for end in self._beyond_a_valley(ends[0][:fewest])[:_MOST_STEPPING_STONES]:
            further = self._moves_along_axes(end, from_prior)
            ends.append(self._optimised(further, 0, len(further)))
        return np.vstack(ends)

    def _screened(self, modes: list[Mode], instructions: float) -> FloatArray:
        """Optima from those of very many draws from the prior that these modes explain least."""
        cost = self.density.value_target.cost + _INSTRUCTIONS_PER_NUMBER * self.density.size
        count = min(int(instructions / cost), _MOST_SCREENED)
        if count < _STARTS_AFTER_A_FIND or self.density.size > _WELL_JUDGED:
            return np.zeros((0, self.density.size))
        prior, centre = self.density.prior_points(count, self.rng), modes[0].gaussian.mean
        points = landscape.throughout_the_prior(prior, centre, self.scale, self.rng)
        known = [(mode.gaussian, mode.log_density) for mode in modes]
        values = partial(at_rows, self.density.value_target)
        starts = landscape.least_explained(values, points, known, _SCREENED_STARTS)
        return self._optimised(starts, instructions, 0)

    def _gaussian_of_draws(self) -> Mode:
        # A Gaussian's draws lie half a nat for each coordinate below its mode.
        log_density = self.density.log_densities(self.draws).mean() + self.density.size / 2
        return Mode(gaussian_of(self.sample.rows), log_density, True)

    def _more_optimisations(self, modes: list[Mode]) -> FloatArray:
        around = np.vstack([mode.gaussian.draw(_DRAWS_AROUND_A_MODE, self.rng) for mode in modes])
        from_prior = self.density.prior_points(_STARTS_AFTER_A_FIND, self.rng)
        centres = (mode.gaussian.mean for mode in modes[: search.MOST_MODES])
        suggested = [self._suggested_starts(centre, from_prior) for centre in centres]
        scattered = landscape.scattered_starts(around, from_prior, _STARTS_AFTER_A_FIND, self.rng)
        instructions = self.sample.cost + _ALLOWANCE_AFTER_A_FIND
        return self._optimised(np.vstack([*suggested, scattered]), instructions, 0)

    def _optimised(self, starts: FloatArray, instructions: float, fewest: int) -> FloatArray:
        ends = search.optimise_from(self.target, starts, self.scale, instructions, fewest)
        return self._in_order(ends)

    def _in_order(self, points: FloatArray) -> FloatArray:
        """The points, with a mixture's components in the order of the draws."""
        labelling = self.sample.labelling
        return labelling.of(points) if labelling is not None and len(points) else points

    def _beyond_a_valley(self, points: FloatArray) -> FloatArray:
        if not len(points):
            return points
        return points[search.separated_by_valley(self.target, points, self.draws, self.scale)]

    def _apart_from_draws(self, ends: FloatArray, from_prior: FloatArray) -> FloatArray:
        """The points that may lie in another mode with some mass."""
        ends = self._beyond_a_valley(ends)
        if len(ends):
            widths = self._conditional_sds()
            ends = candidate_modes(self.target, ends, self.draws, widths, from_prior, self.rng)
        if self.sample.abandoned and self.density.size <= search.MOST_COORDINATES_MEASURED:
            # A chain has stayed at each of these already, so they need no trial chain.
            abandoned = self._in_order(np.array(self.sample.abandoned))
            ends = np.vstack([ends, self._beyond_a_valley(abandoned)])
        return ends

    def _conditional_sds(self) -> FloatArray:
        """Each sd given the other coordinates, which is all that a short trial chain measures."""
        if not self.density.has_gradient:
            return self.scale
        gradients = np.empty(self.draws.shape)
        at_rows(self.target, self.draws, gradients)
        return np.fmin(self.scale, 1 / gradients.std(0).clip(max=1e100))

    def _mode_of_draws(self) -> Mode:
        """The draws' own mode, no heavier than by Laplace's method, which judges its rivals.

        In many coordinates, bends and heavy tails put that method far below the draws' own figure.
        """
        size = self.density.size
        gaussian, log_density, _ = self._gaussian_of_draws()
        if size <= search.MOST_COORDINATES_MEASURED:
            log_mass = mode_near(self.target, self.draws[0], cautious=True).log_mass
            doubt = max(0, size - _WELL_JUDGED) * _DOUBT_PER_COORDINATE
            log_density = np.fmin(log_density, log_mass - doubt - gaussian.log_volume)
        return Mode(gaussian, log_density, True)

    def _modes_at(self, ends: FloatArray, earlier: list[Mode], known: list[Mode]) -> list[Mode]:
        """The `earlier` modes and those that the ends lead to, as far as they matter.

        `known` has the mode of the draws, if they lie in one. It stays in any case.
        """
        modes = search.distinct_modes(self.target, ends, self.scale, earlier, self.draws)
        new = np.array([mode.gaussian.mean for mode in modes[len(earlier) :]])
        if self.sample.labelling is not None and len(new):
            # On its way to a mode, an optimisation may have changed the order again.
            new = self._in_order(new)
            modes = search.distinct_modes(self.target, new, self.scale, earlier, self.draws)
        modes = [
            mode
            for mode in modes
            if mode.converged or not is_spike_on_ties(self.density, mode.gaussian.mean)
        ]
        modes = search.non_negligible(modes, known)
        if known and (self.density.size > _WELL_JUDGED or self._is_hierarchy()):
            # An optimisation may stall in a funnel, where Laplace's method sees a large mass.
            modes = [mode for mode in modes if mode.converged or self._holds_chains(mode)]
        return modes

    def _is_hierarchy(self) -> bool:
        """Whether some prior depends on another unknown, which can make a funnel."""
        return any(symbols_in(unknown.prior.leaves()) for unknown in self.density.model.unknowns)

    def _holds_chains(self, mode: Mode) -> bool:
        """Whether one of two chains from the mode is still apart from the draws after a warm-up."""
        starts = np.tile(mode.gaussian.mean, (2, 1))
        chains = Nuts(self.target, starts, self.rng.spawn(2), cheaper_moves=False)
        with Workers(1) as workers:
            warm_up(chains, workers, lambda _: self.density.reraise())
        return len(self._beyond_a_valley(chains.positions)) > 0
