"""What every Markov chain method offers, so that all are checked and repaired alike."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray
from posteriori.methods.threads import Workers

# Is told the share of the work that is done.
Report = Callable[[float], None]

# The statistic "divergence" is 0 for a regular draw, or else one of these:
DIVERGENT = 1  # the energy error of a trajectory exploded
UNDEFINED = 2  # the log density was NaN

# Records that threads write to lie two cache lines apart, or they would slow each other down.
_RECORD_BYTES = 128


class Run(NamedTuple):
    """Draws shaped (chain, draw, coordinate), and each statistic shaped (chain, draw).

    `gradients` are shaped like the draws in a warm-up, and otherwise have no draws.
    """

    draws: FloatArray
    gradients: FloatArray
    statistics: dict[str, FloatArray]

    def followed_by(self, later: "Run") -> "Run":
        def joined(first: FloatArray, second: FloatArray) -> FloatArray:
            return np.concatenate([first, second], axis=1)

        statistics = {
            name: joined(values, later.statistics[name]) for name, values in self.statistics.items()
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
    def divergence_positions(self) -> FloatArray:
        """Each chain's last position from which a step diverged or met NaN."""

    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        """Warm up, and say in sentences what will run. A `careful` run takes smaller steps."""

    def run(self, count: int, workers: Workers, report: Report) -> Run:
        """The next `count` draws of every chain."""


def chain_record(**fields: type) -> np.dtype[np.void]:
    """The type of a record that each chain has to itself, and that compiled code can change."""
    layout = {"names": [*fields], "formats": [*fields.values()], "itemsize": _RECORD_BYTES}
    return np.dtype(layout, align=True)  # type: ignore[call-overload]


# Python sets "stop" to end a compiled chain, which counts its draws in "done".
_SIGNALS = chain_record(stop=np.int64, done=np.int64)


def new_signals(chains: int) -> NDArray[np.void]:
    """For each chain, the record through which it talks to Python while it runs."""
    return np.zeros(chains, _SIGNALS)


def by_name(statistics: NDArray[np.void]) -> dict[str, FloatArray]:
    """An array of records as an array for each field."""
    return {name: statistics[name] for name in statistics.dtype.names or ()}


def smallest_effective_size(run: Run) -> float:
    """A quick estimate for warm-ups, of the worst of the coordinates and the log density.

    It is n (1 - ρ) / (1 + ρ), from the lag-one correlation ρ. Chains that lie apart have ρ ≈ 1.
    """
    series = np.concatenate([run.draws, run.statistics["log_density"][..., None]], axis=2)
    with np.errstate(all="ignore"):
        squared_moves = np.square(np.diff(series, axis=1)).mean((0, 1))
        one_minus_rho = np.nan_to_num(squared_moves / (2 * series.var((0, 1)))).min()
    chains, count, _ = series.shape
    return chains * count * one_minus_rho / (2 - min(one_minus_rho, 1))
