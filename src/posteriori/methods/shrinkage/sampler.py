"""`ShrinkageSampler`: sweeps over the local scales, the global ones and the coefficients."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.kernel import Program
from posteriori.methods.sampler import UNDEFINED, Report, Run
from posteriori.methods.shrinkage import loops, trajectories
from posteriori.methods.shrinkage.marginal import LeastSquares, Marginal
from posteriori.methods.shrinkage.trajectories import CollapsedDensity, TrajectoryTuning
from posteriori.methods.threads import Workers

_WINDOW_SWEEPS = (25, 45, 80)  # of each chain's warm-up
# A global scale's moves in each sweep. Each collapsed one costs a Cholesky factor.
_COLLAPSED_MOVES = 2
_MOVES_GIVEN_COEFFICIENTS = 2
_TARGET_ACCEPTANCE = 0.35  # about the best for a walk in one dimension
_ADAPTATION_RATE = 0.1  # of a log step, for each proposal
# In the log of a scale. The warm-up soon replaces both.
_FIRST_STEP = 0.3
_FIRST_SPACING = 1.0
_SPACING_IN_SDS = 0.6  # of a local scale's candidates, which then span about four posterior sds
# Standard errors by which a local scale's slope on a global one must differ from the others'
_DISTINCT_SLOPE = 4
# In sweeps. With a longer autocorrelation time of a global scale, a default run would fall short
# of its effective draws, so trajectories join the sweeps.
_LONGEST_TIME = 14
# There is one trajectory in so many sweeps, over that time; but within these bounds.
_SWEEPS_TIMES_TIME = 100
_SWEEPS_PER_TRAJECTORY = (3, 6)
_TRAJECTORIES_TO_ADAPT = 15  # in each chain


class ShrinkageTarget(NamedTuple):
    """A least-squares `problem`, and the `program` of its scales, which `loops` describes.

    `columns` has, for each coordinate of the scales, the column whose local scale it is, or -1.
    """

    problem: LeastSquares
    program: Program
    columns: IntArray


@dataclass
class _Tuning:
    """What all chains share. A global scale moves along its `direction`, with the local ones."""

    spacings: FloatArray  # for each coordinate
    directions: FloatArray  # (global scale, coordinate)
    shares: FloatArray  # of the collapsed moves, cumulated over the global scales
    collapsed_steps: FloatArray
    given_steps: FloatArray
    trajectories: TrajectoryTuning | None = None


class _Chain:
    """A `position` of the scales, with the `coefficients` that were last drawn."""

    def __init__(
        self, target: ShrinkageTarget, start: FloatArray, rng: np.random.Generator
    ) -> None:
        self.problem, program, self.columns = target
        self.position, self.rng = start.copy(), rng
        count = self.problem.width
        self.coefficients: FloatArray = np.zeros(count)
        self.globals = np.flatnonzero(self.columns < 0)
        self._in_turn = np.tile(self.globals, _MOVES_GIVEN_COEFFICIENTS)
        self._accepted = np.zeros(len(self._in_turn))
        self._workspace = program.workspace()
        self._pointers = program.address, self._workspace.slots.ctypes.data
        self._point, self._value = np.zeros(len(start)), np.zeros(2 * count + 1)
        self._call = program.bound(self._point, self._value, self._workspace)
        self._points = np.zeros((loops.CANDIDATES, len(start)))
        self._values = np.zeros((loops.CANDIDATES, 2 * count + 1))
        self._chosen = np.zeros(count, np.int64)
        self._coordinates, self._all_columns = np.arange(len(start)), np.arange(count)
        self._blocks = self.problem.blocks()
        self._density = CollapsedDensity(self.problem, self._pointers, self.columns)
        self._sweeps_made = 0

    def sweep(self, tuning: _Tuning, adapt: bool) -> bool:
        """Move everything once. False if the precision of floats does not suffice here."""
        self._sweeps_made += 1
        if tuning.trajectories and self._sweeps_made % tuning.trajectories.sweeps == 0:
            self._move_all_scales(tuning.trajectories, adapt)
        before = self.position
        if not self._move_local_scales(tuning):
            return False
        log_density, marginal = self._collapsed(self.position)
        if marginal is None:
            self.position = before
            return False
        needs_walk = len(self.globals) > 0 and tuning.trajectories is None
        for _ in range(_COLLAPSED_MOVES if needs_walk else 0):
            scale = int(tuning.shares.searchsorted(self.rng.random()))
            # A step near 0 would cost as much, and gain nothing (Yang and Rodríguez 2013).
            uniform = self.rng.random() - 0.5
            step = tuning.collapsed_steps[scale] * (uniform + math.copysign(0.75, uniform))
            point = self.position + step * tuning.directions[scale]
            proposed, of_proposed = self._collapsed(point)
            is_accepted = proposed - log_density > -self.rng.standard_exponential()
            if is_accepted and of_proposed is not None:
                self.position, log_density, marginal = point, proposed, of_proposed
            if adapt:
                tuning.collapsed_steps[scale] *= _step_factor(is_accepted)
        self.coefficients = marginal.draw_coefficients(self.rng)
        if len(self.globals):
            self._move_given_coefficients(tuning, adapt)
        return True

    def _collapsed(self, point: FloatArray) -> tuple[float, Marginal | None]:
        """The log density of some scales, with the coefficients integrated out."""
        self._point[:] = point
        log_prior = self._call()
        marginal = self.problem.marginal(self._value[: self.problem.width], self._value[-1])
        return -np.inf if marginal is None else log_prior + marginal.log_likelihood(), marginal

    def _move_all_scales(self, tuning: TrajectoryTuning, adapt: bool) -> None:
        end = self._density.trajectory(self.position, tuning, self.rng)
        if end is not None:
            self.position = end
        if adapt:
            tuning.step_size *= float(_step_factor(end is not None, trajectories.TARGET_ACCEPTANCE))

    def _move_local_scales(self, tuning: _Tuning) -> bool:
        values, chosen = self._values, self._chosen
        outputs = self._points, values, chosen
        uniforms = self.rng.random(len(self.position) + len(chosen))
        loops.lay_out_candidates(
            self._pointers, self.position, self.columns, tuning.spacings, uniforms, *outputs
        )
        marginal = self.problem.marginal(values[chosen, self._all_columns], values[0, -1])
        if marginal is None:
            return False
        uniforms = self.rng.random(len(chosen))
        for block in self._blocks:
            loops.choose_candidates(marginal.products(block), block.start, values, chosen, uniforms)
            if block is not self._blocks[-1]:
                sds = values[chosen[block], self._all_columns[block]]
                if not marginal.change_sds(block, sds):
                    return False
        # A global scale is the same in every candidate.
        self.position = self._points[chosen[self.columns], self._coordinates]
        return True

    def _move_given_coefficients(self, tuning: _Tuning, adapt: bool) -> None:
        squares = self.problem.residual_squares(self.coefficients)
        given = self.coefficients, squares, self.problem.weight
        moves = self._in_turn, tuning.given_steps * self.rng.standard_normal(len(self._in_turn))
        exponentials = self.rng.standard_exponential(len(self._in_turn))
        outputs = self._values, self._accepted
        loops.move_given_coefficients(
            self._pointers, self.position, *moves, *given, exponentials, *outputs
        )
        if adapt:
            tuning.given_steps *= _step_factor(self._accepted)


def _step_factor(is_accepted: FloatArray | bool, target: float = _TARGET_ACCEPTANCE) -> FloatArray:
    return np.exp(_ADAPTATION_RATE * (np.asarray(is_accepted) - target))


def _autocorrelation_times(draws: FloatArray) -> FloatArray:
    """(1 + ρ) / (1 - ρ) by each coordinate's lag-one ρ, for draws as (chain, draw, coordinate)."""
    mean_square_jumps = np.square(np.diff(draws, axis=1)).mean((0, 1))
    return np.asarray(4 * draws.var((0, 1)) / mean_square_jumps - 1)


def _directions(centred: FloatArray, places: IntArray) -> FloatArray:
    """Each global scale's unit step, with the slopes on it of the local ones, from centred draws.

    The noise in many slopes would add up, so they are the median one unless clearly otherwise.
    """
    inverse = np.linalg.pinv(centred[:, places])
    slopes = inverse @ centred
    errors = np.outer(np.linalg.norm(inverse, axis=1), centred.std(0))
    typical = np.median(np.delete(slopes, places, axis=1), axis=1, keepdims=True)
    directions = np.where(np.abs(slopes - typical) > _DISTINCT_SLOPE * errors, slopes, typical)
    directions[:, places] = np.eye(len(places))
    return directions


class ShrinkageSampler:
    """Chains of sweeps, as a `Sampler`. A draw has the scales and then the coefficients."""

    def __init__(
        self, target: ShrinkageTarget, starts: FloatArray, generators: list[np.random.Generator]
    ) -> None:
        self._chains = [_Chain(target, *own) for own in zip(starts, generators, strict=True)]
        self._scale_count = starts.shape[1]
        self.size = self._scale_count + target.problem.width
        self._globals = np.flatnonzero(target.columns < 0)
        self._allows_trajectories = trajectories.allows_trajectories(target.problem, target.columns)
        count = len(self._globals)
        self._tuning = _Tuning(
            spacings=np.full(self._scale_count, _FIRST_SPACING),
            directions=1.0 * (self._globals[:, None] == np.arange(self._scale_count)),
            shares=np.linspace(0, 1, count + 1)[1:],
            collapsed_steps=np.full(count, _FIRST_STEP),
            given_steps=np.full(count * _MOVES_GIVEN_COEFFICIENTS, _FIRST_STEP),
        )

    @property
    def divergence_positions(self) -> FloatArray:
        return np.array([np.concatenate([x.position, x.coefficients]) for x in self._chains])

    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        first, *later = _WINDOW_SWEEPS
        self._sweeps(first, lambda _: report(0.0), adapt=True)
        for count in later:
            run = self._sweeps(count, lambda _: report(0.0), adapt=True)
            if not run.statistics["divergence"].any():
                self._tune(run.draws[..., : self._scale_count], is_last=count == later[-1])
        warm_up, also = sum(_WINDOW_SWEEPS), ""
        if (of_trajectories := self._tuning.trajectories) is not None:
            count = _TRAJECTORIES_TO_ADAPT * of_trajectories.sweeps
            self._sweeps(count, lambda _: report(0.0), adapt=True)
            warm_up += count
            also = f" One sweep in {of_trajectories.sweeps} moved all the scales together, by HMC."
        return [
            f"Ran collapsed Gibbs sampling in {len(self._chains)} chains, after {warm_up} warm-up "
            "sweeps each: each scale moved with all coefficients integrated out, and these were "
            f"then drawn exactly.{also}"
        ]

    def run(self, count: int, workers: Workers, report: Report) -> Run:
        return self._sweeps(count, report, adapt=False)

    def _tune(self, draws: FloatArray, is_last: bool) -> None:
        """Fit the moves to draws of the scales, shaped (chain, draw, coordinate).

        The local scales follow a global one by their regression on it. That suits both ways to
        write a hierarchy, λ ~ HalfCauchy(τ) and τ λ, and anything between.
        """
        tuning, places = self._tuning, self._globals
        centred = (draws - draws.mean((0, 1))).reshape(-1, self._scale_count)
        sds = centred.std(0)
        tuning.spacings = _SPACING_IN_SDS * np.where(sds > 0, sds, _FIRST_SPACING)
        if not len(places) or not sds[places].all():
            return
        times = _autocorrelation_times(draws[..., places])
        tuning.shares = np.cumsum((1 + times) ** 2)  # the slowest get most moves
        tuning.shares /= tuning.shares[-1]
        if not is_last:  # which leaves a window to adapt the steps along these directions
            tuning.directions = _directions(centred, places)
        elif self._allows_trajectories and times.max() > _LONGEST_TIME:
            axes = np.diag(sds)
            axes[places] = sds[places, None] * tuning.directions
            sweeps = round(np.clip(_SWEEPS_TIMES_TIME / times.max(), *_SWEEPS_PER_TRAJECTORY))
            tuning.trajectories = TrajectoryTuning(sweeps, axes)

    @np.errstate(all="ignore")
    def _sweeps(self, count: int, report: Report, adapt: bool) -> Run:
        """The chains take turns on this thread, since each call of BLAS is short."""
        draws = np.empty((len(self._chains), count, self.size))
        divergence = np.zeros(draws.shape[:2])
        for sweep in range(count):
            for number, chain in enumerate(self._chains):
                if not chain.sweep(self._tuning, adapt):
                    divergence[number, sweep] = UNDEFINED
                draws[number, sweep, : self._scale_count] = chain.position
                draws[number, sweep, self._scale_count :] = chain.coefficients
            report((sweep + 1) / count)
        return Run(draws, draws[:, :0], {"divergence": divergence})
