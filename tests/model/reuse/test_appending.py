"""Codes, bins and dummies that a function makes mean for new rows what they meant in the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po

G = np.resize(list("bcd"), 90)
DATA = {"g": G, "y": np.resize([0.0, 10, 20], 90)}
CODES = [
    lambda g: np.unique(g, return_inverse=True)[1],
    lambda g: pd.Categorical(g).codes,
    lambda g: pd.get_dummies(g).to_numpy(int).argmax(1),
]


def coded(codes):
    def model(m, g, y):
        m.a = po.Normal(0, 1e4).per(codes(g))
        m.mu = m.a[codes(g)]
        m.observe(y, po.Normal(m.mu, 1))

    return model


@pytest.mark.parametrize("codes", CODES)
def test_a_group_gets_its_own_prediction(codes):
    post = po.fit(coded(codes), DATA, seed=1)
    assert_allclose(post.predict({"g": ["d", "c"]}).mean, [20, 10])
    assert_allclose(post.predict({"g": ["d"]}, var="mu").mean, [20])
    assert_allclose(post.predict({"g": "d"}).mean, [20])
    assert post.predict({"g": ["z"]}).sd > 9000
    assert_allclose(post.effect("g").mean, [10, 20], atol=0.03)
    with pytest.raises(po.ModelError, match=r"change how the fitted ones are described.*lambda g"):
        post.predict({"g": ["a"]})


@pytest.mark.parametrize("codes", CODES)
def test_an_update_that_moves_the_codes_is_a_refit(codes):
    many = {name: np.tile(values, 30) for name, values in DATA.items()}
    post = po.fit(coded(codes), many).update({"g": ["a"], "y": [-5.0]})
    assert_allclose(post["a"].mean, [-5, 0, 10, 20], atol=1e-6)


def test_labels_that_np_unique_has_frozen_are_not_taken_for_their_neighbours():
    def model(m, g, y):
        levels = np.unique(g)
        m.a = po.Normal(0, 1e4).per(len(levels))
        m.observe(y, po.Normal(m.a[levels.searchsorted(g)], 1))

    post = po.fit(model, DATA)
    assert_allclose(post.predict({"g": ["d"]}).mean, [20])
    with pytest.raises(po.DataError, match=r"'bb' is not among the fitted values of unique\(g\)"):
        post.predict({"g": ["bb"]})
    assert_allclose(post.update({"g": ["bb"], "y": [5.0]})["a"].mean, [0, 5, 10, 20], atol=1e-6)


def test_a_new_group_may_not_move_the_mean_of_all_groups():
    def model(m, g, y):
        m.a = po.Normal(0, 100).per(g)
        m.observe(y, po.Normal((m.a - m.a.mean())[g], 1))

    post = po.fit(model, DATA)
    assert_allclose(post.predict({"g": ["d"]}).mean, [10], atol=1e-3)
    with pytest.raises(po.ModelError, match="as a mean over all groups"):
        post.predict({"g": ["d", "z"]})


def test_the_first_row_stays_the_first_fitted_one():
    def model(m, x, y):
        m.b = po.Normal(0, 1e4)
        m.observe(y, po.Normal(m.b * (x - x[0]), 1))

    post = po.fit(model, {"x": [5.0, 6, 7], "y": [0.0, 2, 4]})
    assert_allclose(post.predict({"x": [10.0, 5]}).mean, [10, 0], atol=1e-6)


def test_an_error_counts_from_the_first_new_row():
    def model(m, x, y):
        m.b = po.Normal(0, 1)
        m.observe(y, po.Normal(m.b * np.ones(y.size), x))

    post = po.fit(model, {"x": np.ones(90), "y": DATA["y"]})
    with pytest.raises(po.ModelError, match="at position 1 "):
        post.predict({"x": [1, -1]})
    with pytest.raises(po.ModelError, match="at position 2 "):
        post.predict({"x": [1, 1, np.nan]})


def test_other_predictors_for_a_whole_series_keep_their_codes_or_are_refused():
    def model(m, g, y):
        m.a = po.Normal(0, 20).per(3)
        m.phi = po.Normal(0, 1e-6)
        m.observe(y[1:], po.Normal(m.a[pd.Categorical(g).codes[1:]] + m.phi * y[:-1], 0.01))

    g, y = np.tile(["a", "b", "c"], 5), np.tile([0.0, 5, 10], 5)
    post = po.fit(model, {"g": g, "y": y}, seed=1)
    assert_allclose(post.predict({"g": g[::-1], "y": y}, noise=False).mean, y[-2::-1], atol=1e-3)
    with pytest.raises(po.ModelError, match="would change how the fitted ones are described"):
        post.predict({"g": ["c"] * 15, "y": y})
