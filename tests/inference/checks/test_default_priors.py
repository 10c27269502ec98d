"""Default priors give way where the data settle an estimate, and say so where they decide.

The right values are from flat priors: in closed form, by quadrature or by maximum likelihood.
"""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import posteriori as po
from posteriori.inference import fit as fit_module
from posteriori.reductions.gaussian.mixed import effects
from tests.monte_carlo import assert_moments
from tests.plans import repairs_of

DOSES = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000], 20)
PILOT = [50.1, 50.3, 49.9]


def flat_posterior(log_likelihood, first, second):
    """The means and sds of two parameters, by quadrature on these two axes."""
    grids = np.meshgrid(first, second, indexing="ij")
    log_p = log_likelihood(*grids)
    p = special.softmax(log_p)
    means = [np.sum(p * grid) for grid in grids]
    return [(m, np.sqrt(np.sum(p * (x - m) ** 2))) for m, x in zip(means, grids, strict=True)]


def assert_near(marginal, mean, sd, within=0.25):
    """As close as a harmless pull leaves it."""
    assert abs(marginal.mean - mean) < within * sd, (marginal.mean, mean, sd)
    assert_allclose(marginal.sd, sd, rtol=within)


def doses(x, seed=1):
    return {"x": x, "y": np.random.default_rng(seed).random(len(x)) < special.expit(x - 2)}


@pytest.mark.parametrize("side", [1, -1])
def test_heavy_censoring_on_either_side(side):
    z = 5 + 1.5 * np.random.default_rng(1).normal(size=400)
    limit = 5 + side * 1.5 * stats.norm.ppf(0.05)
    beyond = side * (z - limit) > 0
    rows = {"t": np.exp(np.where(beyond, limit, z)), "c": side * beyond}
    post = po.fit("t ~ 1", rows, family="lognormal", censored="c", seed=1)

    def log_likelihood(mu, sd):
        exact = stats.norm.logpdf(z[~beyond, None, None], mu, sd).sum(0)
        return exact + beyond.sum() * stats.norm.logsf(side * (limit - mu) / sd)

    mu, sd = flat_posterior(log_likelihood, np.linspace(-6, 16, 300), np.linspace(0.2, 8, 200))
    assert_near(post["Intercept"], *mu)
    assert_near(post["sigma"], *sd)
    assert not post.remarks


def test_exponential_lifetimes_with_three_failures():
    times = np.r_[0.2, 0.5, 0.9, np.ones(2000)]
    post = po.fit(
        "t ~ 1", {"t": times, "c": times == 1}, family="exponential", censored="c", seed=1
    )
    # Under a flat prior on its log, the rate is Gamma(3, total time).
    mean, sd = np.log(times.sum()) - special.digamma(3), special.polygamma(1, 3) ** 0.5
    assert_near(post["Intercept"], mean, sd)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_two_events_in_a_million(link, method):
    rows = {"k": [2], "n": [10**6]}
    post = po.fit("cbind(k, n - k) ~ 1", rows, family="binomial", link=link, method=method, seed=1)
    mean, sd = special.digamma(2) - np.log(1e6), special.polygamma(1, 2) ** 0.5
    assert_moments(post["Intercept"].draws, mean, sd)
    assert post.priors["Intercept"].sd >= 25
    assert "widen defaults" in repairs_of(post)
    assert "as wide as usual" in post.explain()
    assert not post.remarks


@pytest.mark.parametrize("x", [DOSES, np.repeat([0, 1, 2, 3, 4, 3000], 30)], ids=["doses", "far"])
def test_a_skewed_predictor(x):
    rows = doses(x)
    post = po.fit("y ~ x", rows, family="bernoulli", seed=1)

    def log_likelihood(a, b):
        sign = np.where(rows["y"], 1, -1)[:, None, None]
        return special.log_expit(sign * (a + b * x[:, None, None])).sum(0)

    a, b = flat_posterior(log_likelihood, np.linspace(-6, 1, 70), np.linspace(0.1, 3.5, 70))
    assert_near(post["Intercept"], *a)
    assert_near(post["x"], *b)
    assert not post.remarks


def test_a_skewed_predictor_of_an_ordinal_outcome():
    y = np.digitize(DOSES + np.random.default_rng(2).logistic(size=200), [1, 3])
    post = po.fit("y ~ x", {"x": DOSES, "y": y}, family="ordinal", seed=1)

    def loss(b):
        cuts = np.array([-np.inf, b[1], b[1] + np.exp(b[2]), np.inf])
        above = special.expit(b[0] * DOSES - cuts[[y, y + 1]])
        return -np.log(above[0] - above[1] + 1e-300).sum()

    best = optimize.minimize(loss, [1, 1, 0.5], method="Nelder-Mead").x
    assert abs(post["x"].median - best[0]) < 0.6 * post["x"].sd
    assert post["x"].sd < 0.3


def test_a_further_formula_on_a_skewed_predictor():
    rng, x = np.random.default_rng(3), np.r_[np.linspace(0, 3, 150), 500]
    rows = {"x": x, "y": rng.lognormal(size=151) * (rng.random(151) > special.expit(x - 2))}
    post = po.fit("y ~ 1; p_zero ~ x", rows, family="hurdle_lognormal", seed=1)
    sign = np.where(rows["y"] == 0, 1, -1)[:, None, None]
    _, slope = flat_posterior(
        lambda a, b: special.log_expit(sign * (a + b * x[:, None, None])).sum(0),
        np.linspace(-6, 1, 70),
        np.linspace(0.05, 3, 70),
    )
    assert_near(post["p_zero_x"], *slope)


def test_a_very_large_shape():
    y = np.random.default_rng(5).weibull(400, 15)
    post = po.fit("y ~ 1", {"y": y}, family="weibull", seed=1)
    _, (mean, sd) = flat_posterior(
        lambda a, b: stats.weibull_min.logpdf(y[:, None, None], np.exp(b), 0, np.exp(a)).sum(0),
        np.linspace(-0.006, 0.006, 120),
        np.linspace(4.5, 7.5, 80),
    )
    assert_moments(np.log(post["shape"].draws), mean, sd)


def test_groups_that_differ_by_many_factors_of_e():
    logs = np.array([-1.0, 2, 5, 8, 11, 14, 17, 20])
    g = np.repeat(np.arange(8), 20)
    rows = {"g": g, "y": np.random.default_rng(6).poisson(np.exp(logs[g]))}
    post = po.fit("y ~ (1 | g)", rows, family="poisson", seed=1)
    # The groups' levels are all but known, so with flat priors S / sd² is χ² with 8 - 2 degrees.
    median = np.sqrt(8 * logs.var() / stats.chi2.median(6))
    assert_allclose(post["sd(1|g)"].median, median, rtol=0.1)


def test_a_known_noise_is_not_overruled_by_rows_that_agree():
    post = po.fit("y ~ 1", {"y": PILOT}, priors={"sigma": 10}, seed=1)
    assert_near(post["Intercept"], np.mean(PILOT), 10 / np.sqrt(3), within=0.05)


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize("centre", [50, 500])
def test_later_rows_overrule_priors_from_a_pilot(centre, method, tmp_path):
    later = np.random.default_rng(1).normal(centre, 10, 200)
    po.fit("y ~ 1", {"y": PILOT}, method=method, seed=1).save(tmp_path / "pilot")
    post = po.load(tmp_path / "pilot").update({"y": later})
    y = np.r_[PILOT, later]
    assert_near(post["Intercept"], y.mean(), y.std() / np.sqrt(len(y) - 4))
    assert_near(post["sigma"], y.std() * np.sqrt(len(y) / (len(y) - 3.5)), y.std() / 20)
    assert not post.remarks


def test_rows_one_at_a_time_leave_no_default_in_charge():
    rng = np.random.default_rng(7)
    post, y = po.fit("y ~ 1", {"y": PILOT}, method="nuts", seed=1), np.array(PILOT)
    for sd in np.geomspace(0.3, 5, 25):
        y = np.append(y, 50 + sd * rng.choice([-1, 1]))
        post = post.update({"y": y[-1:]})
    assert_allclose(post["sigma"].median, np.sqrt(len(y) * y.var() / stats.chi2.median(26)), 0.06)


def test_an_update_keeps_defaults_that_the_new_rows_agree_with():
    rng = np.random.default_rng(8)
    first = po.fit("y ~ x", {"x": rng.normal(size=30), "y": rng.normal(size=30)}, seed=1)
    post = first.update({"x": rng.normal(size=200), "y": rng.normal(size=200)})
    assert repr(post.priors) == repr(first.priors)


def test_a_closed_form_keeps_its_rows_to_widen_and_fails_once_they_are_gone():
    count = fit_module.MOST_ROWS_KEPT + 1
    rng = np.random.default_rng(9)

    def rows(x):
        return {"x": x, "y": 1000 * x + rng.normal(size=len(x))}

    first = po.fit("y ~ x", rows(np.zeros(count)), priors={"sigma": 1}, seed=1)
    assert "'x'" in first.remarks[0]
    later = rows(np.ones(4))
    assert_near(first.update(later)["x"], later["y"].mean(), 0.5)
    with pytest.raises(po.UnreliableError, match="default prior of 'x' overrules"):
        first.update(rows(np.zeros(5))).update(later)


def test_the_widening_survives_saving_and_serves_prediction(tmp_path):
    post = po.fit("y ~ x", doses(DOSES), family="bernoulli", seed=1)
    post.save(tmp_path / "fit")
    loaded = po.load(tmp_path / "fit")
    for other in (loaded, pickle.loads(pickle.dumps(post)), loaded.update(doses(DOSES[::9], 2))):
        assert repr(other.priors) == repr(post.priors)
        assert other.predict({"x": [10]}, noise=False).mean > 0.99
    assert post.cv(folds=2).ok


def test_batches_widen_as_rows_in_memory_do(tmp_path):
    rng = np.random.default_rng(10)
    rare = pd.DataFrame({"k": rng.poisson(0.5, 40), "n": 10**9})
    g = np.repeat(np.arange(20), 20)
    within = rng.normal(size=400)
    # The slope within groups is steep, and the groups' effects cancel it between them.
    steep = pd.DataFrame({"g": g, "x": 3 * g + within, "y": within + 0.1 * rng.normal(size=400)})
    for formula, frame, options, name in (
        ("cbind(k, n - k) ~ 1", rare, {"family": "binomial"}, "Intercept"),
        ("y ~ x + (1 | g)", steep, {}, "sd(1|g)"),
    ):
        frame.to_csv(tmp_path / "rows.csv", index=False)
        whole = po.fit(formula, frame, seed=1, **options)
        batched = po.fit(formula, tmp_path / "rows.csv", batch_rows=30, seed=1, **options)
        assert "widen defaults" in repairs_of(batched)
        assert "as wide as usual" in batched.explain()
        assert_near(batched[name], whole[name].mean, whole[name].sd)


def separated():
    rng = np.random.default_rng(11)
    x, g = rng.normal(size=120), np.repeat(["a", "b", "c"], 40)
    coins = rng.random(120) < 0.5
    return [
        ("y ~ x", {"x": x, "y": x > 0.3}, "bernoulli", "x"),
        ("y ~ g", {"g": g, "y": coins & (g != "c")}, "bernoulli", "g[T.c]"),
        ("y ~ g", {"g": g, "y": coins & (g != "a")}, "bernoulli", "g[T.b]"),
        ("y ~ x", {"x": g == "a", "y": rng.poisson(30, 120) * (g != "a")}, "poisson", "x"),
        ("cbind(k, n - k) ~ 1", {"k": [0], "n": [10**6]}, "binomial", "Intercept"),
        ("y ~ x + z", {"x": x, "z": 2 * x, "y": x + coins}, "gaussian", "z"),
    ]


@pytest.mark.parametrize(("formula", "rows", "family", "name"), separated())
def test_a_default_that_rightly_decides_is_kept_and_named(formula, rows, family, name, tmp_path):
    post = po.fit(formula, rows, family=family, seed=1)
    assert repr(post.priors) == repr(po.prior(formula, rows, family=family).priors)
    (remark,) = post.remarks
    assert repr(name) in remark
    assert remark in str(post)
    for keep_rows in (True, False):
        post.save(tmp_path / "fit", rows=keep_rows)
        assert remark in str(po.load(tmp_path / "fit"))


def test_redundant_terms_leave_their_settled_sum_to_the_data():
    rows = doses(DOSES)
    post = po.fit("y ~ x + twice", rows | {"twice": 2 * DOSES}, family="bernoulli", seed=1)

    def log_likelihood(intercept, slope):
        eta = intercept[..., None] + slope[..., None] * DOSES
        return special.log_expit(np.where(rows["y"], eta, -eta)).sum(-1)

    _, slope = flat_posterior(log_likelihood, np.linspace(-5, 1, 60), np.linspace(0, 3, 60))
    assert_near(post["x"] + 2 * post["twice"], *slope)
    assert "'x' and 'twice'" in post.remarks[0]


def test_the_report_has_the_remark():
    formula, rows, family, _ = separated()[0]
    assert "The data do not settle" in po.fit(formula, rows, family=family, seed=1).report()


def test_an_ordinary_hierarchy_restores_no_effect_for_the_check(monkeypatch):
    monkeypatch.setattr(effects, "MixedDraws", lambda *_: pytest.fail("they were restored"))
    rng = np.random.default_rng(12)
    g, x = np.arange(300) % 30, rng.normal(size=300)
    rows = {"g": g, "x": x, "y": x + rng.normal(size=30)[g] + rng.normal(size=300)}
    post = po.fit("y ~ x + (1 | g)", rows, seed=1)
    assert post.solution.verdicts["default priors"].skipped is None
    assert not repairs_of(post)
    assert post.update({name: column[:40] for name, column in rows.items()}).ok


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize("unit", [1e-12, 1e12, 1e18])
def test_a_slope_in_extreme_units_is_the_same_slope(unit, method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    k = rng.poisson(np.exp(0.3 * x))
    post = po.fit("k ~ x", {"x": x * unit, "k": k}, family="poisson", method=method, seed=2)
    _, (mean, sd) = flat_posterior(
        lambda a, b: stats.poisson.logpmf(k[:, None, None], np.exp(a + b * x[:, None, None])).sum(
            0
        ),
        np.linspace(-0.7, 0.7, 50),
        np.linspace(-0.4, 1, 50),
    )
    assert_moments(post["x"].draws * unit, mean, sd)


def test_quasi_separation_on_skewed_doses_keeps_the_first_default_that_fits_the_rows():
    dose = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000], 12)
    grade = np.repeat([0, 1, 2], [45, 12, 63])  # only the doses 1 and 3 have two grades
    post = po.fit("grade ~ dose", {"grade": grade, "dose": dose}, family="ordinal", seed=1)
    assert repairs_of(post).count("widen defaults") == 1
    assert "do not settle 'dose'" in post.remarks[0]
    lowest, highest = post.predict({"dose": [0, 10]}, noise=False).mean
    assert lowest < 0.1 and highest > 1.95
