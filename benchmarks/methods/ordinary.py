"""Ordinary models whose posteriors have several modes, or no integral. All data are simulated.

The modes have unlike widths and weights, and none is the mirror image of another. Each model comes
as it is, for the grid, and beside three independent unknowns, which send it to NUTS.
"""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import expit

from .targets import Hard

ORDINARY: dict[str, Hard] = {}
RNG = np.random.default_rng(16)


def with_bystanders(model):
    def larger(po, m):
        model(po, m)
        m._bystanders = po.Logistic(0, 1).per(3)

    return larger


def target(exact, also_by_nuts=True):
    def register(model):
        name = model.__name__.replace("_", " ")
        ORDINARY[name] = Hard(model, None, exact)
        if also_by_nuts:
            ORDINARY[f"{name}, among more unknowns"] = Hard(with_bystanders(model), None, exact)
        return model

    return register


def by_quadrature(log_density, *edges):
    """Draws from cells with these edges along each axis, uniform within each."""

    def exact(rng, count):
        centres = np.meshgrid(*[(own[1:] + own[:-1]) / 2 for own in edges], indexing="ij")
        widths = np.meshgrid(*map(np.diff, edges), indexing="ij")
        log_masses = (log_density(*centres) + np.log(widths).sum(0)).ravel()
        masses = np.exp(log_masses - log_masses.max())
        cells = rng.choice(masses.size, count, p=masses / masses.sum())
        middle, width = (np.reshape(x, (len(edges), -1)).T[cells] for x in (centres, widths))
        return middle + width * (rng.random(width.shape) - 0.5)

    return exact


def log_t(df, z):
    return -(df + 1) / 2 * np.log1p(z * z / df)


SPLIT = np.r_[-41 + 0.7 * RNG.normal(size=5), 263 + 1.1 * RNG.normal(size=5)]


@target(
    by_quadrature(
        lambda x: sum(log_t(3, y - x) for y in SPLIT) - (x - 100) ** 2 / (2 * 300**2),
        np.linspace(-100, 320, 42_000),
    )
)
def split_data(po, m):
    m.x = po.Normal(100, 300).per(1)
    m.observe(SPLIT, po.StudentT(3, m.x[0], 1))


DOSE = np.repeat(RNG.uniform(-2, 2, 6), 2)
ON_TWO_LINES = np.where(np.arange(12) % 2, 31 - 4 * DOSE, -12 + 7 * DOSE)
ON_TWO_LINES += np.resize([0.1, 0.2], 12) * RNG.normal(size=12)


def around(*centres):
    """Edges that are fine near these places, and coarse over the rest of the range."""
    fine = (centre + np.linspace(-1.5, 1.5, 200) for centre in centres)
    return np.unique(np.concatenate([np.linspace(-80, 80, 800), *fine]))


@target(
    by_quadrature(
        lambda a, b: (
            sum(log_t(1, (y - a - b * x) / 0.2) for x, y in zip(DOSE, ON_TWO_LINES, strict=True))
            - (a**2 + b**2) / (2 * 50**2)
        ),
        around(31, -12),
        around(-4, 7),
    )
)
def Cauchy_regression_on_two_lines(po, m):
    m.x = po.Normal(0, 50).per(2)
    m.observe(ON_TWO_LINES, po.Cauchy(m.x[0] + m.x[1] * DOSE, 0.2))


FAR_OFF = 9.5 + 0.6 * RNG.normal(size=20)


def conflict_density(mean, log_sd):
    squares = sum((y - mean) ** 2 for y in FAR_OFF)
    likelihood = -len(FAR_OFF) * log_sd - squares / (2 * np.exp(2 * log_sd))
    return likelihood - mean**2 / 2 + log_sd - np.log1p(np.exp(2 * log_sd))


@target(by_quadrature(conflict_density, np.linspace(-5, 12, 1500), np.linspace(-2, 4, 500)))
def noise_that_covers_a_conflict(po, m):
    m._mean, m._sd = po.Normal(0, 1), po.HalfCauchy(1)
    m.x = np.stack([m._mean, np.log(m._sd)])
    m.observe(FAR_OFF, po.Normal(m._mean, m._sd))


@target(
    by_quadrature(
        lambda x: log_t(4, (x - 2) / 0.02) - (x - 9.2) ** 2 / 2, np.linspace(-2, 16, 90_000)
    )
)
def heavy_tailed_prior_in_conflict(po, m):
    m.x = po.StudentT(4, 2, 0.02).per(1)
    m.observe(9.2, po.Normal(m.x[0], 1))


def spike_and_slab_draws(design, y, spike, slab):
    """By the closed form of each choice of components."""

    def exact(rng, count):
        sds = np.array(list(product([spike, slab], repeat=design.shape[1])))
        marginals = (np.eye(len(y)) + (design * own**2) @ design.T for own in sds)
        log_masses = np.array([stats.multivariate_normal.logpdf(y, cov=cov) for cov in marginals])
        masses = np.exp(log_masses - log_masses.max())
        draws = []
        for own, size in zip(sds, rng.multinomial(count, masses / masses.sum()), strict=True):
            covariance = np.linalg.inv(design.T @ design + np.diag(own**-2.0))
            draws.append(rng.multivariate_normal(covariance @ design.T @ y, covariance, size))
        return rng.permutation(np.vstack(draws))

    return exact


def spike_and_slab(design, effects):
    y = design @ effects + RNG.normal(size=len(design))

    def model(po, m):
        m.x = po.Mixture([0.5, 0.5], po.Normal(0, [0.001, 10])).per(len(effects))
        m.observe(y, po.Normal(design @ m.x, 1))

    return Hard(model, None, spike_and_slab_draws(design, y, 0.001, 10))


PREDICTORS = RNG.normal(size=(40, 6))
PREDICTORS[:, 1] = PREDICTORS[:, 0] + 0.05 * PREDICTORS[:, 1]  # either can stand for the other
ORDINARY["spike and slab, 2 coefficients"] = spike_and_slab(PREDICTORS[:, 2:4], [0.45, 0])
ORDINARY["spike and slab, 6 coefficients"] = spike_and_slab(PREDICTORS, [2, 0, 0.45, 0, -1, 0.3])

GROUP = np.repeat(np.arange(10), 8)
COUNTS = RNG.poisson(np.exp(RNG.normal(1, 1, 10))[GROUP])
SUCCESSES = RNG.binomial(30, expit(RNG.normal(-1, 1, 50)))


@target(None, also_by_nuts=False)
def improper_group_sd(po, m):
    m.x = po.LogFlat().per(1)
    m._effects = po.Normal(1, m.x[0]).per(10)
    m.observe(COUNTS, po.Poisson(np.exp(m._effects[GROUP])))


@target(None)
def improper_Beta_hyperpriors(po, m):
    m.x = po.HalfFlat().per(2)
    m._p = po.Beta(m.x[0], m.x[1]).per(len(SUCCESSES))
    m.observe(SUCCESSES, po.Binomial(30, m._p))
