"""Metropolis-Hastings: compiled chains, and the same walk one step at a time.

An adaptive walk learns the covariance of its steps from all chains together (Haario, Saksman and
Tamminen 2001). It may mix in independence steps: proposals from a Student t with that covariance.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.methods.compiled import Pointers, call_target, entry_point, inlined
from posteriori.methods.gaussians import Gaussian, gaussian_of
from posteriori.methods.sampler import (
    UNDEFINED,
    Report,
    Run,
    by_name,
    new_signals,
    smallest_effective_size,
)
from posteriori.methods.target import Target, pointers_to
from posteriori.methods.threads import Workers

_BURN_IN = 500  # steps, where their size is fixed
_FEWEST_WINDOW_DRAWS = 100
_MOST_WINDOWS = 14
_MOST_THINNING = 400  # steps per draw
_LEAST_ACCEPTANCE_TO_LEARN = 0.02  # below it, a window has too few distinct points for a covariance
_ACCEPTANCE_TOLERANCE = 0.12  # around the best rate, within which the warm-up may end
_INDEPENDENCE_SHARES = (0.1, 0.85)  # the least and the most of the steps
_SHARE_PER_ACCEPTANCE = 3  # independence steps get a share of this times their acceptance rate
_STEP_FACTORS = (0.1, 3)  # the limits of a window's correction of the step, before damping
_DAMPING = 0.7  # the power of that correction, which keeps it from overshooting
# The effective draws per kept draw that the thinning aims at
_USUAL_EFFICIENCY = 0.6
_CAREFUL_EFFICIENCY = 1.6
_DEGREES = 8  # of freedom of the Student t; `_propose` draws it from half as many uniform values
_OVERHEAD_PER_COORDINATE = 30  # instructions in a step

# A chain's vectors are rows of one matrix. Standardised ones are in sds of the proposal's Gaussian.
_POSITION = 0
_STANDARD_POSITION = 1
_PROPOSAL = 2
_STANDARD_PROPOSAL = 3
_UNUSED_GRADIENT = 4
_UNDEFINED_AT = 5  # the last proposal of the walk at which the log density was NaN
_ROWS = 6

# What is recorded of each draw. Users see these names in `solution.statistics`.
_INFO = np.dtype(
    [
        ("log_density", float),
        ("acceptance", float),  # of the random walk's steps
        ("jump_acceptance", float),  # of the independence steps
        ("divergence", float),
    ],
    align=True,
)


class Step(NamedTuple):
    """One proposal, the `probability` of accepting it, and the `position` that followed."""

    position: FloatArray
    log_density: float
    proposal: FloatArray
    probability: float
    accepted: bool


def walk(
    log_density: Callable[[FloatArray], float],
    start: FloatArray,
    step: float,
    rng: np.random.Generator,
) -> Iterator[Step]:
    """An endless random walk with Gaussian proposals of sd `step`."""
    position = np.array(start, dtype=float, ndmin=1)
    current = float(log_density(position))
    while True:
        proposal = position + step * rng.standard_normal(len(position))
        proposed = float(log_density(proposal))
        probability = math.exp(min(proposed - current, 0)) if math.isfinite(proposed) else 0.0
        accepted = bool(rng.random() < probability)
        if accepted:
            position, current = proposal, proposed
        yield Step(position, current, proposal, probability, accepted)


class Metropolis:
    """Chains as a `Sampler`. They step by a fixed `step`, or else adapt, beginning at `guess`."""

    def __init__(
        self,
        target: Target,
        starts: FloatArray,
        generators: list[np.random.Generator],
        guess: Gaussian,
        step: float | None = None,
        independence_steps: bool = False,
    ) -> None:
        self.target = target
        self.size = target.size
        self.generators = generators
        self.positions = starts.copy()
        self.divergence_positions = starts.copy()
        self.workspaces = [target.workspace() for _ in starts]
        self.is_adaptive = step is None
        self.independence_steps = independence_steps
        standard = Gaussian(np.zeros(self.size), np.ones(self.size))
        self.proposal = guess if self.is_adaptive else standard
        self.step = step or 2.38 / math.sqrt(self.size)  # the best for a Gaussian target
        self.thinning = 1
        self.independence_share = 0.0

    @one_blas_thread()
    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        ran = f"Ran Metropolis in {len(self.positions)} chains"
        if not self.is_adaptive:
            self.run(_BURN_IN, workers, report)
            return [f"{ran} with a fixed step of {self.step:g}, after {_BURN_IN} steps each."]
        steps = self._adapt(workers, report, careful)
        sentence = f"{ran}, adapting for {steps} steps. A draw took {self.thinning} steps"
        if self.independence_steps:
            share = f"{self.independence_share:.0%}"
            sentence += f", {share} of them independence steps from a fitted Student t"
        return [f"{sentence}."]

    def run(self, count: int, workers: Workers, report: Report) -> Run:
        chains = len(self.positions)
        draws = np.empty((chains, count, self.size))
        infos = np.zeros((chains, count), _INFO)
        signals = new_signals(chains)
        rows = np.zeros((chains, _ROWS, self.size))
        rows[:, _POSITION] = self.positions
        rows[:, _STANDARD_POSITION] = self.proposal.to_standard(self.positions)
        rows[:, _UNDEFINED_AT] = self.divergence_positions
        jobs = [
            partial(
                _run_chain,
                pointers_to(self.target, self.workspaces[chain]),
                self.proposal.mean,
                np.ascontiguousarray(np.atleast_2d(self.proposal.scale)),
                float(self.step),
                float(self.independence_share),
                self.thinning,
                self.generators[chain],
                rows[chain],
                draws[chain],
                infos[chain],
                signals[chain],
            )
            for chain in range(chains)
        ]
        cost_per_step = self.target.cost + _OVERHEAD_PER_COORDINATE * self.size
        workers.run(
            jobs,
            chains * count * self.thinning * cost_per_step,
            stop=lambda: signals["stop"].fill(1),
            tick=lambda: report(by_name(signals)["done"].mean() / count),
        )
        self.positions = rows[:, _POSITION]
        self.divergence_positions = rows[:, _UNDEFINED_AT]
        statistics = by_name(infos)
        if not self.independence_steps:
            del statistics["jump_acceptance"]
        return Run(draws, draws[:, :0], statistics)

    def _adapt(self, workers: Workers, report: Report, careful: bool) -> int:
        """Tune the proposal, the step and the thinning in windows, and count the steps."""
        self.thinning = 1 + self.size // 3
        self.independence_share = 0.5 if self.independence_steps else 0.0
        best_acceptance = 0.234 + 0.21 / self.size  # 0.44 in one coordinate, and 0.234 in many
        wanted_effective = (40 + 12 * self.size) * (3 if careful else 1)
        count = max(_FEWEST_WINDOW_DRAWS, 3 * self.size)
        steps = 0
        for window in range(_MOST_WINDOWS):
            run = self.run(count, workers, lambda _: report(0.0))
            steps += count * self.thinning
            acceptance = run.statistics["acceptance"].mean()
            effective = smallest_effective_size(run)
            effective_per_step = effective / run.draws[..., 0].size / self.thinning

            if self.independence_steps:
                share = _SHARE_PER_ACCEPTANCE * run.statistics["jump_acceptance"].mean()
                self.independence_share = np.clip(share, *_INDEPENDENCE_SHARES)
            has_moved = (np.ptp(run.draws, axis=1) > 0).all()
            if has_moved and acceptance > _LEAST_ACCEPTANCE_TO_LEARN:
                self._learn_proposal(run, effective)
            correction = (acceptance + 0.01) / best_acceptance  # above 0 even if nothing moved
            self.step *= np.clip(correction, *_STEP_FACTORS) ** _DAMPING

            if not effective > wanted_effective:
                self.thinning = min(2 * self.thinning, _MOST_THINNING)
            elif window > 0 and abs(acceptance - best_acceptance) < _ACCEPTANCE_TOLERANCE:
                break
        effective_per_draw = _CAREFUL_EFFICIENCY if careful else _USUAL_EFFICIENCY
        steps_per_draw = effective_per_draw / (effective_per_step + 1e-9)
        self.thinning = int(np.clip(steps_per_draw, 1, _MOST_THINNING)) + 1
        return steps

    def _learn_proposal(self, run: Run, effective: float) -> None:
        """Move towards the covariance within the chains, as far as their draws can be trusted."""
        standard = self.proposal.to_standard(run.draws)
        deviations = standard - standard.mean(1, keepdims=True)
        observed = gaussian_of(deviations.reshape(-1, self.size)).scale_matrix
        trust = effective / (effective + 2 * self.size)
        mean = self.proposal.from_standard(trust * standard.mean((0, 1)))
        covariance = trust * observed @ observed.T + (1 - trust) * np.eye(self.size)
        if np.isfinite(covariance).all() and covariance.max() < 1e12:
            scale = self.proposal.scale_matrix @ np.linalg.cholesky(covariance)
            self.proposal = Gaussian(mean, scale)


@entry_point
def _run_chain(
    target: Pointers,
    mean: FloatArray,
    scale: FloatArray,
    step: float,
    independence_share: float,
    thinning: int,
    rng: np.random.Generator,
    rows: FloatArray,
    draws: FloatArray,
    infos: NDArray[np.void],
    signals: np.void,
) -> None:
    """Fill `draws` and the zeroed `infos`, with `thinning` steps for each."""
    size = len(mean)
    log_density = call_target(target, rows, _POSITION, rows, _UNUSED_GRADIENT)
    for draw in range(len(draws)):
        info = infos[draw]
        for _ in range(thinning):
            if signals["stop"]:
                return
            is_independent = independence_share > 0 and rng.random() < independence_share
            log_hastings = _propose(mean, scale, step, is_independent, rng, rows)
            proposed = call_target(target, rows, _PROPOSAL, rows, _UNUSED_GRADIENT)
            if math.isnan(proposed) and not is_independent:
                info["divergence"] = UNDEFINED
                for i in range(size):
                    rows[_UNDEFINED_AT, i] = rows[_PROPOSAL, i]
            if rng.random() < math.exp(proposed - log_density + log_hastings) and proposed < np.inf:
                log_density = proposed
                for i in range(size):
                    rows[_POSITION, i] = rows[_PROPOSAL, i]
                    rows[_STANDARD_POSITION, i] = rows[_STANDARD_PROPOSAL, i]
                if is_independent:
                    info["jump_acceptance"] += 1
                else:
                    info["acceptance"] += 1
        for i in range(size):
            draws[draw, i] = rows[_POSITION, i]
        info["log_density"] = log_density
        # Divided by the expected counts, so that the means over draws are the rates
        info["acceptance"] /= thinning * (1 - independence_share)
        info["jump_acceptance"] /= max(thinning * independence_share, 1e-9)
        signals["done"] += 1


@inlined
def _propose(
    mean: FloatArray,
    scale: FloatArray,
    step: float,
    is_independent: bool,
    rng: np.random.Generator,
    rows: FloatArray,
) -> float:
    """Fill the proposal's rows, and return log q(position) / q(proposal).

    A `scale` with one row is a diagonal matrix.
    """
    size = len(mean)
    sd = step
    if is_independent:  # a chi-squared with 8 degrees of freedom is -2 log of 4 uniform values
        product = rng.random() * rng.random() * rng.random() * rng.random()
        sd = math.sqrt(-0.5 * _DEGREES / math.log(product))
    old_squares = new_squares = 0.0
    for i in range(size):
        origin = 0.0 if is_independent else rows[_STANDARD_POSITION, i]
        rows[_STANDARD_PROPOSAL, i] = origin + sd * rng.standard_normal()
        old_squares += rows[_STANDARD_POSITION, i] ** 2
        new_squares += rows[_STANDARD_PROPOSAL, i] ** 2
    for i in range(size):
        deviation = scale[0, i] * rows[_STANDARD_PROPOSAL, i]
        if len(scale) > 1:
            deviation = 0.0
            for j in range(size):
                deviation += scale[i, j] * rows[_STANDARD_PROPOSAL, j]
        rows[_PROPOSAL, i] = mean[i] + deviation
    if not is_independent:
        return 0.0
    return 0.5 * (_DEGREES + size) * math.log((_DEGREES + new_squares) / (_DEGREES + old_squares))
