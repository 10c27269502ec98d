"""`Subspace`: the vectors that meet linear constraints, such as a sum of zero."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from posteriori.distributions.array_supports import TOLERANCE, ArraySupport
from posteriori.graph import Condition, Node, Shape, Tensor
from posteriori.graph.sparse import sparse_product
from posteriori.linalg import linked_rows, pivot_columns, triangular

if TYPE_CHECKING:
    from scipy.sparse import sparray


class Subspace(ArraySupport):
    """Vectors x with C x = 0, for known `constraints` C, which are given orthonormal rows.

    Free numbers fill all places but the pivots, and a reflection carries them into the subspace.
    It swaps the pivots' unit vectors E with the rows of -C, keeps lengths, and so has no Jacobian:
    x = u - (E + C)' (I + C E')⁻¹ (E + C) u.
    """

    description = "vectors that meet its constraints, such as a sum of 0"

    def __init__(self, stated: sparray) -> None:
        from scipy import sparse

        stated = sparse.csr_array(stated, dtype=float)
        pivots, lengths = pivot_columns(stated), np.sqrt(stated.power(2).sum(axis=1))
        # The reflection needs C E' to be symmetric and positive definite.
        at_pivots = stated[:, pivots].diagonal()
        mixing = sparse.diags_array(np.sign(at_pivots) / lengths).tolil()
        inverse = sparse.diags_array(1 / (1 + abs(at_pivots) / lengths)).tolil()
        for rows in linked_rows(stated):
            dense = stated[rows].toarray()
            whitening = np.linalg.inv(triangular(dense.T).T)
            left, sizes, right = np.linalg.svd(whitening @ dense[:, pivots[rows]])
            mixing[np.ix_(rows, rows)] = right.T @ left.T @ whitening
            inverse[np.ix_(rows, rows)] = right.T / (1 + sizes) @ right
        units = sparse.eye_array(stated.shape[1], format="csr")
        self.constraints = sparse.csr_array(mixing.tocsr() @ stated)
        self.placing = units[:, np.setdiff1d(np.arange(stated.shape[1]), pivots)]
        self.mirror = units[pivots] + self.constraints
        self.spreading = self.mirror.T @ inverse.tocsr()

    def _test(self, x: Tensor) -> Condition | None:
        length = np.sqrt(np.sum(x * x, axis=-1, keepdims=True))
        return np.all(abs(sparse_product(self.constraints, x)) <= TOLERANCE * length, axis=-1)

    def _is_proved(self, x: Node) -> bool:
        """Unknowns come from `transform`, or from draws that are made to meet the constraints."""
        return True

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.placing.shape[1])

    def _reflected(self, x: Tensor) -> Tensor:
        return x - sparse_product(self.spreading, sparse_product(self.mirror, x))

    def transform(self, u: Tensor) -> tuple[Tensor, Tensor]:
        return self._reflected(sparse_product(self.placing, u)), np.zeros(u.shape[:-1])

    def unconstrain(self, x: ArrayLike) -> np.ndarray:
        return np.asarray(sparse_product(self.placing.T, self._reflected(np.asarray(x, float))))
