"""Groups within groups, as pupils within schools, both integrated out.

An inner group touches only its own outer one. So the inner groups are eliminated one by one, then
the outer ones likewise, and nothing fills in. Once its inner groups are gone, let outer group k
have the products A_k of its columns with themselves and B_k with the shared ones. With

    L_k L_k' = I + Λ' A_k Λ / noise²,    E_k = L_k⁻¹ Λ' B_k,

eliminating it takes E_k' E_k / noise² from the Gram matrix, and log|L_k| from the log likelihood.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, Operand, Tensor, as_node
from posteriori.graph.matrices import Entries, factor_entries, solve_entries
from posteriori.graph.structure import broadcast_to, positions_of, scatter, take
from posteriori.reductions.analysis.effects import Effect
from posteriori.reductions.gaussian.blocks import (
    EffectBlock,
    from_group_columns,
    group_cholesky,
    group_columns,
)
from posteriori.reductions.gaussian.entries import add_up, dot, log_diagonal, sum_elements
from posteriori.reductions.gaussian.factors import NO_GROUP
from posteriori.reductions.gaussian.groups import GroupElimination, StandardValues
from posteriori.reductions.gaussian.layout import EffectLayout
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics, statistics_of_rows

# As a share of a column's sum of squares. Where the outer effects explain the whole column, this
# margin keeps rounding from leaving less than nothing.
_ROUNDING_MARGIN = 1e-14


class OuterStatistics(NamedTuple):
    """The r effects of each outer group, and the `parents` of the inner groups.

    `crossed`, shaped (inner group, q, r), is the part of their columns that the inner ones span.
    The rest has `products` with itself and then the shared columns, shaped (outer group, r, all).
    """

    blocks: Sequence[EffectBlock]
    parents: IntArray
    crossed: FloatArray
    products: FloatArray

    def with_changed_columns(self, change: FloatArray) -> "OuterStatistics":
        """For the shared columns times a matrix."""
        r = self.products.shape[1]
        own, shared = self.products[..., :r], self.products[..., r:]
        return self._replace(products=np.concatenate([own, shared @ change], axis=2))


def nested_statistics(layout: EffectLayout) -> tuple[QRStatistics, OuterStatistics]:
    """The statistics of a layout's inner factor, and those of its outer one."""
    assert layout.nesting is not None
    inner, (outer, parents) = layout.factors[0], layout.nesting
    row_scale = layout.linear.row_scale
    outer_columns = outer.columns(row_scale)
    r = len(outer_columns)

    # The outer columns pass as shared ones, since each inner group sees only one outer group.
    table = np.array([*outer_columns, *layout.design().T]).T
    own, crossed, shared = statistics_of_rows(
        inner.group_indices, inner.levels, inner.columns(row_scale), table
    )
    outer_groups = np.where(inner.groups == NO_GROUP, outer.group_indices, parents[inner.groups])
    products = np.array(
        [[np.bincount(outer_groups, a * b, outer.levels) for b in table.T] for a in table.T[:r]]
    )
    statistics = QRStatistics(own, crossed[..., r:], shared[:, r:])
    if not (statistics.is_finite and np.isfinite(products).all()):
        raise Unsuitable
    by_group = np.moveaxis(products, 2, 0)
    return statistics, OuterStatistics(outer.blocks, parents, crossed[..., :r], by_group)


class NestedElimination(GroupElimination):
    """The elimination of inner groups, and then of the `outer` ones."""

    def __init__(
        self,
        statistics: QRStatistics,
        blocks: Sequence[EffectBlock],
        precision: Operand,
        outer: OuterStatistics,
    ) -> None:
        super().__init__(statistics, blocks, precision)
        self.outer = outer
        lower_triangle = group_cholesky(outer.blocks)
        r = len(lower_triangle)
        self.outer_prior_cholesky = [[*row, *[0.0] * (r - len(row))] for row in lower_triangle]
        prior_columns = list(zip(*self.outer_prior_cholesky, strict=True))

        # Row a of Λ' (A_k, B_k), shaped (outer group, all)
        products = self._outer_products()
        scaled = [as_node(dot(map(_per_row, column), products)) for column in prior_columns]

        def posterior_precision(a: int, c: int) -> Operand:
            row = [scaled[a][:, s] for s in range(r)]
            return dot(row, prior_columns[c]) * precision + float(a == c)

        self.outer_cholesky = factor_entries(
            [[posterior_precision(a, c) for c in range(a + 1)] for a in range(r)]
        )
        self.half_log_determinants.append(sum_elements(log_diagonal(self.outer_cholesky)))

        per_row: Entries = [[_per_row(entry) for entry in row] for row in self.outer_cholesky]
        self.explained: list[Node] = solve_entries(per_row, [row[:, r:] for row in scaled])
        margin = np.diag(_ROUNDING_MARGIN * np.square(statistics.crossed).sum((0, 1)))
        self.gram = self.gram + margin - add_up(row.T @ row for row in self.explained) * precision

    def _outer_products(self) -> list[Node]:
        """The rows of (A_k, B_k), each shaped (outer group, all).

        Inner group j, in whose rows the outer columns are O_j, adds O_j' K_j⁻¹ (O_j, C_j).
        """
        _, parents, outer_rows, beyond_inner = self.outer
        levels, r, width = beyond_inner.shape
        q = outer_rows.shape[1]
        all_rows = np.concatenate([outer_rows, self.statistics.crossed], axis=2)

        # Inner groups of one kind and one parent are pooled.
        pools, pool = np.unique(self.kind * levels + parents, return_inverse=True)
        kind_count = int(self.kind.max()) + 1
        inverse = [
            take(broadcast_to(as_node(entry), (kind_count,)), pools // levels)
            for entry in self.inverse
        ]
        positions = positions_of((levels, width))[pools % levels]

        rows = []
        for s in range(r):
            total: Operand = 0.0
            for entry, a, c in zip(inverse, *np.tril_indices(q), strict=True):
                direct = outer_rows[:, a, s, None] * all_rows[:, c]
                mirrored = (a != c) * outer_rows[:, c, s, None] * all_rows[:, a]
                pooled = np.zeros((len(pools), width))
                np.add.at(pooled, pool, direct + mirrored)
                total = total + _per_row(entry) * pooled
            by_group = scatter([(as_node(total), positions)], (levels, width))
            rows.append(by_group + beyond_inner[:, s])
        return rows

    def standard_values(
        self, normals: Mapping[Effect, Node], x: Tensor, offsets: Sequence[Operand] = ()
    ) -> StandardValues:
        """The outer effects given the shared values x, and then the inner ones given both."""
        assert not offsets
        blocks, parents, outer_rows, _ = self.outer
        pairs = zip(group_columns(blocks, normals), self.explained, strict=True)
        shifted = [z - (explained @ x) * self.precision for z, explained in pairs]
        v = solve_entries(self.outer_cholesky, shifted, transposed=True)

        of_parent = [take(as_node(dot(row, v)), parents) for row in self.outer_prior_cholesky]
        from_outer = [dot(rows.T, of_parent) for rows in outer_rows.swapaxes(0, 1)]
        inner = super().standard_values(normals, x, from_outer)
        return StandardValues(
            from_group_columns(blocks, v) | inner.values,
            -sum_elements(log_diagonal(self.outer_cholesky)) + inner.log_jacobian,
        )


def _per_row(entry: Operand) -> Operand:
    """An entry with a value per group, shaped to scale that group's row of a table."""
    return as_node(entry)[:, None] if np.ndim(entry) else entry
