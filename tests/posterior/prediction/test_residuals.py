"""Forecasts, scores and updates under correlated residuals, against dense algebra at each draw."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import posteriori as po
from posteriori.diagnostics import mcse_mean
from posteriori.inference.solution import by_symbol
from posteriori.posterior.criticism.pointwise import Points

SETTINGS = {"seed": 1, "draws": 500}


def panel(groups=12, visits=5, ar=0.8):
    rng, place = np.random.default_rng(3), np.arange(groups * visits)
    cov = ar ** np.abs(np.subtract.outer(np.arange(visits), np.arange(visits)))
    rows = pd.DataFrame(
        {"g": place // visits, "t": place % visits, "x": rng.normal(size=len(place))}
    )
    rows["y"] = 1 + rows["x"] + rng.multivariate_normal(np.zeros(visits), cov, groups).ravel()
    rows.loc[[2, 9], "y"] = np.nan
    return rows


ROWS = panel()
SEEN = ROWS.dropna()
# A missed visit, two later ones, two of a new group, and a fitted one
NEW = pd.DataFrame({"g": [0, 0, 0, 99, 99, 1], "t": [2, 5, 7, 0, 1, 0], "x": 0.5})


@pytest.fixture(scope="module")
def post():
    return po.fit("y ~ x + ar(t, g)", ROWS, **SETTINGS)


def flat(marginal):
    return marginal.draws.reshape(-1, *marginal.shape)


def joint(post, rows):
    """The mean and covariance of the rows in each draw."""
    a, b, sigma, ar = (flat(post[name]) for name in ("Intercept", "x", "sigma", "ar[1]"))
    g, t, x = (rows[name].to_numpy() for name in "gtx")
    cov = (g[:, None] == g) * ar[:, None, None] ** np.abs(t[:, None] - t)
    cov = cov * sigma[:, None, None] ** 2
    if "e" in rows:
        cov = cov + np.diag(rows["e"] ** 2)
    return a[:, None] + b[:, None] * x, cov


def conditional(post, new, seen):
    mean, cov = joint(post, pd.concat([new, seen]))
    count = len(new)
    weights = np.linalg.solve(cov[:, count:, count:], cov[:, count:, :count]).mT
    shift = np.vecdot(weights, (seen["y"].to_numpy() - mean[:, count:])[:, None])
    return mean[:, :count] + shift, cov[:, :count, :count] - weights @ cov[:, count:, :count]


def assert_drawn_from(draws, mean, cov):
    white = np.linalg.solve(np.linalg.cholesky(cov), (draws - mean)[..., None])[..., 0]
    error = white.T @ white / len(white) - np.eye(white.shape[1])
    assert np.abs(error).max() < 4.5 * np.sqrt(2 / len(white))


def test_unseen_visits_follow_their_group_and_fitted_ones_are_a_fresh_copy(post):
    mean, cov = conditional(post, NEW.assign(g=[0, 0, 0, 99, 99, 98]), SEEN)
    assert_allclose(flat(post.predict(NEW, noise=False)), mean)
    assert_drawn_from(flat(post.predict(NEW)), mean, cov)


@pytest.mark.parametrize("groups", ["new", {"g": "new"}])
def test_new_groups_are_correlated_and_follow_nothing(post, groups):
    assert_drawn_from(flat(post.predict(NEW, groups=groups)), *joint(post, NEW))


def test_the_fitted_rows_are_copied_with_their_correlations(post):
    assert_drawn_from(flat(post.predict())[:, :9], *joint(post, SEEN[:9]))


def test_rows_without_a_group_and_means_are_marginal(post):
    mean, cov = joint(post, NEW)
    assert_drawn_from(flat(post.predict(NEW[["x"]])), mean, cov * np.eye(6))
    assert_allclose(flat(post.means("x", [0.5], data=NEW))[:, 0], mean[:, 0])


def test_a_forecast_of_a_lognormal_has_its_mean():
    post = po.fit(
        "y ~ x + ar(t, g)", ROWS.assign(y=np.exp(ROWS["y"])), family="lognormal", **SETTINGS
    )
    mean, cov = conditional(post, NEW[:3], SEEN)
    expected = np.exp(mean + np.diagonal(cov, axis1=1, axis2=2) / 2)
    assert_allclose(flat(post.predict(NEW[:3], noise=False)), expected)
    assert_drawn_from(np.log(flat(post.predict(NEW[:3]))), mean, cov)


def test_known_errors_weaken_a_forecast_and_add_to_it():
    rows, new = ROWS.assign(e=0.2 + ROWS["t"] / 8), NEW[:4].assign(e=[0.1, 0.9, 0.4, 0.3])
    post = po.fit("y | se(e) ~ x + ar(t, g)", rows, **SETTINGS)
    mean, cov = conditional(post, new, rows.dropna())
    assert_allclose(flat(post.predict(new, noise=False)), mean)
    assert_drawn_from(flat(post.predict(new)), mean, cov)


def test_a_forecast_adds_the_effect_of_its_group():
    post = po.fit("y ~ x + (1 | g) + ar(t, g)", ROWS, **SETTINGS)
    fitted = flat(post.predict(ROWS[4:5], noise=False))[:, 0]
    later = flat(post.predict(ROWS[4:5].assign(t=6), noise=False))[:, 0]
    assert_allclose(later, fitted + flat(post["ar[1]"]) ** 2 * (ROWS["y"][4] - fitted))


def test_rows_without_times_follow_the_fitted_ones_unless_they_are_those():
    post = po.fit("y ~ x + ar(gr=g)", ROWS, **SETTINGS)
    later = pd.DataFrame({"g": [1, 0, 1], "t": [5, 5, 6], "x": 0.5})
    assert_allclose(flat(post.predict(later, noise=False)), conditional(post, later, SEEN)[0])
    again = flat(post.predict(ROWS, noise=False))
    assert_allclose(again[:, :2], joint(post, ROWS[:2])[0])
    assert_allclose(again[:, 2:3], conditional(post, ROWS[2:3], SEEN)[0])


def test_times_that_the_fit_cannot_place_are_refused(post):
    with pytest.raises(po.DataError, match="whole steps apart"):
        post.predict(NEW.assign(t=NEW["t"] + 0.5))
    with pytest.raises(po.DataError, match="'t' is missing in row 1"):
        post.predict({"g": 0, "t": [5, np.nan], "x": 0})


def densities_given(post, new, seen):
    mean, cov = conditional(post, new, seen)
    return stats.norm(mean, np.sqrt(np.diagonal(cov, axis1=1, axis2=2))).logpdf(new["y"])


def test_loo_takes_each_row_given_all_others(post):
    exact = np.hstack(
        [densities_given(post, SEEN[k : k + 1], SEEN[:8].drop(SEEN.index[k])) for k in range(8)]
    )
    points = Points(post.model, post.model.observations[0])
    assert_allclose(
        points.log_likelihood(np.arange(8), by_symbol(post.model, post.solution.draws())), exact
    )
    assert_allclose(post.loo().pointwise[:8], np.log(len(exact)) - logsumexp(-exact, 0), atol=0.03)


def test_held_out_rows_do_not_see_each_other(post):
    score, last = post.cv(ahead=2, time="t", folds=1), SEEN[SEEN["t"] == 4]
    priors = dict(post.model.priors)
    earlier = po.fit("y ~ x + ar(t, g)", SEEN[SEEN["t"] < 3], priors=priors, **SETTINGS)
    exact = densities_given(earlier, last, SEEN[SEEN["t"] < 3])
    assert_allclose(score.pointwise, logsumexp(exact, 0) - np.log(len(exact)), atol=0.06)


@pytest.mark.parametrize("formula", ["y ~ x + ar(t, g)", "y ~ x + (1 | g) + ar(gr=g, p=2)"])
def test_later_visits_join_the_earlier_ones_in_an_update(formula):
    first = po.fit(formula, ROWS[ROWS["t"] < 4], **SETTINGS)
    updated, whole = first.update(ROWS[ROWS["t"] == 4]), po.fit(formula, ROWS, **SETTINGS)
    for name in ("x", "ar[1]"):
        error = np.hypot(mcse_mean(updated[name].draws), mcse_mean(whole[name].draws))
        assert abs(updated[name].mean - whole[name].mean) < 4 * error
    assert updated.model.observations[0].distribution.whitening.widths.tolist() == (
        whole.model.observations[0].distribution.whitening.widths.tolist()
    )


def test_an_update_at_finer_or_new_times_settles_them_again():
    first = po.fit("y ~ x + ar(t, g)", ROWS[ROWS["t"] % 2 == 0], **SETTINGS)
    assert "A step of ar(t, g) is 2 in t" in str(first)
    assert "A step of ar(t, g) is 1 in t" in first.update(ROWS[ROWS["t"] % 2 == 1]).explain()
    first = po.fit("y ~ x + unstr(t, g)", ROWS[ROWS["t"] < 2], **SETTINGS)
    with pytest.raises(po.DataError, match="no correlations for that time"):
        first.predict(NEW)
    assert "cortime(1,2)" in first.update(ROWS[ROWS["t"] == 2])


def test_a_file_forecasts_only_if_it_holds_the_rows(post, tmp_path):
    post.save(tmp_path / "rows.fit")
    assert_allclose(po.load(tmp_path / "rows.fit").predict(NEW).draws, post.predict(NEW).draws)
    post.save(tmp_path / "bare.fit", rows=False)
    bare = po.load(tmp_path / "bare.fit")
    with pytest.raises(po.ModelError, match="needs the fitted rows"):
        bare.predict(NEW)
    assert_drawn_from(flat(bare.predict(NEW, groups="new")), *joint(post, NEW))


def test_a_stated_prior_does_not_hinder_predictions():
    post = po.fit("y ~ x + ar(t, g)", ROWS, priors={"ar": 0.5}, **SETTINGS)
    assert_allclose(flat(post.predict(NEW[:3], noise=False)), conditional(post, NEW[:3], SEEN)[0])


@pytest.fixture(scope="module")
def counts():
    rows = SEEN.assign(y=np.random.default_rng(0).poisson(np.exp(1 + SEEN["y"] / 2)))
    return po.fit("y ~ x + ar(t, g)", rows, family="poisson", **SETTINGS)


def test_a_forecast_of_counts_follows_the_latent_residuals(counts):
    a, b, sd, ar = (flat(counts[name]) for name in ("Intercept", "x", "sderr", "ar[1]"))
    last = counts.solution.draws()["_residuals"][:, 3]  # of the group 0, at the time 4
    later = np.exp(a + b / 2 + ar * last + sd**2 * (1 - ar**2) / 2)
    anyone = np.exp(a + b / 2 + sd**2 / 2)
    expected = flat(counts.predict(NEW, noise=False))
    assert_allclose(expected[:, [1, 3, 5]], np.column_stack([later, anyone, anyone]), rtol=1e-6)
    assert_allclose(flat(counts.means("x", [0.5], data=NEW))[:, 0], anyone, rtol=1e-6)
    assert_allclose(flat(counts.predict({"x": 0.5}, noise=False))[:, 0], anyone, rtol=1e-6)

    noise = flat(counts.predict(NEW)) - expected
    assert np.all(np.abs(noise.mean(0)) < 4 * noise.std(0) / np.sqrt(len(noise)))
    excess = noise[:, 3] * noise[:, 4] - anyone**2 * np.expm1(ar * sd**2)
    assert abs(excess.mean()) < 4 * excess.std() / np.sqrt(len(excess))
    assert np.corrcoef(noise[:, 3:5].T)[0, 1] > 0.2


def test_loo_integrates_out_a_latent_residual_given_the_others(counts):
    a, b, sd, ar = (flat(counts[name])[:, None] for name in ("Intercept", "x", "sderr", "ar[1]"))
    second = counts.solution.draws()["_residuals"][:, 1:2]
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    rates = np.exp(a + b * SEEN["x"][0] + ar * second + sd * np.sqrt(1 - ar**2) * nodes)
    first = counts.model.observations[0].values[0]
    chances = stats.poisson(rates).pmf(first) @ weights / weights.sum()
    score = counts.loo()
    assert_allclose(score.pointwise[0], -np.log(np.mean(1 / chances)), atol=0.03)


def test_each_of_several_outcomes_follows_its_own_residuals():
    rows = ROWS.assign(w=-ROWS["y"].fillna(0) + np.cos(np.arange(len(ROWS))) / 3)
    post = po.fit("mvbind(y, w) ~ x + ar(t, g)", rows, **SETTINGS)
    assert len(post.solution.plan.reduced_model.unknowns) == 4
    for name in "yw":
        fitted, later = flat(
            post.predict(rows.loc[[4, 4]].assign(t=[4, 5]), var=name, noise=False)
        ).T
        assert_allclose(later, fitted + flat(post[f"{name}_ar[1]"]) * (rows[name][4] - fitted))
    with pytest.raises(po.ModelError):
        po.fit("mvbind(y, w) ~ x + ar(t, g)", rows, rescor=True)


def test_a_correlation_may_be_the_only_unknown():
    priors = {"Intercept": 0, "sigma": 1}
    post = po.fit("y ~ ar(t, g)", ROWS, priors=priors, **SETTINGS)
    forecast = post.predict({"g": [0], "t": [6]}, noise=False)
    assert_allclose(forecast.draws.ravel(), post["ar[1]"].draws.ravel() ** 2 * ROWS["y"][4])
