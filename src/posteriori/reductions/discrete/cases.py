"""Any discrete unknowns whose joint values can be listed: the terms are worked out for each."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori.errors import listed
from posteriori.graph import Node, as_node, substitute, symbols_in, topological
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.special import logsumexp
from posteriori.graph.structure import positions_of, reshape, scatter, take, total
from posteriori.graph.traverse import dependents, rebuild
from posteriori.model import Unknown
from posteriori.model.coordinates import add_up
from posteriori.reductions.discrete.terms import (
    Split,
    chosen,
    drawn_in_blocks,
    with_prior,
)
from posteriori.reductions.reduction import Reduction, Values

# A few cases are each a copy of the terms; so are more, if the terms cannot take an axis of cases.
FEW_CASES, _MOST_COPIES = 8, 512
MOST_NUMBERS = 20_000_000  # cases times rows


def joint_values(unknowns: Sequence[Unknown], most: int) -> Values | None:
    """Every combination of the unknowns' values, along a first axis; None if there are too many."""
    choices: list[np.ndarray] = []
    for each in unknowns:
        values = each.prior.support.values
        if values is None or each.prior.event_shape or each.symbol.size > 30:
            return None
        choices += [values] * each.symbol.size
        if math.prod(map(len, choices)) > most or len(choices) > 30:
            return None
    columns = iter(np.meshgrid(*choices, indexing="ij"))
    return {
        each.symbol: np.stack(
            [next(columns).ravel() for _ in range(each.symbol.size)], axis=1, dtype=float
        ).reshape(-1, *each.symbol.shape)
        for each in unknowns
    }


def sum_over_cases(parts: Split) -> Reduction | None:
    """log Σ_cases prior × terms."""
    symbols = [each.symbol for each in parts.unknowns]
    terms = add_up([np.sum(each) for each in parts.nodes({})])
    widest = max(each.size for each in dependents(topological([terms]), symbols))
    if (cases := joint_values(parts.unknowns, max(MOST_NUMBERS // widest, FEW_CASES))) is None:
        return None
    count = len(cases[symbols[0]])
    likelihood = _by_case(terms, cases) if count > FEW_CASES else None
    priors = [_log_prior(each, cases) for each in parts.unknowns]
    if (likelihood is None and count > _MOST_COPIES) or any(each is None for each in priors):
        return None
    if likelihood is None:
        likelihood = _copies(terms, cases)
    scores = with_prior(add_up(priors), likelihood)

    def restore(given: Values, draws: int, rng: np.random.Generator, workers: Any) -> Values:
        picked = drawn_in_blocks([scores], given, (draws,), lambda x: chosen(x.T, rng))
        return {node: x[picked.astype(int)] for node, x in cases.items()}

    names = listed(each.name for each in parts.unknowns)
    step = f"Summed over the {count} cases of {names}, and drew them back."
    return parts.summed([logsumexp(scores)], step, restore)


def _log_prior(unknown: Unknown, cases: Values) -> Any:
    values = cases[unknown.symbol]
    if symbols_in(unknown.prior.leaves()).isdisjoint(cases):
        return np.sum(unknown.prior.log_density(values), axis=tuple(range(1, values.ndim)))
    term = as_node(unknown.log_prior())
    found = _by_case(term, cases)
    return _copies(term, cases) if found is None and len(values) <= _MOST_COPIES else found


def _copies(term: Node, cases: Values) -> Node:
    rows = zip(*cases.values(), strict=True)
    copies: Any = [substitute([term], dict(zip(cases, row, strict=True)))[0] for row in rows]
    return as_node(np.stack(copies))


def _by_case(term: Node, cases: Values) -> Node | None:
    """The term with a first axis of cases; None if it has a scan or a factorisation of them."""
    new = {node: as_node(values) for node, values in cases.items()}
    count = len(next(iter(cases.values())))

    def shifted(positions: np.ndarray, size: int) -> np.ndarray:
        return np.add.outer(np.arange(count) * size, positions)

    def every(node: Node) -> Any:
        return new[node] if node in new else take(node, shifted(positions_of(node.shape), 0))

    for node in topological([term]):
        if not any(arg in new for arg in node.args):
            continue
        first, shape = node.args[0], (count, *node.shape)
        if node.op in PRIMITIVES:
            args = [
                reshape(new[x], (count, *[1] * (node.ndim - x.ndim), *x.shape)) if x in new else x
                for x in node.args
            ]
            found = rebuild(node, args)
        elif node.op == "take":
            found = take(new[first], shifted(node.value, first.size))
        elif node.op == "reshape":
            found = reshape(new[first], shape)
        elif node.op == "sum":
            found = total(new[first], [axis + 1 for axis in node.value])
        elif node.op == "scatter":
            pieces = zip(node.args, node.value, strict=True)
            found = scatter([(every(x), shifted(at, node.size)) for x, at in pieces], shape)
        elif node.op == "matmul":
            found = _product(node, new)
        else:
            return None
        new[node] = found
    return as_node(np.broadcast_to(new.get(term, term), (count,)))


def _product(node: Node, new: dict[Node, Node]) -> Node:
    pairs = zip(node.args, node.value, strict=True)
    sides: list[Any] = [(new.get(x, x), flip) for x, flip in pairs]
    a, b = (np.swapaxes(x, -1, -2) if flip else x for x, flip in sides)
    rows, columns = node.shape
    if b.ndim == 2:
        return as_node(a.reshape(-1, len(b)) @ b).reshape(-1, rows, columns)
    if a.ndim == 2:
        product = np.swapaxes(b, 1, 2).reshape(-1, a.shape[1]) @ a.T
        return as_node(np.swapaxes(product.reshape(-1, columns, rows), 1, 2))
    return as_node(np.sum(a[..., None] * b[:, None], axis=2))
