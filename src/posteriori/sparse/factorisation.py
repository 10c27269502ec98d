"""The numbers of a factor K = L S L', where S holds the signs of the pivots.

Each supernode gathers the updates of those before it and is then factored as a dense panel
(left-looking; Ng and Peyton 1993). Thin columns come first, and hand out their updates at once.
"""

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.jit import entry_point, inlined, inner_helper
from posteriori.sparse import dense
from posteriori.sparse.supernodes import Supernodes

# Multiplications from which a call of BLAS is faster than a loop
_WORTH_BLAS = 300
_FEWEST_LAPACK_COLUMNS = 12
_LARGEST_PRODUCT = 1e100  # of pivots; one more cannot make it overflow
_at = np.uint64  # an unsigned position needs no test for wrapping

# B, the rows of an earlier supernode from a panel's columns down: where its numbers and its rows
# start, its height, how many of its rows are columns of the panel, and its width
_Block = tuple[int, int, int, int, int]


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
    log_determinant, product = (
        _factor_thin_columns(nodes.start, nodes.thin_count, nodes.targets, numbers),
        1.0,
    )
    for node in range(nodes.thin_count, len(nodes.signs)):
        first, width, top, height, start = extent(nodes, node)
        updates = range(nodes.update_start[_at(node)], nodes.update_start[_at(node + 1)])
        if len(updates):
            for i in range(height):
                place_of_row[nodes.rows[_at(top + i)]] = start + i * width - first
        for update in updates:
            source, begin = (
                nodes.updates[_at(update), 0],
                int(np.int64(nodes.updates[_at(update), 1])),
            )
            shared, sign = nodes.updates[_at(update), 2] - begin, nodes.signs[source]
            _, inner, source_top, below, source_start = extent(nodes, source)
            block = source_start + begin * inner, source_top + begin, below - begin, shared, inner
            if inner > 1 and (below - begin) * shared * inner >= _WORTH_BLAS:
                _subtract_by_blas(nodes.rows, block, sign, numbers, place_of_row, buffer, arguments)
            else:
                _subtract_by_loops(nodes.rows, block, sign, numbers, place_of_row)
        if nodes.signs[_at(node)] < 0:
            for i in range(start, start + height * width):
                numbers[i] = -numbers[i]
        if not _factor_panel(numbers, start, height, width, arguments):
            return np.nan
        for j in range(width):
            pivot = numbers[_at(start + j * width + j)]
            log_determinant, product = _with_pivot(log_determinant, product, pivot)
    return log_determinant + 2 * np.log(product)


@inner_helper
def _factor_thin_columns(
    starts: IntArray, count: int, targets: IntArray, numbers: FloatArray
) -> float:
    """Gives their share of the log determinant, or NaN unless all pivots are positive."""
    log_determinant, product, done = 0.0, 1.0, 0
    for column in range(count):
        start, end = starts[column], starts[column + 1]
        pivot = np.sqrt(numbers[_at(start)])
        numbers[_at(start)], inverse = pivot, 1 / pivot
        log_determinant, product = _with_pivot(log_determinant, product, pivot)
        for i in range(start + 1, end):
            numbers[_at(i)] = entry = numbers[_at(i)] * inverse
            for k in range(start + 1, i + 1):
                numbers[targets[_at(done)]] -= entry * numbers[_at(k)]
                done += 1
    log_determinant += 2 * np.log(product)
    return log_determinant if np.isfinite(log_determinant) else np.nan


@inlined
def _with_pivot(log_determinant: float, product: float, pivot: float) -> tuple[float, float]:
    """Pivots are multiplied up, since a logarithm for each would cost more than its column."""
    product *= pivot
    if 1 / _LARGEST_PRODUCT < product < _LARGEST_PRODUCT:
        return log_determinant, product
    return log_determinant + 2 * np.log(product), 1.0


@inlined
def extent(nodes: Supernodes, node: int) -> tuple[int, int, int, int, int]:
    """A supernode's first column and width, where its rows start, their number, and its start."""
    first, top = nodes.first[_at(node)], nodes.row_start[_at(node)]
    width, height = nodes.first[_at(node + 1)] - first, nodes.row_start[_at(node + 1)] - top
    return first, width, top, height, nodes.start[_at(node)]


@inlined
def _subtract_by_loops(
    rows: IntArray, block: _Block, sign: float, numbers: FloatArray, place_of_row: IntArray
) -> None:
    """Subtract B S B' from the present panel."""
    start, top, height, shared, width = block
    for i in range(height):
        place, own = place_of_row[rows[_at(top + i)]], start + i * width
        for k in range(0, width - 1, 2):  # two columns of B at a time, which halves the stores
            one, other = sign * numbers[_at(own + k)], sign * numbers[_at(own + k + 1)]
            for j in range(min(i + 1, shared)):
                at = start + j * width + k
                product = one * numbers[_at(at)] + other * numbers[_at(at + 1)]
                numbers[_at(place + rows[_at(top + j)])] -= product
        if width % 2:
            last = sign * numbers[_at(own + width - 1)]
            for j in range(min(i + 1, shared)):
                product = last * numbers[_at(start + j * width + width - 1)]
                numbers[_at(place + rows[_at(top + j)])] -= product


@inner_helper
def _subtract_by_blas(
    rows: IntArray,
    block: _Block,
    sign: float,
    numbers: FloatArray,
    place_of_row: IntArray,
    buffer: FloatArray,
    arguments: IntArray,
) -> None:
    """The same, by one product. It has both triangles of the top, which saves a call."""
    start, top, height, shared, width = block
    below, sizes = numbers[start:], (height, width, shared)
    dense.product(below, below, buffer, sizes, (False, True), False, arguments)
    for i in range(height):
        place = place_of_row[rows[_at(top + i)]]
        for j in range(min(i + 1, shared)):
            numbers[_at(place + rows[_at(top + j)])] -= sign * buffer[_at(i * shared + j)]


@inlined
def _factor_panel(
    numbers: FloatArray, start: int, height: int, width: int, arguments: IntArray
) -> bool:
    if width >= _FEWEST_LAPACK_COLUMNS:
        panel = numbers[start:]
        if not dense.cholesky(panel, width, arguments):
            return False
        dense.divide(panel, panel[width * width :], (height - width, width), False, True, arguments)
        return True
    for j in range(width):
        diagonal = start + j * width + j
        for back in range(1, j + 1):
            multiple = numbers[_at(diagonal - back)]
            for i in range(height - j):
                place = diagonal + i * width
                numbers[_at(place)] -= multiple * numbers[_at(place - back)]
        if not numbers[_at(diagonal)] > 0:
            return False
        inverse = 1 / np.sqrt(numbers[_at(diagonal)])
        for i in range(height - j):
            numbers[_at(diagonal + i * width)] *= inverse
    return True
