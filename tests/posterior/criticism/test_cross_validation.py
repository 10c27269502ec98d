"""`cv` against the conditional distributions of a Gaussian vector."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import posteriori as po

RNG = np.random.default_rng(0)
G = RNG.permutation(np.arange(24) % 6)
Y = RNG.normal(size=6)[G] + RNG.normal(0, 0.5, 24)
PRIORS = {"Intercept": po.Normal(0, 2), "sd(1|g)": 1, "sigma": 0.5}


def predicted(y, covariance, seen, row):
    weights = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen, row])
    variance = covariance[row, row] - weights @ covariance[seen, row]
    return stats.norm.logpdf(y[row], weights @ y[seen], np.sqrt(variance))


def grouped(m, g, y):
    m.mu = po.Normal(0, 2)
    m.a = po.Normal(m.mu, 1).per(g)
    m.observe(y, po.Normal(m.a[g], 0.5))


@pytest.mark.parametrize("model", [grouped, "y ~ 1 + (1 | g)"])
def test_held_out_groups_are_new_groups(model):
    y = np.where(np.arange(24) == 3, np.nan, Y)
    options = {"priors": PRIORS} if isinstance(model, str) else {}
    post = po.fit(model, {"g": G, "y": y}, seed=1, draws=4000, **options)
    covariance, known = 4 + (G[:, None] == G) + 0.25 * np.eye(24), np.isfinite(y)
    exact = [predicted(Y, covariance, known & (G[k] != G), k) for k in np.flatnonzero(known)]
    score = post.cv(by="g")
    assert score.pointwise == approx(exact, abs=0.08)
    assert list(score.to_frame()["row"]) == list(np.flatnonzero(known))
    assert score.elpd < post.loo().elpd - 5


def test_random_folds_predict_each_row_from_the_other_folds():
    post = po.fit(grouped, {"g": G, "y": Y}, seed=1, draws=4000)
    frame = post.cv(folds=4).to_frame()
    covariance, fold = 4 + (G[:, None] == G) + 0.25 * np.eye(24), frame["fold"].to_numpy()
    exact = [predicted(Y, covariance, fold != fold[k], k) for k in range(24)]
    assert frame["elpd"].to_numpy() == approx(exact, abs=0.1)
    assert list(np.bincount(fold)) == [6] * 4


@pytest.mark.parametrize("ahead", [1, 3])
def test_the_future_is_predicted_from_the_past_alone(ahead):
    def walk(m, t, y):
        m.moves = po.Normal(0, 0.5).per(24)
        m.observe(y, po.Normal((t[:, None] >= np.arange(24)) @ m.moves, 0.5))

    t = RNG.permutation(24)
    week = np.datetime64("2020-01-06") + 7 * t
    post = po.fit(walk, {"t": t, "week": week, "y": Y / 3}, seed=1, draws=4000)
    covariance = 0.25 * (np.minimum.outer(t, t) + 1 + np.eye(24))
    exact = [predicted(Y / 3, covariance, t <= t[k] - ahead, k) for k in np.flatnonzero(t >= 19)]
    assert post.cv(ahead=ahead, time="week", folds=5).pointwise == approx(exact, abs=0.06)


@pytest.mark.parametrize("family", ["poisson", "student"])
def test_a_held_out_row_gets_its_whole_prior_however_sharp_its_likelihood(family):
    def model(m, y):
        m.u = po.Normal(2, 2).per(len(y))
        m.observe(y, po.Poisson(np.exp(m.u)) if family == "poisson" else po.StudentT(5, m.u, 0.01))

    u = np.linspace(-12, 16, 200_001)
    if family == "poisson":
        y = np.array([0, 1, 7, 150, 40_000])
        likelihood = stats.poisson.pmf(y[:, None], np.exp(u))
    else:
        y = np.array([-2.0, 0, 2, 5])
        likelihood = stats.t.pdf(y[:, None], 5, u, 0.01)
    exact = np.log(np.trapezoid(likelihood * stats.norm.pdf(u, 2, 2), u))
    assert po.fit(model, {"y": y}, seed=1).cv(folds=2).pointwise == approx(exact, abs=0.01)


def test_a_forecast_whose_noise_is_far_smaller_than_its_spread():
    def walk(m, t, y):
        m.level = po.RandomWalk(1, start=po.Normal(0, 2)).over(t)
        m.observe(y, po.Normal(m.level[t], 0.002))

    t = np.arange(24)
    score = po.fit(walk, {"t": t, "y": Y}, seed=1).cv(ahead=2, time="t", folds=4)
    covariance = 4 + np.minimum.outer(t, t) + 0.002**2 * np.eye(24)
    assert score.pointwise == approx([predicted(Y, covariance, t <= k - 2, k) for k in t[-4:]])


def test_a_density_that_rests_on_a_few_draws_is_reported():
    def model(m, y):
        m.rate = po.Gamma(2, rate=1)
        m.observe(y, po.Poisson(m.rate))

    with pytest.warns(po.UnreliableWarning, match="1 of the 6 held-out rows rests on a handful"):
        assert not po.fit(model, {"y": [1, 0, 2, 1, 1, 300]}, seed=1).cv().ok


def test_compare_takes_scores_by_group():
    data = {"g": G, "y": Y}
    scores = [
        po.fit(text, data, seed=k).cv(by="g") for k, text in enumerate(["y ~ 1", "y ~ (1|g)"])
    ]
    table = po.compare(scores).to_frame()
    differences = np.bincount(G, scores[0].pointwise - scores[1].pointwise)
    assert set(table.index) == {"y ~ 1", "y ~ (1|g)"}
    assert table["se_difference"].max() == approx(np.sqrt(6) * differences.std(ddof=1))


def test_a_lag_must_not_leak_held_out_outcomes():
    def lagged(m, y):
        m.b = po.Normal(0, 1)
        m.observe(y, po.Normal(m.b * np.concatenate([[0], y[:-1]]), 1))

    post = po.fit(lagged, {"y": Y, "t": np.arange(24)}, seed=1)
    assert len(post.cv(ahead=1, time="t", folds=3).pointwise) == 3
    for options in ({"ahead": 2, "time": "t"}, {}):
        with pytest.raises(po.ModelError, match="also serves as a predictor"):
            post.cv(**options)


def test_a_row_may_use_its_own_outcome():
    def capped(m, y):
        m.mu = po.Normal(0, 1)
        m.observe(np.minimum(y, 0.5), po.Censored(po.Normal(m.mu, 1), right=y > 0.5))

    def answers(m, y):
        m.p = po.Beta(1, 1)
        m.observe(y == "yes", po.Bernoulli(m.p))

    for model, y in ((capped, Y), (answers, np.where(Y > 0, "yes", "no"))):
        post = po.fit(model, {"y": y}, seed=1)
        assert post.cv(folds=24).elpd == approx(post.loo().elpd, abs=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "group"}, "no column 'group'"),
        ({"by": "gappy"}, "'gappy' is missing in row 2"),
        ({"by": [1, 2, 3]}, "3 values, but the data have 24 rows"),
        ({"by": np.zeros(24)}, "at least 2 groups"),
        ({"ahead": 1}, "both ahead=1 and time="),
        ({"ahead": 0, "time": "g"}, "ahead= needs a whole number"),
        ({"ahead": 5, "time": "g"}, "Lower ahead="),
        ({"ahead": 1, "time": "gappy"}, "no order in time"),
        ({"folds": 1}, "folds= needs"),
        ({"var": "z"}, "observes no 'z'"),
    ],
)
def test_bad_options(options, message):
    post = po.fit(grouped, {"g": G, "y": Y, "gappy": ["a", "b", None] * 8}, seed=1)
    with pytest.raises(ValueError, match=message):
        post.cv(**options)
