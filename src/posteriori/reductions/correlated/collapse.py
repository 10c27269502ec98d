"""Integrating Gaussian effects out of a regression whose residuals are correlated.

With W the whitening matrix and S the residuals' sds, the rows of W S⁻¹ [X | y] are those of an
ordinary regression with unit noise. They depend on the unknowns that remain, so their Gram matrix
is made at every point, from the few `condensed` rows that have the same one as the data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions.correlated.rows import Correlated, Gaussian
from posteriori.distributions.correlated.structures import Exchangeable
from posteriori.distributions.correlated.whitening import Whitening
from posteriori.errors import listed
from posteriori.graph import Node, Operand, Tensor, as_node
from posteriori.graph.matrices import Entries, factor_entries, product, solve_entries
from posteriori.graph.structure import positions_of, scatter, take
from posteriori.linalg import triangular
from posteriori.model import Model, Observation
from posteriori.reductions.analysis.effects import Effect
from posteriori.reductions.analysis.linear import LinearGaussian, linear_gaussian
from posteriori.reductions.correlated.condensing import Windows, condensed
from posteriori.reductions.correlated.contrasts import GroupContrasts
from posteriori.reductions.equal_rows import kinds_of_rows
from posteriori.reductions.gaussian.blocks import from_group_columns, group_cholesky, group_columns
from posteriori.reductions.gaussian.collapse import effects_restorer, without_effects
from posteriori.reductions.gaussian.conditioning import conditioned
from posteriori.reductions.gaussian.elimination import MAX_VARYING_COLUMNS
from posteriori.reductions.gaussian.entries import dot, log_diagonal, sum_elements
from posteriori.reductions.gaussian.factors import NO_GROUP, GroupingFactor, grouping_factors
from posteriori.reductions.gaussian.groups import GroupElimination, StandardValues
from posteriori.reductions.gaussian.layout import EffectLayout
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics
from posteriori.reductions.gaussian.system import GaussianSystem
from posteriori.reductions.reduction import Reduction, chained

# In products, for one Gram matrix. Beyond this, a sampler does better on the rows themselves.
_MAX_GRAM_COST = 30_000_000
# As a share of the Gram matrix's diagonal. Where correlations are all but singular, the groups may
# explain a huge part of it, and rounding in that difference must not make a false peak.
_DIAGONAL_MARGIN = 1e-12


def collapse_correlated(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, with the integral as a factor."""
    reductions = []
    for observed in model.observations:
        if (reduction := _collapsed(model, observed)) is not None:
            reductions.append(reduction)
            model = reduction.model
    return reduce(chained, reductions) if reductions else None


def _collapsed(model: Model, observed: Observation) -> Reduction | None:
    rows = observed.distribution
    if not isinstance(rows, Correlated) or observed.weights is not None:
        return None
    independent = _with_unit_noise(observed, rows)
    others = tuple(other for other in model.observations if other is not observed)
    # As factors, the noise and its correlations keep their unknowns out of the effects.
    noise = (as_node(Gaussian.of(rows.distribution).sd), rows.weights)
    linear = linear_gaussian(Model(model.unknowns, (independent, *others), model.factors + noise))
    if linear is None or linear.observation is not independent:
        return None
    try:
        system = CorrelatedSystem(_layout(linear, rows), rows)
    except Unsuitable:
        return None
    linear = replace(linear, observation=observed)
    smaller = without_effects(model, linear, system.log_marginal + linear.constant)
    step = f"Condensed the {len(linear.response)} correlated rows of {observed.name!r} into "
    step += str(system.count)
    if not linear.effects:
        return Reduction(smaller, f"{step}.")
    names = listed(regressor.node.value for regressor in linear.effects)
    step += f", and integrated out {names}; these were drawn back exactly."
    way_back = cache(lambda: effects_restorer(linear, system))
    return Reduction(smaller, step, lambda *args: way_back()(*args))


def _with_unit_noise(observed: Observation, rows: Correlated) -> Observation:
    gaussian = Gaussian.of(rows.distribution)._replace(sd=np.ones(()))
    return replace(observed, distribution=gaussian.distribution())


def _layout(linear: LinearGaussian, rows: Correlated) -> EffectLayout:
    """The largest factor is eliminated group by group, of those that part no correlated rows."""

    def keeps_rows_together(factor: GroupingFactor) -> bool:
        is_own = _group_of_rows(factor, rows) == factor.groups
        return bool(np.all(is_own | (factor.groups == NO_GROUP)))

    layout = EffectLayout(linear, list(filter(keeps_rows_together, grouping_factors(linear)))[:1])
    if layout.width > MAX_VARYING_COLUMNS:
        raise Unsuitable
    return layout


def _group_of_rows(factor: GroupingFactor, rows: Correlated) -> IntArray:
    """For each row, the factor's last group among the rows that are correlated with it."""
    correlated = rows.cells.group
    greatest = np.zeros(correlated.max() + 1, int)
    np.maximum.at(greatest, correlated, factor.groups)
    return greatest[correlated]


class CorrelatedSystem(GaussianSystem):
    """The system whose Gram matrix is that of `count` whitened rows. Raises `Unsuitable`."""

    def __init__(self, layout: EffectLayout, rows: Correlated) -> None:
        self.shared, self.offset, self.low_rank = layout.shared_blocks, None, None
        self.size = sum(block.size for block in self.shared)
        self.precision, self.is_diagonal = 1.0, False

        design = layout.design(of_batch=True)
        triangle = triangular(design)
        as_if_independent = QRStatistics(
            np.zeros((0, 0, 0)), np.zeros((0, 0, len(design.T))), triangle
        )
        if not as_if_independent.is_finite:
            raise Unsuitable
        noise_guess = as_if_independent.residual_norm / np.sqrt(layout.rows) or 1.0
        self.conditioned = conditioned(as_if_independent, self.shared, noise_guess, False)
        given = [regressor.value.reshape(-1) for regressor in layout.linear.others]
        self.given = np.concatenate([*given, [-1.0]]) - self.conditioned.given_fit

        whitened = WhitenedRows(rows, design @ self.conditioned.change, layout.first_factor)
        self.count = whitened.few.length
        self.groups = whitened if layout.first_factor else None
        gram, log_constant = whitened.eliminated()
        self.log_marginal = self.conditioned.log_constant + log_constant
        self._eliminate_shared(gram, None)


class WhitenedRows(GroupElimination):
    """The rows of W S⁻¹ times the shared columns in `table`, and those of a factor's effects.

    With B the latter times Λ, and L L' = I + B'B in a group, integrating the group's effects out
    takes |L⁻¹B'E|² from the Gram matrix of the shared columns E, and log|L| from the density.
    """

    def __init__(self, rows: Correlated, table: FloatArray, factor: GroupingFactor | None) -> None:
        self.whitening: Whitening | GroupContrasts = rows.whitening
        self.weights, sorting, count = rows.weights, rows.whitening.sorting, len(table)
        self.blocks = factor.blocks if factor else []
        self.prior_cholesky = group_cholesky(self.blocks)
        self.own = [column[sorting] for column in factor.columns(np.ones(count))] if factor else []
        self.table, self.levels = table[sorting], factor.levels if factor else 0
        self.group = _group_of_rows(factor, rows)[sorting] if factor else np.zeros(count, int)
        sds, kinds = kinds_of_rows(as_node(Gaussian.of(rows.distribution).sd), count)
        self.inverse_sds, self.sd_kind = 1 / sds, kinds[sorting]
        correlated = rows.cells.group[sorting]
        has_one_sd_each = not np.diff(self.sd_kind)[np.diff(correlated) == 0].any()
        if isinstance(rows.structure, Exchangeable) and rows.shares is None and has_one_sd_each:
            self.whitening = contrasts = GroupContrasts(correlated)
            self.weights = contrasts.weights(as_node(rows.coefficients))
            self.table = contrasts.rotated(self.table)
            self.own = [contrasts.rotated(column[:, None])[:, 0] for column in self.own]

        windows = Windows(self.whitening.widths, self.whitening.firsts, self.sd_kind, self.group)
        has_own_sds = any(np.ndim(entry) for row in self.prior_cholesky for entry in row)
        self.few = condensed(windows, self.own, self.table, pools_groups=not has_own_sds)
        if self.few.length * table.shape[1] ** 2 > _MAX_GRAM_COST:
            raise Unsuitable

    def eliminated(self) -> tuple[Node, Operand]:
        """The Gram matrix of the shared columns, and the log of all the determinants."""
        few = self.few
        factors = take(self.weights, few.entries) * take(self.inverse_sds, few.sd_kinds)
        shared = _row_sums(factors, few.table, few.rows, few.length)
        gram = product(shared, shared, flip_a=True)
        log_determinants = _sum_of_logs(self.weights, self.whitening.diagonal)
        log_determinants += _sum_of_logs(self.inverse_sds, self.sd_kind)
        if not self.blocks:
            return gram, log_determinants

        own = [scatter([(factors * column, few.rows)], (few.length,)) for column in few.own]
        scaled = self._times_prior(own, few.labels[few.groups])
        cholesky = _cholesky_by_group(scaled, few.groups, len(few.labels))
        crossed = [_row_sums(column, shared, few.groups, len(few.labels)) for column in scaled]
        by_column = [[as_node(entry)[:, None] for entry in row] for row in cholesky]
        gram = gram * (1 + _DIAGONAL_MARGIN * np.eye(len(gram)))
        for explained in solve_entries(by_column, crossed):
            gram = gram - product(explained, explained, flip_a=True)
        return gram, log_determinants - sum_elements(few.members * log_diagonal(cholesky))

    def standard_values(
        self, normals: Mapping[Effect, Node], x: Tensor, offsets: Sequence[Operand] = ()
    ) -> StandardValues:
        """The groups' v = L'⁻¹ (z - L⁻¹ B'E x), given the shared values x, from all the rows."""
        inverse_sds = take(self.inverse_sds, self.sd_kind)

        def whitened(column: Tensor) -> Node:
            return self.whitening.times(self.weights, inverse_sds * column)

        scaled = self._times_prior(list(map(whitened, self.own)), self.group)
        cholesky = _cholesky_by_group(scaled, self.group, self.levels)
        residuals = whitened(self.table @ x)
        sums = [scatter([(column * residuals, self.group)], (self.levels,)) for column in scaled]
        pairs = zip(group_columns(self.blocks, normals), solve_entries(cholesky, sums), strict=True)
        v = solve_entries(cholesky, [z - shift for z, shift in pairs], transposed=True)
        log_jacobian = -sum_elements(log_diagonal(cholesky))
        return StandardValues(from_group_columns(self.blocks, v), log_jacobian)

    def _times_prior(self, own: list[Node], labels: IntArray) -> list[Node]:
        """The columns of B, for rows in the groups with these labels."""

        def in_rows(entry: Operand) -> Operand:
            return take(as_node(entry), labels) if np.ndim(entry) else entry

        return [
            as_node(dot(own[c:], [in_rows(row[c]) for row in self.prior_cholesky[c:]]))
            for c in range(len(own))
        ]


def _row_sums(factors: Node, table: Tensor, targets: IntArray, count: int) -> Node:
    """Each row of the table times its factor, added up in that target of `count` rows."""
    length, width = table.shape
    spread = take(factors, np.repeat(np.arange(length), width))
    positions = positions_of((count, width))[targets].ravel()
    sums = scatter([(spread * table.reshape(-1), positions)], (count * width,))
    return sums.reshape(count, width)


def _cholesky_by_group(columns: list[Node], groups: IntArray, count: int) -> Entries:
    """The factor of I + B'B in each group."""
    return factor_entries(
        [
            [scatter([(a * b, groups)], (count,)) + float(a is b) for b in columns[: k + 1]]
            for k, a in enumerate(columns)
        ]
    )


def _sum_of_logs(values: Node, positions: IntArray) -> Node:
    distinct, counts = np.unique(positions, return_counts=True)
    return sum_elements(np.log(take(values, distinct)) * counts)
