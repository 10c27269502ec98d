"""The entries of K⁻¹ on the pattern of its factor (Takahashi, Fagan and Chin 1973).

For a supernode with the triangle T and the rows B below it, and Z the inverse among those rows:
the inverse's rows below are -Z B T⁻¹, and its diagonal block is ±(T T')⁻¹ + (B T⁻¹)' Z B T⁻¹.
"""

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.jit import entry_point, inner_helper
from posteriori.sparse import dense
from posteriori.sparse.supernodes import Supernodes


@entry_point
def invert(nodes: Supernodes, owner: IntArray, numbers: FloatArray) -> FloatArray:
    """The inverse, laid out as the factor's `numbers`. `owner` is each column's supernode."""
    inverse = np.zeros(len(numbers))
    arguments = np.empty(dense.ARGUMENTS, np.int32)
    for node in range(len(nodes.signs) - 1, -1, -1):
        width = nodes.first[node + 1] - nodes.first[node]
        rows = nodes.rows[nodes.row_start[node] + width : nodes.row_start[node + 1]]
        panel = numbers[nodes.start[node] : nodes.start[node + 1]]
        block = inverse[nodes.start[node] : nodes.start[node + 1]]
        for j in range(width):
            block[j * width + j] = nodes.signs[node]
        dense.divide(panel, block, (width, width), True, False, arguments)
        dense.divide(panel, block, (width, width), True, True, arguments)
        if len(rows) == 0:
            continue
        regression = panel[width * width :].copy()
        dense.divide(panel, regression, (len(rows), width), False, False, arguments)
        among = np.empty(len(rows) ** 2)
        _gather(nodes, owner, inverse, rows, among, np.empty(len(rows), np.int64))
        below = block[width * width :]
        sizes = (len(rows), len(rows), width)
        dense.product(among, regression, below, sizes, (False, False), True, arguments)
        sizes = (width, len(rows), width)
        dense.product(regression, below, block, sizes, (True, False), True, arguments)
    return inverse


@inner_helper
def _gather(
    nodes: Supernodes,
    owner: IntArray,
    inverse: FloatArray,
    rows: IntArray,
    among: FloatArray,
    places: IntArray,
) -> None:
    """The square of the inverse among some rows, from the supernodes that own them."""
    count, node = len(rows), -1
    for j in range(count):
        if owner[rows[j]] != node:
            node = owner[rows[j]]
            first, width = nodes.first[node], nodes.first[node + 1] - nodes.first[node]
            own_rows = nodes.rows[nodes.row_start[node] : nodes.row_start[node + 1]]
            found = rows[j] - first
            for i in range(j, count):
                found = _search(own_rows, rows[i], found)
                places[i] = nodes.start[node] + found * width - first
        for i in range(j, count):
            among[i * count + j] = among[j * count + i] = inverse[places[i] + rows[j]]


@inner_helper
def _search(rising: IntArray, wanted: int, low: int) -> int:
    """Where a number stands, from `low` on."""
    high = len(rising) - 1
    while low < high:
        middle = (low + high) // 2
        if rising[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low
