"""The probability that each element of a vector is the greatest."""

import numpy as np

from posteriori.distributions import Distribution
from posteriori.distributions.numerics.fallbacks import probability_rule

MOST_BY_QUADRATURE = 20


def shares_of_best(draws: np.ndarray) -> np.ndarray:
    """From draws shaped (draw, element). Elements that tie share the draw."""
    is_best = draws == draws.max(1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return (is_best / is_best.sum(1, keepdims=True)).mean(0)


def shares_of_independent(each: Distribution, size: int, lowest: bool) -> np.ndarray | None:
    """P(k is greatest) = E Π_{j≠k} F_j(X_k), by quadrature; None if that loses accuracy."""
    q, weights = probability_rule()
    values = np.broadcast_to(each.quantile(q[:, None]), (len(q), size))
    with np.errstate(all="ignore"):
        logs = (each.log_sf if lowest else each.log_cdf)(values[..., None])
    shares = weights @ np.exp(np.where(np.eye(size, dtype=bool), 0.0, logs).sum(-1))
    return shares / shares.sum() if abs(shares.sum() - 1) < 1e-4 else None
