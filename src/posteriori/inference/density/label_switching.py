"""Label switching: components of a mixture that can trade places without changing the density.

The posterior is then K! copies of one region. Draws are brought to a single copy by matching their
components to typical ones (Celeux 1998, Stephens 2000).
"""

import math
from dataclasses import dataclass

import numpy as np

from posteriori.errors import listed
from posteriori.inference.density.symmetries import Symmetry, symmetries_of
from posteriori.inference.density.unconstrained import Space
from posteriori.inference.settings import Settings
from posteriori.methods.sampler import Report, Run, Sampler
from posteriori.methods.threads import Workers

_MATCHING_ROUNDS, _MATCHED_DRAWS = 4, 400
_SETTLED = 0.2  # how much more of the time than its even share a component keeps one place


@dataclass(frozen=True, eq=False)
class _Order:
    """One order of the components, given by the typical `centre` and `spread` of their traits."""

    symmetry: Symmetry
    centre: np.ndarray
    spread: np.ndarray

    def orders(self, traits: np.ndarray) -> np.ndarray:
        """For each row, the component that is most like each typical one."""
        from scipy.optimize import linear_sum_assignment

        with np.errstate(all="ignore"):
            typical = zip(self.centre, self.spread, strict=True)
            gaps = [np.log1p(((traits - at) / (2 * width)) ** 2).sum(2) for at, width in typical]
        costs = np.nan_to_num(np.stack(gaps, 1), nan=1e9, posinf=1e9)
        orders = costs.argmin(2)
        for row in np.flatnonzero((np.diff(np.sort(orders)) == 0).any(1)):
            orders[row] = linear_sum_assignment(costs[row])[1]
        return orders

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.diff(self.orders(self.symmetry.traits(points))).min(1) > 0

    def of(self, points: np.ndarray) -> np.ndarray:
        return self.symmetry.reordered(points, self.orders(self.symmetry.traits(points)))


@dataclass(frozen=True, eq=False)
class Labelling:
    """An order of the components of each mixture."""

    orders: tuple[_Order, ...]

    @property
    def copies(self) -> int:
        return math.prod(math.factorial(each.symmetry.count) for each in self.orders)

    @property
    def sentence(self) -> str:
        names = listed(repr(name) for each in self.orders for name in each.symmetry.names)
        return (
            f"Label switching: the components of the mixture can trade places in {names} without "
            "changing the density."
        )

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which rows are in this order already."""
        return np.all([each.holds(points) for each in self.orders], axis=0)

    def of(self, points: np.ndarray) -> np.ndarray:
        """The points, with their components in this order."""
        rows = points.reshape(-1, points.shape[-1])
        for each in self.orders:
            rows = each.of(rows)
        return rows.reshape(points.shape)


def labelling_of(
    space: Space, draws: np.ndarray, settings: Settings, like: np.ndarray | None
) -> Labelling | None:
    """The order of the points `like`, or else that in which the most telling trait rises.

    `draws` are shaped (chain, draw, coordinate). None if no components can trade places, or each
    chain passes through all their orders.
    """
    orders = (_order_of(each, draws, like) for each in symmetries_of(space, settings, draws))
    return Labelling(found) if (found := tuple(filter(None, orders))) else None


def _order_of(symmetry: Symmetry, draws: np.ndarray, like: np.ndarray | None) -> _Order | None:
    few = draws[:, :: max(1, draws[..., 0].size // _MATCHED_DRAWS)]
    traits = symmetry.traits(few.reshape(-1, few.shape[2]))
    matched = traits[:20]  # these are near each other in one chain
    for _ in range(_MATCHING_ROUNDS):
        low, centre, high = np.quantile(matched, [0.16, 0.5, 0.84], axis=0)
        spread = np.maximum((high - low) / 2, 1e-9 * np.abs(centre).max(0) + 1e-300)
        orders = _Order(symmetry, centre, spread).orders(traits)
        matched = np.take_along_axis(traits, orders[..., None], 1)
    places = orders.reshape(*few.shape[:2], -1, 1) == np.arange(symmetry.count)
    if places.mean(1).max((1, 2)).mean() < 1 / symmetry.count + _SETTLED:
        return None
    if like is None:
        gaps = np.diff(np.sort(centre, 0), axis=0).min(0) / spread.mean(0)
        order = np.argsort(centre[:, gaps.argmax()])
    else:
        typical = np.median(symmetry.traits(like), axis=0, keepdims=True)
        order = np.argsort(_Order(symmetry, centre, spread).orders(typical)[0])
    return _Order(symmetry, centre[order], spread[order])


def order_among(space: Space, draws: np.ndarray, settings: Settings) -> Labelling | None:
    """The order that the first of the draws are in, if components can trade places."""
    return labelling_of(space, draws, settings, draws[0, :1])


class Relabelled:
    """A sampler whose draws keep to one order of the components, unless they mix over all."""

    def __init__(
        self, sampler: Sampler, space: Space, settings: Settings, like: np.ndarray | None
    ) -> None:
        self.sampler, self.space, self.settings, self.like = sampler, space, settings, like
        self.size = sampler.size
        self.labelling: Labelling | None = None
        self.is_fresh = True

    @property
    def divergence_positions(self) -> np.ndarray:
        places = self.sampler.divergence_positions
        return places if self.labelling is None else self.labelling.of(places)

    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        self.is_fresh = True
        return self.sampler.prepare(workers, report, careful)

    def run(self, count: int, workers: Workers, report: Report) -> Run:
        run = self.sampler.run(count, workers, report)
        if self.is_fresh:
            self.labelling = labelling_of(self.space, run.draws, self.settings, self.like)
        self.is_fresh = False
        return run if self.labelling is None else run._replace(draws=self.labelling.of(run.draws))
