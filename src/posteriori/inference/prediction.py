"""The posterior predictive: draws of the outcome for fitted or new rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.data import read_table
from posteriori.errors import ModelError, suggest
from posteriori.graph import Node, evaluate_draws, symbols_in
from posteriori.inference.algebra import Origin
from posteriori.inference.carrying import carried_over, given_draws
from posteriori.inference.marginal import Marginal
from posteriori.inference.settings import as_seed
from posteriori.model import Model, Observation

if TYPE_CHECKING:
    from posteriori.inference.posterior import Posterior

_BLOCK_NUMBERS = 1 << 18
MOST_NUMBERS = 1_000_000_000


def predict(
    post: Posterior,
    new: Any = None,
    *,
    noise: bool = True,
    var: str | None = None,
    seed: Any = None,
) -> Marginal:
    """The posterior predictive over the rows of `new`, by default the fitted rows.

    `noise=False` gives the expected value. `var` picks one of several observed variables, or
    a recorded expression. A label that the fit has not seen is a new group, drawn from the
    population. Without a `seed`, the fit's own makes the result repeatable.
    """
    model = post.model
    if new is None:
        post.require_rows("predict() without data")
    else:
        assert model.recipe is not None
        model = model.recipe.build_for_prediction(read_table(new))
    target = outcome(model, var)
    name = var or model.observations[0].name
    return marginal_of(post, name, model, target, noise, seed)


def marginal_of(
    post: Posterior,
    name: str,
    model: Model,
    target: Node | Observation,
    noise: bool = True,
    seed: Any = None,
) -> Marginal:
    """The marginal of an expression or an observed variable of `model`."""
    solution, closed = post.solution, post.solution.closed_form
    settings = post.settings if seed is None else replace(post.settings, seed=as_seed(seed))
    count = solution.shape[0] * solution.shape[1]
    if isinstance(target, Node):
        shape, axes, needed = target.shape, target.labels, symbols_in([target])
        known = closed.marginal(model, target) if closed else None
    else:
        shape, axes = target.values.shape, None
        needed = symbols_in(target.distribution.leaves())
        known = closed.predictive(model, target, noise) if closed else None

    @cache
    def make_draws() -> np.ndarray:
        require_room(count, int(np.prod(shape)))
        rng = settings.generator("predict")
        values = carried_over(post.model, model, solution.draws(), needed, rng)
        if isinstance(target, Node):
            found = np.broadcast_to(evaluate_draws([target], values)[0], (count, *shape))
        else:
            found = simulate(target, values, count, rng if noise else None)
        return found.reshape(solution.shape + shape)

    if model is not post.model and known is None:
        make_draws()  # so that a refusal comes from `predict`, and not from a later figure
    origin = Origin(target, model, closed) if closed and isinstance(target, Node) else None
    return Marginal(name, shape, make_draws, axes, known, origin=origin)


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
