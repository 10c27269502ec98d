"""Many Gaussian effects whose columns span few directions, as the sines of a Gaussian process do.

With columns U B, where U has r of them, the rows see only the r values u = B (sds * z). Integrating
out z then takes a factor of order r, however many effects there are. Parts of z may have columns of
U to themselves, so that the covariance K of u is zero between them.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from posteriori.graph import Node, as_node, cholesky, solve_triangular, symbol
from posteriori.graph.matrices import product
from posteriori.reductions.analysis.effects import Effect, by_effect
from posteriori.reductions.gaussian.blocks import EffectBlock, Scaling
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics
from posteriori.reductions.gaussian.tiles import Tiled, inner

_NEGLIGIBLE = 1e-10  # a singular value, for columns of length 1
_WEAK = 1e-4  # an eigenvalue of U'U
_ROUNDING = 1e-13
_LARGE_BLOCK, _TILE, _MOST_TILES = 40, 32, 6
_Part = tuple[np.ndarray, np.ndarray]


class LowRankEffects:
    """Blocks with independent elements, and the columns of U that stand for theirs.

    U'U must have an inverse, yet parts may share directions, such as a constant. Each such weak
    direction v gets a row v'u + t with a flat t of its own, which changes no integral.
    """

    def __init__(self, blocks: Sequence[EffectBlock], squares: QRStatistics) -> None:
        count, q, size = squares.crossed.shape
        table = np.concatenate([squares.crossed.reshape(-1, size), squares.shared])
        left, whole = _span(table, np.ones(size, bool))
        parts = min((_split(whole, each) for each in _partitions(blocks)), key=_products)
        self.mixing, self.products = np.vstack([mixing for _, mixing in parts]), _products(parts)
        self.rank = rank = len(self.mixing)
        crossed, shared = np.split(left @ np.hstack([axes for axes, _ in parts]), [count * q])
        self.columns = crossed.reshape(count, q, rank), shared
        values, vectors = np.linalg.eigh(shared.T @ shared)
        self.weak = vectors[:, values < _WEAK].T
        self.tiles = _tiles([len(mixing) for _, mixing in parts])
        self.blocks, self.sds = blocks, Scaling(0, blocks).factor
        self.noise = symbol("z", (rank + len(self.weak),))

    def beside(self, squares: QRStatistics) -> QRStatistics:
        """The squares with the columns of U and of t before their own."""
        (crossed, shared), weak = self.columns, len(self.weak)
        rows = [
            [shared, np.zeros((len(shared), weak)), squares.shared],
            [self.weak, np.eye(weak), np.zeros((weak, squares.shared.shape[1]))],
        ]
        parts = crossed, np.zeros((*crossed.shape[:2], weak)), squares.crossed
        return QRStatistics(squares.own, np.concatenate(parts, -1), np.block(rows))

    def eliminate(self, gram: Any, precision: Any) -> tuple[Any, Any]:
        """The Gram matrix of the other columns, and the change in the log marginal likelihood.

        With G = U'U, the rows give the estimate -C x of u, whose covariance is G⁻¹ noise² + K.
        """
        tiles, rest, weak = self.tiles, slice(self.rank, None), len(self.weak)
        self.precision, variances = precision, self.sds * self.sds * precision
        # The margins outweigh rounding, which would leave no factor, or squares below zero.
        self.seen = Tiled(lambda i, j: _margin(gram[tiles[i], tiles[j]], i == j, 1), len(tiles))
        identity = np.eye(self.rank)
        inverse = [
            self.seen.solve([identity[x, y] if x.start >= y.start else None for x in tiles])
            for y in tiles
        ]

        def covariance(i: int, j: int) -> Any:
            a, b = self.mixing[tiles[i]], self.mixing[tiles[j]]
            both = np.flatnonzero(a.any(0) & b.any(0))
            spread = product(as_node(a[:, both] * variances[both]), as_node(b.T[both]))
            return inner(inverse[i], inverse[j]) + _margin(spread, i == j, 0.1)

        along = self.seen.solve([gram[each, rest] for each in tiles])
        self.whole = Tiled(covariance, len(tiles))
        self.white = self.whole.solve(self.seen.solve_transposed(along))
        unseen = gram[rest, rest] - (1 - _ROUNDING) * inner(along, along)
        left = unseen + inner(self.white, self.white)
        change = -self.seen.log_determinant - self.whole.log_determinant
        if not weak:
            return left, change
        self.low = cholesky(left[:weak, :weak])
        self.slopes = solve_triangular(self.low, left[:weak, weak:])
        change -= np.sum(np.log(np.diagonal(self.low)))
        return left[weak:, weak:] - self.slopes.T @ self.slopes, change

    def draw(self, normals: dict[Effect, Node], x: Any) -> tuple[dict[Effect, Any], Any]:
        """Each effect's z given the other columns' values, by correcting a prior draw.

        The values of all columns come with them: u, t and those given.
        """
        z: Any = np.concatenate([normals[each.effect].reshape(-1) for each in self.blocks])
        noise = self.noise / np.sqrt(self.precision)
        if len(self.weak):
            t = solve_triangular(self.low, noise[self.rank :] - self.slopes @ x, transposed=True)
            x = np.concatenate([t, x])
        u = (self.mixing @ (self.sds * z))[:, None]
        errors = self.seen.solve_transposed([noise[each, None] for each in self.tiles])
        misses = self.whole.solve([u[each] + e for each, e in zip(self.tiles, errors, strict=True)])
        misses = [own + white @ x[:, None] for own, white in zip(misses, self.white, strict=True)]
        solved = np.concatenate(self.whole.solve_transposed(misses))[:, 0]
        z = z - self.sds * self.precision * (solved @ self.mixing)
        found = by_effect((each.effect for each in self.blocks), z)
        return found, np.concatenate([self.mixing @ (self.sds * z), x])


def _partitions(blocks: Sequence[EffectBlock]) -> list[np.ndarray]:
    """Ways to give each column a part: one for all, one for each large block, or two.

    Sines are even and odd by turns, so every other one spans only half of the directions.
    """
    sizes = np.array([each.effect.size for each in blocks])
    owners = np.where(sizes < _LARGE_BLOCK, 0, 1 + np.arange(len(sizes))).repeat(sizes)
    return [0 * owners, owners, owners * (-1) ** np.arange(len(owners))]


def _split(table: np.ndarray, owners: np.ndarray) -> list[_Part]:
    return [_span(table, owners == each) for each in np.unique(owners)]


def _products(parts: list[_Part]) -> int:
    """About how many it takes to form K and to factorise it."""
    ranks = np.array([len(mixing) for _, mixing in parts])
    return int(ranks.sum() ** 3 + ranks**2 @ [mixing.any(0).sum() for _, mixing in parts])


def _span(table: np.ndarray, chosen: np.ndarray) -> _Part:
    """Orthonormal U, and B with U B = the chosen columns, and zeros for the others."""
    lengths = np.linalg.norm(table[:, chosen], axis=0)
    left, values, right = np.linalg.svd(table[:, chosen] / np.where(lengths, lengths, 1), False)
    rank = max(int(np.sum(values > _NEGLIGIBLE)), 1)
    mixing = np.zeros((rank, len(chosen)))
    mixing[:, chosen] = values[:rank, None] * right[:rank] * lengths
    return left[:, :rank], mixing


def _tiles(ranks: list[int]) -> list[slice]:
    """Each part's directions, cut into equal runs."""
    side, ends = max(_TILE, -(-sum(ranks) // _MOST_TILES)), [0]
    for rank in ranks:
        ends += [ends[-1] + run[-1] + 1 for run in np.array_split(range(rank), -(-rank // side))]
    return [slice(int(a), int(b)) for a, b in pairwise(ends)]


def _margin(tile: Any, is_diagonal: bool, size: float) -> Any:
    return tile * (1 + size * _ROUNDING * np.eye(len(tile))) if is_diagonal else tile
