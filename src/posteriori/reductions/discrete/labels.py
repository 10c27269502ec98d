"""Labels of rows or groups: no term links two of them, so each has a sum of its own."""

from typing import Any

import numpy as np

from posteriori.errors import listed
from posteriori.graph import Node, as_node
from posteriori.graph.special import log_total, logsumexp
from posteriori.graph.structure import positions_of
from posteriori.reductions.discrete.reach import SEVERAL, owners
from posteriori.reductions.discrete.terms import (
    Split,
    chosen,
    collected,
    drawn_in_blocks,
    ownerless,
    possible_values,
    with_prior,
)
from posteriori.reductions.reduction import Reduction, Values

# Each value is a copy of the terms. Up to a few are added one by one, in a single loop over rows.
MOST_LABELS, _FEW = 512, 8


def places_in(parts: Split) -> list[np.ndarray]:
    """For each element of each term, the element of the unknown that it depends on."""
    symbol = parts.unknowns[0].symbol
    return owners(parts.nodes({}), {symbol: positions_of(symbol.shape)})


def scores_by_value(parts: Split, values: np.ndarray) -> tuple[list[Node], list[Node]] | None:
    """Per value, what the terms say of each element having it; and the terms that say nothing.

    None if a term depends on several elements.
    """
    symbol, places = parts.unknowns[0].symbol, places_in(parts)
    if any(np.any(each == SEVERAL) for each in places):
        return None
    copies = [parts.nodes({symbol: np.full(symbol.shape, value)}) for value in values]
    return [collected(x, places, symbol.size) for x in copies], ownerless(copies[0], places)


def sum_out_labels(parts: Split) -> Reduction | None:
    """Σ_i log Σ_k p(z_i = k) p(terms of i | z_i = k)."""
    (unknown,) = parts.unknowns
    symbol, values = unknown.symbol, possible_values(unknown)
    if values is None or len(values) > MOST_LABELS:
        return None
    if (found := scores_by_value(parts, values)) is None:
        return None
    priors = (as_node(unknown.prior.log_density(value)) for value in values)
    scores: Any = [
        with_prior(np.broadcast_to(prior, symbol.shape).ravel(), likelihood)
        for prior, likelihood in zip(priors, found[0], strict=True)
    ]
    few = len(scores) <= _FEW
    log_sums = log_total(scores) if few else logsumexp(np.stack(scores, -1), -1)

    def restore(given: Values, count: int, rng: np.random.Generator, workers: Any) -> Values:
        def draw(*found: np.ndarray) -> np.ndarray:
            return values[chosen(np.stack(found), rng)]

        return {symbol: drawn_in_blocks(scores, given, (count, *symbol.shape), draw)}

    step = (
        f"Summed over the {len(values)} values of each of the {symbol.size} elements of "
        f"{listed([unknown.name])}, and drew them back."
    )
    return parts.summed([log_sums, *found[1]], step, restore)
