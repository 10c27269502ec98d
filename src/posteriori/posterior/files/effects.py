"""Group effects that are too many to write down: the file says how to draw the same ones again."""

from __future__ import annotations

import math
from typing import TypedDict

import numpy as np

from posteriori.arrays import IntArray
from posteriori.inference.solution import by_symbol
from posteriori.model import Model
from posteriori.model.model import Draws
from posteriori.reductions.deferred import DeferredDraws, is_too_large_to_hold
from posteriori.reductions.equal_rows import merge_equal_rows
from posteriori.reductions.quadrature.nesting import nesting_of

_MOST_NODES = 1000  # of one group's rule, which is more than any fit chooses


class EffectsRecord(TypedDict):
    """With the rows and the draws of the other unknowns, this settles the effects' draws."""

    names: list[str]
    seed: int
    merged: bool  # whether equal rows were merged first
    orders: IntArray  # of the rules, shaped (level, outermost group)


def of_effects(model: Model, draws: Draws) -> EffectsRecord | None:
    """The record that takes the place of some draws; None if all of them are to be written."""
    if not is_too_large_to_hold(draws):
        return None
    from posteriori.reductions.quadrature.effects import EffectDraws  # loads LLVM

    effects = draws.deferred if isinstance(draws, DeferredDraws) else None
    if not isinstance(effects, EffectDraws):  # only quadrature's follow from a record
        return None
    nesting = effects.groups.rows.nesting
    return {
        "names": [effect.unknown.name for effect in nesting.standard],
        "seed": effects.seed,
        "merged": nesting.observation not in model.observations,
        "orders": effects.orders[:, effects.groups.representatives],
    }


def with_effects(
    record: EffectsRecord, model: Model, others: Draws, count: int, threads: int | None
) -> Draws:
    """The draws of all the model's unknowns, of which the effects are made on demand."""
    from posteriori.reductions.quadrature.effects import EffectDraws
    from posteriori.reductions.quadrature.layout import SortedRows
    from posteriori.reductions.quadrature.quadrature import DistinctGroups

    merged = merge_equal_rows(model) if record["merged"] else None
    nesting = nesting_of(model if merged is None else merged.model, record["names"])
    if nesting is None or [effect.unknown.name for effect in nesting.standard] != record["names"]:
        raise ValueError(f"{record['names']} are not the effects of its groups")
    saved = record["orders"]
    if saved.shape != (len(nesting.factors), nesting.factors[0].groups) or saved.dtype.kind != "i":
        raise ValueError("the rules do not match the groups")
    for orders, dimensions in zip(saved, nesting.dimensions, strict=True):
        if orders.min() < 2 or math.pow(orders.max(), dimensions) > _MOST_NODES:
            raise ValueError("a rule has too few or too many nodes")
    groups = DistinctGroups(SortedRows(nesting))
    orders = np.empty((len(saved), groups.representatives.max() + 1), int)
    orders[:, groups.representatives] = saved
    values = by_symbol(model, others)
    effects = EffectDraws(groups, orders, values, count, int(record["seed"]), threads)
    return DeferredDraws(model, values, effects)
