"""Simulation-based calibration of each automatic route, and of posteriors known to be wrong."""

from dataclasses import replace

import numpy as np
import pytest

import posteriori as po
from posteriori.posterior.criticism import simulated_fits
from tests.plans import by_gibbs

RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(size=24), "g": np.arange(24) % 6, "y": np.arange(24) % 2}
CROSSED = {"a": np.arange(300) % 100, "b": RNG.permutation(300) % 100, "y": RNG.normal(size=300)}


def conjugate(m, y):
    m.mu = po.Normal(0, 1)
    m.observe(y, po.Normal(m.mu, 1))


def logistic(m, x, y):
    m.a, m.b = po.Normal(0, 1), po.Normal(0, 1)
    m.observe(y, po.Bernoulli(po.expit(m.a + m.b * x)))


def multilevel(m, x, g, y):
    m.b, m.tau, m.sigma = po.Normal(0, 1), po.HalfNormal(1), po.LogNormal(0, 0.3)
    m.u = po.Normal(0, m.tau).per(g)
    m.observe(y, po.Normal(m.b * x + m.u[g], m.sigma))


def counts(m, g, y):
    m.mu, m.tau = po.Normal(1, 0.5), po.HalfNormal(0.7)
    m.u = po.Normal(m.mu, m.tau).per(g)
    m.observe(y, po.Poisson(np.exp(m.u[g])))


def crossed(m, a, b, y):
    m.tau, m.omega, m.sigma = po.LogNormal(0, 0.3), po.LogNormal(0, 0.3), po.LogNormal(0, 0.3)
    m.u, m.v = po.Normal(0, m.tau).per(a), po.Normal(0, m.omega).per(b)
    m.observe(y, po.Normal(m.u[a] + m.v[b], m.sigma))


def change_point(m, y):
    m.at = po.Categorical(np.full(24, 1 / 24))
    m.before, m.after = po.Gamma(4, rate=1), po.Gamma(4, rate=2)
    m.observe(y, po.Poisson(np.where(np.arange(24) < m.at, m.before, m.after)))


def labels(m, y):
    m.w, m.gap = po.Beta(3, 3), po.Gamma(6, rate=2)
    m.z = po.Bernoulli(m.w).per(len(y))
    m.observe(y, po.Normal(m.gap * m.z, 1))


def hidden_states(m, y):
    m.stay = po.Beta(6, 2)
    m.z = po.MarkovChain([[m.stay, 1 - m.stay], [0.3, 0.7]], len(y))
    m.observe(y, po.Normal(2 * m.z, 1))


ROUTES = {
    conjugate: ("exact", "closed form", 200),
    logistic: ("grid", "grid", 60),
    multilevel: ("grid", "integrated out", 60),
    counts: ("grid", "Integrated out 'u'", 40),
    crossed: ("gibbs", "Gibbs", 30),
    change_point: ("grid", "running sums", 40),
    labels: ("grid", "each of the 24", 40),
    hidden_states: ("grid", "forward recursion", 40),
}


@pytest.mark.parametrize("model", ROUTES, ids=lambda each: each.__name__)
@by_gibbs()
def test_each_automatic_route_is_calibrated(model):
    method, step, simulations = ROUTES[model]
    data = CROSSED if model is crossed else DATA
    assert step in po.fit(model, data, seed=1).explain()
    found = po.sbc(model, data, simulations=simulations, seed=1)
    assert found.ok, found
    assert found.methods[method] >= 0.9 * simulations
    assert found.to_frame().index[-1] == "log likelihood"


def test_a_formula_with_default_priors():
    assert po.sbc("y ~ x", DATA, family="bernoulli", simulations=30, seed=1).ok


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x + 0.6 * x.std(), "'mu' are too high"),
        (lambda x: x.mean() + 0.6 * (x - x.mean()), "'mu' are too narrow"),
        (lambda x: x.mean() + 1.7 * (x - x.mean()), "'mu' are too wide"),
        (lambda x: (x - x.mean()) / x.std(), "'log likelihood' are too low"),  # the prior
    ],
)
def test_a_wrong_posterior_is_caught(spoil, message, monkeypatch):
    def spoilt(model, settings, solve=simulated_fits.solve):
        solution = solve(model, settings)
        return replace(solution, draws=lambda: {"mu": spoil(solution.draws()["mu"])})

    monkeypatch.setattr(simulated_fits, "solve", spoilt)
    found = po.sbc(conjugate, DATA, seed=1)
    assert not found.ok and message in repr(found)


def test_what_cannot_be_simulated_is_refused():
    def flat(m, y):
        m.mu = po.Flat()
        m.observe(y, po.Normal(m.mu, 1))

    def with_factor(m, y):
        conjugate(m, y)
        m.factor(-(m.mu**4))

    def lagged(m, y):
        m.b = po.Normal(0, 1)
        m.observe(y[1:], po.Normal(m.b * y[:-1], 1))

    for model, message in ((flat, "'mu' is improper"), (with_factor, "m.factor"), (lagged, "lag")):
        with pytest.raises(po.ModelError, match=message):
            po.sbc(model, DATA)
