"""The integral of a density from draws of it, by bridge sampling (Meng and Wong 1996)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, zero_where_undefined
from posteriori.blas import one_blas_thread
from posteriori.diagnostics import ess_mean
from posteriori.methods.approximate.importance import log_mean
from posteriori.methods.gaussians import mixture_of

_FEWEST_PROPOSALS = 2000
_MOST_ITERATIONS = 200
_TOLERANCE = 1e-7  # nats of change in an iteration
_UNCONVERGED = 1e-3  # nats of change in the last iteration, from which the error is unknown


class Estimate(NamedTuple):
    """The log of an integral, and its standard error."""

    value: float
    error: float


@one_blas_thread()
def bridge(
    log_density: Callable[[FloatArray], FloatArray], draws: FloatArray, rng: np.random.Generator
) -> Estimate:
    """For draws shaped (chain, draw, coordinate). Each half is judged by a fit to the other."""
    first, second = np.array_split(draws, 2, axis=1)
    a, a_error = _one_way(log_density, first, second, rng)
    b, b_error = _one_way(log_density, second, first, rng)
    # The two share their draws, so their errors are not independent.
    error = 0.6 * np.hypot(a_error, b_error)  # independent ones would have 0.5
    return Estimate((a + b) / 2, float(max(error, abs(a - b) / 3)))


def _one_way(
    log_density: Callable[[FloatArray], FloatArray],
    fitted: FloatArray,
    judged: FloatArray,
    rng: np.random.Generator,
) -> Estimate:
    """The optimal bridge between the `judged` draws and a mixture that is fitted to others."""
    size = fitted.shape[2]
    proposal = mixture_of(fitted.reshape(-1, size))
    draws = judged.reshape(-1, size)
    proposed = proposal.draw(max(2 * len(draws), _FEWEST_PROPOSALS), rng)
    ratios_at_draws, ratios_at_proposed = (
        zero_where_undefined(log_density(x)) - proposal.log_density(x) for x in (draws, proposed)
    )
    log_odds = np.log(len(proposed) / len(draws))
    estimate = float(np.median(ratios_at_draws))
    for _ in range(_MOST_ITERATIONS):
        shifted = ratios_at_proposed - estimate
        numerators = shifted - np.logaddexp(shifted, log_odds)
        denominators = -np.logaddexp(ratios_at_draws - estimate, log_odds)
        change = float(log_mean(numerators) - log_mean(denominators))
        if not np.isfinite(change):
            return Estimate(np.nan, np.inf)
        estimate += change
        if abs(change) < _TOLERANCE:
            break
    if abs(change) >= _UNCONVERGED:
        return Estimate(estimate, np.inf)
    return Estimate(estimate, _standard_error(numerators, denominators.reshape(judged.shape[:2])))


def _standard_error(log_numerators: FloatArray, log_denominators: FloatArray) -> float:
    """The relative variances of the two means add up (Frühwirth-Schnatter 2004).

    The denominators come from chains, and are shaped (chain, draw).
    """
    numerators = np.exp(log_numerators - log_mean(log_numerators))
    denominators = np.exp(log_denominators - log_mean(log_denominators.ravel()))
    effective = np.nan_to_num(ess_mean(denominators), nan=denominators.size)
    return float(np.sqrt(numerators.var() / len(numerators) + denominators.var() / effective))
