"""Summing out discrete unknowns, one after another, each in the cheapest way that it allows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori.distributions.markov import MarkovChain
from posteriori.distributions.supports import MOST_VALUES
from posteriori.errors import ModelError, listed
from posteriori.graph import symbols_in
from posteriori.model import Model, Unknown
from posteriori.reductions.discrete.cases import (
    FEW_CASES,
    MOST_NUMBERS,
    joint_values,
    sum_over_cases,
)
from posteriori.reductions.discrete.change_points import sum_out_change_point
from posteriori.reductions.discrete.hidden_states import sum_out_states
from posteriori.reductions.discrete.labels import MOST_LABELS, places_in, sum_out_labels
from posteriori.reductions.discrete.reach import SEVERAL
from posteriori.reductions.discrete.terms import possible_values, split
from posteriori.reductions.reduction import Reduction, Values

__all__ = ["joint_values", "sum_out_discrete"]

# Labels that share their rows multiply the copies of those rows' terms.
_MOST_COPIES = 4096


def sum_out_discrete(model: Model) -> Reduction | None:
    """The model of the continuous unknowns, with the sums over the others as factors.

    None if there is no discrete unknown. One that cannot be summed out is refused.
    """
    done: list[Reduction] = []
    while discrete := [each for each in model.unknowns if each.prior.support.discrete]:
        done.append(_sum_out_some(model, _linked(model, discrete)))
        model = done[-1].model
    if not done:
        return None

    def restore(values: Values, count: int, rng: np.random.Generator, workers: Any) -> Values:
        drawn: Values = {}
        for each in reversed(done):
            drawn |= each.restore(values | drawn, count, rng, workers)
        return drawn

    steps = [each.step for each in done]
    more = [f"Did likewise for {len(steps) - 4} more."] * (len(steps) > 4)
    return Reduction(model, " ".join(steps[:4] + more), restore)


def _linked(model: Model, discrete: list[Unknown]) -> list[Unknown]:
    """The last discrete unknown, with those that share a term with it, directly or not."""
    inputs = [[*each.prior.leaves(), each.symbol] for each in model.unknowns]
    inputs += [each.distribution.leaves() for each in model.observations]
    inputs += [[each] for each in model.factors]
    symbols = {each.symbol for each in discrete}
    terms, group = [symbols_in(each) & symbols for each in inputs], {discrete[-1].symbol}
    while more := [each for each in terms if each & group and each - group]:
        group = group.union(*more)
    return [each for each in discrete if each.symbol in group]


def _sum_out_some(model: Model, group: list[Unknown]) -> Reduction:
    """Arrays go first, and chains after labels, since a chain's sum links all its steps."""
    arrays = [each for each in reversed(group) if each.symbol.shape]
    copies = np.prod(
        [len(x) for each in arrays if (x := possible_values(each)) is not None], 0, float
    )
    for each in sorted(arrays, key=lambda each: isinstance(each.prior, MarkovChain)):
        way = sum_out_states if isinstance(each.prior, MarkovChain) else sum_out_labels
        if copies <= _MOST_COPIES and (found := way(split(model, [each]))) is not None:
            return found
    parts = split(model, group)
    many = joint_values(group, FEW_CASES) is None
    found = (sum_out_change_point(parts) if many else None) or sum_over_cases(parts)
    if found is None:
        raise ModelError(_refusal(model, group))
    return found


def _refusal(model: Model, group: Sequence[Unknown]) -> str:
    for each in group:
        is_chain = isinstance(each.prior, MarkovChain)
        values = possible_values(each)
        if values is None and not is_chain:
            return (
                f"{each.name!r} is discrete, and can be summed out only if each element takes one "
                f"of a known, finite list of values; {each.prior!r} gives "
                f"{each.prior.support.description}. Bound it, as in po.Truncated(po.Poisson(5), "
                "high=100), use po.Categorical for labels, or give it a continuous prior."
            )
        if not each.symbol.shape:
            continue
        parts = split(model, [each])
        for term, places in zip(parts.terms, places_in(parts), strict=True):
            if (several := np.argwhere(np.atleast_1d(places) == SEVERAL)).size:
                row = f" in row {several[0, 0]} (counting from 0)" if places.ndim else ""
                remedy = (
                    "Let each row depend on its own step only; to use the state before it too, "
                    "make the states pairs"
                    if is_chain
                    else "Let each row depend on one of them, use po.MarkovChain if each follows "
                    "the one before, or choose predictors with a continuous shrinkage prior"
                )
                return (
                    f"{each.name!r} is discrete, and has too many joint values to be summed out: "
                    f"{term.title}{row} depends on several of its elements at once. {remedy}."
                )
        if values is not None and len(values) > MOST_LABELS:
            return (
                f"Each element of {each.name!r} has {len(values)} values, and at most "
                f"{MOST_LABELS} can be summed out. Bound it more tightly, or give it a continuous "
                "prior."
            )
    return (
        f"The discrete {listed(repr(each.name) for each in group)} cannot be summed out: there are "
        f"too many joint values; the limits are {MOST_VALUES:,} values of one unknown, and "
        f"{MOST_NUMBERS:,} for joint values times rows. A change point of any size works if it "
        "enters only through one comparison per row, as in "
        "np.where(t < m.at, a, b). For several, use a po.MarkovChain that only moves on; for a "
        "bend, a continuous prior."
    )
