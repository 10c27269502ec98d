"""The highest-density interval of draws."""

from typing import Any

import numpy as np

from posteriori.diagnostics.chains import as_chains, blocks


def hdi(draws: Any, prob: float = 0.95) -> np.ndarray:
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
