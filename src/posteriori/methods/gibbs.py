"""Collapsed Gibbs sampling, for Gaussian effects in several large blocks.

For each block in turn, NUTS moves the scales with that block integrated out, and the block is then
drawn exactly. A sweep costs a few passes over the rows, and the scales never stick near zero
(after Papaspiliopoulos, Roberts and Zanella 2020).
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.blas import one_blas_thread
from posteriori.codegen.kernel import Kernel, Program
from posteriori.methods.hmc import warmup
from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.transition import INFO
from posteriori.methods.sampler import Report, Run, by_name, new_signals, smallest_effective_size
from posteriori.methods.threads import Workers

_OPTIMISING_SWEEPS = 3
_WINDOW_SWEEPS = (8, 12, 20, 40, 80, 160)
_FEWEST_WINDOWS = 3
_MAX_DEPTH = 6  # the scales are few, so their trajectories are short
_USUAL_GRADIENTS = 5  # per move of the scales


class GibbsBlock(NamedTuple):
    """The three steps of one block, on a state that holds the scales and then all effects.

    `summarise` takes the state to the input of `target`, the density of the scales. `draw` takes
    the scales, with that input and standard normal values, to the state's elements at `places`.
    `columns` has the places of each effect of the block's factor, over all its levels.
    """

    summarise: Program
    target: Kernel
    draw: Program
    places: IntArray
    columns: Sequence[IntArray]


class _Conditional:
    """One block's steps, bound to the state and the memory of one chain."""

    def __init__(self, block: GibbsBlock, nuts: Chains, chain: int, state: FloatArray) -> None:
        self.scales = state[: block.target.size]
        self._state = state
        self._places = block.places
        self._rng = nuts.generators[chain]
        self._effects = np.empty(len(block.places))
        self._summary_memory = block.summarise.workspace()
        self._draw_memory = block.draw.workspace()
        (self._summary,) = block.target.inputs(nuts.workspaces[chain])
        self._summary_for_draw, self._normals = block.draw.inputs(self._draw_memory)
        self.summarise = block.summarise.bound(state, self._summary, self._summary_memory)
        self._draw = block.draw.bound(self.scales, self._effects, self._draw_memory)

    def draw_effects(self) -> None:
        """Draw the block given the scales and the latest summary."""
        self._summary_for_draw[:] = self._summary
        self._rng.standard_normal(out=self._normals)
        self._draw()
        self._state[self._places] = self._effects


class Gibbs:
    """Chains of sweeps, as a `Sampler`. `starts` has each chain's scales, or its whole state."""

    def __init__(
        self,
        blocks: Sequence[GibbsBlock],
        starts: FloatArray,
        generators: list[np.random.Generator],
    ) -> None:
        self.size = blocks[0].summarise.size
        self._scale_count = blocks[0].target.size
        self._cost_per_sweep = sum(
            block.summarise.cost + _USUAL_GRADIENTS * block.target.cost + block.draw.cost
            for block in blocks
        )
        effects = np.zeros(self.size - starts.shape[1])
        self._states = [np.concatenate([start, effects]) for start in starts]
        # For each block: the chains of NUTS on the scales, and a conditional for each chain
        scales = starts[:, : self._scale_count].copy()
        self._nuts = [Chains(block.target, scales, generators) for block in blocks]
        self._conditionals = [
            [_Conditional(block, nuts, chain, state) for chain, state in enumerate(self._states)]
            for block, nuts in zip(blocks, self._nuts, strict=True)
        ]

    @property
    def divergence_positions(self) -> FloatArray:
        points = np.array(self._states)
        points[:, : self._scale_count] = self._nuts[0].divergence_positions
        return points

    @one_blas_thread()
    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        # Until every block has been drawn, an optimiser would take the scales to zero.
        self._starting_sweep(workers, optimise=False)
        for _ in range(_OPTIMISING_SWEEPS):
            self._starting_sweep(workers, optimise=True)
        sweeps = self._adapt(workers, report, careful)
        return [
            f"Ran collapsed Gibbs sampling in {len(self._states)} chains, after {sweeps} warm-up "
            f"sweeps each: for each of {len(self._nuts)} large factors in turn, NUTS moved the "
            "scales with its effects integrated out, and these were then drawn exactly."
        ]

    def run(self, count: int, workers: Workers, report: Report) -> Run:
        draws, scale_runs = self._sweeps(count, workers, report, adapt=False)
        divergence = np.max([run.statistics["divergence"] for run in scale_runs], axis=0)
        return Run(draws, draws[:, :0], {"divergence": divergence})

    def _starting_sweep(self, workers: Workers, optimise: bool) -> None:
        """Draw each block, with the scales as they are or at their conditional mode."""
        for nuts, conditionals in zip(self._nuts, self._conditionals, strict=True):
            for conditional in conditionals:
                conditional.summarise()
            nuts.positions = np.array([conditional.scales for conditional in conditionals])
            if optimise:
                nuts.optimise(np.arange(len(conditionals)), workers)
            for conditional, position in zip(conditionals, nuts.positions, strict=True):
                conditional.scales[:] = position
                conditional.draw_effects()

    def _adapt(self, workers: Workers, report: Report, careful: bool) -> int:
        """Fit each block's metric and step size in growing windows, and count the sweeps."""
        sweeps = 0
        for window, count in enumerate(_WINDOW_SWEEPS):
            for nuts in self._nuts:
                nuts.tuning["target_acceptance"] = warmup.target_acceptance(careful)
                nuts.tuning["adaptations"] = warmup.ADAPTATIONS_PER_WINDOW * window
            _, scale_runs = self._sweeps(count, workers, lambda _: report(0.0), adapt=True)
            sweeps += count
            effective = smallest_effective_size(scale_runs[0])
            if window + 1 >= _FEWEST_WINDOWS and effective >= warmup.enough_effective_draws(
                careful
            ):
                break
            for nuts, run in zip(self._nuts, scale_runs, strict=True):
                warmup.share_metric(nuts, [run])
        for nuts, run in zip(self._nuts, scale_runs, strict=True):
            warmup.share_step_size(nuts, run)
        return sweeps

    def _sweeps(
        self, count: int, workers: Workers, report: Report, adapt: bool
    ) -> tuple[FloatArray, list[Run]]:
        """The states after each sweep, and for each block the run of the scales."""
        blocks, chains = len(self._nuts), len(self._states)
        draws = np.empty((chains, count, self.size))
        scales = np.empty((blocks, chains, count, self._scale_count))
        gradients = np.empty((blocks, chains, count if adapt else 0, self._scale_count))
        infos = np.zeros((blocks, chains, count), INFO)
        signals = new_signals(chains)

        def job(chain: int) -> None:
            movers = [nuts.mover(chain, _MAX_DEPTH) for nuts in self._nuts]
            own_signals = signals[chain]
            for sweep in range(count):
                for block, move_scales in enumerate(movers):
                    conditional = self._conditionals[block][chain]
                    now = block, chain, slice(sweep, sweep + 1)
                    conditional.summarise()
                    outputs = scales[now], gradients[now], infos[now]
                    move_scales(conditional.scales, *outputs, own_signals)
                    if own_signals["stop"]:
                        return
                    conditional.draw_effects()
                draws[chain, sweep] = self._states[chain]

        workers.run(
            [partial(job, chain) for chain in range(chains)],
            chains * count * self._cost_per_sweep,
            stop=lambda: signals["stop"].fill(1),
            tick=lambda: report(by_name(signals)["done"].mean() / (blocks * count)),
        )
        runs = [Run(scales[k], gradients[k], by_name(infos[k])) for k in range(blocks)]
        return draws, runs
