import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from tests.monte_carlo import assert_moments

DATA = {"x": [1.0, 2, 3, 4, 5, 6], "g": list("aabbcc"), "y": [2.2, 3.7, 6.1, 8.3, 9.6, 12.4]}


def coin(m, heads, n):
    m.p = po.Beta(2, 3)
    m.observe(heads, po.Binomial(n, m.p))


@pytest.mark.parametrize("data", [{"n": 10}, {"n": 10, "heads": 9}])
def test_a_prior_ignores_the_outcome_and_updates_once(data):
    before = po.prior(coin, data, seed=1)
    assert (before.rows, before["p"].mean) == (0, pytest.approx(0.4))
    assert before.predict().cdf(3) == pytest.approx(stats.betabinom(10, 2, 3).cdf(3))
    after = before.update({"heads": 7, "n": 10}).update({"heads": 1, "n": 5})
    assert after["p"].mean == pytest.approx(10 / 20)


def test_a_hierarchy_is_drawn_from_the_top():
    def model(m, g, x, y):
        m.mu, m.tau = po.Normal(1, 2), po.HalfNormal(3)
        m.a = po.Normal(m.mu, m.tau).per(g)
        m.observe(y, po.Normal(m.a[g] + x - x.mean(), 1))

    before = po.prior(model, {"x": DATA["x"], "g": DATA["g"]}, seed=1)
    assert_moments(before.predict().draws[..., 0], 1 - 2.5, (4 + 9 + 1) ** 0.5)
    assert_moments(before.predict({"x": 3.5, "g": "new"}).draws, 1, (4 + 9 + 1) ** 0.5)
    assert_allclose(before.update(DATA).summary(), po.fit(model, DATA, seed=1).summary())
    with pytest.raises(po.DataError, match="'x'"):
        po.prior(model, {"g": DATA["g"], "y": DATA["y"]})


def test_a_formula_keeps_its_default_priors():
    before = po.prior("y ~ x + (x | g)", DATA, seed=1)
    assert_moments(before["x"].draws, 0, float(before.priors["x"].sd))
    assert before.predict().plot(DATA["x"]).axes[0].get_ylabel() == "y"
    assert "rows" not in repr(before).splitlines()[0]
    simple = po.prior("y ~ x", DATA, seed=1)
    assert_allclose(simple.update(DATA).summary(), po.fit("y ~ x", DATA, seed=1).summary())
    with pytest.raises(po.ModelError, match="seen no outcome"):
        before.loo()


def test_a_formula_needs_the_outcome_only_for_default_priors():
    priors = {"Intercept": po.Normal(0, 3), "x": po.Normal(1, 2), "sigma": 6}
    found = po.prior("y ~ x", {"x": [0, 1.0]}, priors=priors).predict()
    assert_allclose([found.mean[1], found.sd[1]], [1, 7])
    with pytest.raises(po.DataError, match="take their scale from 'y'"):
        po.prior("y ~ x", {"x": DATA["x"]})
    before = po.prior("won ~ x", {"x": DATA["x"]}, family="bernoulli", seed=1)
    after = before.update({"x": DATA["x"], "won": np.where(np.arange(6) > 2, "yes", "no")})
    assert after.prob("x > 0") > 0.9


def test_a_factor_is_part_of_the_prior_and_a_flat_prior_has_no_draws():
    def model(m):
        m.a = po.Normal(0, 1)
        m.factor(-0.5 * (m.a - 2) ** 2)

    assert_moments(po.prior(model, seed=1)["a"].draws, 1, 0.5**0.5)
    with pytest.raises(po.ModelError, match="improper"):
        po.prior("y ~ x", DATA, priors={"x": po.Flat()})
