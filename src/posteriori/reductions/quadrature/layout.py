"""Rows sorted by their groups, in the flat tables that the machine code reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray, IntArray, places_in_runs
from posteriori.graph import Node
from posteriori.reductions.quadrature.nesting import Nesting
from posteriori.reductions.quadrature.stages import StagedTerm, staged

# Rows whose products and prepared values are held at a time, about. At 64 bytes for each of those
# they stay in a core's cache.
_ROWS_PER_BATCH = 256
# Rows. A product of their likelihoods then overflows only if each has a log odds of over 20.
_LONGEST_RUN = 32

_Hashes = NDArray[np.uint64]
# Odd, with bits that look random (those of the golden ratio)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Level(NamedTuple):
    """The groups of one factor, in the order of the rows.

    Group g holds the groups of the next level, or else the rows, from `starts[g]` to
    `starts[g + 1]`. It stands for `copies[g]` equal groups, and has the `code` of its factor.
    """

    starts: IntArray
    copies: FloatArray
    codes: IntArray


class SparseRows(NamedTuple):
    """A matrix in compressed rows, none of which is empty."""

    starts: IntArray
    columns: NDArray[np.int32]
    values: FloatArray


class Layout(NamedTuple):
    """Some groups, with a row of `data` and of `places` for each of their rows.

    A place is a position in a table that holds the arguments, and then the `products` of one
    batch. Each row of `batches` has a first outermost group and a count, and then the same for
    products.
    """

    rows: IntArray
    levels: list[Level]
    data: FloatArray
    places: NDArray[np.int32]
    products: SparseRows
    batches: IntArray

    @property
    def outermost(self) -> list[IntArray]:
        """For the groups of each level, the position of the outermost group that holds them."""
        positions: list[IntArray] = [np.arange(len(self.levels[0].codes))]
        for level in self.levels[:-1]:
            positions.append(np.repeat(positions[-1], np.diff(level.starts)))
        return positions


class Runs(NamedTuple):
    """A layout's rows in runs. Innermost group g has those from `starts[g]` to `starts[g + 1]`.

    A row of `records` has a run's first row, its count of rows, the place of its prepared values
    within the batch, and its kind. A row of `batches` has a first run and a count.
    """

    records: IntArray
    starts: IntArray
    batches: IntArray
    most_prepared: int


@dataclass(frozen=True, eq=False)
class SortedRows:
    """All rows of a nesting, sorted by group from the outermost factor in."""

    nesting: Nesting

    @cached_property
    def staged(self) -> StagedTerm:
        """The stages of the rows' term."""
        return staged(self.nesting)

    @cached_property
    def order(self) -> IntArray:
        """The rows in their sorted order."""
        codes = [factor.codes for factor in reversed(self.nesting.factors)]
        return np.lexsort([self.staged.run_codes, *codes])

    @cached_property
    def _first_rows(self) -> IntArray:
        """Where each outermost group begins in that order, and where the last one ends."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.nesting.factors[0].codes))])

    @cached_property
    def offsets(self) -> dict[Node, int]:
        """Where each shared array begins among the arguments."""
        shared = self.nesting.term.shared
        starts = np.cumsum([0, *(array.size for array in shared)]).tolist()
        return dict(zip(shared, starts, strict=False))

    @cached_property
    def arguments(self) -> int:
        """How many numbers the shared arrays have."""
        return sum(array.size for array in self.offsets)

    def place_of(self, lookup: Node) -> int:
        """The argument that one of the term's lookups reads in the first row."""
        array, positions = self.nesting.term.lookups[lookup]
        return self.offsets[array] + int(positions[0])

    def of_groups(self, groups: IntArray) -> Layout:
        """The layout of some outermost groups."""
        starts = self._first_rows[groups]
        lengths = self._first_rows[groups + 1] - starts
        return self._layout(self.order[np.repeat(starts, lengths) + places_in_runs(lengths)])

    def runs_of(self, layout: Layout) -> Runs:
        """The runs of a layout's rows."""
        terms, group_starts = self.staged, layout.levels[-1].starts
        codes = terms.run_codes[layout.rows]
        is_first = np.diff(codes, prepend=-1, append=-1) != 0
        is_first[group_starts] = True
        is_first[:-1] |= places_in_runs(np.diff(np.flatnonzero(is_first))) % _LONGEST_RUN == 0
        bounds = np.flatnonzero(is_first)
        counts = np.diff(bounds)
        ends = np.cumsum(terms.values_per_run + counts * terms.values_per_row)
        places = np.concatenate([[0], ends])
        first_runs = bounds.searchsorted(_batches(layout.levels)[1])
        batch_places = places[first_runs]
        in_batch = places[:-1] - np.repeat(batch_places[:-1], np.diff(first_runs))
        return Runs(
            np.column_stack([bounds[:-1], counts, in_batch, terms.kinds[layout.rows[bounds[:-1]]]]),
            bounds.searchsorted(group_starts),
            np.column_stack([first_runs[:-1], np.diff(first_runs)]),
            int(np.diff(batch_places).max()),
        )

    def of_distinct_groups(self) -> tuple[Layout, IntArray]:
        """The layout in which groups with equal rows, within the same outer group, are one.

        Also gives, for each outermost group, the position in it of the one that stands for it.
        """
        factors = self.nesting.factors
        hashes, is_kept = self._row_hashes(), np.ones(len(self.order), bool)
        copies: list[FloatArray] = []
        for depth in reversed(range(len(factors))):
            codes = factors[depth].codes
            of_group = np.zeros(factors[depth].groups, np.uint64)
            np.add.at(of_group, codes, hashes)  # whatever the order of the rows
            hashes = scrambled(hashes + of_group[codes])
            if depth:
                of_group[codes] = scrambled(of_group[codes]) + factors[depth - 1].codes.view(
                    np.uint64
                )
            _, firsts, kinds = np.unique(of_group, return_index=True, return_inverse=True)
            copies.insert(0, np.bincount(firsts[kinds], minlength=len(of_group)) * 1.0)
            is_kept &= copies[0][codes] > 0
        representatives = (np.cumsum(copies[0] > 0) - 1)[firsts[kinds]]
        return self._layout(self.order[is_kept[self.order]], copies), representatives

    def _row_hashes(self) -> _Hashes:
        """64 bits for each row, which agree where all that the rows read does."""
        term = self.nesting.term
        columns = term.columns({*term.data, *term.lookups} - self.staged.uniform)
        for product in term.products.values():
            columns += list(product.matrix.T)
            if product.positions.strides[0]:  # unless all rows read the same elements
                columns += list(product.positions.T)
        hashes = np.ones(len(self.order), np.uint64)
        for column in columns:
            hashes = scrambled(hashes + np.ascontiguousarray(column).view(np.uint64))
        return scrambled(hashes)

    def _layout(self, rows: IntArray, copies: Sequence[FloatArray] | None = None) -> Layout:
        term = self.nesting.term
        data = np.empty((len(rows), len(term.data)))
        for place, column in enumerate(term.data.values()):
            data[:, place] = column[rows]
        places = np.empty((len(rows), len(term.lookups) + len(term.products)), np.int32)
        for place, lookup in enumerate(term.lookups.values()):
            places[:, place] = self.offsets[lookup.array] + lookup.positions[rows]
        levels, per_row = self._levels(rows, copies), len(term.products)
        first_groups, first_rows = _batches(levels)
        in_batch = np.arange(len(rows)) - np.repeat(first_rows[:-1], np.diff(first_rows))
        entries = in_batch[:, None] * per_row + np.arange(per_row)
        places[:, len(term.lookups) :] = self.arguments + entries
        products = first_rows[:-1] * per_row, np.maximum(np.diff(first_rows) * per_row, 1)
        batches = np.column_stack([first_groups[:-1], np.diff(first_groups), *products])
        return Layout(rows, levels, data, places, self._products(rows), batches)

    def _levels(self, rows: IntArray, copies: Sequence[FloatArray] | None) -> list[Level]:
        levels: list[Level] = []
        first_rows = rows  # of the level within, one for each of its groups
        for depth, factor in reversed(list(enumerate(self.nesting.factors))):
            starts = np.flatnonzero(np.diff(factor.codes[first_rows], prepend=-1, append=-1))
            first_rows = first_rows[starts[:-1]]
            codes = factor.codes[first_rows]
            counts = np.ones(len(codes)) if copies is None else copies[depth][codes]
            levels.insert(0, Level(starts, counts, codes))
        return levels

    def _products(self, rows: IntArray) -> SparseRows:
        """Each row's products in turn. A compiled loop runs at least once, so none is empty."""
        products = self.nesting.term.products.values()
        if not products:
            return SparseRows(np.arange(2), np.zeros(1, np.int32), np.zeros(1))
        values = np.hstack([product.matrix[rows] for product in products])
        columns = np.hstack([self.offsets[array] + places[rows] for array, places, _ in products])
        firsts = np.cumsum([0, *(product.matrix.shape[1] for product in products)])[:-1]
        is_kept = values != 0
        is_kept[:, firsts] = True
        lengths = np.add.reduceat(is_kept, firsts, axis=1, dtype=np.int64)
        starts = np.concatenate([[0], np.cumsum(lengths)])
        return SparseRows(starts, columns[is_kept].astype(np.int32), values[is_kept])


def _batches(levels: Sequence[Level]) -> tuple[IntArray, IntArray]:
    """The outermost group and the row at which each batch begins, and at which the last ends."""
    first_rows = levels[0].starts
    for level in levels[1:]:
        first_rows = level.starts[first_rows]
    numbers = first_rows[:-1] // _ROWS_PER_BATCH
    first_groups = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))
    return first_groups, first_rows[first_groups]


def scrambled(bits: _Hashes) -> _Hashes:
    """A one-to-one scramble, after which every bit depends on all others."""
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * _MULTIPLIER
    return bits ^ (bits >> np.uint64(29))
