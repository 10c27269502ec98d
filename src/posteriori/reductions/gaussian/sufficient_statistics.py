"""A Gaussian likelihood as a few rows of a least-squares problem, whatever the number of data.

The columns are: q effects of each group, the columns that all groups share, and last the response.
Only orthogonal steps are taken, because sums of squares lose the residual when the mean is large.
"""

from typing import NamedTuple

import numpy as np

from posteriori.linalg import triangular


class QRStatistics(NamedTuple):
    """Σ_j |own[j] b_j + crossed[j] x|² + |shared x|², for group effects b_j and shared values x.

    The shapes are (groups, q, q), (groups, q, columns) and (rows, columns).
    """

    own: np.ndarray
    crossed: np.ndarray
    shared: np.ndarray

    def split(self, columns: slice) -> tuple["QRStatistics", "QRStatistics"]:
        """With only these of the shared columns, and with all the others."""
        chosen = QRStatistics(self.own, *(each[..., columns] for each in self[1:]))
        return chosen, QRStatistics(self.own, *(np.delete(each, columns, -1) for each in self[1:]))


def statistics_of_rows(
    groups: np.ndarray, count: int, own: list[np.ndarray], table: np.ndarray
) -> QRStatistics:
    """From data rows: `own` has the q columns of a row's group, and `table` the shared ones.

    This is modified Gram-Schmidt in all groups at once. It leaves orthonormal columns in `own`,
    and in `table` what they do not explain.
    """
    q, columns = len(own), [*own, *table.T]
    factor = np.zeros((count, q, len(columns)))
    sizes = [np.sqrt(np.bincount(groups, each * each, count)) for each in own]
    for a in range(q):
        norm = np.sqrt(np.bincount(groups, columns[a] ** 2, count)) if a else sizes[0]
        # What is left of a column that earlier ones span, as in a group of one row, is rounding.
        factor[:, a, a] = norm = np.where(norm > 1e-12 * sizes[a], norm, 0.0)
        unit = columns[a]
        unit /= np.where(norm > 0, norm, np.inf)[groups]
        for b in range(a + 1, len(columns)):
            factor[:, a, b] = along = np.bincount(groups, unit * columns[b], count)
            columns[b] -= unit * along[groups]
    return QRStatistics(factor[:, :, :q], factor[:, :, q:], triangular(table))


def merged(first: QRStatistics, second: QRStatistics) -> QRStatistics:
    """The squares of both sets of data: their rows, stacked and factored again."""
    groups, own, table = (
        np.concatenate(x) for x in zip(as_rows(first), as_rows(second), strict=True)
    )
    return statistics_of_rows(groups, len(first.own), list(own.T), table)


def as_rows(squares: QRStatistics) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As data rows: each row's group, its q own columns, and its shared ones."""
    count, q, width = squares.crossed.shape
    rest = len(squares.shared)
    return (
        np.concatenate([np.repeat(np.arange(count), q), np.zeros(rest, int)]),
        np.concatenate([squares.own.reshape(count * q, q), np.zeros((rest, q))]),
        np.concatenate([squares.crossed.reshape(count * q, width), squares.shared]),
    )


def statistics_of_curvature(
    own: np.ndarray,
    crossed: np.ndarray,
    shared: np.ndarray,
    point: tuple[np.ndarray, np.ndarray],
    slope: tuple[np.ndarray, np.ndarray],
) -> QRStatistics:
    """The quadratic with this curvature and slope at a point, each given per group and shared.

    Curvature of the wrong sign is turned round.
    """
    root, inverse = _root(own)
    crossed = inverse @ crossed
    pull = (inverse @ slope[0][..., None])[..., 0]
    stacked = crossed.reshape(pull.size, len(shared))
    rest, rest_inverse = _root(shared - stacked.T @ stacked, np.abs(np.diagonal(shared)))
    response = (root @ point[0][..., None])[..., 0] + crossed @ point[1] + pull
    rest_response = rest @ point[1] + rest_inverse @ (slope[1] - stacked.T @ pull.ravel())
    return QRStatistics(
        root,
        np.concatenate([crossed, response[..., None]], axis=2),
        np.column_stack([rest, rest_response]),
    )


def _root(
    matrices: np.ndarray, diagonal: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """R with R'R = |matrix|, and the pseudo-inverse of R'."""
    if diagonal is None:
        diagonal = np.abs(np.diagonal(matrices, axis1=-2, axis2=-1))
    units = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))[..., None, :]
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / (2 * units * units.mT))
    lengths = np.sqrt(np.abs(values))[..., None]
    real = lengths > 1e-5
    inverse = vectors.mT / np.where(real, lengths, np.inf) / units
    return vectors.mT * (lengths * real) * units, inverse
