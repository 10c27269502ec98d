"""Which parts of a model use which unknowns."""

from collections.abc import Iterable

from posteriori.graph import Node, symbols_in, topological
from posteriori.model import Model
from posteriori.reductions.analysis.effects import GAUSSIAN

_TURNING_OPERATIONS = ("absolute", "sin", "cos")


def likelihood_inputs(model: Model) -> list[Node]:
    """The expressions that are parameters of the observations, and then the factors."""
    parameters = [
        leaf for observation in model.observations for leaf in observation.distribution.leaves()
    ]
    return [leaf for leaf in (*parameters, *model.factors) if type(leaf) is Node]


def hyperparameters(model: Model) -> set[Node]:
    """The unknowns that are part of another's prior."""
    return symbols_in(leaf for unknown in model.unknowns for leaf in unknown.prior.leaves())


def folded_unknowns(model: Model, among: set[Node]) -> set[Node]:
    """Those `among` these whose distant values may fit alike, as in b**2, |b| or sin(b * t).

    Expressions that also hold other unknowns are passed over.
    """
    inside: dict[Node, frozenset[Node] | None] = {}
    folded: set[Node] = set()
    for node in topological(likelihood_inputs(model)):
        parts = [inside[arg] for arg in node.args]
        known = [part for part in parts if part is not None]
        if node.op == "symbol":
            inside[node] = frozenset([node]) if node in among else None
        elif len(known) < len(parts):
            inside[node] = None
        else:
            inside[node] = frozenset().union(*known)
            if node.op in _TURNING_OPERATIONS:
                folded |= known[0]
            elif node.op == "multiply":
                folded |= known[0] & known[1]
    return folded


def scale_count(model: Model) -> int:
    """How many unconstrained numbers the sds and correlations of the effects have."""
    shared = hyperparameters(model)
    scales = (x for x in model.unknowns if x.symbol in shared and type(x.prior) not in GAUSSIAN)
    return sum(unknown.coordinate_count for unknown in scales)


def with_ancestors(model: Model, symbols: Iterable[Node]) -> set[Node]:
    """These unknowns, those in their priors, those in the priors of those, and so on."""
    found = set(symbols)
    for unknown in reversed(model.unknowns):  # a prior uses only earlier unknowns
        if unknown.symbol in found:
            found |= symbols_in(unknown.prior.leaves())
    return found
