"""Where a Cholesky factor has entries, in runs of columns that share their rows (supernodes).

The methods are those of Davis, Direct Methods for Sparse Linear Systems (2006), chapter 4.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from posteriori.arrays import BoolArray, FloatArray, IntArray, places_in_runs
from posteriori.jit import entry_point

# A supernode may hold this share of zeros, since BLAS is faster on wider ones.
_ZEROS_IF_NARROW = 0.25
_ZEROS_IF_WIDE = 0.04
_NARROW = 16  # columns
# Entries in a thin column. In a taller one, the list of its products would outweigh the factor.
_TALLEST_THIN = 16


class TooDense(Exception):
    """The factor would have more entries than were allowed."""


class Supernodes(NamedTuple):
    """Supernode s has the columns from `first[s]`, and the rows from `rows[row_start[s]]` on.

    Its own columns are its first rows. Its numbers lie row by row from `start[s]`. It is updated
    by the `updates` from `update_start[s]`: each is an earlier supernode, and the range of that
    one's rows which are columns of s. `signs` are those of the pivots.

    The first `thin_count` are single short columns, for which panels would be mostly overhead.
    They are in no `updates`. Instead `targets` has, for each pair of entries below each of their
    pivots in turn, the place from which its product is subtracted.
    """

    first: IntArray
    row_start: IntArray
    rows: IntArray
    start: IntArray
    update_start: IntArray
    updates: IntArray
    signs: FloatArray
    thin_count: int
    targets: IntArray


def analyse(
    pattern: sparse.csc_array, order: IntArray, signs: FloatArray, most_entries: int
) -> tuple[IntArray, Supernodes]:
    """The supernodes of a symmetric pattern, and an equivalent order that keeps them together."""
    permuted = _permuted(pattern, order)
    order = order[_postorder(_elimination_tree(*permuted))]
    starts, indices = _permuted(pattern, order)
    parent = _elimination_tree(starts, indices)
    counts = _column_counts(starts, indices, parent, most_entries)
    if counts.sum() > most_entries:
        raise TooDense
    moved, thin_count = _thin_columns_first(parent, counts, signs[order] > 0)
    order, counts = order[moved], counts[moved]
    parent = np.r_[np.argsort(moved), -1][parent[moved]]
    starts, indices = _permuted(pattern, order)
    rest = slice(thin_count, None)
    first = _first_columns(parent[rest] - thin_count, counts[rest], signs[order][rest])
    first = np.r_[np.arange(thin_count), thin_count + first]
    widths = np.diff(first)
    heights = widths + counts[first[1:] - 1] - 1
    owner = np.repeat(np.arange(len(widths)), widths)
    row_start = np.r_[0, np.cumsum(heights)]
    rows = _rows(starts, indices, parent, first, owner, row_start)
    update_start, updates = _updates(row_start, owner[rows], thin_count)
    start = np.r_[0, np.cumsum(heights * widths)]
    own_signs = signs[order][first[:-1]]
    nodes = Supernodes(
        first, row_start, rows, start, update_start, updates, own_signs, thin_count, rows[:0]
    )
    return order, nodes._replace(targets=_targets_of_thin_columns(nodes))


def places_in(nodes: Supernodes, rows: IntArray, columns: IntArray) -> IntArray:
    """Where some entries of the lower triangle lie among a factor's numbers."""
    count, order, widths = len(nodes.signs), nodes.first[-1], np.diff(nodes.first)
    node = np.repeat(np.arange(count), widths)[columns]
    keys = np.repeat(np.arange(count), np.diff(nodes.row_start)) * order + nodes.rows
    row = keys.searchsorted(node * order + rows) - nodes.row_start[node]
    return nodes.start[node] + row * widths[node] + columns - nodes.first[node]


def _thin_columns_first(
    parent: IntArray, counts: IntArray, is_positive: BoolArray
) -> tuple[IntArray, int]:
    """An equivalent order of the columns, and how many are thin, with only thin ones below them.

    Those of one level of the tree and one height come together. They do not wait for each other,
    and the processor can foresee the lengths of their loops.
    """
    size = len(parent)
    levels = np.where(is_positive & (counts <= _TALLEST_THIN), 0, size)
    _raise_above_children(parent, levels)
    is_thin = levels < size
    order = np.lexsort((counts * is_thin, np.minimum(levels, size)))
    return order, int(np.count_nonzero(is_thin))


@entry_point
def _raise_above_children(parent: IntArray, levels: IntArray) -> None:
    for node in range(len(parent)):
        if parent[node] >= 0:
            levels[parent[node]] = max(levels[parent[node]], levels[node] + 1)


def _targets_of_thin_columns(nodes: Supernodes) -> IntArray:
    partners = places_in_runs(np.diff(nodes.row_start[: nodes.thin_count + 1]))
    later = np.repeat(np.arange(len(partners)), partners)
    earlier = later - partners[later] + 1 + places_in_runs(partners)
    return places_in(nodes, nodes.rows[later], nodes.rows[earlier]).astype(np.uint32)


def _permuted(pattern: sparse.csc_array, order: IntArray) -> tuple[IntArray, IntArray]:
    """Where each column starts, and its rows, in no order."""
    columns = pattern[:, order]
    return columns.indptr.astype(np.int64), np.argsort(order)[columns.indices]


@entry_point
def _elimination_tree(starts: IntArray, indices: IntArray) -> IntArray:
    """Each column's first row below the diagonal of the factor, or -1."""
    size = len(starts) - 1
    parent, ancestor = np.full(size, -1), np.full(size, -1)
    for column in range(size):
        for entry in range(starts[column], starts[column + 1]):
            node = indices[entry]
            while 0 <= node < column:
                above = ancestor[node]
                ancestor[node] = column
                if above < 0:
                    parent[node] = column
                node = above
    return parent


@entry_point
def _postorder(parent: IntArray) -> IntArray:
    """The nodes of a forest so that each subtree is a run, which ends in its root."""
    size = len(parent)
    subtree = np.full(size, 1)
    for node in range(size):
        if parent[node] >= 0:
            subtree[parent[node]] += subtree[node]
    order, last_free = np.full(size, 0), np.full(size + 1, size - 1)  # the last entry is for roots
    for node in range(size - 1, -1, -1):
        place = last_free[parent[node]]
        order[place] = node
        last_free[parent[node]] -= subtree[node]
        last_free[node] = place - 1
    return order


@entry_point
def _column_counts(starts: IntArray, indices: IntArray, parent: IntArray, most: int) -> IntArray:
    """The entries in each column of the factor. Counting stops once they pass `most` in all."""
    size = len(parent)
    counts, seen_by = np.full(size, 1), np.full(size, -1)
    total = size
    for row in range(size):
        for entry in range(starts[row], starts[row + 1]):
            node = indices[entry]
            while node < row and seen_by[node] != row:
                seen_by[node] = row
                counts[node] += 1
                total += 1
                node = parent[node]
        if total > most:
            break
    return counts


@entry_point
def _first_columns(parent: IntArray, counts: IntArray, signs: FloatArray) -> IntArray:
    """Where each supernode begins, and the end of the last. They grow from the right."""
    size = len(parent)
    first = np.full(size + 1, size)
    found, end, zeros, stored = size, size, 0, 0
    for column in range(size - 1, -1, -1):
        width = end - column
        height = width + counts[end - 1] - 1
        zeros += height - counts[column]
        stored += height
        share = _ZEROS_IF_NARROW if width <= _NARROW else _ZEROS_IF_WIDE
        is_linked = column < parent[column] < end and signs[column] == signs[end - 1]
        if width > 1 and not (is_linked and zeros <= share * stored):
            found -= 1
            first[found] = end = column + 1
            zeros, stored = 0, counts[column]
    first[found - 1] = 0
    return first[found - 1 :]


@entry_point
def _rows(
    starts: IntArray,
    indices: IntArray,
    parent: IntArray,
    first: IntArray,
    owner: IntArray,
    row_start: IntArray,
) -> IntArray:
    """Each supernode's rows, rising. A row belongs to those on the paths up from its entries."""
    rows = np.empty(row_start[-1], np.uint32)
    filled, seen_by = np.full(len(first), 0), np.full(len(first), -1)
    for row in range(len(parent)):
        for entry in range(starts[row], starts[row + 1]):
            if indices[entry] > row:
                continue
            node = owner[indices[entry]]
            while seen_by[node] != row:
                seen_by[node] = row
                rows[row_start[node] + filled[node]] = row
                filled[node] += 1
                if node != owner[row]:
                    node = owner[parent[first[node + 1] - 1]]
    return rows


def _updates(row_start: IntArray, targets: IntArray, thin_count: int) -> tuple[IntArray, IntArray]:
    """The runs of a supernode's rows that are the columns of one later supernode, by that one."""
    count = len(row_start) - 1
    is_new = np.r_[True, targets[1:] != targets[:-1]]
    is_new[row_start[:-1]] = True
    begins = np.flatnonzero(is_new)
    ends = np.r_[begins[1:], len(targets)]
    sources = np.searchsorted(row_start, begins, side="right") - 1
    updates = np.column_stack([sources, begins - row_start[sources], ends - row_start[sources]])
    is_later = (targets[begins] != sources) & (sources >= thin_count)
    later = targets[begins][is_later]
    update_start = np.r_[0, np.cumsum(np.bincount(later, minlength=count))]
    return update_start, updates[is_later][np.argsort(later, kind="stable")].astype(np.uint32)
