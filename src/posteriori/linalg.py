"""Least squares in square-root form: upper-triangular T that stand for Gram matrices T'T.

Every function also takes stacks of matrices along leading axes.
"""

from __future__ import annotations

from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    from scipy.sparse import sparray

# Tall matrices are absorbed in blocks that stay in the cache.
_BLOCK_NUMBERS = 1 << 15
_PANEL = 16  # columns that LAPACK reflects together
_WIDE = 256  # columns from which larger panels and blocks pay
_FEWEST_PRECONDITIONED = 32  # columns; fewer are reflected as quickly
# Added to a Gram matrix with a unit diagonal, for each column: well above its rounding errors.
_SHIFT = 1e-14
_MANY_COLUMNS = 600  # from which a factorisation takes longer than importing SciPy
# Of an eigenvalue to the largest. The singular vectors are then orthogonal to ten digits.
_SMALLEST_SQUARE = 1e-6
_ROWS_AT_ONCE = 2048  # in each block of a QR factorisation
_BLOCKS_PER_CALL = 8  # NumPy copies what it factors, so a call gets only this many blocks


@cache
def _lapack() -> ModuleType:
    from scipy.linalg import lapack

    return lapack


def triangular(table: np.ndarray) -> np.ndarray:
    """The R of a QR factorisation, in blocks of rows that fit the cache. Loads no SciPy."""
    block = max(_ROWS_AT_ONCE, 4 * table.shape[-1])
    while table.ndim == 2 and table.size and len(table) > 2 * block:
        whole, width = len(table) // block, table.shape[1]
        blocks = table[: whole * block].reshape(whole, block, width)
        parts = [
            np.reshape(np.linalg.qr(blocks[k : k + _BLOCKS_PER_CALL], mode="r"), (-1, width))
            for k in range(0, whole, _BLOCKS_PER_CALL)
        ]
        parts.append(table[whole * block :])
        table = np.concatenate(parts)
    return np.asarray(np.linalg.qr(table, mode="r"))


def wide_triangular(table: np.ndarray) -> np.ndarray:
    """As `triangular`, but from the Gram matrix if the columns are many and that loses little."""
    rows, columns = table.shape
    is_worth_scipy = rows >= columns >= _MANY_COLUMNS and np.isfinite(table).all()
    return triangle_of(table) if is_worth_scipy else triangular(table)


def thin_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As NumPy's. A large matrix that is well conditioned goes through its Gram matrix."""
    if _MANY_COLUMNS <= len(matrix) < matrix.shape[1]:
        right, values, left = thin_svd(matrix.T)
        return left.T, values, right.T
    if len(matrix) >= matrix.shape[1] >= _MANY_COLUMNS:
        squares, right = np.linalg.eigh(matrix.T @ matrix)
        if squares[0] > _SMALLEST_SQUARE * squares[-1]:
            values, right = np.sqrt(squares[::-1]), right[:, ::-1].copy()
            return matrix @ right / values, values, right.T
    return np.linalg.svd(matrix, full_matrices=False)


def add_rows(triangle: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The triangle R with R'R = T'T + rows'rows, in O(p²) a row and without forming squares."""
    if triangle.ndim > 2 or rows.ndim > 2:
        batch = np.broadcast_shapes(triangle.shape[:-2], rows.shape[:-2])
        parts = [np.broadcast_to(part, batch + part.shape[-2:]) for part in (triangle, rows)]
        return triangular(np.concatenate(parts, axis=-2))
    order = len(triangle)
    if len(rows) == 1 and order <= _PANEL:  # the case of tight loops
        return _lapack().dtpqrt(0, order, triangle, rows)[0]
    if order >= _WIDE and len(rows) == order and not np.tril(rows, -1).any():
        # A second triangle takes a third of the work of a full square.
        return _lapack().dtpqrt(order, 2 * _PANEL, triangle, rows)[0]
    step = max(_BLOCK_NUMBERS // order, 256)
    panel = min(order, _PANEL)
    if order >= _WIDE:
        step, panel = 4 * step, 4 * panel
    for start in range(0, len(rows), step):
        triangle = _lapack().dtpqrt(0, panel, triangle, rows[start : start + step])[0]
    return triangle


def solve_with_row(triangle: np.ndarray, row: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """One triangle [U c; 0 ρ] after one more row, and the solution of U x = c, for tight loops."""
    lapack = _lapack()
    triangle = lapack.dtpqrt(0, min(len(triangle), _PANEL), triangle, (row,))[0]
    return triangle, lapack.dtrtrs(triangle[:, :-1], triangle[:-1, -1])[0]


def triangle_of(rows: np.ndarray) -> np.ndarray:
    """The triangle R with R'R = rows'rows, for one matrix.

    Factoring rows'rows is several times faster than reflections, but squares the condition number.
    It is kept only where that leaves about ten digits. Otherwise many rows are first divided by an
    approximate factor, after which their squares lose nothing (shifted Cholesky QR).
    """
    order = rows.shape[1]
    if len(rows) >= order:
        gram = rows.T @ rows
        triangle, failed = _lapack().dpotrf(gram)
        if not failed:
            scaled = triangle / np.sqrt(gram.diagonal())
            # The estimate is in the 1-norm, which overstates the loss in a large matrix.
            if _lapack().dtrcon(scaled)[0] * max(order, 10) > 0.02:
                return triangle
        if order >= _FEWEST_PRECONDITIONED and len(rows) >= 4 * order:
            squares = gram.diagonal()
            shift = _SHIFT * order * np.where(squares > 0, squares, 1.0)
            rough, failed = _lapack().dpotrf(gram + np.diag(shift))
            if not failed:
                whitened = solve_upper(rough, rows, transposed=True)
                return triangular(_root_of(whitened.T @ whitened) @ rough)
    if order >= _WIDE and len(rows) < 2 * order:
        triangle = np.zeros((order, order))
        triangle[: len(rows)] = triangular(rows)
        return triangle
    return add_rows(np.zeros((order, order)), rows)


def triangle_of_gram(gram: np.ndarray) -> np.ndarray:
    """A triangle R with R'R = gram, which may be singular. Its error is that of the squares."""
    triangle, failed = _lapack().dpotrf(gram)
    if not failed:
        return triangle
    sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    return triangular(_root_of(gram / np.outer(sizes, sizes)) * sizes)


def _root_of(gram: np.ndarray) -> np.ndarray:
    """A square S with S'S = gram, by pivoted Cholesky. What is lost in rounding becomes 0."""
    factor, order, rank, _ = _lapack().dpstrf(gram)
    root = np.zeros_like(gram)
    root[:rank, order - 1] = np.triu(factor[:rank])
    return root


def solve_upper(triangle: np.ndarray, vectors: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Solve T x = b, or T'x = b, for vectors b along the last axis."""
    if not vectors.size:
        return vectors
    if triangle.ndim == 2:
        if vectors.ndim == 1:
            return _lapack().dtrtrs(triangle, vectors, 0, transposed)[0]
        columns = vectors.reshape(-1, len(triangle)).T
        return _lapack().dtrtrs(triangle, columns, 0, transposed)[0].T.reshape(vectors.shape)
    # LU never pivots an upper triangle, so it is back substitution; reversing makes T' upper.
    if transposed:
        return solve_upper(triangle.mT[..., ::-1, ::-1], vectors[..., ::-1])[..., ::-1]
    return np.linalg.solve(triangle, vectors[..., None])[..., 0]


def covariance_factor(triangle: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of (T'T)⁻¹."""
    upper = triangular(np.linalg.inv(triangle).mT)
    return upper.mT * np.sign(np.diagonal(upper, axis1=-2, axis2=-1))[..., None, :]


def log_determinant(triangle: np.ndarray) -> FloatArray:
    """log |det T|."""
    return np.log(np.abs(np.diagonal(triangle, axis1=-2, axis2=-1))).sum(-1)


def null_space(matrix: np.ndarray) -> np.ndarray:
    """Columns that span the vectors which one matrix sends to zero, whatever its columns' units.

    A column of zeros gives its own unit vector, unmixed with others.
    """
    sizes = np.abs(matrix).max(axis=0, initial=0.0)
    used, units = sizes > 0, np.eye(len(sizes))
    scaled = matrix[:, used] / sizes[used]
    if not scaled.size or (rank := np.linalg.matrix_rank(scaled)) == used.sum():
        return units[:, ~used]
    mixed = np.linalg.svd(scaled)[2][rank:].T / sizes[used, None]
    return np.hstack([units[:, ~used], units[:, used] @ mixed])


def rank_within(
    triangle: np.ndarray, directions: np.ndarray, tolerance: float | FloatArray
) -> IntArray:
    """The rank of T along some directions, where each column of T has that relative error."""
    sizes = np.linalg.norm(triangle, axis=-2, keepdims=True) @ np.abs(directions)
    seen = triangle @ directions / np.where(sizes > 0, sizes, 1.0)
    return np.linalg.matrix_rank(seen, tol=tolerance)


def linked_rows(matrix: sparray) -> list[IntArray]:
    """The sets of two or more rows of a sparse matrix that are joined by shared columns."""
    from scipy.sparse.csgraph import connected_components

    used = (matrix != 0).astype(float)
    part = connected_components(used @ used.T, directed=False)[1]
    return [np.flatnonzero(part == label) for label in np.flatnonzero(np.bincount(part) > 1)]


def pivot_columns(matrix: sparray) -> IntArray:
    """A column for each row of a sparse matrix, so that the square of them is well conditioned."""
    from scipy.linalg import qr

    rows = matrix.tocsr()
    pivots = np.asarray(abs(rows).argmax(axis=1))
    for linked in linked_rows(rows):
        pivots[linked] = qr(rows[linked].toarray(), mode="r", pivoting=True)[1][: len(linked)]
    return pivots
