"""Any discrete unknowns whose joint values can be listed: the terms are worked out for each."""

import math
from collections.abc import Sequence

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.errors import listed
from posteriori.graph import Node, as_node, substitute, symbols_in, topological
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.special import logsumexp
from posteriori.graph.structure import (
    broadcast_to,
    join,
    positions_of,
    rearrange,
    reshape,
    scatter,
    take,
    total,
)
from posteriori.graph.traverse import dependents, rebuild
from posteriori.methods.threads import Workers
from posteriori.model import Unknown
from posteriori.model.coordinates import add_up
from posteriori.reductions.discrete.drawing import draw_category, drawn_in_blocks
from posteriori.reductions.discrete.terms import SplitModel, log_joint
from posteriori.reductions.reduction import Reduction, Values

# So few cases each get a copy of the terms, which is simplified for its values.
FEW_CASES = 8
# So do more, up to this many, if the terms cannot take an axis of cases. Each copy is compiled.
_MOST_COPIES = 512
MOST_NUMBERS = 20_000_000  # cases times rows; each gradient computes them all
_MOST_ELEMENTS = 30  # each is an axis of NumPy's meshgrid, which allows 32


def joint_values(unknowns: Sequence[Unknown], most: int) -> Values | None:
    """Every combination of the unknowns' values, along a first axis; None if there are too many."""
    choices: list[FloatArray] = []
    for unknown in unknowns:
        values = unknown.prior.support.values
        if values is None or unknown.prior.event_shape:
            return None
        if len(choices) + unknown.symbol.size > _MOST_ELEMENTS:
            return None
        choices += [values] * unknown.symbol.size
        if math.prod(map(len, choices)) > most:
            return None
    grids = iter(np.meshgrid(*choices, indexing="ij"))
    cases: Values = {}
    for node in (unknown.symbol for unknown in unknowns):
        columns = [next(grids).ravel() for _ in range(node.size)]
        cases[node] = np.stack(columns, axis=1, dtype=float).reshape(-1, *node.shape)
    return cases


def sum_over_cases(parts: SplitModel) -> Reduction | None:
    """log Σ_cases prior × terms."""
    symbols = [unknown.symbol for unknown in parts.unknowns]
    terms = add_up([np.sum(term) for term in parts.log_densities({})])
    widest = max(node.size for node in dependents(topological([terms]), symbols))
    if (cases := joint_values(parts.unknowns, max(MOST_NUMBERS // widest, FEW_CASES))) is None:
        return None
    count = _count(cases)
    log_likelihood = _copied(terms, cases) if count <= FEW_CASES else _in_each_case(terms, cases)
    log_priors = [_log_prior(unknown, cases) for unknown in parts.unknowns]
    if log_likelihood is None or any(log_prior is None for log_prior in log_priors):
        return None
    log_joints = log_joint(add_up(log_priors), log_likelihood)

    def restore(given: Values, draws: int, rng: np.random.Generator, workers: Workers) -> Values:
        def draw(log_weights: FloatArray) -> IntArray:
            return draw_category(log_weights.T, rng)

        drawn = drawn_in_blocks([log_joints], given, (draws,), draw).astype(int)
        return {node: values[drawn] for node, values in cases.items()}

    names = listed(unknown.name for unknown in parts.unknowns)
    step = f"Summed over the {count} cases of {names}, and drew them back."
    return parts.summed_out([logsumexp(log_joints)], step, restore)


def _count(cases: Values) -> int:
    return len(next(iter(cases.values())))


def _log_prior(unknown: Unknown, cases: Values) -> Node | None:
    """The unknown's log prior in each case."""
    if not symbols_in(unknown.prior.leaves()).isdisjoint(cases):
        return _in_each_case(as_node(unknown.log_prior()), cases)
    values = cases[unknown.symbol]
    return as_node(np.sum(unknown.prior.log_density(values), axis=tuple(range(1, values.ndim))))


def _in_each_case(term: Node, cases: Values) -> Node | None:
    """A scalar term as a vector over the cases; None if that would take too many copies."""
    vectorised = _vectorised(term, cases)
    if vectorised is None and _count(cases) <= _MOST_COPIES:
        return _copied(term, cases)
    return vectorised


def _copied(term: Node, cases: Values) -> Node:
    rows = zip(*cases.values(), strict=True)
    copies = [substitute([term], dict(zip(cases, row, strict=True)))[0] for row in rows]
    return join(np.stack, copies)


def _vectorised(term: Node, cases: Values) -> Node | None:
    """The term with a first axis of cases; None if it has a scan or a factorisation of them."""
    count = _count(cases)
    by_case = {node: as_node(values) for node, values in cases.items()}
    for node in topological([term]):
        if any(arg in by_case for arg in node.args):
            if (result := _with_case_axis(node, by_case, count)) is None:
                return None
            by_case[node] = result
    return broadcast_to(by_case.get(term, term), (count,))


def _with_case_axis(node: Node, by_case: dict[Node, Node], count: int) -> Node | None:
    """One operation, of whose arguments those in `by_case` have a first axis of cases."""
    first, shape = node.args[0], (count, *node.shape)

    def in_all_cases(positions: IntArray, size: int) -> IntArray:
        return np.add.outer(np.arange(count) * size, positions)

    def aligned(arg: Node) -> Node:
        padding = (1,) * (node.ndim - arg.ndim)
        return reshape(by_case[arg], (count, *padding, *arg.shape)) if arg in by_case else arg

    def repeated(arg: Node) -> Node:
        if arg in by_case:
            return by_case[arg]
        return take(arg, in_all_cases(positions_of(arg.shape), 0))

    if node.op in PRIMITIVES:
        return rebuild(node, [aligned(arg) for arg in node.args])
    if node.op == "take":
        return take(by_case[first], in_all_cases(node.value, first.size))
    if node.op == "reshape":
        return reshape(by_case[first], shape)
    if node.op == "sum":
        return total(by_case[first], [axis + 1 for axis in node.value])
    if node.op == "scatter":
        pieces = zip(node.args, node.value, strict=True)
        return scatter([(repeated(x), in_all_cases(at, node.size)) for x, at in pieces], shape)
    if node.op == "matmul":
        return _matrix_product(node, by_case)
    return None


def _matrix_product(node: Node, by_case: dict[Node, Node]) -> Node:
    """Where only one factor varies, its cases are stacked into one tall matrix."""
    a, b = (
        _transposed(by_case.get(arg, arg)) if is_transposed else by_case.get(arg, arg)
        for arg, is_transposed in zip(node.args, node.value, strict=True)
    )
    rows, columns = node.shape
    if b.ndim == 2:
        return (a.reshape(-1, len(b)) @ b).reshape(-1, rows, columns)
    if a.ndim == 2:  # A B = (B' A')'
        stacked = _transposed(b).reshape(-1, a.shape[1]) @ a.T
        return _transposed(stacked.reshape(-1, columns, rows))
    return total(a[..., None] * b[:, None], [2])


def _transposed(matrices: Node) -> Node:
    return rearrange(lambda positions: positions.mT, matrices)
