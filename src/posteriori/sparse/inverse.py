"""The entries of K⁻¹ on the pattern of its factor (Takahashi, Fagan and Chin 1973).

For a supernode with the triangle T and the rows B below it, and Z the inverse among those rows:
the inverse's rows below are -Z B T⁻¹, and its diagonal block is ±(T T')⁻¹ + (B T⁻¹)' Z B T⁻¹.
"""

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.jit import entry_point, inner_helper
from posteriori.sparse import dense
from posteriori.sparse.supernodes import Supernodes

_at = np.uint64  # an unsigned position needs no test for wrapping


@entry_point
def invert(nodes: Supernodes, owner: IntArray, numbers: FloatArray) -> FloatArray:
    """The inverse, laid out as the factor's `numbers`. `owner` is each column's supernode."""
    most_rows = most_numbers = 0
    for node in range(len(nodes.signs)):
        width = nodes.first[node + 1] - nodes.first[node]
        rows = nodes.row_start[node + 1] - nodes.row_start[node] - width
        most_rows, most_numbers = max(most_rows, rows), max(most_numbers, rows * width)
    inverse, among = np.zeros(len(numbers)), np.empty(most_rows**2)
    regression, places = np.empty(most_numbers), np.empty(most_rows, np.int64)
    arguments = np.empty(dense.ARGUMENTS, np.int32)
    for node in range(len(nodes.signs) - 1, -1, -1):
        _invert_node(nodes, node, owner, numbers, inverse, among, regression, places, arguments)
    return inverse


@inner_helper
def _invert_node(
    nodes: Supernodes,
    node: int,
    owner: IntArray,
    numbers: FloatArray,
    inverse: FloatArray,
    among: FloatArray,
    regression: FloatArray,
    places: IntArray,
    arguments: IntArray,
) -> None:
    width = nodes.first[node + 1] - nodes.first[node]
    rows = nodes.rows[nodes.row_start[node] + width : nodes.row_start[node + 1]]
    panel, block, count = numbers[nodes.start[node] :], inverse[nodes.start[node] :], len(rows)
    below = block[width * width :]
    _gather(nodes, owner, inverse, rows, among, places)
    if width == 1:  # too little for a call of BLAS
        diagonal = nodes.signs[node] / panel[0]
        for i in range(count):
            total = 0.0
            for j in range(count):
                total += among[_at(i * count + j)] * panel[_at(j + 1)]
            below[i] = -total / panel[0]
            diagonal -= below[i] * panel[i + 1]
        block[0] = diagonal / panel[0]
        return
    for j in range(width):
        block[j * width + j] = nodes.signs[node]
    dense.divide(panel, block, (width, width), True, False, arguments)
    dense.divide(panel, block, (width, width), True, True, arguments)
    if count:
        for i in range(count * width):
            regression[i] = panel[_at(width * width + i)]
        dense.divide(panel, regression, (count, width), False, False, arguments)
        sizes = (count, count, width)
        dense.product(among, regression, below, sizes, (False, False), True, arguments)
        sizes = (width, count, width)
        dense.product(regression, below, block, sizes, (True, False), True, arguments)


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
    count, begin = len(rows), 0
    while begin < count:
        node = owner[rows[begin]]
        first, width = nodes.first[node], nodes.first[node + 1] - nodes.first[node]
        own_rows = nodes.rows[nodes.row_start[node] : nodes.row_start[node + 1]]
        end, found = begin, rows[begin] - first - 1
        for i in range(begin, count):
            is_column = rows[i] < first + width
            found = rows[i] - first if is_column else _search(own_rows, rows[i], found + 1)
            places[i] = nodes.start[node] + found * width - first
            end += is_column
        for i in range(begin, count):
            for j in range(begin, min(i + 1, end)):
                entry = inverse[_at(places[i] + rows[_at(j)])]
                among[_at(i * count + j)] = among[_at(j * count + i)] = entry
        begin = end


@inner_helper
def _search(rising: IntArray, wanted: int, low: int) -> int:
    """Where a number stands, from `low` on."""
    high = low if rising[low] == wanted else len(rising) - 1
    while low < high:
        middle = (low + high) // 2
        if rising[_at(middle)] < wanted:
            low = middle + 1
        else:
            high = middle
    return low
