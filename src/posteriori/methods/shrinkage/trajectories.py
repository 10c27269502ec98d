"""HMC on all the scales at once, with the coefficients integrated out.

Where sparse and dense fits are about as good, as on spectra, a global scale can only go far if the
local ones follow it. Moves of single scales get there by a slow random walk, and a trajectory does
not.
"""

from dataclasses import dataclass

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.methods.compiled import Pointers
from posteriori.methods.shrinkage import loops
from posteriori.methods.shrinkage.marginal import LeastSquares

_LEAPFROG_STEPS = 24  # enough to cross the posterior, at the usual step size
_JITTER = 0.3  # of the step size, so that no trajectory keeps returning to its start
_FIRST_STEP_SIZE = 0.2  # in posterior sds
TARGET_ACCEPTANCE = 0.75


@dataclass
class TrajectoryTuning:
    """There is one trajectory in so many `sweeps`. Each row of `axes` is a momentum's unit move."""

    sweeps: int
    axes: FloatArray
    step_size: float = _FIRST_STEP_SIZE


def allows_trajectories(problem: LeastSquares, columns: IntArray) -> bool:
    """The gradient needs more rows than columns, and one local scale at most for each column."""
    return problem.gram is not None and bool(np.bincount(columns[columns >= 0]).max() == 1)


class CollapsedDensity:
    """The log density of the scales. The `program` and `columns` are those of `loops`."""

    def __init__(self, problem: LeastSquares, program: Pointers, columns: IntArray) -> None:
        self._problem, self._program, self._columns = problem, program, columns
        self._values = np.zeros((2, 2 * problem.width + 1))

    def with_gradient(self, position: FloatArray) -> tuple[float, FloatArray]:
        """The value is -inf where the precision of floats does not suffice."""
        values, gradient = self._values, np.zeros(len(position))
        log_prior = loops.evaluate(self._program, position, values)
        slopes = self._problem.slopes(values[0, : self._problem.width], values[0, -1])
        if slopes is None:
            return -np.inf, gradient
        log_likelihood, in_log_sds, in_log_noise = slopes
        given = self._program, position, self._columns, log_prior, values
        loops.chain_rule(*given, in_log_sds, in_log_noise, gradient)
        return log_prior + log_likelihood, gradient

    def trajectory(
        self, start: FloatArray, tuning: TrajectoryTuning, rng: np.random.Generator
    ) -> FloatArray | None:
        """Where a trajectory from the start ends, if Metropolis accepts that."""
        steps = tuning.step_size * rng.uniform(1 - _JITTER, 1 + _JITTER) * tuning.axes
        position, momentum = start, rng.standard_normal(len(start))
        log_density, gradient = self.with_gradient(position)
        first_energy = momentum @ momentum / 2 - log_density
        momentum -= steps @ gradient / 2
        for _ in range(_LEAPFROG_STEPS):
            momentum += steps @ gradient
            position = position + momentum @ steps
            log_density, gradient = self.with_gradient(position)
            if not np.isfinite(log_density):
                return None
        momentum += steps @ gradient / 2
        energy = momentum @ momentum / 2 - log_density
        return position if energy - first_energy < rng.standard_exponential() else None
