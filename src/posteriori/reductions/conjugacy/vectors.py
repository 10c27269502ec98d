"""The mean vector and the covariance matrix of multivariate normal rows."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from posteriori.conjugate import NormalInverseWishart
from posteriori.distributions import (
    Distribution,
    Flat,
    InverseWishart,
    MultivariateNormal,
    StudentT,
)
from posteriori.graph import Node, Operand, as_node
from posteriori.model import Observation, Unknown
from posteriori.reductions.analysis.affine import affine
from posteriori.reductions.conjugacy.block import BeliefBlock, known, require, weights_of
from posteriori.reductions.conjugacy.powers import close
from posteriori.reductions.reduction import Values


class MeanAndCovariance(BeliefBlock[NormalInverseWishart]):
    """cov ~ InverseWishart, and mean ~ Normal(centre, cov / kappa); a flat mean has kappa = 0."""

    title = "Normal-Inverse-Wishart"

    def __init__(self, unknowns: Sequence[Unknown], earlier: Self | None = None) -> None:
        super().__init__(unknowns)
        require(len(unknowns) == 2)
        mean, cov = sorted(unknowns, key=lambda unknown: unknown.symbol.ndim)
        self.mean, self.cov = mean.symbol, cov.symbol
        require(type(cov.prior) is InverseWishart and self.cov.shape == self.mean.shape * 2)
        if type(mean.prior) is Flat:
            centre, kappa = known(0.0, self.mean.shape), 0.0
        else:
            centre = known(mean.prior.mean, self.mean.shape)
            kappa = 1 / self._multiple_of_cov(mean.prior)
        (df,) = known(cov.prior.df, ())
        scale = known(cov.prior.scale, self.cov.shape).reshape(self.cov.shape)
        self.belief = NormalInverseWishart(centre, kappa, df, scale)
        if earlier is not None:
            old_prior, new_prior = earlier.belief.prior.state, self.belief.state
            require(all(np.array_equal(old_prior[key], new_prior[key]) for key in new_prior))
            self.belief = earlier.belief

    def observe(self, observed: Observation) -> Self:
        self._require_mean_and_cov(observed.distribution)
        rows = observed.values.reshape(-1, self.mean.size)
        return self.changed(belief=self.belief.update(rows, weights=weights_of(observed)))

    def draw(self, rng: np.random.Generator, count: int) -> Values:
        draws = self.belief.draw(rng, count)
        return {self.mean: draws["mean"], self.cov: draws["cov"]}

    def mode(self) -> Values:
        mode = self.belief.map
        return {self.mean: mode["mean"], self.cov: mode["cov"]}

    def marginal(self, expression: Node) -> Distribution:
        require(close(_multiple(expression, self.mean), 1))
        return self.belief.marginal()

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        self._require_mean_and_cov(observed.distribution)
        row = self.belief.predictive().elements if noise else self.belief.marginal()
        return StudentT(row.df, np.broadcast_to(row.loc, observed.values.shape), row.scale)

    def _multiple_of_cov(self, normal: Distribution) -> float:
        require(type(normal) is MultivariateNormal and "cov" in normal.parameters)
        return _multiple(normal.cov, self.cov)

    def _require_mean_and_cov(self, likelihood: Distribution) -> None:
        require(close(self._multiple_of_cov(likelihood), 1))
        require(close(_multiple(likelihood.mean, self.mean), 1))


def _multiple(expression: Operand, unknown: Node) -> float:
    """The positive number c for which the expression is c times the unknown."""
    require(np.shape(expression) == unknown.shape)
    offset, terms = affine(as_node(expression), unknown.shape, [])
    require(not offset.any() and len(terms) == 1)
    (term,) = terms
    require(term.atom is unknown and np.array_equal(term.columns.ravel(), np.arange(unknown.size)))
    multiple = term.weights[0, 0]
    require((term.weights == multiple) & (multiple > 0))
    return float(multiple)
