"""`KnownMatrix`: a matrix or a graph, read from any of the forms that it may be given in."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table, encode, read_table
from posteriori.data.matrices import files
from posteriori.data.reading import label_array
from posteriori.errors import DataError, ModelError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FORMS = (
    "a square frame with the labels as its index and columns, a square array or SciPy sparse "
    "matrix, or a table of neighbours with two columns"
)


@dataclass(frozen=True, eq=False)
class KnownMatrix:
    """A square matrix, in the order of its sorted `labels` if it has any.

    One that `is_of_pairs` came as a table of neighbours. It has the number of times that each
    pair was listed, either way round.
    """

    values: FloatArray | csr_array
    labels: np.ndarray | None = None
    is_of_pairs: bool = False

    @property
    def size(self) -> int:
        """The number of rows."""
        return int(self.values.shape[0])

    def record(self) -> dict[str, object]:
        """What a file holds of it: arrays, which `read_matrix` takes back."""
        record: dict[str, object] = {"labels": self.labels, "is_of_pairs": self.is_of_pairs}
        if isinstance(self.values, np.ndarray):
            return record | {"dense": self.values}
        entries = self.values.tocoo()
        places = np.stack([entries.row, entries.col])
        return record | {"size": self.size, "places": places, "entries": entries.data}


def read_matrices(matrices: object) -> dict[str, KnownMatrix]:
    """The option `matrices=`."""
    if not isinstance(matrices, Mapping | None):
        raise ModelError("matrices= needs a mapping from names to matrices, such as {'A': A}.")
    return {str(name): read_matrix(str(name), given) for name, given in (matrices or {}).items()}


def read_matrix(name: str, given: object) -> KnownMatrix:
    """A frame, an array, a sparse matrix, a table of neighbours, or a file that holds one."""
    from scipy import sparse

    if isinstance(given, KnownMatrix):
        return given
    if isinstance(given, Mapping) and "is_of_pairs" in given:
        return _of_record(name, given)
    if isinstance(given, str | os.PathLike):
        path = os.fspath(given)
        if path.lower().endswith(files.SUFFIXES):
            body, rows, columns = files.read_cells(path)
            if rows is None or columns is None:
                return _of_array(name, body)
            return _labelled(name, _numbers(name, body), rows, columns)
        given = _contents_of_file(path)
    if sparse.issparse(given):
        return _square(name, sparse.csr_array(given, dtype=float, copy=True))
    if isinstance(given, np.ndarray | list | tuple):
        return _of_array(name, given)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(given, pandas.DataFrame):
        index, columns = (label_array(axis.tolist()) for axis in given.axes)
        has_index, has_header = (not isinstance(axis, pandas.RangeIndex) for axis in given.axes)
        is_of_pairs = given.shape == (2, 2) and has_header and not has_index
        if not has_index and not has_header:
            return _of_array(name, given.to_numpy())
        if len(index) == len(columns) and not is_of_pairs:
            values = _numbers(name, given.to_numpy())
            row_labels = index if has_index else columns
            return _labelled(name, values, row_labels, columns if has_header else index)
    return _of_table(name, given if isinstance(given, Table) else read_table(given))


def require_clear_order(name: str, column: str, labels: np.ndarray) -> None:
    """Refuse to give a matrix's rows these sorted labels, if people would sort them otherwise."""

    def with_numbers(label: str) -> list[int | str]:
        parts = re.split("([0-9]+)", label)
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    texts = [label for label in labels.tolist() if isinstance(label, str)]
    for first, second in pairwise(texts):
        if with_numbers(first) > with_numbers(second):
            raise DataError(
                f"The matrix {name!r} has no labels, and as text {first!r} of {column!r} sorts "
                f"before {second!r}, so the order of its rows is unclear. Give it as a labelled "
                "frame."
            )


def _contents_of_file(path: str) -> object:
    from scipy import io, sparse

    try:
        if path.lower().endswith(".npy"):
            return np.load(path, allow_pickle=False)
        if path.lower().endswith(".npz"):
            return sparse.load_npz(path).tocoo()
        if path.lower().endswith(".mtx"):
            return io.mmread(path, spmatrix=False)
    except (ValueError, KeyError) as error:
        raise DataError(f"'{path}' holds no matrix that can be read: {error}") from None
    return read_table(path)


def _of_record(name: str, record: Mapping[str, np.ndarray]) -> KnownMatrix:
    if "dense" in record:
        values: FloatArray | csr_array = _numbers(name, record["dense"])
    else:
        rows, columns = record["places"]
        values = _sparse(record["entries"], rows, columns, int(record["size"]))
    return _square(name, values, record["labels"], bool(record["is_of_pairs"]))


def _of_array(name: str, given: np.ndarray | list[object] | tuple[object, ...]) -> KnownMatrix:
    array = given if isinstance(given, np.ndarray) else np.array(given, object)
    has_two_columns = array.ndim == 2 and array.shape[1] == 2
    # Two pairs have the shape of a matrix, but not its type: they are text, or a list of tuples.
    is_list_of_tuples = isinstance(given, list) and all(isinstance(row, tuple) for row in given)
    if has_two_columns and (len(array) != 2 or isinstance(array[0, 0], str) or is_list_of_tuples):
        return _of_pairs(name, *(label_array(side.tolist()) for side in array.T))
    return _square(name, _numbers(name, array))


def _of_table(name: str, table: Table) -> KnownMatrix:
    """Two columns of neighbours, or a column for each label, perhaps after one of the labels."""
    names, size = table.names, table.rows or 0
    if len(names) == 2:
        return _of_pairs(name, table.labels(names[0]), table.labels(names[1]))
    if not size or len(names) not in (size, size + 1):
        raise DataError(
            f"The matrix {name!r} has {size:,} rows and {len(names):,} columns. Give {_FORMS}."
        )
    header = label_array(names[-size:])
    values = np.column_stack([table.numbers(label) for label in header])
    return _labelled(name, values, header if len(names) == size else table.labels(names[0]), header)


def _labelled(name: str, values: FloatArray, rows: np.ndarray, columns: np.ndarray) -> KnownMatrix:
    labels, row_codes = encode(rows)
    if row_codes.min() < 0:
        raise DataError(f"A row of the matrix {name!r} has no label.")
    for repeated in labels[np.bincount(row_codes) > 1].tolist():
        raise DataError(f"Two rows of the matrix {name!r} have the label {repeated!r}.")
    column_codes = encode(columns, labels)[1]
    for lacking in np.delete(labels, column_codes[column_codes >= 0]).tolist():
        raise DataError(
            f"The matrix {name!r} has a row {lacking!r}, but no such column. Label its rows and "
            "columns alike."
        )
    return _square(name, values[np.ix_(row_codes.argsort(), column_codes.argsort())], labels)


def _of_pairs(name: str, left: np.ndarray, right: np.ndarray) -> KnownMatrix:
    """An area that stands alone in a row, or beside itself, is named but gains no neighbour."""
    if left.dtype != right.dtype:
        left, right = left.astype(object), right.astype(object)
    labels, codes = encode(label_array(np.concatenate([left, right]).tolist()))
    if not len(labels):
        raise DataError(f"The table of neighbours {name!r} is empty.")
    pairs = codes.reshape(2, -1)
    pairs = np.where(pairs < 0, pairs[::-1], pairs)
    first, second = pairs[:, pairs[0] >= 0]
    counts = _sparse(np.ones(len(first)), first, second, size=len(labels))
    return KnownMatrix(counts + counts.T, labels, is_of_pairs=True)


def _sparse(entries: FloatArray, rows: IntArray, columns: IntArray, size: int) -> csr_array:
    from scipy.sparse import csr_array

    return csr_array((entries, (rows, columns)), shape=(size, size), dtype=float)


def _numbers(name: str, values: np.ndarray) -> FloatArray:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise DataError(f"The matrix {name!r} holds more than numbers. Give {_FORMS}.") from None


def _square(
    name: str,
    values: FloatArray | csr_array,
    labels: np.ndarray | None = None,
    is_of_pairs: bool = False,
) -> KnownMatrix:
    size = len(labels) if labels is not None else max(values.shape, default=0)
    if values.shape != (size, size) or not size:
        raise DataError(f"The matrix {name!r} has shape {values.shape}. Give {_FORMS}.")
    return KnownMatrix(values, labels, is_of_pairs)
