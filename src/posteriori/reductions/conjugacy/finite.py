"""Unknowns that are all discrete: Bayes' rule on the table of their joint values."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution, Mixture
from posteriori.errors import ModelError, listed
from posteriori.graph import Node, Operand, as_node, evaluate, evaluate_draws
from posteriori.graph.special import logsumexp
from posteriori.model import Model, Observation, Unknown
from posteriori.reductions.conjugacy.block import ConjugateBlock, Mismatch, require
from posteriori.reductions.conjugacy.derived import Listed
from posteriori.reductions.discrete.cases import joint_values
from posteriori.reductions.discrete.change_points import as_change_point
from posteriori.reductions.discrete.terms import split
from posteriori.reductions.reduction import Values

_MOST_CASES = 1 << 17  # joint values of the unknowns, which are all listed
_MOST_COMPONENTS = 100  # of a predictive mixture, which has one for each case
_MOST_NUMBERS = 20_000_000  # cases times elements of a marginal; they take 160 MB
_FEW_PLACES = 100  # a change point with no more is listed faster than it is recognised


class Cases(ConjugateBlock):
    """`log_joints` are the log of prior times likelihood, for each row of the table of `values`."""

    title = "every case enumerated"

    def __init__(self, unknowns: Sequence[Unknown], earlier: Self | None = None) -> None:
        super().__init__(unknowns)
        if (values := joint_values(unknowns, _MOST_CASES)) is None:
            raise Mismatch
        self.values = values
        log_priors = self._in_each_case([unknown.log_prior() for unknown in unknowns])
        self.log_prior: FloatArray = np.sum(log_priors, axis=0)
        self.log_joints: FloatArray = self.log_prior
        if earlier is not None:
            require(np.array_equal(self.log_prior, earlier.log_prior))
            self.log_joints = earlier.log_joints

    def observe(self, observed: Observation) -> Self:
        term = as_node(observed.log_likelihood())
        return self._with_term(term, Model(self.unknowns, (observed,)))

    def with_factor(self, term: Node) -> Self:
        return self._with_term(term, Model(self.unknowns, (), (term,)))

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self.log_joints))

    def draw(self, rng: np.random.Generator, count: int) -> Values:
        drawn = rng.choice(len(self.log_joints), count, p=self._probabilities)
        return {node: values[drawn] for node, values in self.values.items()}

    def mode(self) -> Values:
        return {node: values[self.log_joints.argmax()] for node, values in self.values.items()}

    def marginal(self, expression: Node) -> Distribution:
        p = self._probabilities
        require(len(p) * expression.size <= _MOST_NUMBERS)
        (values,) = self._in_each_case([expression])
        return _listed(values[p > 0], p[p > 0])

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        likelihood, p = observed.distribution, self._probabilities
        require(len(p) <= _MOST_COMPONENTS and len(p) * observed.values.size <= _MOST_NUMBERS)
        require(not likelihood.event_shape)
        parameters = self._in_each_case(likelihood.leaves())

        def in_case(case: int) -> Distribution:
            own = (parameter[case] for parameter in parameters)
            return likelihood.map(lambda _: next(own))

        components = [in_case(case) for case in np.flatnonzero(p).tolist()]
        if noise:
            return Mixture(p[p > 0], components) if len(components) > 1 else components[0]
        means = [np.broadcast_to(component.mean, observed.values.shape) for component in components]
        return _listed(np.array(means), p[p > 0])

    @property
    def _probabilities(self) -> FloatArray:
        weights = np.exp(self.log_joints - self.log_joints.max())
        return weights / weights.sum()

    def _in_each_case(self, expressions: Sequence[Operand]) -> list[FloatArray]:
        return evaluate_draws(expressions, self.values)

    def _with_term(self, term: Node, model: Model) -> Self:
        """The posterior with the one term of this model too."""
        with np.errstate(invalid="ignore"):
            log_joints = self.log_joints + self._term_by_case(term, model)
        # A case that is already impossible stays so, even where the term is undefined.
        log_joints = np.where(self.log_joints > -np.inf, log_joints, -np.inf)
        is_invalid = ~(log_joints < np.inf)
        if is_invalid.any():
            case = is_invalid.argmax()
            where = ", ".join(
                f"{node.value} = {values[case].tolist()}" for node, values in self.values.items()
            )
            raise ModelError(
                f"The log density is {log_joints[case]} at {where}. Check that scales and rates "
                "are positive there, and that probabilities lie between 0 and 1."
            )
        if log_joints.max() == -np.inf:
            names = listed(unknown.name for unknown in self.unknowns)
            raise ModelError(
                f"The data are impossible under every value of {names}. Check the data, or let "
                "the prior allow a value that can produce them."
            )
        return self.changed(log_joints=log_joints)

    def _term_by_case(self, term: Node, model: Model) -> FloatArray:
        """The term in each case; for a change point, by running sums."""
        if len(self.log_joints) > _FEW_PLACES and len(self.unknowns) == 1:
            (places,) = self.values.values()
            change = as_change_point(split(model, self.unknowns))
            if change is not None and np.array_equal(change.values, places):
                switching, *steady = evaluate([change.log_likelihoods(), *change.steady], {})
                return switching + sum(rows.sum() for rows in steady)
        return self._in_each_case([term])[0]

    def _state_arrays(self) -> Mapping[str, np.ndarray]:
        return {"scores": self.log_joints}

    def _with_state_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        return self.changed(log_joints=arrays["scores"])


def _listed(values_by_case: FloatArray, p: FloatArray) -> Distribution:
    require(np.isfinite(values_by_case))
    return Listed(np.moveaxis(values_by_case, 0, -1), p)
