"""Finding a model's mixtures, whether stated as such, by discrete labels, or by hand."""

from typing import Literal, NamedTuple

from posteriori.distributions import Dirichlet, Mixture
from posteriori.graph import Node, symbols_in
from posteriori.model import Model


class FoundMixture(NamedTuple):
    """A sign of a mixture with `size` components, and the `symbols` in the terms that it mixes.

    "weights" are a Dirichlet unknown. They may belong to a mixture that was written by hand, or
    whose labels were summed out, or to none.
    """

    sign: Literal["distribution", "labels", "weights"]
    size: int
    symbols: set[Node]


def mixtures_in(model: Model) -> list[FoundMixture]:
    """Every sign of a mixture in the model."""
    found = []
    for observation in model.observations:
        if isinstance(mixture := observation.distribution, Mixture):
            size = mixture.weights.shape[-1]
            found.append(FoundMixture("distribution", size, symbols_in(mixture.leaves())))
    for unknown in model.unknowns:
        support = unknown.prior.support
        labels = support.values if support.discrete else None
        if labels is not None and unknown.symbol.size > len(labels):
            found.append(FoundMixture("labels", len(labels), set()))
        elif isinstance(unknown.prior, Dirichlet):
            by_factor = (symbols_in([factor]) for factor in model.factors)
            mixed = {node for used in by_factor if unknown.symbol in used for node in used}
            found.append(FoundMixture("weights", unknown.symbol.shape[-1], mixed))
    return found


def mixture_sizes(model: Model, *, by_hand: bool = False) -> set[int]:
    """The numbers of components. With `by_hand`, any Dirichlet unknown counts as mixing weights."""
    return {found.size for found in mixtures_in(model) if by_hand or found.sign != "weights"}


def component_parameters(model: Model) -> set[Node]:
    """The unknowns that have a value for each component of a mixture."""
    return {
        node for found in mixtures_in(model) for node in found.symbols if found.size in node.shape
    }
