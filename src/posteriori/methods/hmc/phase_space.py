"""A chain's memory in compiled code, and the operations on it that every move needs.

All vectors are rows of one matrix, since views of an array cost more here than the sums. A state is
five neighbouring rows, and is referred to by the number of the first: `rows[state + MOMENTUM]` is
its momentum. M is the mass matrix, so M⁻¹ estimates the target's covariance.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray
from posteriori.methods.compiled import Pointers, inner_helper

DEPTH_LIMIT = 12  # the memory has room for trees of this depth

# The rows of a state. With the last two, a leapfrog step needs only one product with M⁻¹.
POSITION = 0
MOMENTUM = 1
GRADIENT = 2
VELOCITY = 3  # M⁻¹ momentum
ACCELERATION = 4  # M⁻¹ gradient
STATE_ROWS = 5

# The states. The first three trade places while a trajectory grows.
MOVING = 0  # where a move begins, and the end of the trajectory that grows
OTHER_END = MOVING + STATE_ROWS
SPARE = OTHER_END + STATE_ROWS
REVERSED = SPARE + STATE_ROWS  # where a step leads back to
CURRENT = REVERSED + STATE_ROWS  # the chain's draw
PROPOSAL = CURRENT + STATE_ROWS

# Single rows, for moves that use the Gaussian approximation
DEVIATION = PROPOSAL + STATE_ROWS  # position - mean
RESTORING_FORCE = DEVIATION + 1  # M (position - mean), minus the Gaussian's gradient
NOISE = RESTORING_FORCE + 1  # standard normal values

# Checkpoints for the U-turn criterion keep only a position and a momentum.
CHECKPOINT_ROWS = 2
JUNCTION = NOISE + 1  # where the latest subtree was attached
SUBTREE_STARTS = JUNCTION + CHECKPOINT_ROWS  # one for each level
SUBTREE_ENDS = SUBTREE_STARTS + CHECKPOINT_ROWS * (DEPTH_LIMIT + 1)

DIVERGENCE_POSITION = SUBTREE_ENDS + CHECKPOINT_ROWS * (DEPTH_LIMIT + 1)
ROWS = DIVERGENCE_POSITION + 1

SCALARS = np.dtype([("log_density", float), ("energy", float)], align=True)


class System(NamedTuple):
    """A Hamiltonian system and its memory. `scalars[state]` has the `SCALARS` of a state."""

    target: Pointers
    inverse_mass: FloatArray
    rank: int
    rows: FloatArray
    scalars: NDArray[np.void]
    signals: np.void


class Approximation(NamedTuple):
    """The Gaussian whose covariance is M⁻¹. `momentum_scale` is an R with R R' = M."""

    mean: FloatArray
    mass: FloatArray
    momentum_scale: FloatArray


@inner_helper
def copy_row(rows: FloatArray, source: int, destination: int) -> None:
    """Copy one vector."""
    for i in range(rows.shape[1]):
        rows[destination, i] = rows[source, i]


@inner_helper
def copy_point(rows: FloatArray, scalars: NDArray[np.void], source: int, destination: int) -> None:
    """Give a state the position, gradient, log density and energy of another."""
    copy_row(rows, source + POSITION, destination + POSITION)
    copy_row(rows, source + GRADIENT, destination + GRADIENT)
    scalars[destination]["log_density"] = scalars[source]["log_density"]
    scalars[destination]["energy"] = scalars[source]["energy"]


@inner_helper
def multiply(
    matrix: FloatArray, rank: int, rows: FloatArray, source: int, destination: int
) -> None:
    """A matrix, packed as `metric.Metric` describes, times a row."""
    size = rows.shape[1]
    for i in range(size):
        rows[destination, i] = matrix[0, i] * rows[source, i]
    is_dense = len(matrix) == 1 + rank
    for k in range(rank):
        weight = rows[source, k]
        if not is_dense:
            weight = 0.0
            for i in range(size):
                weight += matrix[1 + rank + k, i] * rows[source, i]
        for i in range(size):
            rows[destination, i] += matrix[1 + k, i] * weight


@inner_helper
def refresh_momentum(system: System, momentum_scale: FloatArray, rng: np.random.Generator) -> float:
    """Draw the momentum of `MOVING` from N(0, M), and return its kinetic energy."""
    rows = system.rows
    kinetic = 0.0
    for i in range(rows.shape[1]):
        rows[NOISE, i] = rng.standard_normal()
        kinetic += 0.5 * rows[NOISE, i] ** 2
    multiply(momentum_scale, system.rank, rows, NOISE, MOVING + MOMENTUM)
    multiply(system.inverse_mass, system.rank, rows, MOVING + MOMENTUM, MOVING + VELOCITY)
    return kinetic
