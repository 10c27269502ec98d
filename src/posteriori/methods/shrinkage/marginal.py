"""A regression with its coefficients integrated out: y ~ Normal(0, σ² K), with K = I + X V X' / σ².

V has the coefficients' prior variances. The matrix that is factored has the order of the rows or
of the columns, whichever are fewer, so the work grows only in proportion to the others.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.blas import dsyrk, dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf, dpotri

from posteriori.arrays import FloatArray
from posteriori.methods.shrinkage.loops import inverse_column_squares, products_from_inverse

# The least share of a diagonal element that a Cholesky pivot may keep: four digits are then right.
_SMALLEST_PIVOT = 1e-12
# Columns whose products are held at once, if the rows are fewer
_SMALLEST_BLOCK = 100


class Slopes(NamedTuple):
    """A log likelihood, with its derivatives in the logs of the prior sds and of the noise."""

    log_likelihood: float
    in_log_sds: FloatArray
    in_log_noise: float


class LeastSquares(NamedTuple):
    """Rows of this total `weight`. `table` has the design and then the response, by columns.

    If the rows were more than the columns, the table is their QR triangle, with its `gram` matrix.
    """

    table: FloatArray
    weight: float
    gram: FloatArray | None

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return self.table.shape[1] - 1

    def blocks(self) -> list[slice]:
        """The columns in runs, whose scales move before K is factored again."""
        count = max(round(self.width / max(len(self.table), _SMALLEST_BLOCK)), 1)
        edges = np.linspace(0, self.width, count + 1).astype(int).tolist()
        return list(map(slice, edges, edges[1:]))

    def residual_squares(self, coefficients: FloatArray) -> float:
        """Their sum."""
        residuals = self.table[:, -1] - self.table[:, :-1] @ coefficients
        return float(residuals @ residuals)

    def marginal(self, sds: FloatArray, noise: float) -> "Marginal | None":
        """For these prior sds; None if it is undefined, or beyond the precision of floats."""
        variances = (sds / noise) ** 2
        found = (_ByRows if self.gram is None else _ByColumns)(self, variances, noise)
        return found if noise > 0 and found.is_precise else None

    def slopes(self, sds: FloatArray, noise: float) -> Slopes | None:
        """Likewise, for a table with a `gram` matrix."""
        found = _ByColumns(self, (sds / noise) ** 2, noise)
        return found.slopes() if noise > 0 and found.is_precise else None


def least_squares(design: FloatArray, response: FloatArray, count: float) -> LeastSquares:
    """The rows in their shortest form."""
    table, gram = np.column_stack([design, response]), None
    if len(design) > design.shape[1]:
        table = np.asarray(np.linalg.qr(table, mode="r"))
        gram = np.asfortranarray(table.T @ table)
    return LeastSquares(np.asfortranarray(table), count, gram)


class Marginal(Protocol):
    """The regression for given scales."""

    def log_likelihood(self) -> float:
        """But for a constant."""

    def products(self, columns: slice) -> FloatArray:
        """The upper triangle of Z' K⁻¹ Z / σ², where Z is a block of columns and then y."""

    def draw_coefficients(self, rng: np.random.Generator) -> FloatArray:
        """From their posterior."""

    def change_sds(self, columns: slice, sds: FloatArray) -> bool:
        """Follow new sds of a block that is not the last. False if that fails."""


def _factored(matrix: FloatArray) -> tuple[FloatArray, bool]:
    """The lower Cholesky factor, in the matrix's place, and whether it is precise."""
    least = _SMALLEST_PIVOT * matrix.diagonal()
    cholesky, failure = dpotrf(matrix, lower=1, clean=0, overwrite_a=1)
    return cholesky, not failure and bool((cholesky.diagonal() ** 2 > least).all())


class _ByRows:
    """K itself is factored. The `variances` are in units of the noise's."""

    def __init__(self, problem: LeastSquares, variances: FloatArray, noise: float) -> None:
        self.count, self.variances, self.noise = problem.weight, variances, noise
        self.design, self.response = problem.table[:, :-1], problem.table[:, -1]
        self.covariance = dsyrk(1.0, self.design * np.sqrt(variances), lower=1)
        self.covariance.T.reshape(-1)[:: len(self.covariance) + 1] += 1.0
        self.cholesky, self.is_precise = _factored(self.covariance.copy(order="F"))

    def log_likelihood(self) -> float:
        whitened = dtrsv(self.cholesky, self.response, lower=1)
        squares = whitened @ whitened / self.noise**2
        half_log_determinant = np.log(self.cholesky.diagonal()).sum()
        return float(-self.count * math.log(self.noise) - half_log_determinant - squares / 2)

    def products(self, columns: slice) -> FloatArray:
        design = self.design[:, columns]
        both = np.empty((len(design), design.shape[1] + 1), order="F")
        both[:, :-1], both[:, -1] = design, self.response
        whitened = dtrsm(1 / self.noise, self.cholesky, both, lower=1, overwrite_b=1)
        return np.asarray(dsyrk(1.0, whitened, trans=1, lower=1).T)

    def draw_coefficients(self, rng: np.random.Generator) -> FloatArray:
        # A draw from the prior, moved by the data (Bhattacharya, Chakraborty and Mallick 2016)
        from_prior = self.noise * np.sqrt(self.variances) * rng.standard_normal(len(self.variances))
        simulated = self.design @ from_prior + self.noise * rng.standard_normal(len(self.design))
        whitened = dtrsv(self.cholesky, self.response - simulated, lower=1)
        solved = dtrsv(self.cholesky, whitened, lower=1, trans=1)
        return np.asarray(from_prior + self.variances * (solved @ self.design))

    def change_sds(self, columns: slice, sds: FloatArray) -> bool:
        for sign, own in ((1.0, sds / self.noise), (-1.0, np.sqrt(self.variances[columns]))):
            scaled = self.design[:, columns] * own
            self.covariance = dsyrk(sign, scaled, 1.0, self.covariance, lower=1, overwrite_c=1)
        self.variances[columns] = (sds / self.noise) ** 2
        self.cholesky, self.is_precise = _factored(self.covariance.copy(order="F"))
        return self.is_precise


class _ByColumns:
    """The coefficients' precision A = X'X + σ² V⁻¹ is factored, with a border of X'y and y'y.

    The last row of the factor then has L⁻¹ X'y, and the root of y' K⁻¹ y.
    """

    def __init__(self, problem: LeastSquares, variances: FloatArray, noise: float) -> None:
        assert problem.gram is not None
        self.count, self.variances, self.noise = problem.weight, variances, noise
        self.gram = problem.gram
        bordered = self.gram.copy(order="F")
        bordered.T.reshape(-1)[: -1 : len(bordered) + 1] += 1 / variances
        self.cholesky, self.is_precise = _factored(bordered)

    def log_likelihood(self) -> float:
        diagonal = self.cholesky.diagonal()
        log_determinant = np.log(diagonal[:-1] ** 2 * self.variances).sum()
        squares = (diagonal[-1] / self.noise) ** 2
        return float(-self.count * math.log(self.noise) - (log_determinant + squares) / 2)

    def slopes(self) -> Slopes:
        """In a log sd, the slope is the coefficient's posterior mean square over sd², less 1."""
        # The last row of the factor's inverse, times this, is minus the posterior mean over σ.
        standard_residual = self.cholesky[-1, -1] / self.noise
        mean_squares = np.empty(len(self.variances))
        inverse_column_squares(self.cholesky.T, standard_residual, mean_squares)
        in_log_sds = mean_squares / self.variances - 1
        in_log_noise = standard_residual**2 - self.count - in_log_sds.sum()
        return Slopes(self.log_likelihood(), in_log_sds, float(in_log_noise))

    def products(self, columns: slice) -> FloatArray:
        mean = self._solved(np.zeros(len(self.gram)))
        inverse, _ = dpotri(self.cholesky[:-1, :-1], lower=1, overwrite_c=1)
        found = np.empty(self.gram.shape)
        products_from_inverse(inverse.T, mean, self.gram.T, self.variances, self.noise, found)
        return found

    def draw_coefficients(self, rng: np.random.Generator) -> FloatArray:
        return self._solved(self.noise * rng.standard_normal(len(self.gram)))

    def change_sds(self, columns: slice, sds: FloatArray) -> bool:
        raise NotImplementedError("with fewer columns than rows, they are one block")

    def _solved(self, shifts: FloatArray) -> FloatArray:
        """L⁻ᵀ (L⁻¹ X'y + shifts). The last shift is replaced, so that the border adds L⁻¹ X'y."""
        shifts[-1] = -self.cholesky[-1, -1]
        return np.asarray(dtrsv(self.cholesky, shifts, lower=1, trans=1)[:-1])
