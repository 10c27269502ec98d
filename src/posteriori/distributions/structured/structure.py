"""`Structure`: a known Gaussian pattern of dependence, factored once."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions.array_supports import REAL_VECTORS
from posteriori.distributions.structured.matrices import (
    checked_symmetric,
    digest_of,
    refuse_indefinite,
    row_name,
)
from posteriori.distributions.structured.subspace import Subspace
from posteriori.distributions.supports import Support
from posteriori.errors import ModelError
from posteriori.graph import Tensor
from posteriori.graph.sparse import is_sparse, sparse_product

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

    from posteriori.sparse import Factor

# Rows of a matrix that is held dense: 800 MB for each copy
MOST_DENSE = 10_000
# A smaller partial correlation in a computed inverse is rounding, and stands for an exact 0.
_ROUNDING = 1e-11
# An inverse counts as sparse up to this share of entries, and from this many rows.
_SPARSE_SHARE = 0.05
_FEWEST_SPARSE = 100
# A smaller pivot, relative to the diagonal, is the rounding error of a singular matrix.
_SMALLEST_PIVOT = 1e-12

# A model function states its matrices again each time that it runs.
_IN_USE: WeakValueDictionary[str, Structure] = WeakValueDictionary()


class Structure:
    """The covariance of `size` effects at an sd of 1. Make one with a `from_` method.

    It has a sparse `precision`, or else only the covariance's `cholesky` factor. A singular
    precision comes with `constraints` C, whose rows are orthonormal, and describes the vectors
    with C x = 0. `digest` tells structures apart.
    """

    def __init__(
        self,
        digest: str,
        name: str,
        precision: csc_array | None = None,
        subspace: Subspace | None = None,
        cholesky: FloatArray | None = None,
    ) -> None:
        from scipy.sparse import csr_array

        self.digest, self.name, self.precision, self._subspace = digest, name, precision, subspace
        self._is_from_covariance = cholesky is not None
        if cholesky is not None:
            self.cholesky = cholesky
        self.size: int = len(self.cholesky) if precision is None else precision.shape[0]
        self.support: Support = subspace or REAL_VECTORS
        self.constraints: csr_array = (
            subspace.constraints if subspace else csr_array((0, self.size))
        )
        self.rank: int = self.size - self.constraints.shape[0]

    @classmethod
    def from_precision(
        cls,
        matrix: object,
        constraints: object = None,
        name: str = "The precision",
        labels: np.ndarray | None = None,
    ) -> Structure:
        """The rows of `constraints` span the matrix's null space. `labels` are for messages."""
        from scipy.sparse import csc_array

        precision = csc_array(checked_symmetric(matrix, name, labels))
        limits = csc_array((0, precision.shape[0]) if constraints is None else constraints)

        def make(digest: str) -> Structure:
            subspace = Subspace(limits) if limits.shape[0] else None
            structure = cls(digest, name, precision, subspace)
            if not structure._has_clear_pivots():
                refuse_indefinite(
                    name, "For the singular precision of a map, use po.ICAR or car()."
                )
            return structure

        return _shared("precision " + digest_of(precision, limits.astype(float)), make)

    @classmethod
    def from_covariance(
        cls, matrix: object, name: str = "The covariance", labels: np.ndarray | None = None
    ) -> Structure:
        """An inverse that proves to be sparse, as a pedigree's is, becomes the `precision`."""
        shape = matrix.shape if is_sparse(matrix) else np.asarray(matrix).shape
        if max(shape, default=0) > MOST_DENSE:
            raise ModelError(
                f"{name} has over {MOST_DENSE:,} rows, which is the limit for a covariance. Give "
                "its inverse, as a sparse precision."
            )
        checked = checked_symmetric(matrix, name, labels)
        covariance = checked.toarray() if is_sparse(checked) else checked

        def make(digest: str) -> Structure:
            from scipy.linalg import lapack

            cholesky, failed_at = lapack.dpotrf(covariance, lower=1)
            is_small = cholesky.diagonal() ** 2 < _SMALLEST_PIVOT * covariance.diagonal()
            if failed_at or is_small.any():
                row = row_name(failed_at - 1 if failed_at else is_small.argmax(), labels)
                refuse_indefinite(
                    name,
                    f"It leaves no variance for {row}, given those before. Correct it; if it is "
                    "singular, as with identical twins, add a little to its diagonal.",
                )
            return cls(digest, name, _inverse_if_sparse(cholesky), cholesky=cholesky)

        return _shared("covariance " + digest_of(covariance), make)

    @classmethod
    def from_graph(
        cls,
        weights: object,
        scaled: bool = False,
        name: str = "The graph",
        labels: np.ndarray | None = None,
    ) -> Structure:
        """The intrinsic autoregression on a graph (Besag 1974), which sums to 0 in each part.

        An island has an independent effect. If `scaled`, the variances of each part have a
        geometric mean of 1 (Freni-Sterrantino, Ventrucci and Rue 2018).
        """
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        links = sparse.csc_array(checked_symmetric(weights, name, labels))
        if links.min() < 0:
            row = row_name(links.indices[links.data.argmin()], labels)
            raise ModelError(
                f"{name} has a negative weight for {row}. Give 1, or a positive weight, between "
                "neighbours, and 0 elsewhere."
            )
        links = sparse.csc_array(links - sparse.diags_array(links.diagonal()))
        links.eliminate_zeros()
        degrees, part = links.sum(axis=0), connected_components(links, directed=False)[1]
        precision = sparse.diags_array(np.where(degrees > 0, degrees, 1.0)) - links
        members = sparse.csr_array((np.ones(len(part)), (part, np.arange(len(part)))))
        part_sizes = np.bincount(part)
        sums = members[np.flatnonzero(part_sizes > 1)]
        structure = cls.from_precision(precision, sums, name)
        if not scaled:
            return structure
        typical_variances = np.exp(members @ np.log(structure.variances) / part_sizes)
        return cls.from_precision(precision * typical_variances[part], sums, name)

    @cached_property
    def factor(self) -> Factor:
        """The factor of the sparse precision."""
        assert self.precision is not None
        return factor_of(self.precision, self.name, self.constraints)

    def _has_clear_pivots(self) -> bool:
        assert self.precision is not None
        if not np.isfinite(self.factor.log_determinant):
            return False
        return bool((self.factor.pivots() > _SMALLEST_PIVOT * self.precision.diagonal()).all())

    @cached_property
    def cholesky(self) -> FloatArray:
        """A dense L with L L' the covariance: triangular, or with constraints of `rank` columns."""
        if self.size > MOST_DENSE:
            raise ModelError(f"{self.name} has too many rows for a dense covariance.")
        covariance = self.factor.solve(np.eye(self.size))
        if self._subspace is None:
            return np.linalg.cholesky(covariance)
        free = self._subspace.unconstrain(self._subspace.unconstrain(covariance).T)
        return np.asarray(self._subspace.transform(np.linalg.cholesky(free).T)[0]).T

    @cached_property
    def log_determinant(self) -> float:
        """That of the precision, among the vectors that meet the constraints."""
        if self._is_from_covariance:
            return -2 * float(np.log(self.cholesky.diagonal()).sum())
        return self.factor.log_determinant

    @cached_property
    def variances(self) -> FloatArray:
        """The diagonal of the covariance."""
        if self._is_from_covariance:
            return np.sum(self.cholesky**2, axis=1)
        return self.factor.variances()

    @cached_property
    def _inverse_cholesky(self) -> FloatArray:
        from scipy.linalg import lapack

        return lapack.dtrtri(self.cholesky, lower=1)[0]

    @property
    def dense_precision(self) -> FloatArray:
        """The inverse of a covariance that has no sparse one."""
        return self._inverse_cholesky.T @ self._inverse_cholesky

    def squared_length(self, x: Tensor) -> Tensor:
        """x'Qx for vectors along the last axis, where Q is the precision."""
        if self.precision is None:
            return np.sum((x @ self._inverse_cholesky.T) ** 2, axis=-1)
        return quadratic_form(self.precision, x)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
        """That many vectors."""
        noise = rng.standard_normal((*shape, self.size))
        if self._is_from_covariance:
            return noise @ self.cholesky.T
        return self.factor.correlate(noise.reshape(-1, self.size).T).T.reshape(noise.shape)

    def conditional(
        self, known: IntArray, values: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """The means of the other elements given `values` of the `known` ones, and noise about them.

        Each has a row for each row of `values`, and the noise is for an sd of 1. Constraints play
        no part: they only fix the level of the known elements, which the others follow.
        """
        new = np.setdiff1d(np.arange(self.size), known)
        noise = rng.standard_normal((len(new), len(values)))
        if self.precision is None:
            order = np.r_[known, new]
            reordered, count = self.cholesky[order], len(known)
            cholesky = np.linalg.cholesky(reordered @ reordered.T)
            slopes = np.linalg.solve(cholesky[:count, :count].T, cholesky[count:, :count].T)
            return values @ slopes, (cholesky[count:, count:] @ noise).T
        is_all_new = self.constraints[:, known].count_nonzero(axis=1) == 0
        constraints = self.constraints[np.flatnonzero(is_all_new)][:, new]
        factor = factor_of(self.precision[new][:, new], self.name, constraints)
        means = -factor.solve(self.precision[new][:, known] @ values.T)
        return means.T, factor.correlate(noise).T

    def __repr__(self) -> str:
        return f"<{self.size} x {self.size}>"


def quadratic_form(matrix: csc_array, x: Tensor) -> Tensor:
    """x'Mx along the last axis, from one triangle of a symmetric matrix."""
    from scipy.sparse import tril

    mixed = sparse_product(2 * tril(matrix, -1), x) + matrix.diagonal() * x
    return np.sum(x * mixed, axis=-1)


def factor_of(precision: csc_array, name: str, constraints: csr_array | None = None) -> Factor:
    """The factor of a matrix of the user's."""
    from posteriori.sparse import Pattern, TooDense
    from posteriori.sparse.factor import MOST_ENTRIES

    try:
        pattern = Pattern(precision, constraints)
    except TooDense:
        raise ModelError(
            f"{name} links so many rows that its Cholesky factor would have over "
            f"{MOST_ENTRIES:,} entries. Keep fewer rows, or only their closer links."
        ) from None
    return pattern.factor(pattern.values_of(precision))


def _shared(digest: str, make: Callable[[str], Structure]) -> Structure:
    structure = _IN_USE.get(digest)
    if structure is None:
        structure = _IN_USE[digest] = make(digest)
    return structure


def _inverse_if_sparse(cholesky: FloatArray) -> csc_array | None:
    from scipy import sparse
    from scipy.linalg import lapack

    if len(cholesky) < _FEWEST_SPARSE:
        return None
    lower = lapack.dpotri(cholesky, lower=1)[0]
    sizes = np.sqrt(lower.diagonal())
    rows, columns = np.nonzero(abs(lower) > np.outer(_ROUNDING * sizes, sizes))
    if 2 * len(rows) > _SPARSE_SHARE * lower.size:
        return None
    triangle = sparse.csc_array((lower[rows, columns], (rows, columns)), shape=lower.shape)
    return sparse.csc_array(triangle + sparse.tril(triangle, -1).T)
