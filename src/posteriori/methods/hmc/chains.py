"""Chains of NUTS: their state, and running them all for some draws."""

from collections.abc import Callable
from functools import partial

import numpy as np

from posteriori.methods.hmc import trajectory
from posteriori.methods.hmc.metric import Metric, diagonal
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.sampler import Run
from posteriori.methods.target import Target
from posteriori.methods.threads import Workers

USUAL_DEPTH = 10


class Chains:
    """Positions, metrics, steps and generators, one per chain."""

    def __init__(
        self, target: Target, starts: np.ndarray, generators: list[np.random.Generator]
    ) -> None:
        self.target = target
        self.positions = starts.copy()
        self.generators = generators
        self.workspaces = [target.workspace() for _ in starts]
        self._rows = [np.zeros((trajectory.ROWS, target.size)) for _ in starts]
        self.metrics: list[Metric] = []
        for start, workspace in zip(starts, self.workspaces, strict=True):
            slope = np.abs(target(start, workspace)[1])
            self.metrics.append(diagonal(np.clip(slope, 1e-2, 1e200) ** -0.5))
        # Rows of a chain's own lie a cache line apart, or threads would slow each other down.
        self.tuning = np.zeros((len(starts), 16))
        self.tuning[:, trajectory.STEP] = 0.25
        self.centre = np.zeros(target.size)  # of the Gaussian that jumps are drawn from
        self.gradients_per_draw = 8.0
        self.thinning = 1  # trajectories per kept draw
        self.abandoned_positions: list[np.ndarray] = []  # places from which chains were moved

    @property
    def cost_per_draw(self) -> float:
        """About how many instructions a draw takes."""
        overhead = self.target.size * (20 + self.metrics[0].rank) + 1500
        return self.gradients_per_draw * (self.target.cost + overhead)

    @property
    def jumps(self) -> int:
        """How many jumps make a draw; 0 if every draw is a trajectory."""
        return int(self.tuning[0, trajectory.JUMPS])

    @property
    def divergence_positions(self) -> np.ndarray:
        """Each chain's last position from which a step diverged or met NaN."""
        return np.array([rows[trajectory.BEFORE_TROUBLE] for rows in self._rows])

    def climb(self, which: np.ndarray, workers: Workers) -> None:
        """Bring chains that are far out near the typical set, which NUTS does only slowly."""
        stop, size = np.zeros(1, dtype=np.int64), self.target.size

        def job(k: int) -> None:
            summit = maximise(
                self.target,
                self.positions[k],
                tolerance=1 + size / 10,
                most_steps=300,
                cautious=True,
                workspace=self.workspaces[k],
                stop=stop,
            )
            self.positions[k] = summit.point
            self.metrics[k] = diagonal(np.full(size, summit.width))
            self.tuning[k, trajectory.STEP] = size**-0.25

        jobs = [partial(job, k) for k in which]
        workers.run(jobs, 40 * len(jobs) * self.target.cost, partial(stop.fill, 1))

    def job(
        self, k: int, position: np.ndarray, depth: int, *outputs: np.ndarray
    ) -> Callable[[], None]:
        """The call that moves chain k from `position`, and fills the outputs of `run_chain`."""
        target = (self.target.address, self.workspaces[k].slots.ctypes.data)
        tuned = (*self.metrics[k][:4], self.centre, self.tuning[k], depth)
        state = (self.generators[k], self._rows[k])
        return partial(trajectory.run_chain, target, position, *tuned, *state, *outputs)

    def run(
        self,
        count: int,
        workers: Workers,
        report: Callable[[float], None],
        *,
        tune: bool = False,
        depth: int = USUAL_DEPTH,
    ) -> Run:
        """Move every chain `count` times; with `tune`, adapt the step and keep the gradients."""
        chains, size = self.positions.shape
        thinning = 1 if tune else self.thinning
        count *= thinning
        draws = np.empty((chains, count, size))
        gradients = np.empty((chains, count if tune else 0, size))
        statistics = np.empty((chains, count, len(trajectory.STATISTICS)))
        signals = np.zeros((chains, 16), dtype=np.int64)
        jobs = [
            self.job(
                k,
                self.positions[k].copy(),
                depth,
                draws[k],
                gradients[k],
                statistics[k],
                signals[k],
            )
            for k in range(chains)
        ]
        workers.run(
            jobs,
            chains * count * self.cost_per_draw,
            stop=lambda: signals[:, trajectory.STOP].fill(1),
            tick=lambda: report(signals[:, trajectory.DONE].mean() / count),
        )
        self.positions = draws[:, -1].copy()
        named = dict(zip(trajectory.STATISTICS, np.moveaxis(statistics, -1, 0), strict=True))
        self.gradients_per_draw = named["gradients"].mean()
        if thinning > 1:
            blocks = {name: x.reshape(chains, -1, thinning) for name, x in named.items()}
            named = {name: x[..., -1] for name, x in blocks.items()}
            named |= {
                "gradients": blocks["gradients"].sum(2),
                "divergence": blocks["divergence"].max(2),
            }
            draws = np.ascontiguousarray(draws[:, thinning - 1 :: thinning])
        return Run(draws, gradients, named)
