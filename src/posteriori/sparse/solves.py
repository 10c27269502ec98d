"""Triangular solves with a supernodal factor, in place and in the order of elimination."""

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.jit import entry_point, inner_helper
from posteriori.sparse import dense
from posteriori.sparse.factorisation import extent
from posteriori.sparse.supernodes import Supernodes

# Multiplications in a supernode from which calls of BLAS are faster than loops
_WORTH_BLAS = 1000
_FEWEST_BLAS_COLUMNS = 3
# A narrower supernode is taken column by column, since its rows are too short for vector loops.
_FEWEST_VECTOR_COLUMNS = 16
_at = np.uint64  # an unsigned position needs no test for wrapping


@entry_point
def solve(nodes: Supernodes, numbers: FloatArray, x: FloatArray, transposed: bool) -> None:
    """x := L⁻¹x or L'⁻¹x, for a C-contiguous matrix x."""
    count, flat = x.shape[1], x.reshape(x.size)
    if count == 1:
        return backward(nodes, numbers, flat) if transposed else forward(nodes, numbers, flat)
    tallest = 0
    for node in range(len(nodes.signs)):
        tallest = max(tallest, nodes.row_start[node + 1] - nodes.row_start[node])
    buffer, arguments = np.empty(tallest * count), np.empty(dense.ARGUMENTS, np.int32)
    if transposed:
        return _backward_columns(nodes, numbers, flat, count, buffer, arguments)
    return _forward_columns(nodes, numbers, flat, count, buffer, arguments)


@inner_helper
def forward(nodes: Supernodes, numbers: FloatArray, x: FloatArray) -> None:
    """x := L⁻¹x for one vector."""
    rows = nodes.rows
    for column in range(nodes.thin_count):
        start = nodes.start[column]
        x[column] = solved = x[column] * (1 / numbers[_at(start)])
        for entry in range(start + 1, nodes.start[column + 1]):
            x[rows[_at(entry)]] -= numbers[_at(entry)] * solved
    for node in range(nodes.thin_count, len(nodes.signs)):
        first, width, top, height, start = extent(nodes, node)
        if width < _FEWEST_VECTOR_COLUMNS:
            for j in range(width):
                solved = x[_at(first + j)] * (1 / numbers[_at(start + j * width + j)])
                x[_at(first + j)] = solved
                for i in range(j + 1, height):
                    x[rows[_at(top + i)]] -= numbers[_at(start + i * width + j)] * solved
            continue
        for i in range(height):
            total = 0.0
            for j in range(min(i, width)):
                total += numbers[_at(start + i * width + j)] * x[_at(first + j)]
            x[rows[_at(top + i)]] -= total
            if i < width:
                x[_at(first + i)] *= 1 / numbers[_at(start + i * width + i)]


@inner_helper
def backward(nodes: Supernodes, numbers: FloatArray, x: FloatArray) -> None:
    """x := L'⁻¹x for one vector."""
    rows = nodes.rows
    for node in range(len(nodes.signs) - 1, nodes.thin_count - 1, -1):
        first, width, top, height, start = extent(nodes, node)
        if width < _FEWEST_VECTOR_COLUMNS:
            for j in range(width - 1, -1, -1):
                total = x[_at(first + j)]
                for i in range(height - 1, j, -1):  # the value that was found last comes last
                    total -= numbers[_at(start + i * width + j)] * x[rows[_at(top + i)]]
                x[_at(first + j)] = total * (1 / numbers[_at(start + j * width + j)])
            continue
        for i in range(height - 1, -1, -1):
            if i < width:
                x[_at(first + i)] *= 1 / numbers[_at(start + i * width + i)]
            solved = x[rows[_at(top + i)]]
            for j in range(min(i, width)):
                x[_at(first + j)] -= numbers[_at(start + i * width + j)] * solved
    for column in range(nodes.thin_count - 1, -1, -1):
        start, total = nodes.start[_at(column)], x[_at(column)]
        for entry in range(nodes.start[_at(column + 1)] - 1, start, -1):
            total -= numbers[_at(entry)] * x[rows[_at(entry)]]
        x[_at(column)] = total * (1 / numbers[_at(start)])


@inner_helper
def _parts(nodes: Supernodes, numbers: FloatArray, node: int) -> tuple[int, IntArray, FloatArray]:
    """A supernode's width, rows and numbers."""
    rows = nodes.rows[nodes.row_start[node] : nodes.row_start[node + 1]]
    panel = numbers[nodes.start[node] : nodes.start[node + 1]]
    return nodes.first[node + 1] - nodes.first[node], rows, panel


@inner_helper
def _subtract_multiple(target: FloatArray, source: FloatArray, multiple: float, count: int) -> None:
    for k in range(count):
        target[k] -= multiple * source[k]


@inner_helper
def _scale(target: FloatArray, multiple: float, count: int) -> None:
    for k in range(count):
        target[k] *= multiple


@inner_helper
def _forward_columns(
    nodes: Supernodes,
    numbers: FloatArray,
    x: FloatArray,
    count: int,
    buffer: FloatArray,
    arguments: IntArray,
) -> None:
    for node in range(len(nodes.signs)):
        width, rows, panel = _parts(nodes, numbers, node)
        own = x[rows[0] * count :]
        if width >= _FEWEST_BLAS_COLUMNS and len(panel) * count >= _WORTH_BLAS:
            dense.divide(panel, own, (width, count), True, False, arguments)
            below, sizes = panel[width * width :], (len(rows) - width, width, count)
            dense.product(below, own, buffer, sizes, (False, False), False, arguments)
            for i in range(width, len(rows)):
                _subtract_multiple(x[rows[i] * count :], buffer[(i - width) * count :], 1.0, count)
            continue
        for i in range(len(rows)):
            row = x[rows[i] * count :]
            for j in range(min(i, width)):
                _subtract_multiple(row, own[j * count :], panel[i * width + j], count)
            if i < width:
                _scale(row, 1 / panel[i * width + i], count)


@inner_helper
def _backward_columns(
    nodes: Supernodes,
    numbers: FloatArray,
    x: FloatArray,
    count: int,
    buffer: FloatArray,
    arguments: IntArray,
) -> None:
    for node in range(len(nodes.signs) - 1, -1, -1):
        width, rows, panel = _parts(nodes, numbers, node)
        own = x[rows[0] * count :]
        if width >= _FEWEST_BLAS_COLUMNS and len(panel) * count >= _WORTH_BLAS:
            for i in range(width, len(rows)):
                gathered, row = buffer[(i - width) * count :], x[rows[i] * count :]
                for k in range(count):
                    gathered[k] = row[k]
            if len(rows) > width:
                below, sizes = panel[width * width :], (width, len(rows) - width, count)
                dense.product(below, buffer, own, sizes, (True, False), True, arguments)
            dense.divide(panel, own, (width, count), True, True, arguments)
            continue
        for i in range(len(rows) - 1, -1, -1):
            row = x[rows[i] * count :]
            if i < width:
                _scale(row, 1 / panel[i * width + i], count)
            for j in range(min(i, width)):
                _subtract_multiple(own[j * count :], row, panel[i * width + j], count)
