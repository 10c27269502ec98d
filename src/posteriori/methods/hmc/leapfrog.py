"""The leapfrog integrator, with steps that are refined where the energy error is large.

Such a step is done again in 2, 4, ... substeps, as in WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu
2025). A chain then passes through a narrow region without a small step size everywhere. This is
reversible as long as the way back needs the same number of substeps.
"""

import math

import numpy as np

from posteriori.methods.compiled import call_target, inlined, inner_helper
from posteriori.methods.hmc.phase_space import (
    ACCELERATION,
    GRADIENT,
    MOMENTUM,
    POSITION,
    REVERSED,
    VELOCITY,
    System,
    multiply,
)

DIVERGENT_ENERGY_ERROR = 1000.0  # nats, as in Stan
_TOLERATED_ENERGY_ERROR = 2.0  # nats in one step; beyond them the step is refined
_MOST_SUBSTEPS = 64


@inner_helper
def leapfrog(system: System, start: int, end: int, time: float, substeps: int) -> float:
    """Integrate from the state `start` into the state `end`, and return the energy there.

    If the density stops being finite, the energy is infinite. The log density of `end` is then
    -inf at a wall, NaN where it is undefined, or 0 if the substeps had diverged before that.
    """
    rows = system.rows
    size = rows.shape[1]
    step = time / substeps
    log_density = 0.0
    energy = system.scalars[start]["energy"]
    divergent_energy = energy + DIVERGENT_ENERGY_ERROR
    for _ in range(substeps):
        # A loop that writes a single row is vectorised more readily.
        for i in range(size):
            rows[end + MOMENTUM, i] = (
                rows[start + MOMENTUM, i] + 0.5 * step * rows[start + GRADIENT, i]
            )
        for i in range(size):
            rows[end + VELOCITY, i] = (
                rows[start + VELOCITY, i] + 0.5 * step * rows[start + ACCELERATION, i]
            )
        for i in range(size):
            rows[end + POSITION, i] = rows[start + POSITION, i] + step * rows[end + VELOCITY, i]
        log_density = call_target(system.target, rows, end + POSITION, rows, end + GRADIENT)
        multiply(system.inverse_mass, system.rank, rows, end + GRADIENT, end + ACCELERATION)
        twice_kinetic = 0.0
        for i in range(size):
            rows[end + MOMENTUM, i] += 0.5 * step * rows[end + GRADIENT, i]
            rows[end + VELOCITY, i] += 0.5 * step * rows[end + ACCELERATION, i]
            twice_kinetic += rows[end + MOMENTUM, i] * rows[end + VELOCITY, i]
        if not math.isfinite(twice_kinetic - log_density):
            if not energy < divergent_energy:
                log_density = 0.0
            energy = np.inf
            break
        energy = 0.5 * twice_kinetic - log_density
        start = end
    system.scalars[end]["log_density"] = log_density
    system.scalars[end]["energy"] = energy
    return energy


@inlined
def refine(system: System, start: int, end: int, time: float, info: np.void) -> int:
    """Redo a step in more and more substeps until it is accurate, and return their number."""
    substeps = 1
    while substeps < _MOST_SUBSTEPS and not system.signals["stop"]:
        error = system.scalars[end]["energy"] - system.scalars[start]["energy"]
        if abs(error) <= _TOLERATED_ENERGY_ERROR:
            break
        substeps *= 2
        leapfrog(system, start, end, time, substeps)
        info["gradients"] += substeps
    return substeps


@inlined
def is_reversible(system: System, end: int, time: float, substeps: int, info: np.void) -> bool:
    """Whether the step back from `end` would be refined as far: no coarser one is accurate."""
    while substeps > 1:
        substeps //= 2
        error = leapfrog(system, end, REVERSED, -time, substeps) - system.scalars[end]["energy"]
        info["gradients"] += substeps
        if abs(error) <= _TOLERATED_ENERGY_ERROR:
            return False
    return True
