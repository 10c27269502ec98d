"""Maps from standard normal values to series, by the Kalman smoother of pseudo-observations.

Each linear predictor that holds a series gets Gaussian pseudo-observations in place of its real
likelihood. Here they are symbols; a pilot fit gives them their values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.distributions import Flat, Normal
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in, topological
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import join
from posteriori.graph.traverse import dependents
from posteriori.model import Model, Observation, Unknown
from posteriori.reductions.analysis.affine import affine
from posteriori.reductions.analysis.dependence import hyperparameters, likelihood_inputs
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.series.collapse import paths_of
from posteriori.reductions.series.regression import (
    SeriesRegression,
    contribution,
    narrow_regression,
    require_small_filter,
    state_space,
)


class SmootherMap(NamedTuple):
    """`values` of some series and coefficients, as expressions of standard `normals`.

    The `predictor` joins the expressions in `parts`. Its pseudo-observations are `response`, with
    precisions `weights`. The smoother does not see the share `left_out` of it, which other series
    add. `log_prior` is that of the values, with the Jacobian of the map.
    """

    parts: list[Node]
    predictor: Node
    left_out: Node
    response: Node
    weights: Node
    normals: list[Node]
    values: dict[Node, Node]
    log_prior: Node


def smoother_maps(model: Model) -> list[SmootherMap]:
    """A map for each predictor. Each uses only unknowns that stay, or that an earlier one maps."""
    paths = paths_of(model)
    unmapped = set(paths) - hyperparameters(model)
    taken: set[Node] = set()
    maps = []
    for parts in series_predictors(model):
        predictor = join(np.concatenate, [with_labels(part.reshape(-1), [None]) for part in parts])
        rows = Observation("", np.zeros(predictor.shape), Normal(predictor, 1.0))
        # As factors, the unknowns that earlier maps use count as used elsewhere, and so stay.
        linear = narrow_regression(Model(model.unknowns, (rows,), tuple(taken)))
        assert linear is not None
        if not symbols_in(regressor.scale for regressor in linear.effects).isdisjoint(paths):
            continue
        own_paths = [
            paths[regressor.node]
            for regressor in linear.others
            if regressor.node in unmapped and regressor.scale is None
        ]
        if not own_paths:
            continue
        # All of them, or if that state is too large, the first that can be smoothed alone.
        for chosen in [own_paths, *([path] for path in own_paths)]:
            if (found := _smoother_map(parts, predictor, linear, chosen, set(paths))) is not None:
                maps.append(found)
                unmapped -= {path.symbol for path in chosen}
                taken |= set(found.values) | symbols_in([found.log_prior, *found.values.values()])
                break
    return maps


def _smoother_map(
    parts: list[Node],
    predictor: Node,
    linear: LinearGaussian,
    chosen: list[Unknown],
    all_paths: set[Node],
) -> SmootherMap | None:
    try:
        space = state_space(linear, chosen)
        require_small_filter(linear, space)
    except Unsuitable:
        return None
    mapped = {path.symbol for path in chosen}
    offsets: list[Regressor] = []
    other_series: list[Regressor] = []
    for regressor in linear.others:
        if regressor.node in mapped and regressor.scale is None:
            continue
        holds_a_path = not symbols_in([regressor.value]).isdisjoint(all_paths)
        (other_series if holds_a_path else offsets).append(regressor)
    response, weights = symbol("response", predictor.shape), symbol("weights", predictor.shape)
    residual = response + linear.response - contribution(offsets)
    normals, values, log_prior = SeriesRegression(linear, space, residual, weights, 1.0).draw()
    left_out = as_node(contribution(other_series))
    return SmootherMap(parts, predictor, left_out, response, weights, normals, values, log_prior)


def series_predictors(model: Model) -> list[list[Node]]:
    """The outermost expressions of the likelihood that are linear in a path, by shared paths."""
    paths = paths_of(model)
    pending = likelihood_inputs(model)
    varying = dependents(topological(pending), paths)
    visited = set()
    groups: list[tuple[set[Node], list[Node]]] = []  # paths, and the expressions that hold them
    while pending:
        node = pending.pop(0)
        if node in visited or node not in varying:
            continue
        visited.add(node)
        if node.size == 1:  # a total over rows is no predictor
            pending += node.args
            continue
        atoms = [term.atom for term in affine(node, node.shape, []).terms]
        pending += [arg for atom in atoms for arg in atom.args]
        if own_paths := set(atoms) & set(paths):
            linked = [group for group in groups if group[0] & own_paths]
            groups = [group for group in groups if not group[0] & own_paths]
            linked_paths = own_paths.union(*(held for held, _ in linked))
            groups.append((linked_paths, [*(part for _, parts in linked for part in parts), node]))
    return [parts for _, parts in groups]


def mapped_values(maps: Sequence[SmootherMap]) -> dict[Node, Node]:
    """Every mapped unknown, in terms of the normals and of the unknowns that stay."""
    values: dict[Node, Node] = {}
    for smoother in maps:
        values |= composed(smoother.values, values)
    return values


def in_normals(model: Model, maps: Sequence[SmootherMap], values: Mapping[Node, Node]) -> Model:
    """The model with flat priors on the normals, and the priors of the `values` as factors."""
    free = tuple(Unknown(z.value, z, Flat()) for smoother in maps for z in smoother.normals)
    factors = (*model.factors, *(smoother.log_prior for smoother in maps))
    extended = replace(model, unknowns=free + model.unknowns, factors=factors, recorded={})
    return extended.substituted(values)


def composed(outer: Mapping[Node, Node], inner: Mapping[Node, Node]) -> dict[Node, Node]:
    """The outer expressions with the inner ones substituted."""
    return dict(zip(outer, substitute(list(outer.values()), inner), strict=True))
