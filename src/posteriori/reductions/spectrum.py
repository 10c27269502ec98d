"""The likelihood of an evenly observed random walk, at a cost that hardly grows with its length.

Sine waves diagonalise the walk's covariance whatever its sd. Each wave's weight is a smooth
function of its eigenvalue, so sums over the waves follow from about a hundred eigenvalues.
"""

from typing import Any

import numpy as np

from posteriori.graph import Node, as_node
from posteriori.reductions.kalman import Products, StateSpace

# Poles lie π from the real log eigenvalues, so 18 points on a panel of width 2 give 15 digits.
_PANEL, _POINTS = 2.0, 18


def walk_products(
    space: StateSpace, design: np.ndarray, response: Any, weights: Any, variance: Any
) -> Products | None:
    """What `space.products` gives, if one walk is seen once at each step, and equally well."""
    prior, bare = space.unknowns[0].prior, space.is_bare
    known = [response, weights, *prior.lags, space.loadings[0]]
    if space.size > 1 or prior.scale.size > 1 or Node in map(type, known) or prior.lags[0] != 1:
        return None
    rows = np.flatnonzero(~bare)[np.argsort(space.events[~bare])]
    if not np.array_equal(space.events[rows], space.moves[0]) or np.ptp(weights[rows]):
        return None

    # Without a first fit taken out, the squares would lose their digits to a large mean.
    first = np.linalg.lstsq(design, response)[0]
    table = np.column_stack([design, response - design @ first]) * np.sqrt(weights)[:, None]
    n = len(rows)
    waves = np.fft.rfft(np.pad(table[rows], [(1, 0), (0, 0)]), 4 * n + 2, axis=0)[1:-1:2].imag
    waves *= 2 / np.sqrt(2 * n + 1)
    eigenvalues = 0.25 / np.sin((np.arange(n) + 0.5) * np.pi / (2 * n + 1)) ** 2
    nodes, counts, moments = _condensed(np.log(eigenvalues), waves)

    totals = prior.scale.reshape(()) ** 2 * (weights[rows[0]] * np.exp(nodes)) + variance
    both = as_node((1 / totals) @ moments).reshape(table.shape[1], -1)
    log_determinant = np.sum(counts * np.log(totals)) - n * np.log(variance)
    direct = table[bare]  # the rows at the start, which see no wave
    if not first.size:
        total = both[0, 0] + np.sum(direct**2) / variance
        return Products(None, None, lambda _: total, log_determinant)

    def squares(coefficients: Any) -> Any:
        residual = np.concatenate([first - coefficients, [1.0]])
        return np.sum(residual * (both @ residual)) + np.sum((direct @ residual) ** 2) / variance

    whole = both + direct.T @ direct / variance
    gram, pull = whole[:-1, :-1], whole[:-1, -1]
    return Products(gram, pull + gram @ first, squares, log_determinant)


def _condensed(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Nodes, and the weights of a smooth f at them in Σ f(point) and in Σ f(point) row row'."""
    chebyshev = np.polynomial.chebyshev
    unit = chebyshev.chebpts1(_POINTS)
    inverse = np.linalg.inv(chebyshev.chebvander(unit, _POINTS - 1))
    panels = (points - points.min()) // _PANEL
    nodes, counts, moments = [], [], []
    for panel in np.unique(panels):
        own, part = points[panels == panel], rows[panels == panel]
        shares = np.eye(min(len(own), _POINTS))
        if len(own) > _POINTS:
            middle, half = (own.max() + own.min()) / 2, np.ptp(own) / 2
            shares = (chebyshev.chebvander((own - middle) / half, _POINTS - 1) @ inverse).T
            own = middle + half * unit
        nodes.append(own)
        counts.append(shares.sum(1))
        moments += [(part.T * each @ part).ravel() for each in shares]
    return np.concatenate(nodes), np.concatenate(counts), np.array(moments)
