"""Carrying fitted draws over to the unknowns of a model of other rows."""

from collections.abc import Mapping
from copy import deepcopy
from zlib import crc32

import numpy as np

from posteriori.data import encode
from posteriori.distributions.paths import Path
from posteriori.errors import ModelError
from posteriori.graph import Node, evaluate_draws, symbol, symbols_in
from posteriori.graph.loops import frontier
from posteriori.inference.solution import Draws
from posteriori.model import Model, Unknown
from posteriori.model.continuing import Ahead
from posteriori.model.model import given_draws, rows_of, with_values


def carried_over(
    fitted: Model, new: Model, draws: Draws, needed: set[Node], rng: np.random.Generator
) -> dict[Node, np.ndarray]:
    """Draws of the new model's unknowns: the fitted ones, and the others given those.

    New groups come from their prior, and series go on from their fitted values.
    """
    if new is fitted:
        return {each.symbol: draws[each.name] for each in new.unknowns if each.symbol in needed}
    before = {each.name: each for each in fitted.unknowns}
    sources = {}
    needed = set(needed)
    for each in reversed(new.unknowns):
        old, own = before[each.name].symbol if each.name in before else None, each.symbol
        if own not in needed:
            continue
        if isinstance(each.prior, Path | Ahead):
            needed |= symbols_in(each.prior.leaves())
        elif old is not None and old.labels and own.labels and old.labels[0] != own.labels[0]:
            sources[own] = encode(own.labels[0].levels, old.labels[0].levels)[1]
            needed |= symbols_in(each.prior.leaves())
        elif old is None or old.shape != own.shape:
            raise ModelError(
                f"{each.name!r} has another shape for the new rows than in the fit. Declare it "
                "with .per(column), so that its elements are matched by label."
            )
    values: dict[Node, np.ndarray] = {}
    # Each series has a stream of its own, so that separate predictions share one future.
    future = int(deepcopy(rng).integers(2**62))
    for each in (each for each in new.unknowns if each.symbol in needed):
        if isinstance(each.prior, Path | Ahead):
            count, seed = len(next(iter(draws.values()))), [future, crc32(each.name.encode())]
            if isinstance(each.prior, Ahead):
                found = _drawn_in_turn(each, values, count, np.random.default_rng(seed))
            else:
                # A series that was fitted at a single time has no values yet.
                known = before[each.name].prior.positions if each.name in before else np.empty(0)
                prior = given_draws(each.prior, values, 0)
                found = prior.given(known, draws.get(each.name, np.empty((count, 0))), seed)
            values[each.symbol] = found
            continue
        found = draws[each.name]
        if each.symbol in sources:
            source = sources[each.symbol]
            found = found[:, source]
            if (fresh := np.flatnonzero(source < 0)).size:
                axes = each.symbol.ndim - len(each.prior.event_shape)
                prior = given_draws(rows_of(each.prior, fresh, axes, len(source)), values, axes)
                found[:, fresh] = prior.draw(
                    rng, (len(found), len(fresh), *found.shape[2 : axes + 1])
                )
        values[each.symbol] = found
    return values


def _drawn_in_turn(
    ahead: Unknown, values: Mapping[Node, np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """The outcomes of a forecast, each row given the draws of those before it."""
    settled = frontier([x for x in ahead.prior.leaves() if type(x) is Node], [ahead.symbol])
    settled = [each for each in settled if each.op != "constant"]
    stand_ins = {each: symbol("settled", each.shape) for each in settled}
    found = np.ones((count, *ahead.symbol.shape))
    given = dict(zip(stand_ins.values(), evaluate_draws(settled, values), strict=True))
    given[ahead.symbol], rows = found, found.shape[-1]
    parts = [with_values(part, stand_ins) for part in ahead.prior.parts]
    for row in range(rows):
        for k, part in enumerate(parts):
            one = given_draws(rows_of(part, np.array([row]), 1, rows), given, 1)
            found[:, k, row] = one.draw(rng, (count, 1))[:, 0]
    return found
