import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po

RNG = np.random.default_rng(0)
SIZES = np.array([1, 2, 5, 10, 40, 7])
G = np.repeat(np.arange(6), SIZES)
X = RNG.normal(size=len(G))
DATA = {"g": G, "x": X, "y": 5 + RNG.normal(0, 2, 6)[G] + X + RNG.normal(0, 3, len(G))}
MEANS = np.bincount(G, DATA["y"]) / SIZES


def test_known_scales_give_the_textbook_weight():
    post = po.fit("y ~ (1 | g)", DATA, priors={"Intercept": 4, "sd": 2, "sigma": 3}, seed=1)
    table, weight = post.shrinkage().table, (SIZES / 9) / (SIZES / 9 + 1 / 4)
    assert table.rows.tolist() == SIZES.tolist()
    assert_allclose(table.weight, weight, rtol=1e-6)
    assert_allclose(table.no_pooling, MEANS)
    assert_allclose(table.estimate, weight * MEANS + (1 - weight) * 4)
    assert_allclose(table.complete_pooling, DATA["y"].mean())
    assert_allclose(table.population, 4)


def test_a_non_centred_function_averages_the_weight_over_its_scales():
    def model(m, g, y):
        m.mu, m.tau, m.z = po.Normal(0, 10), po.HalfNormal(3), po.Normal(0, 1).per(g)
        m.a = m.mu + m.tau * m.z
        m.observe(y, po.Normal(m.a[g], 3))

    post = po.fit(model, DATA, seed=1)
    found = post.shrinkage("a")
    assert_allclose(found.table.no_pooling, MEANS)
    assert_allclose(found.table.weight, (SIZES / (SIZES + 9 / post["tau"] ** 2)).mean, rtol=1e-4)
    assert len(found.plot().legends[0].texts) == 3


def test_unpooled_slopes_are_each_groups_least_squares():
    table = po.fit("y ~ x + (x | g)", DATA, seed=1).shrinkage("x|g").table
    own = [np.polyfit(X[g == G], DATA["y"][g == G], 1)[0] for g in range(1, 6)]
    assert_allclose(table.no_pooling, [np.nan, *own], rtol=1e-4)
    assert_allclose(table.complete_pooling, np.polyfit(X, DATA["y"], 1)[0], rtol=1e-4)


def test_a_share_is_weighted_by_its_trials():
    def model(m, g, k, n):
        m.p = po.Beta(4, 6).per(g)
        m.observe(k, po.Binomial(n, m.p[g]))

    k, n = np.array([0, 3, 40]), np.array([5, 10, 90])
    post = po.fit(model, {"g": list("abc"), "k": k, "n": n}, seed=1)
    table = post.shrinkage("g").table
    assert_allclose(table.weight, n / (n + 10), rtol=1e-5)
    assert_allclose(table.no_pooling, [np.nan, 0.3, 4 / 9], rtol=1e-5)
    assert_allclose(table.complete_pooling, 43 / 105, rtol=1e-5)
    with pytest.raises(po.ModelError, match="Known: 'p'"):
        post.shrinkage("q")
