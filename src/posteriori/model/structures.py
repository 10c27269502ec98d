"""Priors with a known pattern of dependence, as a model holds them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posteriori.data import encode
from posteriori.data.matrices.known import KnownMatrix, require_clear_order
from posteriori.data.matrices.neighbours import areas_of_pairs, weights_between
from posteriori.distributions import ICAR, Distribution, MultivariateNormal
from posteriori.distributions.structured import Structure, StructuredNormal
from posteriori.errors import DataError, ModelError, suggest
from posteriori.graph import Node, as_node, symbols_in
from posteriori.graph.sparse import known_multiples
from posteriori.model.columns import Memory
from posteriori.model.labels import Labels
from posteriori.model.model import Observation, Unknown

# Rows. A smaller covariance costs little as a dense matrix, which every reduction can read.
_FEWEST_STRUCTURED = 50


def with_structures(
    unknowns: Sequence[Unknown], observations: Sequence[Observation]
) -> tuple[Unknown, ...]:
    """The unknowns, with each large covariance that is a multiple of a known one factored once."""
    return tuple(_structured(unknown, observations) for unknown in unknowns)


def _structured(unknown: Unknown, observations: Sequence[Observation]) -> Unknown:
    prior = unknown.prior
    is_one_vector = type(prior) is MultivariateNormal and unknown.symbol.ndim == 1
    if not is_one_vector or unknown.symbol.size < _FEWEST_STRUCTURED:
        return unknown
    if (found := _sd_and_covariance(prior)) is None:
        return unknown
    sd, covariance = found
    scales = symbols_in([sd])
    observed = (leaf for observation in observations for leaf in observation.distribution.leaves())
    may_be_conjugate = not scales or (len(scales) == 1 and scales <= symbols_in(observed))
    if may_be_conjugate:
        return unknown
    structure = Structure.from_covariance(covariance, f"The covariance of {unknown.name!r}")
    return replace(unknown, prior=StructuredNormal(structure, sd, prior.mean))


def _sd_and_covariance(prior: Distribution) -> tuple[Node, np.ndarray] | None:
    """The covariance as sd² times a known matrix, if it was written so."""
    name = next(name for name in ("cov", "chol", "corr") if name in prior.parameters)
    multiples = known_multiples(as_node(prior.parameters[name]))
    if multiples is None or len(multiples) > 1:
        return None
    ((weight, matrix),) = multiples
    if name == "cov":
        return as_node(np.sqrt(weight)), matrix
    if name == "chol":
        return (weight, matrix @ matrix.T) if weight.op != "constant" else None
    sds = as_node(prior.parameters["sd"])
    is_one_sd = weight.op == "constant" and sds.op == "take" and sds.args[0].size == 1
    return (sds.args[0].reshape(()), matrix) if is_one_sd else None


def over_areas(
    name: str, prior: ICAR, areas: Labels, memory: Memory, has_stated_order: bool
) -> tuple[ICAR, Labels]:
    """The prior and the labels of all areas of its graph, given the `areas` that the data name.

    The first data settle which areas there are.
    """
    graph = prior.graph

    def first_areas() -> np.ndarray:
        if graph.labels is None:
            if len(areas) != graph.size:
                raise ModelError(
                    f"The graph of {name!r} has {graph.size} rows, but {areas.name!r} has "
                    f"{len(areas)} labels. Name the area of each row, with .per({areas.name}, "
                    "levels=...) or a labelled frame."
                )
            if not has_stated_order:
                require_clear_order(f"graph of {name}", areas.name, areas.levels)
            return areas.levels
        found = graph.labels
        if graph.is_of_pairs:
            found = areas_of_pairs(f"graph of {name}", graph, areas.name, areas.levels)
        # In the data's own order, the effects line up with other unknowns per area.
        are_the_same = len(found) == len(areas) and encode(areas.levels, found)[1].min() >= 0
        return areas.levels if are_the_same else found

    named = Labels(areas.name, memory.recall("areas", first_areas), areas.zone)
    for label in areas.levels[encode(areas.levels, named.levels)[1] < 0].tolist():
        raise DataError(
            f"{label!r} is a label of {areas.name!r}, but the graph of {name!r} lacks it. "
            f"{suggest(label, named)} Fit with a graph that has every area."
        )
    if graph.labels is None or graph.labels.tolist() == named.levels.tolist():
        return prior, named
    ordered = KnownMatrix(weights_between(graph, named.levels), named.levels)
    return ICAR(ordered, prior.sd, scaled=prior.scaled), named
