"""Metropolis-Hastings: compiled chains, and the same walk one step at a time.

An adaptive walk learns the covariance of its steps from all chains together (Haario, Saksman and
Tamminen 2001). It may mix in jumps: independent proposals from a Student t with that covariance.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.methods.compiled import call_target, entry_point
from posteriori.methods.gaussians import Gaussian, gaussian_of
from posteriori.methods.hmc.trajectory import DONE, STOP
from posteriori.methods.hmc.warmup import smallest_effective_size
from posteriori.methods.sampler import UNDEFINED, Report, Run
from posteriori.methods.target import Target
from posteriori.methods.threads import Workers

_STATISTICS = ("log_density", "acceptance", "jump_acceptance", "divergence")
_JUMP_DEGREES = 8
_WINDOW_DRAWS, _MOST_WINDOWS = 100, 14
_MOST_THINNING = 400
_BURN_IN = 500  # steps, where their size is fixed


class Step(NamedTuple):
    """One proposal, the `probability` of accepting it, and the `position` that followed."""

    position: np.ndarray
    log_density: float
    proposal: np.ndarray
    probability: float
    accepted: bool


def walk(
    log_density: Callable[[np.ndarray], float],
    start: np.ndarray,
    step: float,
    rng: np.random.Generator,
) -> Iterator[Step]:
    """An endless random walk with Gaussian proposals of sd `step`."""
    position = np.array(start, dtype=float, ndmin=1)
    height = float(log_density(position))
    while True:
        proposal = position + step * rng.standard_normal(len(position))
        proposed = float(log_density(proposal))
        probability = math.exp(min(proposed - height, 0)) if math.isfinite(proposed) else 0.0
        if accepted := bool(rng.random() < probability):
            position, height = proposal, proposed
        yield Step(position, height, proposal, probability, accepted)


class Metropolis:
    """Chains as a `Sampler`. They step by a fixed `step`, or else adapt, beginning at `guess`."""

    def __init__(
        self,
        target: Target,
        starts: np.ndarray,
        generators: list[np.random.Generator],
        guess: Gaussian,
        step: float | None = None,
        independence_steps: bool = False,
    ) -> None:
        self.target, self.size, self.generators = target, target.size, generators
        self.positions, self.divergence_positions = starts.copy(), starts.copy()
        self.workspaces = [target.workspace() for _ in starts]
        self.adaptive, self.independence_steps = step is None, independence_steps
        self.shape = guess if step is None else Gaussian(np.zeros(self.size), np.ones(self.size))
        self.step = step or 2.38 / math.sqrt(self.size)
        self.thinning, self.jump_share = 1, 0.0

    @one_blas_thread()
    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        chains = f"Ran Metropolis in {len(self.positions)} chains"
        if not self.adaptive:
            self.run(_BURN_IN, workers, report)
            return [f"{chains} with a fixed step of {self.step:g}, after {_BURN_IN} steps each."]
        self.thinning, self.jump_share = 1 + self.size // 3, 0.5 * self.independence_steps
        best_rate, steps = 0.234 + 0.21 / self.size, 0
        for window in range(_MOST_WINDOWS):
            count = max(_WINDOW_DRAWS, 3 * self.size)
            run = self.run(count, workers, lambda _: report(0.0))
            steps += count * self.thinning
            rate, effective = run.statistics["acceptance"].mean(), smallest_effective_size(run)
            per_step = effective / run.draws[..., 0].size / self.thinning
            if self.independence_steps:
                self.jump_share = np.clip(3 * run.statistics["jump_acceptance"].mean(), 0.1, 0.85)
            if rate > 0.02 and (np.ptp(run.draws, axis=1) > 0).all():
                self._learn_shape(run, effective)
            self.step *= np.clip((rate + 0.01) / best_rate, 0.1, 3) ** 0.7
            enough = effective > (40 + 12 * self.size) * (1 + 2 * careful)
            if window > 0 and enough and abs(rate - best_rate) < 0.12:
                break
            if not enough:
                self.thinning = min(2 * self.thinning, _MOST_THINNING)
        self.thinning = int(np.clip((0.6 + careful) / (per_step + 1e-9), 1, _MOST_THINNING)) + 1
        jumps = (
            f", {self.jump_share:.0%} of them jumps from a fitted Student t"
            * self.independence_steps
        )
        return [f"{chains}, adapting for {steps} steps. A draw took {self.thinning} steps{jumps}."]

    def _learn_shape(self, run: Run, effective: float) -> None:
        """Move towards the covariance within the chains, as far as their draws can be trusted."""
        z = self.shape.to_standard(run.draws)
        seen = gaussian_of((z - z.mean(1, keepdims=True)).reshape(-1, self.size))
        trust = effective / (effective + 2 * self.size)
        mean = self.shape.from_standard(trust * z.mean((0, 1)))
        old, new = _matrix(self.shape.scale), _matrix(seen.scale)
        covariance = trust * new @ new.T + (1 - trust) * np.eye(self.size)
        if np.isfinite(covariance).all() and covariance.max() < 1e12:
            self.shape = Gaussian(mean, old @ np.linalg.cholesky(covariance))

    def run(self, count: int, workers: Workers, report: Report) -> Run:
        chains = len(self.positions)
        draws = np.empty((chains, count, self.size))
        statistics = np.empty((chains, count, len(_STATISTICS)))
        signals = np.zeros((chains, 16), dtype=np.int64)
        rows = np.zeros((chains, 6, self.size))
        rows[:, 0], rows[:, 1] = self.positions, self.shape.to_standard(self.positions)
        rows[:, 5] = self.divergence_positions
        shape = self.shape.mean, np.ascontiguousarray(np.atleast_2d(self.shape.scale))
        tuning = float(self.step), float(self.jump_share), self.thinning
        jobs = [
            partial(
                _run_chain,
                (self.target.address, self.workspaces[k].slots.ctypes.data),
                *shape,
                *tuning,
                *(each[k] for each in (self.generators, rows, draws, statistics, signals)),
            )
            for k in range(chains)
        ]
        workers.run(
            jobs,
            chains * count * self.thinning * (self.target.cost + 30 * self.size),
            stop=lambda: signals[:, STOP].fill(1),
            tick=lambda: report(signals[:, DONE].mean() / count),
        )
        self.positions, self.divergence_positions = rows[:, 0], rows[:, 5]
        named = dict(zip(_STATISTICS, np.moveaxis(statistics, -1, 0), strict=True))
        if not self.independence_steps:
            del named["jump_acceptance"]
        return Run(draws, draws[:, :0], named)


def _matrix(root: np.ndarray) -> np.ndarray:
    return np.diag(root) if root.ndim == 1 else root


@entry_point
def _run_chain(
    target: tuple[int, int],
    centre: np.ndarray,
    root: np.ndarray,
    step: float,
    jump_share: float,
    thinning: int,
    rng: np.random.Generator,
    rows: np.ndarray,
    draws: np.ndarray,
    statistics: np.ndarray,
    signals: np.ndarray,
) -> None:
    """`rows` are the position and its standard value, the same for the proposal, room for a
    gradient, and the last position at which the density was NaN."""
    size = len(centre)
    base, stride = np.int64(rows.ctypes.data), 8 * size
    height = call_target(target[0], base, base + 4 * stride, target[1])
    for draw in range(len(draws)):
        walked = jumped = trouble = 0
        for _ in range(thinning):
            if signals[STOP]:
                return
            jump = jump_share > 0 and rng.random() < jump_share
            stretch, before, after = step, 0.0, 0.0
            if jump:  # a chi-squared with 8 degrees of freedom is -2 log of 4 uniform values
                product = rng.random() * rng.random() * rng.random() * rng.random()
                stretch = math.sqrt(-0.5 * _JUMP_DEGREES / math.log(product))
            for i in range(size):
                rows[3, i] = (0.0 if jump else rows[1, i]) + stretch * rng.standard_normal()
                before += rows[1, i] ** 2
                after += rows[3, i] ** 2
            for i in range(size):
                away = root[0, i] * rows[3, i]
                if len(root) > 1:
                    away = 0.0
                    for j in range(size):
                        away += root[i, j] * rows[3, j]
                rows[2, i] = centre[i] + away
            proposed = call_target(target[0], base + 2 * stride, base + 4 * stride, target[1])
            log_ratio = proposed - height
            if jump:
                tails = math.log((_JUMP_DEGREES + after) / (_JUMP_DEGREES + before))
                log_ratio += 0.5 * (_JUMP_DEGREES + size) * tails
            accepted = rng.random() < math.exp(log_ratio) and proposed < np.inf
            if math.isnan(proposed) and not jump:
                trouble = UNDEFINED
                for i in range(size):
                    rows[5, i] = rows[2, i]
            if accepted:
                height = proposed
                for i in range(size):
                    rows[0, i], rows[1, i] = rows[2, i], rows[3, i]
                jumped, walked = jumped + jump, walked + (not jump)
        for i in range(size):
            draws[draw, i] = rows[0, i]
        statistics[draw, 0], statistics[draw, 3] = height, trouble
        # Divided by the expected counts, so that the means over draws are the rates
        statistics[draw, 1] = walked / (thinning * (1 - jump_share))
        statistics[draw, 2] = jumped / max(thinning * jump_share, 1e-9)
        signals[DONE] += 1
