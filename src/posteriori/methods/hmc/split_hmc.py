"""Split HMC (Shahbaba, Lan, Johnson and Neal 2014), for targets not far from a Gaussian.

The motion under the Gaussian approximation is a rotation, which is followed exactly. Only the
target's difference from it is integrated by leapfrog kicks, so the step size can be large.
"""

import math

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.methods.compiled import call_target, inner_helper
from posteriori.methods.hmc.phase_space import (
    ACCELERATION,
    CURRENT,
    GRADIENT,
    MOMENTUM,
    MOVING,
    POSITION,
    RESTORING_FORCE,
    VELOCITY,
    System,
    copy_point,
    multiply,
)


@inner_helper
def propose_by_split_hmc(
    system: System, mean: FloatArray, step: float, steps: int, kinetic: float
) -> float:
    """Integrate `MOVING` from the current position, and return the log acceptance ratio.

    It has a fresh momentum with this `kinetic` energy, and `RESTORING_FORCE` is up to date.
    """
    rows = system.rows
    size = rows.shape[1]
    copy_point(rows, system.scalars, CURRENT, MOVING)
    position, momentum, gradient = MOVING + POSITION, MOVING + MOMENTUM, MOVING + GRADIENT
    velocity, acceleration = MOVING + VELOCITY, MOVING + ACCELERATION
    multiply(system.inverse_mass, system.rank, rows, gradient, acceleration)

    cos, sin = math.cos(step), math.sin(step)
    log_density = energy = 0.0
    for _ in range(steps):
        # Half a kick and the rotation. The force turns with the momentum as the deviation does
        # with the velocity, which saves a product with M.
        for i in range(size):
            force = rows[RESTORING_FORCE, i]
            kicked = rows[momentum, i] + 0.5 * step * (rows[gradient, i] + force)
            rows[RESTORING_FORCE, i] = force * cos + kicked * sin
            rows[momentum, i] = kicked * cos - force * sin
        for i in range(size):
            deviation = rows[position, i] - mean[i]
            kicked = rows[velocity, i] + 0.5 * step * (rows[acceleration, i] + deviation)
            rows[position, i] = mean[i] + deviation * cos + kicked * sin
            rows[velocity, i] = kicked * cos - deviation * sin
        log_density = call_target(system.target, rows, position, rows, gradient)
        multiply(system.inverse_mass, system.rank, rows, gradient, acceleration)
        # The other half of the kick
        new_kinetic = 0.0
        for i in range(size):
            rows[momentum, i] += 0.5 * step * (rows[gradient, i] + rows[RESTORING_FORCE, i])
            rows[velocity, i] += 0.5 * step * (rows[acceleration, i] + rows[position, i] - mean[i])
            new_kinetic += 0.5 * rows[momentum, i] * rows[velocity, i]
        energy = new_kinetic - log_density
        if not math.isfinite(energy):
            return -np.inf
    system.scalars[MOVING]["log_density"] = log_density
    return kinetic - system.scalars[CURRENT]["log_density"] - energy
