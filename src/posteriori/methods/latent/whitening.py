"""The map from standard normal values z to effects x, at given hyperparameters.

    x = P⁻¹b + L'⁻¹z,    P = L L'

With constraints C x = 0, L factors [P C'; C 0], and the constraints' rows get the values t = T z
that keep x within them. Then z has more elements than x has freedom, and t is the surplus. It is
given a standard normal density, so that in either case

    log p(z, hyperparameters) = log posterior(x, hyperparameters) - log|P| / 2 - t't / 2.

Vectors here are in the factor's order of elimination.
"""

import math
from typing import NamedTuple

from posteriori.arrays import FloatArray, IntArray
from posteriori.jit import inner_helper
from posteriori.methods.compiled import Pointers, call_target
from posteriori.sparse.factorisation import factorise_with
from posteriori.sparse.solves import backward, forward
from posteriori.sparse.supernodes import Supernodes

# Where rounding spoils the factor, the diagonal of P is raised by these shares in turn. Any
# positive definite matrix gives a valid map, whereas giving up would cut off part of the posterior.
_RIDGES = (0.0, 1e-10, 1e-6, 1e-2)


class Layout(NamedTuple):
    """Where the numbers of the map lie. `factors` are the outputs of a program.

    Entry e adds `weights[e] * factors[left[e]] * factors[right[e]]` to the matrix at `places[e]`.
    Row c of the constraints has the entries of L from `constraint_starts[c]`, its diagonal last.
    """

    nodes: Supernodes
    signs: FloatArray  # of each pivot: -1 for a constraint
    coordinates: IntArray  # of each element in the target's point; a spare one if it has none
    hyperparameters: IntArray  # their coordinates
    places: IntArray
    left: IntArray
    right: IntArray
    diagonal_places: IntArray
    multipliers: IntArray  # the factor by which each element enters the linear predictor
    constraint_starts: IntArray
    constraint_columns: IntArray
    constraint_places: IntArray


class Quadratic(NamedTuple):
    """The numbers of the approximation, in which b = multiplier * (linear + changes' shifts).

    The changes are those of the hyperparameters from `centre`, at the coordinates `shifting`.
    """

    weights: FloatArray
    linear: FloatArray
    shifting: IntArray
    centre: FloatArray
    shifts: FloatArray


class Room(NamedTuple):
    """One chain's memory. Matrices have one row, as compiled programs take them."""

    target: Pointers
    program: Pointers
    point: FloatArray
    gradient: FloatArray
    hyperparameters: FloatArray  # a point whose effects stay 0, so that the map cannot see them
    factors: FloatArray
    numbers: FloatArray  # of L
    mean: FloatArray  # L' P⁻¹b
    surplus: FloatArray  # t
    vector: FloatArray
    buffer: FloatArray
    place_of_row: IntArray
    arguments: IntArray


@inner_helper
def condition(layout: Layout, quadratic: Quadratic, room: Room) -> float:
    """Make the map for the room's hyperparameters. Gives its log Jacobian, or NaN."""
    for coordinate in layout.hyperparameters:
        room.point[0, coordinate] = room.hyperparameters[0, coordinate]
    call_target(room.program, room.hyperparameters, 0, room.factors, 0)
    factors, numbers, mean = room.factors[0], room.numbers, room.mean
    log_determinant = math.nan
    for ridge in _RIDGES:
        for place in range(len(numbers)):
            numbers[place] = 0.0
        for entry in range(len(layout.places)):
            product = factors[layout.left[entry]] * factors[layout.right[entry]]
            numbers[layout.places[entry]] += quadratic.weights[entry] * product
        if ridge:
            for place in layout.diagonal_places:
                numbers[place] *= 1 + ridge
        log_determinant = factorise_with(
            layout.nodes, numbers, room.buffer, room.place_of_row, room.arguments
        )
        if math.isfinite(log_determinant):
            break

    for i in range(len(mean)):
        mean[i] = quadratic.linear[i]
    for k in range(len(quadratic.shifting)):
        change = room.hyperparameters[0, quadratic.shifting[k]] - quadratic.centre[k]
        for i in range(len(mean)):
            mean[i] += change * quadratic.shifts[k, i]
    for i in range(len(mean)):
        mean[i] *= factors[layout.multipliers[i]]
    forward(layout.nodes, numbers, mean)
    for i in range(len(mean)):
        mean[i] *= layout.signs[i]
    return -log_determinant / 2


@inner_helper
def evaluate(layout: Layout, room: Room, z: FloatArray) -> float:
    """Put the effects for z into the room's point. Gives the log density, but for the Jacobian."""
    x, numbers, starts = room.vector, room.numbers, layout.constraint_starts
    for i in range(len(x)):
        x[i] = z[i]
    squares = 0.0
    for constraint in range(len(room.surplus)):
        diagonal, total = starts[constraint + 1] - 1, 0.0
        for entry in range(starts[constraint], diagonal):
            column = layout.constraint_columns[entry]
            total += numbers[layout.constraint_places[entry]] * layout.signs[column] * x[column]
        t = total / numbers[layout.constraint_places[diagonal]]
        room.surplus[constraint] = x[layout.constraint_columns[diagonal]] = t
        squares += t * t
    for i in range(len(x)):
        x[i] += room.mean[i]
    backward(layout.nodes, numbers, x)
    point = room.point[0]
    for i in range(len(x)):
        point[layout.coordinates[i]] = x[i]
    return call_target(room.target, room.point, 0, room.gradient, 0) - squares / 2


@inner_helper
def residual_force(layout: Layout, room: Room, z: FloatArray) -> None:
    """After `evaluate`, put into the room's vector the gradient of the log density plus z'z / 2."""
    force, numbers, starts = room.vector, room.numbers, layout.constraint_starts
    gradient = room.gradient[0]
    for i in range(len(force)):
        force[i] = gradient[layout.coordinates[i]]
    forward(layout.nodes, numbers, force)
    for constraint in range(len(room.surplus) - 1, -1, -1):
        diagonal = starts[constraint + 1] - 1
        row = layout.constraint_columns[diagonal]
        share = (force[row] - room.surplus[constraint]) / numbers[
            layout.constraint_places[diagonal]
        ]
        force[row] = 0.0
        for entry in range(starts[constraint], diagonal):
            column = layout.constraint_columns[entry]
            force[column] += share * numbers[layout.constraint_places[entry]] * layout.signs[column]
    for i in range(len(force)):
        force[i] += z[i]
