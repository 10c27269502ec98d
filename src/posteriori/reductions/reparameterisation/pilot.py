"""A pilot fit: a quick, rough fit from which a reparameterisation learns the posterior's shape.

It is coordinate ascent, as in variational EM. Each round refits a Gaussian approximation of the
latent values, and then moves the hyperparameters given that. A mode alone would mislead where
latent values multiply each other or their scale, so the density is averaged over an antithetic pair
of draws from the approximation. A poor pilot costs efficiency, never correctness.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.kernel import Kernel
from posteriori.graph import Node
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.target import Callback
from posteriori.model import Model, coordinates_of

# Takes a point, and gives a log density with its gradient.
LogDensity = Callable[[FloatArray], tuple[float, FloatArray]]

_FIRST_DIFFERENCE_STEP = 1e-4  # in unconstrained coordinates
_LONGEST_STEP_IN_SDS = 0.03  # over which the gradient is taken to be linear
_DIFFERENCE_ATTEMPTS = 4


class Pilot(ABC):
    """A `point` in a model's unconstrained coordinates, and the `displacements` to average over.

    A subclass says which Gaussian approximation it keeps. `calls` is how often the density is
    likely to be evaluated, which tells the compiler how hard to work.
    """

    most_rounds: ClassVar[int]
    # The fit ends once no unconstrained hyperparameter moves this far in a round.
    settled_move: ClassVar[float]

    def __init__(self, model: Model, calls: int) -> None:
        self.coordinates = coordinates_of(model)
        self.kernel = Kernel(self.coordinates.log_density, self.coordinates.x, calls=calls)
        self._workspace = self.kernel.workspace()
        self.size = self.kernel.size
        self.point = np.zeros(self.size)
        self.displacements = np.zeros((1, self.size))

    def fit(self) -> None:
        """Alternate the two updates until the hyperparameters settle, at least twice."""
        for round_number in range(self.most_rounds):
            is_first = round_number == 0
            self.update_approximation(is_first)
            largest_move = self.update_hyperparameters()
            if largest_move < self.settled_move and not is_first:
                return

    @abstractmethod
    def update_approximation(self, is_first: bool) -> None:
        """Refit the Gaussian approximation, given the hyperparameters."""

    @abstractmethod
    def update_hyperparameters(self) -> float:
        """Move the hyperparameters, given the approximation; returns the largest move."""

    def places(self, symbols: Iterable[Node]) -> IntArray:
        """The positions in the point of these unknowns' coordinates, one after another."""
        places = (self.coordinates.places[node].ravel() for node in symbols)
        return np.concatenate([np.zeros(0, int), *places])

    def log_density(self, point: FloatArray) -> tuple[float, FloatArray]:
        """The log density and its gradient."""
        return self.kernel(point, self._workspace)

    def expected_log_density(self, point: FloatArray) -> tuple[float, FloatArray]:
        """The log density and its gradient, averaged over the displacements."""
        total, total_gradient = 0.0, np.zeros(self.size)
        for displaced in point + self.displacements:
            value, gradient = self.log_density(displaced)
            total += value
            total_gradient += gradient
        count = len(self.displacements)
        return total / count, total_gradient / count

    def optimise(
        self, objective: LogDensity, free: IntArray, tolerance: float, most_steps: int
    ) -> float:
        """Maximise over the `free` coordinates of the point; returns the largest move."""
        if not len(free):
            return 0.0
        start, trial = self.point[free], self.point.copy()

        def of_free(x: FloatArray) -> tuple[float, FloatArray]:
            trial[free] = x
            value, gradient = objective(trial)
            return value, gradient[free]

        target = Callback(of_free, len(free), self.kernel.cost)
        optimum = maximise(target, start, tolerance=tolerance, most_steps=most_steps)
        target.reraise()
        self.point[free] = optimum.point
        return float(np.abs(optimum.point - start).max())

    def gradient(self, point: FloatArray) -> FloatArray:
        """That of the expected log density."""
        return self.expected_log_density(point)[1]

    def curvature(self, places: IntArray, signs: FloatArray | float = 1.0) -> FloatArray:
        """Minus the Hessian times the vector with `signs` at `places`, by central differences."""
        step = _FIRST_DIFFERENCE_STEP
        for _ in range(_DIFFERENCE_ATTEMPTS):
            shift = np.zeros(self.size)
            shift[places] = step * signs
            below, above = self.gradient(self.point - shift), self.gradient(self.point + shift)
            product = (below - above) / (2 * step)
            step_in_sds = step * np.sqrt(np.median(np.abs(product[places])))
            if step_in_sds < _LONGEST_STEP_IN_SDS:
                break
            # Aim at 1/300 sd, but within bounds, since too long a step misjudges the sd.
            step /= np.clip(np.nan_to_num(step_in_sds, nan=1.0) * 300, 10, 1e4)
        return np.nan_to_num(product, nan=0.0, posinf=0.0, neginf=0.0)
