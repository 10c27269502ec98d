"""`RowBlocks`: the sum over all blocks, as an external function."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from copy import copy
from functools import lru_cache, partial
from uuid import UUID, uuid4

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.kernel import Kernel, Program
from posteriori.graph import Node, lower
from posteriori.graph.external import ExternalFunction, external
from posteriori.graph.traverse import structure_of
from posteriori.inference.density.row_blocks.evaluation import POINTS_AT_A_TIME, Evaluator
from posteriori.inference.density.row_blocks.reading import Block, Reader
from posteriori.methods.threads import Workers
from posteriori.reductions.analysis.rowwise import row_wise

_FEWEST_ROWS_FOR_TWO_PROGRAMS = 50_000  # with fewer, needless gradients cost less than compiling
_JOBS = 8  # fixed, so that sums round alike on any number of threads
_MULTIPLICATIONS_PER_INSTRUCTION = 4  # in a matrix product
_INSTRUCTIONS_PER_NUMBER_READ = 3
# A rough version has this many rows, and so many more for each argument.
_ROUGH_ROWS = 4000
_ROUGH_ROWS_PER_ARGUMENT = 100
_LEAST_SAVING = 6  # times fewer rows, for a rough version to be worth making
_ROWS_FOR_A_STEP = 500  # measure the size of a product's step
_STEP_IF_UNMOVED = 1e-4  # where those rows are all 0, or no move reaches an argument
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # its multiples keep out of step with any period


class Programs:
    """The machine code of blocks by their structure, for the parts of one table to share."""

    def __init__(self, name: UUID | None = None) -> None:
        self._name = name or uuid4()
        self._known: dict[Hashable, Program] = {}

    def __reduce__(self) -> tuple[Callable[[UUID], Programs], tuple[UUID]]:
        return _in_this_process, (self._name,)

    def of(self, block: Block, with_gradients: bool) -> Program:
        """The block's sum and, if asked for, its gradient."""
        total, x, inputs = block.total, block.x, [block.mask, *block.data]
        key = with_gradients, structure_of(total, [x, *inputs])
        if key not in self._known and with_gradients:
            self._known[key] = Kernel(total, x, inputs=inputs)
        elif key not in self._known:
            self._known[key] = Program(lower([total])[0], None, x, inputs=inputs)
        return self._known[key]


@lru_cache(1)
def _in_this_process(name: UUID) -> Programs:
    """A worker compiles its own, and keeps those of the latest fit for that fit's next task."""
    return Programs(name)


def in_row_blocks(terms: Node, programs: Programs | None = None) -> Node | None:
    """The sum of the terms as an external node; None unless they are computed row by row."""
    if not terms.shape or (rows := row_wise([terms], len(terms))) is None:
        return None
    reader = Reader(rows, len(terms))
    if (block := reader.block()) is None:
        return None
    size = sum(argument.size for argument in reader.arguments)
    return external(RowBlocks(block, len(terms), size, programs or Programs()), reader.arguments)


class RowBlocks(ExternalFunction):
    """The sum over `rows` rows, as a function of `size` arguments."""

    has_gradient = True
    values_per_gradient = 2

    def __init__(
        self, block: Block, rows: int, size: int, programs: Programs, multiple: float = 1.0
    ) -> None:
        self._block, self._rows, self._size = block, rows, size
        self._programs, self._multiple = programs, multiple
        self._threads: int | None = 1
        # By whether they find gradients
        self._compiled = {True: programs.of(block, True)}
        self._idle: dict[bool, list[Evaluator]] = {True: [], False: []}
        self._columns = sum(product.matrix.shape[1] for product in block.products)
        self._kernel_cost = self._compiled[True].cost / block.mask.size  # for one row
        per_row = self._kernel_cost / self.values_per_gradient + 2 * len(block.lookups)
        self.cost = int(rows * (per_row + self._columns / _MULTIPLICATIONS_PER_INSTRUCTION))
        self.overhead = _INSTRUCTIONS_PER_NUMBER_READ * rows * (self._columns + len(block.data))

    def values(self, points: FloatArray) -> FloatArray:
        return self._at_points(points, with_gradients=False)[:, 0]

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        sums = self._at_points(points, with_gradients=True)
        return sums[:, 0], sums[:, 1:]

    def for_curvature(self) -> ExternalFunction:
        block = self._block
        kernel_runs = 1 + block.shared + len(block.products)
        if block.lookups or kernel_runs > min(1 + self._size, POINTS_AT_A_TIME):
            return self
        products = self._columns**2 / _MULTIPLICATIONS_PER_INSTRUCTION
        cost = int(self._rows * (kernel_runs * self._kernel_cost + products))

        def expansion(point: FloatArray, moves: FloatArray) -> FloatArray:
            add = partial(Evaluator.add_expansion, point=point, steps=self._steps_like(moves))
            return self._summed(add, (1 + self._size, 1 + self._size), True, cost)

        return _Expanded(self, expansion, cost // self._size)

    def on_threads(self, threads: int | None) -> RowBlocks:
        shared = copy(self)
        shared._threads = threads
        return shared

    def rough(self) -> RowBlocks | None:
        block, length = self._block, self._block.mask.size
        count = length * math.ceil((_ROUGH_ROWS + _ROUGH_ROWS_PER_ARGUMENT * self._size) / length)
        if _LEAST_SAVING * count > self._rows:
            return None
        jitter = np.arange(count) * _GOLDEN_RATIO % 1
        chosen = ((np.arange(count) + jitter) * (self._rows / count)).astype(np.intp)
        sample = block._replace(
            products=[found._replace(matrix=found.matrix[chosen]) for found in block.products],
            lookups=[found._replace(positions=found.positions[chosen]) for found in block.lookups],
            data={node: column[chosen] for node, column in block.data.items()},
        )
        multiple = self._multiple * self._rows / count
        return RowBlocks(sample, count, self._size, self._programs, multiple)

    def _steps_like(self, moves: FloatArray) -> FloatArray:
        """For each shared argument and product, about how far all the moves together take it."""
        block = self._block
        steps = list(np.linalg.norm(moves[:, : block.shared], axis=0))
        for matrix, arguments, _ in block.products:
            changes = matrix[:: max(self._rows // _ROWS_FOR_A_STEP, 1)] @ moves[:, arguments].sum(0)
            steps.append(np.sqrt(np.mean(changes**2)))
        return np.where(steps, steps, _STEP_IF_UNMOVED)

    def _at_points(self, points: FloatArray, with_gradients: bool) -> FloatArray:
        """For each point the sum and, `with_gradients`, its gradient after it."""
        add = partial(Evaluator.add_points, points=points)
        shape = len(points), 1 + with_gradients * self._size
        with_gradients |= self._rows < _FEWEST_ROWS_FOR_TWO_PROGRAMS
        return self._summed(add, shape, with_gradients, self.cost * len(points))

    def _summed(
        self,
        add: Callable[[Evaluator, int, FloatArray], None],
        shape: tuple[int, int],
        with_gradients: bool,
        cost: int,
    ) -> FloatArray:
        """The total of what `add` does to an array of this shape for each block."""
        block, rows = self._block, self._rows
        if with_gradients not in self._compiled:
            self._compiled[with_gradients] = self._programs.of(block, with_gradients)
        program, idle = self._compiled[with_gradients], self._idle[with_gradients]
        numbers = np.arange(math.ceil(rows / block.mask.size))
        shares = np.array_split(numbers, min(_JOBS, len(numbers)))
        sums = np.zeros((len(shares), *shape))

        def job(share: IntArray, own_sums: FloatArray) -> None:
            try:
                evaluator = idle.pop()
            except IndexError:
                evaluator = Evaluator(block, program, rows)
            with np.errstate(all="ignore"):
                for number in share:
                    add(evaluator, number, own_sums)
            idle.append(evaluator)

        jobs = [partial(job, *own) for own in zip(shares, sums, strict=True)]
        is_parallel = self._threads != 1 and len(jobs) > 1
        with Workers(self._threads) as workers:
            workers.run(jobs, cost + self.overhead if is_parallel else 0)
        return self._multiple * sums.sum(0)


class _Expanded(ExternalFunction):
    """A function's second-order expansion about the first of the points that it is asked for."""

    has_gradient = True
    values_per_gradient = 1

    def __init__(
        self,
        exact: ExternalFunction,
        expansion: Callable[[FloatArray, FloatArray], FloatArray],
        cost: int,
    ) -> None:
        self._exact, self._expansion, self.cost = exact, expansion, cost

    def values(self, points: FloatArray) -> FloatArray:
        return self.values_and_gradients(points)[0]

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        if not np.isfinite(points).all():  # as an open end of a range is
            return self._exact.values_and_gradients(points)
        moves = points - points[0]
        sums = self._expansion(points[0], moves)
        value, gradient, hessian = sums[0, 0], sums[0, 1:], sums[1:, 1:]
        changes = np.zeros(points.shape)
        changes[1:] = moves[1:] @ hessian  # the first point stands even if the Hessian is undefined
        return value + np.vecdot(moves, gradient + changes / 2), gradient + changes
