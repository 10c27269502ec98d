"""Large crossed factors, whose links would fill a Cholesky factor.

Where each group of one factor meets many of another, the two overlap almost only through the shared
columns X: both can raise all rows, as the intercept does. So each cluster of factors Z is split
into its projection on a few directions F of X, and a rest that is taken as orthogonal to all else:

    |X b + Σ Z x|² ≈ |X b + Σ F s|² + Σ (|Z x|² - |s|²),    s = F'Z x

in the metric of the rows' weights. Each s is a further element, tied to its x by a constraint.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from posteriori.arrays import BoolArray, FloatArray, IntArray

# Two effects are nested, or share their groups, if their links are so few for each group.
_NESTED_LINKS = 1.5
# The gradients that the links may add to a factorisation. Where many groups meet each other, as
# when all subjects see all items, next to nothing is lost without them.
_AFFORDABLE = 4.0
_AFFORDABLE_IF_COMPLETE = 0.5
_COMPLETE_SHARE = 0.25
_SPARSE_MULTIPLICATION = 10  # instructions of a gradient, which take about as long
# The squared canonical correlation with X from which a direction is kept
_LEAST_OVERLAP = 0.1
# Shared columns are collinear in directions with so small a share of their variance.
_COLLINEAR = 1e-9


class Cluster(NamedTuple):
    """The `columns` of Z that stay linked, with the `directions` F, as combinations of X.

    The effects' own `constraints` hold already, so those of s leave them out.
    """

    columns: IntArray
    directions: FloatArray
    constraints: sparse.csr_array

    def free_part(self, matrix: FloatArray) -> FloatArray:
        """Rows of coefficients of the columns, less what the constraints make 0."""
        return matrix - (self.constraints.T @ (self.constraints @ matrix.T)).T


class Links:
    """Which columns of a design meet in a row. `owners` has the number of each column's effect."""

    def __init__(self, design: sparse.csr_array, owners: IntArray) -> None:
        ones = np.ones(design.nnz, np.float32)
        pattern = sparse.csr_array((ones, design.indices, design.indptr), design.shape)
        self._links, self._owners = (pattern.T @ pattern).tocoo(), owners

    def sets(self, is_included: BoolArray) -> IntArray:
        """For each column, a number that effects share if they are nested; -1 if not included."""
        owners, (rows, columns) = self._owners, self._links.coords
        count, kept = owners.max(initial=0) + 1, is_included[rows] & is_included[columns]
        pairs = np.bincount(owners[rows[kept]] * count + owners[columns[kept]], minlength=count**2)
        pairs = pairs.reshape(count, count)
        sizes = np.maximum(np.bincount(owners[is_included], minlength=count), 1)
        widths = np.maximum(pairs.diagonal() / sizes, 1)  # the elements of a group
        if_nested = np.maximum.outer(sizes / widths, sizes / widths) * np.outer(widths, widths)
        _, labels = connected_components((pairs > 0) & (pairs <= _NESTED_LINKS * if_nested))
        return np.where(is_included, labels[owners], -1)

    def are_worth_thinning(self, gradient_cost: float) -> bool:
        """Whether a factorisation would cost too much beside a gradient of so many instructions."""
        sets = self.sets(np.ones(len(self._owners), bool))
        # The largest set is eliminated first, and that fills the triangle of all the others.
        is_first, (rows, columns) = (
            sets == np.bincount(sets, minlength=1).argmax(),
            self._links.coords,
        )
        degrees = np.bincount(rows[is_first[rows] & ~is_first[columns]]).astype(float)
        others = float(np.count_nonzero(~is_first))
        cost = _SPARSE_MULTIPLICATION * (degrees @ degrees) / 2 + others**3 / 6
        is_complete = degrees.sum() > _COMPLETE_SHARE * np.count_nonzero(is_first) * others
        return cost > gradient_cost * (_AFFORDABLE_IF_COMPLETE if is_complete else _AFFORDABLE)


def cluster_of(
    shared: FloatArray, design: sparse.csr_array, columns: IntArray, constraints: sparse.csr_array
) -> Cluster:
    """These columns of the design, with the directions of the shared ones that they overlap."""
    lengths = np.linalg.norm(shared, axis=0)
    lengths[lengths == 0] = 1  # for a group without rows
    variances, axes = np.linalg.eigh(shared.T @ shared / np.outer(lengths, lengths))
    is_kept = variances > _COLLINEAR * variances.max(initial=0)
    whitening = axes[:, is_kept] / np.sqrt(variances[is_kept]) / lengths[:, None]

    own = design[:, columns]
    cluster = Cluster(columns, whitening, constraints[:, columns])
    counts = own.power(2).sum(axis=0)
    overlaps = cluster.free_part((own.T @ shared @ whitening).T)
    overlaps *= (counts > 0) / np.sqrt(np.where(counts > 0, counts, 1))
    squared_correlations, axes = np.linalg.eigh(overlaps @ overlaps.T)
    return cluster._replace(directions=whitening @ axes[:, squared_correlations > _LEAST_OVERLAP])
