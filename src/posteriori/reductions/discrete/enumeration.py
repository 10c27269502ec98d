"""Summing out discrete unknowns, one after another, each in the cheapest way that it allows."""

import numpy as np

from posteriori.distributions.markov import MarkovChain
from posteriori.errors import ModelError
from posteriori.graph import symbols_in
from posteriori.model import Model, Unknown
from posteriori.reductions.discrete.cases import FEW_CASES, joint_values, sum_over_cases
from posteriori.reductions.discrete.change_points import sum_out_change_point
from posteriori.reductions.discrete.hidden_states import sum_out_states
from posteriori.reductions.discrete.labels import sum_out_labels
from posteriori.reductions.discrete.refusals import refusal
from posteriori.reductions.discrete.terms import possible_values, split
from posteriori.reductions.reduction import Reduction, in_reverse

# Labels that share their rows multiply the copies of those rows' terms, and each is compiled.
_MOST_COPIES = 4096
_MOST_SENTENCES = 4


def sum_out_discrete(model: Model) -> Reduction | None:
    """The model of the continuous unknowns, with the sums over the others as factors.

    None if there is no discrete unknown. One that cannot be summed out is refused.
    """
    sums: list[Reduction] = []
    while discrete := [unknown for unknown in model.unknowns if unknown.prior.support.discrete]:
        sums.append(_sum_out_some(model, _linked_to_last(model, discrete)))
        model = sums[-1].model
    if not sums:
        return None
    sentences = [reduction.step for reduction in sums[:_MOST_SENTENCES]]
    if len(sums) > _MOST_SENTENCES:
        sentences.append(f"Did likewise for {len(sums) - _MOST_SENTENCES} more.")
    restore = in_reverse([reduction.restore for reduction in sums])
    return Reduction(model, " ".join(sentences), restore)


def _linked_to_last(model: Model, discrete: list[Unknown]) -> list[Unknown]:
    """The last discrete unknown, with those that share a term with it, directly or not."""
    term_inputs = [[*unknown.prior.leaves(), unknown.symbol] for unknown in model.unknowns]
    term_inputs += [observed.distribution.leaves() for observed in model.observations]
    term_inputs += [[factor] for factor in model.factors]
    symbols = {unknown.symbol for unknown in discrete}
    by_term = [symbols_in(inputs) & symbols for inputs in term_inputs]
    linked = {discrete[-1].symbol}
    while bridges := [used for used in by_term if used & linked and used - linked]:
        linked = linked.union(*bridges)
    return [unknown for unknown in discrete if unknown.symbol in linked]


def _sum_out_some(model: Model, linked: list[Unknown]) -> Reduction:
    """One array of the linked unknowns, element by element, or else all of them jointly."""
    if (reduction := _sum_out_an_array(model, linked)) is not None:
        return reduction
    parts = split(model, linked)
    has_many_cases = joint_values(linked, FEW_CASES) is None
    if has_many_cases and (reduction := sum_out_change_point(parts)) is not None:
        return reduction
    if (reduction := sum_over_cases(parts)) is not None:
        return reduction
    raise ModelError(refusal(model, linked))


def _sum_out_an_array(model: Model, linked: list[Unknown]) -> Reduction | None:
    """Labels go before Markov chains, since a chain's sum links all its steps."""
    arrays = [unknown for unknown in reversed(linked) if unknown.symbol.shape]
    value_counts = [len(values) for values in map(possible_values, arrays) if values is not None]
    if np.prod(value_counts, dtype=float) > _MOST_COPIES:
        return None
    for array in sorted(arrays, key=lambda unknown: isinstance(unknown.prior, MarkovChain)):
        sum_out = sum_out_states if isinstance(array.prior, MarkovChain) else sum_out_labels
        if (reduction := sum_out(split(model, [array]))) is not None:
            return reduction
    return None
