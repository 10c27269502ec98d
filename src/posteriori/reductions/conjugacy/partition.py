"""Parting a model into sets of unknowns that are independent in the posterior, with their terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from posteriori.graph import Node, Operand, evaluate, symbols_in
from posteriori.model import Model, Observation, Unknown
from posteriori.reductions.analysis.effects import GAUSSIAN
from posteriori.reductions.conjugacy.block import require

# So few Gaussian elements are cheap to solve as one regression, which makes their contrasts exact.
FEW_COEFFICIENTS = 60


@dataclass
class Submodel:
    """Unknowns, and all the terms that they enter."""

    unknowns: Sequence[Unknown]
    observations: list[Observation] = field(default_factory=list)
    factors: list[Node] = field(default_factory=list)


def independent_sets(model: Model) -> list[list[Unknown]]:
    """The unknowns, in sets that share no term."""
    set_of = {unknown.symbol: {unknown.symbol} for unknown in model.unknowns}

    def join(symbols: set[Node]) -> None:
        largest = max((set_of[node] for node in symbols), key=len, default=set())
        for node in symbols:
            if (other := set_of[node]) is not largest:
                largest |= other
                set_of.update(dict.fromkeys(other, largest))

    for unknown in model.unknowns:
        join(symbols_in([unknown.symbol, *unknown.prior.leaves()]))
    for observed in model.observations:
        join(symbols_in(observed.distribution.leaves()))
    for factor in model.factors:
        join(symbols_in([factor]))

    gaussian = {
        unknown.symbol
        for unknown in model.unknowns
        if type(unknown.prior) in GAUSSIAN and not is_grouped(unknown)
    }
    purely_gaussian = {node for node in gaussian if set_of[node] <= gaussian}
    if sum(node.size for node in purely_gaussian) <= FEW_COEFFICIENTS:
        join(purely_gaussian)

    members: dict[int, list[Unknown]] = {}
    for unknown in model.unknowns:
        members.setdefault(id(set_of[unknown.symbol]), []).append(unknown)
    return list(members.values())


def submodels_of(model: Model, sets: Iterable[Sequence[Unknown]]) -> tuple[list[Submodel], float]:
    """Each set with its terms, and the sum of the terms that no unknown enters.

    Raises `Mismatch` if a term links two sets, or holds an unknown that is in none.
    """
    submodels = [Submodel(unknowns) for unknowns in sets]
    home_of = {unknown.symbol: home for home in submodels for unknown in home.unknowns}
    constants = Submodel(())

    def home(leaves: Sequence[Operand]) -> Submodel:
        homes = [home_of.get(node, constants) for node in symbols_in(leaves)]
        require(all(other is homes[0] and other is not constants for other in homes))
        return homes[0] if homes else constants

    for observed in model.observations:
        home(observed.distribution.leaves()).observations.append(observed)
    for factor in model.factors:
        home([factor]).factors.append(factor)
    log_likelihoods = [observed.log_likelihood() for observed in constants.observations]
    terms = [*constants.factors, *log_likelihoods]
    constant = float(sum(evaluate(terms, {}))) if terms else 0.0
    require(np.isfinite(constant))
    return submodels, constant


def is_grouped(unknown: Unknown) -> bool:
    """Whether it has one value per label of a column; a hidden one has labels as mere names."""
    return bool(unknown.symbol.labels) and not unknown.name.startswith("_")
