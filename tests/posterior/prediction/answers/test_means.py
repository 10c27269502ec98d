"""Means, pairs and effects against arithmetic on the draws. All data are simulated."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit

import posteriori as po
from posteriori.graph import evaluate_draws, symbol
from posteriori.posterior.prediction.answers.logistic_normal import grid_for, logistic_normal_mean
from posteriori.posterior.prediction.answers.scenarios import Scenarios
from posteriori.posterior.prediction.answers.sums import linear_sums

RNG = np.random.default_rng(0)
N = 160
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "arm": RNG.choice(["a", "b", "c"], N, p=[0.5, 0.3, 0.2]),
        "sex": RNG.choice(["f", "m"], N, p=[0.7, 0.3]),
        "g": np.arange(N) % 10,
        "w": RNG.integers(0, 4, N),
        "n": RNG.integers(1, 30, N),
    }
)
ETA = DATA.x + (DATA.arm == "b") + RNG.normal(size=10)[DATA.g]
DATA["y"], DATA["hit"] = RNG.normal(ETA), np.where(RNG.random(N) < expit(ETA), "Normal", "Low")
DATA["k"], DATA["count"] = RNG.binomial(DATA.n, expit(ETA)), RNG.poisson(np.exp(ETA / 2))
DATA["rating"] = np.digitize(RNG.logistic(ETA), [-0.5, 1]) + 1


def draws_of(post):
    return {name: post[name].draws[..., None] for name in post if not post[name].shape}


def predictor(post, arm, rows=DATA):
    d = draws_of(post)
    return d.get("Intercept", 0) + d["x"] * rows.x.to_numpy() + d.get(f"arm[T.{arm}]", 0)


def mean_rating(post, eta):
    cutpoints = post["cutpoints"].draws[..., None, :]
    return 1 + expit(eta[..., None] - cutpoints).sum(-1)


CASES = {
    "linear": ("y", {}, lambda post, eta: eta, None),
    "weighted": ("y", {"weights": "w"}, lambda post, eta: eta, DATA.w),
    "survey": ("y", {"sampling_weights": "n"}, lambda post, eta: eta, DATA.n),
    "logistic": ("hit", {"family": "bernoulli"}, lambda post, eta: expit(eta), None),
    "count": ("count", {"family": "poisson", "weights": "w"}, lambda _, eta: np.exp(eta), DATA.w),
    "binomial": ("k | trials(n)", {"family": "binomial"}, lambda post, eta: expit(eta), DATA.n),
    "ordinal": ("rating", {"family": "ordinal"}, mean_rating, None),
}


@pytest.mark.parametrize("case", CASES)
def test_means_pairs_and_effects_are_the_arithmetic_of_the_draws(case, tmp_path):
    outcome, options, inverse_link, weights = CASES[case]
    post = po.fit(f"{outcome} ~ x + arm", DATA, seed=1, **options)
    weights = np.ones(N) if weights is None else weights.to_numpy()
    rows = np.stack([inverse_link(post, predictor(post, arm)) for arm in "abc"], -1)
    truth = np.average(rows, 2, weights)
    means = post.means("arm")
    assert means.labels == ["a", "b", "c"]
    assert_allclose(means.draws, truth, atol=1e-10)
    assert means.pairs().labels == ["b - a", "c - a", "c - b"]
    assert_allclose(means.pairs().draws, truth[..., [1, 2, 2]] - truth[..., [0, 0, 1]], atol=1e-10)
    assert_allclose(post.effect("arm").draws, truth[..., 1:] - truth[..., :1], atol=1e-10)
    assert_allclose(post.effect("arm", ratio=True).draws, truth[..., 1:] / truth[..., :1], 1e-6)
    of_men = np.average(rows, 2, weights * (DATA.sex == "m").to_numpy())
    assert_allclose(post.means("arm", by="sex")["m"].draws, of_men, atol=1e-10)
    assert_allclose(post.means("arm", weights=1).draws, rows.mean(2), atol=1e-10)
    post.save(tmp_path / "fit")
    for twin in (post, po.load(tmp_path / "fit")):
        assert_allclose(twin.means("arm", data=DATA).draws, truth, atol=1e-10)


@pytest.fixture(scope="module")
def mixed():
    return po.fit("hit ~ x + arm + (1 | g)", DATA, family="bernoulli", seed=1)


def over_groups(function, centre, sd):
    return integrate.quad_vec(lambda z: function(centre + sd * z) * stats.norm.pdf(z), -9, 9)[0]


def test_a_mixed_logistic_mean_is_that_of_the_population_of_groups(mixed):
    sd, centre = mixed["sd(1|g)"].draws[0, :50, None], predictor(mixed, "b")
    found = mixed.means("arm")
    assert_allclose(found["b"].draws[0, :50], over_groups(expit, centre[0, :50], sd).mean(1), 1e-6)
    own = expit(centre + mixed["1|g"].draws[..., DATA.g])
    assert_allclose(mixed.means("arm", groups="known")["b"].draws, own.mean(-1))
    assert_allclose(mixed.means("arm", groups="typical")["b"].draws, expit(centre).mean(-1))
    assert_allclose(mixed.means("arm", by="g")[3, "b"].draws, own[..., DATA.g == 3].mean(-1))
    assert found.about.groups == {"g": "average"} and found["b"].scale.event == "hit = 'Normal'"
    assert "probability of hit = 'Normal'" in repr(found) and "population of g" in repr(found)
    assert "ratio of the probability" in repr(pickle.loads(pickle.dumps(found.pairs(ratio=True))))


def test_a_mixed_logistic_slope_is_that_of_the_population_of_groups(mixed):
    rows = DATA[DATA.arm == "b"]
    sd, centre = mixed["sd(1|g)"].draws[0, :50, None], predictor(mixed, "b", rows)[0, :50]
    steepness = over_groups(stats.logistic.pdf, centre, sd).mean(1)
    found = mixed.effect("x", data=rows.drop(columns="g"))
    assert_allclose(found.draws[0, :50], mixed["x"].draws[0, :50] * steepness, 1e-5)


@pytest.mark.parametrize("sd", [0, 0.3, 1, 2, 4.9])
@pytest.mark.parametrize("count", [13, 32])
def test_the_logistic_normal_mean_is_as_exact_as_it_claims(sd, count):
    centres, z = np.linspace(-15, 15, count), np.linspace(-14, 14, 2801)
    truth = np.average(expit(centres[:, None] + sd * z), 1, stats.norm.pdf(z))
    assert_allclose(logistic_normal_mean(centres, np.array(sd), grid_for(sd)), truth, rtol=2e-6)
    extremes = logistic_normal_mean(np.array([-1e4, 1e4]), np.array(sd), grid_for(sd))
    assert_allclose(extremes, [0, 1], atol=1e-15)


def test_varying_slopes_and_trials_average_as_predictions_do():
    post = po.fit("k | trials(n) ~ x + (x | g)", DATA, family="binomial", seed=1)
    slow = post.predict({"x": [0, 2], "n": 1}, groups="average")
    assert_allclose(post.means("x", [0, 2]).draws, slow.draws, atol=1e-4)


def test_poststratification_keeps_the_cells_own_groups(mixed):
    census = pd.DataFrame({"x": 0.0, "arm": ["a", "b", "b"], "g": [1, 2, 7], "n": [10, 30, 60]})
    cells = mixed.predict(census, noise=False).draws
    assert_allclose(mixed.means(data=census, weights="n").draws, cells @ [0.1, 0.3, 0.6])
    found = mixed.means(by="arm", data=census, weights=census.n)
    assert_allclose(found["b"].draws, cells @ [0, 1 / 3, 2 / 3])
    assert found.about.groups == {"g": "known"}


def test_a_subgroup_inside_one_group_keeps_that_group(mixed):
    rows = DATA.assign(room=DATA.index % 20)
    found = mixed.means("arm", by="room", data=rows)
    assert_allclose(found.draws, mixed.means("arm", by="room", data=rows, groups="known").draws)


def test_slopes_of_groups_are_averaged_over_their_population():
    post = po.fit("y ~ x + (x | g)", DATA, seed=1)
    assert_allclose(post.effect("x").draws, post["x"].draws, atol=1e-7)
    own = post["x"].draws + post["x|g"].draws.mean(-1)
    assert_allclose(post.effect("x", groups="known").draws, own, atol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "hurdle_poisson"])
def test_counts_are_averaged_over_their_population(family):
    post = po.fit("count ~ x + arm + (1 | g)", DATA, family=family, seed=1)
    rows = DATA[:3]
    centre, sd = predictor(post, "b", rows)[0, :50], post["sd(1|g)"].draws[0, :50, None]
    truth = np.exp(centre + sd**2 / 2)
    if family == "hurdle_poisson":
        positive = over_groups(lambda eta: np.exp(eta) / -np.expm1(-np.exp(eta)), centre, sd)
        truth = positive * (1 - post["p_zero"].draws[0, :50, None])
    assert_allclose(post.means("arm", data=rows)["b"].draws[0, :50], truth.mean(1), 1e-6)


def test_a_function_averages_over_groups_that_it_pools():
    def model(m, g, sex, x, y):
        m.a, m.b = po.Normal(0, 5).per(sex), po.Normal(0, 5)
        m.sd = po.HalfNormal(1)
        m.z = po.Normal(0, 1).per(g)
        m.observe(y, po.Normal(m.a[sex] + (m.b + m.sd * m.z[g]) * x, 1))

    post = po.fit(model, DATA, seed=1)
    found = post.means("x", [2])
    share = (DATA.sex == "m").mean()
    assert_allclose(found.draws[..., 0], post["a"].draws @ [1 - share, share] + 2 * post["b"].draws)
    assert found.about.groups == {"g": "average"}


def test_a_function_counts_its_weights_and_trials(tmp_path):
    def model(m, x, k, n, w):
        m.a, m.b = po.Normal(0, 2), po.Normal(0, 2)
        m.observe(k, po.Binomial(n, po.expit(m.a + m.b * x)), weights=w)

    post = po.fit(model, DATA, seed=1)
    p = expit(post["a"].draws[..., None] + post["b"].draws[..., None] * DATA.x.to_numpy())
    for data in (None, DATA):
        assert_allclose(post.means(data=data).draws, np.average(p, -1, DATA.w * DATA.n))
    quartiles = np.quantile(DATA.x, [0.25, 0.5, 0.75], method="inverted_cdf")
    assert_allclose(post.means("x").labels, quartiles, rtol=0.01)
    post.save(tmp_path / "fit")
    with pytest.raises(po.ModelError, match="needs the model function"):
        po.load(tmp_path / "fit").effect("x", data=DATA)


def test_balanced_means_are_those_of_emmeans():
    """emmeans crosses the factors' levels, and holds other numbers at their means."""
    post = po.fit("y ~ arm * sex + x + I(x^2)", DATA, seed=1)
    d, x = {name: post[name].draws for name in post}, DATA.x.mean()
    common = d["Intercept"] + d["sex[T.m]"] / 2 + d["x"] * x + d["I(x^2)"] * x**2
    found = post.means("arm", balanced=True)
    assert_allclose(found["a"].draws, common, atol=1e-12)
    assert_allclose(found["c"].draws, common + d["arm[T.c]"] + d["arm[T.c]:sex[T.m]"] / 2)
    interaction = post.means("arm", by="sex", balanced=True).pairs().pairs(axis="sex")
    assert_allclose(interaction["m - f", "b - a"].draws, d["arm[T.b]:sex[T.m]"], atol=1e-12)


def test_a_closed_form_stays_exact():
    post = po.fit("y ~ x + arm", DATA, priors={"sigma": 1}, seed=1)
    found, coefficient = post.means("arm").pairs()["b - a"], post["arm[T.b]"]
    assert found.exact is not None
    assert_allclose([found.mean, found.sd], [coefficient.mean, coefficient.sd])
    assert post.effect("x").mean == pytest.approx(post["x"].mean, rel=1e-7)


def test_a_fit_without_rows_does_not_take_made_up_values_for_levels(tmp_path):
    post = po.fit("y ~ x + arm", DATA, seed=1)
    post.save(tmp_path / "fit", rows=False)
    loaded = po.load(tmp_path / "fit")
    assert_allclose(loaded.effect("x", data=DATA).draws, post["x"].draws, atol=1e-7)
    with pytest.raises(po.ModelError, match="needs the fitted rows"):
        loaded.means("arm")


@pytest.mark.parametrize(("log", "base"), [("log", np.e), ("log10", 10)])
@pytest.mark.parametrize("unit", [1, 1000])
def test_a_ratio_of_a_logged_outcome_is_a_ratio_of_the_outcome(log, base, unit):
    post = po.fit(f"{log}(y) ~ sex", DATA.assign(y=unit * np.exp(DATA.y)), seed=1)
    truth = base ** post["sex[T.m]"].draws
    assert_allclose(post.effect("sex", ratio=True).draws, truth)
    assert_allclose(post.means("sex").pairs(ratio=True).draws[..., 0], truth)
    assert "ratio of the geometric mean y" in repr(post.effect("sex", ratio=True))
    assert_allclose(post.summary(exp=True).loc["sex[T.m]", "mean"], truth.mean())


def test_an_outcome_with_a_zero_of_its_own_has_no_ratio():
    with pytest.raises(po.ModelError, match="how the outcome is coded"):
        po.fit("scale(y) ~ sex", DATA, seed=1).effect("sex", ratio=True)


def test_several_parameters_are_one_marginal(mixed):
    found = mixed[["x", "arm[T.b]", "1|g"]]
    assert found.labels[:3] == ["x", "arm[T.b]", "1|g[0]"]
    assert_allclose(found["arm[T.b]"].draws, mixed["arm[T.b]"].draws)
    assert_allclose(found.pairs()["arm[T.b] - x"].draws, (mixed["arm[T.b]"] - mixed["x"]).draws)


def test_the_table_of_ratios_has_the_coefficients_alone(mixed):
    table = mixed.summary(0.9, exp=True)
    assert list(table.index) == ["Intercept", "x", "arm[T.b]", "arm[T.c]"]
    assert table.columns.name == "odds ratio of hit = 'Normal'"
    ratios = np.exp(mixed["x"].draws)
    expected = [ratios.mean(), *np.quantile(ratios, [0.05, 0.95])]
    assert_allclose(table.loc["x", ["mean", "lower", "upper"]], expected)
    with pytest.raises(po.ModelError, match="identity link"):
        po.fit("y ~ x", DATA, seed=1).summary(exp=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "sex"}, "no predictor 'sex'"),
        ({"values": [1]}, "name of the column"),
        ({"name": "arm", "by": "arm"}, "cannot also form subgroups"),
        ({"weights": "x"}, "'x' is -0.132105 in row 1"),
        ({"weights": [1, 2]}, "each of 160 rows"),
        ({"weights": 0}, "weight 0"),
        ({"name": "arm", "values": ["z"]}, "'z'"),
    ],
)
def test_bad_questions_are_refused(mixed, arguments, message):
    with pytest.raises((po.ModelError, po.DataError), match=message):
        mixed.means(**arguments)


def test_memory_does_not_grow_with_rows_times_draws(mixed):
    rows = {"x": np.linspace(-2, 2, 4000), "arm": "a", "g": np.arange(4000) % 10}
    mixed.means("arm", ["b"], groups="known")  # imports are not counted
    tracemalloc.start()
    mixed.means("arm", ["b"], data=rows, groups="known").summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 4000 * 8 / 5


MATRIX, CODES = RNG.normal(size=(12, 4)), RNG.integers(4, size=12)


@pytest.mark.parametrize(
    "expression",
    [
        lambda b: MATRIX @ b - b[CODES] * MATRIX[:, 0] + MATRIX[:, 1],
        lambda b: -(b[0] * np.exp(b)[CODES]) + b[1] ** 2,
        lambda b: 3 * (MATRIX @ np.exp(b))[::-1],
    ],
)
@given(st.lists(st.integers(0, 1), min_size=11, max_size=11))
def test_sums_before_the_draws_equal_sums_after_them(expression, steps):
    b, draws = symbol("b", (4,)), np.random.default_rng(1).normal(size=(5, 4))
    subgroup, weights = np.cumsum([0, *steps]), np.linspace(1, 2, 12)
    node = expression(b)
    rows, summed = evaluate_draws([node, linear_sums(node, weights, subgroup)], {b: draws})
    assert_allclose(summed, [np.bincount(subgroup, weights * row) for row in rows], atol=1e-12)


def test_a_table_names_the_columns_of_its_labels():
    post = po.fit("y ~ x + arm", DATA, seed=1)
    assert "within each sex, with arm set to each value" in repr(post.means("arm", by="sex"))
    assert "set to" not in repr(post.effect("x"))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("rating ~ x + (1 | g)", {"family": "ordinal"}),
        ("C(arm, levels=['c', 'a', 'b']) ~ x + (1 | g)", {"family": "ordinal"}),
        ("k | trials(n) ~ x + (1 | g)", {"family": "binomial", "link": "cloglog"}),
        ("n ~ x + (1 | g)", {"family": "weibull"}),
        ("n ~ x + (1 | g)", {"family": "exponential"}),
        ("n ~ x + (x || g)", {"family": "lognormal"}),
        ("log10(n) ~ x + (1 | g)", {}),
    ],
)
@pytest.mark.filterwarnings("ignore")  # both ways use the same few draws
def test_quick_means_over_groups_are_those_of_quadrature(formula, options, monkeypatch):
    post = po.fit(formula, DATA, seed=1, draws=100, **options)
    asked = {"data": DATA[:8], "by": "sex"}

    def answers():
        if formula.startswith(("n ~", "log10")):
            return [post.survival([0, 0.01, 15, 60], **asked)]
        found = [post.means("x", [0, 2], **asked), post.effect("x", **asked)]
        if options["family"] == "ordinal":
            found.append(post.means("x", [0, 2], var="probabilities", **asked))
        return found

    quick = answers()
    monkeypatch.setattr(Scenarios, "quick_means", lambda *_: None)
    for ours, slow in zip(quick, answers(), strict=True):
        assert_allclose(ours.draws, slow.draws, atol=1e-4)  # the widest sds lose digits


def test_a_probit_mean_over_groups():
    post = po.fit("hit ~ x + (1 | g)", DATA, family="bernoulli", link="probit", seed=1)
    b = draws_of(post)
    z, weights = np.polynomial.hermite_e.hermegauss(80)
    chances = stats.norm.cdf(b["Intercept"] + b["x"] + b["sd(1|g)"] * z)
    assert_allclose(post.means("x", [1])[1].draws, chances @ weights / weights.sum(), atol=1e-5)


def test_an_ordinal_mean_over_varying_slopes():
    formula = "C(arm, levels=['c', 'a', 'b']) ~ x + (x || g)"
    post = po.fit(formula, DATA, family="ordinal", seed=1)
    b, z = draws_of(post), np.linspace(-8, 8, 201)
    eta = 2 * b["x"] + np.hypot(b["sd(1|g)"], 2 * b["sd(x|g)"]) * z
    above = expit(eta[..., None, :] - post["cutpoints"].draws[..., None])
    expected = np.average(above.sum(-2), -1, stats.norm.pdf(z))
    assert_allclose(post.means("x", [2])[2].draws, expected, atol=1e-4)


def fitted_to(transformation):
    def model(m, n, x):
        m.a, m.b, m.sd = po.Normal(0, 30), po.Normal(0, 30), po.HalfNormal(10)
        m.observe(transformation(n), po.Normal(m.a + m.b * x, m.sd), name="outcome")

    return po.fit(model, DATA, seed=1)


def test_a_function_of_a_logged_outcome_answers_about_the_outcome_itself():
    post = fitted_to(np.log10)
    a, b, sd = (post[name].draws for name in ("a", "b", "sd"))
    assert_allclose(post.effect("x", [0, 1], ratio=True).draws, 10**b)
    assert_allclose(post.survival(10, data={"x": 0}).draws, stats.norm.sf(1, a, sd))
    assert fitted_to(lambda n: n / 10).means().scale.has_ratios
    for recoding in (np.sqrt, lambda n: (n - 15) / 8):
        with pytest.raises(po.ModelError, match="how the outcome is coded"):
            fitted_to(recoding).effect("x", [0, 1], ratio=True)


def test_refusals_name_their_true_cause():
    post = po.fit("y ~ sqrt(w) + arm", DATA, seed=1)
    with pytest.raises(po.ModelError, match="no slope in 'w'"):
        post.effect("w")
    with pytest.raises(po.DataError, match=r"row 5 .* 155 of the 160"):
        post.means("arm", data=DATA.assign(w=DATA.w.where(DATA.index < 5)))
    with pytest.raises(po.DataError, match="give the rows as data="):
        post.update(DATA).means(by="sex")
    with pytest.raises(po.DataError, match="With 'w' set to -1 in every row"):
        post.means("w", [0, -1])


@pytest.mark.parametrize(
    ("outcome", "family", "title"),
    [
        ("rating", "ordinal", "odds ratio of a higher rating"),
        ("arm", "categorical", "odds ratio against arm = 'a'"),
        ("count", "hurdle_poisson", "rate ratio in the count part"),
    ],
)
def test_ratios_say_what_they_compare(outcome, family, title):
    post = po.fit(f"{outcome} ~ x", DATA, family=family, seed=1)
    assert post.summary(exp=True).columns.name == title


@pytest.mark.parametrize(
    ("left", "options", "title"),
    [
        ("log(t) | trunc(lb=-9)", {}, "ratio of geometric means of t before truncation"),
        ("log(t)", {"family": "skew_normal"}, "ratio of geometric means of t"),
        ("log(t)", {"quantile": 0.8}, "ratio of 0.8 quantiles of t"),
    ],
)
def test_a_logged_outcome_has_ratios_in_every_additive_family(left, options, title):
    prior = po.prior(f"{left} ~ x", DATA.assign(t=np.exp(DATA.x**2 / 9)), draws=50, **options)
    assert prior.summary(exp=True).columns.name == title
