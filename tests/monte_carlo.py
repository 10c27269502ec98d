"""Assertions whose tolerance is the Monte Carlo error of the draws."""

from statistics import NormalDist

import numpy as np

from posteriori.diagnostics import mcse_mean, mcse_sd

# In standard errors. One comparison passes this limit by chance about once in 150,000.
ERRORS = 4.5
# The chance that a correct result fails an assertion, however many comparisons that makes
FALSE_FAILURE = 1e-5


def z_limit(comparisons):
    """The bound, in standard errors, for the largest of that many z-scores (Bonferroni)."""
    tail = FALSE_FAILURE / (2 * max(comparisons, 1))
    return max(ERRORS, -NormalDist().inv_cdf(tail))


def assert_standard_normal(white):
    """Independent draws shaped (variable, draw) have the mean 0 and the identity's covariance."""
    variables, count = white.shape
    # A covariance has √2 less error than a variance, which more than pays for their number.
    limit = z_limit(2 * variables)
    assert np.abs(white.mean(1)).max() < limit / np.sqrt(count)
    assert np.abs(np.cov(white) - np.eye(variables)).max() < limit * np.sqrt(2 / count)


def assert_moments(draws, mean, sd):
    """Draws shaped (chain, draw, ...) have this mean and sd, and are enough to tell."""
    error, limit = mcse_mean(draws), z_limit(2 * draws[0, 0].size)
    assert np.all(error < 0.1 * np.asarray(sd))
    assert np.all(np.abs(draws.mean((0, 1)) - mean) < limit * error), draws.mean((0, 1))
    assert np.all(np.abs(draws.std((0, 1)) - sd) < limit * mcse_sd(draws)), draws.std((0, 1))


def assert_same_posterior(first, second):
    """Two fits agree on the mean and sd of everything that they record."""
    limit = z_limit(2 * sum(first[name].draws[0, 0].size for name in first))
    for name in first:
        a, b = first[name].draws, second[name].draws
        varies = np.ptp(a, axis=(0, 1)) > 1e-12
        for figure, mcse in ((np.mean, mcse_mean), (np.std, mcse_sd)):
            error = np.hypot(mcse(a), mcse(b))
            gap = np.abs(figure(a, axis=(0, 1)) - figure(b, axis=(0, 1)))
            assert np.all(gap < limit * error, where=varies), (name, figure.__name__, gap / error)
            assert np.all(error < 0.15 * a.std((0, 1)), where=varies), name
