"""`Thinned`: an array whose draws are expensive to make, so that statistics use a part of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.posterior.marginals.streaming import Stream, require_room

# The draws at some flat positions, shaped (position, draw)
AtPositions: TypeAlias = Callable[[IntArray], FloatArray]

STRIDE = 4  # every so-manyth draw of each chain is used
FEWEST_DRAWS = 1000  # that this may leave
_BLOCK_NUMBERS = 1 << 18  # which stay in the processor's cache


@dataclass(frozen=True)
class Thinned:
    """`all` gives every draw of the `grid`, and `some` those that statistics rest on."""

    all: AtPositions
    some: AtPositions
    positions: IntArray
    grid: tuple[int, int]
    threads: int | None

    def stream(self) -> Stream:
        """The draws for statistics."""
        chains, length = self.grid[0], len(range(0, self.grid[1], STRIDE))
        step = max(1, _BLOCK_NUMBERS // (chains * length))

        def block(start: int, stop: int) -> FloatArray:
            return self.some(self.positions[start:stop])

        return Stream(block, len(self.positions), step, (chains, length), self.threads)

    def picked(self, positions: IntArray) -> Thinned:
        """Some of the elements, in flat order."""
        return replace(self, positions=self.positions[positions.ravel()])

    def draws(self) -> FloatArray:
        """All draws, shaped (chain, draw, element)."""
        require_room(self.grid[0] * self.grid[1], len(self.positions))
        return self.all(self.positions).T.reshape(*self.grid, -1)

    @classmethod
    def of(cls, draws: FloatArray, threads: int | None) -> Thinned:
        """For draws that are at hand, shaped (chain, draw, ...). It can be pickled."""
        every, some = _AtHand(draws, 1), _AtHand(draws, STRIDE)
        return cls(every, some, np.arange(draws[0, 0].size), draws.shape[:2], threads)


@dataclass(frozen=True, eq=False)
class _AtHand:
    draws: FloatArray
    stride: int

    def __call__(self, positions: IntArray) -> FloatArray:
        table = self.draws.reshape(*self.draws.shape[:2], -1)[:, :: self.stride, positions]
        return np.ascontiguousarray(table.reshape(-1, len(positions)).T)
