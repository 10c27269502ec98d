"""The posterior of all effects x given the other unknowns, whose precision is P = w₀ A'A + Q.

A point holds the `weights` of P, of which the first is the noise's precision w₀ and the second is
1; then the values of the regressors that are not integrated out; and last the `log_constant` of
the priors. With b = w₀ A'y,

    2 log p(y | point) = log|Q| + n log w₀ - log|P| - (w₀ y'y - b'P⁻¹b) + constant.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from posteriori.arrays import FloatArray
from posteriori.distributions.structured import StructuredNormal
from posteriori.graph import Node, as_node
from posteriori.linalg import triangular
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor
from posteriori.reductions.analysis.precisions import (
    Comparison,
    Entries,
    PriorPrecision,
    prior_precision,
)
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.sparse.design import Design
from posteriori.sparse import Factor, Pattern, TooDense

# The explained squares are subtracted from the total while it is at most this many times what is
# left, which costs that share of the digits. Beyond, the residuals are worked out row by row.
_MOST_CANCELLATION = 1e4
# A smaller pivot, relative to its diagonal, shows an effect with a flat prior that no row informs.
_SMALLEST_PIVOT = 1e-11
# In rows. The inverse of a larger dense covariance would take seconds to factor at each point.
_MOST_DENSE = 3000


class Point(NamedTuple):
    """One row of arguments. `given` is γ = (-others, 1)."""

    weights: FloatArray
    given: FloatArray
    log_constant: float


class SparseSystem:
    """A regression's effects. Evaluating the `arguments` gives points. Raises `Unsuitable`."""

    def __init__(self, linear: LinearGaussian, most_entries: int) -> None:
        self.design = design = Design(linear)
        priors = [_precision_of(regressor) for regressor in design.varying]
        weights = [as_node(linear.noise**-2).reshape(1), as_node([1.0])]
        weights += [prior.weights for prior in priors]
        others = [regressor.value.ravel() for regressor in linear.others]
        log_constant = as_node(sum(prior.log_constant for prior in priors)).reshape(1)
        self.arguments: list[Node] = [*weights, *others, log_constant]
        firsts = np.cumsum([0, *(own.size for own in weights)])
        starts = np.cumsum([0, *(regressor.node.size for regressor in design.varying)])
        self.weight_count, self.count = int(firsts[-1]), linear.count

        gram, known = design.gram(), Entries.of([design.prior_rows.T @ design.prior_rows])
        parts = [Entries(gram.row, gram.col, gram.data, 0 * gram.row), known.moved(starts[-1], 1)]
        parts += map(Entries.moved, (prior.entries for prior in priors), starts, firsts[2:])
        self.entries = entries = Entries.joined(parts)
        limits = [
            sparse.csr_array((0, size)) if prior.constraints is None else prior.constraints
            for prior, size in zip(priors, np.diff(starts), strict=True)
        ]
        constraints = sparse.block_diag([*limits, sparse.csr_array((0, len(design.whitening)))])
        matrix = sparse.coo_array((entries.coefficients, entries[:2]), shape=gram.shape)
        try:
            self.pattern = pattern = Pattern(matrix, constraints, most_entries)
        except TooDense:
            raise Unsuitable from None
        positions = pattern.positions_of(entries.rows, entries.columns)
        shape = (len(pattern.rows), self.weight_count)
        # The values of P are this matrix times the weights.
        self.values = sparse.csr_array((entries.coefficients, (positions, entries.which)), shape)
        # How often each value counts in a quadratic form
        self.counts = np.where(pattern.rows == pattern.columns, 1.0, 2.0)

        own = Comparison(sparse.eye_array(2, format="csr"))
        self.comparisons = [own, *(prior.comparison for prior in priors)]
        self.weight_spans = list(map(slice, [0, *firsts[2:-1]], firsts[2:]))

        self.row_products = design.transposed_times(design.given)
        self._prior_products = design.prior_rows.T @ design.prior_given
        self._given_triangle = triangular(design.given)
        rank = design.size - pattern.constraint_count
        self._constant = linear.constant + design.log_constant + rank / 2 * np.log(2 * np.pi)
        if any(block_of(regressor).is_flat for regressor in design.varying):
            self._require_identified()

    def _require_identified(self) -> None:
        """Flat effects that were not whitened must have a definite Gram matrix with the others."""
        sizes = [regressor.node.size for regressor in self.design.varying]
        is_flat = np.repeat([block_of(x).is_flat for x in self.design.varying], sizes)
        on_diagonal = self.counts == 1
        values = self.values[:, :2] @ np.ones(2)
        diagonal = values[on_diagonal]
        diagonal[: len(is_flat)] += ~is_flat * (1 + diagonal[: len(is_flat)])
        values[on_diagonal] = diagonal
        factor = self.pattern.factor(values)
        has_pivots = np.isfinite(factor.log_determinant)
        if not (has_pivots and (factor.pivots() > _SMALLEST_PIVOT * diagonal).all()):
            raise Unsuitable

    def point(self, arguments: FloatArray) -> Point:
        """A row of arguments, in its parts."""
        given = -arguments[self.weight_count :]
        given[-1] = 1.0
        return Point(arguments[: self.weight_count], given, float(arguments[-1]))

    def factor(self, weights: FloatArray) -> Factor:
        """The factor of P."""
        return self.pattern.factor(self.values @ weights)

    def products(self, noise_precision: FloatArray | float, given: FloatArray) -> FloatArray:
        """b, for one γ or for columns of them."""
        products = self.row_products @ (given * noise_precision)
        products[self.design.coefficients] += self._prior_products @ given
        return products

    def log_likelihood(self, point: Point) -> float:
        """With the effects integrated out; -inf where rounding leaves P without a factor."""
        factor, noise_precision = self.factor(point.weights), point.weights[0]
        if not np.isfinite(factor.log_determinant):
            return -np.inf
        products = self.products(noise_precision, point.given)
        half = factor.half_solve(products)[:, 0]
        of_rows = self._given_triangle @ point.given
        of_prior = self.design.prior_given @ point.given
        total = noise_precision * (of_rows @ of_rows) + of_prior @ of_prior
        squares = total - (half * self.pattern.signs) @ half
        if not total <= _MOST_CANCELLATION * max(squares, 1.0):
            squares = self._squares(point, factor.solve(products))[0] @ point.weights
        return self._log_likelihood(point, factor, squares)

    def _log_likelihood(self, point: Point, factor: Factor, squares: float) -> float:
        log_precisions = point.log_constant + self.count * np.log(point.weights[0])
        return float(self._constant + (log_precisions - factor.log_determinant - squares) / 2)

    @cached_property
    def _by_weight(self) -> sparse.csr_array:
        """Turns the values of a symmetric matrix S into tr(S dP/dw) for each weight w."""
        return sparse.csr_array(self.values.T * self.counts)

    def _squares(self, point: Point, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The squares at x that each weight multiplies, and half their sum's gradient in γ."""
        design = self.design
        residuals = design.given @ point.given - design.times(x)
        of_prior = design.prior_given @ point.given - design.prior_rows @ x[design.coefficients]
        squares = self._by_weight @ (x[self.pattern.rows] * x[self.pattern.columns])
        squares[:2] = residuals @ residuals, of_prior @ of_prior
        in_given = point.weights[0] * (residuals @ design.given) + of_prior @ design.prior_given
        return squares, in_given

    def log_likelihood_and_gradient(self, point: Point) -> tuple[float, FloatArray]:
        """In the arguments. d log|P| = tr(P⁻¹ dP) needs P⁻¹ only where P is not 0."""
        factor = self.factor(point.weights)
        if not np.isfinite(factor.log_determinant):
            return -np.inf, np.zeros(self.weight_count + len(point.given))
        x = factor.solve(self.products(point.weights[0], point.given))
        squares, in_given = self._squares(point, x)
        in_weights = -(squares + self._by_weight @ factor.selected_inverse()) / 2
        in_weights[0] += self.count / (2 * point.weights[0])
        value = self._log_likelihood(point, factor, float(squares @ point.weights))
        return value, np.r_[in_weights, in_given[:-1], 0.5]

    @cached_property
    def factor_cost(self) -> int:
        """About the nanoseconds of a factorisation: the calls, the entries and the arithmetic."""
        pattern = self.pattern
        scattered = np.diff(pattern.nodes.row_start).astype(float)
        loops = 100 * len(pattern.nodes.signs) + 4 * pattern.entries + scattered @ scattered / 4
        return int(30_000 + loops + pattern.multiplications / 18)

    @cached_property
    def solve_cost(self) -> int:
        """About the nanoseconds for each of many columns, of a solve and the passes around it."""
        return int(0.4 * self.pattern.entries + 25 * self.pattern.size)


def _precision_of(regressor: Regressor) -> PriorPrecision:
    """That of an effect as it enters the mean. Raises `Unsuitable`."""
    prior = block_of(regressor).effect.unknown.prior
    is_dense = isinstance(prior, StructuredNormal) and prior.structure.precision is None
    if is_dense and regressor.node.size > _MOST_DENSE:
        raise Unsuitable
    return prior_precision(prior, regressor.node.shape, regressor.scale)
