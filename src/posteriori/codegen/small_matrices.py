"""Cholesky factors, triangular solves and products of small matrices in row order.

At these sizes BLAS spends most of its time on locks and packing. Here a whole row is held in
registers while multiples of other rows are added to it.
"""

from collections.abc import Callable
from functools import cache

from posteriori.codegen.ir import Function, Loop, Value, at_address, lane_numbers, select
from posteriori.codegen.jit import install

MOST_VECTORS = 8  # in a row
MOST_ROWS = 64

# For each turn of a sum, a multiplier and the address of a row
Term = Callable[[Value], tuple[Value, Value]]


@cache
def cholesky_routine(width: int, vectors: int) -> str:
    """run(matrix, order, scratch), for a matrix that is zero above its diagonal.

    The scratch holds L', whose rows are the ones to subtract. The last pivot is NaN if any failed.
    """
    function = Function([("ptr", 1), ("i64", 1), ("ptr", 1)])
    factor, order, upper = function.parameters
    with function.loop(order) as outer:
        i = outer.counter
        row = upper.offset(i * order)
        with function.loop(order, within=outer) as loop:
            entry = factor.offset(loop.counter * order + i).load(changing=True)
            loop.block.store(entry, row.offset(loop.counter))

        def term(k: Value) -> tuple[Value, Value]:
            return factor.offset(i * order + k).load(), upper.offset(k * order)

        _store(row, _remainder(outer, term, width, vectors), order)
        scale = 1.0 / row.offset(i).load(changing=True).intrinsic("sqrt")
        with function.loop(order - i, within=outer) as loop:
            j = i + loop.counter
            entry = row.offset(j).load(changing=True) * scale
            loop.block.store(entry, row.offset(j))
            loop.block.store(entry, factor.offset(j * order + i))
    return at_address(install(function.finish()))


@cache
def solve_routine(width: int, vectors: int, transposed: bool) -> str:
    """run(factor, order, table, columns): the table becomes L⁻¹ or L'⁻¹ times itself."""
    function = Function([("ptr", 1), ("i64", 1), ("ptr", 1), ("i64", 1)])
    factor, order, table, columns = function.parameters
    with function.loop(order) as outer:
        i = order - 1 - outer.counter if transposed else outer.counter

        def term(turn: Value) -> tuple[Value, Value]:
            k = order - 1 - turn if transposed else turn
            place = k * order + i if transposed else i * order + k
            return factor.offset(place).load(), table.offset(k * columns)

        scale = 1.0 / factor.offset(i * order + i).load()
        rest = _remainder(outer, term, width, vectors)
        _store(table.offset(i * columns), [entry * scale for entry in rest], columns)
    return at_address(install(function.finish()))


@cache
def product_routine(width: int, vectors: int) -> str:
    """run(a, b, result, rows, inner, columns, a's strides along the first two)."""
    function = Function([("ptr", 1)] * 3 + [("i64", 1)] * 5)
    a, b, result, rows, inner, columns, down, across = function.parameters
    with function.loop(rows) as outer:

        def term(k: Value) -> tuple[Value, Value]:
            return a.offset(outer.counter * down + k * across).load(), b.offset(k * columns)

        row = _combination(outer, inner, term, width, vectors)
        _store(result.offset(outer.counter * columns), row, columns)
    return at_address(install(function.finish()))


def _remainder(outer: Loop, term: Term, width: int, vectors: int) -> list[Value]:
    """The row of this turn, less the multiples of the earlier ones."""

    def signed(turn: Value) -> tuple[Value, Value]:
        multiplier, row = term(turn)
        return select(turn.equals(outer.counter), 1.0, -multiplier), row

    return _combination(outer, outer.counter + 1, signed, width, vectors)


def _combination(outer: Loop, count: Value, term: Term, width: int, vectors: int) -> list[Value]:
    function, totals = outer.block.function, []
    with function.loop(count, within=outer) as loop:
        multiplier, row = term(loop.counter)
        for part in _parts(row, width, vectors):
            total = loop.carry(function.literal(0.0, "double", width))
            loop.next[total] = total + multiplier * part.load("double", width)
            totals.append(function.outside(loop.next[total], outer))
    return totals


def _parts(row: Value, width: int, vectors: int) -> list[Value]:
    return [row.offset(row.block.function.literal(k * width, "i64")) for k in range(vectors)]


def _store(row: Value, values: list[Value], length: Value) -> None:
    """The last vector reaches into the next row, and leaves that as it is."""
    width = values[0].width
    parts = _parts(row, width, len(values))
    inside = lane_numbers(row.block.function, width) < length - (len(values) - 1) * width
    last = select(inside, values[-1], parts[-1].load("double", width, changing=True))
    for value, part in zip([*values[:-1], last], parts, strict=True):
        row.block.store(value, part)
