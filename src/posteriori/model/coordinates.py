"""A model as a density on one unconstrained vector, which is all that a method sees."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from posteriori.errors import ModelError
from posteriori.graph import Node, as_node, constant, evaluate_draws, substitute, symbol
from posteriori.graph.structure import positions_of, take
from posteriori.model.model import Model, with_values


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The unknowns as functions of `x`, with the log densities in `x`, Jacobians included.

    `values` maps each unknown's symbol to its expression, and `places` to its positions in `x`.
    """

    model: Model
    x: Node
    values: Mapping[Node, Node]
    places: Mapping[Node, np.ndarray]
    log_prior: Node
    log_likelihood: Node

    @property
    def log_density(self) -> Node:
        return self.log_prior + self.log_likelihood

    def constrain(self, points: np.ndarray) -> dict[Node, np.ndarray]:
        """Each unknown's value at each row of `points`."""
        found = evaluate_draws(list(self.values.values()), {self.x: points})
        return dict(zip(self.values, found, strict=True))


def coordinates_of(model: Model) -> Coordinates:
    """Map each unknown's support to the real line. Bounds may depend on earlier unknowns."""
    places, size = {}, 0
    for unknown in model.unknowns:
        if unknown.prior.support.discrete:
            raise ModelError(
                f"{unknown.name!r} is discrete, which this method cannot move in. Leave method= "
                "out, so that it is summed out, or use a continuous prior."
            )
        shape = unknown.prior.support.free_shape(unknown.symbol.shape)
        # Column by column, since that is how compiled loops read a table.
        places[unknown.symbol] = size + positions_of(shape[::-1]).T
        size += places[unknown.symbol].size
    x = symbol("x", (size,))
    values: dict[Node, Node] = {}
    prior_terms = []
    for unknown in model.unknowns:
        prior = with_values(unknown.prior, values)
        value, log_jacobian = prior.support.constrain(take(x, places[unknown.symbol]))
        values[unknown.symbol] = as_node(value)
        prior_terms += [np.sum(prior.log_density(value)), np.sum(log_jacobian)]
    solved = Model((), model.observations).substituted(values)
    terms = [observed.log_likelihood() for observed in solved.observations]
    terms += substitute(model.factors, values)
    return Coordinates(model, x, values, places, add_up(prior_terms), add_up(terms))


def add_up(terms: list[Any]) -> Node:
    """The sum of some scalars, as a node."""
    return reduce(Node.__add__, terms, constant(0.0))


def added_terms(total: Node) -> list[Node]:
    """The terms of a sum of scalars, however it is bracketed."""
    terms, pending = [], [total]
    while pending:
        node = pending.pop()
        if node.op == "add":
            pending += node.args
        else:
            terms.append(node)
    return terms
