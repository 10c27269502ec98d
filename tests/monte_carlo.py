"""Assertions whose tolerance is the Monte Carlo error of the draws."""

import numpy as np

from posteriori.diagnostics import mcse_mean, mcse_sd

ERRORS = 4.5


def assert_moments(draws, mean, sd):
    """Draws shaped (chain, draw, ...) have this mean and sd, and are enough to tell."""
    error = mcse_mean(draws)
    assert np.all(error < 0.1 * np.asarray(sd))
    assert np.all(np.abs(draws.mean((0, 1)) - mean) < ERRORS * error), draws.mean((0, 1))
    assert np.all(np.abs(draws.std((0, 1)) - sd) < ERRORS * mcse_sd(draws)), draws.std((0, 1))


def assert_same_posterior(first, second):
    """Two fits agree on the mean and sd of everything that they record."""
    for name in first:
        a, b = first[name].draws, second[name].draws
        varies = np.ptp(a, axis=(0, 1)) > 1e-12
        for figure, mcse in ((np.mean, mcse_mean), (np.std, mcse_sd)):
            error = np.hypot(mcse(a), mcse(b))
            gap = np.abs(figure(a, axis=(0, 1)) - figure(b, axis=(0, 1)))
            assert np.all(gap < ERRORS * error, where=varies), (name, figure.__name__, gap / error)
            assert np.all(error < 0.15 * a.std((0, 1)), where=varies), name
