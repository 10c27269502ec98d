"""Unknowns that are all discrete: Bayes' rule on the table of their joint values."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from posteriori.distributions import Distribution, Mixture
from posteriori.errors import ModelError, listed
from posteriori.graph import Node, evaluate, evaluate_draws
from posteriori.graph.special import logsumexp
from posteriori.model import Model, Observation, Unknown
from posteriori.reductions.conjugacy.block import Block, require
from posteriori.reductions.conjugacy.derived import Listed
from posteriori.reductions.discrete.cases import joint_values
from posteriori.reductions.discrete.change_points import as_change_point
from posteriori.reductions.discrete.terms import split

_MOST_CASES, _MOST_MIXED, _MOST_NUMBERS = 1 << 17, 100, 20_000_000


class Cases(Block):
    """`scores` are the log of prior times likelihood, for each row of the table of `values`."""

    title = "every case enumerated"
    lacks = None

    def __init__(self, unknowns: Sequence[Unknown], earlier: Any = None) -> None:
        super().__init__(unknowns)
        values = joint_values(unknowns, _MOST_CASES)
        require(values is not None)
        self.values: Any = values
        self.prior = np.sum(self._each([each.log_prior() for each in unknowns]), axis=0)
        self.scores: np.ndarray = self.prior
        if earlier is not None:
            require(np.array_equal(self.prior, earlier.prior))
            self.scores = earlier.scores

    def _state_arrays(self) -> Mapping[str, np.ndarray]:
        return {"scores": self.scores}

    def _with_state_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        return self.changed(scores=arrays["scores"])

    def _each(self, expressions: Sequence[Any]) -> list[Any]:
        return evaluate_draws(expressions, self.values)

    def observe(self, observed: Observation) -> Self:
        return self._with(observed.log_likelihood(), Model(self.unknowns, (observed,)))

    def with_factor(self, term: Node) -> Self:
        return self._with(term, Model(self.unknowns, (), (term,)))

    def _scores(self, term: Node, model: Model) -> np.ndarray:
        """The model's one term in each case; for a change point, by running sums."""
        if len(self.scores) > _MOST_MIXED and len(self.unknowns) == 1:
            found, (values,) = as_change_point(split(model, self.unknowns)), self.values.values()
            if found is not None and np.array_equal(found.values, values):
                sums, *steady = evaluate([found.log_likelihoods(), *found.steady], {})
                return sums + sum(each.sum() for each in steady)
        return self._each([term])[0]

    def _with(self, term: Node, model: Model) -> Self:
        with np.errstate(invalid="ignore"):
            scores = self.scores + self._scores(term, model)
        scores = np.where(self.scores > -np.inf, scores, -np.inf)
        names = listed(each.name for each in self.unknowns)
        if not scores.max() < np.inf:
            case = (~(scores < np.inf)).argmax()
            where = ", ".join(f"{k.value} = {x[case].tolist()}" for k, x in self.values.items())
            raise ModelError(
                f"The log density is {scores[case]} at {where}. Check that scales and rates are "
                "positive there, and that probabilities lie between 0 and 1."
            )
        if scores.max() == -np.inf:
            raise ModelError(
                f"The data are impossible under every value of {names}. Check the data, or let "
                "the prior allow a value that can produce them."
            )
        return self.changed(scores=scores)

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self.scores))

    @property
    def _probabilities(self) -> np.ndarray:
        weights = np.exp(self.scores - self.scores.max())
        return weights / weights.sum()

    def draw(self, rng: np.random.Generator, count: int) -> dict[Node, np.ndarray]:
        chosen = rng.choice(len(self.scores), count, p=self._probabilities)
        return {node: x[chosen] for node, x in self.values.items()}

    def mode(self) -> dict[Node, np.ndarray]:
        return {node: x[self.scores.argmax()] for node, x in self.values.items()}

    def _listed(self, values: np.ndarray, p: np.ndarray) -> Distribution:
        require(np.isfinite(values))
        return Listed(np.moveaxis(values, 0, -1), p)

    def marginal(self, expression: Node) -> Distribution:
        p = self._probabilities
        require(len(p) * expression.size <= _MOST_NUMBERS)
        return self._listed(self._each([expression])[0][p > 0], p[p > 0])

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        given, p, shape = observed.distribution, self._probabilities, observed.values.shape
        require(len(p) <= _MOST_MIXED and len(p) * observed.values.size <= _MOST_NUMBERS)
        require(not given.event_shape)
        leaves = self._each(given.leaves())

        def in_case(case: int) -> Distribution:
            own = (each[case] for each in leaves)
            return given.map(lambda _: next(own))

        parts = [in_case(case) for case in np.flatnonzero(p).tolist()]
        if not noise:
            return self._listed(np.array([np.broadcast_to(x.mean, shape) for x in parts]), p[p > 0])
        return Mixture(p[p > 0], parts) if len(parts) > 1 else parts[0]
