"""`Stream`: the draws of a long array, made a block of elements at a time and then let go."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from posteriori.errors import ModelError
from posteriori.methods.threads import Workers

MOST_NUMBERS = 1_000_000_000
_KEPT_NUMBERS, _TURNED_NUMBERS = 1 << 21, 1 << 17
_INSTRUCTIONS = 10  # at least, for each number
# If two rows fit in its buffer, NumPy copies what it broadcasts, and takes three times as long.
_UFUNC_BUFFER = 1024


@dataclass(frozen=True)
class Stream:
    """`block(start, stop)` gives those elements' draws, shaped (element, draw), always the same.

    Blocks start at multiples of `step`. `grid` is (chains, draws per chain).
    """

    block: Callable[[int, int], np.ndarray]
    size: int
    step: int
    grid: tuple[int, int]
    threads: int | None = None

    @classmethod
    def of(cls, draws: np.ndarray, threads: int | None) -> "Stream":
        """Draws that are at hand, shaped (chain, draw, ...)."""
        chains, length = draws.shape[:2]
        table = draws.reshape(chains * length, draws[0, 0].size)

        def block(start: int, stop: int) -> np.ndarray:
            # Rows first, which reads each cache line of a wide table once.
            return np.ascontiguousarray(table[:, start:stop].copy("K").T, float)

        step = max(1, _TURNED_NUMBERS // len(table))
        return cls(block, table.shape[1], step, (chains, length), threads)

    def map(self, figures: Callable[[np.ndarray, slice], np.ndarray], count: int) -> np.ndarray:
        """A (count, element) table of what `figures` makes of each block and its place."""
        table = np.empty((count, self.size))
        # Once it has freed an array this large, malloc keeps a block's memory for the next block.
        np.empty(_KEPT_NUMBERS)

        def job(start: int) -> None:
            with np.errstate(all="ignore"):
                np.setbufsize(_UFUNC_BUFFER)
                place = slice(start, min(start + self.step, self.size))
                table[:, place] = figures(self.block(place.start, place.stop), place)

        jobs = [partial(job, start) for start in range(0, self.size, self.step)]
        numbers = self.size * self.grid[0] * self.grid[1]
        with Workers(self.threads) as workers:
            workers.run(jobs, _INSTRUCTIONS * numbers * (len(jobs) > 1))
        return table

    def draws(self) -> np.ndarray:
        """All of them at once, shaped (chain, draw, element)."""
        count = self.grid[0] * self.grid[1]
        require_room(count, self.size)
        return self.map(lambda block, _: block.T, count).reshape(*self.grid, self.size)

    def head(self, count: int) -> np.ndarray:
        """The draws of the first `count` elements."""
        starts = range(0, count, self.step)
        blocks = [self.block(start, min(start + self.step, self.size)) for start in starts]
        return self.as_chains(np.concatenate(blocks)[:count])

    def as_chains(self, block: np.ndarray) -> np.ndarray:
        """A block in the usual shape, (chain, draw, element)."""
        return np.moveaxis(block.reshape(len(block), *self.grid), 0, -1)


def moments(block: np.ndarray) -> np.ndarray:
    """The mean and the sd of each row."""
    count = block.shape[1]
    mean = block.sum(axis=1) / count
    squares = np.vecdot(block, block) - count * mean**2
    if (poor := ~(squares >= 1e-4 * count * mean**2)).any():  # that difference has lost its digits
        centred = block[poor] - mean[poor, None]
        squares[poor] = np.vecdot(centred, centred)
    return np.array([mean, np.sqrt(squares / (count - 1))])


def require_room(count: int, size: int) -> None:
    """Refuse, before allocating, draws that would not fit a usual machine."""
    if count * size > MOST_NUMBERS:
        raise ModelError(
            f"{count} draws of {size} values would pass the limit of {MOST_NUMBERS:,} numbers. "
            f"Take the draws of at most {MOST_NUMBERS // count} values at a time."
        )
