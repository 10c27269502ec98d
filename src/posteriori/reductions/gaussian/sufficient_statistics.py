"""QR sufficient statistics: a Gaussian likelihood as a few rows of a least-squares problem.

The columns are q effects of each group, then those that all groups share, and last the response.
Only orthogonal steps are taken, because sums of squares lose the residual when the mean is large.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.linalg import wide_triangular

# As a share of its first length. So little of a column is what rounding leaves where the earlier
# columns span it, as in a group of one row.
_SPANNED_COLUMN = 1e-12
# The root of an eigenvalue of a curvature with a unit diagonal. Below it, a direction is flat.
_FLAT_DIRECTION = 1e-5


class QRStatistics(NamedTuple):
    """The residual sum of squares, for group effects b_j and values x of the shared columns.

    RSS = Σ_j |own[j] b_j + crossed[j] x|² + |shared x|²

    The last element of x is -1, for the response. The shapes are (groups, q, q),
    (groups, q, columns) and (rows, columns).
    """

    own: FloatArray
    crossed: FloatArray
    shared: FloatArray

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self)

    @property
    def residual_norm(self) -> float:
        """The length of the least-squares residual, while `shared` is triangular."""
        return float(abs(self.shared[-1, -1]))

    def split(self, columns: slice) -> tuple["QRStatistics", "QRStatistics"]:
        """The statistics with only these of the shared columns, and with all the others."""
        own, crossed, shared = self
        chosen = QRStatistics(own, crossed[..., columns], shared[..., columns])
        others = QRStatistics(own, np.delete(crossed, columns, -1), np.delete(shared, columns, -1))
        return chosen, others


def statistics_of_rows(
    groups: IntArray, count: int, own: list[FloatArray], table: FloatArray
) -> QRStatistics:
    """The statistics of rows in `count` groups, by modified Gram-Schmidt in all groups at once.

    `own` has the q columns of a row's group, and `table` the shared ones. Both are overwritten:
    `own` by columns that are orthonormal in each group, and `table` by what those do not explain.
    """
    q, columns = len(own), [*own, *table.T]
    triangle = np.zeros((count, q, len(columns)))
    first_norms = [np.sqrt(np.bincount(groups, column * column, count)) for column in own]
    for a in range(q):
        unit = columns[a]
        norm = np.sqrt(np.bincount(groups, unit**2, count)) if a else first_norms[0]
        norm = np.where(norm > _SPANNED_COLUMN * first_norms[a], norm, 0.0)
        triangle[:, a, a] = norm
        unit /= np.where(norm > 0, norm, np.inf)[groups]
        for b in range(a + 1, len(columns)):
            projection = np.bincount(groups, unit * columns[b], count)
            triangle[:, a, b] = projection
            columns[b] -= unit * projection[groups]
    return QRStatistics(triangle[:, :, :q], triangle[:, :, q:], wide_triangular(table))


def merged(first: QRStatistics, second: QRStatistics) -> QRStatistics:
    """The statistics of both sets of data: their rows, stacked and factorised again."""
    groups, own, table = as_rows(first)
    more_groups, more_own, more_table = as_rows(second)
    groups = np.concatenate([groups, more_groups])
    own, table = np.concatenate([own, more_own]), np.concatenate([table, more_table])
    return statistics_of_rows(groups, len(first.own), list(own.T), table)


def as_rows(statistics: QRStatistics) -> tuple[IntArray, FloatArray, FloatArray]:
    """The statistics as data rows: each row's group, its q own columns, and its shared ones."""
    own, crossed, shared = statistics
    count, q, width = crossed.shape
    return (
        np.concatenate([np.repeat(np.arange(count), q), np.zeros(len(shared), int)]),
        np.concatenate([own.reshape(count * q, q), np.zeros((len(shared), q))]),
        np.concatenate([crossed.reshape(count * q, width), shared]),
    )


def statistics_of_curvature(
    own: FloatArray,
    crossed: FloatArray,
    shared: FloatArray,
    point: tuple[FloatArray, FloatArray],
    gradient: tuple[FloatArray, FloatArray],
) -> QRStatistics:
    """The statistics of the Gaussian that has a log likelihood's gradient and curvature at a point.

    The curvature H, minus the Hessian, comes in blocks: within each group, between a group and the
    shared values, and among those. `point` and `gradient` hold the groups' part and the shared one.
    With R'R = H, the response is R point + R'⁻¹ gradient. Negative curvature is made positive.
    """
    (group_point, shared_point), (group_gradient, shared_gradient) = point, gradient

    own_root, own_inverse = _square_root(own)
    crossed = own_inverse @ crossed
    group_step = (own_inverse @ group_gradient[..., None])[..., 0]
    group_response = (own_root @ group_point[..., None])[..., 0] + crossed @ shared_point
    group_response = group_response + group_step

    stacked = crossed.reshape(group_step.size, len(shared))
    schur_complement = shared - stacked.T @ stacked
    shared_root, shared_inverse = _square_root(schur_complement, np.abs(np.diagonal(shared)))
    shared_step = shared_inverse @ (shared_gradient - stacked.T @ group_step.ravel())
    return QRStatistics(
        own_root,
        np.concatenate([crossed, group_response[..., None]], axis=2),
        np.column_stack([shared_root, shared_root @ shared_point + shared_step]),
    )


def _square_root(
    matrices: FloatArray, diagonal: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """R with R'R = |matrix|, and the pseudo-inverse of R'. `diagonal` sets the columns' units."""
    if diagonal is None:
        diagonal = np.abs(np.diagonal(matrices, axis1=-2, axis2=-1))
    units = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))[..., None, :]
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / (2 * units * units.mT))
    lengths = np.sqrt(np.abs(values))[..., None]
    is_curved = lengths > _FLAT_DIRECTION
    inverse = vectors.mT / np.where(is_curved, lengths, np.inf) / units
    return vectors.mT * (lengths * is_curved) * units, inverse
