"""Finding the unknowns that trade places with a mixture's components, by trying the density.

Components are permuted among a point's *values*: its coordinates in a row, with the logs of a
simplex's shares in place of that simplex's coordinates, followed by minus each of those. The
unknowns themselves would not lead back to a point, since a share may round to 0 or 1.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import Beta, Dirichlet, Mixture, Uniform
from posteriori.distributions.array_supports import Simplex
from posteriori.graph import symbols_in
from posteriori.graph.special import logsumexp
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.settings import Settings
from posteriori.methods.modes.landscape import LogDensities
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.mixtures import mixture_sizes

_MOST_COMPONENTS = 100  # a longer simplex is taken for the shares of categories
_MOST_CANDIDATES = 256  # enough for eight unknowns that may or may not move with the components
_DRAWS_TRIED = 8
# Two log densities are the same if they differ only as sums in another order do.
_RELATIVE_ROUNDING = 1e-11
_ABSOLUTE_ROUNDING = 1e-6


class _Part(NamedTuple):
    """Unknowns' positions among the values, and the axes of those that run over the components."""

    names: tuple[str, ...]
    places: IntArray
    axes: tuple[int, ...]


def with_components(density: UnconstrainedDensity, stated: Model) -> UnconstrainedDensity:
    """The density, told of the stated model's mixtures."""
    sizes = [size for size in mixture_sizes(stated, by_hand=True) if 2 <= size <= _MOST_COMPONENTS]
    return replace(density, components=tuple(sorted(sizes))) if sizes else density


def has_no_symmetry(density: UnconstrainedDensity, settings: Settings) -> bool:
    """Whether its tape shows that no components can trade places. That needs no compiling."""
    if not density.components:
        return True
    if (tape := density.tape) is None:
        return False
    points = settings.generator("search").uniform(-1, 1, (_DRAWS_TRIED, density.size))
    points = points[np.isfinite(tape.values(points)[:, 0])][:2]
    candidates = (_candidates(density, count) for count in density.components)
    left = (_unrefuted(some, points, lambda rows: tape.values(rows)[:, 0]) for some in candidates)
    return not any(_is_of_a_mixture(found) for some in left for found in some)


@dataclass(frozen=True, eq=False)
class Symmetry:
    """The parts of a density's unknowns that change places together, among `count` components."""

    density: UnconstrainedDensity
    count: int
    parts: tuple[_Part, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.names))

    def reordered(self, points: FloatArray, orders: IntArray) -> FloatArray:
        """Rows of points, each with its component `order[j]` in place j."""
        moves = (orders != np.arange(self.count)).any(1)
        if not moves.any():
            return points
        values = _values(self.density, points[moves])
        distinct_orders, which = np.unique(orders[moves], axis=0, return_inverse=True)
        sources = np.array([self.sources(order, values.shape[1]) for order in distinct_orders])
        reordered = points.copy()
        reordered[moves] = _points(self.density, np.take_along_axis(values, sources[which], 1))
        return reordered

    def sources(self, order: IntArray, size: int) -> IntArray:
        """Where each of the values comes from, when the components take this order."""
        sources = np.arange(size)
        for part in self.parts:
            permuted = part.places
            for axis in part.axes:
                permuted = permuted.take(order, axis)
            sources[part.places] = permuted
        return sources

    def parameters(self, points: FloatArray) -> FloatArray:
        """The values that belong to a single component, shaped (row, component, parameter)."""
        tables = []
        for part in self.parts:
            components_first = np.moveaxis(part.places, part.axes, range(len(part.axes)))
            diagonal = components_first[(np.arange(self.count),) * len(part.axes)]
            tables.append(diagonal.reshape(self.count, -1))
        return _values(self.density, points)[:, np.hstack(tables)]


class SymmetryCandidates:
    """The ways of permuting unknowns that leave the density as it is at two random points."""

    def __init__(self, density: UnconstrainedDensity, settings: Settings) -> None:
        self.density = density
        self._by_mixture = [_candidates(density, count) for count in density.components]
        if any(self._by_mixture):
            points = density.starts(settings)[[0, -1]]
            self._by_mixture = [
                _unrefuted(found, points, density.log_densities) for found in self._by_mixture
            ]

    @property
    def any_plausible(self) -> bool:
        """Whether the components of some mixture may be able to trade places."""
        return any(_is_of_a_mixture(found) for some in self._by_mixture for found in some)

    def confirmed_by(self, draws: FloatArray) -> list[Symmetry]:
        """For each mixture, the fewest parts that can trade places at some of the draws too.

        Far from the data, a prior that tells the components apart is lost in the rounding of the
        likelihood, so random points alone would not do.
        """
        rows = draws.reshape(-1, self.density.size)
        rows = rows[:: max(1, len(rows) // _DRAWS_TRIED)]
        confirmed: list[Symmetry] = []
        for candidates in self._by_mixture:
            taken = {name for symmetry in confirmed for name in symmetry.names}
            left = _unrefuted(candidates, rows, self.density.log_densities)
            for symmetry in sorted(left, key=lambda x: len(x.names)):
                if not taken.isdisjoint(symmetry.names):
                    continue
                taken.update(symmetry.names)
                if _is_of_a_mixture(symmetry):
                    confirmed.append(symmetry)
        return confirmed


def _candidates(density: UnconstrainedDensity, count: int) -> list[Symmetry]:
    combinations = itertools.product(*_choices(density, count))
    found = []
    for combination in itertools.islice(combinations, _MOST_CANDIDATES):
        if parts := tuple(part for part in combination if part is not None):
            found.append(Symmetry(density, count, parts))
    return found


def _trial_orders(count: int) -> Iterator[IntArray]:
    """A rotation and a swap, which together make every order; then random ones."""
    yield np.roll(np.arange(count), 1)
    yield np.r_[1, 0, 2:count]
    rng = np.random.default_rng(0)
    while True:
        yield rng.permutation(count)


@np.errstate(all="ignore")
def _unrefuted(
    candidates: list[Symmetry], points: FloatArray, log_density: LogDensities
) -> list[Symmetry]:
    """The candidates that keep the density at each point, under one order for each."""
    if not candidates:
        return []
    density = candidates[0].density
    for point, order in zip(points, _trial_orders(candidates[0].count), strict=False):
        (values,) = _values(density, point[None])
        permuted = values[np.array([found.sources(order, len(values)) for found in candidates])]
        log_densities = log_density(np.vstack([point, _points(density, permuted)]))
        is_same = np.isclose(
            log_densities[1:], log_densities[0], _RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING
        )
        candidates = list(itertools.compress(candidates, is_same))
        if not candidates:
            break
    return candidates


def _is_of_a_mixture(symmetry: Symmetry) -> bool:
    """Whether the unknowns that trade places are components, and not merely alike."""
    model, names = symmetry.density.model, set(symmetry.names)
    weights = {
        unknown.name
        for unknown in model.unknowns
        if isinstance(unknown.prior, Dirichlet) and unknown.symbol.shape[-1] == symmetry.count
    }
    if names <= weights:  # shares by themselves are no components
        return False
    in_mixtures = symbols_in(
        leaf
        for observed in model.observations
        if isinstance(observed.distribution, Mixture)
        for leaf in observed.distribution.leaves()
    )
    is_mixed = any(u.symbol in in_mixtures for u in model.unknowns if u.name in names)
    moves_with_weights = bool(names & weights)
    # Discrete labels that were summed out have left no other sign of their mixture.
    has_no_other_sign = not weights and not in_mixtures
    return is_mixed or moves_with_weights or has_no_other_sign


def _choices(density: UnconstrainedDensity, count: int) -> Iterator[list[_Part | None]]:
    """For each unknown, or set of like unknowns, the ways in which it might follow the order."""
    shapes = [_shape_of_values(density, unknown) for unknown in density.model.unknowns]
    total = sum(map(math.prod, shapes))
    start = 0
    alike: dict[str, list[tuple[str, IntArray]]] = {}
    for unknown, shape in zip(density.model.unknowns, shapes, strict=True):
        places = start + np.arange(math.prod(shape)).reshape(shape)
        start += places.size
        axes = [axis for axis, length in enumerate(shape) if length == count]
        parts = [
            _Part((unknown.name,), places, some_axes)
            for number in range(len(axes), 0, -1)
            for some_axes in itertools.combinations(axes, number)
        ]
        if count == 2 and not shape and isinstance(unknown.prior, Beta | Uniform):
            # It may be a weight w, and the coordinate of 1 - w is minus that of w.
            parts.append(_Part((unknown.name,), np.array([places, total + places]), (0,)))
        if parts:
            yield [*parts, None]
        alike.setdefault(f"{unknown.prior!r} {shape}", []).append((unknown.name, places))
    for group in alike.values():  # such as mu1, mu2 and mu3
        if len(group) == count:
            names, tables = zip(*group, strict=True)
            yield [None, _Part(names, np.stack(tables), (0,))]


def _is_simplex(unknown: Unknown) -> bool:
    return isinstance(unknown.prior.support, Simplex)


def _shape_of_values(density: UnconstrainedDensity, unknown: Unknown) -> tuple[int, ...]:
    if _is_simplex(unknown):
        return unknown.symbol.shape
    return density.coordinates.places[unknown.symbol].shape


def _log_shares_to_coordinates(unknown: Unknown) -> FloatArray:
    """The matrix of that linear map. Its columns are orthonormal."""
    return Simplex().unconstrain(np.exp(np.eye(unknown.symbol.shape[-1])))


def _values(density: UnconstrainedDensity, points: FloatArray) -> FloatArray:
    """The values of each row of points."""
    tables = []
    for unknown in density.model.unknowns:
        own = points[:, density.coordinates.places[unknown.symbol]]
        if _is_simplex(unknown):
            own = own @ _log_shares_to_coordinates(unknown).T
            own = own - logsumexp(own, -1, keepdims=True)
        tables.append(own.reshape(len(points), -1))
    return np.hstack([*tables, *(-table for table in tables)])


def _points(density: UnconstrainedDensity, values: FloatArray) -> FloatArray:
    """The inverse of `_values`."""
    points = np.empty((len(values), density.size))
    start = 0
    for unknown in density.model.unknowns:
        shape = _shape_of_values(density, unknown)
        end = start + math.prod(shape)
        own = values[:, start:end].reshape(len(values), *shape)
        if _is_simplex(unknown):
            own = own @ _log_shares_to_coordinates(unknown)
        points[:, density.coordinates.places[unknown.symbol]] = own
        start = end
    return points
