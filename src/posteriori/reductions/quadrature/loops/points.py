"""The work on one vector of points: fill the table that rows read, and run the outermost groups."""

from enum import IntEnum
from functools import partial

from posteriori.codegen.ir import Value
from posteriori.codegen.lanes import Code
from posteriori.reductions.quadrature.loops.stored import stored


class PointSlot(IntEnum):
    """What the program finds in its table. Sizes of memory are in bytes."""

    TABLE = 0
    INPUT_SIZE = 1
    ARGUMENTS = 2  # how many
    BATCHES = 3  # as in a `Layout`
    PRODUCT_STARTS = 4  # the three arrays of their sparse matrix
    PRODUCT_COLUMNS = 5
    PRODUCT_VALUES = 6
    MODES = 7  # of all levels, which are set to the first modes
    FIRST_MODES = 8
    MODES_SIZE = 9
    ROUTINE = 10  # of the outermost groups, with its slots
    GROUP_SLOTS = 11
    BATCH_COUNT = 12
    ONES = 13  # the node of that routine, which is only a weight
    TOTAL = 14  # of its results, followed by the adjoints of the table
    ADJOINTS = 15
    TOTAL_SIZE = 16  # with those adjoints
    OUTPUT = 17  # what is handed back
    OUTPUT_SIZE = 18
    INPUT = 19  # where what is given goes: the table, or for draws the vector of keys before it
    RESULT = 20  # of one batch
    RUN_BATCHES = 21  # as in `Runs`
    ROW_SLOTS = 22
    PREPARE = 23  # the routines for a batch's runs, before the groups and after them
    COLLECT = 24


def point_program(with_gradient: bool, with_runs: bool) -> int:
    """The address of `double run(arguments, output, slots)`."""
    return stored(f"points {with_gradient} {with_runs}", partial(_text, with_gradient, with_runs))


def _text(with_gradient: bool, with_runs: bool) -> str:
    code = Code(("ptr",) * 3, slots=2)
    function = code.function
    arguments, output, _ = function.parameters

    def count(slot: PointSlot) -> Value:
        return code.slot(slot, "i64")

    function.copy(code.slot(PointSlot.INPUT), arguments, count(PointSlot.INPUT_SIZE))
    modes = code.slot(PointSlot.MODES), code.slot(PointSlot.FIRST_MODES)
    function.copy(*modes, count(PointSlot.MODES_SIZE))
    total, result = code.slot(PointSlot.TOTAL), code.slot(PointSlot.RESULT)
    function.fill(total, 0, count(PointSlot.TOTAL_SIZE))
    with code.loop(count(PointSlot.BATCH_COUNT)) as batches:
        first_group, groups, *products = (
            code.element(code.slot(PointSlot.BATCHES), batches.counter * 4 + k, "i64")
            for k in range(4)
        )
        _multiply(code, *products)
        if with_runs:
            _call_on_runs(code, PointSlot.PREPARE, batches.counter)
        routine, slots = code.slot(PointSlot.ROUTINE), code.slot(PointSlot.GROUP_SLOTS)
        nodes = code.slot(PointSlot.ONES), code.integer(1)
        code.block.call(routine.name, slots, first_group, groups, *nodes, result)
        code.add(total, 0, code.read(result, 0))
        if with_gradient and with_runs:
            _call_on_runs(code, PointSlot.COLLECT, batches.counter)
        if with_gradient:
            _multiply_transposed(code, *products)
    function.copy(output, code.slot(PointSlot.OUTPUT), count(PointSlot.OUTPUT_SIZE))
    return function.finish(function.literal(0.0))


def _call_on_runs(code: Code, routine: PointSlot, batch: Value) -> None:
    batches, unused = code.slot(PointSlot.RUN_BATCHES), code.slot(PointSlot.RESULT)
    runs = (code.element(batches, batch * 2 + k, "i64") for k in range(2))
    slots = code.slot(PointSlot.ROW_SLOTS)
    code.block.call(code.slot(routine).name, slots, *runs, unused, code.integer(1), unused)


def _multiply(code: Code, first_product: Value, count: Value) -> None:
    table = code.slot(PointSlot.TABLE)
    with code.loop(count) as products:
        first, length = _row(code, first_product + products.counter)
        with code.loop(length) as entries:
            column, value = _entry(code, first + entries.counter)
            total = entries.carry(code.vector(0.0))
            entries.next[total] = total + value * code.read(table, column)
        place = code.slot(PointSlot.ARGUMENTS, "i64") + products.counter
        code.write(table, place, code.last(entries, total))


def _multiply_transposed(code: Code, first_product: Value, count: Value) -> None:
    adjoints = code.slot(PointSlot.ADJOINTS)
    with code.loop(count) as products:
        first, length = _row(code, first_product + products.counter)
        place = code.slot(PointSlot.ARGUMENTS, "i64") + products.counter
        adjoint = code.read(adjoints, place)
        code.write(adjoints, place, code.vector(0.0))  # for the next batch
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
