"""Saying why some discrete unknowns cannot be summed out, and what to write instead."""

from collections.abc import Sequence

import numpy as np

from posteriori.distributions.markov import MarkovChain
from posteriori.distributions.supports import MOST_VALUES
from posteriori.errors import listed
from posteriori.model import Model, Unknown
from posteriori.reductions.discrete.cases import MOST_NUMBERS
from posteriori.reductions.discrete.labels import MOST_LABELS, elements_of_terms
from posteriori.reductions.discrete.reach import SEVERAL
from posteriori.reductions.discrete.terms import possible_values, split


def refusal(model: Model, linked: Sequence[Unknown]) -> str:
    """The reason of the first unknown that has one, or else that of them all together."""
    for unknown in linked:
        if (reason := _own_reason(model, unknown)) is not None:
            return reason
    names = listed(repr(unknown.name) for unknown in linked)
    return (
        f"The discrete {names} cannot be summed out: there are "
        f"too many joint values; the limits are {MOST_VALUES:,} values of one unknown, and "
        f"{MOST_NUMBERS:,} for joint values times rows. A change point of any size works if it "
        "enters only through one comparison per row, as in "
        "np.where(t < m.at, a, b). For several, use a po.MarkovChain that only moves on; for a "
        "bend, a continuous prior."
    )


def _own_reason(model: Model, unknown: Unknown) -> str | None:
    values = possible_values(unknown)
    if values is None and not isinstance(unknown.prior, MarkovChain):
        return (
            f"{unknown.name!r} is discrete, and can be summed out only if each element takes one "
            f"of a known, finite list of values; {unknown.prior!r} gives "
            f"{unknown.prior.support.description}. Bound it, as in po.Truncated(po.Poisson(5), "
            "high=100), use po.Categorical for labels, or give it a continuous prior."
        )
    if not unknown.symbol.shape:
        return None
    if (place := _term_of_several_elements(model, unknown)) is not None:
        remedy = (
            "Let each row depend on its own step only; to use the state before it too, "
            "make the states pairs"
            if isinstance(unknown.prior, MarkovChain)
            else "Let each row depend on one of them, use po.MarkovChain if each follows "
            "the one before, or choose predictors with a continuous shrinkage prior"
        )
        return (
            f"{unknown.name!r} is discrete, and has too many joint values to be summed out: "
            f"{place} depends on several of its elements at once. {remedy}."
        )
    if values is not None and len(values) > MOST_LABELS:
        return (
            f"Each element of {unknown.name!r} has {len(values)} values, and at most "
            f"{MOST_LABELS} can be summed out. Bound it more tightly, or give it a continuous "
            "prior."
        )
    return None


def _term_of_several_elements(model: Model, unknown: Unknown) -> str | None:
    """The first term, with its row, that depends on several elements of the unknown."""
    parts = split(model, [unknown])
    for term, elements in zip(parts.terms, elements_of_terms(parts), strict=True):
        places = np.argwhere(np.atleast_1d(elements) == SEVERAL)
        if places.size:
            row = f" in row {places[0, 0]} (counting from 0)" if elements.ndim else ""
            return term.title + row
    return None
