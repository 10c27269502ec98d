"""`MixedSystem`: a mixed model's elimination, in units of the noise as in lme4.

With Λ the Cholesky factor of a group's prior covariance over the noise, group j of the first factor
has K_j = I + R_j Λ Λ' R_j', and adds C_j' K_j⁻¹ C_j to the Gram matrix of the later columns. Groups
with equal R_j are of one kind, and share K_j. Later effects add (Λ Λ')⁻¹, and are eliminated by a
Cholesky factor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node
from posteriori.graph.structure import positions_of
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, size_of
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.groups import MAX_POOLED_SIZE, kinds_of, pooled_products
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.mixed.levels import Levels
from posteriori.reductions.gaussian.mixed.program import (
    Cells,
    DenseTriangle,
    Program,
    lower_triangle,
)
from posteriori.reductions.gaussian.mixed.statistics import statistics_of

# Added to a later effect's variance over that of the noise, so that an sd of 0 has a precision.
_LEAST_VARIANCE = 1e-100
# In numbers: the products C_j'C_j of all kinds of group in all outer groups. With a crossed factor
# most of them may be 0, so more are left to the sparse system.
_MOST_POOLED_IF_CROSSED = 4_000_000
_ZERO = -1  # in place of an argument's position


class Scales(NamedTuple):
    """A point's cells. `relative` has each argument over the noise, and last a 0."""

    arguments: Cells
    noise: Cells
    variance: Cells
    inverse_noise: Cells
    relative: Cells


class Power(NamedTuple):
    """Cells that multiply the likelihood, each to some power."""

    cells: Cells
    exponents: FloatArray | float = 1.0


class Factored(NamedTuple):
    """`fronts` have each outer group's matrix with its later columns, and last the dense matrix.

    The `powers` make up the determinants. `given` has the values of the dense matrix's last
    columns, and `explained` minus their product with its factor's last rows.
    """

    fronts: list[Cells]
    powers: list[Power]
    given: Cells
    explained: Cells


class MixedSystem:
    """A point is the values of the `arguments`, one after another. Raises `Unsuitable`.

    They are the noise, the regressors that are not integrated out, and the effects' scales.
    """

    def __init__(self, linear: LinearGaussian, levels: Levels) -> None:
        self.levels, self.statistics = levels, statistics_of(linear, levels)
        self.arguments: list[Node] = [linear.noise, *(other.value for other in linear.others)]
        # For the factors and the varying coefficients, where the entries of Λ are in a point
        self.nested_roots = [self._roots_of(x.regressors, x.levels) for x in levels.nested]
        self.crossed_roots = [self._roots_of(x.regressors, x.levels) for x in levels.crossed]
        self.varying_roots = [self._root_of(regressor) for regressor in levels.varying]
        self.point_size = sum(argument.size for argument in self.arguments)

        own, links, panels, _ = self.statistics
        self.examples, self.kind = kinds_of(own)
        outer_groups = len(panels[0])
        pools, pool = np.unique(self.kind * outer_groups + levels.parents[0], return_inverse=True)
        most = _MOST_POOLED_IF_CROSSED if levels.crossed else MAX_POOLED_SIZE
        if len(pools) * links[0].size ** 2 > most:
            raise Unsuitable
        self._pool_kinds, self._pool_parents = np.divmod(pools, outer_groups)
        products = pooled_products(links, pool, np.bincount(pool))
        self._products = products.reshape(-1, len(pools), products.shape[1])

    def _root_of(self, regressor: Regressor) -> IntArray:
        """The positions of Λ, for each of the regressor's independent parts."""
        block, shape = block_of(regressor), regressor.node.shape
        scale = block.scale
        positions = sum(argument.size for argument in self.arguments) + positions_of(scale.shape)
        self.arguments.append(scale)
        if not block.effect.correlated:
            return np.broadcast_to(positions, shape).reshape(-1, 1, 1)
        positions = np.where(np.tri(len(scale), dtype=bool), positions, _ZERO)
        return np.broadcast_to(positions, (block.size // len(scale), *scale.shape))

    def _roots_of(self, regressors: Sequence[Regressor], levels: int) -> IntArray:
        """The positions of the Λ that all groups of a factor share."""
        order = size_of(regressors) // levels
        root, start = np.full((order, order), _ZERO), 0
        for parts in map(self._root_of, regressors):
            for part in parts[: len(parts) // levels]:
                root[start : start + len(part), start : start + len(part)] = part
                start += len(part)
        return root

    def scales(self, program: Program) -> Scales:
        """Read a point from the first rows of the inputs."""
        arguments = program.read(np.arange(self.point_size))
        noise = arguments[0]
        variance, inverse_noise = program.product(noise, arguments[[0, 0]])
        program.invert_root(inverse_noise)
        relative = np.append(program.product(arguments, inverse_noise), program.zeros(1))
        return Scales(arguments, noise, variance, inverse_noise, relative)

    def factor(self, program: Program, scales: Scales) -> Factored:
        """Eliminate all effects."""
        levels, changed = self.levels, self.statistics.conditioned
        count = levels.dense_effects
        dense = DenseTriangle(program, count + levels.given, count)
        fronts = self._fronts(program, dense.cells)
        powers = [self._add_first_factor(program, scales, fronts[0])]
        powers += self._add_priors(program, scales, fronts)
        for front, factor in zip(fronts, levels.nested[1:], strict=False):
            program.eliminate(front, factor.per_group)
            powers.append(Power(front.diagonal(axis1=1, axis2=2)[:, : factor.per_group]))
        dense.factor()
        powers.append(Power(dense.cells.diagonal()[:count]))

        given, explained = program.zeros(levels.given), program.zeros(count)
        program.add(given, np.append(np.zeros(levels.given - 1), -1.0) - changed.given_fit)
        program.add(given[:-1], 1.0, scales.arguments[1 : levels.given])
        program.subtract_products(explained, dense.cells[count:, :count], given[:, None])
        return Factored(fronts, powers, given, explained)

    def _fronts(self, program: Program, dense: Cells) -> list[Cells]:
        """A group's later columns are the very cells of its outer group, so its updates add up."""
        *panels, of_dense = self.statistics.panels
        fronts = [dense[None]]
        program.add(dense, np.tril(of_dense[0]))
        for panel, parents in zip(panels[::-1], self.levels.parents[:0:-1], strict=True):
            groups, width, own = panel.shape
            front = np.zeros((groups, width, width), int)
            front[:, :, :own] = program.zeros(*panel.shape)
            front[:, own:, own:] = fronts[0][parents]
            program.add(front[:, :, :own], panel)
            fronts.insert(0, front)
        return fronts

    def _add_first_factor(self, program: Program, scales: Scales, front: Cells) -> Power:
        own = self.statistics.own[self.examples]
        inverses, inverse_roots = program.inverses(own, scales.relative[self.nested_roots[0]], 1.0)
        weights = inverses.T
        # The products are listed by columns, so those among the dense columns come last.
        columns, rows = np.triu_indices(front.shape[1])
        order = self.levels.dense_effects + self.levels.given
        split = len(rows) - order * (order + 1) // 2
        of_outer, of_dense = self._products[..., :split], self._products[..., split:]
        if split:
            targets = front[:, rows[:split], columns[:split]][self._pool_parents]
            program.add(targets, of_outer, weights[:, self._pool_kinds, None])
            firsts = self._pool_kinds.searchsorted(np.arange(len(self.examples)))
            of_dense = np.add.reduceat(of_dense, firsts, axis=1)
        targets = front[0, rows[split:], columns[split:]]
        program.add_matrix_product(targets, of_dense.reshape(weights.size, -1), weights.ravel())
        return Power(inverse_roots, np.bincount(self.kind).astype(float))

    def _add_priors(self, program: Program, scales: Scales, fronts: Sequence[Cells]) -> list[Power]:
        levels, dense = self.levels, fronts[-1][0]
        powers: list[Power] = []

        def add_precisions(blocks: Cells, roots: IntArray) -> None:
            count, order, _ = roots.shape
            identities = np.eye(order)[None].repeat(count, axis=0)
            inverses, inverse_roots = program.inverses(
                identities, scales.relative[roots], _LEAST_VARIANCE
            )
            rows, columns = lower_triangle(order, order)
            program.add(blocks[:, rows, columns], 1.0, inverses)
            powers.append(Power(inverse_roots, len(blocks) / count))

        def add_in_dense(start: int, size: int, roots: IntArray) -> int:
            places = start + np.arange(size).reshape(-1, roots.shape[1])
            add_precisions(dense[places[:, :, None], places[:, None]], roots)
            return start + size

        for front, root in zip(fronts, self.nested_roots[1:], strict=False):
            add_precisions(front, root[None])
        start = 0
        for factor, root in zip(levels.crossed, self.crossed_roots, strict=True):
            start = add_in_dense(start, factor.size, root[None])
        known = self.statistics.conditioned.prior_rows
        program.add(dense[start:, start:], np.tril(known.T @ known), scales.variance)
        start += size_of(levels.fixed)
        for regressor, roots in zip(levels.varying, self.varying_roots, strict=True):
            are_alike = (roots == roots[0]).all()
            start = add_in_dense(start, regressor.node.size, roots[:1] if are_alike else roots)
        return powers
