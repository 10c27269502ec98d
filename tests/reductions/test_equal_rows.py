import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import posteriori as po
from posteriori import graph
from posteriori.reductions.equal_rows import _hardly_repeats, merge_equal_rows
from tests.reductions.gaussian.test_collapse import log_joint
from tests.reductions.hierarchies import build, simulate

OUTCOMES = {
    "binary": lambda m, eta, d: m.observe(d["yes"], po.Bernoulli(po.expit(eta)), weights=d["w"]),
    "fractional weights": lambda m, eta, d: m.observe(
        d["yes"], po.Bernoulli(po.expit(eta)), weights=d["w"] / 2
    ),
    "counts": lambda m, eta, d: m.observe(d["k"], po.Poisson(d["w"] * np.exp(eta))),
    "rare counts": lambda m, eta, d: m.observe(
        d["k"] * (d["g"] == d["g"][0]), po.Poisson(np.exp(eta))
    ),
    "numbers": lambda m, eta, d: m.observe(d["y"], po.Normal(eta, np.exp(eta)), weights=d["w"] / 3),
    "equal numbers": lambda m, eta, d: m.observe(0 * d["y"], po.Normal(eta, np.exp(eta))),
    "rows of weight zero": lambda m, eta, d: m.observe(
        d["k"], po.Poisson(np.exp(eta)), weights=d["w"] - 1
    ),
    "logarithms": lambda m, eta, d: m.observe(np.exp(d["y"]), po.LogNormal(eta, np.exp(eta))),
    "waits": lambda m, eta, d: m.observe(d["k"], po.Exponential(rate=np.exp(eta))),
    "amounts": lambda m, eta, d: m.observe(d["y"] ** 4, po.Gamma(np.exp(eta), rate=np.exp(m.b[0]))),
    "vectors": lambda m, eta, d: m.observe(
        np.column_stack([d["y"], 1e4 + d["x"] + d["y"], 0 * d["x"]]),
        po.MultivariateNormal(eta[:, None] + [0, 1e4, 1], cov=np.eye(3) + np.exp(m.b[0])),
    ),
    "classes": lambda m, eta, d: m.observe(
        d["w"] - 1, po.Categorical(po.softmax(np.stack([eta, -eta, np.zeros(len(eta))], axis=1)))
    ),
    "ordinal": lambda m, eta, d: m.observe(d["w"] - 1, po.OrderedLogistic(eta, [-1, 1])),
}


def model_with(outcome, series=False):
    def function(m, **d):
        m.a, m.b = po.Normal(0, 1).per(d["g"]), po.Normal(0, 1).per(2)
        eta = m.a[d["g"]] + np.column_stack([d["x"] > 0, d["h"] % 2]) @ m.b
        outcome(m, np.cumsum(eta) / 100 if series else eta, d)

    return function


@pytest.mark.parametrize("outcome", OUTCOMES.values(), ids=OUTCOMES)
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_the_density_is_unchanged(outcome, seed):
    model = build(model_with(outcome), simulate(seed, rows=1500, groups=4))
    smaller = merge_equal_rows(model).model
    rng = np.random.default_rng(seed)
    point = {each.symbol: rng.normal(size=each.symbol.shape) for each in model.unknowns}
    assert smaller.rows < 500
    assert_allclose(*graph.evaluate([log_joint(smaller), log_joint(model)], point), rtol=1e-11)


def test_rows_of_a_series_are_not_merged():
    model = build(model_with(OUTCOMES["binary"], series=True), simulate(rows=1500, groups=4))
    assert merge_equal_rows(model) is None


def test_many_values_far_from_zero_keep_their_mean_and_spread():
    def model(m, y):
        m.mu, m.sd = po.Flat(), po.HalfNormal(1)
        m.observe(y, po.Normal(m.mu, m.sd))

    y = 1.7e9 + np.random.default_rng(0).normal(0, 1e-3, 200_000)
    (observed,) = merge_equal_rows(build(model, {"y": y})).model.observations
    away = y - 1.7e9  # exactly
    expected = away.mean() + np.array([1, -1]) * away.std()
    assert_allclose(np.sort(observed.values - 1.7e9)[::-1], expected, atol=5e-7)


def test_a_sample_shows_whether_a_long_column_repeats_enough_to_merge():
    distinct = np.random.default_rng(0).normal(size=140_000)
    just_enough = np.sort(np.r_[distinct, distinct[:60_000]])  # a stride would miss these pairs
    assert _hardly_repeats(distinct) and not _hardly_repeats(just_enough)
