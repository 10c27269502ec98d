"""The probability that each element of a vector is the greatest."""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution
from posteriori.distributions.numerics.fallbacks import probability_rule
from posteriori.errors import ModelError
from posteriori.posterior.marginals.extended import SMALLEST, LostDigits, is_highest
from posteriori.posterior.marginals.independence import are_independent
from posteriori.posterior.marginals.quantity import Quantity

# Elements. The cost of quadrature grows with their square.
_MOST_BY_QUADRATURE = 20
# Probabilities whose sum is further from 1 show that the quadrature has missed a narrow peak.
_LARGEST_ERROR = 1e-4


def prob_best(vector: Quantity, lowest: bool) -> FloatArray:
    """For each element, the probability that it is the highest, or the `lowest`."""
    (size,) = vector.shape
    if vector.exact and size <= _MOST_BY_QUADRATURE and are_independent([vector]):
        shares = _by_quadrature(vector.exact, size, lowest)
        if abs(shares.sum() - 1) < _LARGEST_ERROR:
            return shares / shares.sum()
    if full := vector.unrounded:
        try:
            return shares_of_best(is_highest(-full if lowest else full) * 1.0)
        except LostDigits:
            raise ModelError(
                f"Draws of {vector.name!r} underflow to 0, so their order is lost. State that "
                "unknown by its logarithm, or give it a prior that keeps it away from 0."
            ) from None
    draws = vector.draws.reshape(-1, size)
    return shares_of_best(draws * (-1 if lowest else 1))


def shares_of_best(draws: FloatArray) -> FloatArray:
    """From draws shaped (draw, element). Elements that tie share the draw."""
    is_best = draws == draws.max(1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return (is_best / is_best.sum(1, keepdims=True)).mean(0)


def _by_quadrature(elements: Distribution, size: int, lowest: bool) -> FloatArray:
    """P(k is greatest) = E Π_{j≠k} F_j(X_k), for independent elements; NaN if X_k underflows."""
    levels, weights = probability_rule()
    values = np.broadcast_to(elements.quantile(levels[:, None]), (len(levels), size))
    has_rounded = ((values < SMALLEST) | (values == 1)).any(axis=1)
    if weights[has_rounded].sum() > _LARGEST_ERROR:
        return np.full(size, np.nan)
    log_beaten = elements.log_sf if lowest else elements.log_cdf
    with np.errstate(all="ignore"):
        logs = log_beaten(values[..., None])
    is_itself = np.eye(size, dtype=bool)
    return weights @ np.exp(np.where(is_itself, 0.0, logs).sum(-1))
