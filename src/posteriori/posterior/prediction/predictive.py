"""The posterior predictive: draws of the outcome for fitted or new rows."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from posteriori.data import encode, read_table
from posteriori.errors import ModelError, suggest
from posteriori.graph import Node, as_node, evaluate_draws, symbols_in, topological
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.inference.settings import Settings, as_seed
from posteriori.model import Labels, Model, Observation, Unknown
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.quantity import Origin
from posteriori.posterior.marginals.streaming import Stream, require_room
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.carrying import carried_over, given_draws
from posteriori.posterior.prediction.elements import Elements, broadcast_from
from posteriori.posterior.prediction.identity import fit_of
from posteriori.posterior.prediction.noise import Noise

_BLOCK_NUMBERS = 1 << 18
# A streamed block has this many, so that its few arrays stay in the processor's cache.
STREAMED_NUMBERS = 1 << 18


def predict(
    post: Fit,
    new: Any = None,
    *,
    noise: bool = True,
    var: str | None = None,
    groups: str | Mapping[str, str] = "known",
    seed: Any = None,
) -> Marginal:
    """The posterior predictive over the rows of `new`, by default the fitted rows.

    `noise=False` gives the expected value. `var` picks one of several observed variables, or
    a recorded expression. A label that the fit has not seen is a new group, drawn from the
    population. `groups` may also be "new" (every label is unseen), "typical" (effects are zero) or
    "average" (the expected value, averaged over the population), or map groupings to those words.
    Without a `seed`, the fit's own makes the result repeatable.
    """
    if post.model.recipe is None:
        post.require_rows("predict()")
    model, kinds = post.model, populations.read_kinds(post.model, groups)
    if new is None:
        post.require_rows("predict() without data")
    else:
        model = populations.model_of_rows(model, post.table, read_table(new), kinds)
    target = populations.settled(outcome(model, var), model, kinds)
    name = var or model.observations[0].name
    settings = post.settings if seed is None else replace(post.settings, seed=as_seed(seed))
    redrawn = populations.of_kind(model, kinds, "new")
    closed = None if redrawn else post.solution.closed_form
    shape, axes, leaves = shape_of(target), _axes(post.model, target), leaves_of(target)
    if isinstance(target, Node):
        known = closed.marginal(model, target) if closed else None
    else:
        known = closed.predictive(model, target, noise) if closed else None
    grid, size = post.solution.shape, math.prod(shape)
    event = 1 if isinstance(target, Node) else math.prod(target.distribution.event_shape)

    @cache
    def blocks() -> Callable[[int, int], np.ndarray]:
        values = draws_for(post, model, leaves, settings, redrawn)
        if isinstance(target, Node) or not noise:
            return expected_blocks(target, values, math.prod(grid))
        # Two predictions must not share their noise, so its seed follows from what is predicted.
        key = _checksum([name, *(each.symbol.labels for each in model.unknowns)], leaves)
        noise_at = partial(settings.generator, "predict", key)
        return observed_blocks(target, values, math.prod(grid), noise_at)

    if known is None:
        blocks()  # so that a refusal comes from `predict`, and not from a later figure
    step = event * max(1, STREAMED_NUMBERS // (event * math.prod(grid)))
    stream = Stream(lambda *ends: blocks()(*ends), size, step, grid, settings.threads)
    origin = Origin(target, model, closed) if closed and isinstance(target, Node) else None

    def make_draws() -> np.ndarray:
        blocks()
        return stream.draws().reshape(grid + shape)

    return Marginal(
        name, shape, make_draws, axes, known, origin=origin, stream=stream, fits=fit_of(post)
    )


def marginal_of(post: Fit, name: str, model: Model, target: Node) -> Marginal:
    """The marginal of an expression in the unknowns of `model`."""
    grid, closed = post.solution.shape, post.solution.closed_form
    post = replace(post)  # the original keeps its marginals, and a cycle would keep its draws

    def make_draws() -> np.ndarray:
        require_room(math.prod(grid), target.size)
        (found,) = evaluate_draws([target], draws_for(post, model, [target], post.settings))
        return np.broadcast_to(found, (math.prod(grid), *target.shape)).reshape(grid + target.shape)

    known = closed.marginal(model, target) if closed else None
    origin = Origin(target, model, closed) if closed else None
    return Marginal(
        name,
        target.shape,
        make_draws,
        target.labels,
        known,
        origin=origin,
        fits=fit_of(post),
        threads=post.settings.threads,
    )


def draws_for(
    post: Fit,
    model: Model,
    leaves: Sequence[Any],
    settings: Settings,
    redrawn: Sequence[Unknown] = (),
) -> dict[Node, np.ndarray]:
    """Draws of the unknowns that the leaves need. Those in `redrawn` come from their population.

    The same new labels get the same effects, whatever is asked about them.
    """
    if model is post.model and not redrawn:
        draws, needed = post.solution.draws(), symbols_in(leaves)
        return {each.symbol: draws[each.name] for each in model.unknowns if each.symbol in needed}
    unseen = {} if model is post.model else _unseen(post.model, model)
    unseen |= {each: each.symbol.labels for each in redrawn}
    priors = [leaf for each in redrawn for leaf in each.prior.leaves()]
    needed = symbols_in([*leaves, *priors]) | {each.symbol for each in unseen}
    rng = settings.generator("predict", _checksum(unseen.values(), []))
    values = carried_over(post.model, model, post.solution.draws(), needed, rng)
    for each in redrawn:
        batch = each.symbol.shape[: each.symbol.ndim - len(each.prior.event_shape)]
        prior = given_draws(each.prior, values, len(batch))
        values[each.symbol] = prior.draw(rng, (math.prod(post.solution.shape), *batch))
    return values


def _unseen(fitted: Model, model: Model) -> dict[Unknown, Any]:
    """The labels that the fit lacks, for each unknown that has some."""
    before = {each.name: each.symbol.labels for each in fitted.unknowns}
    found = {}
    for each in model.unknowns:
        own, old = each.symbol.labels, before.get(each.name)
        if own and old and own[0] is not None and own[0] != old[0]:
            levels = own[0].levels
            if len(fresh := levels[encode(levels, old[0].levels)[1] < 0]):
                found[each] = (fresh,)
    return found


def _checksum(names: Iterable[Any], leaves: Sequence[Any]) -> int:
    """A number that follows from names or axes of labels, and from the data in some graphs."""
    words = [
        x if isinstance(x, str) else [list(map(str, a)) for a in x or () if a is not None]
        for x in names
    ]
    total = zlib.crc32(repr(words).encode())
    for node in topological(map(as_node, leaves)):
        if isinstance(node.value, np.ndarray):
            total = zlib.crc32(np.ascontiguousarray(node.value, dtype=float).ravel().data, total)
    return total


def shape_of(target: Node | Observation) -> tuple[int, ...]:
    """The shape of one draw."""
    return target.shape if isinstance(target, Node) else target.values.shape


def leaves_of(target: Node | Observation) -> list[Any]:
    """The expression, or the parameters of an observed variable."""
    return [target] if isinstance(target, Node) else target.distribution.leaves()


def classes_of(model: Model) -> list[Any]:
    """The categories of a formula's outcome, if it has any."""
    formula = formula_of(model)
    return [] if formula is None else formula.classes


class _Classes(Labels):
    """The names of a prediction's columns, which may also be picked by position."""

    def positions(self, key: Any) -> Any:
        return key if np.asarray(key).dtype.kind in "iu" else super().positions(key)


def _axes(fitted: Model, target: Node | Observation) -> tuple[Any, ...] | None:
    own = target.labels if isinstance(target, Node) else None
    if own or not (classes := classes_of(fitted)) or shape_of(target)[1:] != (len(classes),):
        return own
    names = [each if isinstance(each, str) else f"class {each}" for each in classes]
    return None, _Classes(fitted.observations[0].name, np.array(names, object))


def expected_blocks(
    target: Node | Observation, values: Any, count: int
) -> Callable[[int, int], np.ndarray]:
    """Blocks of an expression or an expected outcome, as a `Stream` takes them."""
    if not isinstance(target, Node):
        return observed_blocks(target, values, count, None)
    elements = Elements([target], values, count)

    def block(start: int, stop: int) -> np.ndarray:
        return np.broadcast_to(elements([np.arange(start, stop)])[0], (stop - start, count))

    return block


def observed_blocks(
    target: Observation,
    values: Any,
    count: int,
    noise_at: Callable[[int], np.random.Generator] | None,
) -> Callable[[int, int], np.ndarray]:
    """Blocks of draws of an observed variable, or without noise of its expected value."""
    leaves: list[tuple[Node, int]] = []
    target.distribution.map_rows(lambda leaf, axes: leaves.append((as_node(leaf), axes)))
    elements = Elements([leaf for leaf, _ in leaves], values, count)
    batch, event = target.batch_shape, target.distribution.event_shape
    width = math.prod(event)

    def positions(leaf: Node, axes: int, rows: np.ndarray) -> np.ndarray:
        own, inner = leaf.shape[: leaf.ndim - axes], leaf.shape[leaf.ndim - axes :]
        starts = broadcast_from(own, batch, rows) * math.prod(inner)
        return np.add.outer(starts, np.arange(math.prod(inner)).reshape(inner))

    def block(start: int, stop: int) -> np.ndarray:
        rows = np.arange(start // width, stop // width)
        found = elements([positions(*each, rows) for each in leaves])
        # Popped, because `map` holds its function until the next garbage collection.
        given = target.distribution.map(lambda _: np.moveaxis(found.pop(0), -1, 1))
        shape = (len(rows), count)
        result = (
            given.mean
            if noise_at is None
            else given.draw(Noise(noise_at(start).bit_generator), shape)
        )
        result = np.broadcast_to(np.asarray(result, dtype=float), shape + event)
        return np.moveaxis(result, 1, -1).reshape(stop - start, count)

    return block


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
