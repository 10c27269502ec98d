"""The work on one vector of points: fill the table that rows read, and run the outermost groups."""

from enum import IntEnum
from functools import cache

from posteriori.codegen.ir import Value
from posteriori.codegen.routines import install
from posteriori.reductions.quadrature.loops.routine import Code


class PointSlot(IntEnum):
    """What the program finds in its table. Sizes of memory are in bytes."""

    TABLE = 0
    INPUT_SIZE = 1
    ARGUMENTS = 2  # how many
    PRODUCTS = 3  # how many, and then the three arrays of their sparse matrix
    PRODUCT_STARTS = 4
    PRODUCT_COLUMNS = 5
    PRODUCT_VALUES = 6
    MODES = 7  # of all levels, which are set to the first modes
    FIRST_MODES = 8
    MODES_SIZE = 9
    ROUTINE = 10  # of the outermost groups, with its slots and their number
    GROUP_SLOTS = 11
    GROUPS = 12
    ONES = 13  # the node of that routine, which is only a weight
    TOTAL = 14  # for its result, followed by the adjoints of the table
    ADJOINTS = 15
    ADJOINTS_SIZE = 16
    OUTPUT = 17  # what is handed back
    OUTPUT_SIZE = 18
    INPUT = 19  # where what is given goes: the table, or for draws the vector of keys before it


@cache
def point_program(with_gradient: bool) -> int:
    """The address of `double run(arguments, output, slots)`."""
    code = Code(("ptr",) * 3, slots=2)
    function = code.function
    arguments, output, _ = function.parameters

    def count(slot: PointSlot) -> Value:
        return code.slot(slot, "i64")

    function.copy(code.slot(PointSlot.INPUT), arguments, count(PointSlot.INPUT_SIZE))
    modes = code.slot(PointSlot.MODES), code.slot(PointSlot.FIRST_MODES)
    function.copy(*modes, count(PointSlot.MODES_SIZE))
    _multiply(code)
    if with_gradient:
        function.fill(code.slot(PointSlot.ADJOINTS), 0, count(PointSlot.ADJOINTS_SIZE))
    groups = code.slot(PointSlot.GROUP_SLOTS), code.integer(0), count(PointSlot.GROUPS)
    nodes = code.slot(PointSlot.ONES), code.integer(1), code.slot(PointSlot.TOTAL)
    code.block.call(code.slot(PointSlot.ROUTINE).name, *groups, *nodes)
    if with_gradient:
        _multiply_transposed(code)
    function.copy(output, code.slot(PointSlot.OUTPUT), count(PointSlot.OUTPUT_SIZE))
    return install(function.finish(function.literal(0.0)))


def _multiply(code: Code) -> None:
    table = code.slot(PointSlot.TABLE)
    with code.loop(code.slot(PointSlot.PRODUCTS, "i64")) as products:
        first, length = _row(code, products.counter)
        with code.loop(length) as entries:
            column, value = _entry(code, first + entries.counter)
            total = entries.carry(code.vector(0.0))
            entries.next[total] = total + value * code.read(table, column)
        place = code.slot(PointSlot.ARGUMENTS, "i64") + products.counter
        code.write(table, place, code.last(entries, total))


def _multiply_transposed(code: Code) -> None:
    adjoints = code.slot(PointSlot.ADJOINTS)
    with code.loop(code.slot(PointSlot.PRODUCTS, "i64")) as products:
        first, length = _row(code, products.counter)
        adjoint = code.read(adjoints, code.slot(PointSlot.ARGUMENTS, "i64") + products.counter)
        with code.loop(length) as entries:
            column, value = _entry(code, first + entries.counter)
            code.add(adjoints, column, value * adjoint)


def _row(code: Code, product: Value) -> tuple[Value, Value]:
    """Where the entries of a row of the matrix begin, and how many there are."""
    starts = code.slot(PointSlot.PRODUCT_STARTS)
    first = code.element(starts, product, "i64")
    return first, code.element(starts, product + 1, "i64") - first


def _entry(code: Code, index: Value) -> tuple[Value, Value]:
    column = code.element(code.slot(PointSlot.PRODUCT_COLUMNS), index, "i32")
    return column, code.element(code.slot(PointSlot.PRODUCT_VALUES), index)
