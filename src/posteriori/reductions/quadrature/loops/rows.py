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
        row = code.first + rows.counter
        known = {
            column: code.element(code.slot(RowSlot.DATA), row * len(term.data) + k)
            for k, column in enumerate(term.data)
        }
        places = [
            code.element(code.slot(RowSlot.PLACES), row * len(sources) + k, "i32")
            for k in range(len(sources))
        ]
        for source, place in zip(sources, places, strict=True):
            known[source] = code.read(code.slot(RowSlot.TABLE), place)
        # What does not depend on the effects is written before the loop over the nodes.
        if task is Task.GRADIENT:
            sums = _weighted_sums(code, outputs, effects, known)
            for place, total in zip(places, sums, strict=True):
                code.add(code.slot(RowSlot.ADJOINTS), place, total)
        else:
            _add_at_nodes(code, outputs, effects, known)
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


def _add_at_nodes(
    code: Routine, outputs: list[Node], effects: Sequence[Node], known: dict[Node, Value]
) -> None:
    with code.loop(code.node_count) as nodes:
        known |= dict(zip(effects, code.node(nodes.counter, len(effects)), strict=True))
        for k, value in enumerate(_emitted(code, outputs, known)):
            code.add(code.results, nodes.counter * len(outputs) + k, value)


def _weighted_sums(
    code: Routine, outputs: list[Node], effects: Sequence[Node], known: dict[Node, Value]
) -> list[Value]:
    """Σ weight × output over the nodes. An output may be undefined where its weight is 0."""
    with code.loop(code.node_count) as nodes:
        *coordinates, weight = code.node(nodes.counter, len(effects) + 1)
        known |= dict(zip(effects, coordinates, strict=True))
        totals = [nodes.carry(code.vector(0.0)) for _ in outputs]
        for total, value in zip(totals, _emitted(code, outputs, known), strict=True):
            nodes.next[total] = select(weight > 0.0, total + weight * value, total)
    return [code.last(nodes, total) for total in totals]


def _emitted(code: Routine, outputs: list[Node], known: dict[Node, Value]) -> list[Value]:
    for node in topological(outputs):
        if node.op == "constant":
            known[node] = code.function.literal(node.value.item())
        elif node not in known:
            known[node] = instructions(node.op, [known[arg] for arg in node.args], inline=True)
    return [as_number(known[output]) for output in outputs]
