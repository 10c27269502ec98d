"""Recognising a table whose labels were one-hot encoded, and the kinds of its columns.

A `ColumnTransformer` returns a sparse matrix or a plain array, which has lost the columns' types.
What gives it away is a run of adjacent 0/1 columns that are never 1 together, as words would be.
"""

import math

import numpy as np
from scipy import sparse

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.methods.compiled import entry_point, helper

_ROWS = 256  # evenly spaced, in which to look
# Independent columns with as many ones would never share a row with the chance exp(-c). A run
# tells from this c up, plus the log of the number of columns, since any of them may start one.
_TELLING_NATS = 10.0
# More other columns than this hold a vocabulary, beside any that are mostly filled or negative.
_MOST_MEASUREMENTS = 100


def sparse_kinds(table: sparse.csr_array) -> dict[str, BoolArray]:
    """The columns of each kind, or nothing if all are to be read as words."""
    rows, size = table.shape
    encoded = _one_hot_columns(table.indptr, table.indices, table.data, size)
    if not encoded.any():
        return {}
    columns, values = table.indices[: table.nnz], table.data[: table.nnz]
    amounts = np.zeros(size, bool)
    amounts[columns[(values != 0) & (values != 1) & ~np.isnan(values)]] = True
    if not amounts.any():  # a multinomial over one-hot columns is a model for each label
        return {}
    measured = amounts.copy()
    if np.count_nonzero(~encoded) > _MOST_MEASUREMENTS:
        measured &= np.bincount(columns, minlength=size) > rows / 2
        measured[columns[values < 0]] = True
        return {"numeric": measured}
    return {"numeric": measured, "binary": ~amounts}


def dense_kinds(table: FloatArray) -> dict[str, BoolArray]:
    """The one-hot columns, if any, for which a normal density would be far too sure."""
    sample = table[:: max(1, len(table) // _ROWS)][:_ROWS]
    if np.count_nonzero((sample == (sample != 0)).all(0)) < 2:  # columns of 0 and 1
        return {}
    cells = sparse.csr_array(sample.astype(float))
    found = _one_hot_columns(cells.indptr, cells.indices, cells.data, table.shape[1])
    if found.any():  # the table is encoded, so labels too rare to tell by themselves are too
        found |= (sample == 1).any(0)
    found[found] = ((table[:, found] == 0) | (table[:, found] == 1)).all(0)
    return {"binary": found}


@helper
def _log_arrangements(rows: int, ones: int) -> float:
    """Of some ones among the rows, in order."""
    return math.lgamma(rows + 1.0) - math.lgamma(rows - ones + 1.0)


@entry_point
def _one_hot_columns(
    starts: IntArray, columns: IntArray, values: FloatArray, size: int
) -> BoolArray:
    """The columns of a CSR matrix that lie in a telling run."""
    rows = min(len(starts) - 1, _ROWS)
    stride = (len(starts) - 1) // rows
    bits = np.zeros((size, _ROWS // 64), np.int64)  # a bit for each row in which a column is 1
    counts = np.zeros(size, np.int64)  # or negative for a column that holds other values
    for row in range(rows):
        for k in range(starts[row * stride], min(starts[row * stride + 1], len(values))):
            if 0 <= columns[k] < size and values[k] != 0:
                bits[columns[k], row // 64] |= 1 << (row % 64)
                counts[columns[k]] += 1 if values[k] == 1 else -2 * _ROWS

    found, taken = np.zeros(size, np.bool_), np.zeros(_ROWS // 64, np.int64)
    first, ones, nats = 0, 0, 0.0
    telling = _TELLING_NATS + np.log(size)
    for column in range(size + 1):
        ends = column == size or counts[column] < 0
        for word in range(0 if ends else len(taken)):
            ends |= (taken[word] & bits[column, word]) != 0
        if ends:
            for member in range(first, column if nats > telling else first):
                found[member] = True
            first, ones, nats = column, 0, 0.0
            for word in range(len(taken)):
                taken[word] = 0
        if column == size or counts[column] < 0:
            first = column + 1
            continue
        own = min(counts[column], rows - ones)  # a cell may be stored twice
        if ones and own:
            nats += _log_arrangements(rows, own) - _log_arrangements(rows - ones, own)
        ones += own
        for word in range(len(taken)):
            taken[word] |= bits[column, word]
    return found
