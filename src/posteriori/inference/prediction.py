"""The posterior predictive: draws of the outcome for fitted or new rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from posteriori.data import encode
from posteriori.distributions import Distribution
from posteriori.errors import ModelError, suggest
from posteriori.graph import Node, evaluate_draws, symbols_in
from posteriori.inference.solution import Draws
from posteriori.model import Model, Observation
from posteriori.model.model import rows_of

_BLOCK_NUMBERS = 1 << 18
MOST_NUMBERS = 1_000_000_000


def outcome(model: Model, name: str | None) -> Observation | Node:
    """The observation or the recorded expression that `var=` names."""
    choices: dict[str, Any] = {**model.recorded, **{each.name: each for each in model.observations}}
    if name is None and len(model.observations) == 1:
        return model.observations[0]
    if name is None:
        count = len(model.observations)
        raise ModelError(
            f"The model has {count} observed variables. Name one of {list(choices)} as var=."
        )
    if name not in choices:
        raise ModelError(f"The model has no variable {name!r}. {suggest(name, choices)}")
    return choices[name]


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


def simulate(
    observation: Observation,
    values: Mapping[Node, np.ndarray],
    count: int,
    rng: np.random.Generator | None,
) -> np.ndarray:
    """A draw of the observed variable per draw of the unknowns; without `rng`, its expectation."""
    batch = observation.batch_shape
    result = np.empty((count, *observation.values.shape))
    block = max(1, _BLOCK_NUMBERS // max(observation.values.size, 1))
    for start in range(0, count, block):
        part = {symbol: draws[start : start + block] for symbol, draws in values.items()}
        given = given_draws(observation.distribution, part, len(batch))
        target = result[start : start + block]
        target[...] = given.mean if rng is None else given.draw(rng, (len(target), *batch))
    return result


def require_room(count: int, size: int) -> None:
    """Refuse, before allocating, draws that would not fit a usual machine."""
    if count * size > MOST_NUMBERS:
        raise ModelError(
            f"{count} draws of {size} values would pass the limit of {MOST_NUMBERS:,} numbers. "
            f"Predict at most {MOST_NUMBERS // count} values at a time."
        )
