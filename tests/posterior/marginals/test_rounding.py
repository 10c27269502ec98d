"""Draws that underflow, overflow or round to 1 give the right answers, or a refusal."""

import decimal
import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import posteriori as po
from posteriori.diagnostics import mcse_mean
from posteriori.graph import symbol
from posteriori.posterior.marginals.extended import Extended, evaluate_extended
from tests.monte_carlo import ERRORS

SHAPES = np.array([0.001, 0.002, 0.003])
# As shapes go to 0, an element is the highest with a probability in proportion to its shape.
CHANCES = SHAPES / SHAPES.sum()
EMPTY = {"g": [0, 1, 2], "k": [0, 0, 0]}


def rates(m, g, k):
    m.x = po.Gamma(SHAPES, rate=0.001).per(g)
    m.logs = np.log(m.x)
    m.observe(k, po.Poisson(m.x[g]))


def proportions(m, g, k):
    m.x = po.Beta(SHAPES, 0.001).per(g)
    m.observe(k, po.Bernoulli(m.x[g]))


def complements(m, g, k):
    m.p = po.Beta(0.001, SHAPES).per(g)
    m.x = 1 - m.p
    m.observe(1 - k, po.Bernoulli(m.p[g]))


def shares(m, g, k):
    m.all = po.Dirichlet([0.001, *SHAPES])
    m.x = m.all[1:]
    m.observe(k, po.Categorical(m.all))


def assert_mean(marginal, right):
    assert np.all(np.abs(marginal.mean - right) < ERRORS * mcse_mean(marginal.draws) + 1e-3)


@pytest.mark.parametrize(
    ("model", "method"),
    [(rates, "auto"), *product([proportions, complements, shares], ["auto", "nuts"])],
)
def test_tiny_shapes_keep_their_order(model, method):
    post = po.fit(model, EMPTY, method=method, seed=1)
    x = post["x"]
    assert (x.draws == 0).mean() > 0.1
    assert_mean(x[0] > 2 * x[1], 1 / 3)
    assert_mean(x[0] >= x[1], 1 / 3)
    assert_mean(x[0] / (x[0] + x[1]), 1 / 3)
    assert_mean(x == np.max(x), CHANCES)
    assert_mean(np.sqrt(x[2]) > np.sqrt(np.sum(x) / 2), 1 / 2)
    assert_mean(np.log(x) < -1000, np.exp(-1000 * SHAPES))
    assert_allclose(post.prob("x > 0"), 1)
    assert_allclose(x.prob_best(), (x == np.max(x)).mean)
    assert_allclose(post.decide(gain=dict(enumerate(x))).table["prob_best"], x.prob_best())


def test_closed_forms_stay_exact():
    post = po.fit(rates, EMPTY, seed=1)
    assert_allclose(post.prob("x[0] > 2 * x[1]"), stats.beta.sf(2 / 3, *SHAPES[:2]))
    assert_allclose(po.fit(proportions, EMPTY).prob("x[0] > x[1]"), 1 / 3, atol=1e-3)
    assert_allclose(po.fit(complements, EMPTY).prob("p < 1"), 1)
    assert_allclose(po.Beta(0.001, 1).log_sf(1e-100), np.log1p(-(10**-0.1)))


def test_recorded_logs_predictions_and_files(tmp_path):
    post = po.fit(rates, EMPTY, seed=1)
    assert_mean(post["logs"], special.digamma(SHAPES) - np.log(1.001))
    expected = post.predict(noise=False)
    assert_mean(expected[0] > expected[1], 1 / 3)
    post.save(tmp_path / "fit")
    question = "x[0] > x[1] + x[2]"
    for again in po.load(tmp_path / "fit"), pickle.loads(pickle.dumps(post)):
        assert again.prob(question) == post.prob(question)
    assert_allclose(pickle.loads(pickle.dumps(post["x"])).prob_best(), post["x"].prob_best())


def test_an_effect():
    def model(m, g, k):
        m.x = po.Gamma(0.001, rate=0.001).per(g)
        m.observe(k, po.Poisson(m.x[g]))

    post = po.fit(model, {"g": ["a", "a", "b", "b"], "k": [0] * 4}, seed=1)
    assert_mean(post.effect("g") > 0, 1 / 2)


def test_a_shape_that_is_unknown(tmp_path):
    def model(m, g, k):
        m.shape = po.Uniform(0.0005, 0.002)
        m.x = po.Gamma(m.shape, rate=1).per(g)
        m.observe(k, po.Poisson(m.x[g]))

    post = po.fit(model, EMPTY, seed=1)
    assert_mean(post["x"][0] > post["x"][1], 1 / 2)
    assert_mean(post["shape"] * np.log(post["x"]), -1)
    post.save(tmp_path / "fit")
    assert po.load(tmp_path / "fit", model=model).prob("x[0] > x[1]") == post.prob("x[0] > x[1]")
    with pytest.raises(po.ModelError, match="underflow"):
        po.load(tmp_path / "fit").prob("x[0] > x[1]")


def test_overflow():
    def model(m):
        m.x = po.InverseGamma(SHAPES, scale=1).per(3)
        m.z = po.Normal(0, 1000).per(2)

    post = po.fit(model, {}, seed=1)
    assert np.isinf(post["x"].draws).any()
    assert_mean(post["x"][0] < post["x"][1], 1 / 3)
    for function in "exp", "expit":
        rises = post.prob(f"{function}(z[0]) > {function}(z[1])")
        assert rises == (post["z"].draws[..., 0] > post["z"].draws[..., 1]).mean()


def test_digits_that_are_lost_are_refused():
    def model(m):
        m.x = po.LogNormal(-800, 100).per(2)

    post = po.fit(model, {}, seed=1)
    assert post.prob("x[0] > 0") == 1
    for question in (
        lambda: post.prob("x[0] > x[1]"),
        post["x"].prob_best,
        lambda: np.argmax(po.fit(rates, EMPTY)["x"]),
    ):
        with pytest.raises(po.ModelError, match="underflow"):
            question()


NUMBERS = st.tuples(st.sampled_from([0, 1, -3]), st.sampled_from([1, -1]), st.floats(-900, 900))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(NUMBERS, NUMBERS, st.sampled_from([np.add, np.subtract, np.multiply, np.divide]))
def test_arithmetic_matches_long_decimals(first, second, operation):
    a, b = symbol("a"), symbol("b")
    extended, decimals = {}, []
    with decimal.localcontext(prec=450):
        for node, (plain, sign, log) in (a, first), (b, second):
            rest = Extended(np.zeros(1), np.full(1, sign * 1.0), np.full(1, log))
            extended[node] = Extended.of([plain]) + rest
            decimals.append(plain + sign * decimal.Decimal(log).exp())
        if decimals[1] == 0:
            return
        right = float(abs(operation(*decimals)).ln())
    # Floats keep no digits of a difference between nearly equal moderate numbers, nor do these.
    if all(abs(log) > 25 or log == 0 for *_, log in (first, second)):
        found = evaluate_extended(np.log(abs(operation(a, b))), extended).floats()
        assert_allclose(found, right, atol=1e-8)
