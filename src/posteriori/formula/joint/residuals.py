"""Gaussian outcomes whose errors are correlated within a row.

Their joint density is written as that of each outcome given the earlier ones that the row has.
Each so stays an observation with its own name and rows, a gap costs no other value, and the
log likelihoods add up to a total that can be compared with that of uncorrelated outcomes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, IntArray
from posteriori.distributions import MultivariateNormal, Normal
from posteriori.errors import ModelError
from posteriori.formula.joint.members import Member
from posteriori.formula.outcomes.stated import WEIGHT_OPTIONS
from posteriori.formula.priors.ties import Correlations, correlations_among
from posteriori.graph import Operand, as_node
from posteriori.graph.structure import take
from posteriori.model import Observation


def are_correlated(members: Sequence[Member], asked: object) -> bool:
    """The option `rescor=`; by default, whether the outcomes allow it."""
    if asked not in (None, True, False):
        raise ModelError(f"rescor= needs True or False, not {asked!r}.")
    obstacle = _obstacle(members)
    if asked and obstacle is not None:
        raise ModelError(
            f"The errors cannot be correlated, since {obstacle}. Leave rescor out, and tie the "
            "outcomes by group effects such as (1 | p | id)."
        )
    return obstacle is None if asked is None else bool(asked)


def _obstacle(members: Sequence[Member]) -> str | None:
    outcomes = [member for member in members if not member.is_predictor]
    if len(outcomes) < 2:
        return "the model has only one outcome"
    predictors = {
        name for x in members for right in x.statement.all_rights for name in right.columns
    }
    for member in outcomes:
        statement = member.statement
        if statement.family != "gaussian":
            return f"{member.name!r} is not gaussian"
        if predictors & set(statement.left.columns):
            return f"{member.name!r} is also a predictor"
        if member.errors is not None or statement.given.keys() - WEIGHT_OPTIONS:
            return f"{member.name!r} has limits or known errors"
        if any(term.needs_main_formula for term in member.terms):
            return f"the errors of {member.name!r} are correlated across rows"
        if statement.given != outcomes[0].statement.given:
            return "their weights differ"
    return None


def residual_correlations(members: Sequence[Member]) -> Correlations:
    """Such as `rescor(y1,y2)`."""
    return correlations_among([x.name for x in members if not x.is_predictor], "rescor", None)


class CorrelatedErrors(NamedTuple):
    """The outcomes, each by its own distribution, and which rows of the table each `has`."""

    marginals: Sequence[Observation]
    has: BoolArray  # shaped (outcome, row)
    correlations: Operand

    def in_turn(self, first: str | None = None) -> list[Observation]:
        """Each outcome given those before it, beginning with the one named `first`."""
        size = len(self.marginals)
        order = sorted(range(size), key=lambda k: self.marginals[k].name != first)
        patterns, pattern_of_row = np.unique(self.has.T, axis=0, return_inverse=True)
        # Given the outcomes so far: the covariances of the standardised errors in each pattern of
        # gaps, and their means in each row
        covariance: dict[tuple[int, int], Operand] = {
            (j, k): 1.0 if j == k else _element(self.correlations, j * size + k)
            for j in order
            for k in order
        }
        means: dict[int, Operand] = dict.fromkeys(order, 0.0)
        found = []
        for place, j in enumerate(order):
            marginal, rows = self.marginals[j], np.flatnonzero(self.has[j])
            centre, sd = marginal.distribution.leaves()
            expected = _at(means[j], rows)
            narrowing = _at(np.sqrt(covariance[j, j]), pattern_of_row[rows])
            given = Normal(centre + sd * expected, sd * narrowing)
            found.append(replace(marginal, distribution=given) if place else marginal)

            innovations = (marginal.values - centre) / sd - expected
            innovations = _at(innovations, np.maximum(np.cumsum(self.has[j]) - 1, 0))
            is_seen = 1.0 if patterns[:, j].all() else patterns[:, j] * 1.0
            later = order[place + 1 :]
            for position, k in enumerate(later):
                slope = is_seen * covariance[j, k] / covariance[j, j]
                means[k] = means[k] + _at(slope, pattern_of_row) * innovations
                for other in later[position:]:
                    covariance[k, other] = covariance[k, other] - slope * covariance[j, other]
        return found

    def together(self) -> Observation:
        """The outcomes of new rows as one variable, with a column for each."""
        shape = self.marginals[0].values.shape
        means, sds = zip(*(x.distribution.leaves() for x in self.marginals), strict=True)
        if any(np.ndim(sd) for sd in sds):
            sds = tuple(np.broadcast_to(sd, shape) for sd in sds)
        mean = np.stack([np.broadcast_to(own, shape) for own in means], -1)
        joint = MultivariateNormal(mean, sd=np.stack(sds, -1), corr=self.correlations)
        name = ", ".join(marginal.name for marginal in self.marginals)
        return Observation(name, np.zeros((*shape, len(means))), joint)


def _element(matrix: Operand, place: int) -> Operand:
    return take(as_node(matrix), place)


def _at(values: Operand, places: IntArray) -> Operand:
    """Some elements of a vector. A single number stands for all."""
    is_whole = np.shape(values) == places.shape and (places == np.arange(len(places))).all()
    return values if is_whole or not np.ndim(values) else take(as_node(values), places)
