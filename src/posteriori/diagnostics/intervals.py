"""Quantiles and the highest-density interval of draws."""

import numpy as np
from numpy.typing import ArrayLike

from posteriori.diagnostics.chains import as_chains, blocks

_MOST_PARTITIONS = 5  # more cost as much as a sort


def quantiles(block: np.ndarray, q: np.ndarray) -> np.ndarray:
    """What np.quantile gives for each row, whose partition at several places is not vectorised."""
    position = q * (block.shape[1] - 1)
    below, above = np.floor(position).astype(int), np.ceil(position).astype(int)
    # Counts have many ties, which speed a sort and slow a partition.
    if 0 < len(q) <= _MOST_PARTITIONS and (block[:, 0] != np.rint(block[:, 0])).any():
        rows, places = block.copy(), sorted({0, *above.tolist()})
        _partition(rows, places[1:])
        # The largest of each part is the next below the following part.
        tops = np.maximum.reduceat(rows, places, axis=1).T
        high = np.array([rows[:, k] if k else rows.min(1) for k in above])
        low = np.where((below < above)[:, None], tops[np.searchsorted(places, above) - 1], high)
        largest = tops[-1]
    else:
        ordered = np.sort(block, axis=1).T
        low, high, largest = ordered[below], ordered[above], ordered[-1]
    found = np.where(low == high, low, low + (high - low) * (position % 1)[:, None])
    return np.where(np.isnan(largest), np.nan, found)


def _partition(rows: np.ndarray, places: list[int]) -> None:
    """Put at each of the rising places what a sort would."""
    if places:
        middle = places[half := len(places) // 2]
        rows.partition(middle, axis=1)
        _partition(rows[:, :middle], places[:half])
        _partition(rows[:, middle + 1 :], [k - middle - 1 for k in places[half + 1 :]])


def hdi(draws: ArrayLike, prob: float = 0.95) -> np.ndarray:
    """The shortest interval that holds a share `prob` of the draws; NaN if any draw is NaN.

    `draws` is shaped (chain, draw, ...) and the result (2, ...): `low, high = hdi(draws, 0.9)`.
    """
    if not 0 < prob <= 1:
        raise ValueError(f"prob must be above 0 and at most 1, not {prob}.")
    draws = as_chains(draws)
    size = draws.shape[0] * draws.shape[1]
    span = min(int(prob * size), size - 1)
    ends = np.empty((2, draws[0, 0].size))
    for where, block in blocks(draws):
        ordered = np.sort(block.reshape(len(block), size), axis=1)
        with np.errstate(invalid="ignore"):
            low = np.argmin(ordered[:, span:] - ordered[:, : size - span], axis=1)
        found = ordered[np.arange(len(block)), (low, low + span)]
        ends[:, where] = np.where(np.isnan(ordered[:, -1]), np.nan, found)
    return ends.reshape(2, *draws.shape[2:])
