import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import posteriori as po
from posteriori.inference.plan import latent
from posteriori.methods.latent import effort, sampler
from posteriori.methods.latent.effort import Effort
from posteriori.reductions import deferred
from tests.monte_carlo import assert_same_posterior
from tests.plans import repairs_of
from tests.reductions.hierarchies import build
from tests.reductions.latent.models import (
    areas_by_items,
    counts,
    crossed,
    function_of,
    season,
    simulate,
)

DATA = simulate()
CROSSED = "k ~ x + (1 | g) + (1 | h)"


@pytest.mark.parametrize("predictor", [crossed, areas_by_items, season])
def test_draws_match_those_of_nuts(predictor):
    model = function_of(predictor, counts)
    post = po.fit(model, DATA, seed=1, draws=2000)
    assert post.method == "hmc" and not repairs_of(post)
    assert_same_posterior(post, po.fit(model, DATA, method="nuts", seed=2))
    # A wrong force would leave the draws exact, but need many more steps.
    assert post.solution.statistics["gradients"].mean() < 8


def test_merged_steps_that_keep_momentum_are_exact_under_a_poor_approximation(monkeypatch):
    def few_events(m, t, k):
        m.s = po.Gamma(4, rate=4)
        m.level = po.RandomWalk(m.s, po.Normal(0, 2)).over(t)
        m.observe(k, po.Poisson(np.exp(m.level[t])))

    monkeypatch.setattr(Effort, "scaled", lambda *_, **__: Effort(0.6, 1.4))
    monkeypatch.setattr(sampler, "_WORTH_MERGING", np.inf)
    monkeypatch.setattr(sampler, "_ACCEPTANCE", 0.85)
    rows = {"t": np.arange(6), "k": np.array([0, 0, 3, 1, 0, 9])}
    post = po.fit(few_events, rows, seed=1, draws=20_000)
    assert post.method == "hmc" and not repairs_of(post)
    assert_same_posterior(post, po.fit(few_events, rows, method="nuts", seed=2, draws=10_000))


def test_a_run_that_falls_short_goes_on_and_is_thinned(monkeypatch):
    monkeypatch.setattr(effort, "_ROUGH_PER_MEASURED", 10)
    monkeypatch.setattr(effort, "_FEWEST_METROPOLIS_STEPS", 0.3)
    post = po.fit(CROSSED, DATA, family="poisson", seed=1)
    summary = post.summary().loc[["Intercept", "x", "sd(1|g)", "sd(1|h)"]]
    assert post["x"].draws.shape == (4, 1000) and not repairs_of(post)
    assert summary[["ess_bulk", "ess_tail"]].min(axis=None) > 1000
    # Only the work of the draws that were left out can bring the average this high.
    assert post.solution.statistics["factorisations"].mean() > 0.45


def test_a_scale_with_no_true_trend_has_no_funnel():
    rng = np.random.default_rng(0)
    data = {"t": np.arange(120) // 3, "y": rng.normal(size=120)}
    post = po.fit("y ~ 1; sigma ~ rw(t)", data, seed=1)
    assert post.method == "hmc" and not repairs_of(post)
    # The density of an sd is level at 0, so its low quantiles are in proportion.
    low, high = np.quantile(post["sd(sigma_rw(t))"].draws, [0.05, 0.2])
    assert low / high == pytest.approx(0.25, abs=0.1)


def test_cutpoints_and_weights_match_nuts():
    data = DATA | {"k": np.minimum(DATA["k"], 2), "w": DATA["g"] % 3}
    options = {"family": "ordinal", "weights": "w"}
    post = po.fit(CROSSED, data, seed=1, **options)
    assert post.method == "hmc"
    # With no intercept, the approximation must still know that either factor can raise all rows.
    assert post.solution.statistics["gradients"].mean() < 8
    assert_same_posterior(post, po.fit(CROSSED, data, method="nuts", seed=2, **options))


def test_the_fit_extends_updates_and_saves(tmp_path):
    post = po.fit(CROSSED, DATA, family="poisson", seed=1, draws=400)
    alone = po.fit(CROSSED, DATA, family="poisson", seed=1, draws=400, threads=1)
    assert_array_equal(post["1|g"].draws, alone["1|g"].draws)
    longer = post.extend(100)
    assert longer.method == "hmc" and longer["x"].draws.shape == (4, 500)
    assert_array_equal(longer["x"].draws[:, :400], post["x"].draws)
    post.save(tmp_path / "fit.post")
    loaded = po.load(tmp_path / "fit.post")
    assert loaded.method == "hmc"
    assert_array_equal(loaded["1|h"].draws, post["1|h"].draws)
    assert post.update(simulate(1))["x"].sd < post["x"].sd


def test_very_many_effects_are_held_in_single_precision(monkeypatch, tmp_path):
    model = function_of(areas_by_items, counts)
    monkeypatch.setattr(sampler, "_MOST_IN_DOUBLE_PRECISION", 10)
    monkeypatch.setattr(deferred, "MOST_HELD", 20_000)
    post = po.fit(model, DATA, seed=1)
    assert post.solution.measurements.draws.dtype == np.float32
    means = post["u"].mean
    assert "draws" not in vars(post["u"])  # whole, they would take twice the fit's own memory
    assert_allclose(means, post["u"].draws.mean((0, 1)), atol=1e-12)
    assert post["u"].draws.dtype == np.float64
    assert_allclose(post["u"].draws[..., :8].sum(-1), 0, atol=1e-5)
    assert post.extend(10)["c"].draws.shape == (4, 1010, 18)
    monkeypatch.undo()
    assert_same_posterior(post, po.fit(model, DATA, seed=2))


def test_chains_that_fail_give_way_to_nuts(monkeypatch):
    monkeypatch.setattr(sampler, "_WARM_UP_METROPOLIS_STEPS", 0)  # so the scales never move
    post = po.fit(CROSSED, DATA, family="poisson", seed=1)
    assert post.method == "nuts" and repairs_of(post) == ["NUTS for HMC"]


def test_a_prior_in_conflict_with_the_data_gives_way_to_nuts():
    priors = {"Intercept": po.Normal(-6, 0.1), "sd": po.HalfNormal(5)}
    post = po.fit(CROSSED, DATA, family="poisson", priors=priors, seed=1)
    assert "NUTS for HMC" in repairs_of(post)


def test_a_second_mode_of_another_unknown_is_found():
    def squared(m, g, h, x, k):
        m.s, m.t, m.root = po.HalfNormal(1), po.HalfNormal(1), po.Normal(0, 1)
        m.a, m.c = po.Normal(0, m.s).per(g), po.Normal(0, m.t).per(h)
        m.observe(k, po.Poisson(np.exp(m.a[g] + m.c[h] + (m.root**2 - 2) * x)))

    post = po.fit(squared, DATA, seed=1)
    assert "NUTS for HMC" in repairs_of(post)
    assert (post["root"].draws > 0).mean() == pytest.approx(0.5, abs=0.1)


def test_a_likelihood_without_a_finite_start_is_left_to_nuts():
    def bounded(m, g, y):
        m.s = po.HalfNormal(1)
        m.a = po.Normal(0, m.s).per(g)
        m.observe(np.exp(y), po.Uniform(0, np.exp(m.a[g])))

    assert latent.whitened(build(bounded, DATA)) is None


def test_a_second_mode_beside_constrained_effects_gets_its_weight():
    path = [(area, area + 1) for area in range(14)]

    def squared(m, area, x, k):
        m.s, m.root = po.HalfNormal(1), po.Normal(0.5, 1)
        m.u = po.ICAR(path, m.s).per(area)
        m.observe(k, po.Poisson(5 * np.exp(m.u[area] + (m.root**2 - 1) * x)))

    rng, area = np.random.default_rng(0), np.arange(60) % 15
    rows = {"area": area, "x": rng.normal(size=60), "k": rng.poisson(5 * np.exp(np.sin(area)))}
    post = po.fit(squared, rows, seed=1)
    assert "NUTS for HMC" in repairs_of(post)
    assert_allclose(post["u"].draws.sum(-1), 0, atol=1e-9)
    # The likelihood is the same at ±root, so the prior alone gives the odds, exp(|root|).
    root = post["root"].draws
    assert (root > 0).mean() == pytest.approx(np.mean(1 / (1 + np.exp(-abs(root)))), abs=0.04)
