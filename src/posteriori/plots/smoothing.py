"""Smooth densities of draws, on an even grid."""

import numpy as np


def smoothed(heights: np.ndarray, cells: float) -> np.ndarray:
    """Heights under a Gaussian kernel whose sd is so many cells, reflected at the two ends."""
    cells = float(np.clip(cells, 0.5, len(heights) / 4))
    reach = int(4 * cells)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / cells) ** 2)
    return np.convolve(np.pad(heights, reach, "symmetric"), kernel / kernel.sum(), "valid")


def bandwidth(draws: np.ndarray) -> float:
    """The sd of a normal kernel that suits normal draws, from a spread that ignores the tails."""
    low, first, third, high = np.quantile(draws, [0.025, 0.25, 0.75, 0.975])
    spread = min((high - low) / 3.92, (third - first) / 1.349 or np.inf)
    return float(1.06 * spread * draws.size**-0.2)


def density(draws: np.ndarray, edges: np.ndarray, width: float) -> np.ndarray:
    """The density in each cell, by a kernel of sd `width`. Draws outside the edges still count."""
    cell = edges[1] - edges[0]
    return smoothed(np.histogram(draws, edges)[0] / (draws.size * cell), width / cell)


def centres(edges: np.ndarray) -> np.ndarray:
    """The middle of each cell."""
    return (edges[1:] + edges[:-1]) / 2
