"""The mean vector and the covariance matrix of multivariate normal rows."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from posteriori.conjugate import NormalInverseWishart
from posteriori.distributions import (
    Distribution,
    Flat,
    InverseWishart,
    MultivariateNormal,
    StudentT,
)
from posteriori.graph import Node, as_node
from posteriori.model import Observation, Unknown
from posteriori.reductions.analysis.affine import affine
from posteriori.reductions.conjugacy.block import Block, known, require, weights_of
from posteriori.reductions.conjugacy.powers import close


class MeanAndCovariance(Block):
    """cov ~ InverseWishart, and a mean that is flat or has a multiple of cov as its covariance."""

    title = "Normal-Inverse-Wishart"

    def __init__(self, unknowns: Sequence[Unknown], earlier: Any = None) -> None:
        super().__init__(unknowns)
        require(len(unknowns) == 2)
        mean, cov = sorted(unknowns, key=lambda each: each.symbol.ndim)
        self.mean, self.cov = mean.symbol, cov.symbol
        require(type(cov.prior) is InverseWishart and self.cov.shape == self.mean.shape * 2)
        centre, kappa = np.zeros(self.mean.shape), 0.0
        if type(mean.prior) is not Flat:
            centre, kappa = known(mean.prior.mean, self.mean.shape), 1 / self._spread(mean.prior)
        scale = known(cov.prior.scale, self.cov.shape).reshape(self.cov.shape)
        self.belief = NormalInverseWishart(centre, kappa, known(cov.prior.df, ())[0], scale)
        if earlier is not None:
            old, new = earlier.belief.prior.state, self.belief.state
            require(all(np.array_equal(old[key], new[key]) for key in new))
            self.belief = earlier.belief

    def _spread(self, given: Any) -> float:
        require(type(given) is MultivariateNormal and "cov" in given.parameters)
        return _multiple(given.cov, self.cov)

    def _require_plain(self, given: Any) -> None:
        require(close(self._spread(given), 1) and close(_multiple(given.mean, self.mean), 1))

    def observe(self, observed: Observation) -> Self:
        self._require_plain(observed.distribution)
        rows = observed.values.reshape(-1, self.mean.size)
        return self.changed(belief=self.belief.update(rows, weights=weights_of(observed)))

    def draw(self, rng: np.random.Generator, count: int) -> dict[Node, np.ndarray]:
        found = self.belief.draw(rng, count)
        return {self.mean: found["mean"], self.cov: found["cov"]}

    def mode(self) -> dict[Node, np.ndarray]:
        found = self.belief.map
        return {self.mean: found["mean"], self.cov: found["cov"]}

    def marginal(self, expression: Node) -> Distribution:
        require(close(_multiple(expression, self.mean), 1))
        return self.belief.marginal()

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        self._require_plain(observed.distribution)
        each = self.belief.predictive().elements if noise else self.belief.marginal()
        return StudentT(each.df, np.broadcast_to(each.loc, observed.values.shape), each.scale)


def _multiple(expression: Any, unknown: Node) -> float:
    """The positive number c for which the expression is c times the unknown."""
    require(np.shape(expression) == unknown.shape)
    offset, terms = affine(as_node(expression), unknown.shape, [])
    require(not offset.any() and len(terms) == 1 and terms[0].atom is unknown)
    _, _, columns, weights = terms[0]
    require(np.array_equal(columns.ravel(), np.arange(unknown.size)))
    require((weights == weights[0, 0]) & (weights > 0))
    return float(weights[0, 0])
