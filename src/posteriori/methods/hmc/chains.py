"""Chains of NUTS: their state, and running them all for some draws."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray, IntArray
from posteriori.methods.hmc import phase_space
from posteriori.methods.hmc.metric import Metric, diagonal
from posteriori.methods.hmc.transition import INFO, TUNING, run_chain
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.sampler import Report, Run, by_name, new_signals
from posteriori.methods.target import Target, pointers_to
from posteriori.methods.threads import Workers

MAX_DEPTH = 10  # of a tree, as in Stan: at most 1,024 leapfrog steps

_INITIAL_STEP_SIZE = 0.25
_INITIAL_GRADIENTS_PER_DRAW = 8.0  # a guess, which only decides whether threads are worth starting
_LEAST_INITIAL_GRADIENT = 1e-2  # so that no coordinate starts with an sd over 10
# Instructions that a leapfrog step takes besides the gradient and the metric's directions
_OVERHEAD_PER_STEP = 1500
_OVERHEAD_PER_COORDINATE = 20
_MOST_OPTIMISER_STEPS = 300
_USUAL_OPTIMISER_GRADIENTS = 40


class Chains:
    """A position, a metric, a record of `TUNING` and a generator for each chain."""

    def __init__(
        self, target: Target, starts: FloatArray, generators: list[np.random.Generator]
    ) -> None:
        self.target = target
        self.positions = starts.copy()
        self.generators = generators
        self.workspaces = [target.workspace() for _ in starts]
        self._rows = [np.zeros((phase_space.ROWS, target.size)) for _ in starts]
        self._scalars = [np.zeros(phase_space.ROWS, phase_space.SCALARS) for _ in starts]
        self.metrics: list[Metric] = []
        for start, workspace in zip(starts, self.workspaces, strict=True):
            steepness = np.abs(target(start, workspace)[1])
            sd = np.clip(steepness, _LEAST_INITIAL_GRADIENT, 1e200) ** -0.5
            self.metrics.append(diagonal(sd))
        self.tuning = np.zeros(len(starts), TUNING)
        self.tuning["step_size"] = _INITIAL_STEP_SIZE
        self.mean: FloatArray = np.zeros(target.size)  # of the Gaussian that the cheaper moves use
        self.gradients_per_draw = _INITIAL_GRADIENTS_PER_DRAW
        self.thinning = 1  # transitions per kept draw
        self.abandoned_positions: list[FloatArray] = []  # from which chains were restarted

    @property
    def cost_per_draw(self) -> float:
        """About how many instructions a draw takes."""
        per_coordinate = _OVERHEAD_PER_COORDINATE + self.metrics[0].rank
        overhead = self.target.size * per_coordinate + _OVERHEAD_PER_STEP
        return self.gradients_per_draw * (self.target.cost + overhead)

    @property
    def divergence_positions(self) -> FloatArray:
        """Each chain's last position from which a step diverged or met NaN."""
        return np.array([rows[phase_space.DIVERGENCE_POSITION] for rows in self._rows])

    def optimise(self, chains: IntArray, workers: Workers) -> None:
        """Bring chains that are far out near the typical set, which NUTS does only slowly."""
        size = self.target.size
        stop = np.zeros(1, dtype=np.int64)

        def job(chain: int) -> None:
            optimum = maximise(
                self.target,
                self.positions[chain],
                tolerance=1 + size / 10,  # nats; the typical set lies size / 2 below the mode
                most_steps=_MOST_OPTIMISER_STEPS,
                cautious=True,
                workspace=self.workspaces[chain],
                stop=stop,
            )
            self.positions[chain] = optimum.point
            self.metrics[chain] = diagonal(np.full(size, optimum.width))
            self.tuning["step_size"][chain] = size**-0.25  # how it scales on a Gaussian

        jobs = [partial(job, chain) for chain in chains]
        instructions = len(jobs) * _USUAL_OPTIMISER_GRADIENTS * self.target.cost
        workers.run(jobs, instructions, stop=partial(stop.fill, 1))

    def mover(self, chain: int, max_depth: int) -> Callable[..., None]:
        """`run_chain` for one chain as it is tuned now, awaiting `position` and the outputs."""
        metric = self.metrics[chain]
        return partial(
            run_chain,
            pointers_to(self.target, self.workspaces[chain]),
            metric.inverse_mass,
            metric.momentum_scale,
            metric.mass,
            metric.rank,
            self.mean,
            self._rows[chain],
            self._scalars[chain],
            self.tuning[chain],
            max_depth,
            self.generators[chain],
        )

    def run(
        self,
        count: int,
        workers: Workers,
        report: Report,
        *,
        adapt: bool = False,
        max_depth: int = MAX_DEPTH,
    ) -> Run:
        """`count` draws of every chain. With `adapt`, tune the step size and keep the gradients."""
        chains, size = self.positions.shape
        thinning = 1 if adapt else self.thinning
        transitions = count * thinning
        draws = np.empty((chains, transitions, size))
        gradients = np.empty((chains, transitions if adapt else 0, size))
        infos = np.zeros((chains, transitions), INFO)
        signals = new_signals(chains)
        jobs = [
            partial(
                self.mover(chain, max_depth),
                self.positions[chain].copy(),
                draws[chain],
                gradients[chain],
                infos[chain],
                signals[chain],
            )
            for chain in range(chains)
        ]
        workers.run(
            jobs,
            chains * transitions * self.cost_per_draw,
            stop=lambda: signals["stop"].fill(1),
            tick=lambda: report(by_name(signals)["done"].mean() / transitions),
        )
        self.positions = draws[:, -1].copy()
        self.gradients_per_draw = by_name(infos)["gradients"].mean()
        if thinning == 1:
            return Run(draws, gradients, by_name(infos))
        kept = np.ascontiguousarray(draws[:, thinning - 1 :: thinning])
        return Run(kept, gradients, _thinned(infos, thinning))


def _thinned(infos: NDArray[np.void], thinning: int) -> dict[str, FloatArray]:
    """The statistics of the kept draws, with the gradients and divergences of the others too."""
    blocks = by_name(infos.reshape(len(infos), -1, thinning))
    statistics = {name: values[..., -1] for name, values in blocks.items()}
    statistics["gradients"] = blocks["gradients"].sum(2)
    statistics["divergence"] = blocks["divergence"].max(2)
    return statistics
