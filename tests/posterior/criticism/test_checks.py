"""Predictive checks and the sensitivity to the prior, against closed forms and ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from pytest import approx
from scipy import stats

import posteriori as po

ERROR = 4.5 * 0.5 / np.sqrt(1000)


def test_tails_match_the_beta_binomial():
    def coin(m, heads):
        m.p = po.Beta(2, 8)
        m.observe(heads, po.Binomial(20, m.p))

    post = po.fit(coin, {"heads": 9}, seed=1)
    before, after = (post.check(prior=x).to_frame()["tail"]["value"] for x in (True, False))
    assert before == approx(stats.betabinom.sf(8, 20, 2, 8), abs=ERROR)
    assert after == approx(stats.betabinom.sf(8, 20, 11, 19), abs=ERROR)


def test_overdispersion_is_found_and_then_mended():
    y = np.random.default_rng(0).negative_binomial(1, 0.25, 300)
    wrong = po.fit("y ~ 1", {"y": y}, family="poisson", seed=1).check({"range": np.ptp})
    assert "The sd of 'y'" in wrong.problems[0] and "negative binomial" in wrong.problems[0]
    observed = wrong.to_frame()["observed"]
    assert observed[["sd", "skewness", "range"]].tolist() == approx(
        [y.std(), stats.skew(y), np.ptp(y)]
    )
    assert po.fit("y ~ 1", {"y": y}, family="negative_binomial", seed=1).check().ok


def test_censoring_and_counts_raise_no_false_alarm():
    times = np.random.default_rng(0).exponential(2, 300)
    data = {"t": np.minimum(times, 1.5), "out": times > 1.5}
    assert po.fit("t ~ 1", data, family="exponential", censored="out", seed=1).check().ok
    k, n = np.unique(np.random.default_rng(0).poisson(3, 500), return_counts=True)
    found = po.fit("k ~ 1", {"k": k, "n": n}, family="poisson", weights="n", seed=1).check()
    assert found.ok and found.to_frame()["observed"]["mean"] == approx(k @ n / 500)


def test_a_prior_that_rules_the_data_out():
    def model(m, y):
        m.mu = po.Normal(0, 1)
        m.observe(y, po.Normal(m.mu, 1))

    found = po.fit(model, {"y": [48.0, 50.0, 51.0]}, seed=1).check(prior=True)
    assert "higher than in 100.0%" in repr(found) and "wider priors" in repr(found)


def two_means(m, y):
    m.mu = po.Normal(0, 1)
    m.idle = po.Normal(0, 1)
    m.fixed = 0 * m.mu
    m.observe(y, po.Normal(m.mu, 1))


def test_sensitivity_matches_arviz_and_the_closed_form():
    y = np.array([3.0, 4.0, 5.0])
    post = po.fit(two_means, {"y": y}, seed=1, draws=10_000)
    table, mu, idle = post.sensitivity().to_frame(), post["mu"].draws, post["idle"].draws
    logs = {"prior": -(mu**2 + idle**2) / 2, "likelihood": -((mu[..., None] - y) ** 2).sum(-1) / 2}
    for part, log in logs.items():
        weights = [np.exp((a - 1) * log) / np.exp((a - 1) * log).sum() for a in (1 / 1.01, 1.01)]
        theirs = array_stats.power_scale_sense(mu, *weights, 1 / 1.01, 1.01)
        assert table[part]["mu"] == approx(theirs, rel=0.02)
    # With the prior to the power a, the mean is 12 / (3 + a), and the sd at a = 1 is 1/2.
    assert table["shift"]["mu"] == approx(-12 / 16 / 0.5 * np.log(2), abs=0.03)
    assert list(table["verdict"]) == ["prior and data disagree", "the prior decides", ""]


@pytest.mark.parametrize("centred", [True, False])
def test_the_lower_level_of_a_hierarchy_is_not_varied(centred):
    def model(m, g, y):
        m.tau = po.HalfNormal(10)
        m.u = po.Normal(0, m.tau if centred else 1).per(g)
        m.observe(y, po.Normal((m.u if centred else m.u * m.tau)[g], 1))

    rng, g = np.random.default_rng(0), np.arange(200) % 20
    post = po.fit(model, {"g": g, "y": rng.normal(rng.normal(size=20)[g])}, seed=1)
    assert post.sensitivity().ok and post.sensitivity().title.endswith("prior of tau")
    assert not post.sensitivity("u").ok
    with pytest.raises(po.ModelError, match="Did you mean 'tau'"):
        post.sensitivity(["tao"])


def test_a_survey_is_checked_with_its_weights():
    rng = np.random.default_rng(0)
    people = rng.exponential(2, 3000)  # simulated; long times are sampled five times as often
    chance = np.where(people > 2, 0.5, 0.1)
    is_sampled = rng.random(3000) < chance
    y, w = people[is_sampled], 1 / chance[is_sampled]
    data = {"y": y, "w": w, "t": np.minimum(y, 4), "out": y > 4}
    options = {"sampling_weights": "w", "seed": 1}
    found = po.fit("y ~ 1", data, family="exponential", **options).check({"median": np.median})
    observed = found.to_frame()["observed"]
    assert found.ok and observed["mean"] == approx(np.average(y, weights=w))
    assert observed["sd"] == approx(np.sqrt(np.cov(y, aweights=w, ddof=0)))
    assert observed["median"] == approx(np.median(people), rel=0.15)
    assert not po.fit("y ~ 1", data, **options).check().ok
    assert po.fit("t ~ 1", data, family="exponential", censored="out", **options).check().ok
