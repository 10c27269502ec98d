"""Counts of instructions, by which quadrature is weighed against chains."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, topological
from posteriori.graph.primitives import TESTS
from posteriori.graph.traverse import dependents
from posteriori.reductions.quadrature.layout import Layout, Runs
from posteriori.reductions.quadrature.nesting import Nesting
from posteriori.reductions.quadrature.rules import Rules
from posteriori.reductions.quadrature.stages import StagedTerm

# All in instructions of about 0.35 ns, for each lane
_PLAIN = 0.4  # an operation of arithmetic
_FUNCTION = 5.5  # such as exp or softplus
_DIVISION = 1.2
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "negative", "absolute", "where", *TESTS}
_OF_OPERATION = dict.fromkeys(_ARITHMETIC, _PLAIN) | {"gammaln": 3 * _FUNCTION}
_PER_ROW = 1.0  # to read a row and keep its prepared values
_PER_RUN = 1.0  # to read those of a run at a node
_PER_NODE = 8.0  # to place and weigh a node of a group
_PER_SEARCH = 60.0  # a group's own part in the search for its mode
_NODES_PER_SEARCH = 3  # what that search asks of the rows

# A surrogate has about a term for each pair of coordinates.
_VALUES_PER_TERM = 12
_ALGEBRA_PER_TERM = 1_200_000  # instructions
_VALUES_BESIDES = 1500  # to look for modes, check the nodes and draw the effects back
_EXACT_VALUES_PER_COORDINATE = 2000  # without a surrogate
_GROUPS_PER_SCALE = 100  # at which a further scale doubles the terms
_SETUP_OF_CHAINS = 300_000_000  # instructions, to compile and to choose coordinates
_GRADIENTS_OF_CHAINS = 24_000  # where they mix well
_PER_EFFECT = 15  # instructions in a gradient
_SLOWNESS_OF_SINGLE_ROWS = 20  # times as many gradients, by the square of the effects per row
_GREATEST_SLOWNESS = 8  # of whitened HMC, as measured with an effect for each count


class _RowCosts(NamedTuple):
    """Instructions for each kind of row: to prepare one, and at a node for a row and for a run."""

    preparing: FloatArray
    row: FloatArray
    run: FloatArray


def _row_costs(staged: StagedTerm) -> _RowCosts:
    costs = []
    for stages in staged.stages:
        prepared = topological([*stages.totals.values(), *stages.of_row.values()])
        in_rows = topological([stages.row_part, *(x for xs in stages.logs.values() for x in xs)])
        in_runs = topological([stages.run_part, *stages.exponents.values()])
        symbols = (node for node in prepared if node.op == "symbol")
        once = _instructions(dependents(prepared, (x for x in symbols if x not in staged.uniform)))
        by_row = dependents(in_rows, [*stages.of_row, *staged.term.data])
        by_run = {*in_rows, *in_runs} - by_row
        logs = _FUNCTION * len(stages.logs)
        costs.append(
            (_PER_ROW + once, _instructions(by_row), _PER_RUN + logs + _instructions(by_run))
        )
    return _RowCosts(*np.transpose(costs))


def _instructions(nodes: Iterable[Node]) -> float:
    return sum(_OF_OPERATION.get(node.op, _FUNCTION) for node in nodes if node.args)


class ValueCosts:
    """Instructions for the integrals of a layout's groups at one point, under any rules."""

    def __init__(self, staged: StagedTerm, layout: Layout, runs: Runs | None) -> None:
        self._levels, self._on_a_lattice = layout.levels, runs is None
        self.preparing = _PLAIN * len(layout.products.values)
        self._of_groups = np.diff(layout.levels[-1].starts) * 1.0  # at one node; or their rows
        if runs is not None:
            costs, (_, counts, _, kinds) = _row_costs(staged), runs.records.T
            self.preparing += counts @ costs.preparing[kinds]
            of_runs = costs.run[kinds] + counts * costs.row[kinds]
            self._of_groups = np.add.reduceat(of_runs, runs.starts[:-1])

    def with_rules(self, rules: Sequence[Rules]) -> int:
        """The cost under each level's rules."""
        *outer_rules, inner = rules
        if self._on_a_lattice:
            costs = _on_a_lattice(self._of_groups, inner.most_nodes)
        else:
            costs = _of_integrals(self._of_groups, inner.sizes)
        for level, of_level in reversed(list(zip(self._levels, outer_rules, strict=False))):
            costs = _of_integrals(np.add.reduceat(costs, level.starts[:-1]), of_level.sizes)
        return int(self.preparing + costs.sum())


def _of_integrals(at_one_node: FloatArray, nodes: IntArray) -> FloatArray:
    return nodes * (at_one_node + _PER_NODE) + _NODES_PER_SEARCH * at_one_node + _PER_SEARCH


def _cost_of_plain_row(nesting: Nesting) -> float:
    """Instructions for one row's term as the model states it, which is what chains evaluate."""
    term = nesting.term
    return 2 + _instructions(dependents(topological([term.expression]), term.effects))


def pays(nesting: Nesting, cost_of_a_value: int, remaining: int) -> bool:
    """Whether drawing from the integrals in so many coordinates costs less than chains."""
    groups = nesting.factors[0].groups
    # With few groups for each further sd or correlation, the posterior is far from a Gaussian.
    further_scales = sum(size * (size + 1) // 2 for size in nesting.dimensions) - 1
    hardness = 1 + _GROUPS_PER_SCALE * further_scales / groups
    exactly = hardness * remaining * _EXACT_VALUES_PER_COORDINATE * cost_of_a_value
    # With few groups for each pair of coordinates, a surrogate needs terms of higher degree.
    terms = remaining**2 * (hardness + remaining**2 / groups)
    by_surrogate = terms * (_VALUES_PER_TERM * cost_of_a_value + _ALGEBRA_PER_TERM)
    by_quadrature = min(exactly, by_surrogate) + _VALUES_BESIDES * cost_of_a_value
    return by_quadrature < cost_of_chains(nesting, remaining)


def cost_of_chains(nesting: Nesting, remaining: int) -> float:
    """Instructions for a fit by chains on the effects and so many further coordinates."""
    factors, dimensions = nesting.factors, nesting.dimensions
    rows = len(factors[0].codes)
    effects = sum(factor.groups * size for factor, size in zip(factors, dimensions, strict=True))
    gradient = rows * (1.5 * _cost_of_plain_row(nesting) + 2 * remaining) + effects * _PER_EFFECT
    # Where few rows speak for each effect, the effects and their sds hold each other back.
    slowness = min(1 + _SLOWNESS_OF_SINGLE_ROWS * (effects / rows) ** 2, _GREATEST_SLOWNESS)
    return _SETUP_OF_CHAINS + _GRADIENTS_OF_CHAINS * slowness * gradient


def _on_a_lattice(rows: FloatArray, nodes: int) -> FloatArray:
    return rows * (_FUNCTION + nodes * _PLAIN) + _FUNCTION + nodes * _DIVISION
