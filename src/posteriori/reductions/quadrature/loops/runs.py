"""The loops over the runs of a group's rows at some nodes, from what has been prepared.

The code holds nothing of the data or the design, so it is stored for all models of a family.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_

from posteriori.codegen import vector_math
from posteriori.codegen.ir import Loop, Value, select
from posteriori.graph import Node, constant, substitute, symbol
from posteriori.graph.elementwise import equals
from posteriori.graph.gradient import scalar_gradient
from posteriori.graph.traverse import deduplicate
from posteriori.reductions.quadrature.loops.routine import (
    Task,
    lower_triangle,
    results_per_node,
)
from posteriori.reductions.quadrature.loops.rows import RowRoutine, RowSlot, Run, each_run
from posteriori.reductions.quadrature.stages import StagedTerm, Stages


def run_routine(staged: StagedTerm, task: Task) -> str:
    """The text of the routine that does the task for some runs."""
    code, effects = RowRoutine(staged.term), staged.effects
    if task is not Task.GRADIENT:
        code.clear_results(results_per_node(task, len(effects)))
    for run in each_run(code, staged):
        with code.loop(code.node_count) as nodes:
            node = code.node(nodes.counter, len(effects) + (task is Task.GRADIENT))
            at_node = _RunAtNode(code, staged, run, node[: len(effects)])
            if task is Task.GRADIENT:
                at_node.add_gradient(node[-1])
            else:
                at_node.add_results(task, nodes.counter * results_per_node(task, len(effects)))
    return code.function.finish()


class _RunAtNode:
    """Writes the work on one run at one node.

    Derivatives are first taken in the `variables`, which treat shared exponents as independent of
    the effects. A row with many effects then has few derivatives.
    """

    def __init__(self, code: RowRoutine, staged: StagedTerm, run: Run, node: list[Value]) -> None:
        self.code, self.staged, self.run, self.stages = code, staged, run, run.stages
        self.known = self._read(run.places) | dict(zip(staged.effects, node, strict=True))
        exponents = self.stages.exponents
        self.known |= zip(exponents, self._values([*exponents.values()]), strict=True)
        self.variables = [*staged.effects, *exponents]

    def _read(self, places: Mapping[Node, Value]) -> dict[Node, Value]:
        prepared = self.code.slot(RowSlot.PREPARED)
        return {own: self.code.read(prepared, place) for own, place in places.items()}

    def _values(self, expressions: Sequence[Node]) -> list[Value]:
        return self.code.values(expressions, self.known)

    @contextmanager
    def _each_row(self) -> Iterator[tuple[Loop, dict[Node, Value], dict[Node, Value]]]:
        """A loop over the rows, with all that is known in one, and the places of its values."""
        with self.run.each_row() as (loop, index, places):
            data = self.code.data_of(index)
            yield loop, self.known | data | self._read(places), places

    def _summed(
        self, terms: Sequence[Node], products: Sequence[Sequence[Node]] = ()
    ) -> tuple[list[Value], list[Value]]:
        """Over the rows: each term's sum, and for each list of x, Π (1 + x) - 1."""
        code = self.code
        expressions = deduplicate([*terms, *(x for xs in products for x in xs)])
        if all(map(_is_zero, expressions)):
            return [code.vector(0.0) for _ in terms], []
        with self._each_row() as (loop, known, _):
            values = iter(code.values(expressions, known))
            sums, excesses = ([loop.carry(code.vector(0.0)) for _ in x] for x in (terms, products))
            for total in sums:
                value = next(values)
                loop.next[total] = total if value.number == 0 else total + value
            for excess, xs in zip(excesses, products, strict=True):
                of_row = next(values)
                for _x in xs[1:]:
                    of_row = _compounded(of_row, next(values))
                loop.next[excess] = _compounded(excess, of_row)
        return [code.last(loop, x) for x in sums], [code.last(loop, x) for x in excesses]

    def add_results(self, task: Task, first: Value) -> None:
        """Add the log likelihood and any derivatives to the results, from that place on."""
        code, stages = self.code, self.stages
        of_row, of_run = [stages.row_part], [stages.run_part]
        if task is Task.CURVATURE:
            of_row += _derivatives(stages.row_part + _logs_by_row(stages), self.variables)
            of_run += _derivatives(stages.run_part, self.variables)
        sums, excesses = self._summed(of_row, list(stages.logs.values()))
        totals = []
        for total, own, value in zip(sums, of_row, self._values(deduplicate(of_run)), strict=True):
            totals.append(value if _is_zero(own) else total if value.number == 0 else total + value)
        value, *derivatives = totals
        if derivatives:
            for k, derivative in enumerate(self._in_effects(derivatives), start=1):
                code.add(code.results, first + k, derivative)
        if excesses:
            self._add_with_logs(first, value, excesses)
        else:
            code.add(code.results, first, value)

    def _add_with_logs(self, place: Value, value: Value, excesses: Sequence[Value]) -> None:
        """Add the value and the logs of the products. If one has overflowed, go row by row."""
        code, with_logs = self.code, value
        for factor, excess in zip(self._values([*self.stages.logs]), excesses, strict=True):
            with_logs = with_logs + factor * vector_math.quick_log1p(excess)
        is_finite = reduce(and_, [excess < math.inf for excess in excesses])
        code.add(code.results, place, select(is_finite, with_logs, value))
        with code.only_if(is_finite.in_all_lanes() ^ 1):
            (one_by_one,), _ = self._summed([_logs_by_row(self.stages)])
            code.add(code.results, place, select(is_finite, 0.0, one_by_one))

    def _in_effects(self, derivatives: list[Value]) -> list[Value]:
        """From the gradient and the Hessian in the variables, those in the effects."""
        effects, size = self.staged.effects, len(self.variables)
        symbols = [constant(0.0) if x.number == 0 else symbol("sum") for x in derivatives]
        self.known |= zip(symbols, derivatives, strict=True)
        hessian = dict(zip(lower_triangle(size), symbols[size:], strict=True))
        slopes = [scalar_gradient(x, effects) for x in (*effects, *self.stages.exponents.values())]

        def along(effect: int, in_variables: Sequence[Node]) -> Node:
            pairs = zip((slope[effect] for slope in slopes), in_variables, strict=True)
            return sum((a * b for a, b in pairs if not (_is_zero(a) or _is_zero(b))), constant(0.0))

        rows = [[hessian[max(i, j), min(i, j)] for j in range(size)] for i in range(size)]
        gradient = [along(i, symbols[:size]) for i in range(len(effects))]
        triangle = [
            along(i, [along(j, row) for row in rows]) for i, j in lower_triangle(len(effects))
        ]
        return self._values(deduplicate([*gradient, *triangle]))

    def add_gradient(self, weight: Value) -> None:
        """Add weight × slope to each prepared value's adjoint. A slope may be NaN at weight 0."""
        code, stages = self.code, self.stages
        adjoints = code.slot(RowSlot.PREPARED_ADJOINTS)

        def add(places: Mapping[Node, Value], slopes: Sequence[Value]) -> None:
            for place, slope in zip(places.values(), slopes, strict=True):
                if slope.number != 0:
                    code.add(adjoints, place, select(weight > 0.0, weight * slope, 0.0))

        # The rows' slopes in what they share are summed, and then enter as the run's own would.
        shared = [*stages.of_run, *stages.exponents]
        whole_row, of_run = stages.row_part + _logs_by_row(stages), stages.run_part
        if not _is_zero(whole_row):
            slopes = deduplicate(scalar_gradient(whole_row, [*shared, *stages.of_row]))
            with self._each_row() as (loop, known, places):
                values = code.values(slopes, known)
                add(places, values[len(shared) :])
                sums = {}
                for own, value in zip(shared, values, strict=False):
                    if value.number != 0:
                        sums[own] = loop.carry(code.vector(0.0))
                        loop.next[sums[own]] = sums[own] + value
            for own, total in sums.items():
                slope = symbol("sum")
                self.known[slope] = code.last(loop, total)
                of_run += slope * own
        (of_run,) = substitute([of_run], stages.exponents)
        add(self.run.places, self._values(deduplicate(scalar_gradient(of_run, [*self.run.places]))))


def _derivatives(expression: Node, variables: Sequence[Node]) -> list[Node]:
    """The gradient, and the lower triangle of the Hessian."""
    gradient = scalar_gradient(expression, variables)
    hessian = [scalar_gradient(slope, variables[: i + 1]) for i, slope in enumerate(gradient)]
    return [*gradient, *(hessian[i][j] for i, j in lower_triangle(len(variables)))]


def _logs_by_row(stages: Stages) -> Node:
    logs = (factor * Node("log1p", (x,), ()) for factor, xs in stages.logs.items() for x in xs)
    return sum(logs, constant(0.0))


def _compounded(first: Value, second: Value) -> Value:
    """(1 + first) (1 + second) - 1, which keeps the digits of tiny terms."""
    return first * (second + 1.0) + second


def _is_zero(node: Node) -> bool:
    return equals(node, 0)
