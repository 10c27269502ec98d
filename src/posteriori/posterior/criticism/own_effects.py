"""The likelihood of a row with the effects that rest on it alone integrated out.

Leaving such a row out returns its effect to the prior, which reweighted draws cannot reach.
Vehtari, Mononen, Tolvanen, Sivula and Winther (2016), JMLR 17(103).
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.distributions import Interval
from posteriori.distributions.correlated.rows import Correlated
from posteriori.distributions.markov import MarkovChain
from posteriori.graph import Node, Operand, as_node, evaluate_draws, substitute, symbol, symbols_in
from posteriori.graph.loops import frontier
from posteriori.graph.slicing import elements
from posteriori.graph.structure import positions_of, scatter
from posteriori.model import Model, Observation, Unknown
from posteriori.model.model import given_draws
from posteriori.posterior.criticism.quadrature import log_integral
from posteriori.reductions.discrete.labels import scores_by_value
from posteriori.reductions.discrete.reach import SEVERAL, owners
from posteriori.reductions.discrete.terms import possible_values, split
from posteriori.reductions.reduction import Values

# Rows of the largest group whose effect is integrated out. One row barely moves a larger group's.
_LARGEST_GROUP = 30
# A hidden state is summed out with this many on either side, beyond which little is remembered.
_MARGIN = 20


class OwnEffects:
    """`covers` flags the points that have effects of their own: any labels, and one number."""

    def __init__(
        self, model: Model, observation: Observation, term: Node, weights: np.ndarray
    ) -> None:
        self.model, self.term, self.weights = model, term, weights
        self._scores: dict[Unknown, list[Node]] = {}
        # For each effect, the element that each point uses, or -1
        self._used: dict[Unknown, IntArray] = {}
        # The terms of correlated rows do not add up to their group's density.
        is_correlated = isinstance(observation.distribution, Correlated)
        for effect in () if is_correlated else filter(_can_be_own, model.unknowns):
            if (used := _elements_used(model, observation, term, effect)) is not None:
                self._used[effect] = used
        self.places, self.covers = _chosen_effects(self._used, weights)

    def log_likelihood(self, points: np.ndarray, values: Values, seen: bool) -> np.ndarray:
        """log ∫ p(y | effect, rest) p(effect | rest), shaped (draw, point).

        `seen` says that the draws come from all the rows, and not from a fit without these.
        """
        places = {effect: of_all[points] for effect, of_all in self.places.items()}
        free, prior, term = self._freed(places)
        joint = prior + elements(term, points)
        density = _prepared(as_node(joint), list(free.values()), values)

        labels = [effect for effect in free if effect.prior.support.discrete]
        number = next((effect for effect in free if effect not in labels), None)
        total = np.array(-np.inf)
        for case in product(*(self._cases(effect, points, values, seen) for effect in labels)):
            given = [np.full((1, len(points)), value) for value, _ in case]
            if number is None:
                found = density(*given)
            else:
                start = _drawn(number, values)[:, places[number]]
                start = number.prior.support.unconstrain(start)
                found = log_integral(partial(density, *given), start)
            total = np.logaddexp(total, found + sum(log_chance for _, log_chance in case))
        return total

    def given_its_group(self, point: int, values: Values) -> Iterator[np.ndarray]:
        """log p(y | other rows, rest), shaped (draw, 1), for each effect that few rows share.

        That is ∫ p(the group's rows, effect | rest) over the same integral without this row.
        """
        groups = {
            effect: np.flatnonzero((at == at[point]) & (self.weights > 0))
            for effect, at in self._used.items()
            if at[point] >= 0 and not effect.prior.support.discrete
        }
        for effect, rows in sorted(groups.items(), key=lambda pair: len(pair[1])):
            if len(rows) > _LARGEST_GROUP:
                return
            at = self._used[effect][[point]]
            free, prior, term = self._freed({effect: at})
            start = effect.prior.support.unconstrain(_drawn(effect, values)[:, at])
            integrals = []
            with_row = self.weights[rows]
            for weights in (with_row, with_row - (rows == point)):
                kept = weights > 0
                joint = prior
                if kept.any():
                    joint = prior + (elements(term, rows[kept]) * weights[kept]).sum()
                density = _prepared(as_node(joint), [free[effect]], values)
                integrals.append(log_integral(density, start))
            yield integrals[0] - integrals[1]

    def _freed(
        self, places: dict[Unknown, np.ndarray]
    ) -> tuple[dict[Unknown, Node], Operand, Node]:
        """Free coordinates for those elements, their log prior, and the likelihoods in them."""
        free = {effect: symbol("own", at.shape) for effect, at in places.items()}
        placed: dict[Node, Node] = {}
        total: Operand = 0.0
        for effect, u in free.items():
            support, at = effect.prior.support, places[effect]
            value, jacobian = (u, 0.0) if support.discrete else support.transform(u)
            placed[effect.symbol] = scatter([(as_node(value), at)], effect.symbol.shape)
            if isinstance(effect.prior, Correlated):
                given_others = effect.prior.given_others(effect.symbol)
                own = given_others.map(partial(_elements_of, at))
                total = total + own.log_density(value)
            elif not isinstance(effect.prior, MarkovChain):
                prior = as_node(effect.prior.log_density(effect.symbol))
                total = total + jacobian + elements(substitute([prior], placed)[0], at)
        return free, total, substitute([self.term], placed)[0]

    def _cases(
        self, effect: Unknown, points: np.ndarray, values: Values, seen: bool
    ) -> list[tuple[float, float | np.ndarray]]:
        """Each value of a label, with whatever of its log chance the density leaves out."""
        if not isinstance(effect.prior, MarkovChain):
            possible = possible_values(effect)
            assert possible is not None
            return [(value, 0.0) for value in possible]
        at = self.places[effect][points]
        path, states = _drawn(effect, values), effect.prior.states
        near = np.add.outer(at, np.arange(-_MARGIN, _MARGIN + 1) if seen else 0)
        steps = np.unique(np.clip(near, 0, effect.symbol.size - 1))
        scores = np.zeros((len(path), len(steps), states))
        if seen:
            if effect not in self._scores:
                scored = scores_by_value(split(self.model, [effect]), np.arange(states))
                assert scored is not None
                self._scores[effect] = scored[0]
            nodes = [elements(node, steps) for node in self._scores[effect]]
            scores = np.stack(evaluate_draws(nodes, values), -1)
        chain = given_draws(effect.prior, values, 0)
        assert isinstance(chain, MarkovChain)
        chances = chain.given_others(path, steps, scores)[:, steps.searchsorted(at)]
        with np.errstate(divide="ignore"):
            return list(enumerate(np.log(np.moveaxis(chances, -1, 0))))


def _chosen_effects(
    used: dict[Unknown, IntArray], weights: FloatArray
) -> tuple[dict[Unknown, IntArray], BoolArray]:
    """The effects to integrate out with each point's element of them, and the points they cover."""
    own = {effect: _unshared(places) for effect, places in used.items()}
    own = {effect: places for effect, places in own.items() if places.max() >= 0}
    if not own:
        return {}, np.zeros(len(weights), bool)

    def rank(effect: Unknown) -> tuple[bool, int]:
        """Labels first: where a row settles its label, plain weights fail without any sign."""
        return not effect.prior.support.discrete, -int(np.count_nonzero(own[effect] >= 0))

    ranked = sorted(own, key=rank)
    covers = (own[ranked[0]] >= 0) & (weights == 1)
    chosen = {}
    for effect in ranked:
        if np.all(own[effect][covers] >= 0):
            chosen[effect] = own[effect]
            if not effect.prior.support.discrete:
                break  # the quadrature is over one number
    return chosen, covers


def _unshared(places: IntArray) -> IntArray:
    """Each point's element, or -1 if another point uses it too."""
    users = np.bincount(places + 1)[places + 1]
    return np.where(users == 1, places, -1)


def _elements_of(positions: IntArray, parameter: Operand) -> Node:
    return elements(as_node(parameter), positions)


def _drawn(unknown: Unknown, values: Values) -> np.ndarray:
    return values[unknown.symbol].reshape(-1, unknown.symbol.size)


def _can_be_own(unknown: Unknown) -> bool:
    prior, support = unknown.prior, unknown.prior.support
    if isinstance(prior, MarkovChain):
        return not prior.batch_shape
    if prior.event_shape or not (unknown.symbol.shape and prior.proper and prior.normalised):
        return False
    if support.discrete:
        return possible_values(unknown) is not None
    return isinstance(support, Interval) and type(support.low) is type(support.high) is float


def _elements_used(
    model: Model, observation: Observation, term: Node, unknown: Unknown
) -> np.ndarray | None:
    """For each point, the element of the unknown that it uses, or -1; None if more uses them."""
    distributions = [other.prior for other in model.unknowns]
    distributions += [
        other.distribution for other in model.observations if other is not observation
    ]
    elsewhere = [leaf for distribution in distributions for leaf in distribution.leaves()]
    if unknown.symbol in symbols_in([*elsewhere, *model.factors]):
        return None
    at = owners([term], {unknown.symbol: positions_of(unknown.symbol.shape)})[0].ravel()
    return None if np.any(at == SEVERAL) else at


def _prepared(node: Node, free: list[Node], values: Values) -> Callable[..., np.ndarray]:
    """The node as a function of the free symbols, with all else worked out once."""
    outer = [part for part in frontier([node], free) if part.op != "constant"]
    inner = [symbol("fixed", part.shape) for part in outer]
    found = evaluate_draws(outer, {part: values[part] for part in symbols_in(outer)})
    fixed = dict(zip(inner, found, strict=True))
    body = substitute([node], dict(zip(outer, inner, strict=True)))

    def function(*given: np.ndarray) -> np.ndarray:
        draws = max(map(len, [*given, *found]))
        spread = (np.broadcast_to(x, (draws, *x.shape[1:])) for x in given)
        return evaluate_draws(body, fixed | dict(zip(free, spread, strict=True)))[0]

    return function
