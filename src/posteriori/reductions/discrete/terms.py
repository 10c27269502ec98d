"""The terms of a model's log density that some discrete unknowns enter, and the model without."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from posteriori.distributions import Distribution, Support
from posteriori.errors import ModelError
from posteriori.graph import Node, as_node, substitute, symbols_in
from posteriori.graph.structure import scatter, take
from posteriori.model import Model, Observation, Unknown
from posteriori.model.model import with_values
from posteriori.reductions.discrete.reach import NOTHING
from posteriori.reductions.reduction import Reduction, Restore, Values
from posteriori.reductions.restoring import batch_of

_MOST_VALUES = 10_000_000
_BLOCK_NUMBERS, _MOST_DRAWN = 1 << 19, 1_000_000_000


class _Elsewhere(Distribution):
    """The support of a prior whose density is counted in a factor."""

    settings = ("support", "proper", "event_shape")

    def __init__(self, support: Support, proper: bool, event_shape: tuple[int, ...]) -> None:
        super().__init__(support=support, proper=proper, event_shape=event_shape)

    def log_density(self, x: Any) -> Any:
        return np.zeros(x.shape[: x.ndim - self.support.event_ndim])


class Term(NamedTuple):
    """An array of log densities, as a function of replacements for some nodes."""

    title: str
    given: Callable[[Mapping[Node, Any]], Node]
    inputs: Sequence[Any]


@dataclass(frozen=True, eq=False)
class Split:
    """The `terms` that some unknowns enter besides their own priors, and the `rest` of a model."""

    unknowns: Sequence[Unknown]
    terms: list[Term]
    rest: Model

    def summed(self, log_sums: Sequence[Any], step: str, restore: Restore) -> Reduction:
        """The reduction whose model has these arrays of log densities in place of the terms."""
        factors = (*self.rest.factors, *(as_node(np.sum(each)) for each in log_sums))
        return Reduction(replace(self.rest, factors=factors), step, restore)

    def nodes(self, replacements: Mapping[Node, Any]) -> list[Node]:
        """The terms, with some nodes replaced."""
        return [term.given(replacements) for term in self.terms]


def split(model: Model, unknowns: Sequence[Unknown]) -> Split:
    """Part the model by whether a term depends on the unknowns."""
    symbols = {each.symbol for each in unknowns}

    def touched(leaves: Sequence[Any]) -> bool:
        return not symbols_in(leaves).isdisjoint(symbols)

    kept, terms = [], []
    for each in (each for each in model.unknowns if each.symbol not in symbols):
        prior = each.prior
        if touched(prior.leaves()):
            if touched([getattr(prior.support, end, None) for end in ("low", "high")]):
                raise ModelError(
                    f"The bounds of {each.name!r} depend on a discrete unknown, which therefore "
                    "cannot be summed out. Declare it with fixed bounds, and shift or scale it."
                )
            terms.append(_density(f"the prior of {each.name!r}", prior, each.symbol, None))
            each = replace(each, prior=_Elsewhere(prior.support, prior.proper, prior.event_shape))
        kept.append(each)
    observed: list[Observation] = []
    for seen in model.observations:
        if touched(seen.distribution.leaves()):
            title = f"the observed {seen.name!r}"
            terms.append(_density(title, seen.distribution, seen.values, seen.weights))
        else:
            observed.append(seen)
    terms += [_factor(each) for each in model.factors if touched([each])]
    factors = tuple(each for each in model.factors if not touched([each]))
    rest = replace(
        model, unknowns=tuple(kept), observations=tuple(observed), factors=factors, recorded={}
    )
    return Split(unknowns, terms, rest)


def _density(title: str, distribution: Distribution, x: Any, weights: Any) -> Term:
    def given(replacements: Mapping[Node, Any]) -> Node:
        # Replacing inside the distribution lets its formula see, and simplify, what is left.
        terms = with_values(distribution, replacements).log_density(x)
        return as_node(terms if weights is None else np.where(weights > 0, terms, 0.0) * weights)

    return Term(title, given, distribution.leaves())


def _factor(total: Node) -> Term:
    while total.op == "sum":
        (total,) = total.args
    return Term("a factor", lambda values: substitute([total], values)[0], [total])


def possible_values(unknown: Unknown) -> np.ndarray | None:
    """The values that an element of the unknown can take, if they are known and finitely many."""
    support = unknown.prior.support
    ends = [getattr(support, end, None) for end in ("low", "high")]
    if unknown.prior.event_shape or any(end is None or type(end) is Node for end in ends):
        return None
    low, high = np.ceil(np.min(ends[0])), np.floor(np.max(ends[1]))  # type: ignore[arg-type]
    return np.arange(low, high + 1) if high - low < _MOST_VALUES else None


def collected(terms: Sequence[Node], owners: Sequence[np.ndarray], size: int) -> Node:
    """For each of `size` owners, the sum of the elements that belong to it."""
    total = as_node(np.zeros(size)) if not terms else as_node(0.0)
    for term, owner in zip(terms, owners, strict=True):
        own = np.flatnonzero(owner != NOTHING)
        total = total + scatter([(take(term, own), owner.ravel()[own])], (size,))
    return total


def ownerless(terms: Sequence[Node], owners: Sequence[np.ndarray]) -> list[Node]:
    """The elements that belong to no owner."""
    pairs = zip(terms, owners, strict=True)
    return [take(term, np.flatnonzero(x == NOTHING)) for term, x in pairs if np.any(x == NOTHING)]


def with_prior(log_prior: Any, log_likelihood: Any) -> Node:
    """Their sum. Where the prior is known to be 0, the likelihood need not be defined."""
    prior = as_node(log_prior)
    if prior.op != "constant":
        return as_node(prior + log_likelihood)
    return as_node(np.where(prior.value > -np.inf, prior + log_likelihood, -np.inf))


def drawn_in_blocks(
    outputs: Sequence[Any],
    values: Values,
    shape: tuple[int, ...],
    draw: Callable[..., np.ndarray],
) -> np.ndarray:
    """`draw(*outputs)` for a few draws of the other unknowns at a time. `shape` counts all."""
    if np.prod(shape, dtype=float) > _MOST_DRAWN:
        raise ModelError(
            f"{shape[0]} draws of {np.prod(shape[1:])} labels would pass the limit of "
            f"{_MOST_DRAWN:,} numbers. Lower draws=, or use po.Mixture, which draws no labels."
        )
    batch, points = batch_of([as_node(each) for each in outputs], values, shape[0])
    block = max(1, _BLOCK_NUMBERS // batch.width)
    result = np.empty(shape)
    for first in range(0, len(result), block):
        target = result[first : first + block]
        target[...] = draw(*batch(points[first : first + block])).reshape(target.shape)
    return result


def chosen(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A position along the first axis, drawn with chances proportional to exp(scores)."""
    passed = np.exp(scores - scores.max(0)).cumsum(0)
    return (passed[:-1] <= rng.random(passed.shape[1:]) * passed[-1]).sum(0)
