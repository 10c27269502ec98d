"""Smooth densities of draws, on an even grid."""

from collections.abc import Sequence

import numpy as np


def smoothed(heights: np.ndarray, cells: float) -> np.ndarray:
    """Heights under a Gaussian kernel whose sd is so many cells, reflected at the two ends."""
    cells = float(np.clip(cells, 0.5, heights.shape[-1] / 4))
    reach = int(4 * cells)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / cells) ** 2)
    rows, kernel = np.atleast_2d(heights), kernel / kernel.sum()
    padded = np.hstack([rows[:, reach - 1 :: -1], rows, rows[:, : -reach - 1 : -1]])
    return np.reshape([np.convolve(row, kernel, "valid") for row in padded], heights.shape)


def quantiles(draws: np.ndarray, q: Sequence[float]) -> np.ndarray:
    """Those of all the draws, which a sort gives in a quarter of np.quantile's time."""
    ordered = np.sort(draws, axis=None)
    return np.interp(np.multiply(q, len(ordered) - 1), np.arange(len(ordered)), ordered)


def bandwidth(draws: np.ndarray) -> float:
    """The sd of a normal kernel that suits normal draws, from a spread that ignores the tails."""
    low, first, third, high = quantiles(draws, [0.025, 0.25, 0.75, 0.975])
    spread = min((high - low) / 3.92, (third - first) / 1.349 or np.inf)
    return float(1.06 * spread * draws.size**-0.2)


def histograms(draws: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each row of draws, how many lie in each cell."""
    ordered = np.sort(draws, axis=1)
    ends = np.append(edges[:-1], np.nextafter(edges[-1], np.inf))
    return np.diff([row.searchsorted(ends) for row in ordered])


def density(draws: np.ndarray, edges: np.ndarray, width: float) -> np.ndarray:
    """The density of each row in each cell, by a kernel of sd `width`. All its draws count."""
    cell = edges[1] - edges[0]
    heights = histograms(np.atleast_2d(draws), edges) / (draws.shape[-1] * cell)
    return smoothed(heights, width / cell).reshape(*draws.shape[:-1], -1)


def centres(edges: np.ndarray) -> np.ndarray:
    """The middle of each cell."""
    return (edges[1:] + edges[:-1]) / 2
