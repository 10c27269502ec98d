"""Binary rows with a logit link in small groups, whose integrals need no exponential at each node.

With η = a + s z, a row's likelihood is 1 / (1 + exp(∓a) exp(∓s z)). If all groups share their
nodes, the first factor is computed once a row, and the second once a node.
"""

import math
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, places_in_runs
from posteriori.graph import Node, constant, substitute, symbol, symbols_in
from posteriori.graph.elementwise import apply
from posteriori.graph.gradient import scalar_gradient
from posteriori.reductions.quadrature.nesting import Nesting
from posteriori.reductions.quadrature.row_term import RowTerm

# Rows of a group. With more, its integrand is so narrow that nodes of its own cost less.
_MOST_ROWS = 128
# Trials in an average group of binomial rows. With more, a logarithm for each row at each of the
# group's own nodes costs less than a product over the trials at each node of a lattice.
_MOST_TRIALS = 16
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
    node = _in_minus_softplus(term.expression)
    if node is None or node.op != "where":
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


def with_a_row_for_each_trial(nesting: Nesting) -> Nesting:
    """Binomial rows with few trials as binary ones, which a lattice takes; any others as they are.

    Merging equal binary rows leaves such rows too.
    """
    term, found = nesting.term, _as_binomial(nesting.term)
    if found is None:
        return nesting
    trials = found.events + found.failures
    are_counts = not ((found.events % 1).any() or (found.failures % 1).any()) and trials.min() >= 1
    if not are_counts or trials.sum() > _MOST_TRIALS * nesting.factors[-1].groups:
        return nesting
    rows = np.repeat(np.arange(len(trials)), trials.astype(int))
    by_trial, outcome = term.of_rows(rows), symbol("data")
    by_trial.expression = -apply(
        "softplus", apply("where", outcome, -found.log_odds, found.log_odds)
    )
    in_use = symbols_in([found.log_odds])
    by_trial.data = {own: column for own, column in by_trial.data.items() if own in in_use}
    by_trial.data[outcome] = (places_in_runs(trials.astype(int)) < found.events[rows]) * 1.0
    factors = tuple(factor._replace(codes=factor.codes[rows]) for factor in nesting.factors)
    expanded = replace(
        nesting, term=by_trial, factors=factors, log_constant=found.log_constant, is_by_trial=True
    )
    return nesting if binary_rows(expanded) is None else expanded


class _Binomial(NamedTuple):
    """`log_constant` is the sum of the log binomial coefficients."""

    events: FloatArray
    failures: FloatArray
    log_odds: Node
    log_constant: float


def _as_binomial(term: RowTerm) -> _Binomial | None:
    """The term in that form, if it is data - events × softplus(-η) - failures × softplus(η)."""
    counts: dict[Node, FloatArray] = {}
    log_constant, parts = 0.0, [term.expression]
    for part in parts:
        if part.op == "add":
            parts += part.args
        elif part in term.data:
            log_constant += term.data[part].sum()
        elif (
            part.op != "multiply"
            or part.args[0] not in term.data
            or (argument := _in_minus_softplus(part.args[1])) is None
            or argument in counts
        ):
            return None
        else:
            counts[argument] = term.data[part.args[0]]
    for log_odds, negated in permutations(counts, 2):
        if len(counts) == 2 and negated.op == "negative" and negated.args[0] is log_odds:
            return _Binomial(counts[negated], counts[log_odds], log_odds, log_constant)
    return None


def _in_minus_softplus(node: Node) -> Node | None:
    """The x for which the node is -softplus(x)."""
    is_of_that_form = node.op == "negative" and node.args[0].op == "softplus"
    return node.args[0].args[0] if is_of_that_form else None
