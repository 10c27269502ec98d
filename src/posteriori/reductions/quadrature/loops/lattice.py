"""The loops over a run of small groups of binary rows, on one even lattice of nodes.

They take the place of the innermost groups' routine and the rows' together. A group's likelihood at
a node is 1 / Π (1 + odds), where each row's odds are those against its own outcome.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import add
from typing import NamedTuple

from posteriori.codegen import vector_math
from posteriori.codegen.ir import Loop, Value, select
from posteriori.codegen.lanes import LANES, uniforms_from
from posteriori.graph import Node
from posteriori.reductions.quadrature.binary import BinaryRows
from posteriori.reductions.quadrature.loops.groups import GroupSlot
from posteriori.reductions.quadrature.loops.routine import (
    Task,
    lower_triangle,
    results_per_node,
)
from posteriori.reductions.quadrature.loops.rows import Row, RowRoutine, RowSlot
from posteriori.reductions.quadrature.row_term import RowTerm
from posteriori.reductions.quadrature.rules import NODES_PER_BLOCK, WIDEST_SPACING

# Below this, the derivatives of a product may have overflowed.
_NEGLIGIBLE_TERM = 1e-300


class _Odds(NamedTuple):
    """A row's odds at node k are `at_zero` times the entry `first + k` of the table of factors."""

    at_zero: Value
    first: Value

    @property
    def sign(self) -> Value:
        """1 for an event, else -1."""
        return select(self.first > 0, 1.0, -1.0)


def lattice_routine(term: RowTerm, rows: BinaryRows, effects: Sequence[Node], task: Task) -> str:
    """The text of the routine that does the task for the innermost groups."""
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
    return code.function.finish()


class _LatticeRoutine(RowRoutine):
    group: Value
    given: dict[Node, Value]

    def __init__(self, term: RowTerm, rows: BinaryRows) -> None:
        super().__init__(term, GroupSlot.INNER_SLOTS)
        self.rows = rows
        self.size = self.element(self.slot(GroupSlot.RULE_SIZES), 0, "i64")
        self.padded_size = (self.size + (NODES_PER_BLOCK - 1)) & -NODES_PER_BLOCK
        self.lowest, _ = self._node(0)
        self.spacing = self._node(1)[0] - self.lowest
        self.terms, self.factors = self.slot(GroupSlot.WEIGHTS), self.slot(GroupSlot.NODES)
        any_row = Row(self, self.integer(0))
        *self.outer_slopes, self.sd = any_row.values(rows.slopes)
        self.place_of_sd = any_row.places[rows.slopes[-1]]

        # exp(s z) at each node, and then exp(-s z): the same backwards, as the nodes are symmetric.
        first, ratio = (vector_math.exp(self.sd * z) for z in (self.lowest, self.spacing))
        is_resolved = (abs(self.sd) * self.spacing < WIDEST_SPACING) & (first * first > 0.0)
        first = select(is_resolved, first, math.nan)
        with self.loop(self.size) as loop:
            factor = loop.carry(first)
            self.write(self.factors, loop.counter, factor)
            self.write(self.factors, self.padded_size + self.size - 1 - loop.counter, factor)
            loop.next[factor] = factor * ratio

    def of_group(self, slot: GroupSlot, kind: str = "i64") -> Value:
        return self.element(self.slot(slot), self.group, kind)

    def _node(self, index: Value | int) -> tuple[Value, Value]:
        """Its z, and its weight."""
        rules = self.slot(GroupSlot.RULES)
        return self.element(rules, index * 2), self.element(rules, index * 2 + 1)

    @contextmanager
    def _each_row(self) -> Iterator[tuple[Loop, Value]]:
        """A loop over the group's rows, with the number of the row."""
        first = self.of_group(GroupSlot.STARTS)
        count = self.element(self.slot(GroupSlot.STARTS), self.group + 1, "i64") - first
        with self.loop(count) as loop:
            yield loop, first + loop.counter

    def _find_odds(self, shift: Value | None = None) -> None:
        """Keep each row's odds, with all nodes moved by `shift`."""
        kept = self.row_slot(RowSlot.PREPARED)
        with self._each_row() as (loop, index):
            row = Row(self, index, self.given)
            outcome, offset = row.values([self.rows.outcome, self.rows.offset])
            is_event = outcome.differs(0.0)
            log_odds = offset if shift is None else offset + self.sd * shift
            at_zero = vector_math.exp(log_odds * select(is_event, -1.0, 1.0))
            self.write(kept, loop.counter * 2, at_zero)
            first = select(is_event, self.padded_size, 0)
            self.block.store(first, kept.offset((loop.counter * 2 + 1) * LANES))

    def _odds(self, rows: Loop) -> _Odds:
        """What was kept for the loop's present row."""
        kept = self.row_slot(RowSlot.PREPARED)
        first = kept.offset((rows.counter * 2 + 1) * LANES).load("i64", changing=True)
        return _Odds(self.read(kept, rows.counter * 2), first)

    def _against(self, odds: _Odds, node: Value) -> Value:
        """The odds against the row's outcome. 1 plus those is 1 over its likelihood."""
        return odds.at_zero * self.read(self.factors, odds.first + node)

    @contextmanager
    def _each_block(self, width: int = NODES_PER_BLOCK) -> Iterator[tuple[Loop, list[Value]]]:
        """A loop over the nodes, a few at a time, so that their products stay in registers."""
        with self.loop(self.padded_size >> (width.bit_length() - 1)) as loop:
            yield loop, [loop.counter * width + k for k in range(width)]

    def _products(self, nodes: Sequence[Value]) -> list[Value]:
        """At each of these nodes, 1 over the group's likelihood."""
        with self._each_row() as (loop, _):
            odds, products = self._odds(loop), [loop.carry(self.vector(1.0)) for _ in nodes]
            for node, product in zip(nodes, products, strict=True):
                loop.next[product] = product * (self._against(odds, node) + 1.0)
        return [self.last(loop, product) for product in products]

    def integrate(self, task: Task, weight: Value | None = None) -> list[Value]:
        """What the task gives for the group's log integral."""
        self._find_odds()
        total, *derivatives = self._with_derivatives() if task is Task.CURVATURE else [self._sum()]
        log_integral = vector_math.log(total)
        self.write(self.slot(GroupSlot.OUTCOMES), self.group, log_integral)
        if weight is not None:
            self._add_gradient(weight * self.of_group(GroupSlot.COPIES, "double") / total)
        return [log_integral, *derivatives]

    def _sum(self) -> Value:
        """The integral. Each node's term is kept."""
        with self._each_block() as (loop, nodes):
            total = loop.carry(self.vector(0.0))
            loop.next[total] = total
            for node, product in zip(nodes, self._products(nodes), strict=True):
                term = self._node(node)[1] / product
                self.write(self.terms, node, term)
                loop.next[total] += term
        return self.last(loop, total)

    def _with_derivatives(self) -> list[Value]:
        """The integral, and its log's derivatives in the outer effects, which shift all log odds.

        With P = Π (1 + odds), the likelihood is 1 / P, its slope -P' / P², and its second
        derivative (2 P'² - P P'') / P³.
        """
        with self._each_block(NODES_PER_BLOCK // 2) as (loop, nodes):
            sums = [loop.carry(self.vector(0.0)) for _ in range(3)]
            loop.next |= zip(sums, sums, strict=True)
            for node, (product, first, second) in zip(nodes, self._expansions(nodes), strict=True):
                likelihood = 1.0 / product
                term, slope = self._node(node)[1] * likelihood, -first * likelihood
                parts = [term, term * slope, term * (slope * slope * 2.0 - second * likelihood)]
                loop.next[sums[0]] += term
                for total, part in zip(sums[1:], parts[1:], strict=True):
                    loop.next[total] += select(term > _NEGLIGIBLE_TERM, part, 0.0)
        total, first, second = (self.last(loop, total) for total in sums)
        mean = first * (1.0 / total)
        curvature, slopes = second * (1.0 / total) - mean * mean, self.outer_slopes
        hessian = [slopes[i] * slopes[j] * curvature for i, j in lower_triangle(len(slopes))]
        return [total, *(slope * mean for slope in slopes), *hessian]

    def _expansions(self, nodes: Sequence[Value]) -> list[list[Value]]:
        """P, P' and P'' at each of these nodes, by the product rule."""
        with self._each_row() as (loop, _):
            odds = self._odds(loop)
            carried = [[loop.carry(self.vector(x)) for x in (1.0, 0.0, 0.0)] for _ in nodes]
            for node, (product, first, second) in zip(nodes, carried, strict=True):
                against = self._against(odds, node)
                # The odds' own slope is -sign × odds, and their second derivative is themselves.
                with_odds = first - product * odds.sign
                loop.next[product] = product + against * product
                loop.next[first] = first + against * with_odds
                loop.next[second] = second + against * (second - (first + with_odds) * odds.sign)
        return [[self.last(loop, value) for value in values] for values in carried]

    def _add_gradient(self, share: Value) -> None:
        """Fisher's identity, with each row's residual and that times z averaged over the nodes."""
        adjoints = self.row_slot(RowSlot.ADJOINTS)
        with self._each_row() as (rows, index):
            odds = self._odds(rows)
            with self.loop(self.size) as loop:
                plain, times_z = (loop.carry(self.vector(0.0)) for _ in range(2))
                term = self.read(self.terms, loop.counter)
                residual = term - term / (self._against(odds, loop.counter) + 1.0)
                loop.next[plain] = plain + residual
                loop.next[times_z] = times_z + residual * self._node(loop.counter)[0]
            # An outer node without weight may have no integral either.
            in_offset, in_sd = (
                select(share > 0.0, odds.sign * share * self.last(loop, total), 0.0)
                for total in (plain, times_z)
            )
            Row(self, index, self.given).add_gradient(self.rows.offset, in_offset)
            self.add(adjoints, self.place_of_sd, in_sd)

    def draw(self) -> None:
        """A node of a lattice that is shifted at random, by its share of the integral.

        Over all shifts that has the group's own density, to the relative error of the rule.
        """
        draw_key = self.read(self.slot(GroupSlot.DRAW_KEYS), 0, "i64")
        (place, level), _ = uniforms_from(draw_key + self.of_group(GroupSlot.KEYS), 2)
        shift = (place - 0.5) * self.spacing
        self._find_odds(shift)
        ratio = vector_math.exp(-(shift * self.spacing))  # of the prior's change, from node to node
        with self._each_block() as (loop, nodes):
            total, change = loop.carry(self.vector(0.0)), loop.carry(self.vector(1.0))
            loop.next |= {total: total, change: change}
            for node, product in zip(nodes, self._products(nodes), strict=True):
                loop.next[total] += loop.next[change] * self._node(node)[1] / product
                loop.next[change] *= ratio
                self.write(self.terms, node, loop.next[total])
        target = level * self.last(loop, total)
        with self._each_block() as (loop, nodes):
            passed = loop.carry(self.vector(0.0))
            steps = [select(self.read(self.terms, node) < target, 1.0, 0.0) for node in nodes]
            loop.next[passed] = passed + reduce(add, steps)
        z = self.last(loop, passed) * self.spacing + (shift + self.lowest)
        self.write(self.slot(GroupSlot.OUTCOMES), self.group, select(target > 0.0, z, math.nan))
