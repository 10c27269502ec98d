import numpy as np
import pytest

import posteriori as po
from tests.monte_carlo import assert_same_posterior
from tests.plans import by_gibbs, changes_of, without_quadrature
from tests.reductions.hierarchies import scales


def simulate(nested):
    rng = np.random.default_rng(0)
    rows = 1200
    g, d, x = rng.integers(0, 130, rows), rng.integers(0, 3, rows), rng.normal(size=rows)
    h = g * 85 // 130 if nested else rng.integers(0, 85, rows)
    y = 3 + x + rng.normal(size=130)[g] + rng.normal(size=85)[h] * (0.8 + 0.5 * x) + 0.5 * d
    return {"g": g, "h": h, "d": d, "x": x, "y": y + rng.normal(size=rows)}


def intercepts(m, g, h, d, x, y):
    scales(m, "tau", "omega", "kappa", "sigma")
    m.mu, m.b = po.StudentT(5, 3, 1), po.Normal(0, 2)
    m.a, m.z = po.Normal(m.mu, m.tau).per(g), po.Normal(0, 1).per(h)
    m.c = po.Normal(0, m.kappa).per(d)
    m.observe(y, po.Normal(m.a[g] + m.omega * m.z[h] + m.c[d] + m.b * x, m.sigma))


def slopes(m, g, h, x, y):
    scales(m, "tau", "sigma")
    m.omega, m.corr = po.Gamma(8, rate=10).per(2), po.LKJ(2, 20)
    m.mu = po.Normal(0, 5).per(2)
    m.a = po.Normal(0, m.tau).per(g)
    m.u = po.MultivariateNormal(m.mu, sd=m.omega, corr=m.corr).per(h)
    m.observe(y, po.Normal(m.a[g] + m.u[h, 0] + m.u[h, 1] * x, m.sigma * np.exp(x / 9)))


@pytest.mark.parametrize(
    ("function", "nested", "reduction"),
    [(intercepts, False, "mixed"), (slopes, False, "many effects"), (slopes, True, "mixed")],
)
def test_two_large_factors_match_plain_nuts(function, nested, reduction):
    data = simulate(nested)
    plain = po.fit(function, data, seed=1, method="nuts", draws=2000)
    with by_gibbs(), without_quadrature():
        post = po.fit(function, data, seed=1, draws=3000)
    assert post.method == "gibbs"
    assert_same_posterior(post, plain)
    post = po.fit(function, data, seed=1)
    assert changes_of(post) == [reduction]
    assert_same_posterior(post, plain)


@by_gibbs()
def test_a_seed_gives_the_same_draws_on_any_number_of_threads():
    draws = [
        po.fit(slopes, simulate(False), seed=0, draws=200, threads=n)["a"].draws for n in (1, 3)
    ]
    assert np.array_equal(*draws)
