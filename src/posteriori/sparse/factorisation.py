"""The numbers of a factor K = L S L', where S holds the signs of the pivots.

Each supernode gathers the updates of those before it and is then factored as a dense panel
(left-looking; Ng and Peyton 1993).
"""

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.jit import entry_point, inner_helper
from posteriori.sparse import dense
from posteriori.sparse.supernodes import Supernodes

# Multiplications from which a call of BLAS is faster than a loop
_WORTH_BLAS = 300


@entry_point
def factorise(nodes: Supernodes, numbers: FloatArray, buffer: FloatArray) -> float:
    """Turn the matrix in `numbers` into L. Gives log |det K|, or NaN if a pivot has the wrong sign.

    `buffer` has room for the largest supernode.
    """
    place_of_row = np.empty(nodes.first[-1], np.int64)
    arguments = np.empty(dense.ARGUMENTS, np.int32)
    return factorise_with(nodes, numbers, buffer, place_of_row, arguments)


@inner_helper
def factorise_with(
    nodes: Supernodes,
    numbers: FloatArray,
    buffer: FloatArray,
    place_of_row: IntArray,
    arguments: IntArray,
) -> float:
    """As `factorise`, for compiled code that brings room for an integer a row, and for BLAS."""
    log_determinant = 0.0
    for node in range(len(nodes.signs)):
        first, width = nodes.first[node], nodes.first[node + 1] - nodes.first[node]
        rows = nodes.rows[nodes.row_start[node] : nodes.row_start[node + 1]]
        panel = numbers[nodes.start[node] : nodes.start[node + 1]]
        for i in range(len(rows)):
            place_of_row[rows[i]] = i * width - first
        for update in range(nodes.update_start[node], nodes.update_start[node + 1]):
            _subtract_update(nodes, update, numbers, panel, place_of_row, buffer, arguments)
        if nodes.signs[node] < 0:
            for i in range(len(panel)):
                panel[i] = -panel[i]
        if not _factor_panel(panel, len(rows), width, arguments):
            return np.nan
        for j in range(width):
            log_determinant += 2 * np.log(panel[j * width + j])
    return log_determinant


@inner_helper
def _subtract_update(
    nodes: Supernodes,
    update: int,
    numbers: FloatArray,
    panel: FloatArray,
    place_of_row: IntArray,
    buffer: FloatArray,
    arguments: IntArray,
) -> None:
    """panel -= B S B', for the rows B of an earlier supernode from the panel's columns down."""
    source, begin = nodes.updates[update, 0], np.int64(nodes.updates[update, 1])
    shared = nodes.updates[update, 2] - begin
    width, sign = nodes.first[source + 1] - nodes.first[source], nodes.signs[source]
    rows = nodes.rows[nodes.row_start[source] + begin : nodes.row_start[source + 1]]
    below = numbers[nodes.start[source] + begin * width : nodes.start[source + 1]]
    if width == 1:
        for i in range(len(rows)):
            place, entry = place_of_row[rows[i]], sign * below[i]
            for j in range(min(i + 1, shared)):
                panel[np.uint64(place + rows[j])] -= entry * below[j]
        return
    if len(rows) * shared * width < _WORTH_BLAS:
        for i in range(len(rows)):
            for j in range(min(i + 1, shared)):
                buffer[np.uint64(i * shared + j)] = dot(below, i * width, j * width, width)
    else:
        dense.gram(below, (shared, width), buffer, arguments)
        sizes = (len(rows) - shared, width, shared)
        lower, rest = below[shared * width :], buffer[shared * shared :]
        dense.product(lower, below, rest, sizes, (False, True), False, arguments)
    for i in range(len(rows)):
        place = place_of_row[rows[i]]
        for j in range(min(i + 1, shared)):
            panel[np.uint64(place + rows[j])] -= sign * buffer[np.uint64(i * shared + j)]


@inner_helper
def dot(numbers: FloatArray, one: int, other: int, length: int) -> float:
    """The inner product of two runs of an array. Unsigned positions need no test for wrapping."""
    total = 0.0
    for k in range(length):
        total += numbers[np.uint64(one + k)] * numbers[np.uint64(other + k)]
    return total


@inner_helper
def _factor_panel(panel: FloatArray, height: int, width: int, arguments: IntArray) -> bool:
    if width > 1 and height * width * width >= 4 * _WORTH_BLAS:
        if not dense.cholesky(panel, width, arguments):
            return False
        dense.divide(panel, panel[width * width :], (height - width, width), False, True, arguments)
        return True
    for j in range(width):
        pivot = panel[j * width + j] - dot(panel, j * width, j * width, j)
        if not pivot > 0:
            return False
        panel[j * width + j] = np.sqrt(pivot)
        inverse = 1 / panel[j * width + j]
        for i in range(j + 1, height):
            place = np.uint64(i * width + j)
            panel[place] = (panel[place] - dot(panel, i * width, j * width, j)) * inverse
    return True
