"""Reading and checking the matrices and graphs that users give."""

from __future__ import annotations

import sys
from hashlib import blake2b
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.array_supports import TOLERANCE
from posteriori.errors import ModelError
from posteriori.graph import is_symbolic
from posteriori.graph.sparse import is_sparse

if TYPE_CHECKING:
    from scipy.sparse import csc_array


class Graph(NamedTuple):
    """The weights between neighbours, and the areas' `labels` if the graph came with any.

    One that `is_listed`, as pairs of neighbours, cannot show the areas that have none.
    """

    weights: csc_array
    labels: np.ndarray | None
    is_listed: bool = False


def read_graph(given: object, name: str) -> Graph:
    """A square matrix, a frame labelled by area, or a table of neighbours in two columns."""
    from scipy.sparse import csc_array

    if is_sparse(given):
        return Graph(csc_array(given), None)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(given, pandas.DataFrame):
        rows, columns = given.index.astype(str), given.columns.astype(str)
        is_square = len(rows) == len(columns) and rows.is_unique and set(rows) == set(columns)
        if is_square:
            square = given.to_numpy()[:, columns.get_indexer(rows)]
            return Graph(csc_array(_numbers(square, name)), given.index.to_numpy())
    table = np.asarray(given)
    is_two_by_two = table.shape == (2, 2) and table.dtype.kind in "biuf" and not table.trace()
    if table.ndim != 2 or table.shape[1] != 2 or is_two_by_two:
        return Graph(csc_array(checked_symmetric(table, name)), None)
    if (table != table).any() or (table == None).any():  # noqa: E711
        raise ModelError(f"{name} has a pair of neighbours with a gap. Leave that pair out.")
    try:
        labels, codes = np.unique(table, return_inverse=True)
    except TypeError:
        raise ModelError(f"{name} mixes text and numbers. Name all areas alike.") from None
    pairs = codes.reshape(-1, 2)
    listed = csc_array((np.ones(len(pairs)), pairs.T), shape=(len(labels),) * 2)
    return Graph(csc_array(listed + listed.T > 0, dtype=float), labels, is_listed=True)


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
