"""A regression beside Gaussian series: the integral over both, and their joint posterior.

The series are integrated out first, which leaves `Products`. The coefficients are Λ v, where v has
the prior precision Q, which is 0 where the prior is flat and else 1. With L L' = Λ'X'K⁻¹XΛ + Q, the
posterior of v is Normal with the mean m = (L L')⁻¹ Λ'X'K⁻¹y, and up to a constant

    log marginal likelihood = -(log|K| + r'K⁻¹r + m'Qm) / 2 - log|L|,    r = y - XΛm.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.errors import ModelError, listed
from posteriori.graph import (
    Node,
    Operand,
    Tensor,
    as_node,
    cholesky,
    solve_triangular,
    substitute,
    symbol,
)
from posteriori.methods.threads import Workers
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.effects import by_effect
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, linear_gaussian
from posteriori.reductions.gaussian.blocks import block_of, column_spans
from posteriori.reductions.gaussian.entries import add_up
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.reduction import Values
from posteriori.reductions.restoring import restorer
from posteriori.reductions.series.cyclic import cyclic_products
from posteriori.reductions.series.forward_sampling import draw_paths
from posteriori.reductions.series.kalman import filter_products
from posteriori.reductions.series.products import RIDGE, Products, Rows
from posteriori.reductions.series.spectrum import walk_products
from posteriori.reductions.series.state_space import StateSpace

# In coefficients. Each is one more column to filter, so larger arrays are left to the sampler.
MAX_COLUMNS = 80
# In numbers that the filter carries from one event to the next. Compiling grows with them.
_MAX_CARRIED = 1500
# In elements of the state. Up to this size, the graph that draws the paths is compiled in less time
# than it takes to load Numba for the compiled smoother.
_SMALL_STATE = 4
# In rows per column: enough of the rows that see no path to show which directions they span.
_BARE_ROWS_PER_COLUMN = 4
# An element of a unit vector along which the data say nothing. Above it, that coefficient is named.
_PART_OF_FREE_DIRECTION = 1e-6


class JointDraw(NamedTuple):
    """Symbols for standard normal values, and the series and coefficients as `values` of them.

    `log_prior` includes the log Jacobian of that map.
    """

    normals: list[Node]
    values: dict[Node, Node]
    log_prior: Node


class _Coefficients(NamedTuple):
    """The posterior of v: its `mean`, and the `cholesky` factor L of its precision."""

    mean: Tensor
    cholesky: Tensor


class SeriesRegression:
    """response = paths + design @ coefficients + noise of variance `variance` / `weights`.

    The first `fixed` columns, whose priors are flat or known, have their Λ and a `rotation` in the
    design already. `prior_cholesky` is Λ for the rest, or None if there is none. `prior` is Q.
    """

    def __init__(
        self,
        linear: LinearGaussian,
        space: StateSpace,
        response: Tensor,
        weights: Tensor,
        variance: Operand,
    ) -> None:
        self.linear, self.space = linear, space
        self.precision = weights / variance
        self.effects = sorted(linear.effects, key=lambda effect: not block_of(effect).is_fixed)
        self.blocks = [block_of(regressor) for regressor in self.effects]
        self.fixed = sum(block.size for block in self.blocks if block.is_fixed)

        design, is_proper = self._standardised_design()
        self._require_identified(design, ~is_proper)
        self.proper_count = int(is_proper.sum())
        self.rotation = self._rotation(design)
        self.prior = self.rotation.T * is_proper @ self.rotation
        self.prior_cholesky = self._unknown_prior_cholesky()
        self.rows = Rows(design @ self.rotation, response, weights, variance)

    def _standardised_design(self) -> tuple[FloatArray, BoolArray]:
        """The columns times each known Λ, and which of them have a proper prior."""
        rows, width = len(self.space.events), sum(block.size for block in self.blocks)
        design, is_proper = np.zeros((rows, width)), np.ones(width, bool)
        spans = column_spans(self.blocks)
        for regressor, block, span in zip(self.effects, self.blocks, spans, strict=True):
            design[:, span] = regressor.design(rows)
            if block.is_flat:
                is_proper[span] = False
            elif block.is_fixed:
                design[:, span] = design[:, span] @ block.cholesky().value
        return design, is_proper

    def _unknown_prior_cholesky(self) -> Node | None:
        if all(block.is_fixed for block in self.blocks):
            return None
        width = len(self.prior)
        matrix: Tensor = np.diag(np.arange(width) < self.fixed) * 1.0
        for block, span in zip(self.blocks, column_spans(self.blocks), strict=True):
            if not block.is_fixed:
                placing = np.eye(width)[:, span]
                matrix = matrix + placing @ block.cholesky() @ placing.T
        return as_node(matrix)

    def _rotation(self, design: FloatArray) -> FloatArray:
        """Rows that see no path outweigh all others as noise vanishes: give them few columns."""
        rotation = np.eye(design.shape[1])
        bare = design[self.space.is_bare, : self.fixed]
        # Mixing the groups' own columns costs much, and an unknown noise is seldom that small.
        has_known_noise = as_node(self.precision).op == "constant"
        keeps_groups_apart = self.space.paths[0].groups and not has_known_noise
        if bare.size and not keeps_groups_apart:
            right_vectors = np.linalg.svd(bare[: _BARE_ROWS_PER_COLUMN * self.fixed])[2]
            rotation[: self.fixed, : self.fixed] = right_vectors.T
        return rotation

    def _require_identified(self, design: FloatArray, is_flat: BoolArray) -> None:
        columns = design[np.ix_(self.linear.row_scale > 0, is_flat)]
        columns = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
        if not columns.size or np.linalg.matrix_rank(columns) == columns.shape[1]:
            return
        free_direction = np.linalg.svd(np.linalg.qr(columns, "r"))[2][-1]
        is_free = np.abs(free_direction) > _PART_OF_FREE_DIRECTION
        sizes = [block.size for block in self.blocks]
        names = np.repeat([regressor.node.value for regressor in self.effects], sizes)[is_flat]
        raise ModelError(
            f"The data cannot settle {listed(dict.fromkeys(names[is_free]))}, and a flat prior "
            "does not either, so the posterior is improper. A series' start is flat by default: "
            "give it start=0 beside an intercept, or a prior such as start=po.Normal(0, 10)."
        )

    @cached_property
    def _in_sine_basis(self) -> Products | None:
        return walk_products(self.space, self.rows)

    @cached_property
    def _products(self) -> Products:
        return self._in_sine_basis or filter_products(self.space, self.rows)

    def log_marginal(self) -> Node:
        """It leaves out the noise's own normalising constant. `Unsuitable` if it costs too much."""
        if self._in_sine_basis is None:
            on_circle = cyclic_products(self.space, self.rows, self.prior, self.fixed)
            if on_circle is not None:
                return self._where_stationary(self._integral(*on_circle))
        require_small_filter(self.linear, self.space)
        return self._where_stationary(self._integral(self._products, self.prior))

    def _integral(self, products: Products, prior: FloatArray) -> Operand:
        if not self.effects:
            return -0.5 * (products.log_determinant + products.squares(np.zeros(0)))
        mean, factor = self._coefficients(products, prior)
        # Squares at a rounded solution can only be too large, so they make no false peak.
        squares = products.squares(self._scaled(mean))
        terms = len(prior) * np.log(2 * np.pi) - products.log_determinant - squares
        return 0.5 * terms + self._log_prior(mean, factor, prior)

    def _coefficients(self, products: Products, prior: FloatArray) -> _Coefficients:
        gram, with_response = products.gram, products.with_response
        if self.prior_cholesky is not None:
            gram = self.prior_cholesky.T @ gram @ self.prior_cholesky
            with_response = with_response @ self.prior_cholesky
        factor = cholesky(gram * (1 + RIDGE * np.eye(len(prior))) + prior)
        mean = solve_triangular(factor, solve_triangular(factor, with_response), transposed=True)
        return _Coefficients(mean, factor)

    def _scaled(self, v: Tensor) -> Tensor:
        """Λ v."""
        return v if self.prior_cholesky is None else self.prior_cholesky @ v

    def _log_prior(self, v: Tensor, factor: Tensor, prior: FloatArray) -> Operand:
        """That of v, with the log Jacobian -log|L| of the map to it."""
        squares = np.sum(v * (prior @ v)) + self.proper_count * np.log(2 * np.pi)
        return -0.5 * squares - np.sum(np.log(np.diagonal(factor)))

    def _where_stationary(self, log_density: Operand) -> Node:
        """The log density, or -inf where a series would not be stationary."""
        return as_node(np.where(self.space.allowed != 0, log_density, -np.inf))

    def draw(self) -> JointDraw:
        """The posterior as a map: first the coefficients, and then the paths given those."""
        space = self.space
        path_normals = [symbol(unknown.name, unknown.symbol.shape) for unknown in space.unknowns]
        if not self.effects:
            paths, log_prior = draw_paths(space, self.rows.response, self.precision, path_normals)
            return JointDraw(path_normals, paths, self._where_stationary(log_prior))

        normals = [symbol(regressor.node.value, regressor.node.shape) for regressor in self.effects]
        z = np.concatenate([block.reshape(-1) for block in normals])
        mean, factor = self._coefficients(self._products, self.prior)
        v = mean + solve_triangular(factor, z, transposed=True)
        residual = self.rows.response - self.rows.design @ self._scaled(v)
        paths, of_paths = draw_paths(space, residual, self.precision, path_normals)
        log_prior = self._log_prior(v, factor, self.prior) + of_paths
        values = paths | self._effect_values(v, paths)
        return JointDraw(path_normals + normals, values, self._where_stationary(log_prior))

    def _effect_values(self, v: Tensor, paths: Mapping[Node, Node]) -> dict[Node, Node]:
        """The unknowns that are effects, from the rotated standard values."""
        standard = by_effect((block.effect for block in self.blocks), as_node(self.rotation @ v))
        deviations = {effect.deviation: effect.from_standard(x) for effect, x in standard.items()}
        values = substitute(list(self.linear.values.values()), {**deviations, **paths})
        return dict(zip(self.linear.values, values, strict=True))

    def restore(
        self, values: Values, count: int, rng: np.random.Generator, workers: Workers
    ) -> Values:
        """Draws of the series and the coefficients, given those of the other unknowns."""
        if self.space.size <= _SMALL_STATE:
            normals, expressions, _ = self.draw()
            return restorer(expressions, normals)(values, count, rng, workers)
        from posteriori.reductions.series.smoother import SimulationSmoother  # loads Numba

        smoother = SimulationSmoother(self.space, self.rows, self.prior_cholesky, self.prior)
        *path_draws, v_draws = smoother.draw(values, count, rng, workers)
        symbols = [unknown.symbol for unknown in self.space.unknowns]
        paths = dict(zip(symbols, path_draws, strict=True))
        if not self.effects:
            return paths
        v = symbol("v", v_draws.shape[1:])
        restore_effects = restorer(self._effect_values(v, {}))
        return paths | restore_effects(values | paths | {v: v_draws}, count, rng, workers)


def narrow_regression(model: Model) -> LinearGaussian | None:
    """The model's regression, without those effects that are unused or too many for the filter."""
    while (linear := linear_gaussian(model)) is not None:
        left_out = [regressor for regressor in linear.effects if not regressor.terms]
        if not left_out and _width(linear) > MAX_COLUMNS:
            left_out = [max(linear.effects, key=lambda regressor: regressor.node.size)]
        if not left_out:
            break
        # An unknown that a factor uses is not taken for an effect.
        held = tuple(block_of(regressor).effect.unknown.symbol for regressor in left_out)
        model = replace(model, factors=model.factors + held)
    return linear


def state_space(linear: LinearGaussian, paths: Sequence[Unknown]) -> StateSpace:
    """The paths as the regression's rows see them."""
    terms = {other.node: other.terms for other in linear.others if other.scale is None}
    return StateSpace({path: terms[path.symbol] for path in paths}, len(linear.response))


def require_small_filter(linear: LinearGaussian, space: StateSpace) -> None:
    """Raise `Unsuitable` if the filter's graph would take too long to compile."""
    means = space.size * (_width(linear) + 1)
    covariances = space.size * (space.size + 1) // 2
    if means + covariances > _MAX_CARRIED:
        raise Unsuitable


def contribution(regressors: Sequence[Regressor]) -> Operand:
    """What some regressors add to each row."""
    return add_up(
        term.applied(regressor.value) for regressor in regressors for term in regressor.terms
    )


def _width(linear: LinearGaussian) -> int:
    return sum(regressor.node.size for regressor in linear.effects)
