"""The precision matrix of each kind of Gaussian prior, as known numbers times a few expressions."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import (
    Cauchy,
    Flat,
    Laplace,
    Logistic,
    MultivariateNormal,
    Normal,
    StudentT,
)
from posteriori.distributions.paths import Path
from posteriori.distributions.structured import PrecisionSumNormal, StructuredNormal
from posteriori.graph import Node, Operand, as_node, solve_triangular
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import positions_of
from posteriori.model import Unknown

# Correlated elements of one group. A longer vector is dense, and its factor would be expensive.
_MOST_CORRELATED = 50
# With a known scale, these are near enough to a Normal for a map that need only be approximate.
_NEARLY_NORMAL = (StudentT, Cauchy, Laplace, Logistic)


class Entries(NamedTuple):
    """A symmetric matrix by one triangle. An entry is `weights * factors[left] * factors[right]`.

    Entries in one place add up. Factor 0 is the number 1.
    """

    rows: IntArray
    columns: IntArray
    weights: FloatArray
    left: IntArray
    right: IntArray


class Precision(NamedTuple):
    """A prior's precision over its unknown's flat elements, and its `factors` from the second on.

    Any `constraints` C have orthonormal rows, and the prior holds C x = 0.
    """

    entries: Entries
    factors: list[Node]
    constraints: sparse.csr_array | None = None


def entries_of(
    rows: IntArray,
    columns: IntArray,
    weights: FloatArray | float,
    left: IntArray | int,
    right: IntArray | int,
) -> Entries:
    """Entries from parts that broadcast."""
    parts = np.broadcast_arrays(rows, columns, np.asarray(weights, float), left, right)
    return Entries(*(part.ravel() for part in parts))


def joined(parts: list[Entries]) -> Entries:
    """The sum of the matrices."""
    return Entries(*map(np.concatenate, zip(*parts, strict=True)))


def flat_factor(value: Operand) -> Node:
    """An expression as a plain vector."""
    return with_labels(as_node(value).reshape(-1), [None])


def precision_of(unknown: Unknown) -> Precision | None:
    """That of the unknown's prior, if it is sparse."""
    prior, shape = unknown.prior, unknown.symbol.shape
    family = type(prior)  # a subclass may have another density
    if family is Flat:
        return Precision(entries_of(np.arange(0), np.arange(0), 0.0, 0, 0), [])
    if family is Normal or (family in _NEARLY_NORMAL and as_node(prior.scale).op == "constant"):
        scale, elements = as_node(prior.scale), positions_of(shape)
        own = 1 + positions_of(scale.shape)
        return Precision(entries_of(elements, elements, 1.0, own, own), [flat_factor(1 / scale)])
    if family is MultivariateNormal and np.ndim(prior.chol) == 2:
        return _of_correlated_groups(as_node(prior.chol), unknown.symbol.size)
    if len(shape) != 1:
        return None
    if isinstance(prior, Path):
        return _of_path(prior)
    if isinstance(prior, StructuredNormal) and prior.structure.precision is not None:
        constraints = prior.structure.constraints
        entries = _known_matrix(prior.structure.precision, 1, 1)
        factors = [flat_factor(1 / as_node(prior.sd))]
        return Precision(entries, factors, constraints if constraints.shape[0] else None)
    if isinstance(prior, PrecisionSumNormal):
        parts = [_known_matrix(matrix, 1 + k, 0) for k, matrix in enumerate(prior.pencil.matrices)]
        return Precision(joined(parts), [flat_factor(prior.weights)])
    return None


def _known_matrix(matrix: sparse.sparray, left: int, right: int) -> Entries:
    lower = sparse.tril(matrix, format="coo")
    return entries_of(lower.row, lower.col, lower.data, left, right)


def _of_correlated_groups(cholesky: Node, size: int) -> Precision | None:
    if (width := len(cholesky)) > _MOST_CORRELATED:
        return None
    inverse = as_node(solve_triangular(cholesky, np.eye(width)))
    rows, columns = np.tril_indices(width)
    starts = np.arange(0, size, width)[:, None]
    entries = entries_of(starts + rows, starts + columns, 1.0, 1 + rows * width + columns, 0)
    return Precision(entries, [flat_factor(inverse.T @ inverse)])


def _of_path(path: Path) -> Precision:
    """T'T, where T takes the path to its shocks: T[t, t - back] = -lag[back][t] / scale[t]."""
    count, scale = len(path.positions), as_node(path.scale)
    lags = [as_node(lag) for lag in (-np.ones(1), *path.lags)][:count]
    times = np.arange(count)
    factors, weights, own_factors = [flat_factor(1 / scale)], [], []
    for lag in lags:
        if lag.op == "constant":
            weights.append(np.broadcast_to(lag.value, count))
            own_factors.append(1 + times % scale.size)
        else:
            first = 1 + sum(factor.size for factor in factors)
            factors.append(flat_factor(lag / scale))
            weights.append(np.ones(count))
            own_factors.append(first + times % factors[-1].size)
    if len(factors) == scale.size == 1:  # the products of the lags can be added up beforehand
        bands = [weight[back:] for back, weight in enumerate(weights)]
        shocks = sparse.diags_array(bands, offsets=-np.arange(len(lags)), shape=(count, count))
        return Precision(_known_matrix(shocks.T @ shocks, 1, 1), factors)
    parts = []
    for near, far in combinations_with_replacement(range(len(lags)), 2):
        products = weights[near] * weights[far]
        t = far + np.flatnonzero(products[far:])
        left, right = own_factors[near][t], own_factors[far][t]
        parts.append(entries_of(t - near, t - far, products[t], left, right))
    return Precision(joined(parts), factors)
