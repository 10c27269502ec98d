"""Small simulated hierarchies, each stated in its natural form."""

import numpy as np

import posteriori as po
from posteriori.data import read_table
from posteriori.model import FunctionRecipe


def simulate(seed=0, rows=90, groups=9):
    rng = np.random.default_rng(seed)
    g = np.r_[0, rng.integers(1, groups, rows - 1)]  # the first group has one row
    h, x = rng.integers(0, 4, rows), rng.normal(size=rows)
    eta = 0.5 + 0.6 * x + rng.normal(size=groups)[g] + 0.5 * rng.normal(size=4)[h]
    return {
        "g": g,
        "h": h,
        "x": x,
        "w": rng.integers(1, 4, rows),
        "y": eta + rng.normal(size=rows),
        "k": rng.poisson(np.exp(eta / 2)),
        "yes": rng.logistic(size=rows) < eta,
    }


def build(function, data):
    return FunctionRecipe(function).build(read_table(data))


def scales(m, *names):
    for name in names:
        setattr(m, name, po.Gamma(8, rate=10))


def regression(m, x, y):
    scales(m, "sigma")
    m.a, m.b = po.Normal(1, 2), po.Normal(0, 0.1)
    m.observe(y, po.Normal(3 - (m.a - x * m.b) / 2, m.sigma))


def heavy_tailed_intercept(m, x, y):
    scales(m, "sigma")
    m.a, m.b = po.StudentT(5, 0, 1), po.Normal([0, 1], [1, 2])
    m.observe(y, po.Normal(m.a + np.column_stack([x, x * x]) @ m.b, m.sigma))


def only_statistics(m, x, y):
    scales(m, "sigma")
    m.a, m.b = po.Laplace(0, 1), po.HalfNormal(1)
    m.observe(y, po.Normal(m.a + m.b**2 * x, m.sigma))


def intercepts(m, g, x, y, w):
    scales(m, "tau", "sigma")
    m.mu, m.b = po.Normal(0, 2), po.Normal(0, 1)
    m.a = po.Normal(m.mu, m.tau).per(g, levels=range(10))  # the last group has no rows
    m.observe(y, po.Normal(m.a[g] + m.b * x, m.sigma / np.sqrt(w)), weights=4 - w)


def non_centred(m, g, y):
    scales(m, "tau", "sigma")
    m.mu, m.z = po.Normal(0, 2), po.Normal(0, 1).per(g)
    m.a = m.mu + m.tau * m.z
    m.observe(y, po.Normal(m.a[g], m.sigma))


def correlated(m, g, x, y):
    scales(m, "sigma")
    m.tau, m.corr = po.Gamma(8, rate=10).per(2), po.LKJ(2, 3)
    m.mu = po.Normal(0, 2).per(2)
    m.u = po.MultivariateNormal(m.mu, sd=m.tau, corr=m.corr).per(g)
    m.observe(y, po.Normal((m.u[g] * np.column_stack([np.ones(len(x)), x])).sum(1), m.sigma))


def crossed(m, g, h, x, y):
    scales(m, "tau", "omega", "sigma")
    m.corr = po.LKJ(2, 3)
    m.a, m.b = po.Normal(0, m.tau).per(g), po.Normal(0.5, 0.3).per(g)
    m.c = po.MultivariateNormal([0, 0], sd=np.stack([m.omega, 0.3]), corr=m.corr).per(h)
    m.observe(y, po.Normal(m.a[g] + m.b[g] * x + m.c[h, 0] + m.c[h, 1] * x, m.sigma))


def nested(m, g, y):
    scales(m, "tau", "omega", "sigma")
    m.region = po.Normal(0, m.omega).per(g // 3)
    m.town = po.Normal(m.region[g // 3], m.tau).per(g)
    m.observe(np.exp(y), po.LogNormal(m.town[g], m.sigma))


def own_scales(m, g, y):
    m.tau = po.Gamma(8, rate=10).per(g)
    m.a = po.Normal(0, m.tau).per(g)
    m.observe(y, po.Normal(m.a[g], 1.5))


def ridge(m, x, y):
    scales(m, "tau", "sigma")
    m.b = po.Normal(0, m.tau * m.sigma).per(7)
    m.observe(y, po.Normal(np.cos(np.outer(x, range(7))) @ m.b, m.sigma))


def more_columns_than_rows(m, x, y):
    scales(m, "tau", "sigma")
    m.mu, m.z = po.Flat(), po.Normal(0, 1).per(25)
    m.observe(y[:10], po.Normal(m.mu + np.cos(np.outer(x[:10], range(25))) @ m.z * m.tau, m.sigma))


def few_rows_and_a_fixed_prior(m, x, y):
    m.sigma = po.Gamma(6, rate=6)
    m.b = po.Normal(0.1, 0.3).per(25)
    m.observe(y[:10], po.Normal(np.cos(np.outer(x[:10], range(25))) @ m.b, m.sigma))


GAUSSIAN = [
    more_columns_than_rows,
    few_rows_and_a_fixed_prior,
    regression,
    heavy_tailed_intercept,
    only_statistics,
    intercepts,
    non_centred,
    correlated,
    crossed,
    nested,
    own_scales,
    ridge,
]


def inside_a_function(m, g, y):
    scales(m, "tau", "sigma")
    m.a = po.Normal(0, m.tau).per(g)
    m.observe(y, po.Normal(m.a[g] + np.tanh(m.a[g]), m.sigma))


def in_the_noise(m, g, y):
    scales(m, "tau")
    m.a = po.Normal(0, m.tau).per(g)
    m.observe(y, po.Normal(m.a[g], np.exp(0.2 * m.a[g])))


def in_a_factor(m, g, y):
    scales(m, "tau")
    m.a = po.Normal(0, m.tau).per(g)
    m.factor(-(m.a.sum() ** 4) / 10)
    m.observe(y, po.Normal(m.a[g], 1))


def in_another_outcome(m, g, y, k):
    scales(m, "tau")
    m.a = po.Normal(0, m.tau).per(g)
    m.observe(y, po.Normal(m.a[g], 1))
    m.observe(k, po.Poisson(np.exp(m.a[g] / 2)))


def under_two_scales(m, g, x, y):
    scales(m, "tau", "omega")
    m.a = po.Normal(0, 1).per(g)
    m.observe(y, po.Normal(m.tau * m.a[g] + m.omega * m.a[g] * x, 1))


def in_a_later_prior(m, g, y):
    scales(m, "tau")
    m.a = po.Normal(0, m.tau).per(g)
    m.b = po.Logistic(m.a, 0.5)
    m.observe(y, po.Normal(m.a[g] + m.b[g], 1))


NEAR_MISSES = [
    inside_a_function,
    in_the_noise,
    in_a_factor,
    in_another_outcome,
    under_two_scales,
    in_a_later_prior,
]


def counts(m, g, h, x, k):
    scales(m, "tau", "omega")
    m.mu, m.b = po.Flat(), po.Normal(0, 1)
    m.a, m.c = po.Normal(m.mu, m.tau).per(g), po.StudentT(8, 0, m.omega).per(h)
    m.observe(k, po.Poisson(np.exp(m.a[g] + m.c[h] + m.b * x)))


def slopes(m, g, x, yes):
    m.tau, m.corr = po.Gamma(8, rate=10).per(2), po.LKJ(2, 3)
    m.u = po.MultivariateNormal([0.5, 0.5], sd=m.tau, corr=m.corr).per(g)
    m.observe(yes, po.Bernoulli(po.expit(m.u[g, 0] + m.u[g, 1] * x)))


def rates(m, g, k):
    scales(m, "tau")
    m.mu = po.Uniform(-2, 2)
    m.rate = po.LogNormal(m.mu, m.tau).per(g)
    m.observe(k, po.Poisson(m.rate[g]))


def random_walk(m, g, k):
    scales(m, "tau")
    m.steps = po.Normal(0, m.tau).per(9)
    m.observe(k, po.Poisson(np.exp(np.cumsum(m.steps)[g])))


def lasso(m, x, yes):
    scales(m, "tau")
    m.mu, m.b = po.Normal(0, 2), po.Laplace(0, m.tau).per(6)
    m.observe(yes, po.Bernoulli(po.expit(m.mu + np.sin(np.outer(x, range(1, 7))) @ m.b)))


OTHERS = [counts, slopes, rates, random_walk, lasso]
