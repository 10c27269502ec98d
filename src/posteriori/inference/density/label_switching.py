"""Label switching: components of a mixture that can trade places without changing the density.

The posterior is then K! copies of one region. Draws are brought to a single copy by matching their
components to typical ones (Celeux 1998, Stephens 2000).
"""

import math
from dataclasses import dataclass

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.errors import listed
from posteriori.inference.density.symmetries import Symmetry, SymmetryCandidates
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.settings import Settings
from posteriori.methods.sampler import Report, Run, Sampler
from posteriori.methods.threads import Workers

_DRAWS_MATCHED = 400  # enough to place each typical component within a twentieth of its sd
_SEED_DRAWS = 20  # from the start of one chain, and so in one order
_MATCHING_ROUNDS = 4  # as in k-means, which settles in a few
# Chains pass through all orders unless a component keeps one place for this much more of the time
# than its even share.
_EXCESS_OF_A_SETTLED_ORDER = 0.2
_NO_MATCH = 1e9  # the cost of a parameter that is not finite


@dataclass(frozen=True, eq=False)
class _Order:
    """One order of the components, by the typical `centre` and `spread` of their parameters."""

    symmetry: Symmetry
    centre: FloatArray
    spread: FloatArray

    def matches(self, parameters: FloatArray) -> IntArray:
        """For each row, the component that is most like each typical one."""
        from scipy.optimize import linear_sum_assignment

        with np.errstate(all="ignore"):
            # A Cauchy's cost, so that one stray parameter does not decide the match.
            by_typical = [
                np.log1p(((parameters - centre) / (2 * spread)) ** 2).sum(2)
                for centre, spread in zip(self.centre, self.spread, strict=True)
            ]
        costs = np.nan_to_num(np.stack(by_typical, 1), nan=_NO_MATCH, posinf=_NO_MATCH)
        matches = costs.argmin(2)
        takes_one_twice = (np.diff(np.sort(matches)) == 0).any(1)
        for row in np.flatnonzero(takes_one_twice):
            matches[row] = linear_sum_assignment(costs[row])[1]
        return matches

    def holds(self, points: FloatArray) -> BoolArray:
        return np.diff(self.matches(self.symmetry.parameters(points))).min(1) > 0

    def of(self, points: FloatArray) -> FloatArray:
        return self.symmetry.reordered(points, self.matches(self.symmetry.parameters(points)))


@dataclass(frozen=True, eq=False)
class Labelling:
    """An order of the components of each mixture."""

    orders: tuple[_Order, ...]

    @property
    def copies(self) -> int:
        """How many such orders there are."""
        return math.prod(math.factorial(order.symmetry.count) for order in self.orders)

    @property
    def sentence(self) -> str:
        """Which unknowns can trade places."""
        names = listed(repr(name) for order in self.orders for name in order.symmetry.names)
        return (
            f"Label switching: the components of the mixture can trade places in {names} without "
            "changing the density."
        )

    @property
    def note(self) -> str:
        """What `explain()` says of draws that are in this order."""
        return f"{self.sentence} The draws keep to one order; po.Ordered would state it."

    def holds(self, points: FloatArray) -> BoolArray:
        """Which rows are in this order already."""
        return np.all([order.holds(points) for order in self.orders], axis=0)

    def of(self, points: FloatArray) -> FloatArray:
        """The points, with their components in this order."""
        rows = points.reshape(-1, points.shape[-1])
        for order in self.orders:
            rows = order.of(rows)
        return rows.reshape(points.shape)


def order_of_first_draw(
    density: UnconstrainedDensity, draws: FloatArray, settings: Settings
) -> Labelling | None:
    """The order that the first of the draws is in, if components can trade places."""
    return _labelling(SymmetryCandidates(density, settings), draws, like=draws[0, :1])


def _labelling(
    candidates: SymmetryCandidates, draws: FloatArray, like: FloatArray | None
) -> Labelling | None:
    """The order of the points `like`, or else that in which the most telling parameter rises.

    `draws` are shaped (chain, draw, coordinate). None if no components can trade places, or each
    chain passes through all their orders.
    """
    found = (_order(symmetry, draws, like) for symmetry in candidates.confirmed_by(draws))
    orders = tuple(order for order in found if order is not None)
    return Labelling(orders) if orders else None


def _order(symmetry: Symmetry, draws: FloatArray, like: FloatArray | None) -> _Order | None:
    thinned = draws[:, :: max(1, draws[..., 0].size // _DRAWS_MATCHED)]
    parameters = symmetry.parameters(thinned.reshape(-1, thinned.shape[2]))
    matched = parameters[:_SEED_DRAWS]
    for _ in range(_MATCHING_ROUNDS):
        typical = _typical_components(symmetry, matched)
        matches = typical.matches(parameters)
        matched = np.take_along_axis(parameters, matches[..., None], 1)
    if _chains_visit_all_orders(matches.reshape(*thinned.shape[:2], -1)):
        return None
    if like is None:
        least_gaps = np.diff(np.sort(typical.centre, 0), axis=0).min(0)
        most_telling = (least_gaps / typical.spread.mean(0)).argmax()
        order = np.argsort(typical.centre[:, most_telling])
    else:
        wanted = np.median(symmetry.parameters(like), axis=0, keepdims=True)
        order = np.argsort(typical.matches(wanted)[0])
    return _Order(symmetry, typical.centre[order], typical.spread[order])


def _typical_components(symmetry: Symmetry, parameters: FloatArray) -> _Order:
    """The medians, and half the range of the middle 68%, which is a Gaussian's sd."""
    low, centre, high = np.quantile(parameters, [0.16, 0.5, 0.84], axis=0)
    rounding = 1e-9 * np.abs(centre).max(0) + 1e-300
    return _Order(symmetry, centre, np.maximum((high - low) / 2, rounding))


def _chains_visit_all_orders(matches: IntArray) -> bool:
    """From the matches shaped (chain, draw, typical component)."""
    count = matches.shape[2]
    time_in_each_place = (matches[..., None] == np.arange(count)).mean(1)
    longest_stay = time_in_each_place.max((1, 2)).mean()
    return bool(longest_stay < 1 / count + _EXCESS_OF_A_SETTLED_ORDER)


class Relabelled:
    """A sampler whose draws keep to one order of the components, unless they mix over all."""

    def __init__(
        self, sampler: Sampler, candidates: SymmetryCandidates, like: FloatArray | None
    ) -> None:
        self.sampler, self.candidates, self.like = sampler, candidates, like
        self.size = sampler.size
        self.labelling: Labelling | None = None
        self._has_drawn = False  # since the last warm-up

    @property
    def divergence_positions(self) -> FloatArray:
        positions = self.sampler.divergence_positions
        return positions if self.labelling is None else self.labelling.of(positions)

    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        self._has_drawn = False
        return self.sampler.prepare(workers, report, careful)

    def run(self, count: int, workers: Workers, report: Report) -> Run:
        run = self.sampler.run(count, workers, report)
        if not self._has_drawn:
            self.labelling = _labelling(self.candidates, run.draws, self.like)
            self._has_drawn = True
        return run if self.labelling is None else run._replace(draws=self.labelling.of(run.draws))
