"""Cumulative sums of Normal steps, restated as the paths that a Kalman filter knows.

The sum is a linear map of the steps that can be undone, so the path takes their place exactly.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import Normal
from posteriori.distributions.paths import Path
from posteriori.graph import Node, Operand, as_node, substitute, symbol, symbols_in, topological
from posteriori.graph.structure import broadcast_to, take
from posteriori.graph.traverse import dependents
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.affine import Term, affine
from posteriori.reductions.guards import is_positive
from posteriori.reductions.reduction import Reduction, chained
from posteriori.reductions.restoring import restorer

# In steps. A shorter sum is written out, and collapsed as any regression is.
_MIN_STEPS = 9
# The autoregressive coefficients of a single and of a double cumulative sum
_LAGS_BY_ORDER = {1: [1.0], 2: [2.0, -1.0]}


class _Walk(NamedTuple):
    """`order` cumulative sums of `weights` * `scale` * (the `steps` less their mean)[`places`].

    `scale` is positive, and the model uses the first `used` values.
    """

    steps: Unknown
    order: int
    places: IntArray
    weights: FloatArray
    scale: Operand
    used: int

    def prior(self, last: float) -> Path:
        """The walk as a path, with the last value that is used at that position."""
        sd = as_node(self.steps.prior.leaves()[1])
        sd = sd.reshape(()) if sd.size == 1 else take(sd, self.places)
        sizes = np.abs(self.weights)
        scale = self.scale * sd * (sizes if np.ptp(sizes) else sizes[0])
        first = max(last + 1 - self.used, 0)
        is_walk = self.order == 1 and first == 1 and scale.size == 1
        positions = first + np.arange(float(len(sizes)))
        title = repr(self.steps.prior)
        return Path(_LAGS_BY_ORDER[self.order], scale, positions, title, is_walk=is_walk)

    def steps_of(self, path: Node) -> Node:
        """The steps that give a path."""
        differences = path
        for _ in range(self.order):
            differences = differences - np.concatenate([[0.0], differences[:-1]])
        deviations = take(differences / (self.scale * self.weights), np.argsort(self.places))
        return as_node(self.steps.prior.leaves()[0]) + deviations


def as_paths(reduction: Callable[[Model], Reduction | None], model: Model) -> Reduction | None:
    """The reduction of the model with its sums as paths, if that removes all of them.

    Otherwise it is the reduction of the model as stated.
    """
    restated = _sums_as_paths(model)
    if restated is not None and (reduced := reduction(restated.model)) is not None:
        new_paths = _symbols(restated.model) - _symbols(model)
        if new_paths.isdisjoint(_symbols(reduced.model)):
            return chained(restated, reduced)
    return reduction(model)


def _symbols(model: Model) -> set[Node]:
    return {unknown.symbol for unknown in model.unknowns}


def _sums_as_paths(model: Model) -> Reduction | None:
    if not (steps := _summed_steps(model)):
        return None
    reader = _SumReader(model, steps)
    rewritten = reader.rewritten()
    used = symbols_in(_expressions(rewritten))
    walks = {node: walk for node, walk in reader.walks.items() if node in used}
    if not walks or not _can_replace_steps(rewritten, walks, used):
        return None

    last = _last_position(model, walks)
    paths = [Unknown(walk.steps.name, node, walk.prior(last)) for node, walk in walks.items()]
    replaced = {walk.steps.symbol: walk.steps_of(node) for node, walk in walks.items()}
    kept = [unknown for unknown in rewritten.unknowns if unknown.symbol not in replaced]
    return Reduction(
        replace(rewritten, unknowns=(*kept, *paths)),
        "Read the cumulative sums of Normal steps as random walks.",
        restorer(replaced),
    )


def _summed_steps(model: Model) -> list[Unknown]:
    """The long Normal vectors that enter some cumulative sum."""
    summed = symbols_in(node for node in topological(_expressions(model)) if _is_cumsum(node))
    return [
        unknown
        for unknown in model.unknowns
        if type(unknown.prior) is Normal and unknown.symbol in summed
        if unknown.symbol.ndim == 1 and unknown.symbol.size >= _MIN_STEPS
    ]


def _can_replace_steps(rewritten: Model, walks: dict[Node, _Walk], used: set[Node]) -> bool:
    """Steps that are also used in another way would tie the path's values together."""
    steps = {walk.steps.symbol for walk in walks.values() if walk.order}
    has_one_sum_each = len(steps) == len(walks)
    used_directly = used | symbols_in(walk.scale for walk in walks.values())
    in_priors = symbols_in(
        leaf for unknown in rewritten.unknowns for leaf in unknown.prior.leaves()
    )
    return has_one_sum_each and steps.isdisjoint(used_directly) and in_priors.isdisjoint(walks)


def _last_position(model: Model, walks: dict[Node, _Walk]) -> float:
    """Where the new paths end. Paths that the rows see side by side most often end together."""
    priors = [unknown.prior for unknown in model.unknowns]
    if ends := [prior.positions[-1] for prior in priors if type(prior) is Path]:
        return min(ends)
    return max(walk.used + walk.order - 1 for walk in walks.values())


def _expressions(model: Model) -> list[Node]:
    distributions = [observation.distribution for observation in model.observations]
    distributions += [unknown.prior for unknown in model.unknowns]
    leaves = [leaf for distribution in distributions for leaf in distribution.leaves()]
    return [leaf for leaf in (*leaves, *model.factors) if type(leaf) is Node]


def _is_cumsum(node: Node) -> bool:
    """Whether the node is the output of a loop that adds a vector up from a start."""
    return node.op == "output" and node.ndim == 1 and node.args[0].value.is_running_sum


def _is_scalar_multiple(node: Node) -> bool:
    return node.op in ("multiply", "divide") and any(arg.size == 1 for arg in node.args)


def _scaled_atom(term: Term) -> Node:
    return term.atom if term.scale is None else term.scale * term.atom


class _SumReader:
    """Gives each sum of steps, and each multiple of such a sum, a symbol of its own."""

    def __init__(self, model: Model, steps: list[Unknown]) -> None:
        self.model = model
        self.walks: dict[Node, _Walk] = {}
        # Each vector of steps as its mean plus a walk of order 0
        self.centred: dict[Node, Node] = {}
        for unknown in steps:
            size = unknown.symbol.size
            deviations = self._symbol(_Walk(unknown, 0, np.arange(size), np.ones(size), 1.0, size))
            self.centred[unknown.symbol] = as_node(unknown.prior.leaves()[0]) + deviations

    def _symbol(self, walk: _Walk) -> Node:
        node = symbol(walk.steps.name, walk.steps.symbol.shape)
        self.walks[node] = walk
        return node

    def rewritten(self) -> Model:
        """The model in terms of the symbols of `walks`, wherever it could be read so."""
        order = topological(_expressions(self.model))
        from_sums = dependents(order, filter(_is_cumsum, order))
        replacements: dict[Node, Node] = {}
        for node in order:
            if node not in from_sums or node.size <= 1:
                continue
            if _is_scalar_multiple(node):
                rewritten = self._read_multiple(substitute([node], replacements)[0])
            elif _is_cumsum(node):
                rewritten = self._read_cumsum(substitute([node], replacements)[0])
            else:
                continue
            if rewritten is not None:
                replacements[node] = rewritten
        return replace(self.model, recorded={}).substituted(replacements)

    def _read_multiple(self, node: Node) -> Node | None:
        """The product, with a positive multiplier of a walk taken into that walk's scale."""
        if symbols_in([node]).isdisjoint(self.walks):
            return None
        form = affine(node, node.shape, list(self.walks))
        total: Operand = form.offset
        for term in form.terms:
            walk, value = self.walks.get(term.atom), _scaled_atom(term)
            if walk and walk.order and term.scale is not None:
                if term.scale.size > 1 or not is_positive(self.model, term.scale):
                    return None
                value = self._symbol(walk._replace(scale=walk.scale * term.scale))
            total = total + term.applied(value)
        return as_node(total).reshape(node.shape)

    def _read_cumsum(self, node: Node) -> Node | None:
        """The sum, term by term, if that gives a new walk."""
        start, summands = node.args[0].args
        (summands,) = substitute([summands], self.centred)
        form = affine(summands, summands.shape, list(self.walks))
        if not any(term.atom in self.walks for term in form.terms):
            return None
        total = start + np.cumsum(form.offset)
        for term in form.terms:
            part = self._summed_walk(term) if term.atom in self.walks else _summed_other(term)
            if part is None:
                return None
            total = total + part
        return total

    def _summed_walk(self, term: Term) -> Node | None:
        """The cumulative sum of a term that takes each of a walk's values at most once."""
        walk, size = self.walks[term.atom], term.atom.size
        has_step = term.weights[:, 0] != 0
        places, weights = term.columns[has_step, 0], term.weights[has_step, 0]
        used = len(places)
        scale = as_node(1.0 if term.scale is None else term.scale)
        if term.weights.shape[1] > 1 or not used or len(np.unique(places)) < used:
            return None
        if walk.order == max(_LAGS_BY_ORDER) or not is_positive(self.model, scale):
            return None
        if walk.order:
            # A sum of a sum has fixed lags only if it takes the first values in order, all alike.
            if scale.size > 1 or np.ptp(weights) or (places != np.arange(used)).any():
                return None
            places, weights = walk.places, walk.weights * weights[0]
        else:
            # Steps that the sum leaves out continue the path, where no row sees them.
            places = np.r_[places, np.setdiff1d(np.arange(size), places)]
            weights = np.pad(weights, (0, size - used), "edge")
            if scale.size > 1:
                scale = take(broadcast_to(scale, (size,)), places)
        summed = _Walk(walk.steps, walk.order + 1, places, weights, walk.scale * scale, used)
        steps_so_far = np.cumsum(has_step)
        return take(self._symbol(summed), np.maximum(steps_so_far - 1, 0)) * (steps_so_far > 0)


def _summed_other(term: Term) -> Node:
    """The cumulative sum of another term. That of a drift stays a known matrix times unknowns."""
    is_dense = term.weights.shape[1] == term.atom.size
    if term.atom.size >= _MIN_STEPS and not is_dense:
        return as_node(np.cumsum(term.applied(_scaled_atom(term))))
    design = np.zeros((len(term.weights), term.atom.size))
    term.add_to(design)
    return as_node(design.cumsum(0) @ _scaled_atom(term).reshape(-1))
