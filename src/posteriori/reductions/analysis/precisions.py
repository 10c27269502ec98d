"""The precision of each kind of Gaussian prior, as known sparse matrices times weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import Distribution, Flat, MultivariateNormal
from posteriori.distributions.array_supports import diagonal
from posteriori.distributions.paths import Path
from posteriori.distributions.structured import PrecisionSumNormal, StructuredNormal
from posteriori.graph import Node, Operand, Shape, Tensor, as_node, solve_triangular
from posteriori.graph.structure import positions_of, take

_LOG_2PI = float(np.log(2 * np.pi))


class Entries(NamedTuple):
    """A symmetric matrix whose lower triangle sums `coefficients * weights[which]`."""

    rows: IntArray
    columns: IntArray
    coefficients: FloatArray
    which: IntArray

    @classmethod
    def of(cls, matrices: Sequence[sparse.sparray | FloatArray]) -> Entries:
        """The sum of some matrices, each times its own weight."""
        lowers = [sparse.tril(matrix, format="coo") for matrix in matrices]
        return cls.joined(
            [cls(x.row, x.col, x.data, np.full(x.nnz, k)) for k, x in enumerate(lowers)]
        )

    @classmethod
    def joined(cls, parts: Sequence[Entries]) -> Entries:
        """The sum of matrices with the same weights."""
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def moved(self, places: int, weights: int) -> Entries:
        """The same block further down the diagonal, with its weights further on too."""
        rows, columns = self.rows + places, self.columns + places
        return Entries(rows, columns, self.coefficients, self.which + weights)


class Comparison(NamedTuple):
    """Small matrices of some `order` that bound how a precision changes with its weights.

    They are `weights @ reading`. If each is at least c times what it was, so is the precision.
    """

    reading: sparse.csr_array
    order: int = 1


class PriorPrecision(NamedTuple):
    """That of a Gaussian about 0, over its flat elements.

    Any `constraints` C have orthonormal rows, and the prior holds C x = 0. `log_constant` is twice
    the log density at 0.
    """

    entries: Entries
    weights: Node
    log_constant: Operand
    comparison: Comparison | None
    constraints: sparse.csr_array | None = None


def prior_precision(
    prior: Distribution, shape: Shape, multiplier: Node | None = None
) -> PriorPrecision:
    """The precision of an unknown of this shape, times a multiplier.

    The prior is `GAUSSIAN` or `STRUCTURED`. Any other family counts as a Normal of its scale.
    """
    if isinstance(prior, Flat):
        nothing = Entries.of([sparse.csr_array((1, 1))])
        return PriorPrecision(nothing, as_node([1.0]), 0.0, _alike(1))
    common = 1.0 if multiplier is None or multiplier.size > 1 else multiplier.reshape(())
    if isinstance(prior, StructuredNormal):
        return _structured(prior, common)
    if isinstance(prior, PrecisionSumNormal):
        return _precision_sum(prior, common)
    if isinstance(prior, Path):
        return _path(prior, common)
    if isinstance(prior, MultivariateNormal):
        assert multiplier is None
        return _correlated(as_node(prior.chol), math.prod(shape))
    scale = prior.scale if multiplier is None else multiplier * prior.scale
    return _independent(as_node(scale), shape)


def _alike(count: int, order: int = 1) -> Comparison:
    """The weights are themselves the matrices that bound the precision."""
    return Comparison(sparse.eye_array(count, format="csr"), order)


def _distinct(values: Node, shape: Shape) -> tuple[Node, IntArray]:
    """A vector without the repeats that indexing made, and each element's place in it."""
    source, positions = values, positions_of(values.shape)
    if values.op == "take":
        source, positions = values.args[0], values.value
    used, which = np.unique(np.broadcast_to(positions, shape).ravel(), return_inverse=True)
    return take(source, used), which


def _independent(scale: Node, shape: Shape) -> PriorPrecision:
    sds, which = _distinct(scale, shape)
    own, weights = np.arange(len(which)), 1 / (sds * sds)
    log_constant = np.sum(np.bincount(which) * np.log(weights)) - len(own) * _LOG_2PI
    entries = Entries(own, own, np.ones(len(own)), which)
    return PriorPrecision(entries, weights, log_constant, _alike(weights.size))


def _correlated(cholesky: Node, size: int) -> PriorPrecision:
    """Each group's vector has the same precision, whose entries are the weights."""
    order = len(cholesky)
    half = solve_triangular(cholesky, np.eye(order))
    rows, columns = np.tril_indices(order)
    starts = np.arange(0, size, order)[:, None]
    which = np.tile(rows * order + columns, len(starts))
    entries = Entries((starts + rows).ravel(), (starts + columns).ravel(), which * 0.0 + 1, which)
    log_constant = -2 * len(starts) * np.sum(np.log(diagonal(cholesky))) - size * _LOG_2PI
    weights = as_node(half.T @ half).reshape(-1)
    return PriorPrecision(entries, weights, log_constant, _alike(weights.size, order))


def _structured(prior: StructuredNormal, multiplier: Operand) -> PriorPrecision:
    structure = prior.structure
    weight = as_node(prior.sd * multiplier).reshape(1) ** -2
    log_constant = structure.log_determinant + structure.rank * (np.log(weight[0]) - _LOG_2PI)
    entries = Entries.of(
        [structure.dense_precision if structure.precision is None else structure.precision]
    )
    constraints = structure.constraints if structure.constraints.shape[0] else None
    return PriorPrecision(entries, weight, log_constant, _alike(1), constraints)


def _precision_sum(prior: PrecisionSumNormal, multiplier: Operand) -> PriorPrecision:
    pencil, weights = prior.pencil, as_node(prior.weights / multiplier**2)
    comparison = None
    if pencil.spectrum is not None:  # the eigenvalues lie on a line, so its ends bound them all
        eigenvalues = pencil.spectrum[1]
        along = eigenvalues[np.ptp(eigenvalues, axis=1).argmax()]
        comparison = Comparison(sparse.csr_array(eigenvalues[:, [along.argmin(), along.argmax()]]))
    log_constant = pencil.log_determinant(weights) - pencil.size * _LOG_2PI
    return PriorPrecision(Entries.of(pencil.matrices), weights, log_constant, comparison)


def _path(prior: Path, multiplier: Operand) -> PriorPrecision:
    """Σ_t (Σ_j c[j][t] x[t - j])² / scale[t]², where c[0] is 1 and the others are minus the lags.

    Known lags go into the matrices. Each product with a lag that is not known is a weight.
    """
    count = len(prior.positions)
    scales, own = _distinct(as_node(prior.scale * multiplier), (count,))
    precisions = 1 / (scales * scales)
    steps = np.arange(count)
    lags: list[Tensor] = [np.ones(1), *(-lag for lag in prior.lags)]
    parts, weights, start = [], [precisions], precisions.size
    for j, first in enumerate(lags):
        for k, second in list(enumerate(lags))[j:count]:
            times, product = steps[k:], first * second
            if type(product) is not Node:
                known = np.broadcast_to(product, count)[times]
                used = times[known != 0]
                parts.append(Entries(used - j, used - k, known[known != 0], own[used]))
                continue
            weights.append(product * (take(precisions, own) if scales.size > 1 else precisions))
            which = start + times % weights[-1].size
            parts.append(Entries(times - j, times - k, np.ones(len(times)), which))
            start += weights[-1].size
    if_allowed = np.sum(np.bincount(own) * np.log(precisions)) - count * _LOG_2PI
    log_constant = np.where(prior.allowed[0] != 0, if_allowed, -np.inf)
    comparison = _alike(precisions.size) if len(weights) == 1 else None
    joined = as_node(np.concatenate(weights))
    return PriorPrecision(Entries.joined(parts), joined, log_constant, comparison)
