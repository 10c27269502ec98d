"""Correlated residuals z as independent innovations W z, where W'W is their precision.

Row i of W regresses a residual on the earlier ones in its window, which reaches back only as far as
they matter. It is the last row of the inverse Cholesky factor of that window's correlations.
Windows with the same pattern of times share one factor, as do those that begin another.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray, places_in_runs
from posteriori.distributions.correlated.structures import ARMA, CorrelationStructure, Exchangeable
from posteriori.errors import ModelError
from posteriori.graph import Node, as_node, cholesky, evaluate_draws, solve_triangular, symbol
from posteriori.graph.matrices import SMALL_ORDER, factor_entries, solve_entries
from posteriori.graph.structure import broadcast_to, scatter, take

# In rows. A window's work grows with the cube of this.
WIDEST_WINDOW = 200
# In operations of the graph: about what one pattern takes that is factorised by itself ...
_OPERATIONS_PER_PATTERN = 15
# ... and the most that compile within some seconds.
_MOST_OPERATIONS = 12_000
# Weights that are held at once while drawing (32 MB)
_BLOCK_NUMBERS = 1 << 22
# Numbers in a band that stays in the processor's cache
_CACHED_NUMBERS = 1 << 16


class Cells(NamedTuple):
    """The group and the time of each residual."""

    group: IntArray
    time: FloatArray

    def at(self, positions: IntArray | BoolArray) -> "Cells":
        """Some of the cells."""
        return Cells(self.group[positions], self.time[positions])

    def followed_by(self, later: "Cells") -> "Cells":
        """These cells and then those."""
        return Cells(np.append(self.group, later.group), np.append(self.time, later.time))

    def distinct(self) -> tuple["Cells", IntArray]:
        """The distinct cells in order of group and time, and where each cell is among them."""
        order = np.lexsort((self.time, self.group))
        group, time = self.at(order)
        is_first = np.append(True, (np.diff(group) != 0) | (np.diff(time) != 0))
        places = np.empty(len(order), int)
        places[order] = np.cumsum(is_first) - 1
        return self.at(order[is_first]), places


def reach_back(cells: Cells, order: int | None) -> IntArray:
    """For each of some sorted cells, the first that matters to a later time, given all up to it."""
    positions = np.arange(len(cells.time))
    begins_group = np.append(True, np.diff(cells.group) != 0)
    first = np.maximum.accumulate(positions * begins_group)
    if order is None:
        return first
    begins_run = begins_group | np.append(True, np.diff(cells.time) != 1)
    run_length = positions - np.maximum.accumulate(positions * begins_run) + 1
    return np.maximum(first, np.maximum.accumulate((positions - order + 1) * (run_length >= order)))


def pattern_times(structure: CorrelationStructure, times: FloatArray) -> FloatArray:
    """Rows of times, changed so that those with the same correlations are equal."""
    if isinstance(structure, Exchangeable):
        return np.broadcast_to(np.arange(float(times.shape[1])), times.shape)
    return times - times[:, :1] if isinstance(structure, ARMA) else times


class Whitening:
    """W for distinct cells. `sorting` lists them by group and time, and all else is in that order.

    Row i of W has `widths[i]` elements, up to the diagonal, which follow each other in `weights`
    from `firsts[i]`. With `has_shares`, each residual is only partly correlated; see `weights`.
    """

    def __init__(self, structure: CorrelationStructure, cells: Cells, has_shares: bool) -> None:
        self.structure = structure
        self.sorting = np.lexsort((cells.time, cells.group))
        cells, positions = cells.at(self.sorting), np.arange(len(self.sorting))
        self._times = cells.time
        reach = reach_back(cells, None if has_shares else structure.order)
        continues_group = np.append(False, np.diff(cells.group) == 0)
        starts = np.where(continues_group, np.roll(reach, 1), positions)
        self.widths = positions - starts + 1
        self.width = int(self.widths.max())
        if self.width > WIDEST_WINDOW:
            raise ModelError(
                f"A residual here depends on {self.width - 1:,} earlier ones of its group, and the "
                f"limit is {WIDEST_WINDOW - 1}. Use (1 | group) for large groups. For long series "
                "use ar() without se=, and of order 1 if hardly any times follow each other."
            )
        # Each window is the beginning of the last one with its start.
        ends_run = np.append(np.diff(starts) != 0, True)
        run_of_row = np.cumsum(ends_run) - ends_run
        lags = np.arange(self.width)
        members = np.where(lags < self.widths[ends_run, None], starts[ends_run, None] + lags, -1)
        self._patterns, pattern_of_run = self._shared(members, has_shares)
        self.firsts = (pattern_of_run[run_of_row] * self.width + self.widths - 1) * self.width
        self._choose_factorisation()

    def _shared(self, members: IntArray, has_shares: bool) -> tuple[IntArray, IntArray]:
        """The windows that begin no other, padded with -1, and which of them each one begins."""
        if has_shares:
            return members, np.arange(len(members))
        times = np.where(members >= 0, pattern_times(self.structure, self._times[members]), -1)
        order = np.lexsort(times.T[::-1])
        times = times[order]
        begins_next = np.append(((times[:-1] == times[1:]) | (times[:-1] < 0)).all(1), False)
        pattern_of = np.empty(len(order), int)
        pattern_of[order] = np.cumsum(~begins_next) - ~begins_next
        return members[order[~begins_next]], pattern_of

    def _choose_factorisation(self) -> None:
        """Entry by entry for all patterns at once, or each by itself: whichever is less code."""
        written_out = 2 * self.width**3 // 3
        one_by_one = _OPERATIONS_PER_PATTERN * len(self._patterns)
        self._is_written_out = written_out <= one_by_one or self.width <= SMALL_ORDER
        if min(written_out, one_by_one) > _MOST_OPERATIONS:
            raise ModelError(
                f"The groups have {len(self._patterns):,} patterns of up to {self.width} times, "
                "which are too many to factorise. Use ar() of order 1, or fewer times."
            )

    @cached_property
    def nonzeros(self) -> tuple[IntArray, IntArray, IntArray]:
        """The row and column of each element of W, and its position among the `weights`."""
        rows = np.repeat(np.arange(len(self.widths)), self.widths)
        within = places_in_runs(self.widths)
        return rows, rows - self.widths[rows] + 1 + within, self.firsts[rows] + within

    @property
    def diagonal(self) -> IntArray:
        """The positions of W's diagonal among the `weights`."""
        return self.firsts + self.widths - 1

    def weights(self, coefficients: Node, shares: Node | None = None) -> Node:
        """The inverse Cholesky factor of each pattern, flattened.

        Two residuals correlate as the structure says, times the product of their `shares`, which
        are in the cells' own order.
        """
        count, width = self._patterns.shape
        if width == 1:
            return as_node(np.ones(count))
        pattern, row, column = np.nonzero(
            (self._patterns >= 0)[..., None] & np.tri(width, k=-1, dtype=bool)
        )
        later, earlier = self._patterns[pattern, row], self._patterns[pattern, column]
        keys = self.structure.keys(self._times[later], self._times[earlier])
        distinct, places = np.unique(keys, return_inverse=True)
        values = take(self.structure.correlations(coefficients, distinct), places)
        if shares is not None:
            values = (
                values * take(shares, self.sorting[later]) * take(shares, self.sorting[earlier])
            )
        # Where each entry is among the values, which are followed by a 0 and a 1
        sources = np.full((count, width, width), values.size)
        sources[:, np.arange(width), np.arange(width)] += 1
        sources[pattern, row, column] = np.arange(values.size)
        values = as_node(np.concatenate([values, [0.0, 1.0]]))
        invert = _all_at_once if self._is_written_out else _one_by_one
        return scatter(invert(values, sources, (self._patterns >= 0).sum(1)), (sources.size,))

    def times(self, weights: Node, z: Node) -> Node:
        """W z."""
        rows, columns, entries = self.nonzeros
        return scatter([(take(weights, entries) * take(z, columns), rows)], z.shape)

    def draw(self, coefficients: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Residuals W⁻¹ ε in the cells' own order, for each row of the coefficients."""
        from scipy.linalg.lapack import dtbtrs

        rows, columns, entries = self.nonzeros
        size, unknown = len(self.widths), symbol("coefficients", coefficients.shape[1:])
        weights = as_node(np.append(self.weights(unknown), 0.0))
        # LAPACK stores a band by columns, from the diagonal down. Outside W it has the last, 0.
        band = np.full((size, self.width), weights.size - 1)
        band[columns, rows - columns] = entries
        residuals, unsorting = np.empty((len(coefficients), size)), np.argsort(self.sorting)
        at_once = max(1, _BLOCK_NUMBERS // weights.size)
        solved_at_once = max(1, _CACHED_NUMBERS // band.size)
        for first in range(0, len(coefficients), at_once):
            part = slice(first, first + at_once)
            (drawn,) = evaluate_draws([weights], {unknown: coefficients[part]})
            drawn = np.broadcast_to(drawn, (len(residuals[part]), weights.size))
            for start in range(0, len(drawn), solved_at_once):
                # Some draws make one lower-triangular matrix.
                some = slice(start, start + solved_at_once)
                matrix = drawn[some].take(band, axis=1).reshape(-1, self.width).T
                solved, _ = dtbtrs(matrix, rng.standard_normal((len(matrix.T), 1)), uplo="L")
                residuals[part][some] = solved.reshape(-1, size).take(unsorting, axis=1)
        return residuals


def _all_at_once(values: Node, sources: IntArray, _: IntArray) -> list[tuple[Node, IntArray]]:
    """The entries of the inverse factors, each a vector over the patterns, with their positions."""
    count, width, _width = sources.shape
    positions = np.arange(sources.size).reshape(sources.shape)
    factor = factor_entries(
        [[*(take(values, sources[:, a, b]) for b in range(a)), 1.0] for a in range(width)]
    )
    pieces: list[tuple[Node, IntArray]] = []
    for b in range(width):
        column = solve_entries([row[b:] for row in factor[b:]], [1.0] + [0.0] * (width - b - 1))
        for a, entry in enumerate(column, b):
            pieces.append((broadcast_to(as_node(entry), (count,)), positions[:, a, b]))
    return pieces


def _one_by_one(values: Node, sources: IntArray, sizes: IntArray) -> list[tuple[Node, IntArray]]:
    """The inverse factor of each pattern, with its positions."""
    positions = np.arange(sources.size).reshape(sources.shape)
    pieces: list[tuple[Node, IntArray]] = []
    for pattern, size in enumerate(sizes):
        factor = cholesky(take(values, sources[pattern, :size, :size]))
        pieces.append((solve_triangular(factor, np.eye(size)), positions[pattern, :size, :size]))
    return pieces
