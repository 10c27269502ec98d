"""Quick draws of hyperparameters that few rows leave unsure, by importance sampling.

The proposal mixes the prior, which reaches every peak, with a widened Laplace approximation at the
posterior's mode. Its points are quasi-random and fixed, so a fit is repeatable without a seed.
"""

from functools import cache

import numpy as np
from scipy import special, stats

from posteriori.arrays import FloatArray
from posteriori.estimators.gaussian_process import tuning
from posteriori.estimators.gaussian_process.exact import Exact, Singular
from posteriori.estimators.gaussian_process.hyperparameters import Hyperparameters, Slot

# With this many rows for each hyperparameter, the evidence's peak alone gives honest intervals.
_SETTLING_ROWS = 15
_MOST_ROWS = 150  # each point of the proposal takes cubic time
_POINTS = 64  # from each part of the proposal
_DRAWS = 32  # resampled from those points; predictions average over them
# Degrees of freedom of Student t in the logs. Its tails let noiseless data overrule a default
# prior.
_TAIL = 4.0
_LEAST_CURVATURE = 0.2  # about that of the widest prior
_STEP = 0.05  # in the logs, over which curvature is measured


def are_unsure(space: Hyperparameters, rows: int) -> bool:
    """Whether so few rows call for an average over the hyperparameters."""
    return rows < min(_SETTLING_ROWS * int(space.is_open.sum()), _MOST_ROWS)


def draws(space: Hyperparameters, x: FloatArray, y: FloatArray, peak: FloatArray) -> FloatArray:
    """Equally probable logs of the open hyperparameters, given the evidence's `peak`."""
    mode, factor = _laplace(space, x, y, peak)
    uniform = _uniform_points(len(mode))
    near = mode + special.stdtrit(_TAIL, uniform[:_POINTS]) @ factor.T
    shares = zip(space.open, space.split(uniform[_POINTS:]), strict=True)
    anywhere = np.hstack([_prior_quantile(slot, share) for slot, share in shares])
    points = np.vstack([near, anywhere])
    lowest, highest = space.log_ranges.T
    points = points[((lowest <= points) & (points <= highest)).all(1)]

    parts = zip(space.open, space.split(points), strict=True)
    log_prior = sum(_log_prior(slot, logs).sum(1) for slot, logs in parts)
    standard = np.linalg.solve(factor, (points - mode).T)
    log_near = _log_student(standard).sum(0) - np.linalg.slogdet(factor)[1]
    log_evidence = np.array([tuning.log_evidence(space, Exact, x, y, logs) for logs in points])
    log_weights = log_evidence + log_prior - np.logaddexp(log_near, log_prior)
    if not np.isfinite(log_weights).any():
        raise Singular
    # Systematic resampling, in order of the last hyperparameter so that its range is covered
    # evenly.
    order = np.argsort(points[:, -1])
    cumulative = np.cumsum(special.softmax(log_weights[order]))
    return points[order[np.searchsorted(cumulative, (np.arange(_DRAWS) + 0.5) / _DRAWS)]]


def _laplace(
    space: Hyperparameters, x: FloatArray, y: FloatArray, peak: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The posterior's mode, and a square root of its covariance there."""
    with_stated_priors = tuning.log_density(space, Exact, x, y)
    defaulted = np.hstack([np.full(np.size(s.size), s.stated is None) for s in space.open])
    centres, widths = np.hstack([slot.default_log_prior for slot in space.open])

    def density(logs: FloatArray) -> tuple[float, FloatArray]:
        value, gradient = with_stated_priors(logs)
        z = defaulted * (logs - centres) / widths
        return value + _log_student(z).sum(), gradient - (_TAIL + 1) * z / (_TAIL + z**2) / widths

    mode = tuning.highest_peak(density, (peak, centres), space.log_ranges, 0.05).logs
    steps = _STEP * np.eye(len(mode))
    curvature = np.array([density(mode - step)[1] - density(mode + step)[1] for step in steps])
    values, vectors = np.linalg.eigh((curvature + curvature.T) / (4 * _STEP))
    # The symmetric root, since the signs and order of eigenvectors can turn on rounding.
    return mode, vectors / np.sqrt(np.maximum(values, _LEAST_CURVATURE)) @ vectors.T


@cache
def _uniform_points(size: int) -> FloatArray:
    return stats.qmc.Sobol(size, seed=0).random(2 * _POINTS)


def _log_student(z: FloatArray) -> FloatArray:
    constant = special.betaln(_TAIL / 2, 0.5) + np.log(_TAIL) / 2
    return -(_TAIL + 1) / 2 * np.log1p(z**2 / _TAIL) - constant


def _prior_quantile(slot: Slot, shares: FloatArray) -> FloatArray:
    if slot.stated is not None:
        return np.log(slot.prior.quantile(shares))
    centre, width = slot.default_log_prior
    return centre + width * special.stdtrit(_TAIL, shares)


def _log_prior(slot: Slot, logs: FloatArray) -> FloatArray:
    if slot.stated is not None:
        return np.asarray(slot.prior.log_density(np.exp(logs))) + logs
    centre, width = slot.default_log_prior
    return _log_student((logs - centre) / width) - np.log(width)
