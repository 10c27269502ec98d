"""Triangular solves with a supernodal factor, in place and in the order of elimination."""

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.jit import entry_point, inner_helper
from posteriori.sparse import dense
from posteriori.sparse.supernodes import Supernodes

# Multiplications in a supernode from which calls of BLAS are faster than loops
_WORTH_BLAS = 1000
_FEWEST_BLAS_COLUMNS = 3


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
    for node in range(len(nodes.signs)):
        width, rows, panel = _parts(nodes, numbers, node)
        own = x[rows[0] :]
        for i in range(len(rows)):
            total = 0.0
            for j in range(min(i, width)):
                total += panel[np.uint64(i * width + j)] * own[j]
            x[rows[i]] -= total
            if i < width:
                own[i] /= panel[i * width + i]


@inner_helper
def backward(nodes: Supernodes, numbers: FloatArray, x: FloatArray) -> None:
    """x := L'⁻¹x for one vector."""
    for node in range(len(nodes.signs) - 1, -1, -1):
        width, rows, panel = _parts(nodes, numbers, node)
        own = x[rows[0] :]
        if width == 1:
            total = 0.0
            for i in range(1, len(rows)):
                total += panel[i] * x[rows[i]]
            own[0] = (own[0] - total) / panel[0]
            continue
        for i in range(len(rows) - 1, -1, -1):
            if i < width:
                own[i] /= panel[i * width + i]
            solved = x[rows[i]]
            for j in range(min(i, width)):
                own[j] -= panel[np.uint64(i * width + j)] * solved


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
