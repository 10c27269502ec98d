"""How the pinball loss is weighed, so that the posterior's intervals cover.

With the loss divided by s, the posterior's covariance is (Σ x xᵀ f / s)⁻¹, where f is the density
of a row's noise at the quantile. The estimate's own covariance is that too if s = τ (1 - τ) / f,
the working scale. Where quantiles are linear in the columns, so is 1 / f. It is estimated as a
linear spread, times the sparsity of the standardised residuals.

Unequal scales would move the estimate off that of ordinary quantile regression. So where the
coefficients are all the unknowns, the scale is one number, and the loss is stretched about that
estimate until its curvature gives the sandwich covariance, as Chandler and Bate proposed.
"""

import math
from statistics import NormalDist
from typing import NamedTuple, TypedDict

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.regression.quantiles import pinball_loss

# Rounds of reweighted least squares for a first estimate of the quantile, and for the spread
_QUANTILE_ROUNDS = 50
_SPREAD_ROUNDS = 4
# As a share of the typical residual, one below this counts as 0 in those rounds.
_NEGLIGIBLE_RESIDUAL = 1e-4
# As a share of the largest, a singular value below this is that of tied columns.
_NEGLIGIBLE_SINGULAR_VALUE = 1e-10
# Residuals beyond this many spreads count as that, so that an outlier does not set the spread.
_LARGEST_RESIDUAL = 4.0
# No row's spread is below this share of the typical one, nor below so many of its standard errors.
_LEAST_SPREAD = 0.05
_LEAST_IN_ERRORS = 2.5
# Residuals that the sparsity is found from, at least, beside those that the fit makes 0
_FEWEST_IN_WINDOW = 4
# Hall and Sheather's window is best for intervals of this many standard errors, which hold 95%.
_INTERVAL_Z = 1.96
# Where many residuals tie at the quantile, the scale is this share of their mean loss.
_LEAST_SCALE = 0.1
# Quantiles of the residuals that are kept, to draw new outcomes from
_KEPT_QUANTILES = 101


class WorkingScale(TypedDict):
    """A row's scale is max(least, level + columns @ slopes). It is saved.

    `residuals` and `mean_loss` are those of `WorkingLaplace`.
    """

    level: float
    slopes: list[float]
    least: float
    residuals: list[float]
    mean_loss: float


class Stretch(TypedDict):
    """The loss is taken at the coefficients b + matrix @ b - shift, over `scale`. It is saved."""

    matrix: list[list[float]]
    shift: list[float]
    scale: float
    mean_loss: float


class Pilot(NamedTuple):
    """The columns of the design and the weights of some rows, for the quantile `tau`."""

    columns: FloatArray
    weights: FloatArray
    tau: float

    def residuals(self, y: FloatArray) -> FloatArray:
        """Those of a linear quantile regression, by Hunter and Lange's majorisation."""
        design, weights = self.columns @ self._whitening(), self.weights
        residuals = y - design @ (design.T @ (weights * y))
        tiny = _NEGLIGIBLE_RESIDUAL * np.average(np.abs(residuals), weights=weights)
        for _ in range(_QUANTILE_ROUNDS if tiny and design.size else 0):
            size = np.abs(residuals) + tiny
            step = _least_squares(design, residuals + (2 * self.tau - 1) * size, weights / size)
            residuals = residuals - design @ step
        return residuals

    def stretch(self, y: FloatArray, residuals: FloatArray, scales: FloatArray) -> Stretch:
        """In orthonormal columns q, the stretch is the root of s Σ q qᵀ / scale."""
        whitening = self._whitening()
        design = self.columns @ whitening
        weighted = design.T * self.weights
        values, vectors = np.linalg.eigh((weighted / scales) @ design)
        scale = float(np.exp(-np.mean(np.log(values))))
        change = whitening @ (vectors * (np.sqrt(scale * values) - 1)) @ vectors.T
        losses = pinball_loss(residuals, self.tau)
        return {
            "matrix": (change @ (weighted @ self.columns)).tolist(),
            "shift": (change @ (weighted @ (y - residuals))).tolist(),
            "scale": scale,
            "mean_loss": float(np.average(losses, weights=self.weights)) / scale,
        }

    def _whitening(self) -> FloatArray:
        """What makes the columns orthonormal under the weights, and drops those that are tied."""
        weighted = self.columns * np.sqrt(self.weights)[:, None]
        norms = np.linalg.norm(weighted, axis=0)
        norms[norms == 0] = 1.0
        _, singular, directions = np.linalg.svd(weighted / norms, full_matrices=False)
        kept = singular > _NEGLIGIBLE_SINGULAR_VALUE * singular.max(initial=0)
        return np.asarray(directions[kept].T / singular[kept] / norms[:, None])

    def working_scale(self, residuals: FloatArray, zeros: int = 0) -> WorkingScale:
        """The scale for these residuals, of which the fit has made about so many 0."""
        design, means, sds = _standardised(self.columns, self.weights)
        coefficients, least = self._spread(design, np.abs(residuals))
        standard = residuals / np.maximum(design @ coefficients, least)
        standard -= self._quantiles(standard, np.array([self.tau]))
        mean_loss = float(np.average(pinball_loss(standard, self.tau), weights=self.weights))
        scale = self.tau * (1 - self.tau) * self._sparsity(standard, zeros)
        scale = max(scale, _LEAST_SCALE * mean_loss)
        slopes = scale * coefficients[1:] / sds
        kept = self._quantiles(standard / scale, np.linspace(0, 1, _KEPT_QUANTILES))
        return {
            "level": float(scale * coefficients[0] - means @ slopes),
            "slopes": slopes.tolist(),
            "least": scale * least,
            "residuals": kept.tolist(),
            "mean_loss": mean_loss / scale,
        }

    def _spread(self, design: FloatArray, sizes: FloatArray) -> tuple[FloatArray, float]:
        """The coefficients of the residuals' typical size, and its least value.

        The slopes are shrunk by James and Stein's rule, so that noise in them rarely counts.
        """
        count, slopes = self.weights.sum(), design.shape[1] - 1
        spread = np.full(len(sizes), np.average(sizes, weights=self.weights))
        for _ in range(_SPREAD_ROUNDS):
            capped, weights = (
                np.minimum(sizes, _LARGEST_RESIDUAL * spread),
                self.weights / spread**2,
            )
            typical = float(np.average(capped, weights=self.weights))
            coefficients = _least_squares(design, capped, weights)
            fitted, constant = design @ coefficients, np.average(capped, weights=weights)
            noise = weights @ (capped - fitted) ** 2 / max(count - slopes - 1, 1)
            explained = weights @ (fitted - constant) ** 2
            kept = 1 - slopes * noise / explained if explained > slopes * noise else 0.0
            coefficients *= kept
            coefficients[0] += (1 - kept) * typical
            error = math.sqrt(noise * (slopes + 1) / count)
            least = typical * min(max(_LEAST_IN_ERRORS * error, _LEAST_SPREAD), 1.0)
            spread = np.maximum(design @ coefficients, least)
        return coefficients, least

    def _sparsity(self, residuals: FloatArray, zeros: int) -> float:
        """1 / f at the quantile, as the slope of the quantiles over Hall and Sheather's window."""
        count, normal = self.weights.sum(), NormalDist()
        z = normal.inv_cdf(self.tau)
        half = (1.5 * _INTERVAL_Z**2 * normal.pdf(z) ** 2 / (2 * z**2 + 1) / count) ** (1 / 3)
        half = max(half, _FEWEST_IN_WINDOW / (2 * count)) + zeros / (2 * count)
        shares = np.clip([self.tau - half, self.tau + half], 0, 1)
        within = max(count * float(np.ptp(shares)) - zeros, 1.0)
        return float(np.ptp(self._quantiles(residuals, shares))) * count / within

    def _quantiles(self, values: FloatArray, shares: FloatArray) -> FloatArray:
        return np.quantile(values, shares, weights=self.weights, method="inverted_cdf")


def scales_of(working: WorkingScale, columns: FloatArray) -> FloatArray:
    """Each row's scale."""
    return np.maximum(working["level"] + columns @ working["slopes"], working["least"])


def _standardised(
    columns: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """A constant and the columns that vary, as z-scores; then the means and sds of all columns."""
    means = np.average(columns, axis=0, weights=weights) if columns.size else np.zeros(0)
    sds = np.sqrt(weights @ (columns - means) ** 2 / weights.sum())
    sds[np.ptp(columns, axis=0) == 0] = np.inf
    return np.column_stack([np.ones(len(columns)), (columns - means) / sds]), means, sds


def _least_squares(design: FloatArray, y: FloatArray, weights: FloatArray) -> FloatArray:
    weighted = design.T * weights
    return np.linalg.lstsq(weighted @ design, weighted @ y, rcond=None)[0]
