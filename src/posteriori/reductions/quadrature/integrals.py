"""`GroupIntegrals`: the log likelihood with the groups' effects integrated out."""

from functools import cached_property

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.lanes import LANES
from posteriori.graph.external import ExternalFunction
from posteriori.reductions.quadrature.accuracy import first_quadrature, fitted_to, testing_points
from posteriori.reductions.quadrature.loops.routine import Task
from posteriori.reductions.quadrature.quadrature import Quadrature


class GroupIntegrals(ExternalFunction):
    """Σ log ∫ p(a group's rows | z) N(z) dz, as a function of the arrays that the rows share."""

    has_gradient = True
    values_per_gradient = 2
    lanes = LANES

    def __init__(self, quadrature: Quadrature) -> None:
        self.quadrature, self._is_tuned = quadrature, False
        self.cost, self.nesting = quadrature.cost, quadrature.groups.rows.nesting

    def values(self, points: FloatArray) -> FloatArray:
        return self._run(Task.VALUE, points)[:, 0]

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        results = self._run(Task.GRADIENT, points)
        return results[:, 0], results[:, 1:]

    def _run(self, task: Task, points: FloatArray) -> FloatArray:
        results = self.quadrature.run(task, points)
        if self.quadrature.groups.on_a_lattice and (is_far := np.isnan(results[:, 0])).any():
            results[is_far] = self._far_out.run(task, points[is_far])
        return results

    @cached_property
    def _far_out(self) -> Quadrature:
        """For sds so large that a lattice is too coarse. The check keeps the draws away from it."""
        return first_quadrature(self.quadrature.groups.with_own_nodes())

    def tune(self, points: FloatArray) -> None:
        if not self._is_tuned:
            self.choose_rules(testing_points(self.quadrature.groups.rows, points))

    def choose_rules(self, testing: FloatArray, strictness: float = 1.0) -> None:
        """Use the nodes that these `testing_points` need, from now on."""
        self.quadrature, self._is_tuned = fitted_to(self.quadrature, testing, strictness), True
        self.cost = self.quadrature.cost
