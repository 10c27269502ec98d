"""Counts of instructions, by which quadrature is weighed against chains."""

from collections.abc import Sequence

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import topological
from posteriori.graph.primitives import TESTS
from posteriori.graph.traverse import dependents
from posteriori.reductions.quadrature.layout import Layout
from posteriori.reductions.quadrature.nesting import Nesting
from posteriori.reductions.quadrature.rules import Rules

# Instructions for each lane, of which one vector instruction serves four
_PLAIN = 0.5
_FUNCTION = 9.0  # such as exp or softplus
_PER_NODE = 12.0  # to place and weigh a node of a group
_PER_SEARCH = 120.0  # a group's own part in the search for its mode
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "negative", "absolute", "where", *TESTS}
# What a search for a mode asks of the rows, in nodes
_NODES_PER_SEARCH = 4
_PROPOSALS = 3  # until every lane has accepted one
_MORE_PROPOSALS = 1.5  # times as many with each further effect
_PER_PROPOSAL = 40.0


def cost_of_row(nesting: Nesting) -> float:
    """Instructions for one row at one node."""
    term = nesting.term
    varying = dependents(topological([term.expression]), term.effects)
    return 2 + sum(_PLAIN if node.op in _ARITHMETIC else _FUNCTION for node in varying if node.args)


def cost_of_value(nesting: Nesting, layout: Layout, rules: Sequence[Rules]) -> int:
    """Instructions for the integrals of all groups at one point."""
    costs = np.full(len(layout.data), cost_of_row(nesting))
    for level, of_level in zip(reversed(layout.levels), reversed(rules), strict=True):
        within = np.add.reduceat(costs, level.starts[:-1])
        costs = of_level.sizes * (within + _PER_NODE) + _NODES_PER_SEARCH * within + _PER_SEARCH
    return int(costs.sum()) + len(layout.products.values)


def cost_of_draw(nesting: Nesting, orders: FloatArray) -> float:
    """Instructions for one draw of all effects, with about these nodes an axis on each level."""
    integrals, draws = cost_of_row(nesting) * len(nesting.factors[0].codes), 0.0
    for factor, order in zip(reversed(nesting.factors), reversed(orders), strict=True):
        dimensions = len(factor.coordinates)
        proposals = _PROPOSALS * _MORE_PROPOSALS ** (dimensions - 1)
        draws += (proposals + 2) * (integrals + _PER_PROPOSAL * factor.groups)
        nodes = order**dimensions
        own = (nodes * _PER_NODE + _PER_SEARCH) * factor.groups
        integrals = (nodes + _NODES_PER_SEARCH) * integrals + own
    return draws
