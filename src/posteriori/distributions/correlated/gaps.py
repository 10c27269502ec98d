"""Multivariate normal observations in which some elements are missing."""

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions.base import Distribution
from posteriori.distributions.guards import guarded
from posteriori.distributions.multivariate import MultivariateNormal
from posteriori.distributions.symmetric import LOG_ROOT_2PI
from posteriori.errors import DataError
from posteriori.graph import Node, Tensor, as_node, cholesky, solve_triangular
from posteriori.graph.indexing import at
from posteriori.graph.structure import scatter

# In elements. Shorter vectors have their factorisation written out, for all patterns at once.
_LONGEST_WRITTEN_OUT = 10


class MultivariateNormalWithGaps(MultivariateNormal):
    """A vector's density is that of the elements that are not NaN. Draws are of whole vectors.

    It is a class of its own, since the closed forms and statistics of whole vectors do not hold.
    """

    delegates = True

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        if type(x) is Node:
            return super().log_density(x)
        is_seen = ~np.isnan(x)
        difference = np.where(is_seen, np.nan_to_num(x) - self.mean, 0.0)
        cov = self.cov
        if cov.ndim > 2 or difference.shape != x.shape:
            terms = _with_factors(cholesky(_padded(cov, is_seen)), difference)
        else:
            size = x.shape[-1]
            by_row = _by_pattern(cov, difference.reshape(-1, size), is_seen.reshape(-1, size))
            terms = by_row.reshape(x.shape[:-1])
        return terms - is_seen.sum(-1) * LOG_ROOT_2PI

    def check_values(
        self, name: str, values: ArrayLike, row_numbers: ArrayLike | None = None
    ) -> None:
        values = np.asarray(values, dtype=float)
        if np.isnan(values).all():
            raise DataError(f"Every value of {name!r} is missing, so there is nothing to observe.")
        super().check_values(name, np.where(np.isnan(values), 0.0, values), row_numbers)


def has_gaps(distribution: Distribution, values: FloatArray) -> bool:
    """Whether these are vectors of a multivariate normal, and some of their elements are NaN."""
    return type(distribution) is MultivariateNormal and bool(np.isnan(values).any())


def with_gaps_of(values: FloatArray, simulated: FloatArray) -> FloatArray:
    """Simulated data sets, along the first axis, that lack what the observed values lack."""
    is_missing = np.isnan(values).reshape(simulated.shape[1:])
    return np.where(is_missing, np.nan, simulated) if is_missing.any() else simulated


def _padded(cov: Tensor, is_seen: BoolArray) -> Tensor:
    """The covariance of the seen elements, with a standard normal in place of each other one."""
    are_both_seen = is_seen[..., :, None] & is_seen[..., None, :]
    return np.where(are_both_seen, cov, np.eye(is_seen.shape[-1]))


def _with_factors(factors: Tensor, difference: Tensor) -> Tensor:
    """-|L⁻¹ d|²/2 - log|L|, with a factor L for each vector d."""
    z = solve_triangular(factors, np.expand_dims(difference, -1))
    log_pivots = np.log(np.diagonal(factors, axis1=-2, axis2=-1))
    return -0.5 * np.sum(z * z, axis=(-2, -1)) - np.sum(log_pivots, axis=-1)


def _by_pattern(cov: Tensor, difference: Tensor, is_seen: BoolArray) -> Tensor:
    """The same for rows with one covariance, which is factorised once for each pattern of gaps."""
    patterns, pattern_of_row = np.unique(is_seen, axis=0, return_inverse=True)
    size = is_seen.shape[1]
    if size <= _LONGEST_WRITTEN_OUT and len(patterns) > size:
        return _with_factors(at(cholesky(_padded(cov, patterns)), pattern_of_row), difference)
    pieces = []
    for number, pattern in enumerate(patterns):
        rows, seen = np.flatnonzero(pattern_of_row == number), np.flatnonzero(pattern)
        if seen.size:
            factor = cholesky(at(at(cov, seen), seen, 1))
            z = solve_triangular(factor, at(at(difference, rows), seen, 1).T)
            terms = -0.5 * np.sum(z * z, axis=0) - np.sum(np.log(np.diagonal(factor)))
            pieces.append((as_node(terms), rows))
    terms = scatter(pieces, (len(is_seen),))
    return terms.value if terms.op == "constant" else terms
