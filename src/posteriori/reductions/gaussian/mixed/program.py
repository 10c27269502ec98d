"""`Program`: arithmetic that is written down once as lists of terms, and done for many points.

An array of `Cells` stands for an array of numbers that differ from point to point. It is indexed
and broadcast like any other, so equal cells may appear in it more than once. The terms of a call
are done in order, with the last axis running fastest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.lanes import LANES
from posteriori.reductions.gaussian.mixed import small_matrices, steps

Cells: TypeAlias = IntArray
ONE: Cells = np.zeros((), int)

# About the instructions that a term takes for one point, where it is not the usual
_USUAL_COST = 0.6
_COST_OF_A_ROOT = 3.0
_COSTS: dict[object, float] = {
    steps.inverse_root: _COST_OF_A_ROOT,
    steps.logarithm: 5.0,
    steps.normal_pairs: 10.0,
}
_COST_IN_REGISTERS = 0.18  # of a term of a dense product or factor
_COST_OF_A_STEP = 3.0
_COST_OF_A_CELL = 0.2
# Machine code returns to Python this often, in instructions, so that Ctrl-C is seen.
_INSTRUCTIONS_PER_CALL = 200_000_000
_NO_COEFFICIENTS = np.zeros(1)


class Program:
    """Steps from rows of inputs to rows of outputs. `cost` is about the instructions of a point."""

    def __init__(self) -> None:
        self.cell_count, self.cost = 1, 1.0
        self._rows: list[tuple[int, int, int, int]] = []
        self._arrays: list[np.ndarray] = []  # whose addresses those rows hold
        self._table = np.empty((0, 0), np.int64)

    def zeros(self, *shape: int) -> Cells:
        """New cells, which start at 0."""
        first, size = self.cell_count, math.prod(shape)
        self.cell_count += size
        self.cost += _COST_OF_A_CELL * size
        return np.arange(first, first + size).reshape(shape)

    def read(self, rows: IntArray) -> Cells:
        """Those rows of the inputs."""
        cells = self.zeros(*rows.shape)
        self._add_terms(steps.read, cells, rows)
        return cells

    def write(self, rows: IntArray, cells: Cells) -> None:
        """Set those rows of the outputs."""
        self._add_terms(steps.write, rows, cells)

    def multiply(self, a: Cells, b: Cells) -> None:
        """a *= b."""
        self._add_terms(steps.multiply, a, b)

    def add_products(self, a: Cells, b: Cells, c: Cells) -> None:
        """a += b c."""
        self._add_terms(steps.add_products, a, b, c)

    def subtract_products(self, a: Cells, b: Cells, c: Cells) -> None:
        """a -= b c."""
        self._add_terms(steps.subtract_products, a, b, c)

    def product(self, a: Cells, b: Cells) -> Cells:
        """a b, in new cells."""
        found = self.zeros(*np.broadcast(a, b).shape)
        self.add_products(found, a, b)
        return found

    def invert_root(self, a: Cells) -> None:
        """a = 1 / √a."""
        self._add_terms(steps.inverse_root, a)

    def log(self, a: Cells) -> Cells:
        """log a, in new cells."""
        found = self.zeros(*a.shape)
        self._add_terms(steps.logarithm, found, a)
        return found

    def add(self, a: Cells, coefficients: ArrayLike, b: Cells = ONE) -> None:
        """a += coefficients b. Terms whose coefficient is 0 cost nothing."""
        factors: FloatArray = np.empty(np.broadcast(a, coefficients, b).shape)
        factors[...] = coefficients
        terms, factors = _terms(factors.shape, a, b), factors.ravel()
        if np.count_nonzero(factors) < len(factors):
            used = factors.nonzero()[0]
            terms, factors = terms.take(used, axis=0), factors.take(used)
        self._add_step(steps.address_of(steps.add_multiples), len(terms), terms, factors)
        self.cost += _USUAL_COST * len(terms)

    def add_matrix_product(self, targets: Cells, matrix: FloatArray, sources: Cells) -> None:
        """targets += sources @ matrix, for two vectors."""
        if _USUAL_COST * np.count_nonzero(matrix) <= _COST_IN_REGISTERS * matrix.size:
            rows, columns = matrix.nonzero()
            return self.add(targets[columns], matrix[rows, columns], sources[rows])
        padding = -len(targets) % steps.TARGETS_AT_ONCE
        padded = np.hstack([matrix, np.zeros((len(sources), padding))])
        tiles = padded.reshape(len(sources), -1, steps.TARGETS_AT_ONCE).swapaxes(0, 1).copy()
        numbers = np.concatenate([[len(sources)], sources, targets, self.zeros(padding)])
        self._add_step(
            steps.address_of(steps.add_matrix_product), len(tiles), numbers.astype(np.int32), tiles
        )
        self.cost += _COST_IN_REGISTERS * matrix.size

    def normals(self, key: Cells, positions: IntArray) -> Cells:
        """The standard normal values at these positions of the stream that a key starts."""
        pairs, pair = np.unique(positions // 2, return_inverse=True)
        cells = self.zeros(len(pairs), 2)
        self._add_terms(steps.normal_pairs, cells[:, 0], key, pairs)
        return cells[pair.reshape(positions.shape), positions % 2]

    def inverses(self, rows: FloatArray, roots: Cells, ridge: float) -> tuple[Cells, Cells]:
        """The lower triangles of K⁻¹, and 1 / √|K|, for each K = R Λ Λ'R' + ridge I.

        The `rows` R are upper triangles, and the `roots` Λ lower ones.
        """
        size = math.comb(rows.shape[-1] + 1, 2) + 1
        found = self._of_small_matrices(small_matrices.inverse, size, rows, roots, ridge)
        return found[:, :-1], found[:, -1]

    def posterior_roots(self, rows: FloatArray, roots: Cells) -> Cells:
        """Matrices T with T T' = (R'R + (Λ Λ')⁻¹)⁻¹, for such triangles."""
        size = rows[0].size
        found = self._of_small_matrices(small_matrices.posterior_root, size, rows, roots, 1.0)
        return found.reshape(rows.shape)

    def _of_small_matrices(
        self, routine: Callable[..., None], size: int, rows: FloatArray, roots: Cells, ridge: float
    ) -> Cells:
        count, order, _ = rows.shape
        found, numbers = self.zeros(count, size), np.empty((count, order**2 + 1), np.int32)
        numbers[:, 0], numbers[:, 1:] = found[:, 0], roots.reshape(-1, order**2)
        coefficients = np.full(numbers.shape, ridge)
        coefficients[:, :-1] = rows.reshape(count, -1)
        self._add_step(steps.address_of(routine, order), count, numbers, coefficients)
        self.cost += count * (_COST_OF_A_ROOT * order + 2 * _COST_IN_REGISTERS * order**3)
        return found

    def eliminate(self, matrices: Cells, count: int) -> None:
        """Turn the first columns into those of a Cholesky factor L, with 1 / L on the diagonal.

        The other columns become the Schur complement. Only the lower triangles are used.
        """
        for j in range(count):
            pivots, column = matrices[..., j, j], matrices[..., j + 1 :, j]
            self.invert_root(pivots)
            self.multiply(column, pivots[..., None])
            rest = matrices[..., j + 1 :, j + 1 :]
            i, k = lower_triangle(*rest.shape[-2:])
            self.subtract_products(rest[..., i, k], column[..., i], column[..., k])

    def substitute_back(self, columns: Cells, x: Cells) -> None:
        """Solve L'x = b, where `columns` of L came from an elimination and are used up.

        The first elements of x hold b, one for each column. The later ones are known.
        """
        count = columns.shape[-1]
        pivots = columns[..., range(count), range(count)]
        i, j = (positions[::-1] for positions in lower_triangle(columns.shape[-2] - 1, count))
        below = columns[..., i + 1, j]
        self.multiply(below, pivots[..., j])
        self.multiply(x[..., :count], pivots)
        self.subtract_products(x[..., j], below, x[..., i + 1])

    def _add_terms(self, routine: Callable[[steps.Step], None], *numbers: IntArray) -> None:
        terms = _terms(np.broadcast(*numbers).shape, *numbers)
        self._add_step(steps.address_of(routine), len(terms), terms)
        self.cost += _COSTS.get(routine, _USUAL_COST) * len(terms)

    def _add_step(
        self,
        address: int,
        count: int,
        numbers: IntArray,
        coefficients: FloatArray = _NO_COEFFICIENTS,
    ) -> None:
        if count:
            self._arrays += [numbers, coefficients]
            addresses = numbers.ctypes.data, coefficients.ctypes.data
            self._rows.append((address, count, *addresses))
            self.cost += _COST_OF_A_STEP

    def run(self, inputs: FloatArray, outputs: FloatArray, points: slice = slice(None)) -> None:
        """Fill some columns of the outputs. Both tables come from `table_for`, and may be one.

        Any thread may call it. The points must start at a multiple of `LANES`.
        """
        length = inputs.shape[1]
        assert inputs.flags.c_contiguous and outputs.flags.c_contiguous
        assert outputs.shape[1] == length and not length % LANES
        if len(self._table) != len(self._rows):
            self._table = np.array(self._rows, np.int64)
        table, cells = self._table, _aligned(self.cell_count * LANES)
        first, stop, _ = points.indices(length)
        step = LANES * math.ceil(_INSTRUCTIONS_PER_CALL / (LANES * self.cost))
        for start in range(first, stop, step):
            memory = table.ctypes.data, len(table), cells.ctypes.data, self.cell_count
            columns = (x.ctypes.data + start * x.itemsize for x in (inputs, outputs))
            vectors = math.ceil(min(step, stop - start) / LANES)
            steps.run_steps()(*memory, *columns, length, vectors)


class DenseTriangle:
    """The `cells` of a lower triangle that lie row by row, so that it is factored in registers.

    `factor` makes the first `count` columns what `Program.eliminate` does, and leaves the others.
    There must be some others.
    """

    def __init__(self, program: Program, order: int, count: int) -> None:
        self._program, self._count = program, count
        # The routine needs a leading pair of rows, and pairs up to `count` and after it.
        self._leading = 2 + count % 2
        rows = self._leading + order + (order - count) % 2
        lengths = np.arange(1, rows + 1)
        self._starts = program.zeros(lengths.sum())[np.cumsum(lengths) - lengths]
        own = self._leading + np.arange(order)
        self.cells: Cells = self._starts[np.maximum(own, own[:, None])]
        self.cells += np.minimum(own, own[:, None])

    def factor(self) -> None:
        """Add the step to the program."""
        program, count, rows = self._program, self._count, len(self._starts)
        if count % 2:
            program.add(self._starts[2] + 2, 1.0)
        numbers = np.concatenate([[rows // 2], self._starts]).astype(np.int32)
        program._add_step(steps.address_of(steps.factor_triangle), (count + 1) // 2, numbers)
        program.cost += _COST_IN_REGISTERS * count**2 * (rows / 2 - count / 3)
        program.cost += _COST_OF_A_ROOT * count


def table_for(rows: int, points: int) -> FloatArray:
    """Room for inputs or outputs, with a column for each point and some to fill the last vector."""
    length = points + -points % LANES
    table = _aligned(rows * length).reshape(rows, length)
    table[:, points:] = 1.0
    return table


def _aligned(size: int) -> FloatArray:
    """A vector in which no cell straddles two cache lines."""
    room = np.empty(size + LANES)
    first = -(room.ctypes.data // room.itemsize) % LANES
    return room[first : first + size]


def _terms(shape: tuple[int, ...], *numbers: IntArray) -> IntArray:
    terms = np.empty((*shape, len(numbers)), np.int32)
    for k, own in enumerate(numbers):
        terms[..., k] = own
    return terms.reshape(-1, len(numbers))


def lower_triangle(rows: int, columns: int) -> tuple[IntArray, IntArray]:
    """The rows and columns of the entries on and below the diagonal, row by row."""
    found = (np.arange(rows)[:, None] >= np.arange(columns)).nonzero()
    return found[0], found[1]
