"""Collapsed Gibbs sampling, for Gaussian effects in several large blocks.

For each block in turn, NUTS moves the scales with that block integrated out, and the block is then
drawn exactly. A sweep costs a few passes over the rows, and the scales never stick near zero
(after Papaspiliopoulos, Roberts and Zanella 2020).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.codegen.kernel import Kernel, Program
from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.trajectory import ACCEPTANCE, GAIN_COUNT, STATISTICS, STOP
from posteriori.methods.hmc.warmup import (
    ENOUGH,
    TARGET_ACCEPTANCE,
    share_metric,
    share_step,
    smallest_effective_size,
)
from posteriori.methods.sampler import Report, Run
from posteriori.methods.threads import Workers

_CLIMBING_SWEEPS = 3
_WINDOWS = (8, 12, 20, 40, 80, 160)
_DEPTH = 6


class GibbsBlock(NamedTuple):
    """The three steps of one block, on a state that holds the scales and then all effects.

    `summarise` takes the state to the input of `target`, the density of the scales. `draw` takes
    the scales, with that input and standard normal values, to the state's elements at `places`.
    """

    summarise: Program
    target: Kernel
    draw: Program
    places: np.ndarray


class _Step:
    """One chain's memory for one block."""

    def __init__(self, block: GibbsBlock, chains: Chains, k: int, state: np.ndarray) -> None:
        self.state, self.places, self.rng = state, block.places, chains.generators[k]
        self.scales, self.drawn = state[: block.target.size], np.empty(len(block.places))
        self.memory = block.summarise.workspace(), block.draw.workspace()
        (self.summary,) = block.target.inputs(chains.workspaces[k])
        self.given, self.normals = block.draw.inputs(self.memory[1])
        self.summarise = block.summarise.bound(state, self.summary, self.memory[0])
        self._draw = block.draw.bound(self.scales, self.drawn, self.memory[1])

    def draw(self) -> None:
        self.given[:] = self.summary
        self.rng.standard_normal(out=self.normals)
        self._draw()
        self.state[self.places] = self.drawn


class Gibbs:
    """Chains of sweeps, as a `Sampler`."""

    def __init__(
        self,
        blocks: Sequence[GibbsBlock],
        starts: np.ndarray,
        generators: list[np.random.Generator],
    ) -> None:
        self.size, self.scales = blocks[0].summarise.size, starts.shape[1]
        self.cost = sum(x.summarise.cost + 5 * x.target.cost + x.draw.cost for x in blocks)
        self.movers = [Chains(block.target, starts, generators) for block in blocks]
        states = [np.concatenate([start, np.zeros(self.size - self.scales)]) for start in starts]
        self.steps = [
            [_Step(block, mover, k, state) for k, state in enumerate(states)]
            for block, mover in zip(blocks, self.movers, strict=True)
        ]

    @property
    def divergence_positions(self) -> np.ndarray:
        points = np.array([step.state for step in self.steps[0]])
        points[:, : self.scales] = self.movers[0].divergence_positions
        return points

    @one_blas_thread()
    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        for sweep in range(1 + _CLIMBING_SWEEPS):
            for mover, steps in zip(self.movers, self.steps, strict=True):
                mover.tuning[:, ACCEPTANCE] = TARGET_ACCEPTANCE[careful]
                for step in steps:
                    step.summarise()
                mover.positions = np.array([step.scales for step in steps])
                if sweep:  # until every block has been drawn, their scales would climb to zero
                    mover.climb(np.arange(len(steps)), workers)
                for step, position in zip(steps, mover.positions, strict=True):
                    step.scales[:] = position
                    step.draw()
        total = 0
        for window, count in enumerate(_WINDOWS):
            for mover in self.movers:
                mover.tuning[:, GAIN_COUNT] = 4 * window
            _, moves = self._sweep(count, workers, lambda _: report(0.0), tune=True)
            total += count
            if window > 1 and smallest_effective_size(moves[0]) >= ENOUGH[careful]:
                break
            for mover, run in zip(self.movers, moves, strict=True):
                share_metric(mover, [run])
        for mover, run in zip(self.movers, moves, strict=True):
            share_step(mover, run)
        return [
            f"Ran collapsed Gibbs sampling in {len(self.steps[0])} chains, after {total} warm-up "
            f"sweeps each: for each of {len(self.steps)} large factors in turn, NUTS moved the "
            "scales with its effects integrated out, and these were then drawn exactly."
        ]

    def run(self, count: int, workers: Workers, report: Report) -> Run:
        draws, moves = self._sweep(count, workers, report, tune=False)
        trouble = np.max([each.statistics["divergence"] for each in moves], axis=0)
        return Run(draws, draws[:, :0], {"divergence": trouble})

    def _sweep(
        self, count: int, workers: Workers, report: Report, tune: bool
    ) -> tuple[np.ndarray, list[Run]]:
        """The states after each sweep, and for each block the moves of the scales."""
        blocks, chains = len(self.steps), len(self.steps[0])
        draws = np.empty((chains, count, self.size))
        widths = (self.scales, self.scales, len(STATISTICS))
        scales, gradients, statistics = (np.empty((blocks, chains, count, n)) for n in widths)
        signals, done = np.zeros((chains, 16), dtype=np.int64), np.zeros(chains)

        def chain(k: int) -> None:
            for sweep in range(count):
                now = slice(sweep, sweep + 1)
                for b, mover in enumerate(self.movers):
                    step = self.steps[b][k]
                    step.summarise()
                    outputs = scales[b, k, now], gradients[b, k, now][:tune], statistics[b, k, now]
                    mover.job(k, step.scales, _DEPTH, *outputs, signals[k])()
                    if signals[k, STOP]:
                        return
                    step.draw()
                draws[k, sweep], done[k] = step.state, sweep

        jobs: list[Callable[[], None]] = [partial(chain, k) for k in range(chains)]
        stop = partial(signals[:, STOP].fill, 1)
        workers.run(jobs, chains * count * self.cost, stop, lambda: report(done.mean() / count))
        named = (
            dict(zip(STATISTICS, np.moveaxis(each, -1, 0), strict=True)) for each in statistics
        )
        return draws, list(map(Run, scales, gradients, named))
