"""Checking the matrices and graphs that users give."""

from __future__ import annotations

from hashlib import blake2b
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.array_supports import TOLERANCE
from posteriori.errors import ModelError
from posteriori.graph import is_symbolic
from posteriori.graph.sparse import is_sparse

if TYPE_CHECKING:
    from scipy.sparse import csc_array


def checked_symmetric(
    given: object, name: str, labels: np.ndarray | None = None
) -> FloatArray | csc_array:
    """A copy of a known, square, finite and symmetric matrix. A sparse one stays sparse."""
    from scipy.sparse import csc_array

    matrix = csc_array(given, dtype=float) if is_sparse(given) else _numbers(given, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ModelError(f"{name} has shape {matrix.shape}, but it needs to be a square matrix.")
    if not np.isfinite(matrix.data if is_sparse(matrix) else matrix).all():
        entries = csc_array(matrix).tocoo()
        bad = np.argmin(np.isfinite(entries.data))
        place = f"{row_name(entries.row[bad], labels)} and {row_name(entries.col[bad], labels)}"
        raise ModelError(f"{name} is {entries.data[bad]} between {place}. Give it finite numbers.")
    differences = abs(matrix - matrix.T)
    if differences.max() > TOLERANCE * abs(matrix).max():
        row, column = np.unravel_index(differences.argmax(), matrix.shape)
        first, second = row_name(row, labels), row_name(column, labels)
        raise ModelError(
            f"{name} is not symmetric: it is {matrix[row, column]:g} from {first} to {second}, but "
            f"{matrix[column, row]:g} the other way. Correct it; if only one triangle is filled "
            "in, add its transpose."
        )
    symmetric = (matrix + matrix.T) / 2
    if is_sparse(symmetric):
        symmetric = csc_array(symmetric)
        symmetric.sum_duplicates()
        symmetric.eliminate_zeros()
    return symmetric


def _numbers(given: object, name: str) -> FloatArray:
    if is_symbolic(given):
        raise ModelError(f"{name} must be known, and cannot depend on an unknown.")
    try:
        return np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(f"{name} needs to be a square matrix of numbers.") from None


def row_name(row: int | np.integer, labels: np.ndarray | None) -> str:
    """A row of a matrix, for a message."""
    return f"row {row} (counting from 0)" if labels is None else repr(labels.tolist()[row])


def refuse_indefinite(name: str, advice: str) -> NoReturn:
    """Raise the error for a matrix without a Cholesky factor."""
    raise ModelError(f"{name} is not positive definite. {advice}")


def digest_of(*matrices: FloatArray | csc_array) -> str:
    """A text that differs between any two lists of matrices."""
    digest = blake2b(digest_size=16)
    for matrix in matrices:
        digest.update(repr(matrix.shape).encode())
        if is_sparse(matrix):
            digest.update(np.r_[matrix.indptr, matrix.indices].astype(np.int64).data)
        digest.update(np.ascontiguousarray(matrix.data if is_sparse(matrix) else matrix).data)
    return digest.hexdigest()
