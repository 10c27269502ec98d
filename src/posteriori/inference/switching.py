"""Label switching: modes of a mixture that differ only in the order of its components."""

import math

import numpy as np

from posteriori.distributions import Mixture
from posteriori.inference.spaces import Space
from posteriori.model import Model
from posteriori.reductions.reduction import listed


def orderings(stated: Model) -> int:
    """In how many ways the components of the model's mixture can be ordered; 1 if it has none."""
    counts = [
        each.distribution.weights.shape[-1]
        for each in stated.observations
        if isinstance(each.distribution, Mixture)
    ]
    for each in stated.unknowns:
        labels = each.prior.support.values if each.prior.support.discrete else None
        if labels is not None and each.symbol.size > len(labels):
            counts.append(len(labels))
    return math.factorial(min(max(counts, default=1), 100))


def first_copies(space: Space, centres: np.ndarray, heights: np.ndarray) -> tuple[list[int], str]:
    """One of each set of modes that are reorderings of each other, and the names that swap.

    The one kept is that whose most widely swapped unknown rises.
    """
    draws = space.draws(centres)
    tables = {name: x.reshape(len(centres), -1) for name, x in draws.items()}
    values = np.hstack(list(tables.values()))
    # A weight w may turn into 1 - w.
    folded = np.sort(np.where((values > 0) & (values < 1), np.minimum(values, 1 - values), values))
    spans = np.ptp(values, axis=0)
    order = np.hstack(
        [
            tables[name]
            for name in sorted(tables, key=lambda x: -np.ptp(tables[x], axis=0).max().round(2))
        ]
    )
    kept: list[int] = []
    for k in np.lexsort(np.round(order / (0.02 * spans.max() + 1e-300)).T[::-1]):
        if not any(
            abs(heights[k] - heights[j]) < 0.1
            and np.abs(folded[k] - folded[j]).max() < 0.02 * spans.max()
            for j in kept
        ):
            kept.append(int(k))
    moved = [name for name, x in tables.items() if np.ptp(x, axis=0).max() > 0.02 * np.abs(x).max()]
    return kept, listed(map(repr, moved or tables))
