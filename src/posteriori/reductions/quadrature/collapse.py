"""The reduction: a model in which an observation and its effects have become one factor."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from posteriori.graph.external import external
from posteriori.methods.threads import Workers
from posteriori.model import Model, Unknown
from posteriori.reductions.quadrature.binary import with_a_row_for_each_trial
from posteriori.reductions.quadrature.costs import cost_of_chains, pays
from posteriori.reductions.quadrature.layout import SortedRows
from posteriori.reductions.quadrature.nesting import Nesting, nesting_of
from posteriori.reductions.reduction import Reduction, Values

if TYPE_CHECKING:
    from posteriori.reductions.quadrature.effects import EffectDraws
    from posteriori.reductions.quadrature.integrals import GroupIntegrals

# Numbers among the unknowns that remain. A surrogate of more needs too many integrals.
_MOST_REMAINING = 40
# Numbers in the arrays that the rows share
_MOST_ARGUMENTS = 200


@dataclass(frozen=True, eq=False)
class ByQuadrature(Reduction):
    """With the `integrals`, for their check and its repair."""

    integrals: GroupIntegrals = field(kw_only=True)

    @property
    def cost_of_chains(self) -> float:
        """About the instructions that chains on the effects would take instead."""
        return cost_of_chains(self.integrals.nesting, _coordinate_count(self.model.unknowns))

    def has_stopped_paying(self) -> bool:
        """Whether chains cost less than the nodes that the posterior has turned out to need."""
        remaining = _coordinate_count(self.model.unknowns)
        return not pays(self.integrals.nesting, self.integrals.cost, remaining)


def integrate_groups(model: Model, only_if_it_pays: bool = True) -> ByQuadrature | None:
    """The model without the effects of a grouping, or of nested ones."""
    nesting = nesting_of(model)
    if nesting is None:
        return None
    kept = [unknown for unknown in model.unknowns if unknown.symbol not in nesting.values]
    remaining = _coordinate_count(kept)
    arguments = sum(array.size for array in nesting.term.shared)
    if not (0 < remaining <= _MOST_REMAINING and 0 < arguments <= _MOST_ARGUMENTS):
        return None

    # These load LLVM.
    from posteriori.reductions.quadrature.accuracy import first_quadrature
    from posteriori.reductions.quadrature.integrals import GroupIntegrals
    from posteriori.reductions.quadrature.quadrature import DistinctGroups

    nesting = with_a_row_for_each_trial(nesting)
    integrals = GroupIntegrals(first_quadrature(DistinctGroups(SortedRows(nesting))))
    if only_if_it_pays and not pays(nesting, integrals.cost, remaining):
        return None
    return _with_integrals(model, integrals)


def _coordinate_count(unknowns: Iterable[Unknown]) -> int:
    return sum(unknown.coordinate_count for unknown in unknowns)


def _with_integrals(model: Model, integrals: GroupIntegrals) -> ByQuadrature:
    nesting = integrals.nesting
    reduced = replace(
        model,
        unknowns=tuple(x for x in model.unknowns if x.symbol not in nesting.values),
        observations=tuple(x for x in model.observations if x is not nesting.observation),
        factors=(*model.factors, external(integrals, nesting.term.shared)),
        recorded={},
    )

    def restore(values: Values, count: int, rng: np.random.Generator, workers: Workers) -> Values:
        effects = _effect_draws(integrals, values, count, rng, workers.threads)
        drawn = effects.all_of(np.arange(count))
        return {symbol: draws.T.reshape(count, *symbol.shape) for symbol, draws in drawn.items()}

    return ByQuadrature(
        reduced,
        _sentence(nesting),
        restore,
        partial(_effect_draws, integrals),
        integrals=integrals,
    )


def _effect_draws(
    integrals: GroupIntegrals,
    values: Values,
    count: int,
    rng: np.random.Generator,
    threads: int | None,
) -> EffectDraws:
    """The effects for so many draws of the other unknowns. Nothing is drawn yet."""
    from posteriori.reductions.quadrature.effects import EffectDraws

    quadrature, seed = integrals.quadrature, int(rng.integers(2**63))
    return EffectDraws(quadrature.groups, quadrature.orders, values, count, seed, threads)


def _sentence(nesting: Nesting) -> str:
    names = " and ".join(repr(effect.unknown.name.removeprefix("_")) for effect in nesting.standard)
    groups = " within ".join(f"{factor.groups:,}" for factor in reversed(nesting.factors))
    return f"Integrated out {names}, in {groups} groups, by adaptive Gauss-Hermite quadrature."
