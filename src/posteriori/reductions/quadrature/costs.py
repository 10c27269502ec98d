"""Counts of instructions, by which quadrature is weighed against chains."""

from collections.abc import Sequence

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import topological
from posteriori.graph.external import CHEAP_VALUE
from posteriori.graph.primitives import TESTS
from posteriori.graph.traverse import dependents
from posteriori.reductions.quadrature.layout import Layout
from posteriori.reductions.quadrature.nesting import Nesting
from posteriori.reductions.quadrature.rules import Rules

# In instructions of about 0.35 ns, for each lane
_PLAIN = 0.4
_FUNCTION = 5.5  # such as exp or softplus
_DIVISION = 1.5
_PER_NODE = 8.0  # to place and weigh a node of a group
_PER_SEARCH = 60.0  # a group's own part in the search for its mode
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "negative", "absolute", "where", *TESTS}
# What a search for a mode asks of the rows, in nodes
_NODES_PER_SEARCH = 3
_PROPOSALS = 3  # until every lane has accepted one
_MORE_PROPOSALS = 1.5  # times as many with each further effect
_PER_PROPOSAL = 40.0

# A surrogate has about a term for each pair of coordinates.
_VALUES_PER_TERM = 12
_ALGEBRA_PER_TERM = 8_000_000  # instructions
_VALUES_BESIDES = 1500  # to look for modes, check the nodes and draw the effects back
_EXACT_VALUES_PER_COORDINATE = 2000
_GROUPS_PER_SCALE = 100  # at which a further scale doubles the terms
_SETUP_OF_CHAINS = 300_000_000  # instructions, to compile and to choose coordinates
_GRADIENTS_OF_CHAINS = 24_000  # where they mix well
_PER_EFFECT = 15  # instructions in a gradient
_SLOWNESS_OF_SINGLE_ROWS = 20
_GREATEST_SLOWNESS = 8  # of whitened HMC, as measured with an effect for each count


def cost_of_row(nesting: Nesting) -> float:
    """Instructions for one row at one node."""
    term = nesting.term
    varying = dependents(topological([term.expression]), term.effects)
    return 2 + sum(_PLAIN if node.op in _ARITHMETIC else _FUNCTION for node in varying if node.args)


def cost_of_value(
    nesting: Nesting, layout: Layout, rules: Sequence[Rules], on_a_lattice: bool
) -> int:
    """Instructions for the integrals of all groups at one point."""
    levels = list(zip(layout.levels, rules, strict=True))
    if on_a_lattice:
        level, of_level = levels.pop()
        costs = _on_a_lattice(np.diff(level.starts), 1, of_level.most_nodes)
    else:
        costs = np.full(len(layout.data), cost_of_row(nesting))
    for level, of_level in reversed(levels):
        within = np.add.reduceat(costs, level.starts[:-1])
        costs = of_level.sizes * (within + _PER_NODE) + _NODES_PER_SEARCH * within + _PER_SEARCH
    return int(costs.sum()) + len(layout.products.values)


def cost_of_draw(nesting: Nesting, orders: FloatArray, on_a_lattice: bool) -> float:
    """Instructions for one draw of all effects, with about these nodes an axis on each level."""
    levels, rows = list(zip(nesting.factors, orders, strict=True)), len(nesting.factors[0].codes)
    if on_a_lattice:
        factor, order = levels.pop()
        integrals = draws = float(_on_a_lattice(np.array(rows), factor.groups, order))
    else:
        integrals, draws = cost_of_row(nesting) * rows, 0.0
    for factor, order in reversed(levels):
        dimensions = len(factor.coordinates)
        proposals = _PROPOSALS * _MORE_PROPOSALS ** (dimensions - 1)
        draws += (proposals + 2) * (integrals + _PER_PROPOSAL * factor.groups)
        nodes = order**dimensions
        own = (nodes * _PER_NODE + _PER_SEARCH) * factor.groups
        integrals = (nodes + _NODES_PER_SEARCH) * integrals + own
    return draws


def pays(nesting: Nesting, cost_of_a_value: int, remaining: int) -> bool:
    """Whether drawing from the integrals in so many coordinates costs less than chains."""
    factors, dimensions = nesting.factors, nesting.dimensions
    # With few groups for each further sd or correlation, the posterior is far from a Gaussian.
    further_scales = sum(size * (size + 1) // 2 for size in dimensions) - 1
    hardness = 1 + _GROUPS_PER_SCALE * further_scales / factors[0].groups
    if cost_of_a_value <= CHEAP_VALUE:
        drawing = remaining * _EXACT_VALUES_PER_COORDINATE * cost_of_a_value
    else:
        drawing = remaining**2 * (_VALUES_PER_TERM * cost_of_a_value + _ALGEBRA_PER_TERM)
    by_quadrature = hardness * drawing + _VALUES_BESIDES * cost_of_a_value

    rows = len(factors[0].codes)
    effects = sum(factor.groups * size for factor, size in zip(factors, dimensions, strict=True))
    gradient = rows * (1.5 * cost_of_row(nesting) + 2 * remaining) + effects * _PER_EFFECT
    # Where few rows speak for each effect, the effects and their sds hold each other back.
    slowness = min(1 + _SLOWNESS_OF_SINGLE_ROWS * (effects / rows) ** 2, _GREATEST_SLOWNESS)
    return by_quadrature < _SETUP_OF_CHAINS + _GRADIENTS_OF_CHAINS * slowness * gradient


def _on_a_lattice(rows: IntArray, groups: int, nodes: float) -> FloatArray:
    return rows * (_FUNCTION + nodes * _PLAIN) + groups * (_FUNCTION + nodes * _DIVISION)
