"""A change point: as it moves, each row switches once, so running sums give every case."""

from typing import Any, NamedTuple

import numpy as np

from posteriori.errors import listed
from posteriori.graph import (
    Node,
    evaluate,
    evaluate_draws,
    substitute,
    symbol,
    symbols_in,
    topological,
)
from posteriori.graph.special import logsumexp
from posteriori.graph.traverse import dependents
from posteriori.reductions.discrete.reach import SEVERAL, owners
from posteriori.reductions.discrete.terms import (
    Split,
    chosen,
    collected,
    drawn_in_blocks,
    ownerless,
    possible_values,
    with_prior,
)
from posteriori.reductions.reduction import Reduction, Values


class Switching(NamedTuple):
    """The terms that switch at each of the `values`: as they are before, backwards, and after."""

    values: np.ndarray
    waiting: Node
    switched: Node
    steady: list[Node]

    def sums(self) -> Any:
        """For each value, Σ rows that have not switched by then + Σ rows that have."""
        both: list[Any] = [self.waiting, self.switched]
        waiting, switched = both if symbols_in(both) else evaluate(both, {})
        return np.cumsum(waiting)[::-1] + np.cumsum(switched)


def switching(parts: Split) -> Switching | None:
    """The terms of a lone discrete unknown, if it is a change point."""
    unknown, *others = parts.unknowns
    point, values = unknown.symbol, possible_values(unknown)
    if others or point.shape or values is None:
        return None
    if (switches := _switches(parts, values)) is None:
        return None
    first = {test: evaluate([test], {point: values[0]})[0] for test in switches}
    last = {test: evaluate([test], {point: values[-1]})[0] for test in switches}
    # Stand-ins, since a distribution's formula may rewrite the comparisons themselves.
    stand_ins = {test: symbol("test", test.shape) for test in switches}
    places = owners(parts.nodes(stand_ins), {stand_ins[x]: at for x, at in switches.items()})
    if any(np.any(each == SEVERAL) for each in places):
        return None
    early, late, count = parts.nodes(first), parts.nodes(last), len(values)
    # Two sums, and no difference of them, since a row may be impossible on one side.
    waiting = collected(early, places, count + 1)[:0:-1]
    switched = collected(late, places, count + 1)[:-1]
    return Switching(values, waiting, switched, ownerless(early, places))


def sum_out_change_point(parts: Split) -> Reduction | None:
    """The score of each value is its log prior plus running sums."""
    if (found := switching(parts)) is None:
        return None
    (unknown,), (values, waiting, switched, steady) = parts.unknowns, found
    point, count, prior = unknown.symbol, len(values), unknown.prior.log_density(values)
    scores = with_prior(prior, found.sums())

    def restore(given: Values, draws: int, rng: np.random.Generator, workers: Any) -> Values:
        if not symbols_in([scores]):
            (chances,) = evaluate([np.exp(scores - logsumexp(scores))], {})
            return {point: rng.choice(values, draws, p=chances / chances.sum())}

        def draw(prior: np.ndarray, waiting: np.ndarray, switched: np.ndarray) -> np.ndarray:
            rows = waiting.cumsum(1)[:, ::-1] + switched.cumsum(1)
            return values[chosen(np.where(prior > -np.inf, prior + rows, -np.inf).T, rng)]

        return {point: drawn_in_blocks([prior, waiting, switched], given, (draws,), draw)}

    step = (
        f"Summed over the {count} places of the change point {listed([unknown.name])} by running "
        "sums, and drew it back."
    )
    return parts.summed([logsumexp(scores), *steady], step, restore)


def _switches(parts: Split, values: np.ndarray) -> dict[Node, np.ndarray] | None:
    """For each comparison of the point with data, the first value at which each element flips.

    None if the point enters the terms in any other way.
    """
    point = parts.unknowns[0].symbol
    inputs = [each for term in parts.terms for each in term.inputs if type(each) is Node]
    order = topological(inputs)
    moving = dependents(order, [point])
    unsure = dependents(order, [x for x in order if x.op == "symbol" and x is not point])
    tests = [x for x in order if x.op in ("less", "less_equal") and x in moving and x not in unsure]
    found = {x: flips for x in tests if (flips := _flips(x, point, values, moving)) is not None}
    left = substitute(inputs, {test: symbol("test", test.shape) for test in found})
    return None if point in set(topological(left)) else found


def _flips(test: Node, point: Node, values: np.ndarray, moving: set[Node]) -> np.ndarray | None:
    """Bisect on the comparison itself, so that ties fall as they do in the model."""
    inner = test
    while inner is test or inner.size > 1:
        varying = [arg for arg in inner.args if arg in moving]
        steady = inner is test or inner.op in ("add", "subtract", "negative", "multiply")
        if len(varying) > 1 or not (steady or (inner.op == "divide" and inner.args[0] in moving)):
            return None
        (inner,) = varying
    levels = evaluate_draws([inner], {point: values})[0].ravel()
    if not (np.all(np.diff(levels) >= 0) or np.all(np.diff(levels) <= 0)):
        return None
    level = symbol("level", test.shape)
    (each,) = substitute([test], {inner: level})

    def outcome(positions: np.ndarray) -> np.ndarray:
        return evaluate([each], {level: levels[positions]})[0]

    low, high = np.zeros(test.shape, int), np.full(test.shape, len(values))
    first = outcome(low)
    for _ in range(len(values).bit_length()):
        middle = (low + high) // 2
        same = outcome(middle) == first
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return high
