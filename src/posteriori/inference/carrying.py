"""Carrying fitted draws over to the unknowns of a model of other rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from posteriori.data import encode
from posteriori.distributions import Distribution
from posteriori.errors import ModelError
from posteriori.graph import Node, evaluate_draws, symbols_in
from posteriori.inference.solution import Draws
from posteriori.model import Model
from posteriori.model.model import rows_of


def given_draws(
    distribution: Distribution, values: Mapping[Node, np.ndarray], batch_axes: int
) -> Distribution:
    """The distribution on plain arrays, with a leading axis of draws before its batch axes."""
    leaves = distribution.leaves()
    found = iter(evaluate_draws([leaf for leaf in leaves if type(leaf) is Node], values))

    def plain(leaf: Any, event_axes: int) -> Any:
        if type(leaf) is not Node:
            return leaf
        draws = next(found)
        padding = (1,) * (batch_axes + event_axes - leaf.ndim)
        return draws.reshape(len(draws), *padding, *leaf.shape)

    return distribution.map_rows(plain)


def carried_over(
    fitted: Model, new: Model, draws: Draws, needed: set[Node], rng: np.random.Generator
) -> dict[Node, np.ndarray]:
    """Draws of the new model's unknowns: the fitted ones, and for new groups from their prior."""
    if new is fitted:
        return {each.symbol: draws[each.name] for each in new.unknowns if each.symbol in needed}
    before = {each.name: each.symbol for each in fitted.unknowns}
    sources = {}
    needed = set(needed)
    for each in reversed(new.unknowns):
        old, symbol = before.get(each.name), each.symbol
        if symbol not in needed:
            continue
        if old is not None and old.labels and symbol.labels and old.labels[0] != symbol.labels[0]:
            sources[symbol] = encode(symbol.labels[0].levels, old.labels[0].levels)[1]
            needed |= symbols_in(each.prior.leaves())
        elif old is None or old.shape != symbol.shape:
            raise ModelError(
                f"{each.name!r} has another shape for the new rows than in the fit. Declare it "
                "with .per(column), so that its elements are matched by label."
            )
    values: dict[Node, np.ndarray] = {}
    for each in (each for each in new.unknowns if each.symbol in needed):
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
