"""The likelihood of evenly observed levels, trends and seasons, as one sum over frequencies.

Bend time into a circle, with a change of sign at the joint, and Fourier waves diagonalise every
such path whatever its sd. The true path, which starts at 0, is the cyclic one less H c: c is the
cyclic state at time 0, and H its course without shocks. A series' start has the same columns H, so
it takes c in. That changes nothing under a flat prior, and adds a few rows under a proper one.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from posteriori.graph import Node, as_node, cholesky, solve_triangular
from posteriori.graph.matrices import product
from posteriori.graph.structure import positions_of, scatter
from posteriori.graph.traverse import deduplicate
from posteriori.linalg import triangular
from posteriori.reductions.series.kalman import Products, StateSpace
from posteriori.reductions.series.spectrum import (
    Even,
    condensed,
    even_rows,
    products_of,
    step_sd,
    without_gaps,
)
from posteriori.reductions.series.stationary import Stationary

_MOST_NUMBERS = 20_000_000
_WORST_CANCELLING = 1e11  # the squares before the joint is mended, in units of those after
_WORST_SPAN = 1e4  # the terms that add up to H, in units of H; priors of unlike widths raise them
_TIGHTEST = 1e4  # the spread of the rows, in sds of a start's prior
_CLOSE = 1e-9
# Shorter columns are not scaled up to the longest, so that rounding stays below the cut-off.
_SHORTEST, _COLLINEAR = 1e-4, 1e-10


class _Part(NamedTuple):
    """u[t] = transition @ u[t - 1] + shocks, seen as loading @ u[t] from time `first` on.

    For an sd of 1 and a circle's frequencies, `spectra` gives the cross-spectrum of that value with
    u, and the covariance of u.
    """

    sd: Any
    first: int
    transition: np.ndarray
    loading: np.ndarray
    spectra: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

    def power(self, omega: np.ndarray) -> np.ndarray:
        """The spectrum of the value that is seen, for an sd of 1."""
        return (self.spectra(omega)[0] @ self.loading).real

    def course(self, count: int) -> np.ndarray:
        """H, with a row for each time."""
        rows, power = self.loading[None], self.transition
        while len(rows) < count:
            rows, power = np.vstack([rows, rows @ power]), power @ power
        return rows[:count]


def _lagged(sd: Any, lags: np.ndarray) -> _Part:
    """An autoregression, whose state is its next values."""
    identity, ahead = np.eye(len(lags)), np.arange(len(lags))

    def spectra(omega: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        turns = np.exp(-1j * np.outer(omega, ahead))
        cross = turns / np.abs(np.exp(1j * omega) - turns @ lags)[:, None] ** 2
        return cross, cross.mean(0).real[abs(ahead[:, None] - ahead)]

    return _Part(sd, len(lags), np.vstack([identity[1:], lags[::-1]]), identity[0], spectra)


def _turning(sd: Any, times: np.ndarray, loadings: np.ndarray) -> _Part | None:
    """Walks of one sd, if their loadings turn by the same angles at each step, as waves do."""
    pairs = np.flatnonzero(np.diff(times) == 1)
    turn = np.linalg.lstsq(loadings[pairs], loadings[pairs + 1])[0]
    roots, axes = np.linalg.eig(turn)
    back = axes.conj().T
    if not (_are_close(back @ axes, np.eye(len(turn))) and _are_close(abs(roots), 1.0)):
        return None
    along = loadings[0] @ axes / roots ** times[0]

    def spectra(omega: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        power = 0.25 / np.sin((omega[:, None] - np.angle(roots)) / 2) ** 2
        return (along * power) @ back, ((axes * power.mean(0)) @ back).real

    part = _Part(sd, 1, turn, (along @ back).real, spectra)
    return part if _are_close(part.course(times[-1] + 1)[times], loadings) else None


def _parts(space: StateSpace, even: Even) -> tuple[list[_Part], Stationary | None] | None:
    """The paths, if none changes its law over time. One may be stationary, with unknown lags."""
    parts: list[Any] = []
    sds, loadings, stationary = [], [], None
    for unknown, (element, weight) in zip(space.unknowns, space.seen, strict=True):
        prior, element, weight = unknown.prior, element[even.rows], weight[even.rows]
        is_on_time = (prior.positions[element] == even.times)[element >= 0].all()
        if not is_on_time:
            return None
        if (sd := step_sd(prior)) is None:
            if stationary or len(even.bare) or (weight != 1).any():
                return None
            if (stationary := Stationary.of(prior)) is None:
                return None
        elif np.array_equal(weight, even.times >= len(prior.lags)):
            parts.append(_lagged(sd, np.concatenate(prior.lags)))
        elif prior.is_walk:
            sds.append(sd)
            loadings.append(weight)
        else:
            return None
    sds = deduplicate(sds)
    for sd in dict.fromkeys(sds):
        own = [x for x, each in zip(loadings, sds, strict=True) if each is sd]
        later = even.times > 0  # a row at time 0 may see other paths, but no walk
        parts.append(_turning(sd, even.times[later], np.column_stack(own)[later]))
    return (parts, stationary) if parts and all(parts) else None


def _roots(parts: list[_Part]) -> np.ndarray:
    return np.concatenate([np.linalg.eigvals(each.transition) for each in parts])


def _length(parts: list[_Part], count: int) -> int | None:
    """The shortest length, from `count` on, at which no frequency meets a pole."""
    roots, lengths = _roots(parts), count + np.arange(64)
    misses = np.abs(np.outer(lengths, np.angle(roots) / (2 * np.pi)) % 1 - 0.5).min(1)
    clear = lengths[misses > 0.01]
    return int(clear[0]) if len(clear) and abs(roots).max() < 1 + 1e-7 else None


def _with_early_rows(even: Even, course: np.ndarray, shown: np.ndarray, first: int) -> Even | None:
    """Give times to the rows that come before any shock. `shown` is H as the design has it."""
    rows, times, bare = list(even.rows), list(even.times), []
    for row in even.bare:
        if _are_close(shown[row], 0.0):
            bare.append(row)
            continue
        free = (t for t in range(first) if t not in times and _are_close(shown[row], course[t]))
        if (time := next(free, None)) is None or even.weights[row] != even.weight:
            return None
        rows.insert(0, row)
        times.insert(0, time)
    order = np.argsort(times)
    return Even(np.take(rows, order), np.take(times, order), np.array(bare, int), even.weights)


class _Circle(NamedTuple):
    """The paths and rows on a circle of `length` steps, where H = design @ `taken`."""

    parts: list[_Part]
    stationary: Stationary | None
    even: Even
    length: int
    taken: np.ndarray

    @classmethod
    def of(cls, space: StateSpace, even: Even, design: np.ndarray, fixed: int) -> "_Circle | None":
        """None unless the first `fixed` columns span H, and without much cancelling."""
        if (found := _parts(space, even)) is None or not fixed:
            return None
        parts, stationary = found
        count = _length(parts, even.times[-1] + 1)
        if count is None or count > 2 * len(even.rows) + 64:
            return None
        course = np.hstack([each.course(count) for each in parts])
        # Turning equal columns, as of a start and an intercept, leaves one of mere rounding.
        sizes = np.linalg.norm(design[:, :fixed], axis=0)
        sizes = np.maximum(sizes, _SHORTEST * sizes.max() + 1e-300)
        scaled = design[even.rows, :fixed] / sizes
        solved = np.linalg.lstsq(scaled, course[even.times], rcond=_COLLINEAR)[0]
        taken = np.pad(solved / sizes[:, None], [(0, design.shape[1] - fixed), (0, 0)])
        shown = design @ taken
        if not _are_close(shown[even.rows], course[even.times]):
            return None
        terms = np.abs(design[even.rows]).max(0) @ np.abs(taken)
        if (terms > _WORST_SPAN * np.abs(course).max(0, initial=1.0)).any():
            return None
        whole = _with_early_rows(even, course, shown, min(each.first for each in parts))
        return None if whole is None else cls(parts, stationary, whole, count, taken)


def cyclic_products(
    space: StateSpace,
    design: np.ndarray,
    response: Any,
    weights: Any,
    variance: Any,
    prior: np.ndarray,
    fixed: int,
) -> tuple[Products, np.ndarray] | None:
    """Products and a prior precision that give the filter's integral over the coefficients.

    They are not those of the same coefficients, since the first `fixed` have taken c in.
    """
    even = even_rows(space, response, weights)
    if even is None or (circle := _Circle.of(space, even, design, fixed)) is None:
        return None
    parts, stationary, even, count, taken = circle
    sizes = np.linalg.norm(taken, axis=0) + 1e-300  # a few rows may see nothing of some states
    axes, lengths, _ = np.linalg.svd(prior @ (taken / sizes), False)
    axes = axes[:, lengths > 1e-11]  # the directions in which a proper prior feels c
    gaps, width = count - len(even.rows), len(prior)
    columns = gaps + width + 1 + space.size * bool(axes.size)
    filtering = 20 * space.size * (space.size / 2 + width + 1) + 400
    if columns**2 > filtering or count * columns > _MOST_NUMBERS:
        return None

    first, table, direct = even.table(design, response, 0, count)
    turn, tightness, _ = np.linalg.svd(axes.T @ taken / np.sqrt(even.weight), False)
    if tightness.max(initial=0.0) * table[:, -1].std() > _TIGHTEST:
        return None
    axes = axes @ turn  # so that the rounding of a narrow prior stays in its own row
    omega = 2 * np.pi * (np.arange(count) + 0.5) / count
    waves = np.fft.fft(table * np.exp(-1j * omega[0] * np.arange(count))[:, None], axis=0)
    crosses, states = zip(*(each.spectra(omega) for each in parts), strict=True)
    if any(_cancels(waves / np.sqrt(each.power(omega))[:, None]) for each in parts):
        return None

    order = len(stationary.lags) if stationary else 0
    lagged = [table[k : count - order + k, -1] for k in range(order)]
    if order and _cancels(np.column_stack([*lagged, table[order:, gaps:]])):
        return None

    half = (count + 1) // 2  # the other frequencies mirror these
    copies = np.where(2 * np.arange(half) + 1 == count, 1.0, 2.0)
    variances = [each.sd**2 * even.weight for each in parts]
    waves = np.hstack([waves, *(crosses if axes.size else ())])[:half] / np.sqrt(count)

    def totals(nodes: np.ndarray) -> Any:
        return variance + sum(v * x.power(nodes) for v, x in zip(variances, parts, strict=True))

    pins: list[_Pins] = []
    if axes.size:
        reach = axes.T @ taken / np.sqrt(even.weight)
        by_state = [v * np.ones(len(x)) for v, x in zip(variances, states, strict=True)]
        scaled = reach * np.concatenate(by_state)
        slopes = axes.T @ np.column_stack([np.zeros((width, order)), -np.eye(width), first])
        pins.append(_Pins(slopes, scaled, scaled @ (_block_diagonal(states).value @ reach.T)))
    if stationary is None:
        nodes, counts, gram = condensed(omega[:half], _panels(parts, omega[:half]), waves, copies)
        both, change = gram(1 / totals(nodes)), np.sum(counts * np.log(totals(nodes)))
    else:  # its poles are unknown, so no few frequencies stand for the rest
        wrapped = stationary.wrapped(omega[:half], copies, even.weight)
        known = np.hstack([waves.T.real, waves.T.imag]) * np.tile(np.sqrt(copies), 2)
        rows = np.concatenate([known[:gaps], wrapped.responses, known[gaps:], wrapped.crosses])
        spectrum = wrapped.power + totals(np.tile(omega[:half], 2))
        white = as_node(rows * (1 / np.sqrt(spectrum)))
        both = product(white, white, False, True)
        change = wrapped.change + np.sum(np.tile(copies, 2) * np.log(spectrum)) / 2
        slopes = np.concatenate([-wrapped.slopes, np.zeros((order, width + 1))], 1)
        pins.append(_Pins(slopes, np.eye(order), wrapped.spread))
    both, of_gaps = without_gaps(both, gaps)
    both, rows, of_pins = _pinned(both, pins)
    change += of_gaps + of_pins - len(even.rows) * np.log(variance)
    if order:
        both, of_shocks = without_gaps(both + rows.T @ rows, order)
        rows, change = np.zeros(0), change + of_shocks
    return products_of(both, first, change, direct / np.sqrt(variance), rows), prior - axes @ axes.T


class _Pins(NamedTuple):
    """Standard normal values that are linear in the coefficients and in the cyclic paths.

    They have the `slopes` in the first, and the covariance `spread` from the second. Their
    covariance with the rows is `mixing` times the last columns.
    """

    slopes: Any
    mixing: Any
    spread: Any


def _pinned(gram: Any, pins: list[_Pins]) -> tuple[Any, Any, Any]:
    """The Gram matrix without the pins' columns, their white rows, and their log determinant."""
    if not pins:
        return gram, np.zeros(0), 0.0
    slopes, mixings, spreads = zip(*pins, strict=True)
    mixing: Any = _block_diagonal(mixings)
    own, rest = slice(-mixing.shape[1]), slice(-mixing.shape[1], None)
    # Given the rows, the pins have a mean that is linear in their residuals, and a covariance.
    identity = np.eye(len(mixing))
    before = _block_diagonal(spreads) * (1 + 1e-14 * identity)
    low = cholesky(before - mixing @ gram[rest, rest] @ mixing.T + identity)
    means = np.concatenate(slopes) + mixing @ gram[rest, own]
    return gram[own, own], solve_triangular(low, means), 2 * np.sum(np.log(np.diagonal(low)))


def _panels(parts: list[_Part], omega: np.ndarray) -> np.ndarray:
    """A number for each frequency. A panel is no wider than its distance from the nearest pole."""
    poles = np.unique(np.round(np.abs(np.angle(_roots(parts))), 6))
    nearest = ((poles[1:] + poles[:-1]) / 2).searchsorted(omega)
    away = omega - poles[nearest]
    return 1000 * nearest + np.sign(away) * (100 + np.floor(np.log2(np.abs(away) + 1e-9)))


def _cancels(waves: np.ndarray) -> bool:
    """Whether the last column is so nearly a sum of the others that its squares lose too much."""
    rows = np.vstack([waves.real, waves.imag])
    left = triangular(rows)[-1, -1] ** 2
    return bool(len(waves) * np.sum(rows[:, -1] ** 2) > _WORST_CANCELLING * left)


def _block_diagonal(blocks: Sequence[Any]) -> Node:
    corners = np.cumsum([(0, 0), *(each.shape for each in blocks)], 0)
    places = positions_of(shape := tuple(corners[-1].tolist()))
    spans = (places[a[0] : b[0], a[1] : b[1]] for a, b in pairwise(corners))
    return scatter([(as_node(x), at) for x, at in zip(blocks, spans, strict=True)], shape)


def _are_close(a: np.ndarray, b: Any) -> bool:
    """Relative to the largest value in each column of b, or to 1."""
    sizes = np.abs(b).max(0, initial=1.0) if np.ndim(b) == 2 else 1.0
    return bool((np.abs(a - b) <= _CLOSE * sizes).all())
