"""A mean or an sd is a number if it exists and can be estimated, and otherwise is not."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import posteriori as po
from posteriori.diagnostics import mcse_mean
from posteriori.graph import symbol
from posteriori.posterior.marginals.tails import Tails, tails_of
from tests.monte_carlo import ERRORS

AMOUNTS = np.array([1.0, 3, 2, 7, 4])
GROUPS = np.repeat(np.arange(5), 10)
COUNTS = {"g": GROUPS, "k": np.random.default_rng(1).poisson(np.array([1, 2, 5, 12, 20])[GROUPS])}


def three_schools(m, y):  # p(tau | y) falls as 1 / tau²
    m.mu, m.tau = po.Flat(), po.HalfFlat()
    m.effects = po.Normal(m.mu, m.tau).per(3)
    m.observe(y, po.Normal(m.effects, 10))


def vague_lognormal(m, y):
    m.mu, m.v = po.Flat(), po.LogFlat()
    m.observe(y, po.LogNormal(m.mu, np.sqrt(m.v)))


def fitted_location(noise):
    def model(m, y):
        m.mu = po.Normal(0, 1)
        m.observe(y, noise(m.mu))

    y = noise(0.0).draw(np.random.default_rng(0), (100,))
    return po.fit(model, {"y": y}, seed=1, method="nuts")


@pytest.fixture(scope="module")
def schools():
    return po.fit(three_schools, {"y": [28.0, 8, -3]}, seed=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_scale_without_a_mean_has_none(seed):
    post = po.fit(three_schools, {"y": [28.0, 8, -3]}, seed=seed)
    for tau in post["tau"], 2 * post["tau"] + 1:
        assert np.isnan([tau.mean, tau.sd]).all() and np.isfinite(tau.median)
    assert np.isfinite([np.log(post["tau"]).mean, *post["effects"].sd]).all()


def test_tables_lead_with_the_median_and_say_why(schools):
    why = "tails too heavy for a mean"
    assert repr(schools).splitlines()[1].split()[:2] == ["median", "mean"]
    for text in repr(schools), repr(schools["tau"]), schools._repr_html_(), schools.report():
        assert why in text
    summary = schools.summary()
    assert summary.columns[0] == "median" and why in repr(summary)
    assert summary.loc["tau", ["mean", "sd", "mcse_mean"]].isna().all()
    assert "median" not in repr(schools["effects"])
    assert schools["effects"].summary().columns[0] == "mean"
    with pytest.raises(po.ModelError, match="too heavy"):
        schools.decide({"wait": "tau", "act": 100})


def test_files_and_pickles_withhold_the_same(schools, tmp_path):
    schools.save(tmp_path / "fit")
    loaded = po.load(tmp_path / "fit", model=three_schools)
    for again in loaded, pickle.loads(pickle.dumps(schools)):
        assert_allclose(again.summary(), schools.summary())


@pytest.mark.parametrize("copies", [1, 40])
def test_a_log_student_t_is_exact_and_has_no_mean(copies):
    logs = np.log(np.tile(AMOUNTS, copies))
    post, n = po.fit(vague_lognormal, {"y": np.exp(logs)}, seed=1), len(logs)
    right = stats.t(n - 1, logs.mean(), logs.std(ddof=1) * np.sqrt(1 + 1 / n))
    new = post.predict()[0]
    assert_allclose(new.quantile([0.1, 0.9]), np.exp(right.ppf([0.1, 0.9])))
    assert_allclose(post.prob(new > 3), right.sf(np.log(3)))
    expected = post.predict(noise=False)
    for heavy in (
        new,
        expected,
        expected[1],
        post.means(),
        np.exp(2 * post["mu"]),
        np.exp(post["v"]),
    ):
        assert np.isinf([heavy.mean, heavy.sd]).all() and np.isfinite(heavy.median).all()


def test_an_average_over_five_groups_has_no_mean_though_each_group_has():
    post = po.fit("k ~ (1|g)", COUNTS, family="poisson", seed=1)
    assert np.isnan(post.predict({"g": [0]}, noise=False, groups="average").mean).all()
    assert np.isnan(post.predict({"g": [9]}).mean).all()
    for table in post.summary(), post.predict().summary(), post.effect("g").summary():
        assert np.isfinite(table[["mean", "sd"]]).all(axis=None)


def test_skewed_noise_takes_its_moments_from_the_family():
    post = fitted_location(lambda mu: po.LogNormal(mu, 3))
    means = np.exp(post["mu"].draws + 4.5)
    sd = np.sqrt(np.mean(means**2) * np.expm1(9) + means.var())
    new = post.predict()
    assert np.abs(new.mean - means.mean()).max() < 4 * ERRORS * mcse_mean(
        means
    )  # from 1 draw in 16
    assert_allclose(new.sd, sd, rtol=0.1)
    assert new[7].mean == new.mean[7] == new.summary()["mean"].iloc[7]
    assert_array_equal(new.head(3).sd, new.sd[:3])
    assert_array_equal(pickle.loads(pickle.dumps(new)).sd, new.sd)


@pytest.mark.parametrize("df", [1, 1.9, 2.5])
def test_heavy_noise_has_the_moments_of_its_family(df):
    post = fitted_location(lambda mu: po.StudentT(df, mu, 1))
    mu, new = post["mu"], post.predict()
    assert_allclose(new.mean, mu.mean if df > 1 else np.nan)
    assert_allclose(new.sd, np.sqrt(stats.t(df).var() + mu.sd**2) if df > 1 else np.nan)


def test_a_file_without_its_function_knows_what_has_no_mean(tmp_path):
    def model(m, y):
        vague_lognormal(m, y)
        m.median = np.exp(m.mu)

    po.fit(model, {"y": AMOUNTS}, seed=1).save(tmp_path / "fit")
    assert po.load(tmp_path / "fit")["median"].mean == np.inf


def test_spikes_and_rare_events_keep_their_moments(tmp_path):
    def model(m, g, k):
        m.shape = po.Uniform(0.005, 0.01)
        m.rate = po.Gamma(m.shape, rate=1).per(g)
        m.doubled = 2 * m.rate
        m.observe(k, po.Poisson(m.rate[g]))

    post = po.fit(model, {"g": np.arange(50), "k": np.zeros(50)}, seed=1)
    for marginal in post["rate"], post.predict(), 1000.5 * (post["rate"] > 2):
        assert np.isfinite([marginal.mean, marginal.sd]).all()
    post.save(tmp_path / "fit")
    assert_allclose(po.load(tmp_path / "fit").summary()["sd"], post.summary()["sd"])


@pytest.mark.parametrize(
    ("function", "is_bounded"),
    [
        (lambda x: np.clip(x, -1, 1), True),
        (lambda x: np.maximum(0, np.minimum(x, 1)), True),
        (lambda x: np.clip(x, 0, np.inf), False),
        (lambda x: np.maximum(np.maximum(x, 0), 1), False),
        (lambda x: np.minimum(np.maximum(x, 0), 2 * x), False),
        (lambda x: np.maximum(np.where((x <= 1) | (x > 5), x, 1), 0), False),
    ],
)
def test_only_a_clip_on_both_sides_bounds_a_heavy_tail(function, is_bounded):
    tails = tails_of(function(symbol("x")), lambda _: Tails.POWER)
    assert tails is (Tails.BOUNDED if is_bounded else Tails.POWER)
