"""Where a kernel finds its data, its sizes and its scratch space.

All of them are reached through one table of 64-bit slots. The code holds only slot numbers, so
other data of the same structure need no new code.
"""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Every array is followed by this many bytes, so that a loop can run past its end by one vector.
PADDING = 128
_CACHE_LINE = 64

# double run(double *x, double *array, int64 *slots)
SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)

SHARED, SCRATCH, ZEROED = range(3)


class Place(NamedTuple):
    """A byte offset in the data that threads share, or in one of a thread's own two areas."""

    area: int
    offset: int

    def element(self, position: int) -> "Place":
        return Place(self.area, self.offset + 8 * position)


def aligned(size: int, allocate: Callable[..., np.ndarray] = np.zeros) -> np.ndarray:
    """At least so many bytes, from the start of a cache line."""
    memory = allocate(size + _CACHE_LINE, dtype=np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :]


class Workspace(NamedTuple):
    """One thread's table of slots and the memory that they point to, which must stay alive."""

    slots: np.ndarray
    memory: tuple[np.ndarray, ...]


class MemoryLayout:
    """Hands out places and slots while code is written, and afterwards makes workspaces."""

    def __init__(self) -> None:
        self.sizes = [0, 0, 0]
        self.slots: list[int] = []
        self.pointers: dict[Place, int] = {}
        self.kept: list[object] = []  # machine code that the data point to
        self._arrays: list[tuple[Place, np.ndarray]] = []
        self._shared = np.zeros(0, dtype=np.uint8)

    def reserve(self, area: int, size: int) -> Place:
        """Room for `size` bytes."""
        place = Place(area, self.sizes[area])
        self.sizes[area] += size + -size % _CACHE_LINE + PADDING
        return place

    def share(self, array: np.ndarray) -> Place:
        """A place that will hold a copy of the array."""
        place = self.reserve(SHARED, array.nbytes)
        self._arrays.append((place, array))
        return place

    def slot(self, bits: int) -> int:
        """The number of a new slot with this content."""
        self.slots.append(bits)
        return len(self.slots) - 1

    def pointer(self, place: Place) -> int:
        """The number of the slot that holds the address of a place."""
        if place not in self.pointers:
            self.pointers[place] = self.slot(place.offset)
        return self.pointers[place]

    def finish(self) -> None:
        """Copy the shared arrays to their places."""
        self._shared = aligned(self.sizes[SHARED])
        for (_, offset), array in self._arrays:
            target = self._shared[offset : offset + array.nbytes]
            target.view(array.dtype).reshape(array.shape)[...] = array
        self._arrays.clear()

    def workspace(self) -> Workspace:
        """Scratch memory for one thread."""
        memory = (self._shared, aligned(self.sizes[SCRATCH]), aligned(self.sizes[ZEROED]))
        bases = [area.ctypes.data for area in memory]
        slots = list(self.slots)
        for place, slot in self.pointers.items():
            slots[slot] += bases[place.area]
        return Workspace(np.array(slots, dtype=np.int64), memory)
