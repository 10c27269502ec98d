"""Reading a row, or a run of rows, in machine code."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum

from posteriori.codegen import vector_math
from posteriori.codegen.instructions import as_number, instructions
from posteriori.codegen.ir import Loop, Value, call
from posteriori.codegen.lanes import LANES
from posteriori.graph import Node, topological
from posteriori.graph.gradient import scalar_gradient
from posteriori.graph.traverse import deduplicate
from posteriori.reductions.quadrature.loops.routine import Routine
from posteriori.reductions.quadrature.loops.stored import CALLED
from posteriori.reductions.quadrature.row_term import RowTerm
from posteriori.reductions.quadrature.stages import StagedTerm, Stages


class RowSlot(IntEnum):
    """What the loops find in their table. `DATA`, `PLACES` and `RUNS` are those of a layout."""

    DATA = 0
    PLACES = 1
    TABLE = 2  # a vector for each argument, and then for each product
    ADJOINTS = 3  # the gradient in each entry of the table
    RUNS = 4
    PREPARED = 5  # for each run of a batch: its totals, its other values, and those of each row
    PREPARED_ADJOINTS = 6
    FUNCTIONS = 7  # the addresses of the primitives that are called


class RowRoutine(Routine):
    """A routine that reads the rows of a term. One for groups finds their table at a slot."""

    def __init__(self, term: RowTerm, slot_of_rows: int | None = None) -> None:
        super().__init__()
        self.term, self._row_slots = term, self.function.parameters[0]
        if slot_of_rows is not None:
            self._row_slots = self.slot(slot_of_rows)

    def row_slot(self, slot: RowSlot) -> Value:
        """An address from the rows' table."""
        return self.element(self._row_slots, slot, "ptr")

    def data_of(self, row: Value) -> dict[Node, Value]:
        """The data of a row."""
        data, columns = self.row_slot(RowSlot.DATA), self.term.data
        return {own: self.element(data, row * len(columns) + k) for k, own in enumerate(columns)}

    def values(self, expressions: Sequence[Node], known: dict[Node, Value]) -> list[Value]:
        """Write the instructions for some expressions in the known symbols. It adds to `known`."""
        for node in topological(expressions):
            if node.op == "constant":
                known[node] = self.function.literal(node.value.item())
            elif node not in known:
                known[node] = self._primitive(node.op, [known[arg] for arg in node.args])
        return [as_number(known[expression]) for expression in expressions]

    def _primitive(self, op: str, args: Sequence[Value]) -> Value:
        if op == "log1p":
            return vector_math.quick_log1p(as_number(*args))
        if op not in CALLED:
            return instructions(op, args, inline=True)
        target = self.element(self.row_slot(RowSlot.FUNCTIONS), CALLED[op], "ptr")
        return call(target.name, *(as_number(arg).splat(LANES) for arg in args))


class Row:
    """Reads one row. `known` has the value of each symbol, and `places` those in the table.

    Symbols that are `given` keep that value.
    """

    def __init__(
        self, code: RowRoutine, index: Value, given: Mapping[Node, Value] | None = None
    ) -> None:
        self._code = code
        places, table = code.row_slot(RowSlot.PLACES), code.row_slot(RowSlot.TABLE)
        sources = [*code.term.lookups, *code.term.products]
        self.places = {
            source: code.element(places, index * len(sources) + k, "i32")
            for k, source in enumerate(sources)
        }
        self.known = {source: code.read(table, place) for source, place in self.places.items()}
        self.known |= code.data_of(index)
        self.known |= given or {}

    def values(self, expressions: Sequence[Node]) -> list[Value]:
        """Write the instructions for some expressions in the known symbols."""
        return self._code.values(expressions, self.known)

    def add_gradient(self, expression: Node, weight: Value | None = None) -> None:
        """Add the expression's gradient in the row's sources, times any weight, to the adjoints."""
        slopes = self.values(deduplicate(scalar_gradient(expression, list(self.places))))
        adjoints = self._code.row_slot(RowSlot.ADJOINTS)
        for place, slope in zip(self.places.values(), slopes, strict=True):
            if slope.number != 0:
                self._code.add(adjoints, place, slope if weight is None else weight * slope)


def uniform_values(code: RowRoutine, uniform: Collection[Node]) -> dict[Node, Value]:
    """What all rows share. If read outside the loops, its functions are computed there too."""
    first_row = Row(code, code.integer(0))
    return {own: value for own, value in first_row.known.items() if own in uniform}


class Run:
    """One run: its rows, and the `places` of its own values among those that are prepared."""

    def __init__(self, code: Routine, staged: StagedTerm, stages: Stages, record: Value) -> None:
        self._code, self._staged, self.stages = code, staged, stages
        self.first_row, self._count, self._start = (
            code.element(record, k, "i64") for k in range(3)
        )
        own_values = [*stages.totals, *stages.of_run]
        self.places = {own: self._start + k for k, own in enumerate(own_values)}

    @contextmanager
    def each_row(self) -> Iterator[tuple[Loop, Value, dict[Node, Value]]]:
        """A loop over its rows, with the number of the row and the places of its values."""
        with self._code.loop(self._count) as loop:
            start = self._start + self._staged.values_per_run
            start = start + loop.counter * self._staged.values_per_row
            places = {own: start + k for k, own in enumerate(self.stages.of_row)}
            yield loop, self.first_row + loop.counter, places


def each_run(code: Routine, staged: StagedTerm) -> Iterator[Run]:
    """A loop over the routine's runs. It yields once for each kind, within that kind's branch."""
    with code.loop(code.count) as runs:
        record = code.slot(RowSlot.RUNS).offset((code.first + runs.counter) * 4, "i64")
        if len(staged.stages) == 1:
            yield Run(code, staged, staged.stages[0], record)
            return
        for kind, stages in enumerate(staged.stages):
            with code.only_if(code.element(record, 3, "i64").equals(kind)):
                yield Run(code, staged, stages, record)
