"""Labels of rows or groups: no term links two of them, so each has a sum of its own."""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.errors import listed
from posteriori.graph import Node, as_node
from posteriori.graph.special import logsumexp
from posteriori.graph.structure import broadcast_to, positions_of
from posteriori.methods.threads import Workers
from posteriori.reductions.discrete.drawing import draw_category, drawn_in_blocks
from posteriori.reductions.discrete.reach import SEVERAL, owners
from posteriori.reductions.discrete.terms import (
    SplitModel,
    log_joint,
    ownerless,
    possible_values,
    totals_by_owner,
)
from posteriori.reductions.reduction import Reduction, Values

MOST_LABELS = 512  # values of one element; each is a copy of the terms, and is compiled


class LabelScores(NamedTuple):
    """`by_value[k][i]` is the log likelihood that element i has the k-th value.

    The `unlabelled` terms depend on no element.
    """

    by_value: list[Node]
    unlabelled: list[Node]


def sum_out_labels(parts: SplitModel) -> Reduction | None:
    """Σ_i log Σ_k p(z_i = k) p(terms of i | z_i = k)."""
    (unknown,) = parts.unknowns
    labels, values = unknown.symbol, possible_values(unknown)
    if values is None or len(values) > MOST_LABELS:
        return None
    if (scores := scores_by_value(parts, values)) is None:
        return None
    log_joints = []
    for value, log_likelihood in zip(values, scores.by_value, strict=True):
        log_prior = broadcast_to(as_node(unknown.prior.log_density(value)), labels.shape)
        log_joints.append(log_joint(log_prior.ravel(), log_likelihood))
    log_sums = logsumexp(np.stack(log_joints, -1), -1)

    def restore(given: Values, count: int, rng: np.random.Generator, workers: Workers) -> Values:
        def draw(*log_weights: FloatArray) -> FloatArray:
            return values[draw_category(np.stack(log_weights), rng)]

        return {labels: drawn_in_blocks(log_joints, given, (count, *labels.shape), draw)}

    step = (
        f"Summed over the {len(values)} values of each of the {labels.size} elements of "
        f"{listed([unknown.name])}, and drew them back."
    )
    return parts.summed_out([log_sums, *scores.unlabelled], step, restore)


def scores_by_value(parts: SplitModel, values: FloatArray | IntArray) -> LabelScores | None:
    """The terms of each element of the unknown, at each value; None if one depends on several."""
    labels, elements = parts.unknowns[0].symbol, elements_of_terms(parts)
    if any(np.any(element == SEVERAL) for element in elements):
        return None
    copies = [parts.log_densities({labels: np.full(labels.shape, value)}) for value in values]
    by_value = [totals_by_owner(terms, elements, labels.size) for terms in copies]
    return LabelScores(by_value, ownerless(copies[0], elements))


def elements_of_terms(parts: SplitModel) -> list[IntArray]:
    """For each element of each term, the element of the unknown that it depends on."""
    labels = parts.unknowns[0].symbol
    return owners(parts.log_densities({}), {labels: positions_of(labels.shape)})
