"""`Stream`: the draws of a long array, made a block of elements at a time and then let go."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError
from posteriori.methods.threads import Workers

# Statistics of each row of a block, given the block and its place among all the elements.
BlockStatistics: TypeAlias = Callable[[FloatArray, slice], ArrayLike]

# Numbers in one array of draws, which then takes 8 GB.
MOST_NUMBERS = 1_000_000_000
# Numbers in a block that is transposed, so that it stays in the processor's cache.
_TRANSPOSED_NUMBERS = 1 << 17
# Numbers. Once it has freed an array this large, malloc keeps a block's memory for the next block.
_MALLOC_PRIMER = 1 << 21
# The least work for each number, by which `Workers` judges whether threads repay their start.
_INSTRUCTIONS_PER_NUMBER = 10
# Below this share of Σx², the difference Σx² - n mean² has lost too many digits.
_LEAST_SHARE_LEFT = 1e-4
# If two rows fit in its buffer, NumPy copies what it broadcasts, and takes three times as long.
_UFUNC_BUFFER = 1024


@dataclass(frozen=True)
class Stream:
    """`block(start, stop)` gives those elements' draws, shaped (element, draw), always the same.

    Blocks start at multiples of `step`. `grid` is (chains, draws per chain). `with_moments` gives a
    block and its rows' means and sds, where more is known of those than the draws tell.
    """

    block: Callable[[int, int], FloatArray]
    size: int
    step: int
    grid: tuple[int, int]
    threads: int | None = None
    with_moments: Callable[[int, int], tuple[FloatArray, FloatArray]] | None = None

    @classmethod
    def of(cls, draws: FloatArray, threads: int | None) -> "Stream":
        """Draws that are at hand, shaped (chain, draw, ...)."""
        chains, length = draws.shape[:2]
        table = draws.reshape(chains * length, draws[0, 0].size)

        def block(start: int, stop: int) -> FloatArray:
            # Rows first, which reads each cache line of a wide table once.
            return np.ascontiguousarray(table[:, start:stop].copy("K").T, float)

        step = max(1, _TRANSPOSED_NUMBERS // len(table))
        return cls(block, table.shape[1], step, (chains, length), threads)

    def map(self, statistics: BlockStatistics, count: int) -> FloatArray:
        """A (count, element) table of what `statistics` makes of each block and its place."""
        return self.table(
            lambda place: statistics(self.block(place.start, place.stop), place), count
        )

    def table(self, columns: Callable[[slice], ArrayLike], count: int) -> FloatArray:
        """A (count, element) table, whose `columns` are made for one block's place at a time."""
        table = np.empty((count, self.size))
        np.empty(_MALLOC_PRIMER)

        def job(start: int) -> None:
            with np.errstate(all="ignore"):
                np.setbufsize(_UFUNC_BUFFER)
                place = slice(start, min(start + self.step, self.size))
                table[:, place] = columns(place)

        jobs = [partial(job, start) for start in range(0, self.size, self.step)]
        numbers = self.size * self.grid[0] * self.grid[1]
        shared_work = _INSTRUCTIONS_PER_NUMBER * numbers if len(jobs) > 1 else 0
        with Workers(self.threads) as workers:
            workers.run(jobs, shared_work)
        return table

    def draws(self) -> FloatArray:
        """All of them at once, shaped (chain, draw, element)."""
        count = self.grid[0] * self.grid[1]
        require_room(count, self.size)
        return self.map(lambda block, _: block.T, count).reshape(*self.grid, self.size)

    def head(self, count: int) -> FloatArray:
        """The draws of the first `count` elements."""
        starts = range(0, count, self.step)
        blocks = [self.block(start, min(start + self.step, self.size)) for start in starts]
        return self.as_chains(np.concatenate(blocks)[:count])

    def as_chains(self, block: FloatArray) -> FloatArray:
        """A block in the usual shape, (chain, draw, element)."""
        return np.moveaxis(block.reshape(len(block), *self.grid), 0, -1)


def moments(block: FloatArray) -> FloatArray:
    """The mean and the sd of each row."""
    count = block.shape[1]
    mean = block.sum(axis=1) / count
    squares = np.vecdot(block, block) - count * mean**2
    cancelled = ~(squares >= _LEAST_SHARE_LEFT * count * mean**2)
    if cancelled.any():
        centred = block[cancelled] - mean[cancelled, None]
        squares[cancelled] = np.vecdot(centred, centred)
    return np.array([mean, np.sqrt(squares / (count - 1))])


def require_room(count: int, size: int) -> None:
    """Refuse, before allocating, draws that would not fit a usual machine."""
    if count * size > MOST_NUMBERS:
        raise ModelError(
            f"{count} draws of {size} values would pass the limit of {MOST_NUMBERS:,} numbers. "
            f"Take the draws of at most {MOST_NUMBERS // count} values at a time."
        )
