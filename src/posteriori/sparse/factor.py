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

from posteriori.arrays import FloatArray, IntArray
from posteriori.linalg import pivot_columns
from posteriori.sparse.factorisation import factorise
from posteriori.sparse.inverse import invert
from posteriori.sparse.ordering import fill_reducing_order
from posteriori.sparse.solves import solve
from posteriori.sparse.supernodes import analyse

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
        return np.bincount(self.positions_of(lower.row, lower.col), lower.data, len(self._keys))

    def places_of(self, rows: IntArray, columns: IntArray) -> IntArray:
        """Where some entries of the pattern lie among a factor's numbers."""
        nodes, order = self.nodes, len(self.ranks)
        low = np.minimum(self.ranks[rows], self.ranks[columns])
        high = np.maximum(self.ranks[rows], self.ranks[columns])
        node = self.owner[low]
        keys = np.repeat(np.arange(len(nodes.signs)), np.diff(nodes.row_start)) * order + nodes.rows
        row = keys.searchsorted(node * order + high) - nodes.row_start[node]
        return nodes.start[node] + row * np.diff(nodes.first)[node] + low - nodes.first[node]

    def factor(self, values: FloatArray) -> Factor:
        """The factor of the matrix with these values."""
        numbers = np.zeros(self.entries)
        numbers[self.places[: len(self._keys)]] = values
        numbers[self.places[len(self._keys) :]] = self._constraint_values
        log_determinant = factorise(self.nodes, numbers, np.empty(self.largest_supernode))
        return Factor(self, numbers, log_determinant)

    @cached_property
    def constraint_rows(self) -> sparse.csr_array:
        """The rows of L for the constraints, left of their supernodes, as places in its numbers."""
        nodes = self.nodes
        node = np.repeat(np.arange(len(nodes.signs)), np.diff(nodes.row_start))
        chosen = np.flatnonzero((self.signs[nodes.rows] < 0) & (nodes.signs[node] > 0))
        node = node[chosen]
        widths = np.diff(nodes.first)[node]
        within = np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - widths, widths)
        starts = nodes.start[node] + (chosen - nodes.row_start[node]) * widths
        rows = np.repeat(nodes.rows[chosen], widths)
        columns = np.repeat(nodes.first[node], widths) + within
        places = np.repeat(starts, widths) + within
        return sparse.csr_array((places, (rows, columns)), shape=(len(self.ranks),) * 2)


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
        x = self.half_solve(b)
        if self.pattern.constraint_count:
            x *= self.pattern.signs[:, None]
        return self._backward(x).reshape(b.shape)

    def half_solve(self, b: FloatArray) -> FloatArray:
        """The matrix H = L⁻¹b in the order of elimination, so that b'P⁻¹b = H' diag(signs) H."""
        x = self._in_order(b)
        solve(self.pattern.nodes, self.numbers, x, False)
        return x

    def correlate(self, z: FloatArray) -> FloatArray:
        """Draws with this precision, from standard normal z of the same shape: L'⁻¹z."""
        pattern, x = self.pattern, self._in_order(z)
        if pattern.constraint_count:
            # The multipliers get the values that take the draw back to C x = 0.
            rows = pattern.constraint_rows
            entries = (self.numbers[rows.data], rows.indices, rows.indptr)
            violations = np.ascontiguousarray(sparse.csr_array(entries, rows.shape) @ x)
            solve(pattern.nodes, self.numbers, violations, False)
            multipliers = pattern.ranks[pattern.size :]
            x[multipliers] = violations[multipliers]
        return self._backward(x).reshape(z.shape)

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

    def _in_order(self, b: FloatArray) -> FloatArray:
        pattern = self.pattern
        columns = b.reshape(pattern.size, -1)
        x = np.zeros((len(pattern.ranks), columns.shape[1]))
        x[pattern.ranks[: pattern.size]] = columns
        return x

    def _backward(self, x: FloatArray) -> FloatArray:
        solve(self.pattern.nodes, self.numbers, x, True)
        return x[self.pattern.ranks[: self.pattern.size]]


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
