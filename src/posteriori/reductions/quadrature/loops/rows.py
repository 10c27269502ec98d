"""The loops over a run of rows, compiled from the term of one row.

The code holds nothing of the data or the design, so it is stored for all models of a family.
"""

from collections.abc import Sequence
from enum import IntEnum

from posteriori.codegen.instructions import as_number, instructions
from posteriori.codegen.ir import Value, select
from posteriori.codegen.jit import MachineCode, compile_module
from posteriori.graph import Node, topological
from posteriori.graph.gradient import scalar_gradient
from posteriori.graph.traverse import deduplicate
from posteriori.reductions.quadrature.loops.routine import Routine, Task, lower_triangle
from posteriori.reductions.quadrature.row_term import RowTerm


class RowSlot(IntEnum):
    """What the loops find in their table. `DATA` and `PLACES` are those of a layout."""

    DATA = 0
    PLACES = 1
    TABLE = 2  # a vector for each argument, and then for each product
    ADJOINTS = 3  # the gradient in each entry of the table


class Row:
    """Reads one row. `known` has the value of each symbol, and `places` those in the table."""

    def __init__(self, code: Routine, slots: Value, term: RowTerm, index: Value) -> None:
        self._code = code
        data, places, table = (
            code.element(slots, slot, "ptr")
            for slot in (RowSlot.DATA, RowSlot.PLACES, RowSlot.TABLE)
        )
        sources = [*term.lookups, *term.products]
        self.places = {
            source: code.element(places, index * len(sources) + k, "i32")
            for k, source in enumerate(sources)
        }
        self.known = {source: code.read(table, place) for source, place in self.places.items()}
        for k, column in enumerate(term.data):
            self.known[column] = code.element(data, index * len(term.data) + k)

    def values(self, expressions: Sequence[Node]) -> list[Value]:
        """Write the instructions for some expressions in the known symbols."""
        known = self.known
        for node in topological(expressions):
            if node.op == "constant":
                known[node] = self._code.function.literal(node.value.item())
            elif node not in known:
                known[node] = instructions(node.op, [known[arg] for arg in node.args], inline=True)
        return [as_number(known[expression]) for expression in expressions]


def row_routine(
    term: RowTerm, expression: Node, effects: Sequence[Node], task: Task
) -> MachineCode:
    """The routine that does the task for the term's `expression`, or for a part of it."""
    sources = [*term.lookups, *term.products]
    code = Routine()
    outputs = _outputs(expression, effects, sources, task)
    if task is not Task.GRADIENT:
        code.clear_results(len(outputs))
    with code.loop(code.count) as rows:
        row = Row(code, code.function.parameters[0], term, code.first + rows.counter)
        # What does not depend on the effects is written before the loop over the nodes.
        if task is Task.GRADIENT:
            for place, total in _weighted_sums(code, row, outputs, effects).items():
                code.add(code.slot(RowSlot.ADJOINTS), place, total)
        else:
            _add_at_nodes(code, row, outputs, effects)
    return compile_module(code.function.finish(), True, stored=True)


def _outputs(
    expression: Node, effects: Sequence[Node], sources: Sequence[Node], task: Task
) -> list[Node]:
    if task is Task.VALUE:
        return [expression]
    if task is Task.GRADIENT:
        return deduplicate(scalar_gradient(expression, sources))
    gradient = scalar_gradient(expression, effects)
    hessian = [scalar_gradient(slope, effects[: i + 1]) for i, slope in enumerate(gradient)]
    triangle = [hessian[i][j] for i, j in lower_triangle(len(effects))]
    return deduplicate([expression, *gradient, *triangle])


def _add_at_nodes(code: Routine, row: Row, outputs: list[Node], effects: Sequence[Node]) -> None:
    with code.loop(code.node_count) as nodes:
        row.known |= dict(zip(effects, code.node(nodes.counter, len(effects)), strict=True))
        for k, value in enumerate(row.values(outputs)):
            code.add(code.results, nodes.counter * len(outputs) + k, value)


def _weighted_sums(
    code: Routine, row: Row, slopes: list[Node], effects: Sequence[Node]
) -> dict[Value, Value]:
    """For each place, Σ weight × slope over the nodes. A slope may be NaN where its weight is 0."""
    totals = {}
    with code.loop(code.node_count) as nodes:
        *coordinates, weight = code.node(nodes.counter, len(effects) + 1)
        row.known |= dict(zip(effects, coordinates, strict=True))
        for place, slope in zip(row.places.values(), row.values(slopes), strict=True):
            if slope.number != 0:
                total = totals[place] = nodes.carry(code.vector(0.0))
                nodes.next[total] = select(weight > 0.0, total + weight * slope, total)
    return {place: code.last(nodes, total) for place, total in totals.items()}
