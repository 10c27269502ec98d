"""Chains of NUTS: their state, and running them all for some draws."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.methods import trajectory
from posteriori.methods.metric import Metric, diagonal
from posteriori.methods.target import Target
from posteriori.methods.threads import Workers

USUAL_DEPTH = 10


class Run(NamedTuple):
    """Draws shaped (chain, draw, coordinate), and each statistic shaped (chain, draw)."""

    draws: np.ndarray
    gradients: np.ndarray
    statistics: dict[str, np.ndarray]

    def followed_by(self, later: "Run") -> "Run":
        def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.concatenate([first, second], axis=1)

        statistics = {
            name: joined(x, later.statistics[name]) for name, x in self.statistics.items()
        }
        return Run(
            joined(self.draws, later.draws), joined(self.gradients, later.gradients), statistics
        )


class Chains:
    """Positions, metrics, steps and generators, one per chain."""

    def __init__(
        self, target: Target, starts: np.ndarray, generators: list[np.random.Generator]
    ) -> None:
        self.target = target
        self.positions = starts.copy()
        self.generators = generators
        self._workspaces = [target.workspace() for _ in starts]
        self._rows = [np.zeros((trajectory.ROWS, target.size)) for _ in starts]
        self.metrics: list[Metric] = []
        for start, workspace in zip(starts, self._workspaces, strict=True):
            slope = np.abs(target(start, workspace)[1])
            self.metrics.append(diagonal(np.clip(slope, 1e-2, 1e200) ** -0.5))
        # Rows of a chain's own lie a cache line apart, or threads would slow each other down.
        self.tuning = np.zeros((len(starts), 16))
        self.tuning[:, trajectory.STEP] = 0.25
        self.gradients_per_draw = 8.0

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
        draws = np.empty((chains, count, size))
        gradients = np.empty((chains, count if tune else 0, size))
        statistics = np.empty((chains, count, len(trajectory.STATISTICS)))
        signals = np.zeros((chains, 16), dtype=np.int64)
        jobs = [
            partial(
                trajectory.run_chain,
                (self.target.address, self._workspaces[k].slots.ctypes.data),
                self.positions[k].copy(),
                *self.metrics[k][:3],
                self.tuning[k],
                depth,
                self.generators[k],
                self._rows[k],
                draws[k],
                gradients[k],
                statistics[k],
                signals[k],
            )
            for k in range(chains)
        ]
        per_gradient = self.target.cost + size * (20 + self.metrics[0].rank) + 500
        workers.run(
            jobs,
            chains * count * self.gradients_per_draw * per_gradient,
            stop=lambda: signals[:, trajectory.STOP].fill(1),
            tick=lambda: report(signals[:, trajectory.DONE].mean() / count),
        )
        self.positions = draws[:, -1].copy()
        named = dict(zip(trajectory.STATISTICS, np.moveaxis(statistics, -1, 0), strict=True))
        self.gradients_per_draw = named["gradients"].mean()
        return Run(draws, gradients, named)
