"""Sorting draws, and replacing them by the normal scores of their ranks."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from posteriori.codegen.ir import Function, Value, select
from posteriori.diagnostics.loops import run


def sort_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row of finite floats in order, and where in the flat array each element was."""
    values, size = np.ascontiguousarray(values), values.shape[1]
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


def folded(ordered: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From what `sort_rows` gave for rows of even length, the same for |x − median|."""
    half = order.shape[1] // 2
    distances = ordered - (ordered[:, half - 1, None] + ordered[:, half, None]) / 2
    merged, places = np.empty(ordered.shape), np.empty(ordered.shape, np.int64)
    run(
        _merge_halves, (), np.abs(distances, out=distances), order, merged, places, len(order), half
    )
    return merged, places


def _merge_halves(function: Function, *parameters: Value) -> None:
    """Distances fall and then rise. Two merges, from the least and the largest, run at once.

    Their bits compare as they do, and sooner. A branch would be guessed wrong half of the time.
    """
    distances, order, merged, places, rows, half = parameters
    with function.loop(rows) as row:
        first = row.counter * half * 2
        middle, last = first + half, first + half * 2 - 1
        with function.loop(half, within=row) as step:
            for starts, way in ((middle - 1, middle, first), 1), ((first, last, last), -1):
                low, high, to = map(step.carry, starts)
                below, above = (distances.offset(k).load("i64") for k in (low, high))
                is_low = (below <= above if way > 0 else below > above).cast("zext", "i64")
                source = high + (low - high) * is_low
                for given, found in (distances, merged), (order, places):
                    step.block.store(given.offset(source).load("i64"), found.offset(to))
                moved = is_low * way
                step.next |= {low: low - moved, high: high + way - moved, to: to + way}


def normal_scores(ordered: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Φ⁻¹((rank − 3/8) / (size + 1/4)) in the values' first order; ties share their mean rank."""
    rows, size = ordered.shape
    scores, starts = np.empty((rows, size)), np.empty(size, np.int64)
    run(_place_scores, (), ordered, order, _score_table(size), starts, scores, rows, size)
    return scores


def _place_scores(function: Function, *parameters: Value) -> None:
    """One pass finds where each run of equal values starts, and the pass back where it ends."""
    ordered, order, table, starts, scores, rows, size = parameters
    with function.loop(rows) as row:
        for is_back in (False, True):
            with function.loop(size, within=row) as step:
                rank = size - 1 - step.counter if is_back else step.counter
                at = row.counter * size + rank
                before, edge = step.carry(function.literal(np.nan)), step.carry(size)
                step.next[before] = value = ordered.offset(at).load()
                step.next[edge] = edge = select(value.equals(before), edge, rank)
                if is_back:
                    score = table.offset(starts.offset(rank).load("i64") + edge).load()
                    step.block.store(score, scores.offset(order.offset(at).load("i64")))
                else:
                    step.block.store(edge, starts.offset(rank))


@lru_cache(maxsize=4)
def _score_table(size: int) -> np.ndarray:
    """Scores of the ranks 1, 1.5, 2, ..., size."""
    # The standard library's quantile function spares each fit the import of SciPy.
    levels = (np.arange(size - 1) / 2 + 1 - 3 / 8) / (size + 1 / 4)
    lower = np.fromiter(map(NormalDist().inv_cdf, levels.tolist()), np.float64, size - 1)
    return np.concatenate((lower, [0.0], -lower[::-1]))
