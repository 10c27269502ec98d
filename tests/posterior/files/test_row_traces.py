"""A file without rows holds nothing that a function computed from them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori import storage

Y = np.random.default_rng(0).normal(5e4, 1e4, 60).round(2)
DATA = {"x": np.linspace(1, 2, 60), "y": Y}


def recording(expression):
    def model(m, x, y):
        m.a = po.Normal(0, 1e5)
        m.kept = 2 * m.a
        m.leak = expression(m.a, y)
        m.observe(y, po.Normal(m.a * x, 1e4))

    return model


def assert_holds_no_outcome(path, outcomes=Y):
    saved = storage.load(path)
    assert not any(np.isin(outcomes, x).any() for x in saved.arrays.values() if x.dtype.kind == "f")
    assert not any(f"{value:.1f}"[:-2] in str(saved.metadata) for value in outcomes[:9])


@pytest.mark.parametrize(
    "expression",
    [
        lambda a, y: y - a,
        lambda a, y: y,
        lambda a, y: (y - a) / 1e4,
        lambda a, y: y[:5] - a,
        lambda a, y: float(y[0]) + 0 * a,
        lambda a, y: np.asarray(y) - a,
        lambda a, y: po.Normal(a, 1e4).log_density(y),
    ],
)
def test_what_is_recorded_of_the_rows_is_left_out(expression, tmp_path):
    model = recording(expression)
    post = po.fit(model, DATA, seed=1)
    post.save(path := tmp_path / "a.fit", rows=False)
    assert_holds_no_outcome(path)
    for loaded in (po.load(path), po.load(path, model=model)):
        assert list(loaded) == ["a", "kept"]
        assert_allclose(loaded["kept"].mean, post["kept"].mean)
    post.save(path)
    assert "leak" in po.load(path)


def test_a_function_with_residuals_still_predicts(tmp_path):
    model = recording(lambda a, y: y - a)
    post = po.fit(model, DATA, seed=1)
    post.save(path := tmp_path / "a.fit", rows=False)
    new = {"x": [3.0]}
    assert_allclose(po.load(path, model=model).predict(new).mean, post.predict(new).mean)


def test_a_long_closed_form_keeps_the_rows_of_its_residuals():
    many = {name: np.tile(values, 40) for name, values in DATA.items()}
    assert po.fit(recording(lambda a, y: y - a), many).update(DATA)["leak"].shape == (2460,)


def prior_per_row(m, y):
    m.true = po.Normal(y, 100)
    m.observe(y, po.Normal(m.true / 2, 1e3))


def prior_per_label(m, y):
    m.true = po.Normal(y, 100).per(np.floor(y / 10))
    m.observe(y, po.Normal(m.true[np.floor(y / 10)] / 2, 1e3))


def distinct_values(m, y):
    m.a = po.Normal(np.unique(y).mean(), 1e4)
    m.observe(y, po.Normal(m.a, 1e4))


@pytest.mark.parametrize("count", [5, 60])
@pytest.mark.parametrize("model", [prior_per_row, prior_per_label, distinct_values])
def test_priors_and_summaries_give_away_no_outcome(model, count, tmp_path):
    po.fit(model, {"y": Y[:count]}, seed=1).save(path := tmp_path / "a.fit", rows=False)
    assert_holds_no_outcome(path, Y[:count])


def test_a_single_outcome_is_left_out_too(tmp_path):
    model = recording(lambda a, y: y - a)
    po.fit(model, {"x": 1.0, "y": Y[0]}, seed=1).save(path := tmp_path / "a.fit", rows=False)
    assert list(po.load(path)) == ["a", "kept"]


def test_a_predictor_that_np_unique_lists_is_left_out(tmp_path):
    def model(m, income, y):
        m.b = po.Normal(0, 10)
        m.observe(y, po.Normal(m.b * income / np.unique(income).max(), 1))

    post = po.fit(model, {"income": Y, "y": DATA["x"]})
    post.save(tmp_path / "fit", rows=False)
    assert_holds_no_outcome(tmp_path / "fit")
    assert_allclose(po.load(tmp_path / "fit")["b"].mean, post["b"].mean)
