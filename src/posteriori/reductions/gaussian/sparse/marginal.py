"""The likelihood that is left once a sparse system's effects are integrated out.

Its rounding error is about 1e-16 times the squared ratio of the effects' sd to that of the noise.
"""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph.external import ExternalFunction
from posteriori.reductions.gaussian.sparse.system import SparseSystem

# Instructions in a nanosecond, as the costs of compiled graphs count them
_INSTRUCTIONS_PER_NANOSECOND = 3


class SparseMarginal(ExternalFunction):
    """The log likelihood as a function of the system's arguments."""

    has_gradient = True
    values_per_gradient = 5

    def __init__(self, system: SparseSystem) -> None:
        self.system = system
        self.cost = _INSTRUCTIONS_PER_NANOSECOND * (system.factor_cost + system.solve_cost)

    @np.errstate(all="ignore")
    def values(self, points: FloatArray) -> FloatArray:
        return np.array([self.system.log_likelihood(self.system.point(row)) for row in points])

    @np.errstate(all="ignore")
    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        values, gradients = np.empty(len(points)), np.empty(points.shape)
        for k, row in enumerate(points):
            values[k], gradients[k] = self.system.log_likelihood_and_gradient(
                self.system.point(row)
            )
        return values, gradients
