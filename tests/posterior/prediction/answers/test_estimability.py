"""What only a prior determines is not given as an answer. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po

ARM = np.repeat(["control", "A", "A", "B", "B"], 30)
DOSE = np.repeat(["none", "low", "high", "low", "high"], 30)
Y = np.repeat([0, 1, 2, 3, 5], 30) + np.random.default_rng(1).normal(size=150)
CELLS = pd.Series(Y).groupby([DOSE, ARM]).mean()


def rows(order=1):
    arm = pd.Categorical(ARM, ["control", "A", "B"][::order])
    dose = pd.Categorical(DOSE, ["none", "low", "high"][::order])
    return pd.DataFrame({"y": Y, "count": np.rint(Y + 4), "arm": arm, "dose": dose})


@pytest.mark.parametrize("order", [1, -1])
def test_empty_cells_are_blank_in_any_order_of_the_levels(order):
    post = po.fit("y ~ arm * dose", rows(order), seed=1)
    found = post.means("arm", by="dose")
    for dose in ("none", "low", "high"):
        for arm in ("control", "A", "B"):
            assert_allclose(found[dose, arm].mean, CELLS.get((dose, arm), np.nan), atol=0.03)
    assert "do not determine" in repr(found)
    effect = post.effect("arm", ["A", "B"], by="dose")
    assert np.isnan(effect["none"].mean)
    assert effect["low"].mean == pytest.approx(CELLS["low", "B"] - CELLS["low", "A"], abs=0.03)
    for arguments in ({}, {"balanced": True}):
        with pytest.raises(po.ModelError, match="do not determine"):
            post.effect("arm", ["A", "B"], **arguments)
    assert post.means(by="arm").about.undetermined is None


def test_a_linear_contrast_may_be_determined_where_its_means_are_not():
    post = po.fit("y ~ arm + dose", rows(), seed=1)
    assert post.effect("arm", ["A", "B"]).mean == pytest.approx(
        Y[90:].mean() - Y[30:90].mean(), 0.02
    )
    counts = po.fit("count ~ arm + dose", rows(), family="poisson", seed=1)
    for ask in (post.means, counts.effect):
        with pytest.raises(po.ModelError, match="do not determine"):
            ask("arm", ["A", "B"])


def test_stated_priors_may_decide_and_the_answer_says_so():
    post = po.fit("y ~ arm * dose", rows(), priors={"coefficients": po.Normal(0, 3)}, seed=1)
    found = post.effect("arm", ["A", "B"])
    assert np.isfinite(found.mean) and "your priors alone" in repr(found)


def test_an_update_that_fills_the_cells_determines_them(tmp_path):
    post = po.fit("y ~ arm * dose", rows(), seed=1)
    post.save(tmp_path / "fit", rows=False)
    assert po.load(tmp_path / "fit").effect("arm", data=rows()).about.undetermined == "unchecked"
    more = {"y": [0.0, 1.0], "arm": ["A", "B"], "dose": "none"}
    assert post.update(more).effect("arm", ["A", "B"]).about.undetermined is None


X = np.random.default_rng(0).uniform(0, 10, 150)


@pytest.mark.parametrize(
    "term", ["I(x > 5)", "floor(x)", "x + I(x > 5)", "x + ifelse(x > 5, 1, 0):arm"]
)
def test_a_column_that_jumps_has_no_slope(term):
    post = po.fit(f"y ~ {term}", rows().assign(x=X), seed=1)
    with pytest.raises(po.ModelError, match="jumps with 'x', through"):
        post.effect("x")
    assert post.effect("x", [4, 6]).sd > 0


def test_a_corner_has_a_slope_and_a_functions_jump_has_none():
    post = po.fit("y ~ I((x - 5) * (x > 5))", rows().assign(x=X), seed=1)
    slope = post["I((x - 5) * (x > 5))"].draws * np.mean(X > 5)
    assert_allclose(post.effect("x").draws, slope, atol=1e-8)

    def model(m, x, y):
        m.a, m.b = po.Normal(0, 5), po.Normal(0, 5)
        m.observe(y, po.Normal(m.a * x + m.b * (x > 5), 1))

    with pytest.raises(po.ModelError, match="jumps with 'x'"):
        po.fit(model, {"x": X, "y": Y}, seed=1).effect("x")
