"""The integral of a density from draws of it, by bridge sampling (Meng and Wong 1996)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.diagnostics import ess_mean
from posteriori.methods.approximate.importance import log_mean
from posteriori.methods.gaussians import mixture_of
from posteriori.methods.rows import zero_where_undefined

_FEWEST_PROPOSALS = 2000


class Estimate(NamedTuple):
    """The log of an integral, and its standard error."""

    value: float
    error: float


@one_blas_thread()
def bridge(
    log_density: Callable[[np.ndarray], np.ndarray], draws: np.ndarray, rng: np.random.Generator
) -> Estimate:
    """For draws shaped (chain, draw, coordinate). Each half is judged by a fit to the other."""
    first, second = np.array_split(draws, 2, axis=1)
    a, a_error = _one_way(log_density, first, second, rng)
    b, b_error = _one_way(log_density, second, first, rng)
    # The two share their draws, so their errors are not independent.
    return Estimate((a + b) / 2, float(max(0.6 * np.hypot(a_error, b_error), abs(a - b) / 3)))


def _one_way(
    log_density: Callable[[np.ndarray], np.ndarray],
    fitted: np.ndarray,
    judged: np.ndarray,
    rng: np.random.Generator,
) -> Estimate:
    size = fitted.shape[2]
    proposal = mixture_of(fitted.reshape(-1, size))
    own = judged.reshape(-1, size)
    fresh = proposal.draw(max(2 * len(own), _FEWEST_PROPOSALS), rng)
    at_own, at_fresh = (
        zero_where_undefined(log_density(x)) - proposal.log_density(x) for x in (own, fresh)
    )
    estimate, odds = float(np.median(at_own)), np.log(len(fresh) / len(own))
    for _ in range(200):
        above = at_fresh - estimate - np.logaddexp(at_fresh - estimate, odds)
        below = -np.logaddexp(at_own - estimate, odds)
        change = float(log_mean(above) - log_mean(below))
        if not np.isfinite(change):
            return Estimate(np.nan, np.inf)
        estimate += change
        if abs(change) < 1e-7:
            break
    # The relative variances of the two means add up (Frühwirth-Schnatter 2004).
    above, below = (np.exp(x - log_mean(x)) for x in (above, below))
    effective = np.nan_to_num(ess_mean(below.reshape(judged.shape[:2])), nan=len(below))
    error = np.sqrt(above.var() / len(above) + below.var() / effective)
    return Estimate(estimate, float(error if abs(change) < 1e-3 else np.inf))
