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
_GREATEST_LOG_CURVATURE = 3.0  # that trends add or take away; further out they tell little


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


class Trends(NamedTuple):
    """How the likelihood's quadratic changes with some hyperparameters, such as a shape.

    The k-th of them is number `numbers[k]`. At its `knots[k]` it adds `gradients[k]` to the
    gradient, and `log_curvatures[k]` to the log of the curvature. Elsewhere these are linear.
    """

    numbers: IntArray
    knots: FloatArray
    gradients: FloatArray
    log_curvatures: FloatArray


class Quadratic(NamedTuple):
    """The numbers of the approximation, in which b = multiplier * (gradient + curvature m).

    The first `curvature_count` of the `weights` are the likelihood's curvature. Its `gradient` is
    that at the mean effects m, and `curvature_at_mean` is the product of the curvature and m.
    """

    weights: FloatArray
    curvature_count: int
    gradient: FloatArray
    curvature_at_mean: FloatArray
    trends: Trends


class Room(NamedTuple):
    """One chain's memory. It holds two maps, so that a rejected one does not undo the other.

    A `slot` is the row of `numbers` and `means` that has a map. Other matrices have one row, as
    compiled programs take them.
    """

    target: Pointers
    program: Pointers
    point: FloatArray
    gradient: FloatArray
    hyperparameters: FloatArray
    bare_point: FloatArray  # whose effects stay 0, so that the map cannot see them
    factors: FloatArray
    numbers: FloatArray  # of L
    means: FloatArray  # L' P⁻¹b
    surplus: FloatArray  # t
    vector: FloatArray
    buffer: FloatArray
    place_of_row: IntArray
    arguments: IntArray


@inner_helper
def condition(layout: Layout, quadratic: Quadratic, room: Room, slot: int) -> float:
    """Make the map for the room's hyperparameters. Gives its log Jacobian, or NaN."""
    for k in range(len(layout.hyperparameters)):
        coordinate = layout.hyperparameters[k]
        room.point[0, coordinate] = room.bare_point[0, coordinate] = room.hyperparameters[k]
    call_target(room.program, room.bare_point, 0, room.factors, 0)
    factors, numbers, mean = room.factors[0], room.numbers[slot], room.means[slot]
    for i in range(len(mean)):
        mean[i] = quadratic.gradient[i]
    growth = _follow_trends(quadratic.trends, room.hyperparameters, mean)
    for i in range(len(mean)):
        mean[i] += growth * quadratic.curvature_at_mean[i]
        mean[i] *= factors[layout.multipliers[i]]

    log_determinant = math.nan
    for ridge in _RIDGES:
        for place in range(len(numbers)):
            numbers[place] = 0.0
        for entry in range(len(layout.places)):
            weight = quadratic.weights[entry] * (growth if entry < quadratic.curvature_count else 1)
            product = factors[layout.left[entry]] * factors[layout.right[entry]]
            numbers[layout.places[entry]] += weight * product
        if ridge:
            for place in layout.diagonal_places:
                numbers[place] *= 1 + ridge
        log_determinant = factorise_with(
            layout.nodes, numbers, room.buffer, room.place_of_row, room.arguments
        )
        if math.isfinite(log_determinant):
            break

    forward(layout.nodes, numbers, mean)
    for i in range(len(mean)):
        mean[i] *= layout.signs[i]
    return -log_determinant / 2


@inner_helper
def _follow_trends(trends: Trends, hyperparameters: FloatArray, gradient: FloatArray) -> float:
    """Add their share to the gradient, and give the factor by which the curvature grows."""
    log_growth = 0.0
    for k in range(len(trends.numbers)):
        value, above = hyperparameters[trends.numbers[k]], 1
        while above < trends.knots.shape[1] - 1 and trends.knots[k, above] < value:
            above += 1
        below = above - 1
        share = (value - trends.knots[k, below]) / (trends.knots[k, above] - trends.knots[k, below])
        log_growth += (1 - share) * trends.log_curvatures[k, below]
        log_growth += share * trends.log_curvatures[k, above]
        for i in range(len(gradient)):
            gradient[i] += (1 - share) * trends.gradients[k, below, i]
            gradient[i] += share * trends.gradients[k, above, i]
    return math.exp(max(-_GREATEST_LOG_CURVATURE, min(log_growth, _GREATEST_LOG_CURVATURE)))


@inner_helper
def evaluate(layout: Layout, room: Room, slot: int, z: FloatArray) -> float:
    """Put the effects for z into the room's point. Gives the log density, but for the Jacobian."""
    x, numbers, starts = room.vector, room.numbers[slot], layout.constraint_starts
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
        x[i] += room.means[slot, i]
    backward(layout.nodes, numbers, x)
    point = room.point[0]
    for i in range(len(x)):
        point[layout.coordinates[i]] = x[i]
    return call_target(room.target, room.point, 0, room.gradient, 0) - squares / 2


@inner_helper
def residual_force(layout: Layout, room: Room, slot: int, z: FloatArray) -> None:
    """After `evaluate`, put into the room's vector the gradient of the log density plus z'z / 2."""
    force, numbers, starts = room.vector, room.numbers[slot], layout.constraint_starts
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
