"""`SplitDensity`: a log density as a cheap part plus one function that takes nearly all the work.

    log p(x) = rest(x) + function(arguments(x))

Both take many points at once, so methods on it are plain NumPy. Derivatives are along the columns
of a matrix `scale`, which should be about a square root of the posterior's covariance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph.external import ExternalFunction

# The step of finite differences, in sds. Outside code may be smooth only to about 1e-7 nats.
_STEP = 1e-4


class Parts(NamedTuple):
    """At rows of points: the cheap part of the log density, and the function's arguments."""

    rest: FloatArray
    arguments: FloatArray


# From points and the function's gradients there, to those of the whole density in the points
ChainRule = Callable[[FloatArray, FloatArray], FloatArray]


def as_they_are(points: FloatArray) -> Parts:
    """The parts where the function is the whole log density."""
    return Parts(np.zeros(len(points)), points)


@dataclass(frozen=True, eq=False)
class SplitDensity:
    """`overhead` is about the instructions that a call takes, however few its points.

    A `rough` version is far cheaper, and has the same shape in the large.
    """

    size: int
    parts: Callable[[FloatArray], Parts]
    function: ExternalFunction
    overhead: int
    chain_rule: ChainRule | None = None  # without it, the parts are differenced
    rough: "SplitDensity | None" = None

    @property
    def gradient_cost(self) -> int:
        """About the instructions for one gradient."""
        function = self.function
        values = function.values_per_gradient if function.has_gradient else self.size + 1
        return int(values * function.cost)

    def for_curvature(self) -> "SplitDensity":
        """The density for a first point and others a short step from it."""
        return replace(self, function=self.function.for_curvature())

    def values(self, points: FloatArray) -> FloatArray:
        """The log density at each row. It may be NaN."""
        rest, arguments = self.parts(points)
        return rest + self.function.values(arguments)

    def values_and_variances(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The values, and the variances of their errors. Only a surrogate has any."""
        return self.values(points), np.zeros(len(points))

    def gradients(self, points: FloatArray, scale: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The log density at each row, and its derivatives along the columns of `scale`."""
        count, size = points.shape
        if self.function.has_gradient and self.parts is as_they_are:
            values, gradients = self.function.values_and_gradients(points)
            return values, gradients @ scale
        if self.function.has_gradient and self.chain_rule is not None:
            rest, arguments = self.parts(points)
            values, gradients = self.function.values_and_gradients(arguments)
            return rest + values, self.chain_rule(points, gradients) @ scale
        steps = _STEP * np.vstack([np.zeros(size), scale.T])
        around = (points[:, None] + steps).reshape(-1, size)
        if not self.function.has_gradient:
            values = self.values(around).reshape(count, -1)
            return values[:, 0], (values[:, 1:] - values[:, :1]) / _STEP
        rest, arguments = self.parts(around)
        rest, arguments = rest.reshape(count, -1), arguments.reshape(count, size + 1, -1)
        values, gradients = self.function.values_and_gradients(arguments[:, 0].copy())
        # An argument that does not move may be infinite, and have no gradient.
        moves = arguments[:, 1:] != arguments[:, :1]
        changes = np.zeros(moves.shape)
        np.subtract(arguments[:, 1:], arguments[:, :1], changes, where=moves)
        by_function = np.einsum("ijk,ik->ij", changes, np.where(moves.any(1), gradients, 0))
        return rest[:, 0] + values, (rest[:, 1:] - rest[:, :1] + by_function) / _STEP

    def expansion(self, point: FloatArray, scale: FloatArray, step: float) -> "Expansion":
        """The second-order expansion at a point, by steps of so many sds, in one call."""
        steps = step * scale.T
        if self.function.has_gradient:
            points = np.vstack([point, point + steps])
            values, gradients = self.for_curvature().gradients(points, scale)
            change = (gradients[0] - gradients[1:]) / step
            change[~np.isfinite(values[1:])] = np.nan
            return Expansion(values[0], gradients[0], (change + change.T) / 2)
        first, second = np.triu_indices(self.size, 1)
        moves = np.vstack([np.zeros(self.size), steps, -steps, steps[first] + steps[second]])
        values = self.values(point + moves)
        ahead, behind, both = np.split(values[1:] - values[0], [self.size, 2 * self.size])
        change = np.diag(-ahead - behind)
        change[first, second] = change[second, first] = ahead[first] + ahead[second] - both
        gradient = (ahead - behind) / (2 * step)
        return Expansion(values[0], gradient, change / step**2)


class Expansion(NamedTuple):
    """A log density, its `gradient` and minus its Hessian, along the columns of a scale matrix."""

    value: float
    gradient: FloatArray
    curvature: FloatArray
