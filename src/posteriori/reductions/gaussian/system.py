"""Gaussian effects under a Gaussian likelihood, as graphs in the unknowns that set their scales.

Two graphs come out: the likelihood with the effects integrated out, and the map from standard
normal values to the effects' conditional posterior. Group effects are eliminated first, then any
low-rank ones, and last the other shared effects. Each step leaves a Gram matrix for the next.

For the last step, split the Gram matrix plus the known priors into P for the effects, and the
products h and c with the given values. With L L' = Λ'PΛ + I and w = L⁻¹Λ'h,

    log marginal likelihood = (|w|² - c) / 2 - log|L|,    v = L'⁻¹ (z - w).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node, Operand, Tensor, as_node, cholesky, solve_triangular
from posteriori.reductions.analysis.effects import Effect, by_effect
from posteriori.reductions.gaussian.blocks import EffectBlock, SharedCholesky
from posteriori.reductions.gaussian.conditioning import conditioned
from posteriori.reductions.gaussian.entries import add_up
from posteriori.reductions.gaussian.groups import GroupElimination, StandardValues
from posteriori.reductions.gaussian.low_rank import LowRankEffects, LowRankElimination
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics

# Where the effects explain all of the response, rounding could leave a residual below zero, which a
# vanishing noise would turn into a false peak. These shares are added against that: to the sum of
# squares, and with no more rows than effects, to the diagonal of the Gram matrix.
_SQUARES_MARGIN = 1e-12
_DIAGONAL_MARGIN = 1e-13


class Likelihood(NamedTuple):
    """What exp(-RSS / (2 noise²)) needs beside the statistics.

    `given` has the values of the regressors that are not eliminated. `noise_guess` and the number
    of data `rows` serve only the accuracy of the arithmetic.
    """

    given: Sequence[Node] = ()
    noise: Operand = 1.0
    noise_guess: float = 1.0
    rows: int = 0


UNIT_NOISE = Likelihood()


class Offset(NamedTuple):
    """A vector w that is added to the residuals, as the statistics see it.

    `own` is its part along each of the q columns of the groups. For the rest of it, `shared` has
    the products with the shared columns, and `square` the one with itself.
    """

    own: Sequence[Node]
    shared: Node
    square: Node


class GaussianSystem:
    """`log_marginal` is the log of exp(-RSS / (2 noise²)), integrated over the effects' priors.

    The statistics' shared columns are those of the `shared` blocks, of which the fixed ones must
    come first; then those of the given values; then the response. `low_rank` effects bring their
    own columns. Raises `Unsuitable`.
    """

    def __init__(
        self,
        statistics: QRStatistics,
        grouped: Sequence[EffectBlock],
        shared: Sequence[EffectBlock],
        likelihood: Likelihood = UNIT_NOISE,
        *,
        offset: Offset | None = None,
        low_rank: LowRankEffects | None = None,
    ) -> None:
        self.shared, self.offset = shared, offset
        self.size = sum(block.size for block in shared)
        self.precision = 1 / (likelihood.noise * likelihood.noise)
        # If only the noise is unknown, one rotation diagonalises the system at every point.
        self.is_diagonal = not (grouped or low_rank) and all(block.is_fixed for block in shared)

        self.conditioned = conditioned(statistics, shared, likelihood.noise_guess, self.is_diagonal)
        statistics = self.conditioned.statistics
        if low_rank:
            statistics = low_rank.joined_to(statistics)
        given = np.concatenate([*(value.reshape(-1) for value in likelihood.given), [-1.0]])
        self.given: Tensor = given - self.conditioned.given_fit

        gram: Tensor = statistics.shared.T @ statistics.shared
        self.log_marginal: Operand = self.conditioned.log_constant
        self.groups = GroupElimination(statistics, grouped, self.precision) if grouped else None
        if self.groups:
            gram = gram + self.groups.gram
            self.log_marginal -= self.groups.half_log_determinant

        from_offset = self._add_offset(offset) if offset else None

        self.low_rank = LowRankElimination(low_rank, gram, self.precision) if low_rank else None
        if self.low_rank:
            gram = self.low_rank.gram
            self.log_marginal += self.low_rank.log_factor

        has_no_residual = 0 < likelihood.rows <= self.size
        if self.is_diagonal and has_no_residual and type(likelihood.noise) is Node:
            gram = _with_margin(np.asarray(gram), self.size)
        self._eliminate_shared(gram, from_offset)

    def _add_offset(self, offset: Offset) -> Node:
        """An offset adds 2 x't + u to the RSS. Count what is known, and return the effects' t."""
        assert self.groups is not None
        with_columns, with_itself = self.groups.offset_products(offset.own)
        t = offset.shared @ self.conditioned.change + with_columns
        u = offset.square + with_itself
        with_given = 2 * self._times_given(t[self.size :])
        self.log_marginal -= 0.5 * (u + with_given) * self.precision
        return t[: self.size]

    def _times_given(self, matrix: Tensor) -> Tensor:
        # Most often the only given value is the -1 of the response.
        return matrix[..., 0] * self.given[0] if len(self.given) == 1 else matrix @ self.given

    def _eliminate_shared(self, gram: Tensor, from_offset: Node | None) -> None:
        prior = self.conditioned.prior_rows.T @ self.conditioned.prior_rows
        effects, given = slice(self.size), slice(self.size, None)
        times_given, precision = self._times_given, self.precision

        data_squares = times_given(times_given(gram[given, given]))
        prior_squares = times_given(times_given(prior[given, given]))
        squares = data_squares * precision + prior_squares
        self.log_marginal -= 0.5 * (1 + _SQUARES_MARGIN) * squares
        if not self.size:
            return

        products = times_given(gram[effects, given]) * precision
        products = products + times_given(prior[effects, given])
        if from_offset is not None:
            products = products + from_offset * precision
        if self.is_diagonal:
            diagonal = np.arange(self.size), np.arange(self.size)
            self.pivots = np.sqrt(gram[diagonal] * precision + prior[diagonal])
            self.white = products / self.pivots
        else:
            self._factorise(gram[effects, effects] * precision + prior[effects, effects])
            scaled = self.prior_cholesky.transposed_times(products)
            self.white = solve_triangular(self.cholesky, scaled)
        self.log_marginal += np.sum(0.5 * self.white * self.white - np.log(self.pivots))

    def _factorise(self, matrix: Tensor) -> None:
        """L L' = Λ'PΛ + I. The fixed blocks have their priors in P already."""
        fixed = len(self.conditioned.whitening)
        varying = [block for block in self.shared if not block.is_fixed]
        self.prior_cholesky = SharedCholesky(fixed, varying)
        if varying:
            standard_prior = np.diag(np.arange(self.size) >= fixed)
            matrix = self.prior_cholesky.on_both_sides(matrix) + standard_prior
        self.cholesky = cholesky(matrix)
        self.pivots = np.diagonal(self.cholesky)

    @property
    def extra_normals(self) -> list[Node]:
        """Symbols for standard normal values that `standard_values` needs beside the effects'."""
        return [self.low_rank.normals] if self.low_rank else []

    def standard_values(self, normals: Mapping[Effect, Node]) -> StandardValues:
        """Each effect's v from standard normal values of its shape, last eliminated first.

        With `extra_normals` the map is not one to one, and its Jacobian has no meaning.
        """
        values: dict[Effect, Node] = {}
        x = self.given  # the values of the columns that are drawn so far
        log_jacobians: list[Operand] = [self.conditioned.log_jacobian]
        if self.size:
            values, scaled = self._shared_values(normals)
            x = np.concatenate([scaled, x])
            log_jacobians.append(-np.sum(np.log(self.pivots)))
        if self.low_rank:
            low_rank_values, x = self.low_rank.standard_values(normals, x)
            values |= low_rank_values
        if self.groups:
            groups = self.groups.standard_values(normals, x, self.offset.own if self.offset else ())
            values |= groups.values
            log_jacobians.append(groups.log_jacobian)
        return StandardValues(values, add_up(log_jacobians))

    def _shared_values(self, normals: Mapping[Effect, Node]) -> tuple[dict[Effect, Node], Tensor]:
        """The shared effects' v, and the values Λ v of their conditioned columns."""
        z = np.concatenate([normals[block.effect].reshape(-1) for block in self.shared])
        v: Tensor
        scaled: Tensor
        if self.is_diagonal:
            v = scaled = (z - self.white) / self.pivots
        else:
            v = solve_triangular(self.cholesky, z - self.white, transposed=True)
            scaled = self.prior_cholesky.times(v)
        if fixed := len(self.conditioned.whitening):
            from_given = self._times_given(self.conditioned.regression)
            v = np.concatenate([self.conditioned.whitening @ v[:fixed] + from_given, v[fixed:]])
        return by_effect((block.effect for block in self.shared), as_node(v)), scaled


def _with_margin(gram: FloatArray, effects: int) -> FloatArray:
    """The Gram matrix with a raised diagonal. The first columns, the effects', are raised alike."""
    diagonal = np.diagonal(gram)
    sizes = np.where(np.arange(len(gram)) < effects, diagonal[:effects].max(), diagonal)
    return gram + np.diag(_DIAGONAL_MARGIN * sizes)
