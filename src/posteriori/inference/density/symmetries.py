"""Finding the unknowns that trade places with a mixture's components, by trying the density."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from posteriori.distributions import Beta, Dirichlet, Mixture, Uniform
from posteriori.distributions.array_supports import Simplex
from posteriori.graph import symbols_in
from posteriori.graph.special import logsumexp
from posteriori.inference.density.unconstrained import Space
from posteriori.inference.settings import Settings
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.mixtures import mixture_sizes

_MOST_COMPONENTS, _MOST_GUESSES, _TRIED_DRAWS = 100, 256, 8


class _Part(NamedTuple):
    """Positions among the values, and those of their axes that run over the components."""

    names: tuple[str, ...]
    places: np.ndarray
    axes: tuple[int, ...]


def with_components(space: Space, stated: Model) -> Space:
    """The space, told of the mixtures. Shares may be the weights of one that is written by hand."""
    sizes = sorted(k for k in mixture_sizes(stated, by_hand=True) if 2 <= k <= _MOST_COMPONENTS)
    return replace(space, components=tuple(sizes)) if sizes else space


@dataclass(frozen=True, eq=False)
class Symmetry:
    """The parts of a space's unknowns that change places together."""

    space: Space
    count: int
    parts: tuple[_Part, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.names))

    def reordered(self, points: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Rows of points, each with its component `order[j]` in place j."""
        moved = (orders != np.arange(self.count)).any(1)
        if not moved.any():
            return points
        values, points = _values(self.space, points[moved]), points.copy()
        kinds, kind = np.unique(orders[moved], axis=0, return_inverse=True)
        sources = np.array([self.sources(order, values.shape[1]) for order in kinds])
        points[moved] = _points(self.space, np.take_along_axis(values, sources[kind], 1))
        return points

    def sources(self, order: np.ndarray, size: int) -> np.ndarray:
        """Where each of the values comes from, when the components take this order."""
        sources = np.arange(size)
        for _, places, axes in self.parts:
            shuffled = places
            for axis in axes:
                shuffled = shuffled.take(order, axis)
            sources[places] = shuffled
        return sources

    def traits(self, points: np.ndarray) -> np.ndarray:
        """The values that belong to one component, shaped (row, component, trait)."""
        tables = []
        for _, places, axes in self.parts:
            first = np.moveaxis(places, axes, range(len(axes)))
            tables.append(first[(np.arange(self.count),) * len(axes)].reshape(self.count, -1))
        return _values(self.space, points)[:, np.hstack(tables)]


def symmetries_of(
    space: Space, settings: Settings, draws: np.ndarray | None = None
) -> list[Symmetry]:
    """For each mixture, the fewest parts whose reordering leaves the density as it is.

    It is tried at random points, and at some `draws`: far from the data, a prior that tells the
    components apart is lost in the rounding of the likelihood.
    """
    found: list[Symmetry] = []
    for count in space.components:
        choices = itertools.islice(itertools.product(*_choices(space, count)), _MOST_GUESSES)
        guesses = [Symmetry(space, count, tuple(filter(None, each))) for each in choices]
        guesses = [each for each in guesses if each.parts]
        if not guesses:
            continue
        points = space.starts(settings)[[0, -1]]
        if draws is not None:
            rows = draws.reshape(-1, space.size)
            points = np.vstack([points, rows[:: max(1, len(rows) // _TRIED_DRAWS)]])
        # A rotation and a swap make every order.
        rng = np.random.default_rng(0)
        orders = [np.roll(np.arange(count), 1), np.r_[1, 0, 2:count]] * 2
        orders += [rng.permutation(count) for _ in points]
        for point, order in zip(points, orders, strict=False):
            guesses = guesses and _unrefuted(guesses, point, order)
        taken = {name for each in found for name in each.names}
        for each in sorted(guesses, key=lambda each: len(each.names)):
            if taken.isdisjoint(each.names):
                taken |= set(each.names)
                found += [each] * _is_of_a_mixture(each)
    return found


@np.errstate(all="ignore")
def _unrefuted(guesses: list[Symmetry], point: np.ndarray, order: np.ndarray) -> list[Symmetry]:
    space = guesses[0].space
    (values,) = _values(space, point[None])
    moved = values[np.array([each.sources(order, len(values)) for each in guesses])]
    heights = space.heights(np.vstack([point, _points(space, moved)]))
    same = np.isclose(heights[1:], heights[0], rtol=1e-11, atol=1e-6)
    return list(itertools.compress(guesses, same))


def _is_of_a_mixture(symmetry: Symmetry) -> bool:
    """Shares alone are no components, and shares are weights only of what moves with them."""
    model, names = symmetry.space.model, set(symmetry.names)
    shares = {
        each.name
        for each in model.unknowns
        if isinstance(each.prior, Dirichlet) and each.symbol.shape[-1] == symmetry.count
    }
    mixtures = (x.distribution for x in model.observations if isinstance(x.distribution, Mixture))
    mixed = symbols_in(leaf for each in mixtures for leaf in each.leaves())
    is_mixed = any(each.symbol in mixed for each in model.unknowns if each.name in names)
    return bool(names - shares) and (is_mixed or bool(names & shares) or not (shares or mixed))


def _choices(space: Space, count: int) -> Iterator[list[_Part | None]]:
    """For each unknown, or set of like numbers, the ways in which it might follow the order."""
    shapes = [_shape(space, each) for each in space.model.unknowns]
    start, total = 0, sum(map(math.prod, shapes))
    alike: dict[str, list[tuple[str, np.ndarray]]] = {}
    for each, shape in zip(space.model.unknowns, shapes, strict=True):
        places = start + np.arange(math.prod(shape)).reshape(shape)
        start += places.size
        axes = [axis for axis, length in enumerate(places.shape) if length == count]
        subsets = [x for n in range(len(axes), 0, -1) for x in itertools.combinations(axes, n)]
        parts = [_Part((each.name,), places, x) for x in subsets]
        # The coordinate of 1 - w is minus that of w.
        if count == 2 and not places.ndim and isinstance(each.prior, Beta | Uniform):
            parts.append(_Part((each.name,), np.array([places, total + places]), (0,)))
        if parts:
            yield [*parts, None]
        alike.setdefault(f"{each.prior!r} {places.shape}", []).append((each.name, places))
    for group in alike.values():  # as mu1, mu2 and mu3
        if len(group) == count:
            names, tables = zip(*group, strict=True)
            yield [None, _Part(names, np.stack(tables), (0,))]


def _shape(space: Space, unknown: Unknown) -> tuple[int, ...]:
    """That of its values."""
    is_shares = isinstance(unknown.prior.support, Simplex)
    return unknown.symbol.shape if is_shares else space.coordinates.places[unknown.symbol].shape


def _from_log_shares(unknown: Unknown) -> np.ndarray:
    """The matrix that takes them to coordinates. Its columns are orthonormal."""
    return Simplex().unconstrain(np.exp(np.eye(unknown.symbol.shape[-1])))


def _values(space: Space, points: np.ndarray) -> np.ndarray:
    """The coordinates in a row, with logs of shares for theirs, and then minus each.

    The unknowns themselves would not lead back: a share may round to 0 or 1.
    """
    tables = []
    for each in space.model.unknowns:
        x = points[:, space.coordinates.places[each.symbol]]
        if isinstance(each.prior.support, Simplex):
            x = x @ _from_log_shares(each).T
            x = x - logsumexp(x, -1, keepdims=True)
        tables.append(x.reshape(len(points), -1))
    return np.hstack([*tables, *(-x for x in tables)])


def _points(space: Space, values: np.ndarray) -> np.ndarray:
    points, start = np.empty((len(values), space.size)), 0
    for each in space.model.unknowns:
        shape = _shape(space, each)
        x = values[:, start : (start := start + math.prod(shape))].reshape(len(values), *shape)
        is_shares = isinstance(each.prior.support, Simplex)
        points[:, space.coordinates.places[each.symbol]] = (
            x @ _from_log_shares(each) if is_shares else x
        )
    return points
