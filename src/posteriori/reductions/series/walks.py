"""Cumulative sums of Normal steps, restated as the paths that a Kalman filter knows.

The sum is a linear map of the steps that can be undone, so the path takes their place exactly.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from posteriori.distributions import Normal
from posteriori.distributions.paths import Path
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in, topological
from posteriori.graph.structure import broadcast_to, take
from posteriori.graph.traverse import dependents
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.affine import Term, affine
from posteriori.reductions.guards import is_positive
from posteriori.reductions.reduction import Reduction, chained
from posteriori.reductions.restoring import restorer

_FEWEST_STEPS = 9  # a shorter sum is written out, and collapsed as any regression is
_LAGS = {1: [1.0], 2: [2.0, -1.0]}


class _Walk(NamedTuple):
    """`order` cumulative sums of `weights` * `scale` * (the `steps` less their mean)[`places`].

    `scale` is positive, and the model uses the first `used` values.
    """

    steps: Unknown
    order: int
    places: np.ndarray
    weights: np.ndarray
    scale: Any
    used: int

    def prior(self, last: float) -> Path:
        """With the last value that is used at that position."""
        sd, sizes = as_node(self.steps.prior.leaves()[1]), np.abs(self.weights)
        sd = sd.reshape(()) if sd.size == 1 else take(sd, self.places)
        scale = self.scale * sd * (sizes if np.ptp(sizes) else sizes[0])
        first = max(last + 1 - self.used, 0)
        is_walk = self.order == 1 and first == 1 and scale.size == 1
        positions = first + np.arange(float(len(sizes)))
        return Path(_LAGS[self.order], scale, positions, repr(self.steps.prior), is_walk=is_walk)

    def deviations(self, path: Any) -> Any:
        """The steps less their mean."""
        for _ in range(self.order):
            path = path - np.concatenate([[0.0], path[:-1]])
        return take(path / (self.scale * self.weights), np.argsort(self.places))


def as_paths(reduction: Callable[[Model], Reduction | None], model: Model) -> Reduction | None:
    """The reduction of the model with its sums as paths, if that removes all of them."""
    if (first := _restated(model)) is not None and (second := reduction(first.model)) is not None:
        paths = {x.symbol for x in first.model.unknowns} - {x.symbol for x in model.unknowns}
        if paths.isdisjoint(each.symbol for each in second.model.unknowns):
            return chained(first, second)
    return reduction(model)


def _restated(model: Model) -> Reduction | None:
    sums = [x for x in topological(_expressions(model)) if _summed(x) is not None]
    used = symbols_in(sums)
    steps = [
        each
        for each in model.unknowns
        if type(each.prior) is Normal and each.symbol in used
        if each.symbol.ndim == 1 and each.symbol.size >= _FEWEST_STEPS
    ]
    if not steps:
        return None
    reader = _Reader(model, steps)
    rewritten = reader.rewritten()
    left = symbols_in(_expressions(rewritten))
    walks = {node: each for node, each in reader.walks.items() if node in left}
    own = {each.steps: node for node, each in walks.items() if each.order}
    in_priors = symbols_in(x for each in rewritten.unknowns for x in each.prior.leaves())
    elsewhere = left | symbols_in(each.scale for each in walks.values())
    # Steps that are also used in another way would tie the path's values together.
    is_shared = len(own) < len(walks) or any(each.symbol in elsewhere for each in own)
    if not own or is_shared or in_priors & walks.keys():
        return None

    # Paths that the rows see side by side most often end together.
    ends = [each.prior.positions[-1] for each in model.unknowns if type(each.prior) is Path]
    last = min(ends, default=max(each.used + each.order - 1 for each in walks.values()))
    paths = [Unknown(x.name, node, walks[node].prior(last)) for x, node in own.items()]
    gone = {each.symbol for each in own}
    kept = [each for each in rewritten.unknowns if each.symbol not in gone]
    back = {x.symbol: x.prior.leaves()[0] + walks[node].deviations(node) for x, node in own.items()}
    return Reduction(
        replace(rewritten, unknowns=(*kept, *paths)),
        "Read the cumulative sums of Normal steps as random walks.",
        restorer(back),
    )


def _expressions(model: Model) -> list[Node]:
    leaves = [x for each in model.observations for x in each.distribution.leaves()]
    leaves += [x for each in model.unknowns for x in each.prior.leaves()]
    return [x for x in (*leaves, *model.factors) if type(x) is Node]


def _summed(node: Node) -> tuple[Node, Node] | None:
    """The start and the terms, if the node is the running total of a vector."""
    if node.op != "output" or node.ndim != 1 or not node.args[0].value.is_running_sum:
        return None
    start, terms = node.args[0].args
    return start, terms


def _scaled(term: Term) -> Any:
    return term.atom if term.scale is None else term.scale * term.atom


class _Reader:
    """Gives each sum of steps, and each multiple of such a sum, a symbol of its own."""

    def __init__(self, model: Model, steps: list[Unknown]) -> None:
        self.model, self.values = model, {}
        self.walks: dict[Node, _Walk] = {}
        for each in steps:
            size, deviation = each.symbol.size, symbol(each.name, each.symbol.shape)
            self.walks[deviation] = _Walk(each, 0, np.arange(size), np.ones(size), 1.0, size)
            self.values[each.symbol] = each.prior.leaves()[0] + deviation

    def rewritten(self) -> Model:
        """The model in terms of the symbols of `walks`, wherever it could be read so."""
        order = topological(_expressions(self.model))
        sums = [x for x in order if _summed(x) is not None]
        later = dependents(order, sums)
        new: dict[Node, Node] = {}
        for node in (x for x in order if x in later and x.size > 1):
            is_multiple = node.op in ("multiply", "divide") and min(x.size for x in node.args) == 1
            if is_multiple or _summed(node) is not None:
                (whole,) = substitute([node], new)
                found = self._multiple(whole) if is_multiple else self._sum(whole)
                if found is not None:
                    new[node] = found
        return replace(self.model, recorded={}).substituted(new)

    def _multiple(self, node: Node) -> Node | None:
        if not symbols_in([node]) & self.walks.keys():
            return None
        form = affine(node, node.shape, list(self.walks))
        total: Any = form.offset
        for term in form.terms:
            walk, value = self.walks.get(term.atom), _scaled(term)
            if walk and walk.order and term.scale is not None:
                if term.scale.size > 1 or not is_positive(self.model, term.scale):
                    return None
                value = self._symbol(walk._replace(scale=walk.scale * term.scale))
            total = total + term.applied(value)
        return as_node(total).reshape(node.shape)

    def _sum(self, node: Node) -> Node | None:
        start, terms = _summed(node)  # type: ignore[misc]
        (terms,) = substitute([terms], self.values)
        form = affine(terms, terms.shape, list(self.walks))
        total, count = start + np.cumsum(form.offset), len(self.walks)
        for term in form.terms:
            if term.atom in self.walks:
                if (part := self._walked(term)) is None:
                    return None
            elif term.atom.size < _FEWEST_STEPS or term.weights.shape[1] == term.atom.size:
                design = np.zeros((terms.size, term.atom.size))
                term.add_to(design)
                part = design.cumsum(0) @ _scaled(term).reshape(-1)
            else:
                part = np.cumsum(term.applied(_scaled(term)))
            total = total + part
        return as_node(total) if len(self.walks) > count else None

    def _walked(self, term: Term) -> Any:
        """The running total of a term that takes each of a walk's values at most once."""
        walk, rows = self.walks[term.atom], term.weights[:, 0] != 0
        places, weights = term.columns[rows, 0], term.weights[rows, 0]
        used, size = len(places), term.atom.size
        scale = as_node(1.0 if term.scale is None else term.scale)
        if term.weights.shape[1] > 1 or not used or len(np.unique(places)) < used:
            return None
        if walk.order == max(_LAGS) or not is_positive(self.model, scale):
            return None
        if not walk.order:
            places = np.r_[places, np.setdiff1d(np.arange(size), places)]
            weights = np.pad(weights, (0, size - used), "edge")
            scale = take(broadcast_to(scale, (size,)), places) if scale.size > 1 else scale
        elif scale.size > 1 or np.ptp(weights) or (places != np.arange(used)).any():
            return None
        else:
            places, weights = walk.places, walk.weights * weights[0]
        path = self._symbol(
            _Walk(walk.steps, walk.order + 1, places, weights, walk.scale * scale, used)
        )
        count = np.cumsum(rows)
        return take(path, np.maximum(count - 1, 0)) * (count > 0)

    def _symbol(self, walk: _Walk) -> Node:
        self.walks[node := symbol(walk.steps.name, walk.steps.symbol.shape)] = walk
        return node
