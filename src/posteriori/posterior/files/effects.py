"""Group effects that are too many to write down: the file says how to draw the same ones again."""

from __future__ import annotations

import math
from typing import NotRequired, TypeAlias, TypedDict, final

import numpy as np

from posteriori.arrays import IntArray
from posteriori.inference.solution import by_symbol
from posteriori.model import Model
from posteriori.model.model import Draws
from posteriori.reductions.deferred import Deferred, DeferredDraws, is_too_large_to_hold
from posteriori.reductions.equal_rows import merge_equal_rows
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.quadrature.binary import with_a_row_for_each_trial
from posteriori.reductions.quadrature.nesting import nesting_of
from posteriori.reductions.reduction import Values

_MOST_NODES = 1000  # of one group's rule, which is more than any fit chooses


@final
class QuadratureRecord(TypedDict):
    """With the rows and the draws of the other unknowns, this settles the effects' draws."""

    names: list[str]
    seed: int
    merged: bool  # whether equal rows were merged first
    by_trial: NotRequired[bool]  # whether binomial rows then became binary ones
    orders: IntArray  # of the rules, shaped (level, outermost group)


@final
class GaussianRecord(TypedDict):
    """The same for effects under a Gaussian likelihood."""

    names: list[str]
    seed: int
    system: str  # "mixed" or "sparse"


EffectsRecord: TypeAlias = QuadratureRecord | GaussianRecord


def of_effects(model: Model, draws: Draws) -> EffectsRecord | None:
    """The record that takes the place of some draws; None if all of them are to be written."""
    if not isinstance(draws, DeferredDraws) or not is_too_large_to_hold(draws):
        return None
    return _of_quadrature(model, draws.deferred) or _of_gaussian(model, draws.deferred)


def _of_gaussian(model: Model, effects: Deferred) -> GaussianRecord | None:
    from posteriori.reductions.gaussian.redrawing import source_of  # loads LLVM

    if (source := source_of(model, effects)) is None:
        return None
    return {"names": source.names, "seed": source.seed, "system": source.system}


def _of_quadrature(model: Model, effects: Deferred) -> QuadratureRecord | None:
    from posteriori.reductions.quadrature.effects import EffectDraws  # loads LLVM

    if not isinstance(effects, EffectDraws):
        return None
    nesting = effects.groups.rows.nesting
    return {
        "names": [effect.unknown.name for effect in nesting.standard],
        "seed": effects.seed,
        "merged": nesting.observation not in model.observations,
        "by_trial": nesting.is_by_trial,
        "orders": effects.orders[:, effects.groups.representatives],
    }


def with_effects(
    record: EffectsRecord, model: Model, others: Draws, count: int, threads: int | None
) -> Draws:
    """The draws of all the model's unknowns, of which the effects are made on demand."""
    values = by_symbol(model, others)
    if "system" not in record:
        return DeferredDraws(model, values, _by_quadrature(record, model, values, count, threads))
    from posteriori.reductions.gaussian.redrawing import redrawn  # loads LLVM

    try:
        effects = redrawn(model, record["system"], values, count, int(record["seed"]), threads)
    except Unsuitable:
        raise ValueError(f"{record['names']} are not its Gaussian effects") from None
    return DeferredDraws(model, values, effects)


def _by_quadrature(
    record: QuadratureRecord, model: Model, values: Values, count: int, threads: int | None
) -> Deferred:
    from posteriori.reductions.quadrature.effects import EffectDraws
    from posteriori.reductions.quadrature.layout import SortedRows
    from posteriori.reductions.quadrature.quadrature import DistinctGroups

    merged = merge_equal_rows(model) if record["merged"] else None
    nesting = nesting_of(model if merged is None else merged.model, record["names"])
    if nesting is None or [effect.unknown.name for effect in nesting.standard] != record["names"]:
        raise ValueError(f"{record['names']} are not the effects of its groups")
    if record.get("by_trial"):
        nesting = with_a_row_for_each_trial(nesting)
    saved = record["orders"]
    if saved.shape != (len(nesting.factors), nesting.factors[0].groups) or saved.dtype.kind != "i":
        raise ValueError("the rules do not match the groups")
    for orders, dimensions in zip(saved, nesting.dimensions, strict=True):
        if orders.min() < 2 or math.pow(orders.max(), dimensions) > _MOST_NODES:
            raise ValueError("a rule has too few or too many nodes")
    groups = DistinctGroups(SortedRows(nesting))
    orders = np.empty((len(saved), groups.representatives.max() + 1), int)
    orders[:, groups.representatives] = saved
    return EffectDraws(groups, orders, values, count, int(record["seed"]), threads)
