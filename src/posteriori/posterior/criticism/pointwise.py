"""The log likelihood of each observed value under each draw, a block of values at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from posteriori.diagnostics.pareto import log_mean_exp
from posteriori.distributions.categories import Multinomial, pick
from posteriori.distributions.correlated.rows import Correlated
from posteriori.errors import ModelError, suggest
from posteriori.graph import (
    Operand,
    as_node,
    evaluate_draws,
    is_symbolic,
    symbols_in,
    topological,
)
from posteriori.graph.slicing import elements
from posteriori.inference.recipes import has_sampling_weights
from posteriori.model import Model, Observation
from posteriori.posterior.criticism.own_effects import OwnEffects
from posteriori.posterior.marginals.streaming import Stream
from posteriori.posterior.prediction.elements import Elements, needs_little_room
from posteriori.reductions.reduction import Values

# Points × draws in a block (2 MB), which stays in the processor's cache
_BLOCK_NUMBERS = 1 << 18
# A recurrence is run again for every block, so its blocks are larger (64 MB).
_BLOCK_OF_SERIES = 1 << 23
# A log predictive density with a larger Monte Carlo error rests on a handful of draws.
LARGEST_ERROR = 0.5


class Points:
    """The values of one observed variable, in flat order, each with its log density as `term`."""

    def __init__(self, model: Model, observation: Observation) -> None:
        self.model, self.observation = model, observation
        found = _log_density(observation)
        self.term = as_node(np.broadcast_to(found, observation.batch_shape))
        weights = observation.weights
        self.weights = np.ones(self.term.size) if weights is None else weights.ravel()
        self.are_sampled = has_sampling_weights(model)
        # What one observation weighs: a count of 1, or a sampled row's whole weight
        self.unit_weights = self.weights if self.are_sampled else np.minimum(self.weights, 1)

    @cached_property
    def own(self) -> OwnEffects:
        """The effects that rest on one value alone."""
        return OwnEffects(self.model, self.observation, self.term, self.weights)

    def blocks(self, points: np.ndarray, draws: int) -> Iterator[np.ndarray]:
        """The points in blocks of a bounded number of log likelihoods."""
        size = self._step(draws)
        return (points[first : first + size] for first in range(0, len(points), size))

    def _step(self, draws: int) -> int:
        is_series = any(node.op in ("scan", "cholesky") for node in topological([self.term]))
        return max(1, (_BLOCK_OF_SERIES if is_series else _BLOCK_NUMBERS) // draws)

    def stream(self, points: np.ndarray, values: Values, threads: int | None) -> Stream:
        """The points' log likelihoods, in blocks shaped (point, draw)."""
        draws, step = count_of(values), self._step(count_of(values))
        # The weights of correlated rows take room, but far too long to make again for each block.
        is_correlated = isinstance(self.observation.distribution, Correlated)
        if not is_correlated and not needs_little_room([self.term], draws):
            return Stream(
                lambda a, b: self.log_likelihood(points[a:b], values).T,
                len(points),
                step,
                (1, draws),
                1,
            )
        found = Elements([self.term], values, draws)
        step = max(1, _BLOCK_NUMBERS // draws)
        return Stream(lambda a, b: found([points[a:b]])[0], len(points), step, (1, draws), threads)

    def log_likelihood(self, points: np.ndarray, values: Values) -> np.ndarray:
        """Shaped (draw, point); one draw stands for all where no unknown is involved."""
        node = elements(self.term, points)
        return evaluate_draws([node], {symbol: values[symbol] for symbol in symbols_in([node])})[0]

    def log_predictive(self, points: np.ndarray, values: Values) -> np.ndarray:
        """`averaged` likelihoods of the points, under draws that have not seen them."""
        found, covered = np.empty((2, self.term.size)), self.own.covers[points]
        ways: list[tuple[Callable[[np.ndarray, Values], np.ndarray], np.ndarray]] = [
            (self.log_likelihood, ~covered),
            (partial(self.own.log_likelihood, seen=False), covered),
        ]
        for likelihood, chosen in ways:
            for block in self.blocks(points[chosen], count_of(values)):
                found[:, block] = averaged(likelihood(block, values))
        return found[:, points]

    def with_weights(self, weights: np.ndarray) -> Observation | None:
        """The observation with other weights; rows without any are taken out, as missing ones."""
        old, kept = self.observation, np.flatnonzero(weights)
        if not kept.size:
            return None
        if len(old.batch_shape) != 1:
            return replace(old, weights=weights.reshape(old.batch_shape))
        return replace(old, weights=None if np.all(weights[kept] == 1) else weights).take(kept)

    def model_without(self, point: int) -> Model:
        """The model in which one observation of the point is left out."""
        weights = self.weights.copy()
        weights[point] = weights[point] - self.unit_weights[point]
        return with_observations(self.model, {self.observation: self.with_weights(weights)})


def _log_density(observation: Observation) -> Operand:
    """A correlated row's is given all others. A single trial needs the chance of just one class."""
    distribution, values = observation.distribution, observation.values
    if isinstance(distribution, Correlated):
        return distribution.given_others(values).log_density(values)
    is_table = type(distribution) is Multinomial and distribution.p.shape == values.shape
    if is_table and not is_symbolic([distribution.n, values]) and (values.sum(-1) == 1).all():
        return pick(np.log(distribution.p), values.argmax(-1))
    return distribution.log_density(values)


def observed(model: Model, name: str | None, purpose: str) -> list[Observation]:
    """The observed variable that `var=` names, by default all."""
    choices = {observation.name: observation for observation in model.observations}
    if not choices:
        raise ModelError(
            f"{purpose} needs observed rows, and this model has none. State the data with "
            "m.observe, in place of m.factor or a bare log density."
        )
    if name is not None and name not in choices:
        raise ModelError(f"The model observes no {name!r}. {suggest(name, choices)}")
    return list(choices.values()) if name is None else [choices[name]]


def with_observations(model: Model, changes: dict[Observation, Observation | None]) -> Model:
    """The model with some observations changed, or dropped where None stands for them."""
    changed = (changes.get(observation, observation) for observation in model.observations)
    return replace(
        model, observations=tuple(observation for observation in changed if observation is not None)
    )


def count_of(values: Values) -> int:
    """The number of draws."""
    return max(map(len, values.values()))


def thinned(values: Values, most: int) -> Values:
    """At most so many draws, evenly spaced."""
    step = -(-count_of(values) // most)
    return {symbol: draws[::step] for symbol, draws in values.items()}


@np.errstate(invalid="ignore")
def averaged(log_values: np.ndarray) -> np.ndarray:
    """`log_mean_exp`, and its Monte Carlo error for independent draws, stacked."""
    mean = log_mean_exp(log_values)
    return np.stack([mean, np.exp(log_values - mean).std(0) / np.sqrt(len(log_values))])
