"""Which parts of a model use which unknowns."""

from collections.abc import Iterable

from posteriori.graph import Node, symbols_in
from posteriori.model import Model


def likelihood_inputs(model: Model) -> list[Node]:
    """The expressions that are parameters of the observations, and then the factors."""
    parameters = [
        leaf for observation in model.observations for leaf in observation.distribution.leaves()
    ]
    return [leaf for leaf in (*parameters, *model.factors) if type(leaf) is Node]


def hyperparameters(model: Model) -> set[Node]:
    """The unknowns that are part of another's prior."""
    return symbols_in(leaf for unknown in model.unknowns for leaf in unknown.prior.leaves())


def with_ancestors(model: Model, symbols: Iterable[Node]) -> set[Node]:
    """These unknowns, those in their priors, those in the priors of those, and so on."""
    found = set(symbols)
    for unknown in reversed(model.unknowns):  # a prior uses only earlier unknowns
        if unknown.symbol in found:
            found |= symbols_in(unknown.prior.leaves())
    return found
