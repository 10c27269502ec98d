"""Gaussian effects under a Gaussian likelihood, as graphs in the unknowns that set their scales.

Two graphs come out: the likelihood with the effects integrated out, and the map from standard
normal values to the effects' conditional posterior. Group effects are eliminated first, each
group by itself, and the shared ones after them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from posteriori.graph import Node, as_node, cholesky, solve_triangular
from posteriori.graph.matrices import Entries, factor_entries, solve_entries
from posteriori.graph.structure import positions_of, take
from posteriori.linalg import triangular
from posteriori.reductions.analysis.effects import Effect, by_effect
from posteriori.reductions.gaussian.blocks import EffectBlock, Scaling, group_root
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.low_rank import LowRankEffects
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics

_ROUNDING = 1e-12
_MOST_POOLED_NUMBERS = 30_000_000


class Offset(NamedTuple):
    """A vector w that is added to the residuals, as the squares see it.

    `own` is its part along each of the q columns of the groups. For the rest of it, `shared` has
    the products with the shared columns, and `square` the one with itself.
    """

    own: Sequence[Node]
    shared: Node
    square: Node


class GaussianSystem:
    """The likelihood exp(-squares / (2 noise²)), with standard normal or flat priors.

    The shared columns are those of the `shared` blocks, of which the fixed ones must come first;
    then those of the `given` values, which are not eliminated; then the response. `noise_guess`
    only conditions the arithmetic. `wide` effects are eliminated between the groups and the rest.
    """

    def __init__(
        self,
        squares: QRStatistics,
        grouped: Sequence[EffectBlock],
        shared: Sequence[EffectBlock],
        given: Sequence[Node] = (),
        noise: Any = 1.0,
        noise_guess: float = 1.0,
        offset: Offset | None = None,
        rows: int = 0,
        wide: LowRankEffects | None = None,
    ) -> None:
        self.offset, self.wide = offset, wide
        self.grouped, self.shared, self.precision = grouped, shared, 1 / (noise * noise)
        self.size = sum(each.effect.size for each in shared)
        self.is_diagonal = not (grouped or wide) and all(each.is_fixed for each in shared)
        self.squares, prior = self._conditioned(squares, noise_guess)
        self.squares = wide.beside(self.squares) if wide else self.squares
        self.given: Any = np.concatenate([*(each.reshape(-1) for each in given), [-1.0]])
        self.given = self.given - self.given_shift

        gram: Any = self.squares.shared.T @ self.squares.shared
        self.log_marginal: Any = self.constant
        if grouped:
            self.own_root = group_root(grouped)
            gram = gram + self._eliminate_groups()
        if wide:
            gram, change = wide.eliminate(gram, self.precision)
            self.log_marginal += change
        if self.is_diagonal and 0 < rows <= self.size and type(noise) is Node:
            # With no residual to outweigh it, rounding would make the density soar at tiny noise.
            sizes = np.diagonal(gram)
            floor = np.where(np.arange(len(sizes)) < self.size, sizes[: self.size].max(), sizes)
            gram = gram + np.diag(1e-13 * floor)
        self._eliminate_shared(gram, prior.T @ prior)

    def _conditioned(self, squares: QRStatistics, noise: float) -> tuple[QRStatistics, np.ndarray]:
        """Subtract a least-squares fit and whiten the fixed columns, so that a Gram matrix is safe.

        Returns the new squares, and the rows of the fixed blocks' priors.
        """
        fixed = [each for each in self.shared if each.is_fixed]
        count, width = sum(each.effect.size for each in fixed), squares.shared.shape[1]
        change, proper, start = np.eye(width), np.zeros(width, bool), 0
        for each in fixed:
            span = slice(start, start := start + each.effect.size)
            if each.effect.scale is not None:
                change[span, span] = as_node(each.root_matrix(each.effect.size)).value
                proper[span] = True
        prior = np.eye(width)[proper]
        data = np.concatenate([squares.shared, squares.crossed.reshape(-1, width)]) @ change
        rows = np.concatenate([data / noise, prior, np.zeros((width, width))])
        fitted = np.r_[:count, self.size : width]
        factor = triangular(rows[:, fitted])
        pivots = np.abs(np.diagonal(factor))[:count]
        if not (pivots > 1e-13 * np.linalg.norm(factor[:, :count], axis=0) * ~proper[:count]).all():
            raise Unsuitable

        self.whitening = np.linalg.inv(factor[:count, :count])
        self.given_shift = np.zeros(width - self.size)
        if width - self.size > 1:
            rest = factor[count:, count:]
            self.given_shift[:-1] = np.linalg.lstsq(rest[:, :-1], rest[:, -1])[0]
        # A fixed value is whitening @ (the new ones) + regression @ (the given less their fit).
        step = np.eye(width)
        step[self.size : -1, -1] = -self.given_shift[:-1]
        step[:count, self.size :] = (
            -self.whitening @ factor[:count, count:] @ step[self.size :, self.size :]
        )
        if self.is_diagonal and count:
            whitened = data[:, :count] @ self.whitening
            self.whitening = self.whitening @ np.linalg.svd(whitened)[2].T
        step[:count, :count] = self.whitening
        self.regression = step[:count, self.size :]
        self.log_whitening = -np.log(pivots).sum()
        self.constant = self.log_whitening + (count - len(prior)) / 2 * np.log(2 * np.pi)
        self.change = change = change @ step
        return QRStatistics(
            squares.own, squares.crossed @ change, squares.shared @ change
        ), prior @ step

    def _eliminate_groups(self) -> Any:
        """Σ_j C_j' K_j⁻¹ C_j with K_j = I + B_j B_j'. Groups with equal B_j are pooled first."""
        own, crossed, _ = self.squares
        count, q, width = crossed.shape
        if any(np.ndim(entry) for row in self.own_root for entry in row):
            first = kind = np.arange(count)
        else:
            rounded = np.ascontiguousarray(own).view(np.int64).reshape(count, -1) >> 8
            keys = rounded.view(f"V{rounded.shape[1] * 8}").ravel() if q > 1 else rounded.ravel()
            _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
        if len(first) * (q * width) ** 2 > _MOST_POOLED_NUMBERS:
            raise Unsuitable
        sizes = np.bincount(kind)
        pooled = _pooled_products(crossed.reshape(count, -1), kind, sizes).reshape(
            -1, q, width, q, width
        )

        b = self._scaled_own(own[first])
        low = factor_entries(_identity_plus_products(b, self.precision))
        self.log_marginal -= np.sum(sizes * sum(np.log(low[a][a]) for a in range(q)))
        if self.offset is not None:
            self._add_offset(
                self.offset,
                factor_entries(_identity_plus_products(self._scaled_own(own), self.precision)),
            )
        # Column a of L⁻¹, from row a down
        inverse = [
            solve_entries([row[a:] for row in low[a:]], [1.0] + [0.0] * (q - a - 1))
            for a in range(q)
        ]
        upper = np.triu_indices(width)
        weights, products = [], []
        for a in range(q):
            for c in range(a + 1):
                weights.append(
                    sum(x * y for x, y in zip(inverse[a], inverse[c][a - c :], strict=True))
                )
                both = pooled[:, a, :, c] + (pooled[:, c, :, a] if a != c else 0)
                products.append(both[:, *upper])
        self.kind, self.weights = kind, weights  # the lower triangle of each kind's K⁻¹
        flat = np.concatenate(products).T @ np.concatenate(
            [np.broadcast_to(each, sizes.shape) for each in weights]
        )
        places = np.zeros((width, width), dtype=int)
        places[upper] = places.T[upper] = np.arange(len(upper[0]))
        return take(as_node(flat), places)

    def _add_offset(self, offset: Offset, low: Entries) -> None:
        """The terms 2 x't + u that the offset adds to the squares."""
        white = solve_entries(low, list(offset.own))
        solved = solve_entries(low, white, transposed=True)
        crossed = self.squares.crossed
        self.linear = offset.shared @ self.change + sum(
            x @ crossed[:, a] for a, x in enumerate(solved)
        )
        square = offset.square + np.sum(dot(white, white))
        with_given = 2 * _times(self.linear[self.size :], self.given)
        self.log_marginal -= 0.5 * (square + with_given) * self.precision

    def _scaled_own(self, own: np.ndarray) -> Entries:
        """B = R Λ, entry by entry. In a balanced design one B serves all groups."""
        q, root = own.shape[1], self.own_root
        if np.allclose(own, own[0], rtol=1e-13, atol=0):
            own = own[0]
        return [
            [
                sum(
                    (
                        own[..., a, k] * root[k][c]
                        for k in range(c, q)
                        if _counts(own[..., a, k], root[k][c])
                    ),
                    0.0,
                )
                for c in range(q)
            ]
            for a in range(q)
        ]

    def _eliminate_shared(self, data: Any, prior: np.ndarray) -> None:
        p, given = self.size, self.given

        def part(rows: Any, columns: Any, product: Any = lambda x: x) -> Any:
            return product(data[rows, columns]) * self.precision + product(prior[rows, columns])

        inner, outer = slice(p), slice(p, None)
        # What the effects explain is subtracted from this below. Where they explain all, rounding
        # must not leave less than nothing, which a vanishing noise would turn into a false peak.
        unexplained = part(outer, outer, lambda x: _times(_times(x, given), given))
        self.log_marginal -= 0.5 * (1 + _ROUNDING) * unexplained
        if not p:
            return
        pull = part(inner, outer, lambda x: _times(x, given))
        if self.offset is not None:
            pull = pull + self.linear[:p] * self.precision
        if self.is_diagonal:
            self.pivots = np.sqrt(part(np.arange(p), np.arange(p)))
            self.white = pull / self.pivots
        else:
            matrix = part(inner, inner)
            varying = [each for each in self.shared if not each.is_fixed]
            self.scaling = Scaling(len(self.whitening), varying)
            if varying:
                matrix = self.scaling.both_sides(matrix) + np.diag(
                    np.arange(p) >= len(self.whitening)
                )
            self.low = cholesky(matrix)
            self.pivots = np.diagonal(self.low)
            self.white = solve_triangular(self.low, self.scaling.transposed(pull))
        self.log_marginal += np.sum(0.5 * self.white * self.white - np.log(self.pivots))

    def standard_values(self, normals: dict[Effect, Node]) -> tuple[dict[Effect, Any], Any]:
        """Each effect's v from standard normal values of its shape, and the map's log Jacobian.

        Wide effects also use their own `noise`, so the map then has no Jacobian.
        """
        found: dict[Effect, Any] = {}
        x, log_jacobian = self.given, self.log_whitening
        if self.size:
            z = np.concatenate([normals[each.effect].reshape(-1) for each in self.shared])
            if self.is_diagonal:
                v = scaled = (z - self.white) / self.pivots
            else:
                v = solve_triangular(self.low, z - self.white, transposed=True)
                scaled = self.scaling.times(v)
            x, log_jacobian = (
                np.concatenate([scaled, x]),
                log_jacobian - np.sum(np.log(self.pivots)),
            )
            count = len(self.whitening)
            if count:
                fixed = self.whitening @ v[:count] + _times(self.regression, self.given)
                v = np.concatenate([fixed, v[count:]])
            found = by_effect((each.effect for each in self.shared), v)
        if self.wide:
            drawn, x = self.wide.draw(normals, x)
            found |= drawn
        if self.grouped:
            offsets = [0.0] * len(self.own_root) if self.offset is None else self.offset.own
            log_jacobian = log_jacobian + self._draw_groups(normals, x, found, offsets)
        return found, log_jacobian

    def _draw_groups(
        self, normals: dict[Effect, Node], x: Any, found: dict[Effect, Any], offsets: Sequence[Any]
    ) -> Any:
        """v_j = L'⁻¹ (z - L⁻¹ B' C_j x / noise²), where L L' = I + B'B / noise²."""
        own, crossed, _ = self.squares
        count, q, _ = own.shape
        transposed = [list(column) for column in zip(*self._scaled_own(own), strict=True)]
        low = factor_entries(_identity_plus_products(transposed, self.precision))
        residuals = [(crossed[:, a] @ x + w) * self.precision for a, w in enumerate(offsets)]
        pull = solve_entries(low, [dot(row, residuals) for row in transposed])
        white = [a - b for a, b in zip(group_normals(self.grouped, normals), pull, strict=True)]
        found |= group_values(self.grouped, solve_entries(low, white, transposed=True))
        return -count * np.mean(sum(np.log(low[a][a]) for a in range(q)))


def group_normals(blocks: Sequence[EffectBlock], normals: dict[Effect, Node]) -> list[Node]:
    """For each of a group's effects, its standard normal values in all groups."""
    tables = (normals[each.effect] for each in blocks)
    return [take(z, x) for z in tables for x in positions_of((len(z), z.size // len(z))).T]


def group_values(blocks: Sequence[EffectBlock], columns: Sequence[Any]) -> dict[Effect, Any]:
    """The inverse of `group_normals`."""
    found, rest = {}, iter(columns)
    for effect, _ in blocks:
        own = [next(rest) for _ in range(effect.size // len(effect.deviation))]
        found[effect] = (np.stack(own, 1) if own[1:] else own[0]).reshape(effect.deviation.shape)
    return found


def _counts(*factors: Any) -> bool:
    """Whether a product is not known to be zero."""
    return all(type(each) is Node or np.any(each) for each in factors)


def dot(a: Sequence[Any], b: Sequence[Any]) -> Any:
    """Σ a b, without the terms that are known to be zero."""
    return sum((x * y for x, y in zip(a, b, strict=True) if _counts(x, y)), 0.0)


def _times(matrix: Any, vector: Any) -> Any:
    """The product with the given values, which are most often just the -1 of the response."""
    return matrix[..., 0] * vector[0] if len(vector) == 1 else matrix @ vector


def _identity_plus_products(rows: Entries, precision: Any) -> Entries:
    """The lower triangle of I + B B' / noise²."""
    return [
        [dot(row, other) * precision + float(i == j) for j, other in enumerate(rows[: i + 1])]
        for i, row in enumerate(rows)
    ]


def _pooled_products(rows: np.ndarray, kind: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Σ row row' within each kind. Kinds of one size are done together."""
    order, starts = np.argsort(kind, kind="stable"), np.cumsum(sizes) - sizes
    products = np.empty((len(sizes), rows.shape[1], rows.shape[1]))
    for size in np.unique(sizes):
        kinds = np.flatnonzero(sizes == size)
        members = rows[order[starts[kinds, None] + np.arange(size)]]
        products[kinds] = members.mT @ members
    return products
