"""`Pencil`: known sparse matrices whose weighted sum is a precision."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.array_supports import diagonal
from posteriori.distributions.structured.matrices import checked_symmetric, digest_of
from posteriori.errors import ModelError
from posteriori.graph import Tensor, cholesky

if TYPE_CHECKING:
    from scipy.sparse import csc_array, sparray

# Rows of two matrices whose eigenvalues are found, which takes about 3 n³ multiplications once
_MOST_DIAGONALISED = 5000
# Rows of a sum that is factored as a dense matrix at each evaluation
_MOST_FACTORED = 500
# Of the diagonal. With a smaller pivot in the base matrix, the eigenvalues would lose digits.
_SMALLEST_PIVOT = 1e-8


class Pencil:
    """Symmetric `matrices` of one `size`, and the determinant of their weighted sums.

    Two of them, such as D and W, are diagonalised together once (Ord 1975; Jin et al. 2005).
    """

    def __init__(self, matrices: Sequence[sparray]) -> None:
        name = "A matrix in the precision"
        self.matrices: list[csc_array] = [checked_symmetric(x, name) for x in matrices]
        self.size: int = self.matrices[0].shape[0]
        self.digest = digest_of(*self.matrices)
        most = _MOST_DIAGONALISED if len(matrices) == 2 else _MOST_FACTORED
        if self.size > most:
            raise ModelError(
                f"A precision that is a sum of {len(matrices)} matrices with unknown weights can "
                f"have {most:,} rows, and this has {self.size:,}. A multiple of one matrix has no "
                "such limit, so use po.ICAR with independent effects beside it."
            )

    @cached_property
    def spectrum(self) -> tuple[float, FloatArray] | None:
        """c and E, so that log |Σ w M| = c + Σ log(w E), if one matrix or their sum is definite."""
        from scipy.linalg import LinAlgError, eigh

        if len(self.matrices) != 2:
            return None
        for own, other in ((0, 1), (1, 0)):
            for share in (0.0, 1.0, -1.0):
                base = (self.matrices[own] + share * self.matrices[other]).toarray()
                pivots = diagonal(cholesky(base)) ** 2
                if not (pivots > _SMALLEST_PIVOT * base.diagonal()).all():
                    continue
                try:
                    values = eigh(self.matrices[other].toarray(), base, eigvals_only=True)
                except LinAlgError:
                    continue
                eigenvalues = np.empty((2, self.size))
                eigenvalues[own], eigenvalues[other] = 1 - share * values, values
                return float(np.log(pivots).sum()), eigenvalues
        return None

    def dense(self, weights: Tensor) -> Tensor:
        """The sums for weights along the last axis."""
        terms = (weights[..., k, None, None] * x.toarray() for k, x in enumerate(self.matrices))
        return sum(terms, np.zeros(()))

    def log_determinant(self, weights: Tensor) -> Tensor:
        """For weights along the last axis; NaN unless the sum is positive definite."""
        if self.spectrum is None:
            return 2 * np.sum(np.log(diagonal(cholesky(self.dense(weights)))), axis=-1)
        constant, (first, second) = self.spectrum
        eigenvalues = weights[..., :1] * first + weights[..., 1:] * second
        return constant + np.sum(np.log(eigenvalues), axis=-1)

    def __repr__(self) -> str:
        return f"<{len(self.matrices)} of {self.size} x {self.size}>"
