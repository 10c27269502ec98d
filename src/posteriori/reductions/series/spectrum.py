"""The likelihood of an evenly observed random walk, at a cost that hardly grows with its length.

Sine waves diagonalise the walk's covariance whatever its sd. Each wave's weight is a smooth
function of its eigenvalue, so sums over the waves follow from about a hundred eigenvalues.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from posteriori.graph import Node, as_node, cholesky, solve_triangular
from posteriori.graph.structure import take
from posteriori.reductions.series.kalman import Products, StateSpace

# Poles lie π from the real log eigenvalues, so 18 points on a panel of width 2 give 15 digits.
_PANEL, _POINTS = 2.0, 18
_MOST_GAPS = 32


class Even(NamedTuple):
    """The `rows` that see a path, at rising whole `times`, and the `bare` ones that see none."""

    rows: np.ndarray
    times: np.ndarray
    bare: np.ndarray
    weights: np.ndarray

    @property
    def weight(self) -> float:
        """That of every row with a time."""
        return float(self.weights[self.rows[0]])

    def table(
        self, design: np.ndarray, response: np.ndarray, start: int, stop: int
    ) -> tuple[np.ndarray, ...]:
        """A first fit, and the weighted design and residual: at each time, and in the bare rows.

        A time without a row is filled in, and gets a column of its own before the others.
        Without the first fit taken out, the squares would lose their digits to a large mean.
        """
        root, times = np.sqrt(self.weights), np.arange(start, stop)
        first = np.linalg.lstsq(design * root[:, None], response * root)[0]
        table = np.column_stack([design, response - design @ first]) * root[:, None]
        filled = [np.interp(times, self.times, each) for each in table[self.rows].T]
        gaps = times[:, None] == np.setdiff1d(times, self.times)
        return first, np.column_stack([gaps, *filled]), table[self.bare]


def even_rows(space: StateSpace, response: Any, weights: Any) -> Even | None:
    """The rows, if they are known, and see the paths equally well at distinct whole steps."""
    if Node in (type(response), type(weights)):
        return None
    rows = np.flatnonzero(~space.is_bare & (weights > 0))
    rows = rows[np.argsort(space.times[rows])]
    times = space.times[rows]
    if not len(rows) or (times % 1).any() or not np.diff(times).all() or np.ptp(weights[rows]):
        return None
    return Even(rows, times.astype(int), np.flatnonzero(space.is_bare & (weights > 0)), weights)


def step_sd(path: Any) -> Node | None:
    """The sd of one step, if the path has the same known lags and the same sd at every step."""
    if path.groups:
        return None
    if path.is_walk:
        return as_node(take(as_node(path.scale), 0) / np.sqrt(path.positions[0]))
    is_even = all(type(each) is not Node and each.size == 1 for each in path.lags)
    is_even &= path.scale.size == 1 and path.positions[0] == len(path.lags)
    return take(as_node(path.scale), 0) if is_even else None


def without_gaps(gram: Any, gaps: int) -> tuple[Any, Any]:
    """Integrate out the values in the gaps, which gives a change in the log determinant too."""
    if not gaps:
        return gram, 0.0
    low = cholesky(gram[:gaps, :gaps])
    white = solve_triangular(low, gram[:gaps, gaps:])
    return gram[gaps:, gaps:] - white.T @ white, 2 * np.sum(np.log(np.diagonal(low)))


def products_of(both: Any, first: np.ndarray, log_determinant: Any, *white: Any) -> Products:
    """From the Gram matrix of the design and the `first` fit's residual, and more `white` rows."""
    more = [each for each in white if each.size]

    def squares(coefficients: Any) -> Any:
        residual = np.concatenate([first - coefficients, [1.0]]) if first.size else np.ones(1)
        return np.sum(residual * (both @ residual)) + sum(np.sum((x @ residual) ** 2) for x in more)

    if not first.size:
        return Products(None, None, squares, log_determinant)
    whole = both + sum(each.T @ each for each in more)
    gram, pull = whole[:-1, :-1], whole[:-1, -1]
    return Products(gram, pull + gram @ first, squares, log_determinant)


def walk_products(
    space: StateSpace, design: np.ndarray, response: Any, weights: Any, variance: Any
) -> Products | None:
    """What `space.products` gives, if one walk is seen at nearly every step, and equally well."""
    prior = space.unknowns[0].prior
    if space.size > 1 or prior.groups or not prior.is_walk or type(space.loadings[0]) is Node:
        return None
    if (even := even_rows(space, response, weights)) is None:
        return None
    n, sd = int(even.times[-1]), step_sd(prior)
    if sd is None or (gaps := n - len(even.rows)) > min(_MOST_GAPS, n // 30):
        return None
    first, table, direct = even.table(design, response, 1, n + 1)
    waves = np.fft.rfft(np.pad(table, [(1, 0), (0, 0)]), 4 * n + 2, axis=0)[1:-1:2].imag
    waves *= 2 / np.sqrt(2 * n + 1)
    logs = np.log(0.25 / np.sin((np.arange(n) + 0.5) * np.pi / (2 * n + 1)) ** 2)  # eigenvalues
    nodes, counts, gram = condensed(logs, (logs - logs.min()) // _PANEL, waves)

    totals = sd**2 * (even.weight * np.exp(nodes)) + variance
    both, change = without_gaps(gram(1 / totals), gaps)
    change += np.sum(counts * np.log(totals)) - len(even.rows) * np.log(variance)
    return products_of(both, first, change, direct / np.sqrt(variance))


def condensed(
    points: np.ndarray, panels: np.ndarray, rows: np.ndarray, copies: Any = 1.0
) -> tuple[np.ndarray, np.ndarray, Callable[[Any], Node]]:
    """Sums over many points of an f that is smooth on each panel, from its values at few nodes.

    Returns the nodes, their weights in Σ f(point), and the map from f there to the real part of
    Σ f(point) row row'. Each point counts `copies` times.
    """
    chebyshev = np.polynomial.chebyshev
    unit = chebyshev.chebpts1(_POINTS)
    inverse = np.linalg.inv(chebyshev.chebvander(unit, _POINTS - 1))
    upper, copies = np.triu_indices(rows.shape[1]), np.broadcast_to(copies, points.shape)
    nodes, counts, moments = [], [], []
    for inside in np.split(np.arange(len(points)), np.flatnonzero(np.diff(panels)) + 1):
        own, part = points[inside], rows[inside]
        shares: np.ndarray = np.eye(min(len(own), _POINTS))
        if len(own) > _POINTS:
            middle, half = (own.max() + own.min()) / 2, np.ptp(own) / 2
            shares = (chebyshev.chebvander((own - middle) / half, _POINTS - 1) @ inverse).T
            own = middle + half * unit
        shares, flipped = shares * copies[inside], part.conj().T
        nodes.append(own)
        counts.append(shares.sum(1))
        moments += [(flipped * each @ part).real[upper] for each in shares]
    places = np.zeros((rows.shape[1],) * 2, int)
    places[upper] = places.T[upper] = np.arange(len(upper[0]))
    matrix = np.stack(moments, 1)
    return (
        np.concatenate(nodes),
        np.concatenate(counts),
        lambda f: take(as_node(matrix @ f), places),
    )
