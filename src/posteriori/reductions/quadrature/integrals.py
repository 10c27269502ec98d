"""`GroupIntegrals`: the log likelihood with the groups' effects integrated out."""

from abc import abstractmethod

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.lanes import LANES
from posteriori.graph.external import ExternalFunction
from posteriori.reductions.quadrature.accuracy import first_quadrature, fitted_to, testing_points
from posteriori.reductions.quadrature.expansion import STEEPEST_EXPONENT
from posteriori.reductions.quadrature.loops.routine import Task
from posteriori.reductions.quadrature.quadrature import Quadrature
from posteriori.reductions.quadrature.rules import WIDEST_SPACING, spacing_of

# Nodes of the lattices for sds far above the posterior's. The last reaches 40 in log odds, beyond
# which the odds at its ends overflow.
_FINER_LATTICES = (48, 88, 148)
# In log odds, while the mode is sought, which ripples of the wider spacing could hide
_WIDEST_SPACING_AT_FIRST = 2.5
# A rough version has this many rows, and so many more for each argument, in enough groups to give
# their sd within a tenth.
_ROUGH_ROWS = 2000
_ROUGH_ROWS_PER_ARGUMENT = 100
_ROUGH_GROUPS = 200
_LEAST_SAVING = 4  # times fewer rows, for a rough version to be worth making


class _Integrals(ExternalFunction):
    """Σ log ∫ p(a group's rows | z) N(z) dz, as a function of the arrays that the rows share."""

    has_gradient = True
    values_per_gradient = 2
    lanes = LANES

    def values(self, points: FloatArray) -> FloatArray:
        return self.run(Task.VALUE, points)[:, 0]

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        results = self.run(Task.GRADIENT, points)
        return results[:, 0], results[:, 1:]

    @abstractmethod
    def run(self, task: Task, points: FloatArray) -> FloatArray:
        """A row for each point, with the value and any gradient."""


class GroupIntegrals(_Integrals):
    """The integrals by a `quadrature`, whose rules change once the posterior has been found."""

    def __init__(self, quadrature: Quadrature) -> None:
        self.quadrature, self._is_tuned = quadrature, False
        self.cost, self.nesting = quadrature.cost, quadrature.groups.rows.nesting
        self._finer: dict[int, Quadrature] = {}

    def run(self, task: Task, points: FloatArray, threads: int | None = 1) -> FloatArray:
        if not self.quadrature.groups.on_a_lattice:
            return self.quadrature.run(task, points, threads)
        orders = self._lattice_orders(points)
        results = np.full((len(points), self.quadrature.outputs(task)), np.nan)
        for order in set(orders.tolist()) - {0}:
            is_chosen = orders == order
            results[is_chosen] = self._with_lattice(order).run(task, points[is_chosen], threads)
        return results

    def _lattice_orders(self, points: FloatArray) -> IntArray:
        """The nodes that each point's sd needs, or 0 where no rule would do.

        Only searches go beyond the usual lattice, since the check keeps the draws within it.
        """
        groups, usual = self.quadrature.groups, int(self.quadrature.orders[-1].max())
        assert groups.binary is not None
        sds = np.abs(points[:, list(map(groups.rows.place_of, groups.binary.slopes))])
        orders = [usual, *(order for order in _FINER_LATTICES if order > usual)]
        widest = WIDEST_SPACING if self._is_tuned else _WIDEST_SPACING_AT_FIRST
        rungs = np.searchsorted([widest / spacing_of(x) for x in orders], sds[:, -1], "right")
        return np.where(sds.sum(axis=1) < STEEPEST_EXPONENT, np.array([*orders, 0])[rungs], 0)

    def _with_lattice(self, order: int) -> Quadrature:
        usual = self.quadrature
        if order == usual.orders[-1].max():
            return usual
        if order not in self._finer:
            orders = usual.orders.copy()
            orders[-1] = order
            self._finer[order] = Quadrature(usual.groups, orders, usual.first_modes)
        return self._finer[order]

    def tune(self, points: FloatArray) -> None:
        if not self._is_tuned:
            self.choose_rules(testing_points(self.quadrature.groups.rows, points))

    def choose_rules(self, testing: FloatArray, strictness: float = 1.0) -> None:
        """Use the nodes that these `testing_points` need, from now on."""
        self.quadrature, self._is_tuned = fitted_to(self.quadrature, testing, strictness), True
        self.cost, self._finer = self.quadrature.cost, {}

    def rough(self) -> "GroupIntegrals | None":
        groups = self.quadrature.groups
        rows_per_group = len(groups.rows.order) / len(groups.representatives)
        rows = _ROUGH_ROWS + _ROUGH_ROWS_PER_ARGUMENT * groups.rows.arguments
        count = max(int(rows / rows_per_group), _ROUGH_GROUPS)
        if _LEAST_SAVING * count * rows_per_group > len(groups.layout.rows):
            return None
        return GroupIntegrals(first_quadrature(groups.sampled(count)))

    def on_threads(self, threads: int | None) -> ExternalFunction | None:
        return _SharedOut(self, threads) if self.quadrature.has_parts else None


class _SharedOut(_Integrals):
    """The integrals with their groups shared among threads."""

    def __init__(self, integrals: GroupIntegrals, threads: int | None) -> None:
        self._integrals, self._threads, self.cost = integrals, threads, integrals.cost

    def run(self, task: Task, points: FloatArray) -> FloatArray:
        return self._integrals.run(task, points, self._threads)

    def tune(self, points: FloatArray) -> None:
        self._integrals.tune(points)
        self.cost = self._integrals.cost
