"""A stated prior is never changed, and a clear conflict with the data is printed."""

import numpy as np
import pytest

import posteriori as po

RNG = np.random.default_rng(1)
X = RNG.normal(size=100)
ROWS = {"x": X, "y": 2 * X + RNG.normal(size=100)}


@pytest.mark.parametrize(
    ("name", "prior"),
    [
        ("x", po.Normal(0, 0.001)),  # so narrow that its draws are its own
        ("x", po.Normal(0, 0.2)),
        ("x", po.Uniform(0, 1)),
        ("Intercept", po.Normal(100, 1)),
        ("sigma", po.HalfNormal(0.05)),
    ],
)
def test_a_conflict_is_named_also_after_loading(name, prior, tmp_path):
    post = po.fit("y ~ x", ROWS, priors={name: prior}, seed=1)
    assert repr(post.priors[name]) == repr(prior)
    (remark,) = post.remarks
    assert f"conflict with the prior of {name!r}" in remark
    for keep_rows in (True, False):
        post.save(tmp_path / "fit", rows=keep_rows)
        assert str(po.load(tmp_path / "fit")).count(remark) == 1


@pytest.mark.parametrize(
    "priors",
    [
        {},
        {"x": po.Normal(2, 0.001)},
        {"x": po.Normal(0, 1)},
        {"x": po.Cauchy(0, 0.1)},
        {"x": po.StudentT(3, 0, 0.2)},
        {"sigma": po.Exponential(rate=5)},
        {"sigma": po.Uniform(0, 100)},
    ],
)
def test_a_prior_that_allows_the_data_gets_no_remark(priors):
    assert not po.fit("y ~ x", ROWS, priors=priors, seed=1).remarks


def test_a_model_function_and_a_closed_form():
    def coin(m, heads, n):
        m.p = po.Beta(200, 200)
        m.observe(heads, po.Binomial(n, m.p))

    assert "prior of 'p'" in str(po.fit(coin, {"heads": 90, "n": 100}, seed=1))
    assert not po.fit(coin, {"heads": 55, "n": 100}, seed=1).remarks


def test_a_default_is_not_widened_to_cover_the_gap_to_a_stated_prior():
    post = po.fit("y ~ x", ROWS, priors={"Intercept": po.Normal(100, 1)}, seed=1)
    assert repr(post.priors["sigma"]) == repr(po.prior("y ~ x", ROWS).priors["sigma"])


@pytest.mark.parametrize(
    ("groups", "name", "level", "slope"),
    [("(1 | g)", "Intercept", 100, 0), ("(x | g)", "Intercept", 100, 0), ("(x || g)", "x", 0, 50)],
)
def test_group_effects_that_cover_the_gap_do_not_hide_a_conflict(groups, name, level, slope):
    g = np.arange(100) % 10
    noise = np.linspace(-1.5, 1.5, 10)[g] + np.random.default_rng(2).normal(size=100)
    priors = {"Intercept": po.Normal(0, 1), "x": po.Normal(0, 1), "sd": po.HalfCauchy(1)}
    options = {"priors": priors, "seed": 1}
    rows = {"x": X, "g": g, "y": level + slope * X + noise}
    (remark,) = po.fit(f"y ~ x + {groups}", rows, **options).remarks
    assert f"conflict with the prior of {name!r}" in remark
    assert not po.fit(f"y ~ x + {groups}", rows | {"y": noise}, **options).remarks
