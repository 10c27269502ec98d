"""Groups within groups, as pupils within schools, both integrated out.

An inner group touches only its own outer one. So the inner groups are eliminated one by one, then
the outer ones likewise, and nothing fills in.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from posteriori.graph import Node, as_node
from posteriori.graph.matrices import factor_entries, solve_entries
from posteriori.graph.structure import broadcast_to, positions_of, scatter, take
from posteriori.reductions.analysis.effects import Effect
from posteriori.reductions.gaussian.blocks import EffectBlock, group_root
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics, statistics_of_rows
from posteriori.reductions.gaussian.system import GaussianSystem, dot, group_normals, group_values


class Outer(NamedTuple):
    """The r effects of each outer group, and the `parents` of the inner groups.

    `crossed`, shaped (inner group, q, r), is the part of their columns that the inner ones span.
    The rest has `products` with itself and then the shared columns, shaped (outer group, r, all).
    """

    blocks: Sequence[EffectBlock]
    parents: np.ndarray
    crossed: np.ndarray
    products: np.ndarray


def parents_of(inner: np.ndarray, outer: np.ndarray, count: int) -> np.ndarray | None:
    """The outer group of each of `count` inner ones, if it has only one. Rows without have -1."""
    both, parents = np.minimum(inner, outer) >= 0, np.zeros(count, int)
    parents[inner[both]] = outer[both]
    return parents if np.array_equal(parents[inner[both]], outer[both]) else None


def nested_squares(
    groups: Sequence[np.ndarray],
    columns: Sequence[list[np.ndarray]],
    table: np.ndarray,
    blocks: Sequence[EffectBlock],
    parents: np.ndarray,
) -> tuple[QRStatistics, Outer]:
    """From each row's inner and outer group, the columns of both, and the shared `table`."""
    (inner, outer), r = groups, len(columns[1])
    table = np.array([*columns[1], *table.T]).T
    own, crossed, shared = statistics_of_rows(np.maximum(inner, 0), len(parents), columns[0], table)
    outer = np.where(inner < 0, np.maximum(outer, 0), parents[inner])
    levels = len(blocks[0].effect.deviation)
    products = [[np.bincount(outer, a * b, levels) for b in table.T] for a in table.T[:r]]
    rest = Outer(blocks, parents, crossed[..., :r], np.moveaxis(np.array(products), 2, 0))
    return QRStatistics(own, crossed[..., r:], shared[:, r:]), rest


class NestedSystem(GaussianSystem):
    """A `GaussianSystem` whose groups lie within `outer` ones."""

    def __init__(self, outer: Outer, *arguments: Any) -> None:
        self.outer = outer
        super().__init__(*arguments)

    def _eliminate_groups(self) -> Any:
        """Less Σ_k E_k'E_k / noise², with E = L⁻¹Λ'B and L L' = I + Λ'AΛ / noise².

        (A, B) are an outer group's products once its inner groups are eliminated.
        """
        gram = super()._eliminate_groups()
        products, root = self._outer_products(), group_root(self.outer.blocks)
        r = len(root)
        self.outer_root = [[*row, *[0.0] * (r - len(row))] for row in root]
        columns = list(zip(*self.outer_root, strict=True))
        scaled = [dot([_across(x) for x in column], products) for column in columns]
        self.outer_low = factor_entries(
            [
                [
                    dot([row[:, s] for s in range(r)], columns[c]) * self.precision + float(a == c)
                    for c in range(a + 1)
                ]
                for a, row in enumerate(scaled)
            ]
        )
        self.log_marginal -= np.sum(sum(np.log(self.outer_low[a][a]) for a in range(r)))
        low = [[_across(x) for x in row] for row in self.outer_low]
        self.explained = solve_entries(low, [row[:, r:] for row in scaled])
        # Where outer effects explain a whole column, rounding must not leave less than nothing.
        floor = np.diag(1e-14 * np.square(self.squares.crossed).sum((0, 1)))
        return gram + floor - sum(each.T @ each for each in self.explained) * self.precision

    def _outer_products(self) -> list[Any]:
        """For each outer effect, Σ_j O_j' K_j⁻¹ (O_j, C_j) and the rest, as (outer group, all)."""
        _, parents, own, rest = self.outer
        (levels, r, width), q = rest.shape, own.shape[1]
        rest = np.concatenate([rest[..., :r], rest[..., r:] @ self.change], axis=2)
        whole = np.concatenate([own, self.squares.crossed], axis=2)
        # Inner groups of one kind and one parent are pooled.
        pairs, pair = np.unique(self.kind * levels + parents, return_inverse=True)
        kinds, places = pairs // levels, positions_of((levels, width))[pairs % levels]
        weights = [
            take(broadcast_to(as_node(x), (int(self.kind.max()) + 1,)), kinds) for x in self.weights
        ]
        found = []
        for s in range(r):
            pooled = np.zeros((len(weights), len(pairs), width))
            for table, a, c in zip(pooled, *np.tril_indices(q), strict=True):
                both = (
                    own[:, a, s, None] * whole[:, c] + (a != c) * own[:, c, s, None] * whole[:, a]
                )
                np.add.at(table, pair, both)
            terms = as_node(sum(_across(x) * y for x, y in zip(weights, pooled, strict=True)))
            found.append(scatter([(terms, places)], (levels, width)) + rest[:, s])
        return found

    def _draw_groups(
        self, normals: dict[Effect, Node], x: Any, found: dict[Effect, Any], offsets: Sequence[Any]
    ) -> Any:
        """The outer effects given the shared values x, and then the inner ones given both."""
        blocks, parents, crossed, _ = self.outer
        pairs = zip(group_normals(blocks, normals), self.explained, strict=True)
        white = [z - (each @ x) * self.precision for z, each in pairs]
        v = solve_entries(self.outer_low, white, transposed=True)
        found |= group_values(blocks, v)
        effects = [take(as_node(dot(row, v)), parents) for row in self.outer_root]
        offsets = [dot(list(rows.T), effects) for rows in crossed.swapaxes(0, 1)]
        log_jacobian = -np.sum(sum(np.log(row[-1]) for row in self.outer_low))
        return log_jacobian + super()._draw_groups(normals, x, found, offsets)


def _across(x: Any) -> Any:
    """A value per group, ready to scale that group's row."""
    return x[:, None] if np.ndim(x) else x
