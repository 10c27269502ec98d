"""Independence Metropolis proposals from the Gaussian approximation, at one gradient each."""

from posteriori.arrays import FloatArray
from posteriori.methods.compiled import call_target, inner_helper
from posteriori.methods.hmc.phase_space import (
    CURRENT,
    DEVIATION,
    GRADIENT,
    MOVING,
    POSITION,
    RESTORING_FORCE,
    VELOCITY,
    System,
)


@inner_helper
def propose_independently(system: System, mean: FloatArray, kinetic: float) -> float:
    """Put `MOVING` at a draw of the Gaussian q, and return the log acceptance ratio.

    Its fresh velocity is a draw from N(0, M⁻¹), and so serves as the deviation from the mean.
    Then `kinetic` is -log q there, and `DEVIATION` with `RESTORING_FORCE` give -log q at the
    current position.
    """
    rows = system.rows
    for i in range(len(mean)):
        rows[MOVING + POSITION, i] = mean[i] + rows[MOVING + VELOCITY, i]
    log_density = call_target(system.target, rows, MOVING + POSITION, rows, MOVING + GRADIENT)
    system.scalars[MOVING]["log_density"] = log_density
    log_ratio = log_density - system.scalars[CURRENT]["log_density"] + kinetic
    for i in range(len(mean)):
        log_ratio -= 0.5 * rows[DEVIATION, i] * rows[RESTORING_FORCE, i]
    return log_ratio
