"""`RowBlocks`: a sum over many rows at many points, a block of rows at a time.

One point in a pass is bound by memory. Here each block is read once for all points: the products
X b are one matrix product, and a small kernel does the rest while the block is in cache. Nothing
as large as the data is copied or compiled in.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.kernel import Kernel, Program
from posteriori.codegen.routines import for_each_point
from posteriori.graph import Node, as_node, lower, symbol, topological
from posteriori.graph.external import ExternalFunction, external
from posteriori.graph.structure import positions_of, take
from posteriori.methods.threads import Workers
from posteriori.reductions.analysis.rowwise import RowWise, for_rows, row_wise

_BLOCK_ROWS = 4096  # 32 kB for each point, so that a block of all points stays in cache
_POINTS_AT_A_TIME = 32
_FEWEST_ROWS_FOR_TWO_PROGRAMS = 50_000  # with fewer, needless gradients cost less than compiling
_JOBS = 8  # fixed, so that sums round alike on any number of threads
_MOST_NUMBERS_IN_A_ROW = 64  # that the kernel reads, and that are not those of a product
_MULTIPLICATIONS_PER_INSTRUCTION = 4  # in a matrix product
_INSTRUCTIONS_PER_NUMBER_READ = 3
# A rough version has this many rows, and so many more for each argument.
_ROUGH_ROWS = 4000
_ROUGH_ROWS_PER_ARGUMENT = 100
_LEAST_SAVING = 6  # times fewer rows, for a rough version to be worth making
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # its multiples keep out of step with any period


class _Product(NamedTuple):
    """Rows of `matrix` times the `arguments` at these positions, as inputs from `start` on."""

    matrix: FloatArray
    arguments: slice
    start: int


class _Lookup(NamedTuple):
    """The arguments at each row's position, as inputs from `start` on."""

    positions: IntArray
    start: int


class _Block(NamedTuple):
    """The sum over one block as a graph of a vector `x`, and of the `data` and a mask as symbols.

    `x` starts with the `shared` arguments, and has the products and lookups after them.
    """

    total: Node
    x: Node
    shared: int
    products: list[_Product]
    lookups: list[_Lookup]
    data: dict[Node, FloatArray]
    mask: Node


def in_row_blocks(terms: Node) -> Node | None:
    """The sum of the terms as an external node; None unless they are computed row by row."""
    if not terms.shape or (rows := row_wise([terms], len(terms))) is None:
        return None
    reader = _Reader(rows, len(terms))
    if (block := reader.block()) is None:
        return None
    size = sum(argument.size for argument in reader.arguments)
    return external(RowBlocks(block, len(terms), size), reader.arguments)


class RowBlocks(ExternalFunction):
    """The sum over `rows` rows, as a function of `size` arguments."""

    has_gradient = True
    values_per_gradient = 2

    def __init__(self, block: _Block, rows: int, size: int) -> None:
        self._block, self._size, self._threads = block, size, 1
        self._programs: dict[bool, Program] = {}
        self._multiple = 1.0
        self._set_rows(rows)

    def _set_rows(self, rows: int) -> None:
        block, self._rows = self._block, rows
        columns = sum(product.matrix.shape[1] for product in block.products)
        per_row = self._program(True).cost / block.mask.size / self.values_per_gradient + 2 * len(
            block.lookups
        )
        self.cost = int(rows * (per_row + columns / _MULTIPLICATIONS_PER_INSTRUCTION))
        self.overhead = _INSTRUCTIONS_PER_NUMBER_READ * rows * (columns + len(block.data))

    def values(self, points: FloatArray) -> FloatArray:
        return self._summed(points, with_gradients=False)[:, 0]

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        sums = self._summed(points, with_gradients=True)
        return sums[:, 0], sums[:, 1:]

    def on_threads(self, threads: int | None) -> RowBlocks:
        shared = copy(self)
        shared._threads = threads or 0
        return shared

    def rough(self) -> RowBlocks | None:
        block, length = self._block, self._block.mask.size
        count = length * math.ceil((_ROUGH_ROWS + _ROUGH_ROWS_PER_ARGUMENT * self._size) / length)
        if _LEAST_SAVING * count > self._rows:
            return None
        jitter = np.arange(count) * _GOLDEN_RATIO % 1
        chosen = ((np.arange(count) + jitter) * (self._rows / count)).astype(np.intp)
        sample = copy(self)
        sample._block = block._replace(
            products=[found._replace(matrix=found.matrix[chosen]) for found in block.products],
            lookups=[found._replace(positions=found.positions[chosen]) for found in block.lookups],
            data={node: column[chosen] for node, column in block.data.items()},
        )
        sample._multiple = self._multiple * self._rows / count
        sample._set_rows(count)
        return sample

    def _program(self, with_gradients: bool) -> Program:
        with_gradients = with_gradients or self._rows < _FEWEST_ROWS_FOR_TWO_PROGRAMS
        if with_gradients not in self._programs:
            total, x = self._block.total, self._block.x
            inputs = [self._block.mask, *self._block.data]
            self._programs[with_gradients] = (
                Kernel(total, x, inputs=inputs)
                if with_gradients
                else Program(lower([total])[0], None, x, inputs=inputs)
            )
        return self._programs[with_gradients]

    def _summed(self, points: FloatArray, with_gradients: bool) -> FloatArray:
        """For each point the sum and, `with_gradients`, its gradient after it."""
        self._program(with_gradients)  # before any thread needs it
        instructions = self.cost * len(points) + self.overhead
        blocks = np.arange(math.ceil(self._rows / self._block.mask.size))
        shares = np.array_split(blocks, min(_JOBS, len(blocks)))
        sums = np.zeros((len(shares), len(points), 1 + with_gradients * self._size))
        idle: list[_Pass] = []

        def job(share: IntArray, own_sums: FloatArray) -> None:
            try:
                own = idle.pop()
            except IndexError:
                own = _Pass(self._block, self._program(with_gradients), self._rows, len(points))
            with np.errstate(all="ignore"):
                for block in share:
                    own.add(block, points, own_sums)
            idle.append(own)

        jobs = [partial(job, *own) for own in zip(shares, sums, strict=True)]
        with Workers(self._threads or None) as workers:
            workers.run(jobs, instructions if self._threads != 1 and len(jobs) > 1 else 0)
        return self._multiple * sums.sum(0)


class _Pass:
    """One thread's memory."""

    def __init__(self, block: _Block, program: Program, rows: int, points: int) -> None:
        self.block, self.program, self.rows = block, program, rows
        self.workspace = program.workspace()
        self.mask, *self.data = program.inputs(self.workspace)
        self.inputs, self.slopes = np.empty((2, min(points, _POINTS_AT_A_TIME), block.x.size))
        self.values = np.empty(len(self.inputs))
        self.run = partial(
            for_each_point(),
            program.address,
            self.workspace.slots.ctypes.data,
            self.inputs.ctypes.data,
            block.x.size,
            self.values.ctypes.data,
            self.slopes.ctypes.data,
        )

    def add(self, number: int, points: FloatArray, sums: FloatArray) -> None:
        """Add the block of this number. The last one overlaps the one before, and masks that."""
        length = len(self.mask)
        first = min(number * length, self.rows - length)
        rows = slice(first, first + length)
        self.mask[:] = 1
        self.mask[: number * length - first] = 0
        for own, column in zip(self.data, self.block.data.values(), strict=True):
            own[:] = column[rows].T.reshape(-1)
        for start in range(0, len(points), _POINTS_AT_A_TIME):
            some = slice(start, start + _POINTS_AT_A_TIME)
            self._add_points(rows, points[some], sums[some])

    def _add_points(self, rows: slice, points: FloatArray, sums: FloatArray) -> None:
        block, length, count = self.block, len(self.mask), len(points)
        inputs, slopes = self.inputs[:count], self.slopes[:count]
        inputs[:, : block.shared] = points[:, : block.shared]
        for matrix, arguments, start in block.products:
            np.matmul(points[:, arguments], matrix[rows].T, out=inputs[:, start : start + length])
        for positions, start in block.lookups:
            inputs[:, start : start + length] = points.take(positions[rows], axis=1)
        self.run(count)
        sums[:, 0] += self.values[:count]
        if sums.shape[1] == 1:
            return
        gradients = sums[:, 1:]
        gradients[:, : block.shared] += slopes[:, : block.shared]
        for matrix, arguments, start in block.products:
            gradients[:, arguments] += slopes[:, start : start + length] @ matrix[rows]
        for positions, start in block.lookups:
            for gradient, own in zip(gradients, slopes[:, start : start + length], strict=True):
                gradient += np.bincount(positions[rows], own, len(gradient))


class _Reader:
    """Cuts a row-wise graph at its data, products and lookups, and rebuilds it for one block."""

    def __init__(self, rows: RowWise, count: int) -> None:
        self.rows, self.count = rows, count
        self.length = math.ceil(count / math.ceil(count / _BLOCK_ROWS))
        self.order = [node for node in topological(rows.outputs) if node in rows.row_args]
        self.cuts = [node for node in self.order if self._is_cut(node)]
        inner = (node for node in self.order if node not in set(self.cuts))
        shared = dict.fromkeys(arg for node in inner for arg in self._shared_args(node))
        self.shared = sum(node.size for node in shared)
        self.arguments = list(shared | dict.fromkeys(node.args[-1] for node in self.cuts))
        ends = np.cumsum([node.size for node in self.arguments]).tolist()
        self.starts = dict(zip(self.arguments, [0, *ends], strict=False))

    def block(self) -> _Block | None:
        """None if the rows share something as large as they are, or are too wide."""
        cut = set(self.cuts)
        is_read = {arg for node in self.order if node not in cut for arg in node.args}
        constants = [node for node in self.order if node.op == "constant" and node in is_read]
        widths = sum(node.size // self.count for node in [*self.cuts, *constants])
        sizes = sum(node.size for node in self.arguments)
        if widths > _MOST_NUMBERS_IN_A_ROW or not 0 < sizes < self.count:
            return None
        x = symbol("x", (self.shared + sum(node.size // self.count for node in cut) * self.length,))
        new = {
            node: take(x, start + positions_of(node.shape))
            for node, start in self.starts.items()
            if start < self.shared
        }
        data = {}
        for node in constants:
            flat = symbol("data", (node.size // self.count * self.length,))
            data[flat], new[node] = (
                node.value.reshape(self.count, -1),
                self._by_columns(flat, 0, node),
            )
        parts: list[_Product | _Lookup] = []
        for node in self.cuts:
            start = self.shared + len(parts) * self.length
            new[node] = self._by_columns(x, start, node)
            parts += self._parts(node, start)
        own_rows = np.arange(self.length)
        for node in self.order:
            if node not in new and node.op != "constant":
                args = [new.get(arg, arg) for arg in node.args]
                new[node] = for_rows(node, args, own_rows, is_source=not self.rows.row_args[node])
        mask, terms = symbol("mask", (self.length,)), new[self.rows.outputs[0]]
        by_row = terms.reshape(self.length, -1).sum(1) if terms.ndim > 1 else terms
        total = as_node(np.sum(np.where(mask > 0, by_row, 0.0)))
        products = [part for part in parts if isinstance(part, _Product)]
        lookups = [part for part in parts if isinstance(part, _Lookup)]
        return _Block(total, x, self.shared, products, lookups, data, mask)

    def _is_cut(self, node: Node) -> bool:
        """Whether it is a product of known rows, or a lookup at positions that differ by row."""
        if node.op == "matmul":
            return node.args[0].op == "constant" and not any(node.value)
        is_lookup = node.op == "take" and not self.rows.row_args[node]
        return is_lookup and bool((node.value != node.value[0]).any())

    def _shared_args(self, node: Node) -> Iterator[Node]:
        for slot, arg in enumerate(node.args):
            if slot not in self.rows.row_args[node] and arg.op != "constant":
                yield arg

    def _parts(self, node: Node, start: int) -> Iterator[_Product | _Lookup]:
        """One for each column of the node."""
        width, first = node.size // self.count, self.starts[node.args[-1]]
        for column in range(width):
            own_start = start + column * self.length
            if node.op == "matmul":
                arguments = slice(first + column, first + node.args[1].size, width)
                yield _Product(node.args[0].value, arguments, own_start)
            else:
                yield _Lookup(first + node.value.reshape(self.count, -1)[:, column], own_start)

    def _by_columns(self, flat: Node, start: int, like: Node) -> Node:
        """A block of a node's rows, which `flat` holds column after column."""
        positions = start + positions_of((like.size // self.count, self.length)).T
        return take(flat, positions.reshape(self.length, *like.shape[1:]))
