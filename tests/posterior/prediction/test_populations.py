"""Predictions at scale, for kinds of groups, and for what model functions can state."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import posteriori as po
from posteriori.graph import evaluate_draws, symbol
from posteriori.posterior.marginals.streaming import moments
from posteriori.posterior.prediction.elements import Elements
from posteriori.posterior.prediction.noise import Noise
from tests.monte_carlo import assert_moments

RNG = np.random.default_rng(0)
G, X = np.repeat(np.arange(12), 20), RNG.normal(size=240)
ETA = 1 + X + RNG.normal(0, 1.5, 12)[G] + RNG.normal(0, 0.7, 12)[G] * X
DATA = {"g": G, "x": X, "y": ETA + RNG.normal(size=240), "k": RNG.binomial(1, special.expit(ETA))}
MATRIX, CODES = RNG.normal(size=(300, 4)), RNG.integers(4, size=300)


@pytest.fixture(scope="module")
def logistic():
    return po.fit("k ~ x + (x | g)", DATA, family="bernoulli", seed=1)


@pytest.fixture(scope="module")
def gaussian():
    return po.fit("y ~ x + (1 | g)", DATA, priors={"sd": 2, "sigma": po.HalfNormal(2)}, seed=1)


@pytest.mark.parametrize(
    "expression",
    [
        lambda b: po.expit(MATRIX @ b + b[CODES] * MATRIX[:, 0]),
        lambda b: po.softmax(np.stack([np.zeros(300), MATRIX @ b, b[CODES]], -1)),
        lambda b: np.log(po.softmax(2000 * MATRIX * b - 900)),
        lambda b: po.softmax(np.stack([np.zeros(300), MATRIX @ b, b[CODES]], -1)),
        lambda b: np.max(MATRIX @ np.outer(b, b[:3]), axis=1)[::-1] - np.mean(MATRIX * b),
        lambda b: np.where(b[CODES] > 0, np.cumsum(b[CODES]), (MATRIX * b).sum(1)),
        lambda b: np.bincount(np.arange(600) // 2, np.tile(b[CODES], 2)) + (MATRIX * b) @ b,
    ],
)
@given(st.lists(st.integers(0, 299), min_size=1, max_size=9))
def test_some_elements_equal_those_of_the_whole(expression, places):
    b, draws = symbol("b", (4,)), np.random.default_rng(1).normal(size=(900, 4))
    node = expression(b)
    whole = evaluate_draws([node], {b: draws[:5]})[0].reshape(5, -1)
    (found,) = Elements([node], {b: draws[:5]}, len(draws))([np.array(places)])
    assert_allclose(np.broadcast_to(found, (len(places), 5)), whole[:, places].T, atol=1e-12)


def test_streamed_figures_are_those_of_the_draws(gaussian):
    streamed = gaussian.predict()
    held = po.Marginal("y", (240,), lambda: gaussian.predict().draws)
    assert_allclose(streamed.summary(diagnostics=True), held.summary())
    assert_allclose(streamed.sd, held.sd)
    assert_allclose(streamed.quantile([[0, 0.3], [0.5, 1]]), held.quantile([[0, 0.3], [0.5, 1]]))
    assert_allclose(streamed.interval(0.8, "hdi"), held.interval(0.8, "hdi"))
    assert_allclose(streamed.cdf([[0], [1]]), held.cdf([[0], [1]]))
    assert repr(streamed) == repr(held)


def test_figures_do_not_hold_rows_times_draws():
    post = po.fit("y ~ x + (1 | g)", DATA, seed=1, threads=1)
    rows = {"x": np.linspace(0, 1, 5000), "g": np.arange(5000) % 14}
    repr(post.predict({"x": 0, "g": 1})), post.effect("x").summary()  # imports are not counted
    tracemalloc.start()
    post.predict(rows).summary(), post.effect("x", data=rows), repr(post.predict(rows))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 4000 * 8 / 5


def test_two_predictions_share_parameters_but_not_noise(gaussian):
    one, other = (gaussian.predict({"x": x, "g": "P"}) for x in (0, 1))
    assert_moments(((other - one - gaussian["x"]) / gaussian["sigma"]).draws, 0, 2**0.5)
    p, q = (gaussian.predict({"x": 0, "g": g}, noise=False) for g in "PQ")
    assert_moments((p - q).draws, 0, 2 * 2**0.5)


def test_kinds_of_groups_in_a_linear_model(gaussian):
    line = (gaussian["Intercept"] + 2 * gaussian["x"]).draws[..., None]
    for kind in ("typical", "average"):
        assert_allclose(gaussian.predict({"x": 2}, groups=kind, noise=False).draws, line)
    assert_moments(gaussian.predict({"x": 2, "g": 3}, groups="new", noise=False).draws - line, 0, 2)
    noise = gaussian.predict({"x": 2}, groups="typical").draws - line
    assert_moments(noise[..., 0] / gaussian["sigma"].draws, 0, 1)


def test_the_average_over_groups_integrates_the_link(logistic):
    d = {name: logistic[name].draws[0, :4] for name in logistic}
    centre, a, b = d["Intercept"] + 2 * d["x"], d["sd(1|g)"], 2 * d["sd(x|g)"]
    sd = np.sqrt(a**2 + b**2 + 2 * a * b * d["cor(1,x|g)"])
    truth = integrate.quad_vec(lambda z: special.expit(centre + sd * z) * stats.norm.pdf(z), -9, 9)
    average = logistic.predict({"x": 2}, groups="average")
    assert_allclose(average.draws[0, :4, 0], truth[0], atol=1e-4)
    new = logistic.predict({"x": 2}, groups="new", noise=False)
    assert abs((new - average).mean) < 4 * (new - average).sd / 4000**0.5
    typical = logistic.predict({"x": 2}, groups={"g": "typical"}, noise=False)
    assert_allclose(typical.draws[0, :4, 0], special.expit(centre))


def test_a_group_column_that_is_also_a_predictor_is_required():
    post = po.fit("y ~ f + (1 | f:g)", DATA | {"f": np.where(X > 0, "a", "b")}, seed=1)
    assert post.predict({"f": ["a", "b"]}, groups="typical").shape == (2,)
    with pytest.raises(po.DataError, match="'f'"):
        post.predict({"g": [1]}, groups="typical")
    with pytest.raises(po.ModelError, match="Did you mean 'typical'"):
        post.predict(groups="typcal")


def test_correlated_effects_in_a_function_equal_the_formula():
    def model(m, g, x, y):
        m.b, m.sd, m.corr = po.Normal(0, 5).per(2), po.HalfNormal(2).per(2), po.LKJ(2, 2)
        m.u = po.MultivariateNormal(m.b, sd=m.sd, corr=m.corr).per(g)
        m.sigma = po.HalfNormal(2)
        m.line = m.u[g, 0] + m.u[g, 1] * x
        m.observe(y, po.Normal(m.line, m.sigma))

    priors = {"Intercept": po.Normal(0, 5), "x": po.Normal(0, 5)}
    priors |= dict.fromkeys(("sd", "sigma"), po.HalfNormal(2))
    new = {"g": [3, 99], "x": [1.0, 2.0]}
    ours = po.fit(model, DATA, seed=1).predict(new, var="line")
    twin = po.fit("y ~ x + (x | g)", DATA, priors=priors, seed=2).predict(new, noise=False)
    assert_allclose((ours.mean - twin.mean) / twin.sd, 0, atol=0.1)
    assert_allclose(ours.sd, twin.sd, rtol=0.08)


def test_group_level_predictors_reach_new_groups():
    def model(m, g, size, y):
        m.a, m.b = po.Normal(0, 5), po.Normal(0, 5)
        m.u = po.Normal(m.a + m.b * size, 1.5).per(g)
        m.observe(y, po.Normal(m.u[g], 1))

    post = po.fit(model, DATA | {"size": G / 4}, seed=1)
    design, variance = np.c_[np.ones(12), np.arange(12) / 4], 1.5**2 + 1 / 20
    cov = np.linalg.inv(design.T @ design / variance + np.eye(2) / 25)
    mean, at = cov @ design.T @ DATA["y"].reshape(12, 20).mean(1) / variance, np.array([1, 9])
    found = post.predict({"g": [2, 50, 50], "size": [0.5, 9, 9]}, noise=False)
    assert_moments(found.draws[..., 1], at @ mean, np.sqrt(at @ cov @ at + 1.5**2))
    assert_allclose(found.draws[..., 0], post["u"][2].draws)
    assert_allclose(post.effect("size").draws, post["b"].draws, atol=1e-7)
    with pytest.raises(po.ModelError, match="known groups keep"):
        post.effect("size", groups="known")


def test_several_outcomes_are_joint_with_noise_of_their_own():
    def model(m, y, z):
        m.mu = po.Normal(0, 1)
        m.observe(y, po.Normal(m.mu, 1))
        m.observe(z, po.Normal(m.mu, 1))

    post = po.fit(model, {"y": [1.0, 2], "z": [0.0, 3]}, seed=1)
    assert_allclose([post["mu"].mean, post["mu"].sd], [6 / 5, 5**-0.5])
    assert_moments((post.predict(var="y") - post.predict(var="z")).draws[..., 0], 0, 2**0.5)


def test_a_non_linear_curve_is_averaged_over_each_effect():
    def model(m, g, x, y):
        m.top, m.rate = po.LogNormal(1, 0.3).per(g), po.Normal(0.5, 0.2).per(g)
        m.observe(y, po.Normal(m.top[g] * np.exp(m.rate[g] * x), 1))

    found = po.prior(model, DATA, seed=1).predict({"x": 2}, groups="average")
    assert found.mean == pytest.approx(np.exp(1 + 0.3**2 / 2 + 1 + 0.4**2 / 2))


def test_rows_with_two_groups_are_not_averaged_as_one():
    def model(m, home, away, won):
        m.skill = po.Normal(0, 1).per(home)
        m.observe(won, po.Bernoulli(po.expit(1 + m.skill[home] - m.skill[away])))

    before = po.prior(model, {"home": [0, 1, 2], "away": [1, 2, 0], "won": [1, 0, 1]}, seed=1)
    with pytest.raises(po.ModelError, match="several labels"):
        before.predict(groups="average")


def test_the_quick_normal_draws_are_normal_and_independent():
    z = Noise(np.random.PCG64(0)).standard_normal((2, 100_001))
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.001
    assert stats.kstest((z[0] + z[1]) / 2**0.5, "norm").pvalue > 0.001
    assert abs(np.corrcoef(z**2)[0, 1]) < 4 / 100_001**0.5


def test_the_sd_keeps_its_digits_far_from_zero():
    block = np.random.default_rng(0).normal([[0], [1e9]], 1, (2, 500))
    assert_allclose(moments(block), [block.mean(1), block.std(1, ddof=1)], rtol=1e-9)
