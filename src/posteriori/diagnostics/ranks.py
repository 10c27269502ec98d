"""Sorting draws, and replacing them by the normal scores of their ranks."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np


def sort_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row of finite floats in order, and where in the flat array each element was."""
    size = values.shape[1]
    # Sorting values is much faster than sorting indices, so each value carries its index in
    # its last bits. Values that agree in all other bits are put right below.
    mask = (1 << (size - 1).bit_length()) - 1
    order = values.view(np.int64) & ~mask
    order |= np.arange(size)
    order.view(np.float64).sort(axis=1)
    order &= mask
    order += np.arange(0, values.size, size)[:, None]
    ordered = values.take(order, mode="clip")
    for row in np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=1)):
        repair = ordered[row].argsort(kind="stable")  # linear on nearly sorted rows
        ordered[row], order[row] = ordered[row, repair], order[row, repair]
    return ordered, order


def normal_scores(ordered: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Φ⁻¹((rank − 3/8) / (size + 1/4)) in the values' first order; ties share their mean rank."""
    size = ordered.shape[1]
    untied, by_half_rank = _score_tables(size)
    scores = np.empty(ordered.size)
    for row in order:
        scores[row] = untied
    tied = np.zeros(ordered.shape, bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=tied[:, :-1])
    pairs = np.flatnonzero(tied)  # each equals the next element
    if pairs.size:
        breaks = np.flatnonzero(pairs[1:] - pairs[:-1] > 1)
        starts = np.concatenate(([0], breaks + 1))
        ends = np.concatenate((breaks, [pairs.size - 1]))
        shared = by_half_rank[pairs[starts] % size + pairs[ends] % size + 1]
        shared = shared.repeat(ends - starts + 1)
        scores[order.take(pairs)] = scores[order.take(pairs + 1)] = shared
    return scores.reshape(ordered.shape)


@lru_cache(maxsize=4)
def _score_tables(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Scores of the ranks 1, 2, ..., size, and of 1, 1.5, 2, ..., size."""
    # The standard library's quantile function spares each fit the import of SciPy.
    levels = (np.arange(size - 1) / 2 + 1 - 3 / 8) / (size + 1 / 4)
    lower = np.fromiter(map(NormalDist().inv_cdf, levels.tolist()), np.float64, size - 1)
    table = np.concatenate((lower, [0.0], -lower[::-1]))
    return table[::2].copy(), table
