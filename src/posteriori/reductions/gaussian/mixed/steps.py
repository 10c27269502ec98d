"""The machine code of a `Program`'s steps. It holds no model, and so is stored on disk.

A cell is a vector with one point in each lane. A step is a row of a table: its routine's address,
a count, and the addresses of its cells' numbers and of its coefficients.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from pathlib import Path

from posteriori.codegen import vector_math
from posteriori.codegen.ir import Value
from posteriori.codegen.jit import stored_by_name
from posteriori.codegen.lanes import LANES, Code, advanced, uniforms_from
from posteriori.codegen.routines import as_python_function

# Targets of a matrix product whose sums are held in registers together
TARGETS_AT_ONCE = 4
_FIELDS = 4  # of a step


class Step(Code):
    """Writes `run(cells, step, inputs, outputs, length of their rows)`."""

    def __init__(self) -> None:
        super().__init__(("ptr", "ptr", "ptr", "ptr", "i64"), slots=1)
        self.cells, _, self.inputs, self.outputs, self.row_length = self.function.parameters
        self.count, self.numbers, self.coefficients = self.slot(1, "i64"), *map(self.slot, (2, 3))

    def number(self, position: Value | int) -> Value:
        """One of the step's numbers of cells or rows."""
        return self.element(self.numbers, position, "i32")

    @contextmanager
    def terms(self, width: int) -> Iterator[tuple[Value, list[Value]]]:
        """A loop over the step's terms, with the position and the `width` numbers of each."""
        with self.loop(self.count) as loop:
            yield loop.counter, [self.number(loop.counter * width + k) for k in range(width)]

    def __getitem__(self, cell: Value) -> Value:
        return self.read(self.cells, cell)

    def __setitem__(self, cell: Value, value: Value) -> None:
        self.write(self.cells, cell, value)


def read(step: Step) -> None:
    """Cell a becomes a row of the inputs."""
    with step.terms(2) as (_, (a, row)):
        step[a] = step.read(step.inputs.offset(row * step.row_length), 0)


def write(step: Step) -> None:
    """A row of the outputs becomes cell a."""
    with step.terms(2) as (_, (row, a)):
        step.write(step.outputs.offset(row * step.row_length), 0, step[a])


def multiply(step: Step) -> None:
    """a *= b."""
    with step.terms(2) as (_, (a, b)):
        step[a] *= step[b]


def add_products(step: Step) -> None:
    """a += b c."""
    with step.terms(3) as (_, (a, b, c)):
        step[a] += step[b] * step[c]


def subtract_products(step: Step) -> None:
    """a -= b c."""
    with step.terms(3) as (_, (a, b, c)):
        step[a] -= step[b] * step[c]


def add_multiples(step: Step) -> None:
    """a += coefficient b."""
    with step.terms(2) as (term, (a, b)):
        step[a] += step[b] * step.element(step.coefficients, term)


def inverse_root(step: Step) -> None:
    """a = 1 / √a."""
    with step.terms(1) as (_, (a,)):
        step[a] = inverse_root_of(step[a])


def inverse_root_of(x: Value) -> Value:
    """1 / √x."""
    return 1.0 / x.intrinsic("sqrt")


def logarithm(step: Step) -> None:
    """a = log b."""
    with step.terms(2) as (_, (a, b)):
        step[a] = vector_math.log(step[b])


def normal_pairs(step: Step) -> None:
    """Cells a and a + 1 become a pair of the stream that starts at a key's bits (Box-Muller)."""
    with step.terms(3) as (_, (a, key, pair)):
        (first, second), _ = uniforms_from(advanced(step[key].bits(), pair * 2), 2)
        radius = (vector_math.log(first) * -2.0).intrinsic("sqrt")
        for k, name in enumerate(("cos", "sin")):
            step[a + k] = radius * vector_math.PARTIAL[name][1](second * (2 * math.pi))


def add_matrix_product(step: Step) -> None:
    """targets += matrix @ sources. The numbers are the count of sources, those, and the targets."""
    sources = step.number(0)
    with step.loop(step.count) as tile:
        first = tile.counter * TARGETS_AT_ONCE
        of_tile = step.coefficients.offset(first * sources)
        with step.loop(sources) as loop:
            source = step[step.number(loop.counter + 1)]
            column = of_tile.offset(loop.counter * TARGETS_AT_ONCE)
            totals = [loop.carry(step.vector(0.0)) for _ in range(TARGETS_AT_ONCE)]
            for k, total in enumerate(totals):
                loop.next[total] = total + source * step.element(column, k)
        for k, total in enumerate(totals):
            step[step.number(sources + first + (1 + k))] += step.last(loop, total)


def factor_triangle(step: Step) -> None:
    """The first columns of a dense Cholesky factor, two at a time, with 1 / L on the diagonal.

    The numbers are the count of pairs of rows, and where each row starts. The first pair is zeros
    and the last is not factored, so that no loop is empty.
    """
    pairs = step.number(0)
    with step.loop(step.count) as outer:
        column = (outer.counter + 1) * 2
        pivots = [step.number(column + 1 + k) for k in range(2)]
        corner = _reduced_tile(step, pivots, pivots, column)
        first = inverse_root_of(corner[0, 0])
        link = corner[1, 0] * first
        second = inverse_root_of(corner[1, 1] - link * link)
        step[pivots[0] + column] = first
        step[pivots[1] + column], step[pivots[1] + column + 1] = link, second
        with step.loop(pairs - outer.counter - 2) as inner:
            rows = [step.number(column + inner.counter * 2 + (3 + k)) for k in range(2)]
            tile = _reduced_tile(step, rows, pivots, column)
            for i, row in enumerate(rows):
                step[row + column] = left = tile[i, 0] * first
                step[row + column + 1] = (tile[i, 1] - left * link) * second


def _reduced_tile(
    step: Step, rows: list[Value], pivots: list[Value], column: Value
) -> dict[tuple[int, int], Value]:
    """Two rows' entries in the pivots' columns, less their products over the earlier columns."""
    entries = {(i, j): step[rows[i] + column + j] for i, j in product(range(2), repeat=2)}
    starts = {row: step.cells.offset(row * LANES) for row in (*rows, *pivots)}
    with step.loop(column) as loop:
        found = {row: step.read(start, loop.counter) for row, start in starts.items()}
        totals = {place: loop.carry(entry) for place, entry in entries.items()}
        for (i, j), total in totals.items():
            loop.next[total] = total - found[rows[i]] * found[pivots[j]]
    return {place: step.last(loop, total) for place, total in totals.items()}


@cache
def address_of(routine: Callable[..., None], *options: int) -> int:
    """Where the machine code of `routine(step, *options)` lies."""

    def write() -> str:
        step = Step()
        routine(step, *options)
        return step.function.finish()

    return stored_by_name(f"{routine.__qualname__} {options}", write, Path(__file__).parent)


@cache
def run_steps() -> Callable[..., None]:
    """run(steps, their count, cells, their count, inputs, outputs, row length, vectors)."""
    kinds = ("ptr", "i64", "ptr", "i64", "ptr", "ptr", "i64", "i64")
    code = Code(kinds, slots=0)
    steps, step_count, cells, cell_count, *tables, length, vectors = code.function.parameters
    with code.loop(vectors) as points:
        with code.loop(cell_count) as loop:
            code.write(cells, loop.counter, code.vector(0.0))
        code.write(cells, 0, code.vector(1.0))
        columns = [table.offset(points.counter * LANES) for table in tables]
        with code.loop(step_count) as loop:
            step = steps.offset(loop.counter * _FIELDS, "i64")
            loop.block.call(step.load("ptr").name, cells, step, *columns, length)
    return as_python_function(code.function, kinds)
