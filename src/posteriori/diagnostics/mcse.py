"""Monte Carlo standard errors of the mean, the sd and quantiles.

Each function takes draws shaped (chain, draw, ...) and gives an array shaped like one draw,
with NaN where `diagnose` has it.
"""

import numpy as np
from numpy.typing import ArrayLike

from posteriori.diagnostics.autocorrelation import effective_size
from posteriori.diagnostics.chains import halves, per_scalar, standardized

_ONE_SD = np.array([[0.1586553], [0.8413447]])  # Φ(−1) and Φ(1)


def ess_mean(draws: ArrayLike) -> np.ndarray:
    """How many independent draws would estimate the mean as well as these do."""
    return per_scalar(lambda block: _ess(standardized(block)[0]), draws)[0]


def mcse_mean(draws: ArrayLike) -> np.ndarray:
    """The standard error of the mean of the draws: sd / sqrt(ESS)."""

    def measure(block: np.ndarray) -> np.ndarray:
        standard, sd = standardized(block)
        return sd / np.sqrt(_ess(standard))

    return per_scalar(measure, draws)[0]


def mcse_sd(draws: ArrayLike) -> np.ndarray:
    """The standard error of the sd of the draws, by the delta method from their squares."""

    def measure(block: np.ndarray) -> np.ndarray:
        standard, sd = standardized(block)
        squares = standard**2
        # The ESS is that of the squares: NUTS often mixes them worse than the draws.
        variance_of_variance = squares.var(axis=(1, 2)) / np.nan_to_num(_ess(squares), nan=1)
        return sd * np.sqrt(variance_of_variance / (4 * squares.mean(axis=(1, 2))))

    return per_scalar(measure, draws)[0]


def mcse_quantile(draws: ArrayLike, prob: float) -> np.ndarray:
    """The standard error of a quantile: half the range that holds it with probability 68%."""
    from scipy.special import betaincinv

    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, not {prob}.")

    def measure(block: np.ndarray) -> np.ndarray:
        ordered = np.sort(block.reshape(len(block), -1), axis=1)
        size = ordered.shape[1]
        quantile = ordered[:, int((size - 1) * prob)]
        ess = np.nan_to_num(_ess(block <= quantile[:, None, None]), nan=halves(block)[0].size)
        low, high = betaincinv(ess * prob + 1, ess * (1 - prob) + 1, _ONE_SD) * size - 1
        ends = np.stack((np.floor(low), np.ceil(high)), axis=1).clip(0, size - 1)
        return np.diff(np.take_along_axis(ordered, ends.astype(np.int64), axis=1))[:, 0] / 2

    return per_scalar(measure, draws)[0]


def _ess(block: np.ndarray) -> np.ndarray:
    return effective_size(halves(block))[0]
