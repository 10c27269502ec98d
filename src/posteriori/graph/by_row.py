"""A compiled function of each row's few numbers, as one operation of a graph.

Like a primitive, it treats every row by itself. It has several results, and gives their
derivatives too. The solution of a differential equation is one.
"""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.errors import ModelError
from posteriori.graph.node import Node
from posteriori.graph.structure import positions_of, reshape, take, total
from posteriori.graph.traverse import dependents, substitute, topological

_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)
_INSTRUCTIONS_PER_CALL = 200_000_000  # then it returns to Python, so that Ctrl-C is seen


class RowCall(NamedTuple):
    """`void run(int64 *counts, double *settings, double **inputs, double *result, double *work)`.

    `work` has room for so many numbers. The `address` is valid while `code` lives.
    """

    address: int
    counts: IntArray
    settings: FloatArray
    work: int
    code: object


class RowFunction(ABC):
    """Gives a table with a column for each row of the data.

    Its first lines are the `outputs`. As many follow for each input in `derivatives_in`, with the
    derivatives in that input.
    """

    derivatives_in: tuple[int, ...]

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers a row has."""

    @property
    @abstractmethod
    def cost(self) -> int:
        """About the instructions for all rows of one draw."""

    @property
    @abstractmethod
    def definition(self) -> Sequence[object]:
        """The numbers and expressions that decide what it computes."""

    @abstractmethod
    def with_derivatives_in(self, places: Sequence[int]) -> RowFunction:
        """The function that also gives the derivatives in the inputs at these places."""

    @abstractmethod
    def call_for(self, sizes: Sequence[int], draws: Sequence[int]) -> RowCall:
        """The call for inputs that each have so many numbers in a draw, and so many draws."""


def by_row(function: RowFunction, inputs: Sequence[Node], rows: int) -> Node:
    """The function's table. Each input is one number, or has one for each row."""
    lines = function.outputs * (1 + len(function.derivatives_in))
    return Node("by_row", tuple(inputs), (lines, rows), function)


def row_functions_in(outputs: Sequence[Node]) -> list[Node]:
    """The nodes of this kind. The `value` of each is its function."""
    return [node for node in topological(outputs) if node.op == "by_row"]


def with_derivatives(output: Node, wrt: Node) -> Node:
    """The same expression, in which each table holds the derivatives that a gradient needs."""
    for position in range(len(row_functions_in([output]))):
        node = row_functions_in([output])[position]
        active = dependents(topological(node.args), [wrt])
        if places := [place for place, arg in enumerate(node.args) if arg in active]:
            if node.value.derivatives_in:
                raise ModelError("The solution of po.ode has no second derivatives.")
            longer = by_row(node.value.with_derivatives_in(places), node.args, node.shape[1])
            (output,) = substitute([output], {node: take(longer, positions_of(node.shape))})
    return output


def adjoints(node: Node, g: Node) -> Iterator[tuple[Node, Node]]:
    """Each input that the table has derivatives in, with its adjoint."""
    outputs, rows = node.value.outputs, node.shape[1]
    lines = positions_of(node.shape) if rows > 1 else np.arange(node.size)
    of_outputs = [take(g, line) if g.shape else g for line in lines[:outputs]]
    for turn, place in enumerate(node.value.derivatives_in, 1):
        derivatives = (take(node, line) for line in lines[turn * outputs :])
        first, *others = (x * own for x, own in zip(of_outputs, derivatives, strict=False))
        arg, adjoint = node.args[place], sum(others, first)
        yield arg, reshape(adjoint if arg.size == rows else total(adjoint), arg.shape)


def computed(node: Node, *inputs: FloatArray) -> FloatArray:
    """The table for each draw. An input has a leading axis of draws, which may be 1."""
    function: RowFunction = node.value
    arrays = [np.ascontiguousarray(values, float) for values in inputs]
    result = np.empty((max(map(len, arrays)), *node.shape))
    block = max(1, _INSTRUCTIONS_PER_CALL // function.cost)
    for first in range(0, len(result), block):
        parts = [x if len(x) == 1 else x[first : first + block] for x in arrays]
        call = function.call_for([arg.size for arg in node.args], list(map(len, parts)))
        pointers = np.array([part.ctypes.data for part in parts], np.uint64)
        buffers = call.counts, call.settings, pointers, result[first:], np.zeros(call.work)
        _SIGNATURE(call.address)(*(buffer.ctypes.data for buffer in buffers))
    return result
