"""A Gaussian process by the Cholesky factor of C = K + noise² I, in O(n³).

log p(y) = -y'C⁻¹y/2 - log|L| - (n/2) log 2π, with gradient Σ (aa' - C⁻¹) ∘ dC/2 for a = C⁻¹y.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas, lapack

from posteriori import linalg
from posteriori.distributions.symmetric import LOG_ROOT_2PI
from posteriori.errors import ModelError
from posteriori.kernels import Kernel

MOST_ROWS = 15_000  # their covariance takes 1.8 GB
_BLOCK_NUMBERS = 1 << 15


class Singular(ModelError):
    """The covariance matrix cannot be told from a singular one."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "The noise is too small beside the kernel's sd for 64-bit numbers. Give a greater "
            "noise_sd, or None to learn it; give a Linear kernel an origin near the data."
        )


def blocks(rows: int, width: int, least: int = 8) -> Iterator[slice]:
    """Runs of rows whose covariances with `width` points stay in the cache."""
    step = max(_BLOCK_NUMBERS // max(width, 1), least)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def cross(kernel: Kernel, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """kernel(x, z), block by block."""
    matrix = np.empty((len(x), len(z)))
    for part in blocks(len(x), len(z)):
        matrix[part] = kernel.between(x[part], z)
    return matrix


def flat(slopes: Sequence[ArrayLike]) -> np.ndarray:
    """A kernel's slopes as one vector."""
    return np.hstack(slopes)


def require_room(rows: int, what: str, remedy: str) -> None:
    """Refuse a square matrix that would not fit a usual machine."""
    if rows > MOST_ROWS:
        raise ModelError(f"{what} takes at most {MOST_ROWS:,} rows, not {rows:,}. {remedy}")


def _covariance(kernel: Kernel, noise_sd: float, x: np.ndarray) -> np.ndarray:
    """The upper triangle of C, in LAPACK's order."""
    matrix = np.zeros((len(x), len(x)))
    for part in blocks(len(x), len(x)):
        matrix[part, : part.stop] = kernel.between(x[part], x[: part.stop])
    np.fill_diagonal(matrix, kernel.between(x, None) + noise_sd**2)
    return matrix.T


def _factor(matrix: np.ndarray) -> np.ndarray:
    root, failed = lapack.dpotrf(matrix, overwrite_a=True)
    if failed or not np.isfinite(root.diagonal()).all():
        raise Singular
    return root


class Exact:
    """The posterior of a zero-mean process, given y at x. `root` is upper, with root'root = C."""

    name: ClassVar[str] = "exact"

    def __init__(
        self,
        kernel: Kernel,
        noise_sd: float,
        x: np.ndarray,
        y: np.ndarray,
        root: np.ndarray | None = None,
    ) -> None:
        require_room(len(x), "The exact solver", "Use a smoother kernel, or fewer rows or inputs.")
        self.kernel, self.noise_sd, self.x, self.y = kernel, noise_sd, x, y
        self.root = _factor(_covariance(kernel, noise_sd, x)) if root is None else root
        white = linalg.solve_upper(self.root, y, transposed=True)
        self.weights = linalg.solve_upper(self.root, white)
        narrowing = linalg.log_determinant(self.root)
        self.log_evidence = -0.5 * (white @ white) - narrowing - LOG_ROOT_2PI * len(y)

    @classmethod
    def evidence_and_gradient(
        cls, kernel: Kernel, noise_sd: float, x: np.ndarray, y: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The log evidence, and its gradient in the logs of the hyperparameters and the noise."""
        solved = cls(kernel, noise_sd, x, y)
        inverse = lapack.dpotri(solved.root, overwrite_c=True)[0]
        by_covariance = blas.dsyr(
            -1.0, solved.weights, a=inverse, overwrite_a=True
        ).T  # C⁻¹ - aa', lower
        diagonal = by_covariance.diagonal().copy()
        np.fill_diagonal(by_covariance, 0.0)
        slope = flat(kernel.slopes(x, None, diagonal / 2))
        for part in blocks(len(x), len(x)):
            weights = np.ascontiguousarray(by_covariance[part, : part.stop])
            slope += flat(kernel.slopes(x[part], x[: part.stop], weights))
        return solved.log_evidence, -np.append(slope, noise_sd**2 * diagonal.sum())

    def extended(self, x: np.ndarray, y: np.ndarray) -> "Exact":
        """With these rows too. The factor gains a border, in O(n²) a row."""
        old, size = len(self.x), len(self.x) + len(x)
        require_room(size, "The exact solver", "Call fit, which can choose another.")
        border = self._whitened(x)
        root = np.zeros((size, size), order="F")
        root[:old, :old], root[:old, old:] = self.root, border.T
        root[old:, old:] = _factor(_covariance(self.kernel, self.noise_sd, x) - border @ border.T)
        return Exact(self.kernel, self.noise_sd, np.vstack([self.x, x]), np.append(self.y, y), root)

    def _whitened(self, x: np.ndarray) -> np.ndarray:
        return linalg.solve_upper(self.root, cross(self.kernel, x, self.x), transposed=True)

    def mean(self, x: np.ndarray) -> np.ndarray:
        """Of the function at each row of x."""
        if len(x) * len(self.x) <= _BLOCK_NUMBERS:
            return np.dot(self.kernel.between(x, self.x), self.weights)
        parts = blocks(len(x), len(self.x))
        return np.concatenate([self.kernel.between(x[p], self.x) @ self.weights for p in parts])

    def variance(self, x: np.ndarray) -> np.ndarray:
        """Of the function at each row of x."""
        whitened = (self._whitened(x[part]) for part in blocks(len(x), len(self.x), 1024))
        explained = np.concatenate([np.vecdot(z, z) for z in whitened])
        return np.asarray(self.kernel.between(x, None)) - explained

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """Of the function between the rows of x."""
        whitened = self._whitened(x)
        return self.kernel(x) - whitened @ whitened.T
