"""Reading a model as a latent Gaussian model.

    log likelihood = Σ_i f_i(η_i, remaining unknowns),    η = offset + A x + other regressors

The effects x have Gaussian priors and enter through the linear predictor η alone. The graph is cut
at η, so each f_i is whatever the model says of its row: link, weights, censoring and all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in, topological
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import broadcast_to, reshape, take
from posteriori.graph.traverse import rebuild
from posteriori.model import Model, Observation
from posteriori.model.model import plain
from posteriori.reductions.analysis.effects import GAUSSIAN, STRUCTURED
from posteriori.reductions.analysis.linear import Regressor, linear_predictor, sparse_design
from posteriori.reductions.analysis.rowwise import RowWise, row_wise

if TYPE_CHECKING:
    from scipy.sparse import csr_array


_SUMS_AND_MOVES = frozenset(("add", "subtract", "negative", "take", "reshape", "sum", "scatter"))
_INVERSE_LINKS = frozenset(("exp", "expit", "ndtr"))
_MOST_CUTS = 8  # nodes that are tried as the linear predictor; each costs a pass over the graph


@dataclass(frozen=True, eq=False)
class RowLikelihood:
    """`terms[i]` is the weighted log likelihood of row i, and depends on `eta` through `eta[i]`.

    `remaining` are the symbols of the other unknowns in it, such as a shape or cutpoints.
    """

    eta: Node
    terms: Node
    remaining: tuple[Node, ...]

    @property
    def count(self) -> int:
        """The number of rows."""
        return self.eta.size


@dataclass(frozen=True, eq=False)
class LatentGaussian:
    """η = `offset` + Σ design @ regressor, over the Gaussian `effects` and the `others`.

    Nothing else in the model uses the `effects`. The `others` are any further terms of η, such as
    coefficients with other priors. `values` gives the effects' symbols in terms of deviations.
    """

    observation: Observation
    likelihood: RowLikelihood
    offset: FloatArray
    effects: Sequence[Regressor]
    others: Sequence[Regressor]
    values: dict[Node, Node]

    def design(self, regressors: Sequence[Regressor]) -> csr_array:
        """The sparse design matrix, with the regressors' elements one after another."""
        return sparse_design(regressors, np.ones(self.likelihood.count))


def latent_gaussian(model: Model, among: Set[Node] | None = None) -> LatentGaussian | None:
    """The model's largest observation, cut at the predictor with the most Gaussian effects.

    None if it has no linear predictor, or if its rows are not independent given one. The unknowns
    of any second predictor remain, and `among` those a further call finds that predictor.
    """
    observed = max(model.observations, key=lambda rows: math.prod(rows.batch_shape), default=None)
    if observed is None or math.prod(observed.batch_shape) < 2:
        return None
    leaves = _with_links_last([as_node(leaf) for leaf in observed.distribution.leaves()])
    gaussian = {x.symbol for x in model.unknowns if isinstance(x.prior, GAUSSIAN + STRUCTURED)}

    def sizes(symbols: frozenset[Node]) -> tuple[int, int]:
        symbols = symbols if among is None else symbols.intersection(among)
        return sum(node.size for node in symbols & gaussian), sum(node.size for node in symbols)

    candidates = _linear_nodes(leaves, observed.batch_shape)
    by_promise = sorted(candidates, key=lambda node: sizes(candidates[node]), reverse=True)
    best: tuple[Node, RowLikelihood] | None = None
    most_cut_off = (0, 0)
    for predictor in by_promise[:_MOST_CUTS]:
        if sizes(candidates[predictor]) <= most_cut_off:
            break
        if (likelihood := _cut_at(predictor, leaves, observed, model)) is None:
            continue
        cut_off = sizes(candidates[predictor] - set(likelihood.remaining))
        if cut_off > most_cut_off:
            best, most_cut_off = (predictor, likelihood), cut_off
    if best is None:
        return None

    predictor, likelihood = best
    by_row = Observation(observed.name, np.empty(likelihood.count), observed.distribution)
    others = tuple(by_row if other is observed else other for other in model.observations)
    offset, regressors, values = linear_predictor(
        Model(model.unknowns, others, model.factors),
        by_row,
        reshape(predictor, likelihood.eta.shape),
        likelihood.terms,
    )
    return LatentGaussian(
        observation=observed,
        likelihood=likelihood,
        offset=offset,
        effects=[regressor for regressor in regressors if regressor.effect is not None],
        others=[regressor for regressor in regressors if regressor.effect is None],
        values=values,
    )


def _with_links_last(leaves: list[Node]) -> list[Node]:
    """`exp(a)[group]` as `exp(a[group])`, so that the predictor has a value for each row."""
    moved = {
        node: rebuild(node.args[0], [take(node.args[0].args[0], node.value)])
        for node in topological(leaves)
        if node.op == "take" and node.args[0].op in _INVERSE_LINKS
    }
    return substitute(leaves, moved)


def _linear_nodes(leaves: list[Node], shape: tuple[int, ...]) -> dict[Node, frozenset[Node]]:
    """The nodes of this shape, outermost first, with the unknowns that enter each linearly."""
    linear_in: dict[Node, frozenset[Node]] = {}
    for node in topological(leaves):
        if node.op == "symbol":
            linear_in[node] = frozenset([node])
        else:
            found = (linear_in[arg] for arg in _linear_arguments(node, linear_in))
            linear_in[node] = frozenset().union(*found)
    return {node: found for node, found in reversed(linear_in.items()) if node.shape == shape}


def _linear_arguments(node: Node, linear_in: dict[Node, frozenset[Node]]) -> Sequence[Node]:
    if node.op in _SUMS_AND_MOVES:
        return node.args
    if node.op == "where" and node.args[0].op == "constant":
        return node.args[1:]
    if node.op not in ("multiply", "matmul", "divide"):
        return ()
    factors = node.args[:1] if node.op == "divide" else node.args
    if any(arg.op == "constant" for arg in node.args):
        return factors
    # A scale may multiply one effect, as in `tau * z`. Around a sum it is part of the likelihood.
    is_scaled_effect = node.op != "matmul" and all(len(linear_in[arg]) <= 1 for arg in factors)
    return factors if is_scaled_effect else ()


def _cut_at(
    predictor: Node, leaves: list[Node], observed: Observation, model: Model
) -> RowLikelihood | None:
    """The rows' likelihood with a symbol for the predictor, if each uses only its own element."""
    eta = symbol("eta", (predictor.size,))
    cut = iter(substitute(leaves, {predictor: reshape(eta, predictor.shape)}))
    at_eta = observed.distribution.map(lambda _: plain(next(cut)))
    terms = replace(observed, distribution=at_eta).weighted_terms()
    by_row = _flattened(broadcast_to(as_node(terms), predictor.shape))
    rows, table = _by_rows(eta, by_row)
    if rows is None:
        return None
    uses = [node for node in topological(rows.outputs) if table in set(node.args)]
    if not all(node in rows.row_args and (node.value == _row_numbers(node)).all() for node in uses):
        return None
    if _is_shared_by_rows(table, rows):
        return None
    inside = symbols_in([by_row])
    remaining = tuple(unknown.symbol for unknown in model.unknowns if unknown.symbol in inside)
    return RowLikelihood(eta, by_row, remaining)


def _flattened(terms: Node) -> Node:
    """The elements of a table in one column, with elementwise steps taken after the flattening."""
    if terms.ndim == 1:
        return terms
    flat: dict[Node, Node] = {}
    for node in topological([terms]):
        if node.shape == terms.shape and node.op in PRIMITIVES:
            args = [flat[arg] if arg in flat else _as_column(arg, terms) for arg in node.args]
            flat[node] = rebuild(node, args)
    return flat[terms] if terms in flat else _as_column(terms, terms)


def _as_column(node: Node, table: Node) -> Node:
    if node.size == 1:
        return reshape(node, ())
    return reshape(broadcast_to(node, table.shape), (table.size,))


def _by_rows(eta: Node, terms: Node) -> tuple[RowWise | None, Node]:
    """The terms row by row, with η taken from a longer table, so that its positions show."""
    table = symbol("table", (eta.size + 1,))
    from_table = substitute([terms], {eta: take(table, np.arange(eta.size))})
    return row_wise(from_table, eta.size), table


def _is_shared_by_rows(table: Node, rows: RowWise) -> bool:
    """Whether η also reaches the rows through something that they share, such as its mean."""
    shared = (
        arg
        for node, slots in rows.row_args.items()
        for slot, arg in enumerate(node.args)
        if slot not in slots and arg is not table
    )
    return table in symbols_in(shared)


def _row_numbers(node: Node) -> IntArray:
    """An array of the node's shape in which each element is the number of its row."""
    numbers = np.arange(len(node)).reshape(-1, *[1] * (node.ndim - 1))
    return np.broadcast_to(numbers, node.shape)
