"""Integrating out the effects of one grouping factor, each group by itself.

Group j has the rows R_j b_j + C_j x in the statistics, where b_j = Λ v_j and x is shared. With
B_j = R_j Λ and K_j = I + B_j B_j' / noise², integrating out the standard normal v_j leaves

    |K_j|^(-1/2) exp(-x' C_j' K_j⁻¹ C_j x / (2 noise²)).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, Operand, Tensor, as_node
from posteriori.graph.matrices import Entries, solve_entries
from posteriori.graph.structure import take
from posteriori.reductions.analysis.effects import Effect
from posteriori.reductions.gaussian.blocks import (
    EffectBlock,
    from_group_columns,
    group_cholesky,
    group_columns,
)
from posteriori.reductions.gaussian.entries import (
    add_up,
    cholesky_of_identity_plus,
    dot,
    log_diagonal,
    sum_elements,
    symmetric_positions,
)
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics

# In numbers, which is 240 MB: the products C_j'C_j that are kept for all kinds of group.
MAX_POOLED_SIZE = 30_000_000
# Groups whose R_j differ only by rounding count as alike: in this many last bits, or this share.
_ROUNDED_BITS = 8
_ROUNDED_SHARE = 1e-13


class StandardValues(NamedTuple):
    """Each effect's v, as a map of standard normal values, and the log Jacobian of that map."""

    values: dict[Effect, Node]
    log_jacobian: Operand


class GroupElimination:
    """The groups' share of the shared columns' Gram matrix, and of the log marginal likelihood.

    `gram` is Σ_j C_j' K_j⁻¹ C_j, and `half_log_determinant` is Σ_j log|K_j| / 2. Groups
    with equal B_j are of one kind, and are pooled, so the cost grows only with the kinds.
    """

    def __init__(
        self, statistics: QRStatistics, blocks: Sequence[EffectBlock], precision: Operand
    ) -> None:
        self.statistics, self.blocks, self.precision = statistics, blocks, precision
        self.prior_cholesky = group_cholesky(blocks)
        _, q, width = statistics.crossed.shape
        examples, kind = self._kinds()
        if len(examples) * (q * width) ** 2 > MAX_POOLED_SIZE:
            raise Unsuitable
        members = np.bincount(kind)

        cholesky = cholesky_of_identity_plus(self._scaled(statistics.own[examples]), precision)
        self.half_log_determinant = sum_elements(members * log_diagonal(cholesky))
        inverse = _lower_triangle_of_inverse(cholesky)

        products = pooled_products(statistics.crossed, kind, members)
        weights = np.concatenate([np.broadcast_to(entry, members.shape) for entry in inverse])
        self.gram = take(as_node(products.T @ weights), symmetric_positions(width))

    def _kinds(self) -> tuple[IntArray, IntArray]:
        """One group of each kind, and the kind of each group."""
        own = self.statistics.own
        has_own_sds = any(np.ndim(entry) for row in self.prior_cholesky for entry in row)
        if has_own_sds:
            return np.arange(len(own)), np.arange(len(own))
        return kinds_of(own)

    def _scaled(self, own: FloatArray) -> Entries:
        """B = R Λ for these groups' R. In a balanced design one B serves them all."""
        q = own.shape[1]
        if np.allclose(own, own[0], rtol=_ROUNDED_SHARE, atol=0):
            own = own[0]

        def entry(a: int, c: int) -> Operand:
            column = [self.prior_cholesky[k][c] for k in range(c, q)]
            return dot([own[..., a, k] for k in range(c, q)], column)

        return [[entry(a, c) for c in range(q)] for a in range(q)]

    def offset_products(self, offsets: Sequence[Node]) -> tuple[Operand, Operand]:
        """Σ_j C_j' K_j⁻¹ w_j and Σ_j w_j' K_j⁻¹ w_j, for offsets w_j to the groups' q rows."""
        own, crossed, _ = self.statistics
        cholesky = cholesky_of_identity_plus(self._scaled(own), self.precision)
        white = solve_entries(cholesky, list(offsets))
        solved = solve_entries(cholesky, white, transposed=True)
        with_columns = add_up(entry @ crossed[:, a] for a, entry in enumerate(solved))
        return with_columns, sum_elements(dot(white, white))

    def standard_values(
        self, normals: Mapping[Effect, Node], x: Tensor, offsets: Sequence[Operand] = ()
    ) -> StandardValues:
        """The groups' v given the shared values x, and any `offsets` w_j to their rows.

        v_j = L'⁻¹ (z_j - L⁻¹ B_j' (C_j x + w_j) / noise²), where L L' = I + B_j' B_j / noise².
        """
        own, crossed, _ = self.statistics
        count, q, _ = own.shape
        transposed = list(zip(*self._scaled(own), strict=True))
        cholesky = cholesky_of_identity_plus(transposed, self.precision)
        residuals = [
            (crossed[:, a] @ x + offset) * self.precision
            for a, offset in enumerate(offsets or [0.0] * q)
        ]
        shifts = solve_entries(cholesky, [dot(row, residuals) for row in transposed])
        pairs = zip(group_columns(self.blocks, normals), shifts, strict=True)
        v = solve_entries(cholesky, [z - shift for z, shift in pairs], transposed=True)
        log_jacobian = -count * np.mean(log_diagonal(cholesky))
        return StandardValues(from_group_columns(self.blocks, v), log_jacobian)


def kinds_of(own: FloatArray) -> tuple[IntArray, IntArray]:
    """One group for each distinct R_j, and which of those each group is like."""
    bits = np.ascontiguousarray(own).view(np.int64).reshape(len(own), -1) >> _ROUNDED_BITS
    # Sorting a group's entries as one string of bytes is much faster than `axis=0`.
    keys = bits.view(f"V{bits.shape[1] * 8}") if bits.shape[1] > 1 else bits
    _, examples, kind = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return examples, kind


def _lower_triangle_of_inverse(cholesky: Entries) -> list[Operand]:
    """The entries of (L L')⁻¹ on and below the diagonal, row by row."""
    q = len(cholesky)
    # Column a of L⁻¹, from row a down
    columns = [
        solve_entries([row[a:] for row in cholesky[a:]], [1.0] + [0.0] * (q - a - 1))
        for a in range(q)
    ]
    return [
        add_up(x * y for x, y in zip(columns[a], columns[c][a - c :], strict=True))
        for a in range(q)
        for c in range(a + 1)
    ]


def pooled_products(crossed: FloatArray, kind: IntArray, members: IntArray) -> FloatArray:
    """What each entry of the lower triangle of K⁻¹ multiplies in Σ_j C_j' K⁻¹ C_j.

    There is a row for each entry and kind, which holds the upper triangle of that matrix.
    """
    count, q, width = crossed.shape
    rows = crossed.reshape(count, -1)
    by_kind, starts = np.argsort(kind, kind="stable"), np.cumsum(members) - members
    products = np.empty((len(members), q * width, q * width))
    # Kinds with equally many members take one stacked product.
    for size in np.unique(members):
        kinds = np.flatnonzero(members == size)
        stacked = rows[by_kind[starts[kinds, None] + np.arange(size)]]
        products[kinds] = stacked.mT @ stacked

    by_entry, upper = products.reshape(-1, q, width, q, width), np.triu_indices(width)
    triangles = []
    for a in range(q):
        for c in range(a + 1):
            mirrored = by_entry[:, c, :, a] if a != c else 0
            triangles.append((by_entry[:, a, :, c] + mirrored)[:, *upper])
    return np.concatenate(triangles)
