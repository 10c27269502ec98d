"""`Tape`: a graph as a list of calls, which costs far less to make than compiled code does.

It runs several points side by side, and its gradient is the same list read backwards. On short
arrays it is about as fast as compiled code. On long ones it is slower, since no loops are fused.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.codegen.memory import aligned
from posteriori.codegen.tape import routines
from posteriori.codegen.tape.format import (
    BY_TABLE,
    COUNT,
    FIELDS,
    FIRST_ARGUMENT,
    LANES,
    MOST_ARGUMENTS,
    OPERATIONS,
    ROUTINE,
)
from posteriori.codegen.tape.recording import record
from posteriori.graph import Node
from posteriori.graph.primitives import TESTS

# Instructions for one element at one point. Any other operation is called lane by lane.
_COSTS = {
    **dict.fromkeys(("add", "subtract", "multiply", "negative", "absolute", "floor", "detach"), 1),
    **dict.fromkeys((*TESTS, *BY_TABLE, "where"), 1),
    **dict.fromkeys(("divide", "sqrt"), 2),
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "expit", "tanh", "sin", "cos"), 6),
    **dict.fromkeys(("softplus", "logaddexp", "ndtr"), 10),
    **dict.fromkeys(("gammaln", "digamma", "log_ndtr"), 20),
}
_COST_LANE_BY_LANE = 200
_COST_BY_NUMBER = np.array([_COSTS.get(name, _COST_LANE_BY_LANE) for name in OPERATIONS])
_COST_PER_CALL = 1
_END = np.zeros((1, FIELDS), np.int64)


class _Memory(NamedTuple):
    """An array with its address, which takes NumPy as long to find as a small tape takes to run."""

    array: FloatArray | IntArray
    address: int


def _located(array: FloatArray | IntArray) -> _Memory:
    return _Memory(array, _address(array))


def _address(array: FloatArray | IntArray) -> int:
    return array.ctypes.data


class Tape:
    """The outputs, flattened and side by side, as a function of rows of values of the vector `x`.

    `cost` is about the instructions for one row. Any thread may call it.
    """

    def __init__(self, outputs: Sequence[Node], x: Node) -> None:
        self.size, self.width = x.size, sum(output.size for output in outputs)
        self._recording = record(outputs, x)
        calls = self._recording.calls
        self.cost = int(_COST_BY_NUMBER[calls[:, ROUTINE]] @ calls[:, COUNT])
        self.cost += _COST_PER_CALL * len(calls) + self.size + self.width
        self._idle: list[_Memory] = []

    def values(self, points: FloatArray, out: FloatArray | None = None) -> FloatArray:
        """A row of results for each point; in `out`, if that is given."""
        results = np.empty((len(points), self.width)) if out is None else out
        self._run(self._forward, points, results)
        return results

    def values_and_gradients(
        self, points: FloatArray, weights: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        """The results, and the gradient of their sum with these weights, which broadcast."""
        results, seeds = np.empty((2, len(points), self.width))
        seeds[...] = weights
        gradients = np.empty((len(points), self.size))
        self._run(self._both_ways, points, results, seeds, gradients)
        return results, gradients

    def __getstate__(self) -> dict[str, object]:
        """A copy must not keep the addresses of this object's memory, or of this process's code."""
        kept = {name: getattr(self, name) for name in ("size", "width", "cost", "_recording")}
        return kept | {"_idle": []}

    @cached_property
    def _forward(self) -> _Memory:
        return _located(np.concatenate([_linked(self._recording.calls, routines.VALUE), _END]))

    @cached_property
    def _both_ways(self) -> _Memory:
        """The calls, one that clears the adjoints, and then each call's adjoints in reverse."""
        calls, cells = self._recording.calls[::-1], self._recording.cells
        is_variable = calls[:, FIRST_ARGUMENT::2] >= 0
        by_argument = [_linked(calls, k, is_variable[:, k]) for k in range(MOST_ARGUMENTS)]
        backward = np.stack(by_argument, axis=1)
        backward = backward[backward[..., ROUTINE] != 0]
        clear = _END.copy()
        clear[0, :6] = routines.routine("detach", routines.VALUE), cells, cells, cells, -1, 1
        backward = backward if len(backward) else clear  # the outputs are constants
        forward = _linked(self._recording.calls, routines.VALUE)
        return _located(np.concatenate([forward, clear, _END, backward, _END]))

    def _run(
        self, calls: _Memory, points: FloatArray, results: FloatArray, *of_gradient: FloatArray
    ) -> None:
        points, recording = np.ascontiguousarray(points, dtype=float), self._recording
        fits = points.shape[1:] == (self.size,) and results.shape == (len(points), self.width)
        if not (fits and results.flags.c_contiguous and results.dtype == float):
            raise ValueError(f"rows of shapes {points.shape} and {results.shape} do not fit")
        if not len(points):
            return
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = self._new_memory()
        cells = memory.address + 8 * LANES * len(recording.constants)
        adjoints = cells + 8 * LANES * recording.cells
        seeds, gradients = map(_address, of_gradient) if of_gradient else (0, 0)
        routines.driver(bool(of_gradient))(
            *(calls.address, cells, adjoints, self._tables),
            *(_address(points), _address(results), seeds, gradients),
            *(len(points), self.size, self.width, recording.results),
        )
        self._idle.append(memory)

    @cached_property
    def _tables(self) -> int:
        """The address of the last table, 0, 1, 2, ..., before which the others lie."""
        tables = self._recording.tables
        return _address(tables) + 8 * (len(tables) - 1 - int(tables[-1]))

    def _new_memory(self) -> _Memory:
        """One thread's constants, cells and adjoints."""
        constants = self._recording.constants
        count = len(constants) + 2 * self._recording.cells
        memory = aligned(8 * LANES * count, np.empty)[: 8 * LANES * count].view(float)
        memory.reshape(count, LANES)[: len(constants)] = constants[:, None]
        return _located(memory)


def _linked(calls: IntArray, position: int, is_wanted: BoolArray | bool = True) -> IntArray:
    """The calls with the address of each routine, or with 0 if it is not there or not wanted."""
    numbers = calls[:, ROUTINE]
    addresses = np.zeros(len(OPERATIONS), np.int64)
    for number in np.flatnonzero(np.bincount(numbers[is_wanted].ravel())).tolist():
        name = OPERATIONS[number]
        if position == routines.VALUE or routines.has_adjoint(name, position):
            addresses[number] = routines.routine(name, position)
    linked = calls.copy()
    linked[:, ROUTINE] = addresses[numbers] * is_wanted
    return linked
