"""The machine code that a tape calls: for each operation its value, and each argument's adjoint.

It is written from the table of primitives, is the same for every model, and is kept on disk.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from posteriori.codegen.instructions import as_number, instructions, written
from posteriori.codegen.ir import Function, Loop, Value, module_of, select
from posteriori.codegen.jit import install, stored_by_name
from posteriori.codegen.tape.format import BY_TABLE, COUNT, FIELDS, LANES, MOST_ARGUMENTS, RESULT
from posteriori.graph import symbol
from posteriori.graph.primitives import PRIMITIVES

VALUE = -1  # in place of an argument's position: the routine that computes the result

# These call no other routine, and are loaded together. Each of the others is loaded if it is used.
_COMMON = (
    *BY_TABLE,
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt", "floor", "detach"),
    *("less", "less_equal", "equal", "not_equal", "where"),
    *("exp", "expm1", "log", "log1p", "softplus", "expit", "logaddexp", "tanh"),
)
_DRIVER_PARAMETERS = 12


def has_adjoint(name: str, position: int) -> bool:
    """Whether a gradient flows to the argument at this position."""
    if name in BY_TABLE:
        return position < BY_TABLE[name]
    rules = PRIMITIVES[name].rules
    return position < len(rules) and rules[position] is not None


@cache
def routine(name: str, position: int) -> int:
    """The address of `void run(call, cells, adjoints, tables)`, for `VALUE` or for an adjoint."""
    if name in _COMMON:
        return _common()[name, position]
    return install(_routine(name, position).finish())


@cache
def driver(with_gradient: bool) -> Callable[..., None]:
    """The loop over blocks of points, with the parameters of `_driver`. It releases the GIL."""
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * _DRIVER_PARAMETERS)
    return signature(_common()["driver", with_gradient])


@cache
def _common() -> dict[tuple[str, int], int]:
    writers = {("driver", int(both)): partial(_driver, both) for both in (False, True)}
    for name in _COMMON:
        positions = [VALUE, *filter(partial(has_adjoint, name), range(MOST_ARGUMENTS))]
        writers |= {(name, position): partial(_routine, name, position) for position in positions}
    address = stored_by_name("tape", lambda: module_of([write() for write in writers.values()]))
    addresses = np.empty(len(writers), np.int64)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)(addresses.ctypes.data)
    return dict(zip(writers, addresses.tolist(), strict=True))


def _routine(name: str, position: int) -> Function:
    function = Function([("ptr", 1)] * 4)
    call, cells, adjoints, tables = function.parameters
    arity = BY_TABLE.get(name) or len(PRIMITIVES[name].rules)

    def field(number: int) -> Value:
        return call.offset(function.literal(number, "i64"), "i64").load("i64")

    with function.loop(field(COUNT)) as loop:
        places = []  # of the result and then of each argument, in floats
        for first in range(RESULT, RESULT + 2 * arity + 1, 2):
            if name in BY_TABLE:
                index = tables.offset(field(first + 1) + loop.counter, "i64").load("i64")
            else:
                index = loop.counter if first == RESULT else _recycled(loop, field(first + 1))
            places.append((field(first) + index) * LANES)
        result, *args = (cells.offset(place).load(width=LANES) for place in places)
        if position == VALUE:
            loop.block.store(_value(name, result, args), cells.offset(places[0]))
        else:
            adjoint = adjoints.offset(places[0]).load(width=LANES)
            # A branch that `where` did not take has an adjoint of 0, and may hold NaN.
            term = select(adjoint.equals(0.0), 0.0, _adjoint(name, position, adjoint, result, args))
            target = adjoints.offset(places[1 + position])
            loop.block.store(target.load(width=LANES, changing=True) + term, target)
    return function


def _recycled(loop: Loop, length: Value) -> Value:
    """The loop's counter modulo the length."""
    index = loop.carry(loop.block.function.literal(0, "i64"))
    loop.next[index] = select((index + 1).equals(length), 0, index + 1)
    return index


def _value(name: str, before: Value, args: list[Value]) -> Value:
    if name == "copy_at":
        return args[0]
    if name == "add_at":
        return before + args[0]
    if name == "add_products":
        return before + args[0] * args[1]
    if name == "subtract_products":
        return before - args[0] * args[1]
    return as_number(instructions(name, args, inline=True))


def _adjoint(name: str, position: int, adjoint: Value, result: Value, args: list[Value]) -> Value:
    if name in ("copy_at", "add_at"):
        return adjoint
    if name == "add_products":
        return adjoint * args[1 - position]
    if name == "subtract_products":
        return -(adjoint * args[1 - position])
    if name == "where":
        is_taken = args[0].differs(0.0) if position == 1 else args[0].equals(0.0)
        return select(is_taken, adjoint, 0.0)
    rule = PRIMITIVES[name].rules[position]
    assert rule is not None
    known = {symbol("operand"): value for value in (adjoint, result, *args)}
    return written([rule(*known)], known, inline=True)[0]


def _driver(with_gradient: bool) -> Function:
    """For each block of points: read them, run the calls, and write the results.

    With a gradient, it goes on to read the adjoints of the results, run the calls that follow, and
    write those of the points.
    """
    function = Function([("ptr", 1)] * 8 + [("i64", 1)] * 4)
    calls, cells, adjoints, tables, points, results, seeds, gradients = function.parameters[:8]
    rows, size, width, first_result = function.parameters[8:]

    def run(block: Loop, first: Value) -> Value:
        """Run the calls from this row of the tape up to one without a routine, and skip that."""
        with function.loop(function.literal(2**62, "i64"), within=block) as turn:
            call = calls.offset((first + turn.counter) * FIELDS, "i64")
            turn.block.call(call.load("ptr").name, call, cells, adjoints, tables)
            following = call.offset(function.literal(FIELDS, "i64"), "i64")
            turn.ends_when = following.load("i64").equals(0)
            after = first + turn.counter + 2
        return function.outside(after, block)

    def transfer(block: Loop, table: Value, columns: Value, memory: Value, inwards: bool) -> None:
        """Between the block's rows of a table and cells. Lanes beyond the end repeat the last."""
        with function.loop(columns, within=block) as column:
            for lane in range(LANES):
                row = select(block.counter + lane < rows, block.counter + lane, rows - 1)
                entry = table.offset(row * columns + column.counter)
                cell = memory.offset(column.counter * LANES + lane)
                source, target = (entry, cell) if inwards else (cell, entry)
                column.block.store(source.load(changing=True), target)

    with function.loop(rows, LANES) as block:
        transfer(block, points, size, cells, inwards=True)
        backward = run(block, function.literal(0, "i64"))
        transfer(block, results, width, cells.offset(first_result * LANES), inwards=False)
        if with_gradient:
            transfer(block, seeds, width, adjoints.offset(first_result * LANES), inwards=True)
            run(block, backward)
            transfer(block, gradients, size, adjoints, inwards=False)
    return function
