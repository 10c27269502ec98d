"""What is predicted, and its draws in blocks, given draws of the unknowns."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import Distribution
from posteriori.distributions.correlated.rows import Correlated
from posteriori.distributions.expected import expected_value
from posteriori.errors import ModelError, suggest
from posteriori.graph import Node, Shape, Tensor, as_node
from posteriori.model import Model, Observation
from posteriori.model.model import given_draws
from posteriori.posterior.prediction.element_rules import broadcast_from
from posteriori.posterior.prediction.elements import Elements
from posteriori.posterior.prediction.noise import Noise

# What is predicted: an observed variable, or a recorded expression.
Target: TypeAlias = Node | Observation
# The draws of the elements from a start to a stop, shaped (element, draw).
Blocks: TypeAlias = Callable[[int, int], FloatArray]

# Numbers in a block of draws, so that its few arrays stay in the processor's cache.
STREAMED_NUMBERS = 1 << 18


def outcome(model: Model, name: str | None) -> Target:
    """The observation or the recorded expression that `var=` names."""
    choices: dict[str, Target] = dict(model.recorded)
    choices |= {observation.name: _row_by_row(observation) for observation in model.observations}
    if name is None and len(model.observations) == 1:
        return choices[model.observations[0].name]
    if name is None:
        count = len(model.observations)
        raise ModelError(
            f"The model has {count} observed variables. Name one of {list(choices)} as var=."
        )
    if name not in choices:
        raise ModelError(f"The model has no variable {name!r}. {suggest(name, choices)}")
    return choices[name]


def _row_by_row(observation: Observation) -> Observation:
    """The observation with the distribution of each row by itself, if its rows are correlated."""
    if not isinstance(observation.distribution, Correlated):
        return observation
    return replace(observation, distribution=observation.distribution.distribution)


def shape_of(target: Target) -> Shape:
    """The shape of one draw."""
    return target.shape if isinstance(target, Node) else target.values.shape


def leaves_of(target: Target) -> list[Tensor]:
    """The expression, or the parameters of an observed variable."""
    return [target] if isinstance(target, Node) else target.distribution.leaves()


def expected_blocks(target: Target, values: Mapping[Node, FloatArray], count: int) -> Blocks:
    """Blocks of an expression or an expected outcome, as a `Stream` takes them."""
    if not isinstance(target, Node):
        return ObservedBlocks(target, values, count, None)
    elements = Elements([target], values, count)

    def block(start: int, stop: int) -> FloatArray:
        return np.broadcast_to(elements([np.arange(start, stop)])[0], (stop - start, count))

    return block


class ObservedBlocks:
    """Blocks of draws of an observed variable, or without noise of its expected value.

    `noise_at` gives the generator of the block that starts at an element.
    """

    def __init__(
        self,
        target: Observation,
        values: Mapping[Node, FloatArray],
        count: int,
        noise_at: Callable[[int], np.random.Generator] | None,
    ) -> None:
        target = _row_by_row(target)
        self.target, self.count, self.noise_at = target, count, noise_at
        self.leaves: list[tuple[Node, int]] = []
        target.distribution.map_rows(lambda leaf, axes: self.leaves.append((as_node(leaf), axes)))
        self.elements = Elements([leaf for leaf, _ in self.leaves], values, count)
        self.event_shape = target.distribution.event_shape
        self.event_size = math.prod(self.event_shape)

    def __call__(self, start: int, stop: int) -> FloatArray:
        return self.outcomes(self.given_draws(start, stop), start, stop)

    def given_draws(self, start: int, stop: int) -> Distribution:
        """The distribution of a block's rows in each draw, as a batch shaped (row, draw)."""
        rows = np.arange(start // self.event_size, stop // self.event_size)
        places = [self._positions(leaf, event_axes, rows) for leaf, event_axes in self.leaves]
        parameters = self.elements(places)
        # Popped, because `map` holds its function until the next garbage collection.
        return self.target.distribution.map(lambda _: np.moveaxis(parameters.pop(0), -1, 1))

    def outcomes(self, given: Distribution, start: int, stop: int) -> FloatArray:
        """The block, from its distribution."""
        shape = ((stop - start) // self.event_size, self.count)
        if self.noise_at is None:
            outcomes = expected_value(given)
        else:
            outcomes = given.draw(Noise(self.noise_at(start).bit_generator), shape)
        by_row = np.broadcast_to(np.asarray(outcomes, dtype=float), shape + self.event_shape)
        return np.moveaxis(by_row, 1, -1).reshape(stop - start, self.count)

    def _positions(self, leaf: Node, event_axes: int, rows: IntArray) -> IntArray:
        """Where the values for these rows stand in a parameter."""
        batch, event = leaf.shape[: leaf.ndim - event_axes], leaf.shape[leaf.ndim - event_axes :]
        starts = broadcast_from(batch, self.target.batch_shape, rows) * math.prod(event)
        return np.add.outer(starts, np.arange(math.prod(event)).reshape(event))


def simulate(
    observation: Observation,
    values: Mapping[Node, FloatArray],
    count: int,
    rng: np.random.Generator | None,
) -> FloatArray:
    """A draw of the observed variable per draw of the unknowns; without `rng`, its expectation."""
    batch = observation.batch_shape
    result = np.empty((count, *observation.values.shape))
    draws_at_once = max(1, STREAMED_NUMBERS // max(observation.values.size, 1))
    for start in range(0, count, draws_at_once):
        chosen = slice(start, start + draws_at_once)
        given = {symbol: draws[chosen] for symbol, draws in values.items()}
        distribution = given_draws(observation.distribution, given, len(batch))
        shape = (len(result[chosen]), *batch)
        if rng is None:
            result[chosen] = expected_value(distribution)
        else:
            result[chosen] = distribution.draw(rng, shape)
    return result
