"""A Gaussian process through its values at m of the inputs, in O(nm²) (Titsias 2009).

With Φ = K_nm L⁻ᵀ it is a linear regression on Φ with Normal(0, 1) weights. Points are added until
t = tr(K - ΦΦ') is below TOLERANCE · noise². On average over the prior's data, t/noise² bounds the
Kullback-Leibler divergence from the exact posterior (Burt, Rasmussen and van der Wilk 2019).
"""

import copy
from typing import ClassVar

import numpy as np
from scipy.linalg import lapack

from posteriori import linalg
from posteriori.conjugate import KnownNoiseRegression
from posteriori.errors import ModelError
from posteriori.estimators.gaussian_process.exact import Singular, blocks, cross, flat
from posteriori.kernels import Kernel

TOLERANCE = 0.1  # nats of that divergence
MOST_POINTS = 2500  # each step of the search takes rows × points² operations
_ROWS_AT_ONCE = 1024
# What is left of a variance below this share is rounding.
LEAST_SHARE = 1e-14


class TooRough(ModelError):
    """No affordable set of inducing points passes the check."""


def pivots(matrix: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows that explain all but `least` of each variance, and their upper factor."""
    root, order, rank, _ = lapack.dpstrf(matrix, tol=least)
    return order[:rank] - 1, np.asfortranarray(np.triu(root[:rank, :rank]))


class Inducing:
    """The posterior of a zero-mean process, given y at x. root'root is K at the `points`."""

    name: ClassVar[str] = "inducing"

    def __init__(self, kernel: Kernel, noise_sd: float, x: np.ndarray, y: np.ndarray) -> None:
        self.kernel, self.noise_sd, self.x, self.y = kernel, noise_sd, x, y
        self._choose_points()
        self.belief = KnownNoiseRegression.ridge(len(self.root), noise_sd**2, noise_sd=noise_sd)
        self.left = 0.0
        self._absorb(x, y)
        if not self.passes:
            rounding = len(x) * LEAST_SHARE * kernel.between(x, None).max()
            raise Singular() if self.left < rounding else self._too_rough()

    def _too_rough(self) -> TooRough:
        return TooRough(
            f"{MOST_POINTS:,} inducing points cannot stand for these {len(self.x):,} rows under "
            f"{self.kernel!r} with noise sd {self.noise_sd:.3g}. Use a smoother kernel such as "
            "RBF, fewer inputs, or few enough rows for the exact solver."
        )

    def _choose_points(self) -> None:
        """One pass over the rows, in which those that are not yet explained become points."""
        kernel, x = self.kernel, self.x
        top = float(kernel.between(x, None).max())
        least = max(TOLERANCE * self.noise_sd**2 / len(x) / 2, LEAST_SHARE * top)
        stride = -(-len(x) // _ROWS_AT_ONCE)  # so that every batch covers the whole region
        self.points = x[:0]
        for start in range(stride):
            fresh = x[start::stride]
            if len(self.points):
                features = self._features(fresh)
                open_ = self._unexplained(fresh, features) > least
                if not open_.any():
                    continue
                fresh, features = fresh[open_], features[open_]
                fresh = fresh[pivots(kernel(fresh, fresh) - features @ features.T, least / 4)[0]]
            # Pivoting all points again keeps the factor stable.
            points = np.vstack([self.points, fresh])
            kept, self.root = pivots(cross(kernel, points, points), least / 4)
            self.points = points[kept]
            if not 0 < len(kept) <= MOST_POINTS:
                raise self._too_rough()

    def _features(self, x: np.ndarray) -> np.ndarray:
        return linalg.solve_upper(self.root, cross(self.kernel, x, self.points), transposed=True)

    def _unexplained(self, x: np.ndarray, features: np.ndarray) -> np.ndarray:
        return self.kernel.between(x, None) - np.vecdot(features, features)

    def _batches(self, x: np.ndarray) -> list[slice]:
        return list(blocks(len(x), len(self.root), 4 * _ROWS_AT_ONCE))

    def _absorb(self, x: np.ndarray, y: np.ndarray) -> None:
        for part in self._batches(x):
            features = self._features(x[part])
            self.left += np.abs(self._unexplained(x[part], features)).sum()
            self.belief = self.belief.update(features, y[part])

    passes = property(lambda self: self.left <= TOLERANCE * self.noise_sd**2)

    @property
    def log_evidence(self) -> float:
        """A lower bound."""
        return float(self.belief.log_evidence) - self.left / (2 * self.noise_sd**2)

    @classmethod
    def evidence_and_gradient(
        cls, kernel: Kernel, noise_sd: float, x: np.ndarray, y: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The bound, and its gradient in the logs of the hyperparameters and the noise.

        For weights with mean w and covariance S, and r = (y - Φw)/noise², the bound's slope in Φ is
        G = r w' + Φ(I - S)/noise². Through L, Φ also depends on K_mm.
        """
        solved = cls(kernel, noise_sd, x, y)
        points, root, variance = solved.points, solved.root, noise_sd**2
        w, unit = solved.belief.loc, np.eye(len(points))
        white = solved.belief.whitened(unit)
        settled = unit - variance * (white @ white.T)
        slope = flat(kernel.slopes(x, None, np.full(len(x), -0.5 / variance)))
        inner, squares = np.zeros_like(unit), 0.0
        for part in solved._batches(x):
            features = solved._features(x[part])
            r = (y[part] - features @ w) / variance
            by_features = features @ (settled / variance) + np.outer(r, w)
            inner += features.T @ by_features
            squares += r @ r
            slope += flat(kernel.slopes(x[part], points, linalg.solve_upper(root, by_features)))
        inner = linalg.solve_upper(root, linalg.solve_upper(root, inner).T)
        slope -= flat(kernel.slopes(points, points, inner)) / 2
        by_noise = variance * squares - len(x) + np.trace(settled) + solved.left / variance
        return solved.log_evidence, np.append(slope, by_noise)

    def extended(self, x: np.ndarray, y: np.ndarray) -> "Inducing":
        """With these rows too. If the points no longer pass the check, they are chosen anew."""
        new = copy.copy(self)
        new.x, new.y = np.vstack([self.x, x]), np.append(self.y, y)
        new._absorb(x, y)
        return new if new.passes else Inducing(self.kernel, self.noise_sd, new.x, new.y)

    def mean(self, x: np.ndarray) -> np.ndarray:
        """Of the function at each row of x."""
        return np.concatenate([self._features(x[p]) @ self.belief.loc for p in self._batches(x)])

    def variance(self, x: np.ndarray) -> np.ndarray:
        """Of the function at each row of x: the weights' share, and all that Φ does not reach."""
        variances = []
        for part in self._batches(x):
            features = self._features(x[part])
            z = self.belief.noise_sd * self.belief.whitened(features)
            variances.append(self._unexplained(x[part], features) + np.vecdot(z, z))
        return np.concatenate(variances)

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """Of the function between the rows of x."""
        features = self._features(x)
        z = self.belief.noise_sd * self.belief.whitened(features)
        return self.kernel(x) - features @ features.T + z @ z.T
