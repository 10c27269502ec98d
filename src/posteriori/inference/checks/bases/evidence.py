"""The evidence that a curve's working residuals give for another basis, without a new fit."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution, LogNormal
from posteriori.graph import Node, Operand, as_node, evaluate
from posteriori.inference.checks.bases.residuals import Residuals
from posteriori.model import Model
from posteriori.model.model import with_values

# The log density of the log of a positive number, at an array of such numbers
LogPrior: TypeAlias = Callable[[FloatArray], FloatArray]

# The ratios of signal to noise that are tried, in the direction that the data see best
_RATIOS = np.exp(np.arange(-6, 36, 0.25))
# The sd of the log of a number that is fixed, which a few of those ratios must come near
_AS_IF_FIXED = 0.15
# An eigenvalue below this share of the largest is rounding error.
_NEGLIGIBLE_EIGENVALUE = 1e-15
_NEGLIGIBLE_PRODUCT = 1e-11


class Evidence(NamedTuple):
    """A log evidence up to a constant, and the curve's most probable sd."""

    nats: float
    sd: float


class WorkingModel:
    """The residuals and the curve together, as weighted observations with normal noise.

    A constant, and `with_line` a slope, have flat priors: other terms stand for them. A surface
    gives its own such `free` columns.
    """

    def __init__(
        self, residuals: Residuals, with_line: bool, free: FloatArray | None = None
    ) -> None:
        self.x, self.residuals = residuals.x, residuals
        self.roots = np.sqrt(residuals.information)
        position = (self.x - self.x.mean()) / np.ptp(self.x)
        flat = np.vander(position, 1 + with_line) if free is None else free
        self.flat = np.linalg.qr(flat * self.roots[:, None])[0]
        working = residuals.values + residuals.scores / residuals.information
        self.response = self._weighted(working[:, None])[:, 0]

    def of_columns(self, columns: FloatArray, sd_prior: LogPrior) -> Evidence:
        """For the curve columns @ weights, with weights ~ Normal(0, sd)."""
        axes, singular_values, _ = np.linalg.svd(self._weighted(columns), full_matrices=False)
        return self._evidence(singular_values**2, axes, sd_prior)

    def of_many_columns(self, columns: FloatArray, sd_prior: LogPrior) -> Evidence:
        """The same from their cross products, which is quicker and loses the faintest shapes."""
        weighted = self._weighted(columns)
        variances, turn = np.linalg.eigh(weighted.T @ weighted)
        kept = variances > _NEGLIGIBLE_PRODUCT * variances[-1]
        axes = weighted @ (turn[:, kept] / np.sqrt(variances[kept]))
        return self._evidence(variances[kept], axes, sd_prior)

    def of_correlations(self, correlations: FloatArray, sd_prior: LogPrior) -> Evidence:
        """For the curve whose covariance is sd² times this matrix."""
        variances, axes = np.linalg.eigh(self._weighted(self._weighted(correlations).T))
        kept = variances > _NEGLIGIBLE_EIGENVALUE * variances[-1]
        return self._evidence(variances[kept], axes[:, kept], sd_prior)

    def _weighted(self, columns: FloatArray) -> FloatArray:
        weighted = columns * self.roots[:, None]
        return weighted - self.flat @ (self.flat.T @ weighted)

    def _evidence(self, variances: FloatArray, axes: FloatArray, sd_prior: LogPrior) -> Evidence:
        """Along each axis the response has the variance noise * (1 + ratio * variance).

        The noise takes its best value, and the ratio is summed over.
        """
        ratios = _RATIOS / max(variances.max(), np.finfo(float).tiny)
        inflation = 1 + np.outer(ratios, variances)
        seen = axes.T @ self.response
        unseen = self.response - axes @ seen
        squares = self.residuals.squares_within + unseen @ unseen + (seen**2 / inflation).sum(1)
        count = self.residuals.count_within + len(self.x) - self.flat.shape[1]
        noise = np.ones_like(squares) if self.residuals.is_known else squares / count
        sds = np.sqrt(ratios * noise)
        deviance = count * np.log(noise) + squares / noise + np.log(inflation).sum(axis=1)
        nats = sd_prior(sds) - deviance / 2
        return Evidence(float(np.logaddexp.reduce(nats)), float(sds[nats.argmax()]))


def log_prior_of(number: Operand, model: Model, draw: Mapping[Node, FloatArray]) -> LogPrior:
    """The prior of a positive number given the rest of the draw; flat for an expression."""
    node = as_node(number)
    priors = {unknown.symbol: unknown.prior for unknown in model.unknowns}
    prior: Distribution
    if node.op == "constant":
        prior = LogNormal(np.log(evaluate([node], {})[0]), _AS_IF_FIXED)
    elif node in priors:
        prior = with_values(priors[node], draw)
    else:
        return np.zeros_like

    def log_prior(values: FloatArray) -> FloatArray:
        inside = prior.support.contains(values)
        return np.where(inside, prior.log_density(values) + np.log(values), -np.inf)

    return log_prior
