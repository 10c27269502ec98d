"""The marginals of the names that a fit reports."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from posteriori.errors import ModelError, suggest
from posteriori.graph import Node, as_node
from posteriori.graph.labels import with_labels
from posteriori.inference.fit import Fit
from posteriori.model import Labels
from posteriori.posterior.marginals.algebra import traced
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.quantity import JOINED
from posteriori.posterior.prediction.predictive import marginal_of

# A marginal keeps its draws and moments, so each is made once, and lives as long as its fit.
_MARGINALS: WeakKeyDictionary[Fit, dict[str, Marginal]] = WeakKeyDictionary()


class UnknownName(ModelError, KeyError):
    """A posterior was asked for a name that it does not have."""

    __str__ = ModelError.__str__


def parameter(fit: Fit, name: str) -> Marginal:
    """The marginal of one of the names in `fit.model.recorded`."""
    recorded = fit.model.recorded
    if name not in recorded:
        raise UnknownName(f"The posterior has no {name!r}. {suggest(name, recorded)}")
    marginals = _MARGINALS.setdefault(fit, {})
    if name not in marginals:
        marginals[name] = marginal_of(fit, name, fit.model, recorded[name])
    return marginals[name]


def parameters(fit: Fit) -> list[Marginal]:
    """The marginal of every reported name, in the model's order."""
    return [parameter(fit, name) for name in fit.model.recorded]


def joined_parameters(fit: Fit, names: Sequence[str]) -> Marginal:
    """Several names' scalars as one vector, labelled as in the summary."""
    parts = [parameter(fit, name) for name in dict.fromkeys(names)]
    if not parts:
        raise UnknownName('Name at least one parameter, as in post[["a", "b"]].')
    scalars = [name for part in parts for name in part.scalar_names()]
    labels = Labels("parameter", np.array(scalars, object))

    def joined(*nodes: Node) -> Node:
        flat = [with_labels(node.reshape(-1), [None]) for node in nodes]
        return with_labels(as_node(np.concatenate(flat)), [labels])

    return traced(Marginal, JOINED, joined, parts)
