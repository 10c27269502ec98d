"""Backward filtering, forward sampling: the paths' posterior as a graph of standard normal values.

A backward information filter finds what the rows from each event on say about the state s: they add
s'μ - s'Ωs/2 to its log density. A shock ε moves element h of the state by `scale` ε. Given those
rows and the state s before it, the shock is Normal, with

    variance = 1 / (1 + scale² Ω[h, h]),    mean = variance scale (μ[h] - Ω[h] s).

A forward pass then draws the shocks in turn. Both stay accurate as an sd goes to zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.graph import Node, Operand, Tensor
from posteriori.graph.structure import take
from posteriori.reductions.gaussian.entries import add_up
from posteriori.reductions.series.state_space import (
    Matrix,
    StateSpace,
    Vector,
    lower_triangle,
    on_both_sides,
    sparse_dot,
    symmetric,
)


class DrawnPaths(NamedTuple):
    """The paths by their symbols, and their log prior with the log Jacobian of the map added."""

    paths: dict[Node, Node]
    log_density: Operand


class _ShockPosterior(NamedTuple):
    """Normal, with that variance and the mean `intercept` - `slopes` @ the state before it."""

    variance: Operand
    intercept: Operand
    slopes: Sequence[Operand]


def draw_paths(
    space: StateSpace, response: Tensor, precision: Tensor, normals: Sequence[Node]
) -> DrawnPaths:
    """The paths given rows that see them with that precision, from standard normal values."""
    posteriors = _shock_posteriors(space, response, precision)

    def step(previous: Vector) -> tuple[Vector, Vector]:
        state = space.forward(previous)
        shocks: Vector = []
        for k, (variance, intercept, slopes) in enumerate(posteriors):
            z = space.at_events(normals[k], space.moves[k])
            shock = intercept + np.sqrt(variance) * z - sparse_dot(slopes, state)
            state[space.heads[k]] = state[space.heads[k]] + space.scales[k] * shock
            shocks.append(shock)
        return state, [*shocks, *(state[head] for head in space.heads)]

    outputs = space.run(space.size, step)
    shocks, by_event = outputs[: len(posteriors)], outputs[len(posteriors) :]
    paths = {
        unknown.symbol: take(values, moves)
        for unknown, values, moves in zip(space.unknowns, by_event, space.moves, strict=True)
    }
    terms = add_up(
        np.log(posterior.variance) - shock * shock
        for posterior, shock in zip(posteriors, shocks, strict=True)
    )
    constant = sum(map(len, space.moves)) * np.log(2 * np.pi)
    return DrawnPaths(paths, 0.5 * (np.sum(terms) - constant))


def _shock_posteriors(
    space: StateSpace, response: Tensor, precision: Tensor
) -> list[_ShockPosterior]:
    """That of each path's shock at every event, by the backward information filter."""
    n = space.size
    row_precision, row_information = space.by_event(precision), space.by_event(precision * response)
    loadings = list(zip(space.heads, space.loadings, strict=True))

    def step(later: Vector) -> tuple[Vector, Vector]:
        mu, omega = later[:n], symmetric(later[n:], n)
        for i, a in loadings:
            mu[i] = mu[i] + row_information * a
            for j, b in loadings:
                omega[i][j] = omega[i][j] + row_precision * a * b
        outputs: Vector = []
        for head, scale in zip(space.heads[::-1], space.scales[::-1], strict=True):
            posterior, mu, omega = _without_shock(mu, omega, head, scale)
            outputs = [posterior.variance, posterior.intercept, *posterior.slopes, *outputs]
        earlier = [*space.backward(mu), *lower_triangle(on_both_sides(space.backward, omega))]
        return earlier, outputs

    outputs = space.run(n + n * (n + 1) // 2, step, reverse=True)
    by_path = (outputs[start : start + n + 2] for start in range(0, len(outputs), n + 2))
    return [_ShockPosterior(variance, mean, slopes) for variance, mean, *slopes in by_path]


def _without_shock(
    mu: Vector, omega: Matrix, head: int, scale: Node
) -> tuple[_ShockPosterior, Vector, Matrix]:
    """The posterior of the shock to element `head`, and μ and Ω with that shock integrated out."""
    n = len(mu)
    variance = 1 / (1 + scale * scale * abs(omega[head][head]))
    shrunk = [entry * variance for entry in omega[head]]
    slopes = [scale * entry for entry in shrunk]
    posterior = _ShockPosterior(variance, scale * variance * mu[head], slopes)

    # Row and column `head` are products. As differences they would cancel for a large scale.
    gains = [scale * scale * entry for entry in shrunk]
    new_mu: Vector = [
        mu[i] * variance if i == head else mu[i] - gains[i] * mu[head] for i in range(n)
    ]

    def new_omega(i: int, j: int) -> Operand:
        if head in (i, j):
            return shrunk[j if i == head else i]
        return omega[i][j] - gains[i] * omega[head][j]

    triangle = [new_omega(i, j) for i in range(n) for j in range(i + 1)]
    return posterior, new_mu, symmetric(triangle, n)
