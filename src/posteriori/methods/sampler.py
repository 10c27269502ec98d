"""What every Markov chain method offers, so that all are checked and repaired alike."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from posteriori.methods.threads import Workers

Report = Callable[[float], None]

# The statistic "divergence" is 0 for a regular draw, or else one of these:
DIVERGENT = 1  # the energy error of a trajectory exploded
UNDEFINED = 2  # the log density was NaN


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


class Sampler(Protocol):
    """Several chains that draw from one target."""

    @property
    def size(self) -> int:
        """The number of coordinates in a draw."""

    @property
    def divergence_positions(self) -> np.ndarray:
        """Each chain's last position from which a step diverged or met NaN."""

    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        """Warm up, and say in sentences what will run. A `careful` run takes smaller steps."""

    def run(self, count: int, workers: Workers, report: Report) -> Run:
        """The next `count` draws of every chain."""
