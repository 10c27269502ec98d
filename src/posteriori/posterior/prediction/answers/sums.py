"""Weighted sums of an expected outcome over rows, in memory that does not grow with rows × draws.

Where the outcome is linear in the unknowns, the rows are summed first: Σ w (X b) = (Σ w X) b.
Otherwise a block of rows at a time meets all the draws.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node, topological
from posteriori.graph.structure import positions_of, take
from posteriori.inference.fit import Fit
from posteriori.methods.threads import Workers
from posteriori.posterior.prediction.element_rules import broadcast_from
from posteriori.posterior.prediction.targets import (
    STREAMED_NUMBERS,
    Target,
    expected_blocks,
    shape_of,
)

# The rows are split into at most so many jobs, whatever the number of threads.
_MOST_JOBS = 16
# Operations. A longer expression is not searched for linearity, since the search is recursive.
_LONGEST_SEARCHED = 300
# Numbers in a matrix of each subgroup's weight on each element of an unknown: 32 MB.
_LARGEST_WEIGHTS = 1 << 22


class _NotLinear(Exception):
    """The rows cannot be summed before the draws come in."""


class _Terms(NamedTuple):
    """For each row: its subgroup, and the flat position and the weight of what it adds."""

    subgroup: IntArray
    positions: IntArray
    weights: FloatArray

    def sums(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.subgroup, self.weights * values[self.positions]), float)


def linear_sums(expected: Node, weights: FloatArray, subgroup: IntArray) -> Node | None:
    """Each subgroup's sum as an expression without rows, if one value per row is linear."""
    if expected.ndim != 1 or len(topological([expected])) > _LONGEST_SEARCHED:
        return None
    try:
        return _summed(expected, _Terms(subgroup, np.arange(len(subgroup)), weights))
    except _NotLinear:
        return None


def _summed(node: Node, terms: _Terms) -> Node:
    def of_argument(arg: Node) -> _Terms:
        positions = broadcast_from(arg.shape, node.shape, terms.positions)
        return terms._replace(positions=np.broadcast_to(positions, terms.positions.shape))

    if node.op == "constant":
        return as_node(terms.sums(node.value.ravel()))
    if node.op == "reshape":
        return _summed(node.args[0], terms)
    if node.op == "take":
        positions = node.value.ravel()[terms.positions]
        return _summed(node.args[0], terms._replace(positions=positions))
    if node.op == "symbol" or node.size == 1:
        return _of_elements(node, terms)
    if node.op in ("add", "subtract"):
        left, right = (_summed(arg, of_argument(arg)) for arg in node.args)
        return left + right if node.op == "add" else left - right
    if node.op == "negative":
        return -_summed(node.args[0], terms)
    if node.op == "multiply":
        for factor, other in (node.args, node.args[::-1]):
            if factor.op == "constant":
                weights = terms.weights * factor.value.ravel()[of_argument(factor).positions]
                return _summed(other, of_argument(other)._replace(weights=weights))
            if factor.size == 1:
                return take(factor, 0) * _summed(other, of_argument(other))
    is_plain_product = node.op == "matmul" and not any(node.value) and node.shape[1] == 1
    if is_plain_product and node.args[0].op == "constant":
        matrix, vector = node.args
        summed_rows = np.stack([terms.sums(column) for column in matrix.value.T], 1)
        return as_node(summed_rows) @ _flat(vector)
    is_short = node.size < len(terms.subgroup) and node.size <= _LONGEST_SEARCHED
    if is_short:
        return _of_elements(node, terms)
    raise _NotLinear


def _of_elements(node: Node, terms: _Terms) -> Node:
    """A weight on each element for each subgroup, times the elements."""
    shape = (int(terms.subgroup[-1]) + 1, node.size)
    if math.prod(shape) > _LARGEST_WEIGHTS:
        raise _NotLinear
    cells = terms.subgroup * node.size + terms.positions
    return as_node(np.bincount(cells, terms.weights, math.prod(shape)).reshape(shape)) @ _flat(node)


def _flat(node: Node) -> Node:
    return take(node, positions_of((node.size,)))


def streamed_sums(
    fit: Fit,
    target: Target,
    values: Mapping[Node, FloatArray],
    weights: FloatArray,
    subgroup: IntArray,
) -> FloatArray:
    """Each subgroup's sum, shaped (subgroup, class, draw). Rows are in their subgroups' order."""
    rows, subgroups = len(subgroup), subgroup[-1] + 1
    count, classes = math.prod(fit.solution.shape), math.prod(shape_of(target)[1:])
    block = expected_blocks(target, values, count)
    rows_at_once = max(1, STREAMED_NUMBERS // (count * classes))
    jobs = min(_MOST_JOBS, rows // rows_at_once + 1)
    edges = np.unique(np.linspace(0, rows, jobs + 1, dtype=int))
    sums_from: dict[int, FloatArray] = {}

    def add_up(first: int, last: int) -> None:
        offset = subgroup[first]
        sums = sums_from[first] = np.zeros((subgroup[last - 1] - offset + 1, classes * count))
        for start in range(first, last, rows_at_once):
            stop = min(start + rows_at_once, last)
            with np.errstate(all="ignore"):
                outcomes = block(start * classes, stop * classes).reshape(stop - start, -1)
            present = np.arange(subgroup[start], subgroup[stop - 1] + 1)
            shares = (present[:, None] == subgroup[start:stop]) * weights[start:stop]
            sums[present - offset] += shares @ outcomes

    with Workers(fit.settings.threads) as workers:
        workers.run([partial(add_up, *ends) for ends in pairwise(edges)], rows * classes * count)
    totals = np.zeros((subgroups, classes * count))
    for first in edges[:-1]:  # in a fixed order, so that threads do not change the rounding
        totals[subgroup[first] : subgroup[first] + len(sums_from[first])] += sums_from[first]
    return totals.reshape(subgroups, classes, count)
