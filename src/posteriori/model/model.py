"""`Model`: unknowns with priors, and observations, as graphs. Formulas and functions end here."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table
from posteriori.distributions import Distribution
from posteriori.graph import Node, OperandLike, Tensor, as_node, evaluate_draws, substitute
from posteriori.graph.indexing import at
from posteriori.model.defaults import DefaultPrior

if TYPE_CHECKING:
    from posteriori.kernels.curves import BasisRecord

# Each unknown's values by name, with one leading axis that runs through the chains in turn.
Draws: TypeAlias = Mapping[str, FloatArray]


@dataclass(frozen=True, eq=False)
class Unknown:
    """A quantity to infer. Its prior may depend on earlier unknowns."""

    name: str
    symbol: Node
    prior: Distribution

    @property
    def coordinate_count(self) -> int:
        """How many unconstrained numbers it has."""
        return math.prod(self.prior.support.free_shape(self.symbol.shape))

    def log_prior(self) -> Any:
        return np.sum(self.prior.log_density(self.symbol))


@dataclass(frozen=True, eq=False)
class Observation:
    """Known values, one independent draw from `distribution` per element of its batch.

    `weights` say how often each counts. `columns` are those that the values were computed from.
    """

    name: str
    values: np.ndarray
    distribution: Distribution
    weights: np.ndarray | None = None
    columns: frozenset[str] = frozenset()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[: self.values.ndim - len(self.distribution.event_shape)]

    def take(self, rows: IntArray) -> Observation:
        """The rows at these positions along the first axis, with their weights."""
        return replace(
            self,
            values=self.values[rows],
            distribution=rows_of(self.distribution, rows, len(self.batch_shape), len(self.values)),
            weights=None if self.weights is None else self.weights[rows],
        )

    def log_likelihood(self) -> Any:
        return np.sum(self.weighted_terms())

    def weighted_terms(self) -> Tensor:
        """Each element's log likelihood times its weight. Without weight it adds 0, never NaN."""
        terms = self.distribution.log_density(self.values)
        if self.weights is None:
            return terms
        return np.where(self.weights > 0, terms, 0.0) * self.weights


class Recipe(Protocol):
    """A model as the user stated it, with whatever its first data have frozen."""

    def build(self, table: Table) -> Model:
        """The model of these data."""

    def build_for_prediction(self, table: Table) -> Model:
        """The model of new rows, whose outcomes need not be known.

        Unknowns keep their names. Labels that the fit has not seen are new groups. The observed
        values are placeholders of the right shape.
        """


@dataclass(frozen=True, eq=False)
class Model:
    """The joint density: the priors, the observations, and any `factors` added to its log.

    `recorded` maps each reported name to its expression. `priors` and `notes` are for people to
    read; `priors_from_data` marks priors that were scaled to the outcome. The `defaults` are the
    priors that a fit may widen.
    """

    unknowns: tuple[Unknown, ...]
    observations: tuple[Observation, ...]
    factors: tuple[Node, ...] = ()
    recorded: Mapping[str, Node] = field(default_factory=dict)
    priors: Mapping[str, Distribution] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    priors_from_data: bool = False
    recipe: Recipe | None = None
    curves: tuple[BasisRecord, ...] = ()  # that finite bases stand for
    defaults: tuple[DefaultPrior, ...] = ()

    @property
    def rows(self) -> int:
        """How many rows the largest observation has."""
        return max(((observed.batch_shape or (1,))[0] for observed in self.observations), default=0)

    @property
    def outcome_columns(self) -> frozenset[str]:
        """The columns of the data that the observed values were computed from."""
        return frozenset().union(*(observed.columns for observed in self.observations))

    def substituted(self, values: Mapping[Node, OperandLike]) -> Model:
        """The model with some unknowns replaced by expressions, and their priors left out."""

        def inside(distribution: Distribution) -> Distribution:
            return with_values(distribution, values)

        recorded = substitute(list(self.recorded.values()), values)
        return replace(
            self,
            unknowns=tuple(
                replace(unknown, prior=inside(unknown.prior))
                for unknown in self.unknowns
                if unknown.symbol not in values
            ),
            observations=tuple(
                replace(observed, distribution=inside(observed.distribution))
                for observed in self.observations
            ),
            factors=tuple(substitute(self.factors, values)),
            recorded=dict(zip(self.recorded, recorded, strict=True)),
        )


def with_values(distribution: Distribution, values: Mapping[Node, OperandLike]) -> Distribution:
    """The distribution with some symbols in its parameters replaced."""
    leaves = iter(substitute([as_node(leaf) for leaf in distribution.leaves()], values))
    return distribution.map(lambda _: plain(next(leaves)))


def given_draws(
    distribution: Distribution, values: Mapping[Node, np.ndarray], batch_axes: int
) -> Distribution:
    """The distribution on plain arrays, with a leading axis of draws before its batch axes."""
    leaves = distribution.leaves()
    found = iter(evaluate_draws([leaf for leaf in leaves if type(leaf) is Node], values))

    def plain(leaf: Tensor, event_axes: int) -> Tensor:
        if type(leaf) is not Node:
            return leaf
        draws = next(found)
        padding = (1,) * (batch_axes + event_axes - leaf.ndim)
        return draws.reshape(len(draws), *padding, *leaf.shape)

    return distribution.map_rows(plain)


def drawn_in_turn(
    unknowns: Iterable[Unknown], count: int, rng: np.random.Generator
) -> dict[Node, np.ndarray]:
    """Draws of unknowns from their proper priors, each given those before it."""
    values: dict[Node, np.ndarray] = {}
    for unknown in unknowns:
        batch = unknown.symbol.shape[: unknown.symbol.ndim - len(unknown.prior.event_shape)]
        found = given_draws(unknown.prior, values, len(batch)).draw(rng, (count, *batch))
        values[unknown.symbol] = np.asarray(found, dtype=float)
    return values


def rows_of(
    distribution: Distribution, rows: np.ndarray, batch_axes: int, count: int
) -> Distribution:
    """Some rows of a batch that has `batch_axes` axes, the first of length `count`."""

    def picked(leaf: Tensor, event_axes: int) -> Tensor:
        per_row = np.ndim(leaf) - event_axes == batch_axes and len(leaf) == count
        return at(leaf, rows) if per_row else leaf

    return distribution.map_rows(picked)


def plain(node: Node) -> Tensor:
    """The node's array if it is known, else the node."""
    return node.value if node.op == "constant" else node
