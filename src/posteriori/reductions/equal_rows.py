"""Merging rows that have the same distribution, so that each is computed once.

Rows with the same parameters form a cell. Bernoulli trials in a cell become one binomial row, an
exponential family keeps a few values with the cell's sufficient statistics, and any other keeps
each distinct value once, weighted by how often it occurs.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import Bernoulli, Binomial, Distribution
from posteriori.distributions.counts import log_choose
from posteriori.graph import Node, as_node, constant
from posteriori.model import Model, Observation
from posteriori.model.model import plain
from posteriori.reductions.analysis.rowwise import row_wise
from posteriori.reductions.pooled_values import POOLED, Cells
from posteriori.reductions.reduction import Reduction

_FEWEST_ROWS = 200  # fewer cost a gradient next to nothing
_MOST_REMAINING = 0.7  # the share of rows that may remain; weighted rows cost a little more
# A sample of so many times √n rows expects 30 equal pairs or more, if enough rows repeat to merge.
_SAMPLE_PER_ROOT = 10
_LEAST_SAVING = 20  # times fewer rows, for that sample to be worth drawing

# Gives an observation's distribution for some of its rows.
_ForRows = Callable[[IntArray], Distribution]


class _Distinct(NamedTuple):
    """The first row of each set of equal rows, and the set to which every row belongs."""

    first_rows: IntArray
    codes: IntArray


class _Merged(NamedTuple):
    """Fewer rows, and the constant that makes their log likelihood that of the original rows."""

    observation: Observation
    log_constant: float


def merge_equal_rows(model: Model) -> Reduction | None:
    """The model with fewer, weighted rows, and the same likelihood."""
    observations, factors, phrases = list(model.observations), list(model.factors), []
    for position, observed in enumerate(model.observations):
        if (merged := _merged(observed)) is not None:
            observations[position] = merged.observation
            factors.append(constant(merged.log_constant))
            before, after = len(observed.values), len(merged.observation.values)
            phrases.append(f"the {before} rows of {observed.name!r} into {after}")
    if not phrases:
        return None
    smaller = replace(model, observations=tuple(observations), factors=tuple(factors))
    return Reduction(smaller, f"Merged {' and '.join(phrases)} with the same likelihood.")


def _merged(observed: Observation) -> _Merged | None:
    if len(observed.batch_shape) != 1 or (count := len(observed.values)) < _FEWEST_ROWS:
        return None
    parameters = _row_parameters(observed.distribution, count)
    if (rows := row_wise(list(parameters.values()), count)) is None:
        return None
    if (distinct := _distinct_rows([node.value for node in rows.sources], count)) is None:
        return None

    def for_rows(kept: IntArray) -> Distribution:
        selected = dict(zip(parameters, map(plain, rows.select(kept)), strict=True))
        return observed.distribution.map_rows(
            lambda leaf, axes: selected.get(id(leaf), leaf) if np.ndim(leaf) > axes else leaf
        )

    weights = np.ones(count) if observed.weights is None else observed.weights
    for merge in (_as_binomial, _as_pooled_values, _as_distinct_values):
        if (merged := merge(observed, weights, distinct, for_rows)) is not None:
            return merged
    return None


def kinds_of_rows(values: Node, count: int) -> tuple[Node, IntArray]:
    """A vector with a value for each set of rows that are alike in these, and each row's set."""
    if values.size == 1:
        return values.reshape(1), np.zeros(count, int)
    if (rows := row_wise([values], count)) is not None:
        distinct = _distinct_rows([node.value for node in rows.sources], count)
        if distinct is not None:
            return rows.select(distinct.first_rows)[0], distinct.codes
    return values, np.arange(count)


def _row_parameters(distribution: Distribution, count: int) -> dict[int, Node]:
    """The parameters that have a value for each row, by their `id`."""
    parameters = {}

    def note(leaf: Node | FloatArray, event_axes: int) -> None:
        if np.ndim(leaf) > event_axes and len(leaf) == count:
            parameters[id(leaf)] = as_node(leaf)

    distribution.map_rows(note)
    return parameters


def _as_binomial(
    observed: Observation, weights: FloatArray, cells: _Distinct, for_rows: _ForRows
) -> _Merged | None:
    if type(observed.distribution) is not Bernoulli or (weights % 1).any():
        return None
    trials = np.bincount(cells.codes, weights)
    successes = np.bincount(cells.codes, weights * observed.values)
    binomial = Binomial(trials, for_rows(cells.first_rows).p)
    merged = replace(observed, values=successes, distribution=binomial, weights=None)
    return _Merged(merged, -float(np.sum(log_choose(trials, successes))))


def _as_pooled_values(
    observed: Observation, weights: FloatArray, cells: _Distinct, for_rows: _ForRows
) -> _Merged | None:
    pool = POOLED.get(type(observed.distribution))
    most_values = 2 * observed.values[0].size * len(cells.first_rows)
    if pool is None or most_values > _MOST_REMAINING * len(weights) or not weights.all():
        return None
    totals = np.asarray(np.bincount(cells.codes, weights), float)
    with np.errstate(all="ignore"):
        pooled = pool(observed.values, Cells(cells.codes, weights, totals))
    if not np.all(observed.distribution.support.contains(pooled.values)):  # they overflowed
        return None
    kept = pooled.weights > 0
    merged = replace(
        observed,
        values=pooled.values[kept],
        distribution=for_rows(np.broadcast_to(cells.first_rows, kept.shape)[kept]),
        weights=pooled.weights[kept],
    )
    return _Merged(merged, pooled.log_constant)


def _as_distinct_values(
    observed: Observation, weights: FloatArray, cells: _Distinct, for_rows: _ForRows
) -> _Merged | None:
    if (distinct := _distinct_rows([cells.codes, observed.values], len(weights))) is None:
        return None
    merged = replace(
        observed,
        values=observed.values[distinct.first_rows],
        distribution=for_rows(distinct.first_rows),
        weights=np.bincount(distinct.codes, weights),
    )
    return _Merged(merged, 0.0)


def _distinct_rows(tables: list[FloatArray | IntArray], count: int) -> _Distinct | None:
    """The rows that agree in all the tables, column by column; None once too few repeat."""
    most_distinct = _MOST_REMAINING * count
    codes, first_rows = np.zeros(count, dtype=np.int64), np.zeros(1, dtype=np.int64)
    for table in tables:
        for column in table.reshape(count, -1).T:
            splits_nothing = np.array_equal(column[first_rows][codes], column)
            if splits_nothing:
                continue
            if _hardly_repeats(column):
                return None
            values = np.unique(column)
            if len(values) > most_distinct:
                return None
            pairs = codes * len(values) + np.searchsorted(values, column)
            _, first_rows, codes = np.unique(pairs, return_index=True, return_inverse=True)
            if len(first_rows) > most_distinct:
                return None
    return _Distinct(first_rows, codes)


def _hardly_repeats(column: FloatArray | IntArray) -> bool:
    """Whether a sample of a long column has no value twice, which spares sorting all of it."""
    size = int(_SAMPLE_PER_ROOT * np.sqrt(len(column)))
    if _LEAST_SAVING * size > len(column):
        return False
    rows = np.random.default_rng(0).choice(len(column), size, replace=False)
    return len(np.unique(column[rows])) == size
