"""The posterior of a normal mean and variance on a plain grid, by SciPy."""

import numpy as np
from matplotlib.path import Path
from scipy import stats


def variance_posterior(y, prior_mean, prior_sd):
    """The mean, the variance and the mass of each cell. `prior_sd` depends on the variance."""
    mu, v = np.meshgrid(np.linspace(-15, 30, 901), np.geomspace(0.03, 2e4, 400))
    log_mass = stats.invgamma(3, scale=2).logpdf(v) + np.log(v)
    log_mass += stats.norm(prior_mean, prior_sd(v)).logpdf(mu)
    for value in y:
        log_mass -= (np.log(v) + (value - mu) ** 2 / v) / 2
    mass = np.exp(log_mass - log_mass.max())
    return mu, v, mass / mass.sum()


def enclosed_mass(outlines, mu, v, mass):
    """The mass within at least one, two and three of the outlines."""
    matters = mass > 1e-6 * mass.max()
    cells = np.column_stack([mu[matters], v[matters]])
    lines = zip(outlines["xs"], outlines["ys"], strict=True)
    depth = sum(Path(np.column_stack(line)).contains_points(cells).astype(int) for line in lines)
    return [mass[matters][depth >= count].sum() for count in (1, 2, 3)]
