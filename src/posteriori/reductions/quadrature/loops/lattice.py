"""The loops over a run of small groups of binary rows, on one even lattice of nodes.

They take the place of the innermost groups' routine and the rows' together. A group's likelihood at
a node is 1 / Π (1 + odds), where each row's odds are those against its own outcome.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from posteriori.codegen import vector_math
from posteriori.codegen.ir import Value, select
from posteriori.codegen.jit import MachineCode, compile_module
from posteriori.codegen.lanes import uniforms_from
from posteriori.graph import Node
from posteriori.graph.gradient import scalar_gradient
from posteriori.reductions.quadrature.binary import BinaryRows
from posteriori.reductions.quadrature.loops.groups import GroupSlot
from posteriori.reductions.quadrature.loops.routine import (
    Routine,
    Task,
    lower_triangle,
    results_per_node,
)
from posteriori.reductions.quadrature.loops.rows import Row, RowSlot
from posteriori.reductions.quadrature.row_term import RowTerm

# In log odds. Nodes that lie further apart give ripples, which a search would take for modes.
_WIDEST_SPACING = 5.0


class _Odds(NamedTuple):
    """A row's odds at node k are `at_zero` times the entry `first + k` of the table of factors."""

    row: Row
    sign: Value  # 1 for an event, else -1
    at_zero: Value
    first: Value


def lattice_routine(
    term: RowTerm, rows: BinaryRows, effects: Sequence[Node], task: Task
) -> MachineCode:
    """The routine that does the task for the innermost groups."""
    outer = len(effects) - 1
    code = _LatticeRoutine(term, rows)
    if task is not Task.DRAW:
        code.clear_results(results_per_node(task, outer))
    with code.loop(code.count) as groups, code.loop(code.node_count) as nodes:
        given = code.node(nodes.counter, outer + (task is Task.GRADIENT))
        code.group = code.first + groups.counter
        code.given = dict(zip(effects[:outer], given, strict=False))
        if task is Task.DRAW:
            code.draw()
        else:
            results = code.integrate(task, *given[outer:])
            copies = code.of_group(GroupSlot.COPIES, "double")
            for k, result in enumerate(results):
                code.add(code.results, nodes.counter * len(results) + k, copies * result)
    return compile_module(code.function.finish(), True, stored=True)


class _LatticeRoutine(Routine):
    group: Value
    given: dict[Node, Value]

    def __init__(self, term: RowTerm, rows: BinaryRows) -> None:
        super().__init__()
        self.term, self.rows = term, rows
        self.size = self.element(self.slot(GroupSlot.RULE_SIZES), 0, "i64")
        self.lowest, _ = self._node(0)
        self.spacing = self._node(1)[0] - self.lowest
        self.products, self.factors = self.slot(GroupSlot.WEIGHTS), self.slot(GroupSlot.NODES)
        any_row = Row(self, self.slot(GroupSlot.INNER_SLOTS), term, self.integer(0))
        *self.outer_slopes, self.sd = any_row.values(rows.slopes)
        self.place_of_sd = any_row.places[rows.slopes[-1]]

        # exp(s z) at each node, and then exp(-s z): the same backwards, as the nodes are symmetric.
        first, ratio = (vector_math.exp(self.sd * z) for z in (self.lowest, self.spacing))
        is_resolved = (abs(self.sd) * self.spacing < _WIDEST_SPACING) & (first * first > 0.0)
        first = select(is_resolved, first, math.nan)
        with self.loop(self.size) as loop:
            factor = loop.carry(first)
            self.write(self.factors, loop.counter, factor)
            self.write(self.factors, self.size * 2 - 1 - loop.counter, factor)
            loop.next[factor] = factor * ratio

    def of_group(self, slot: GroupSlot, kind: str = "i64") -> Value:
        return self.element(self.slot(slot), self.group, kind)

    def _node(self, index: Value | int) -> tuple[Value, Value]:
        """Its z, and its weight."""
        rules = self.slot(GroupSlot.RULES)
        return self.element(rules, index * 2), self.element(rules, index * 2 + 1)

    @contextmanager
    def _each_row(self, shift: Value | None = None) -> Iterator[_Odds]:
        """A loop over the group's rows, with all nodes moved by `shift`."""
        first = self.of_group(GroupSlot.STARTS)
        count = self.element(self.slot(GroupSlot.STARTS), self.group + 1, "i64") - first
        with self.loop(count) as loop:
            row = Row(self, self.slot(GroupSlot.INNER_SLOTS), self.term, first + loop.counter)
            row.known |= self.given
            outcome, offset = row.values([self.rows.outcome, self.rows.offset])
            is_event = outcome.differs(0.0)
            sign = select(is_event, 1.0, -1.0)
            log_odds = offset if shift is None else offset + self.sd * shift
            yield _Odds(
                row, sign, vector_math.exp(log_odds * -sign), select(is_event, self.size, 0)
            )

    def _against(self, odds: _Odds, node: Value) -> Value:
        """1 + the odds against the row's outcome, which is 1 over its likelihood."""
        return odds.at_zero * self.read(self.factors, odds.first + node) + 1.0

    def _fill(self, array: Value, count: Value, number: float) -> None:
        with self.loop(count) as loop:
            self.write(array, loop.counter, self.vector(number))

    def _multiply_rows(self, shift: Value | None = None) -> None:
        self._fill(self.products, self.size, 1.0)
        with self._each_row(shift) as odds, self.loop(self.size) as loop:
            so_far = self.read(self.products, loop.counter)
            self.write(self.products, loop.counter, so_far * self._against(odds, loop.counter))

    def integrate(self, task: Task, weight: Value | None = None) -> list[Value]:
        """What the task gives for the group's log integral."""
        self._multiply_rows()
        with self.loop(self.size) as loop:
            so_far = loop.carry(self.vector(0.0))
            term = self._node(loop.counter)[1] / self.read(self.products, loop.counter)
            self.write(self.products, loop.counter, term)
            loop.next[so_far] = so_far + term
        total = self.last(loop, so_far)
        log_integral = vector_math.log(total)
        self.write(self.slot(GroupSlot.OUTCOMES), self.group, log_integral)
        if task is Task.CURVATURE:
            return [log_integral, *self._derivatives(1.0 / total)]
        if weight is not None:
            self._add_gradient(weight * self.of_group(GroupSlot.COPIES, "double") / total)
        return [log_integral]

    def _derivatives(self, normaliser: Value) -> list[Value]:
        """In the outer effects, which shift all log odds alike: E[g], and E[H] + Var[g]."""
        sums = self.slot(GroupSlot.RESULTS)  # g and -H at each node
        self._fill(sums, self.size * 2, 0.0)
        with self._each_row() as odds, self.loop(self.size) as loop:
            likelihood = 1.0 / self._against(odds, loop.counter)
            self.add(sums, loop.counter * 2, odds.sign * (1.0 - likelihood))
            self.add(sums, loop.counter * 2 + 1, likelihood * (1.0 - likelihood))
        with self.loop(self.size) as loop:
            first, second = (loop.carry(self.vector(0.0)) for _ in range(2))
            term = self.read(self.products, loop.counter)
            slope, information = (self.read(sums, loop.counter * 2 + k) for k in range(2))
            loop.next[first] = first + term * slope
            loop.next[second] = second + term * (slope * slope - information)
        mean = self.last(loop, first) * normaliser
        curvature = self.last(loop, second) * normaliser - mean * mean
        slopes = self.outer_slopes
        hessian = [slopes[i] * slopes[j] * curvature for i, j in lower_triangle(len(slopes))]
        return [*(slope * mean for slope in slopes), *hessian]

    def _add_gradient(self, share: Value) -> None:
        """Fisher's identity, with each row's residual and that times z averaged over the nodes."""
        with self._each_row() as odds:
            with self.loop(self.size) as loop:
                plain, times_z = (loop.carry(self.vector(0.0)) for _ in range(2))
                term = self.read(self.products, loop.counter)
                residual = term - term / self._against(odds, loop.counter)
                loop.next[plain] = plain + residual
                loop.next[times_z] = times_z + residual * self._node(loop.counter)[0]
            scale = odds.sign * share
            # An outer node without weight may have no integral either.
            in_offset, in_sd = (
                select(share > 0.0, scale * self.last(loop, total), 0.0)
                for total in (plain, times_z)
            )
            places = odds.row.places
            adjoints = self.element(self.slot(GroupSlot.INNER_SLOTS), RowSlot.ADJOINTS, "ptr")
            slopes = odds.row.values(scalar_gradient(self.rows.offset, list(places)))
            for place, slope in zip(places.values(), slopes, strict=True):
                if slope.number != 0:
                    self.add(adjoints, place, in_offset * slope)
            self.add(adjoints, self.place_of_sd, in_sd)

    def draw(self) -> None:
        """A node of a lattice that is shifted at random, by its share of the integral.

        Over all shifts that has the group's own density, to the relative error of the rule.
        """
        draw_key = self.read(self.slot(GroupSlot.DRAW_KEYS), 0, "i64")
        (place, level), _ = uniforms_from(draw_key + self.of_group(GroupSlot.KEYS), 2)
        shift = (place - 0.5) * self.spacing
        self._multiply_rows(shift)
        ratio = vector_math.exp(-(shift * self.spacing))  # of the prior's change, from node to node
        with self.loop(self.size) as loop:
            total, change = loop.carry(self.vector(0.0)), loop.carry(self.vector(1.0))
            weight = change * self._node(loop.counter)[1]
            loop.next[total] = total + weight / self.read(self.products, loop.counter)
            loop.next[change] = change * ratio
            self.write(self.products, loop.counter, loop.next[total])
        target = level * self.last(loop, total)
        with self.loop(self.size) as loop:
            z = loop.carry(shift + self.lowest)
            is_beyond = self.read(self.products, loop.counter) < target
            loop.next[z] = z + select(is_beyond, self.spacing, 0.0)
        drawn = select(target > 0.0, self.last(loop, z), math.nan)
        self.write(self.slot(GroupSlot.OUTCOMES), self.group, drawn)
