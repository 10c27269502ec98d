"""A few pseudo-observations that have the Gram matrix of many whitened rows, whatever the weights.

A whitened row is a weighted sum of the rows in its window. Where many windows have the same
weights, their data side by side are a matrix M, and all that counts is M'M. So M gives way to as
many rows as its rank. The same holds for whole groups with the same windows and own columns.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray, places_in_runs
from posteriori.linalg import triangular
from posteriori.reductions.gaussian.limits import Unsuitable

# Fewer alike windows or groups are kept as they are.
_FEWEST_ALIKE = 6
# As a share of the longest direction of M. Its square is far below the rounding of M'M.
_NEGLIGIBLE = 1e-10
# In rows. Larger groups are seldom alike, and have many windows of their own to condense.
_LARGEST_POOLED_GROUP = 50
# In numbers, which is 800 MB: the data of all windows.
_MAX_SIZE = 100_000_000


class Windows(NamedTuple):
    """For each row: the width of the window that ends at it, and where its weights begin.

    The row has the sd of its `sd_kind`, and the effects of its `group`, as do all in its window.
    """

    width: IntArray
    first_weight: IntArray
    sd_kind: IntArray
    group: IntArray


class Condensed(NamedTuple):
    """The terms of `length` whitened rows.

    Term k adds weight[entries[k]] / sd[sd_kinds[k]] times its `own` columns and its row of the
    `table` to the row rows[k]. Each row is in one of the `groups`, which has the prior of one of
    the `labels`, and stands for so many `members`.
    """

    length: int
    rows: IntArray
    entries: IntArray
    sd_kinds: IntArray
    own: list[FloatArray]
    table: FloatArray
    groups: IntArray
    labels: IntArray
    members: FloatArray


def condensed(
    windows: Windows, own: list[FloatArray], table: FloatArray, pools_groups: bool
) -> Condensed:
    """For rows with a group's `own` columns and a `table` of shared ones. Raises `Unsuitable`."""
    if windows.width.sum() * (table.shape[1] + len(own)) > _MAX_SIZE:
        raise Unsuitable
    kind = _kinds_of_windows(windows)
    members, is_kept = np.ones(windows.group.max() + 1), np.ones(len(table), bool)
    if own and pools_groups:
        table, members, is_kept = _pooled_groups(windows.group, [kind, *own], table)
    columns = np.column_stack([*own, table])
    units = _units(columns)

    # Windows that are too few to condense are taken together, a width at a time.
    kept = np.flatnonzero(is_kept)
    many, few = _sets_of_alike(kept, _numbered([windows.group[kept], kind[kept]]))
    parts = []
    for rows in many:
        data = columns[_members(rows, windows.width[rows[0]])]
        data = _with_same_gram((data / units).reshape(len(rows), -1))
        parts.append((rows[: len(data)], data.reshape(-1, len(units)) * units))
    for width in np.unique(windows.width[few]):
        rows = few[windows.width[few] == width]
        parts.append((rows, columns[_members(rows, width).ravel()]))

    ends = np.concatenate([rows for rows, _ in parts])
    data, widths = np.concatenate([data for _, data in parts]), windows.width[ends]
    rows = np.repeat(np.arange(len(ends)), widths)
    within = places_in_runs(widths)
    labels, groups = np.unique(windows.group[ends], return_inverse=True)
    return Condensed(
        length=len(ends),
        rows=rows,
        entries=windows.first_weight[ends][rows] + within,
        sd_kinds=windows.sd_kind[(ends - widths + 1)[rows] + within],
        own=list(data[:, : len(own)].T),
        table=data[:, len(own) :],
        groups=groups,
        labels=labels,
        members=members[labels],
    )


def _kinds_of_windows(windows: Windows) -> IntArray:
    """A number for each row, which is the same where the weights and the sds of the window are."""
    keys, rows = [windows.first_weight], np.arange(len(windows.width))
    for lag in range(windows.width.max() if windows.sd_kind.any() else 0):
        keys.append(np.where(lag < windows.width, windows.sd_kind[rows - lag], -1))
    return _numbered(keys)


def _pooled_groups(
    group: IntArray, descriptions: list[np.ndarray], table: FloatArray
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """The table in which a few groups stand for all that are alike, with members and kept rows."""
    sizes, order = np.bincount(group), np.argsort(group, kind="stable")
    starts, kind = np.cumsum(sizes) - sizes, _numbered(descriptions)
    table, units = table.copy(), _units(table)
    members, is_kept = np.ones(len(sizes)), np.ones(len(group), bool)
    for size in np.unique(sizes[(sizes > 0) & (sizes <= _LARGEST_POOLED_GROUP)]):
        labels = np.flatnonzero(sizes == size)
        rows = order[starts[labels, None] + np.arange(size)]
        for alike in _sets_of_alike(np.arange(len(labels)), _numbered(list(kind[rows].T)))[0]:
            data = _with_same_gram((table[rows[alike]] / units).reshape(len(alike), -1))
            kept, dropped = alike[: len(data)], alike[len(data) :]
            table[rows[kept]] = data.reshape(len(kept), size, -1) * units
            members[labels[kept]] = len(alike) / len(kept)
            is_kept[rows[dropped]] = False
    return table, members, is_kept


def _members(ends: IntArray, width: int) -> IntArray:
    return ends[:, None] + np.arange(1 - width, 1)


def _units(columns: FloatArray) -> FloatArray:
    sizes = np.abs(columns).max(0)
    return np.where(sizes > 0, sizes, 1.0)


def _numbered(keys: list[np.ndarray]) -> IntArray:
    """A number from 0 up for each distinct combination of the keys."""
    order = np.lexsort(keys)
    differs = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    numbers = np.empty(len(order), int)
    numbers[order] = np.append(0, np.cumsum(differs))
    return numbers


def _sets_of_alike(items: IntArray, kind: IntArray) -> tuple[list[IntArray], IntArray]:
    """The items of each kind that has enough to be condensed, and all the others."""
    counts = np.bincount(kind)
    is_many = counts[kind] >= _FEWEST_ALIKE
    by_kind = items[is_many][np.argsort(kind[is_many], kind="stable")]
    return np.split(by_kind, np.cumsum(counts[counts >= _FEWEST_ALIKE]))[:-1], items[~is_many]


def _with_same_gram(matrix: FloatArray) -> FloatArray:
    """As many rows as the rank of M, and at least one, that have its M'M."""
    rows = triangular(np.asfortranarray(matrix)) if len(matrix) > matrix.shape[1] else matrix
    _, lengths, directions = np.linalg.svd(rows, full_matrices=False)
    rank = max(1, np.count_nonzero(lengths > _NEGLIGIBLE * lengths[0]))
    return lengths[:rank, None] * directions[:rank]
