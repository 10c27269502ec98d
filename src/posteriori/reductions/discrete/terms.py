"""The terms of a model's log density that some discrete unknowns enter, and the model without."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import Distribution, Support
from posteriori.errors import ModelError
from posteriori.graph import Node, Operand, Shape, as_node, substitute, symbols_in
from posteriori.graph.structure import scatter, take
from posteriori.model import Model, Unknown
from posteriori.model.model import with_values
from posteriori.reductions.discrete.reach import NOTHING
from posteriori.reductions.reduction import Reduction, Restore

_MOST_LISTED_VALUES = 10_000_000  # of one element; they take 80 MB


class _SupportOnly(Distribution):
    """Stands for a prior whose density is counted in a factor."""

    settings = ("support", "proper", "event_shape")

    def __init__(self, support: Support, proper: bool, event_shape: Shape) -> None:
        super().__init__(support=support, proper=proper, event_shape=event_shape)

    def log_density(self, x: Operand) -> FloatArray:
        return np.zeros(np.shape(x)[: np.ndim(x) - self.support.event_ndim])

    def __repr__(self) -> str:
        return f"a prior on {self.support.description}"


class DensityTerm(NamedTuple):
    """An array of log densities, as a function `given` replacements for nodes of its `inputs`."""

    title: str
    given: Callable[[Mapping[Node, Operand]], Node]
    inputs: Sequence[Operand]


@dataclass(frozen=True, eq=False)
class SplitModel:
    """The `terms` that some unknowns enter besides their own priors, and the `rest` of a model."""

    unknowns: Sequence[Unknown]
    terms: list[DensityTerm]
    rest: Model

    def log_densities(self, replacements: Mapping[Node, Operand]) -> list[Node]:
        """The terms, with some nodes replaced."""
        return [term.given(replacements) for term in self.terms]

    def summed_out(self, log_sums: Sequence[Operand], step: str, restore: Restore) -> Reduction:
        """The reduction whose model has these arrays of log densities in place of the terms."""
        factors = (*self.rest.factors, *(as_node(np.sum(log_sum)) for log_sum in log_sums))
        return Reduction(replace(self.rest, factors=factors), step, restore)


def split(model: Model, unknowns: Sequence[Unknown]) -> SplitModel:
    """Part the model by whether a term depends on the unknowns."""
    symbols = {unknown.symbol for unknown in unknowns}

    def is_involved(leaves: Iterable[Operand | None]) -> bool:
        return not symbols_in(leaves).isdisjoint(symbols)

    terms, kept = [], []
    for other in model.unknowns:
        prior = other.prior
        if other.symbol in symbols:
            continue
        if not is_involved(prior.leaves()):
            kept.append(other)
            continue
        if is_involved(_bounds(prior.support)):
            raise ModelError(
                f"The bounds of {other.name!r} depend on a discrete unknown, which therefore "
                "cannot be summed out. Declare it with fixed bounds, and shift or scale it."
            )
        terms.append(_density_term(f"the prior of {other.name!r}", prior, other.symbol, None))
        support_only = _SupportOnly(prior.support, prior.proper, prior.event_shape)
        kept.append(replace(other, prior=support_only))

    observations = []
    for observed in model.observations:
        if is_involved(observed.distribution.leaves()):
            title, distribution = f"the observed {observed.name!r}", observed.distribution
            terms.append(_density_term(title, distribution, observed.values, observed.weights))
        else:
            observations.append(observed)

    factors = []
    for factor in model.factors:
        if is_involved([factor]):
            terms.append(_factor_term(factor))
        else:
            factors.append(factor)

    rest = replace(
        model,
        unknowns=tuple(kept),
        observations=tuple(observations),
        factors=tuple(factors),
        recorded={},
    )
    return SplitModel(unknowns, terms, rest)


def _density_term(
    title: str, distribution: Distribution, x: Operand, weights: FloatArray | None
) -> DensityTerm:
    def given(replacements: Mapping[Node, Operand]) -> Node:
        # Replacing inside the distribution lets its formula see, and simplify, what is left.
        log_density = with_values(distribution, replacements).log_density(x)
        if weights is None:
            return as_node(log_density)
        return as_node(np.where(weights > 0, log_density, 0.0) * weights)

    return DensityTerm(title, given, distribution.leaves())


def _factor_term(factor: Node) -> DensityTerm:
    """The array of which the factor is the sum."""
    while factor.op == "sum":
        (factor,) = factor.args
    return DensityTerm("a factor", lambda values: substitute([factor], values)[0], [factor])


def _bounds(support: Support) -> tuple[Operand | None, Operand | None]:
    """The lowest and highest values. A set of vectors, such as the simplex, has neither."""
    return getattr(support, "low", None), getattr(support, "high", None)


def possible_values(unknown: Unknown) -> FloatArray | None:
    """The values that an element of the unknown can take, if they are known and finitely many."""
    low, high = _bounds(unknown.prior.support)
    if unknown.prior.event_shape or low is None or high is None:
        return None
    if isinstance(low, Node) or isinstance(high, Node):
        return None
    lowest, highest = np.ceil(np.min(low)), np.floor(np.max(high))
    return np.arange(lowest, highest + 1) if highest - lowest < _MOST_LISTED_VALUES else None


def totals_by_owner(terms: Sequence[Node], owners: Sequence[IntArray], size: int) -> Node:
    """For each of `size` owners, the sum of the elements that belong to it."""
    total = as_node(0.0 if terms else np.zeros(size))
    for term, owner in zip(terms, owners, strict=True):
        owned = np.flatnonzero(owner != NOTHING)
        total = total + scatter([(take(term, owned), owner.ravel()[owned])], (size,))
    return total


def ownerless(terms: Sequence[Node], owners: Sequence[IntArray]) -> list[Node]:
    """The elements that belong to no owner."""
    return [
        take(term, np.flatnonzero(owner == NOTHING))
        for term, owner in zip(terms, owners, strict=True)
        if np.any(owner == NOTHING)
    ]


def log_joint(log_prior: Operand, log_likelihood: Operand) -> Node:
    """Their sum. Where the prior is known to be 0, the likelihood need not be defined."""
    prior = as_node(log_prior)
    if prior.op != "constant":
        return prior + log_likelihood
    return as_node(np.where(prior.value > -np.inf, prior + log_likelihood, -np.inf))
