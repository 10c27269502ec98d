"""A row's log likelihood cut into stages, so that each piece is computed as seldom as it can be.

A *run* is some rows of one group that are of one kind and have the same slopes in the effects. What
holds no effect is prepared once for a point. What the rows of a run share is computed once for a
node. For Poisson rows that leaves nothing to do for each row at each node, and for binary rows two
multiplications.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posteriori.arrays import IntArray
from posteriori.graph import Node, constant, symbol, symbols_in, topological
from posteriori.graph.traverse import dependents
from posteriori.reductions.quadrature.expansion import ONE, Expansion, expanded
from posteriori.reductions.quadrature.nesting import Nesting, codes_from_zero
from posteriori.reductions.quadrature.row_term import RowTerm

# Columns by which rows take different branches. Each doubles the kinds, and so the code.
_MOST_FLAGS = 2
# Rows of a group with the same slopes, on average. With fewer, sharing an exponential saves less
# than the shorter runs cost in logarithms.
_FEWEST_SHARING = 2.0


class Stages(NamedTuple):
    """The log likelihood of a run of one kind of row:

        run_part + Σ row_part + Σ coefficient × log Π (1 + x)

    where the sum and the product are over the rows, and `logs` has the x for each coefficient. All
    are in the effects, the data, and the symbols of the tables below.

    `totals` are summed over the rows; the first is the part without effects. `of_run` are the same
    in all the rows, and `of_row` are not. `exponents` are linear in the effects.
    """

    totals: dict[Node, Node]
    of_run: dict[Node, Node]
    of_row: dict[Node, Node]
    exponents: dict[Node, Node]
    run_part: Node
    row_part: Node
    logs: dict[Node, list[Node]]

    @property
    def expressions(self) -> list[Node]:
        """All that it holds, in a fixed order."""
        tables = (self.totals, self.of_run, self.of_row, self.exponents)
        defined = [node for table in tables for entry in table.items() for node in entry]
        logs = [node for factor, terms in self.logs.items() for x in terms for node in (factor, x)]
        return [*defined, self.run_part, self.row_part, *logs]


@dataclass(frozen=True, eq=False)
class StagedTerm:
    """The `stages` of each kind of row. A run's rows have the same entry in `run_codes`.

    Sources and data that are `uniform` are the same in all rows.
    """

    term: RowTerm
    effects: list[Node]
    uniform: set[Node]
    stages: list[Stages]
    kinds: IntArray
    run_codes: IntArray

    @cached_property
    def values_per_run(self) -> int:
        """How many prepared values a run has besides those of its rows."""
        return max(len(stages.totals) + len(stages.of_run) for stages in self.stages)

    @cached_property
    def values_per_row(self) -> int:
        """How many prepared values a row has."""
        return max(len(stages.of_row) for stages in self.stages)

    @cached_property
    def structure(self) -> str:
        """A text that is the same for two terms if the same machine code serves both."""
        parts = [node for stages in self.stages for node in stages.expressions]
        sizes = [[len(table) for table in stages[:4]] for stages in self.stages]
        return f"{sizes} {self.term.structure([*self.effects, *parts], self.uniform)}"


def staged(nesting: Nesting) -> StagedTerm:
    """The stages of the nesting's term."""
    term, groups = nesting.term, nesting.factors[-1].codes
    uniform = term.uniform()
    zeros = {own for own, column in term.data.items() if own in uniform and column[0] == 0}
    flags = _flags(term, uniform)
    kinds = np.zeros(len(groups), int)
    for flag in flags:
        kinds = codes_from_zero(2 * kinds + (term.data[flag] != 0))
    expansions = []
    for kind in range(kinds.max() + 1):
        row = np.argmax(kinds == kind)
        holds = {flag: bool(term.data[flag][row]) for flag in flags}
        expansions.append(expanded(term.expression, nesting.effects, zeros, holds))

    exponents = [exponent for expansion in expansions for exponent in expansion.exponents]
    in_slopes = symbols_in(exponents) - uniform - set(nesting.effects)
    run_codes, shared = kinds, uniform
    if in_slopes and in_slopes.isdisjoint(term.products):
        with_slopes = _codes_of_rows([kinds, *term.columns(in_slopes)])
        runs = np.unique(groups * (with_slopes.max() + 1) + with_slopes)
        if len(groups) >= _FEWEST_SHARING * len(runs):
            run_codes, shared = with_slopes, uniform | in_slopes
    stages = [_stages(expansion, nesting.effects, shared, term.data) for expansion in expansions]
    return StagedTerm(term, nesting.effects, uniform, stages, kinds, run_codes)


def _flags(term: RowTerm, uniform: Collection[Node]) -> list[Node]:
    """Columns of data that choose between branches with effects, such as whether a count is 0."""
    order = topological([term.expression])
    varying = dependents(order, term.effects)
    conditions = [node.args[0] for node in order if node.op == "where" and node in varying]
    flags = [flag for flag in dict.fromkeys(conditions) if flag in term.data]
    differing = [flag for flag in flags if flag not in uniform]
    return [*differing[:_MOST_FLAGS], *(flag for flag in flags if flag in uniform)]


def _codes_of_rows(columns: Sequence[np.ndarray]) -> IntArray:
    """Numbers that agree where all the columns do."""
    codes = np.zeros(len(columns[0]), int)
    for column in columns:
        levels, places = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(levels) + places, return_inverse=True)[1]
    return codes


def _stages(
    expansion: Expansion, effects: Sequence[Node], shared: Collection[Node], data: Collection[Node]
) -> Stages:
    """The stages for runs in which the `shared` symbols do not change."""
    terms = {ONE: constant(0.0)} | expansion.terms
    order = topological([*terms, *terms.values(), *expansion.logs, *expansion.logs.values()])
    varying = dependents(order, effects)
    symbols = (node for node in order if node.op == "symbol")
    by_row = dependents(order, (x for x in symbols if x not in shared and x not in varying))
    stages = Stages({}, {}, {}, {}, ONE, ONE, {})
    rewritten: dict[Node, Node] = {effect: effect for effect in effects}

    def named(table: dict[Node, Node], expression: Node) -> Node:
        own = symbol("prepared")
        table[own] = expression
        return own

    def prepared(node: Node) -> Node:
        """The node with a symbol for each greatest part that has no effect in it."""
        if node not in rewritten:
            if node.op == "constant" or (node in data and node in by_row):
                rewritten[node] = node
            elif node not in varying:
                rewritten[node] = named(stages.of_row if node in by_row else stages.of_run, node)
            else:
                own = Node(node.op, tuple(map(prepared, node.args)), ())
                is_shared_exponent = node in expansion.exponents and node not in by_row
                rewritten[node] = named(stages.exponents, own) if is_shared_exponent else own
        return rewritten[node]

    run_part = row_part = constant(0.0)
    for function, factor in terms.items():
        if function in by_row:
            row_part += prepared(factor) * prepared(function)
        else:
            run_part += named(stages.totals, factor) * prepared(function)
    for x, factor in expansion.logs.items():
        if factor in by_row:
            row_part += prepared(factor) * Node("log1p", (prepared(x),), ())
        else:
            stages.logs.setdefault(prepared(factor), []).append(prepared(x))
    return stages._replace(run_part=run_part, row_part=row_part)
