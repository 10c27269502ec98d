"""ArviZ reads a fit, and finds the figures that we do. The tests run under ArviZ 0.x and 1."""

import arviz
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import posteriori as po

RNG = np.random.default_rng(0)
X = RNG.normal(size=40)
DATA = {"x": X, "y": 1 + 2 * X + RNG.normal(size=40), "n": np.arange(40) % 4}
IS_ARVIZ_0 = arviz.__version__.startswith("0.")


def elpd(exported):
    score = arviz.loo(exported)
    return score.elpd_loo if IS_ARVIZ_0 else score.elpd


def test_the_log_likelihood_is_each_rows_density_under_each_draw():
    post = po.fit("y ~ x", DATA, seed=1)
    mean = post["Intercept"].draws[..., None] + post["x"].draws[..., None] * X
    expected = stats.norm(mean, post["sigma"].draws[..., None]).logpdf(DATA["y"])
    exported = post.to_arviz()
    assert_allclose(exported.log_likelihood["y"], expected)
    assert exported.log_likelihood["y"].dims[2:] == exported.observed_data["y"].dims


@pytest.mark.parametrize("weights", [None, "n"])
def test_loo_agrees(weights):
    post = po.fit("y ~ x", DATA, weights=weights, seed=1)
    assert elpd(post.to_arviz()) == pytest.approx(post.loo().elpd, abs=0.02)


def test_a_large_log_likelihood_is_left_out_unless_it_is_asked_for():
    post = po.fit("y ~ x", DATA | {"n": DATA["n"] * 10**7}, weights="n", seed=1)
    with pytest.warns(UserWarning, match="log likelihood is left out"):
        assert not hasattr(post.to_arviz(), "log_likelihood")
    with pytest.raises(po.ModelError, match="would pass the limit"):
        post.to_arviz(log_likelihood=True)
    assert not hasattr(post.to_arviz(log_likelihood=False), "log_likelihood")


def test_names_that_xarray_reserves_are_kept_apart():
    data = {"draw": X, "chain": X**2, "draw_": X**3, "y": DATA["y"], "a/b": DATA["n"]}
    post = po.fit("y/2 ~ draw + chain + draw_ + I(1 / draw) + (1 | `a/b`)", data, seed=1)
    exported = post.to_arviz()
    divided = "I(1 / draw)" if IS_ARVIZ_0 else "I(1 ÷ draw)"
    theirs = {"draw": "draw__", "draw_": "draw_", "chain": "chain_", "I(1 / draw)": divided}
    for ours, name in theirs.items():
        assert_array_equal(exported.posterior[name], post[ours].draws)
    assert len(arviz.summary(exported)) == len(post.summary())


def test_a_prior_is_filed_as_one_and_has_no_data():
    prior = po.prior("y ~ x", DATA, seed=1)
    exported = prior.to_arviz()
    assert_array_equal(exported.prior["x"], prior["x"].draws)
    for group in ("posterior", "observed_data", "log_likelihood"):
        assert not hasattr(exported, group)


def test_a_fit_without_its_rows_has_no_data(tmp_path):
    po.fit("y ~ x", DATA, seed=1).save(tmp_path / "line.fit", rows=False)
    exported = po.load(tmp_path / "line.fit").to_arviz()
    assert not hasattr(exported, "observed_data") and not hasattr(exported, "log_likelihood")


@pytest.mark.parametrize("is_nearly_gaussian", [True, False])
def test_sampler_statistics_have_arvizs_types_and_meanings(is_nearly_gaussian):
    def wide(m):
        m.b = po.StudentT(500 if is_nearly_gaussian else 5, 0, 1).per(40)
        m.observe(np.zeros(40), po.Logistic(m.b, 5))

    post = po.fit(wide, method="auto" if is_nearly_gaussian else "nuts", seed=1)
    statistics = post.to_arviz().sample_stats
    kinds = {name: statistics[name].dtype.kind for name in ("tree_depth", "n_steps", "diverging")}
    assert kinds == {"tree_depth": "i", "n_steps": "i", "diverging": "b"}
    if is_nearly_gaussian:  # most draws come from cheaper moves than NUTS
        assert "energy" not in statistics and (statistics["tree_depth"] == 0).any()
    else:
        # The Hamiltonian less the potential is the kinetic energy: half a chi-square on 40.
        kinetic = statistics["energy"] + statistics["lp"]
        assert kinetic.min() > 0 and float(kinetic.mean()) == pytest.approx(20, abs=0.4)
