"""Binary rows with a logit link in small groups, whose integrals need no exponential at each node.

With η = a + s z, a row's likelihood is 1 / (1 + exp(∓a) exp(∓s z)). If all groups share their
nodes, the first factor is computed once a row, and the second once a node.
"""

import math
from typing import NamedTuple

import numpy as np

from posteriori.graph import Node, constant, substitute
from posteriori.graph.gradient import scalar_gradient
from posteriori.reductions.quadrature.nesting import Nesting

# Rows of a group. With more, its integrand is so narrow that nodes of its own cost less.
_MOST_ROWS = 128
# The first nodes are close enough for effects with this sd, at this information from each row.
_FIRST_SD = 1.5
_INFORMATION = 0.2
_NODES_PER_SD = 12  # of the integrand, as a share of the prior's sd


class BinaryRows(NamedTuple):
    """A row term whose `outcome` has the log odds `offset` + s z, for the innermost effect z.

    `slopes` are the lookups that multiply each effect, and are the same in all rows. The last is s.
    """

    outcome: Node
    offset: Node
    slopes: list[Node]
    first_order: int


def binary_rows(nesting: Nesting) -> BinaryRows | None:
    """The term in that form, if it is -softplus(∓η) with intercepts alone for effects."""
    term, innermost = nesting.term, nesting.factors[-1]
    most_rows = np.bincount(innermost.codes).max()
    if len(innermost.coordinates) > 1 or most_rows > _MOST_ROWS:
        return None
    node = term.expression
    for operation in ("negative", "softplus"):
        if node.op != operation:
            return None
        (node,) = node.args
    if node.op != "where":
        return None
    outcome, negated, log_odds = node.args
    if outcome not in term.data or negated.op != "negative" or negated.args[0] is not log_odds:
        return None
    effects = nesting.effects
    slopes = scalar_gradient(log_odds, effects)
    if not all(
        slope in term.lookups and not np.ptp(term.lookups[slope].positions) for slope in slopes
    ):
        return None
    (offset,) = substitute([log_odds], {effects[-1]: constant(0.0)})
    precision = 1 + _FIRST_SD**2 * _INFORMATION * most_rows
    return BinaryRows(outcome, offset, slopes, math.ceil(_NODES_PER_SD * math.sqrt(precision)))
