"""Draws that are made only when, and as far as, someone reads them.

A reduction gives these for group effects, whose draws would otherwise take groups × draws numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, TypeAlias, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, Shape
from posteriori.model import Model

# Takes flat positions, or None for all, and the numbers of some draws. Gives those elements in
# those draws, shaped (element, draw), and always the same values whatever else is asked for.
Source: TypeAlias = Callable[[IntArray | None, IntArray], FloatArray]
_Index: TypeAlias = int | np.integer | slice | list[int] | np.ndarray

# Numbers. Up to this many (128 MB) are simply made and kept as an array.
MOST_HELD = 1 << 24


class DeferredArray(NDArrayOperatorsMixin):
    """Stands for the array of an unknown's draws, shaped (draw, ...).

    Indexing computes only what is picked, and `elements` serves passes over long arrays. Any other
    use makes the whole array.
    """

    dtype = np.dtype(float)

    def __init__(self, source: Source, draws: IntArray, event_shape: Shape) -> None:
        self._source, self._draws = source, draws
        self.shape = (len(draws), *event_shape)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    def __len__(self) -> int:
        return len(self._draws)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> FloatArray:
        return np.asarray(self._source(None, self._draws).T.reshape(self.shape), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        arrays = (np.asarray(x) if isinstance(x, DeferredArray) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> FloatArray:
        of_draws, *of_elements = key if isinstance(key, tuple) else (key,)
        if isinstance(of_draws, int | np.integer):
            return self[np.array([of_draws])][(0, *of_elements)]
        # NumPy pairs a list of draws with the other indices, where a slice stands by itself.
        is_list = isinstance(of_draws, list | np.ndarray) and np.ndim(of_draws) == 1
        if not (isinstance(of_draws, slice) or (is_list and not of_elements)):
            return np.asarray(self)[key]
        some = DeferredArray(self._source, self._draws[of_draws], self.shape[1:])
        if not of_elements:
            return some.as_array()
        positions = np.arange(math.prod(self.shape[1:])).reshape(self.shape[1:])[tuple(of_elements)]
        return np.moveaxis(some.elements(positions), -1, 0)

    def elements(self, positions: IntArray) -> FloatArray:
        """The elements at these flat positions, with a last axis of draws."""
        found = self._source(np.ravel(positions), self._draws)
        return found.reshape(*np.shape(positions), len(self))

    def as_array(self) -> FloatArray:
        """A plain array, unless that would be large."""
        return np.asarray(self) if self.size <= MOST_HELD else cast(FloatArray, self)

    def reshape(self, *shape: int) -> FloatArray:
        """As NumPy's. With the draws still on the first axis, nothing is computed."""
        wanted = np.broadcast_to(0.0, self.shape).reshape(*shape).shape
        if wanted[0] != len(self):
            return np.asarray(self).reshape(wanted)
        return DeferredArray(self._source, self._draws, wanted[1:]).as_array()

    def mean(self, axis: int | None = None, keepdims: bool = False) -> FloatArray:
        """As NumPy's. The mean over the draws is taken a block of elements at a time."""
        if axis != 0:
            return np.asarray(self).mean(axis, keepdims=keepdims)
        positions = np.arange(math.prod(self.shape[1:]))
        blocks = np.array_split(positions, math.ceil(8 * self.size / MOST_HELD))
        means = np.concatenate([self.elements(block).mean(axis=1) for block in blocks])
        return means.reshape((1,) * keepdims + self.shape[1:])


class Deferred(Protocol):
    """The unknowns that a reduction removed, before any of them is drawn."""

    def arrays(self) -> dict[Node, DeferredArray]:
        """Their draws by symbol."""


class DeferredDraws(Mapping[str, FloatArray]):
    """Each unknown's draws by name. A short deferred array is made when its name is first read."""

    def __init__(self, model: Model, made: Mapping[Node, FloatArray], deferred: Deferred) -> None:
        self.deferred = deferred
        by_symbol: dict[Node, FloatArray | DeferredArray] = {**made, **deferred.arrays()}
        self._arrays = {unknown.name: by_symbol[unknown.symbol] for unknown in model.unknowns}

    def __getitem__(self, name: str) -> FloatArray:
        found = self._arrays[name]
        if isinstance(found, DeferredArray):
            found = self._arrays[name] = found.as_array()
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __reduce__(self) -> tuple[type, tuple[dict[str, FloatArray]]]:
        return dict, ({name: np.asarray(self[name]) for name in self},)


def is_too_large_to_hold(draws: Mapping[str, FloatArray]) -> bool:
    """Whether some unknown's draws stand for an array that is never made whole."""
    arrays = draws.deferred.arrays().values() if isinstance(draws, DeferredDraws) else ()
    return any(array.size > MOST_HELD for array in arrays)


def some_draws(draws: Mapping[str, FloatArray], name: str, which: slice | IntArray) -> FloatArray:
    """`draws[name][which]`, without making the other draws."""
    return (draws._arrays if isinstance(draws, DeferredDraws) else draws)[name][which]
