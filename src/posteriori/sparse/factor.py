"""`Pattern` and `Factor`: a precision matrix P is analysed once, and factored for many values.

P may come with constraints C x = 0, and need be positive definite only where they hold. The matrix
that is factored is then K = [P C'; C 0], whose inverse begins with the constrained covariance.
One element for each constraint is eliminated after all constraints. The rest of P is then positive
definite if C spans its null space, the constraints have negative pivots, and none is 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from posteriori.arrays import FloatArray, IntArray
from posteriori.linalg import pivot_columns
from posteriori.sparse.factorisation import factorise
from posteriori.sparse.inverse import invert
from posteriori.sparse.ordering import fill_reducing_order
from posteriori.sparse.solves import solve
from posteriori.sparse.supernodes import analyse, places_in

# Entries of a factor. They take 400 MB, and a dense triangle of that many takes as much again.
MOST_ENTRIES = 50_000_000


class Pattern:
    """The entries of a symmetric sparse matrix, with its diagonal, and those of its factor.

    `rows` and `columns` list the entries of the lower triangle, and a matrix's `values` are in that
    order. The rows of `constraints` are orthonormal. Raises `TooDense` past `most_entries`.
    `last` may name the elements that are eliminated after the constraints.
    """

    def __init__(
        self,
        matrix: sparse.sparray,
        constraints: sparse.sparray | None = None,
        most_entries: int = MOST_ENTRIES,
        last: IntArray | None = None,
    ) -> None:
        self.size = size = matrix.shape[0]
        given = sparse.coo_array(matrix)
        self._keys = np.unique(np.r_[self._key(*given.coords), np.arange(size) * (size + 1)])
        self.columns, self.rows = np.divmod(self._keys, size)
        limits = sparse.coo_array((0, size) if constraints is None else constraints)
        self.constraint_count = limits.shape[0]
        rows = np.r_[self.rows, size + limits.coords[0]]
        columns = np.r_[self.columns, limits.coords[1]]
        whole = _symmetric_pattern(rows, columns, size + self.constraint_count)
        signs = np.r_[np.ones(size), -np.ones(self.constraint_count)]
        order, self.nodes = analyse(whole, _order(whole, limits, last), signs, most_entries)
        # Where each element, and then each constraint, comes in the order of elimination
        self.ranks = np.argsort(order)
        self.signs = signs[order]
        widths, heights = np.diff(self.nodes.first), np.diff(self.nodes.row_start)
        self.owner = np.repeat(np.arange(len(widths)), widths)
        self.largest_supernode = int((widths * heights).max())
        # Where each value, and then each entry of the constraints, lies among a factor's numbers
        self.places = self.places_of(rows, columns)
        self._constraint_values = limits.data

    @property
    def entries(self) -> int:
        """How many numbers a factor holds."""
        return int(self.nodes.start[-1])

    @cached_property
    def multiplications(self) -> int:
        """How many a factorisation takes."""
        ends = self.nodes.first[:-1] + np.diff(self.nodes.row_start)
        heights = ends[self.owner] - np.arange(len(self.owner), dtype=float)
        return int(heights @ heights / 2)

    def _key(self, rows: IntArray, columns: IntArray) -> IntArray:
        return np.minimum(rows, columns).astype(np.int64) * self.size + np.maximum(rows, columns)

    def positions_of(self, rows: IntArray, columns: IntArray) -> IntArray:
        """Where some entries of the pattern, in either triangle, stand among the values."""
        keys = self._key(rows, columns)
        positions = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        if (self._keys[positions] != keys).any():
            raise ValueError("the matrix has an entry outside the pattern")
        return positions

    def values_of(self, matrix: sparse.sparray) -> FloatArray:
        """The values of a symmetric matrix within the pattern, from its lower triangle."""
        lower = sparse.tril(matrix, format="coo")
        values = np.zeros(len(self._keys))
        np.add.at(values, self.positions_of(lower.row, lower.col), lower.data)
        return values

    def places_of(self, rows: IntArray, columns: IntArray) -> IntArray:
        """Where some entries of the pattern lie among a factor's numbers."""
        one, other = self.ranks[rows], self.ranks[columns]
        return places_in(self.nodes, np.maximum(one, other), np.minimum(one, other))

    def factor(self, values: FloatArray) -> Factor:
        """The factor of the matrix with these values."""
        numbers = np.zeros(self.entries)
        numbers[self.places[: len(self._keys)]] = values
        numbers[self.places[len(self._keys) :]] = self._constraint_values
        log_determinant = factorise(self.nodes, numbers, np.empty(self.largest_supernode))
        return Factor(self, numbers, log_determinant)

    @cached_property
    def multipliers(self) -> IntArray:
        """Where the constraints come in the order of elimination, rising."""
        return np.flatnonzero(self.signs < 0)

    @cached_property
    def constraint_rows(self) -> sparse.csr_array:
        """The rows of L at the `multipliers`, with places in its numbers for entries."""
        nodes = self.nodes
        chosen = np.flatnonzero(self.signs[nodes.rows] < 0)
        node = nodes.row_start.searchsorted(chosen, side="right") - 1
        widths, rows = np.diff(nodes.first)[node], nodes.rows[chosen]
        starts = nodes.start[node] + (chosen - nodes.row_start[node]) * widths
        lengths = np.minimum(widths, rows - nodes.first[node] + 1)
        within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        row_of_each = np.repeat(self.multipliers.searchsorted(rows), lengths)
        columns = np.repeat(nodes.first[node], lengths) + within
        places = np.repeat(starts, lengths) + within
        shape = (self.constraint_count, len(self.ranks))
        return sparse.csr_array((places, (row_of_each, columns)), shape=shape)


@dataclass(frozen=True, eq=False)
class Factor:
    """A factored precision matrix. Vectors are the columns of what its methods take and give.

    `log_determinant` is that of P where the constraints hold, in orthonormal coordinates. It is
    NaN unless P is positive definite there, and then the factor is of no use.
    """

    pattern: Pattern
    numbers: FloatArray
    log_determinant: float

    def solve(self, b: FloatArray) -> FloatArray:
        """The covariance times b: P⁻¹b, or with constraints the x that minimises x'Px/2 - b'x."""
        x = self.in_order(b)
        self.forward(x)
        self.backward(x)
        return self.as_stated(x).reshape(b.shape)

    def half_solve(self, b: FloatArray) -> FloatArray:
        """The matrix H = L⁻¹b in the order of elimination, so that b'P⁻¹b = H' diag(signs) H."""
        x = self.in_order(b)
        solve(self.pattern.nodes, self.numbers, x, False)
        return x

    def correlate(self, z: FloatArray) -> FloatArray:
        """Draws with this precision, from standard normal z of the same shape: L'⁻¹z."""
        x = self.in_order(z)
        self.balance(x)
        self.backward(x)
        return self.as_stated(x).reshape(z.shape)

    def in_order(self, b: FloatArray) -> FloatArray:
        """A copy in the order of elimination, with 0 for the multipliers.

        `forward`, `balance` and `backward` work on such a matrix, in place.
        """
        pattern = self.pattern
        columns = b.reshape(pattern.size, -1)
        x = np.zeros((len(pattern.ranks), columns.shape[1]))
        x[pattern.ranks[: pattern.size]] = columns
        return x

    def as_stated(self, x: FloatArray) -> FloatArray:
        """The inverse of `in_order`."""
        return x[self.pattern.ranks[: self.pattern.size]]

    def forward(self, x: FloatArray) -> None:
        """x := S L⁻¹x."""
        solve(self.pattern.nodes, self.numbers, x, False)
        if self.pattern.constraint_count:
            x[self.pattern.multipliers] *= -1

    def backward(self, x: FloatArray) -> None:
        """x := L'⁻¹x."""
        solve(self.pattern.nodes, self.numbers, x, True)

    def balance(self, z: FloatArray) -> None:
        """Give the multipliers the values with which `backward` turns noise into C x = 0."""
        if not self.pattern.constraint_count:
            return
        rows, triangle = self._constraint_rows
        z[self.pattern.multipliers] = 0
        violations = rows @ z
        if triangle.nnz == len(violations):
            z[self.pattern.multipliers] = violations / triangle.data[:, None]
        else:
            z[self.pattern.multipliers] = spsolve_triangular(triangle, violations)

    @cached_property
    def _constraint_rows(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The rows of L at the multipliers, and their triangle among the multipliers."""
        places = self.pattern.constraint_rows
        entries = (self.numbers[places.data], places.indices, places.indptr)
        rows = sparse.csr_array(entries, places.shape)
        triangle = rows[:, self.pattern.multipliers]
        indices = (triangle.indices.astype(np.int32), triangle.indptr.astype(np.int32))
        return rows, sparse.csr_array((triangle.data, *indices), triangle.shape)

    def pivots(self) -> FloatArray:
        """Each element's precision given those that are eliminated after it."""
        elements = np.arange(self.pattern.size)
        return self.numbers[self.pattern.places_of(elements, elements)] ** 2

    def selected_inverse(self) -> FloatArray:
        """The covariance at the pattern's entries, in the order of its values."""
        inverse = invert(self.pattern.nodes, self.pattern.owner, self.numbers)
        return inverse[self.pattern.places[: len(self.pattern.rows)]]

    def variances(self) -> FloatArray:
        """The diagonal of the covariance."""
        return self.selected_inverse()[self.pattern.rows == self.pattern.columns]


def _symmetric_pattern(rows: IntArray, columns: IntArray, size: int) -> sparse.csc_array:
    diagonal = np.arange(size)
    entries = np.r_[rows, columns, diagonal], np.r_[columns, rows, diagonal]
    return sparse.csc_array((np.ones(len(entries[0]), bool), entries), shape=(size, size))


def _order(
    whole: sparse.csc_array, constraints: sparse.coo_array, last: IntArray | None
) -> IntArray:
    """Most elements, then the constraints, then one element for each constraint."""
    count, size = constraints.shape
    if last is None and not count:
        return fill_reducing_order(whole)
    last = pivot_columns(constraints) if last is None else last
    rest = np.setdiff1d(np.arange(size), last)
    return np.r_[rest[fill_reducing_order(whole[rest][:, rest])], size + np.arange(count), last]
