"""Rows beyond the range of a curve's basis settle it again, or are refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.kernels import RBF

FIXED = {"Intercept": po.Normal(0, 5), "t": po.Normal(0, 5), "sigma": 0.2, "sd": 3}


def wave(count):
    t = np.linspace(0, 12, count)
    return pd.DataFrame({"t": t, "y": np.sin(t) + np.random.default_rng(1).normal(0, 0.2, count)})


def process(m, t, y):
    m.observe(y, po.Normal(RBF(1.5).prior(m, t), 0.2))


@pytest.mark.parametrize("model", ["y ~ s(t)", "y ~ gp(t)", process])
def test_a_curve_follows_rows_beyond_its_first_range(model):
    rows = wave(240)
    post = po.fit(model, rows[:120], seed=1).update(rows[120:])
    assert abs(post.predict({"t": [8]}, noise=False).mean[0] - np.sin(8)) < 0.15
    assert "outgrew" in post.explain()


def test_the_basis_is_then_that_of_a_refit_and_stays_for_rows_within_it():
    rows, formula = wave(240), "y ~ s(t, k=12)"
    post = po.fit(formula, rows[:120], priors=FIXED).update(rows[120:])
    whole = po.fit(formula, rows, priors=FIXED)
    assert_allclose(post.predict().mean, whole.predict().mean, atol=1e-3)
    assert "outgrew" not in post.update({"t": [12.3], "y": [-0.2]}).explain()


def test_a_new_basis_keeps_the_scale_of_a_term_that_is_spelt_like_the_curve():
    rows = wave(120)
    spelt_alike, spelt_apart = (
        po.fit(f"y ~ s(t) + scale({term})", rows[:40], priors=FIXED).update(rows[40:])
        for term in ("cos(t)", "cos(1 * t)")
    )
    assert "outgrew" in spelt_alike.explain()
    assert_allclose(spelt_alike["scale(cos(t))"].sd, spelt_apart["scale(cos(1 * t))"].sd)


def test_rows_that_are_gone_cannot_settle_it():
    rows = wave(5000)
    post = po.fit("y ~ s(t, k=12)", rows[:2400], priors=FIXED)
    assert post.update(rows[2400:]).rows == 5000
    with pytest.raises(po.DataError, match=r"laid out from 0 to 5\.7.*reaches 12.*not kept"):
        post.update(rows[2400:2410]).update(rows[2410:])
