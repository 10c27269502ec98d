"""Evaluating a graph at many points: in NumPy, on a tape or compiled, whichever is soonest done."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.codegen.tape.recording import elements_on_a_tape
from posteriori.graph import Node, OperandLike, as_node, evaluate_draws, topological
from posteriori.graph.costs import numbers_in

if TYPE_CHECKING:
    from posteriori.codegen.tape.tape import Tape

# NumPy works through about this many numbers in the time that compiling takes per node and in all.
_NUMBERS_PER_NODE = 50_000
_NUMBERS_PER_COMPILE = 2_000_000
_NUMBERS_PER_STEP = 1000  # for each operation of each step of a scan, however few the points
_NUMBERS_PER_ENTRY_OF_A_FACTOR = 10  # of a Cholesky factorisation or a solve
# A tape needs LLVM, whose loading is not worth it for fewer numbers than this.
_NUMBERS_FOR_A_TAPE = 1_000_000
# For each of NumPy's numbers a tape computes this many elements, and falls behind compiled code
# by one in this many.
_ELEMENTS_PER_NUMBER = 4
_ELEMENTS_PER_LOST_NUMBER = 8
_MOST_ELEMENTS_ON_A_TAPE = 30_000  # for one point; the memory of more leaves a core's caches
# Compiled code returns to Python this often, in instructions, so that Ctrl-C is seen.
_INSTRUCTIONS_PER_CALL = 200_000_000


def tape_of(outputs: Sequence[Node], x: Node) -> Tape | None:
    """The tape of a graph that is small enough for one, and calls no outside code."""
    if not x.size or elements_on_a_tape(topological([x, *outputs])) > _MOST_ELEMENTS_ON_A_TAPE:
        return None

    from posteriori.codegen.tape.tape import Tape  # loads LLVM

    return Tape(outputs, x)


class Batch:
    """The `outputs` as a function of rows of values of the vector symbol `x`.

    `expected` is about how many rows all calls together will bring. `cost` is about the
    instructions for one, or 0 in NumPy. Any thread may call it.
    """

    def __init__(self, outputs: Sequence[OperandLike], x: Node, expected: int) -> None:
        self.outputs, self.x = [as_node(output) for output in outputs], x
        self.width = sum(output.size for output in self.outputs)
        self.program = self.tape = None
        nodes = [node for node in topological(self.outputs) if node.op != "constant"]
        in_numpy = expected * sum(map(_numbers_in_numpy, nodes))
        in_scans = sum(numbers_in(node) for node in nodes if node.op == "scan")
        in_numpy += _NUMBERS_PER_STEP * in_scans
        # Outside code does better with all the points at once.
        calls_out = any(node.op == "external" for node in nodes)
        if in_numpy > _NUMBERS_FOR_A_TAPE and x.size and not calls_out:
            compiling = _NUMBERS_PER_COMPILE + _NUMBERS_PER_NODE * len(nodes)
            elements = expected * elements_on_a_tape(nodes)
            beats_compiling = elements < _ELEMENTS_PER_LOST_NUMBER * compiling
            if beats_compiling and elements < _ELEMENTS_PER_NUMBER * in_numpy:
                self.tape = tape_of(self.outputs, x)
            if self.tape is None and in_numpy > compiling:
                from posteriori.codegen.kernel import array_program

                self.program = array_program(self.outputs, x, calls=expected)
        self.cost = code.cost if (code := self.tape or self.program) else 0

    def __call__(self, points: np.ndarray, out: np.ndarray | None = None) -> list[np.ndarray]:
        """Each output, with a leading axis of rows: views of `out`, if that table is given."""
        if not self.cost and out is None:
            return evaluate_draws(self.outputs, {self.x: points})
        table = np.empty((len(points), self.width)) if out is None else out
        if table.shape != (len(points), self.width) or points.shape[1:] != self.x.shape:
            raise ValueError(f"rows of shapes {points.shape} and {table.shape} do not fit")
        if not self.cost:
            for view, found in zip(self.split(table), self(points), strict=True):
                view[...] = found
            return self.split(table)
        points = np.ascontiguousarray(points, dtype=float)
        run = self._run_program if self.tape is None else self.tape.values
        block = max(1, _INSTRUCTIONS_PER_CALL // self.cost)
        for start in range(0, len(points), block):
            run(points[start : start + block], table[start : start + block])
        return self.split(table)

    def split(self, table: np.ndarray) -> list[np.ndarray]:
        """The outputs, as views of a table with a column for each of their values."""
        views, start = [], 0
        for output in self.outputs:
            views.append(table[:, start : start + output.size].reshape(len(table), *output.shape))
            start += output.size
        return views

    @one_blas_thread()
    def _run_program(self, points: np.ndarray, table: np.ndarray) -> None:
        from posteriori.codegen.routines import for_each_row

        assert self.program is not None and table.flags.c_contiguous and table.dtype == float
        workspace = self.program.workspace()
        arrays = (points.ctypes.data, self.x.size, table.ctypes.data, self.width)
        for_each_row()(self.program.address, workspace.slots.ctypes.data, *arrays, len(points))


def _numbers_in_numpy(node: Node) -> int:
    is_factor = node.op in ("cholesky", "solve")
    return numbers_in(node) * (_NUMBERS_PER_ENTRY_OF_A_FACTOR if is_factor else 1)
