"""Merging rows that have the same distribution, so that each is computed once."""

from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.distributions import Bernoulli, Binomial
from posteriori.distributions.counts import log_choose
from posteriori.graph import Node, as_node, constant, topological
from posteriori.graph.indexing import at
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import reshape, scatter, take
from posteriori.graph.traverse import rebuild
from posteriori.model import Model, Observation
from posteriori.model.model import plain
from posteriori.reductions.pooled_values import POOLED, Kinds
from posteriori.reductions.reduction import Reduction

_FEWEST_ROWS = 200
_WORTHWHILE = 0.7  # the largest share of rows that may remain


def merge_equal_rows(model: Model) -> Reduction | None:
    """Each distinct row once, weighted by how often it occurs, or a few for their statistics."""
    observations, factors, counts = list(model.observations), list(model.factors), []
    for position, each in enumerate(model.observations):
        if (merged := _merged(each)) is not None:
            observations[position], correction = merged
            factors.append(constant(correction))
            counts.append(
                f"the {len(each.values)} rows of {each.name!r} into {len(merged[0].values)}"
            )
    if not counts:
        return None
    smaller = replace(model, observations=tuple(observations), factors=tuple(factors))
    return Reduction(smaller, f"Merged {' and '.join(counts)} that tell as much.")


def _merged(observed: Observation) -> tuple[Observation, float] | None:
    if len(observed.batch_shape) != 1 or (count := len(observed.values)) < _FEWEST_ROWS:
        return None
    leaves: dict[int, Node] = {}

    def note(leaf: Any, event_axes: int) -> None:
        if np.ndim(leaf) > event_axes and len(leaf) == count:
            leaves[id(leaf)] = as_node(leaf)

    observed.distribution.map_rows(note)
    rows = _Rows(list(leaves.values()), count)
    if rows.keys is None or (alike := _distinct(rows.keys, count)) is None:
        return None
    weights = np.ones(count) if observed.weights is None else observed.weights

    def distribution(kept: np.ndarray) -> Any:
        picked = dict(zip(leaves, map(plain, rows.select(kept)), strict=True))
        return observed.distribution.map_rows(
            lambda leaf, axes: picked.get(id(leaf), leaf) if np.ndim(leaf) > axes else leaf
        )

    first, codes = alike
    family = type(observed.distribution)
    if family is Bernoulli and not (weights % 1).any():
        totals, successes = (np.bincount(codes, weights * x) for x in (1, observed.values))
        binomial = Binomial(totals, distribution(first).p)
        orders = float(np.sum(log_choose(totals, successes)))
        return replace(observed, values=successes, distribution=binomial, weights=None), -orders
    is_few = 2 * observed.values[0].size * len(first) <= _WORTHWHILE * count
    if family in POOLED and is_few and weights.all():
        with np.errstate(all="ignore"):
            kinds = Kinds(codes, weights, np.bincount(codes, weights))
            values, totals, rest = POOLED[family](observed.values, kinds)
        if np.all(observed.distribution.support.contains(values)):  # unless they overflowed
            kept = totals > 0
            merged = distribution(np.broadcast_to(first, kept.shape)[kept])
            return replace(
                observed, values=values[kept], distribution=merged, weights=totals[kept]
            ), rest
    if (equal := _distinct([codes, observed.values], count)) is None:
        return None
    first, codes = equal
    values, totals = observed.values[first], np.bincount(codes, weights)
    return replace(observed, values=values, distribution=distribution(first), weights=totals), 0.0


def _distinct(keys: list[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The first row of each kind and every row's kind; None if too few rows repeat."""
    codes, first = np.zeros(count, dtype=np.int64), np.zeros(1, dtype=np.int64)
    for column in (column for key in keys for column in key.reshape(count, -1).T):
        if np.array_equal(column[first][codes], column):
            continue
        values = np.unique(column)
        if len(values) > _WORTHWHILE * count:
            return None
        pairs = codes * len(values) + np.searchsorted(values, column)
        _, first, codes = np.unique(pairs, return_index=True, return_inverse=True)
        if len(first) > _WORTHWHILE * count:
            return None
    return first, codes


class _Rows:
    """Expressions that are computed row by row. `keys` are the data that set a row apart.

    `keys` is None if a row also depends on its position, as after a scan.
    """

    def __init__(self, outputs: list[Node], count: int) -> None:
        self.outputs, self.count = outputs, count
        self.row_args: dict[Node, list[int]] = {}
        keys, pending = [], list(outputs)
        while pending:
            node = pending.pop()
            if node in self.row_args:
                continue
            slots = self._slots(node)
            if slots is None:
                self.keys: list[np.ndarray] | None = None
                return
            self.row_args[node] = slots
            pending += [node.args[slot] for slot in slots]
            if not slots:
                keys.append(node.value)
        self.keys = keys

    def _slots(self, node: Node) -> list[int] | None:
        """Which arguments have a row for each of the node's."""
        if node.op == "constant":
            return []
        long = [k for k, arg in enumerate(node.args) if arg.shape[:1] == (self.count,)]
        if node.op in PRIMITIVES:
            return [k for k in long if node.args[k].ndim == node.ndim]
        if node.op == "take":
            return [0] if long and _within_rows(node.value, node.args[0], self.count) else []
        if node.op == "scatter" and len(long) == len(node.args):
            return long if all(_within_rows(x, node, self.count) for x in node.value) else None
        along_rows = node.op == "reshape" or (
            node.op in ("sum", "matmul")
            and not (0 in node.value if node.op == "sum" else node.value[0])
        )
        return [0] if along_rows and 0 in long else None

    def select(self, rows: np.ndarray) -> list[Node]:
        """The outputs for these rows alone."""
        new: dict[Node, Node] = {}
        for node in (each for each in topological(self.outputs) if each in self.row_args):
            slots, shape = self.row_args[node], (len(rows), *node.shape[1:])
            args = [new[arg] if k in slots else arg for k, arg in enumerate(node.args)]
            if node.op == "constant":
                new[node] = constant(at(node.value, rows))
            elif node.op == "take":
                new[node] = take(args[0], node.value[: len(rows)] if slots else node.value[rows])
            elif node.op == "scatter":
                places = [positions[: len(rows)] for positions in node.value]
                new[node] = scatter(list(zip(args, places, strict=True)), shape)
            else:
                new[node] = reshape(args[0], shape) if node.op == "reshape" else rebuild(node, args)
        return [new[output] for output in self.outputs]


def _within_rows(positions: np.ndarray, table: Node, count: int) -> bool:
    """Whether row i of `positions` points into row i of the table, at the same places for all i."""
    width = table.size // count
    inside = positions.reshape(count, -1) - width * np.arange(count)[:, None]
    return bool(inside[0].max() < width and (inside == inside[0]).all())
