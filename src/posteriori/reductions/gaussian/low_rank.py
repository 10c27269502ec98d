"""Many Gaussian effects whose columns span few directions, as the sines of a Gaussian process do.

With columns U B, where U has r of them, the rows see only the r values u = B (sds * z), whose prior
covariance is K = B diag(sds²) B'. Integrating out z then takes a Cholesky factor of order r,
however many effects there are. Parts of z may have columns of U to themselves, so that K is zero
between them.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.graph import Node, Operand, Tensor, as_node, cholesky, solve_triangular, symbol
from posteriori.graph.matrices import product
from posteriori.reductions.analysis.effects import Effect, by_effect
from posteriori.reductions.gaussian.blocks import EffectBlock, diagonal_cholesky
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics
from posteriori.reductions.gaussian.tiles import TiledCholesky, inner

# A singular value, for columns of length 1. Directions below it are dropped.
_NEGLIGIBLE_SINGULAR_VALUE = 1e-10
# An eigenvalue of U'U. Below it the inverse would lose too many digits, so the direction is weak.
_WEAK_EIGENVALUE = 1e-4
# As a share of a diagonal. Without it, rounding could leave no factor, or squares below zero.
_ROUNDING_MARGIN = 1e-13
# In effects. A smaller block spans too few directions to be worth a part of its own.
_LARGE_BLOCK = 40
# In rows. Tiles grow past this side only to keep their number down, as the graph grows by its cube.
_TILE_SIDE = 32
_MAX_TILES = 6


class _Part(NamedTuple):
    """Orthonormal `axes` U, and `loadings` B. U B has some of a table's columns, and else zeros."""

    axes: FloatArray
    loadings: FloatArray


class LowRankEffects:
    """Blocks with independent elements, and the columns of U that stand for theirs.

    U'U must have an inverse, yet parts may share directions, such as a constant. Each such `weak`
    direction v gets a row v'u + t with a flat t of its own, which changes no integral.
    """

    def __init__(self, blocks: Sequence[EffectBlock], statistics: QRStatistics) -> None:
        groups, q, self.size = statistics.crossed.shape
        table = np.concatenate([statistics.crossed.reshape(-1, self.size), statistics.shared])
        whole = _span(table, np.ones(self.size, bool))
        splits = (_split(whole.loadings, owners) for owners in _partitions(blocks))
        parts = min(splits, key=_cost)

        self.blocks = blocks
        self.sds = diagonal_cholesky(0, blocks)
        self.loadings = np.vstack([part.loadings for part in parts])
        self.rank = len(self.loadings)
        self.cost = _cost(parts)
        self.tiles = _tiles([len(part.loadings) for part in parts])

        axes = whole.axes @ np.hstack([part.axes for part in parts])
        self.crossed = axes[: groups * q].reshape(groups, q, self.rank)
        self.shared = axes[groups * q :]
        eigenvalues, eigenvectors = np.linalg.eigh(self.shared.T @ self.shared)
        self.weak = eigenvectors[:, eigenvalues < _WEAK_EIGENVALUE].T

    def joined_to(self, statistics: QRStatistics) -> QRStatistics:
        """The statistics of the other columns, with those of u and of t before their own."""
        own, crossed, shared = statistics
        weak = len(self.weak)
        data_rows = [self.shared, np.zeros((len(shared), weak)), shared]
        weak_rows = [self.weak, np.eye(weak), np.zeros((weak, shared.shape[1]))]
        group_rows = [self.crossed, np.zeros((*crossed.shape[:2], weak)), crossed]
        return QRStatistics(own, np.concatenate(group_rows, -1), np.block([data_rows, weak_rows]))


class LowRankElimination:
    """Integrates u and t out of a Gram matrix whose first columns are theirs.

    With G = U'U, the rows give an estimate -C x of u. Over the prior of u too, its covariance is
    noise² S, with S = G⁻¹ + K / noise². So the `gram` of the other columns is what U does not span
    of them plus C'S⁻¹C, and the likelihood gains the `log_factor` -log(|G| |S|) / 2.
    """

    def __init__(self, effects: LowRankEffects, gram: Tensor, precision: Operand) -> None:
        self.effects, self.precision = effects, precision
        self.normals = symbol("z", (effects.rank + len(effects.weak),))
        tiles, others = effects.tiles, slice(effects.rank, None)

        def gram_tile(i: int, j: int) -> Tensor:
            tile = gram[tiles[i], tiles[j]]
            return _with_margin(tile, _ROUNDING_MARGIN) if i == j else tile

        self.gram_cholesky = TiledCholesky(gram_tile, len(tiles))
        self.covariance_cholesky = self._factorise_covariance()
        spanned = self.gram_cholesky.solve([gram[tile, others] for tile in tiles])
        # S^(-1/2) C, in strips
        self.white = self.covariance_cholesky.solve(self.gram_cholesky.solve_transposed(spanned))
        not_spanned = gram[others, others] - (1 - _ROUNDING_MARGIN) * inner(spanned, spanned)
        self.gram = as_node(not_spanned + inner(self.white, self.white))
        self.log_factor = (
            -self.gram_cholesky.log_determinant - self.covariance_cholesky.log_determinant
        )
        if len(effects.weak):
            self._eliminate_weak(len(effects.weak))

    def _factorise_covariance(self) -> TiledCholesky:
        """The Cholesky factor of S."""
        tiles, loadings, sds = self.effects.tiles, self.effects.loadings, self.effects.sds
        variances = sds * sds * self.precision
        identity = np.eye(self.effects.rank)
        # The inverse of the Cholesky factor of G, by columns of tiles from the diagonal down
        inverse = [
            self.gram_cholesky.solve([identity[rows, columns] for rows in tiles[j:]])
            for j, columns in enumerate(tiles)
        ]

        def covariance_tile(i: int, j: int) -> Operand:
            a, b = loadings[tiles[i]], loadings[tiles[j]]
            in_both = np.flatnonzero(a.any(0) & b.any(0))
            scaled = as_node(a[:, in_both]) * variances[in_both]
            prior: Tensor = product(scaled, as_node(b.T[in_both]))
            if i == j:
                prior = _with_margin(prior, 0.1 * _ROUNDING_MARGIN)
            return inner(inverse[i], inverse[j]) + prior

        return TiledCholesky(covariance_tile, len(tiles))

    def _eliminate_weak(self, count: int) -> None:
        """Integrate out the flat t, whose columns are now the first."""
        self.weak_cholesky = cholesky(self.gram[:count, :count])
        self.weak_white = solve_triangular(self.weak_cholesky, self.gram[:count, count:])
        self.log_factor -= np.sum(np.log(np.diagonal(self.weak_cholesky)))
        self.gram = self.gram[count:, count:] - self.weak_white.T @ self.weak_white

    def standard_values(
        self, normals: Mapping[Effect, Node], x: Tensor
    ) -> tuple[dict[Effect, Node], Tensor]:
        """Each effect's z given the other columns' values x, and the values (u, t, x) of all.

        A draw of z from the prior is corrected by its regression on what a draw of the estimate
        misses of the true one (Matheron's rule).
        """
        effects = self.effects
        loadings, sds, tiles = effects.loadings, effects.sds, effects.tiles
        noise = self.normals / np.sqrt(self.precision)
        if len(effects.weak):
            shifted = noise[effects.rank :] - self.weak_white @ x
            t = solve_triangular(self.weak_cholesky, shifted, transposed=True)
            x = np.concatenate([t, x])

        prior_z = np.concatenate([normals[block.effect].reshape(-1) for block in effects.blocks])
        prior_u = (loadings @ (sds * prior_z))[:, None]
        errors = self.gram_cholesky.solve_transposed([noise[tile, None] for tile in tiles])
        estimates = [prior_u[tile] + error for tile, error in zip(tiles, errors, strict=True)]
        white_estimates = self.covariance_cholesky.solve(estimates)
        misses = [
            estimate + white @ x[:, None]
            for estimate, white in zip(white_estimates, self.white, strict=True)
        ]
        solved = np.concatenate(self.covariance_cholesky.solve_transposed(misses))[:, 0]
        z = as_node(prior_z - sds * self.precision * (solved @ loadings))
        values = by_effect((block.effect for block in effects.blocks), z)
        return values, np.concatenate([loadings @ (sds * z), x])


def _partitions(blocks: Sequence[EffectBlock]) -> list[IntArray]:
    """Ways to give each column a part: one for all, one for each large block, or two for each.

    Sines are even and odd by turns, so every other one spans only half of the directions.
    """
    sizes = np.array([block.size for block in blocks])
    by_block = np.where(sizes < _LARGE_BLOCK, 0, 1 + np.arange(len(sizes))).repeat(sizes)
    by_block_and_parity = by_block * (-1) ** np.arange(len(by_block))
    return [np.zeros_like(by_block), by_block, by_block_and_parity]


def _split(table: FloatArray, owners: IntArray) -> list[_Part]:
    return [_span(table, owners == owner) for owner in np.unique(owners)]


def _span(table: FloatArray, chosen: BoolArray) -> _Part:
    """The chosen columns in as few directions as they span."""
    lengths = np.linalg.norm(table[:, chosen], axis=0)
    unit_columns = table[:, chosen] / np.where(lengths, lengths, 1)
    axes, singular_values, right_vectors = np.linalg.svd(unit_columns, full_matrices=False)
    rank = max(int(np.sum(singular_values > _NEGLIGIBLE_SINGULAR_VALUE)), 1)
    loadings = np.zeros((rank, len(chosen)))
    loadings[:, chosen] = singular_values[:rank, None] * right_vectors[:rank] * lengths
    return _Part(axes[:, :rank], loadings)


def _cost(parts: Sequence[_Part]) -> int:
    """About how many products it takes to factorise S, and to form K."""
    ranks = np.array([len(part.loadings) for part in parts])
    sizes = [part.loadings.any(0).sum() for part in parts]
    return int(ranks.sum() ** 3 + ranks**2 @ sizes)


def _tiles(ranks: Sequence[int]) -> list[slice]:
    """Each part's directions, cut into nearly equal runs."""
    side = max(_TILE_SIDE, math.ceil(sum(ranks) / _MAX_TILES))
    ends = [0]
    for rank in ranks:
        for run in np.array_split(np.arange(rank), math.ceil(rank / side)):
            ends.append(ends[-1] + len(run))
    return [slice(start, stop) for start, stop in pairwise(ends)]


def _with_margin(tile: Tensor, share: float) -> Tensor:
    return tile * (1 + share * np.eye(len(tile)))
