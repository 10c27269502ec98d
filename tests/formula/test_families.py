"""Each family's likelihood against SciPy, and its posterior against maximum likelihood."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, ndtr, softmax
from statsmodels.genmod import families
from statsmodels.miscmodels.ordinal_model import OrderedModel

import posteriori as po
from posteriori.data import read_table
from posteriori.formula import formula_recipe
from posteriori.formula.outcomes.families import FAMILIES
from posteriori.graph import evaluate

rng = np.random.default_rng(1)
X = rng.normal(1, 1, 600)
ETA = 0.5 * X - 0.3
MEAN = np.exp(ETA)


def negative_binomial(eta, shape):
    return stats.nbinom(shape, shape / (shape + np.exp(eta)))


class Inflated:
    def __init__(self, counts, p):
        self.counts, self.p = counts, p

    def rvs(self, random_state):
        return self.counts.rvs(random_state=random_state) * (random_state.random(600) > self.p)

    def logpmf(self, k):
        return np.log(self.p * (k == 0) + (1 - self.p) * self.counts.pmf(k))


class Hurdled:
    def __init__(self, values, p):
        self.values, self.p = values, p

    def rvs(self, random_state):
        above = self.values.isf(random_state.random(600) * self.values.sf(0))
        return above * (random_state.random(600) > self.p)

    def logpdf(self, y):
        density = (getattr(self.values, "logpmf", None) or self.values.logpdf)(y)
        return np.where(y == 0, np.log(self.p), np.log1p(-self.p) + density - self.values.logsf(0))


class Bounded:
    def __init__(self, eta, precision, p, p_one):
        self.between = stats.beta(precision * expit(eta), precision * expit(-eta))
        self.shares = [p * (1 - p_one), p * p_one, 1 - p]

    def rvs(self, random_state):
        kinds = random_state.choice(3, 600, p=self.shares)
        return np.where(kinds == 2, self.between.rvs(random_state=random_state), kinds)

    def logpdf(self, y):
        zero, one, between = self.shares
        return np.log(np.select([y == 0, y == 1], [zero, one], between * self.between.pdf(y)))


def skew_normal(mean, sd, alpha):
    standard = stats.skewnorm(alpha)
    scale = sd / standard.std()
    return stats.skewnorm(alpha, mean - scale * standard.mean(), scale)


# With trials, each makes its twin from them as well.
OF_TRIALS = {
    "binomial": ([], lambda n, eta: stats.binom(n, expit(eta))),
    "beta_binomial": (
        ["precision"],
        lambda n, eta, k: stats.betabinom(n, k * expit(eta), k * expit(-eta)),
    ),
    "zero_inflated_binomial": (
        ["p_zero"],
        lambda n, eta, p: Inflated(stats.binom(n, expit(eta)), p),
    ),
}
CASES = {
    ("gaussian", "identity"): ({"sigma": 0.7}, stats.norm),
    ("gaussian", "log"): ({"sigma": 0.7}, lambda eta, s: stats.norm(np.exp(eta), s)),
    ("student_t", "identity"): ({"sigma": 0.7, "df": 4}, lambda eta, s, df: stats.t(df, eta, s)),
    ("lognormal", "identity"): ({"sigma": 0.7}, lambda eta, s: stats.lognorm(s, 0, np.exp(eta))),
    ("bernoulli", "logit"): ({}, lambda eta: stats.bernoulli(expit(eta))),
    ("bernoulli", "probit"): ({}, lambda eta: stats.bernoulli(ndtr(eta))),
    ("binomial", "cloglog"): ({}, lambda eta: stats.bernoulli(-np.expm1(-np.exp(eta)))),
    ("poisson", "log"): ({}, lambda eta: stats.poisson(np.exp(eta))),
    ("negative_binomial", "log"): ({"shape": 2}, negative_binomial),
    ("zero_inflated_poisson", "log"): (
        {"p_zero": 0.3},
        lambda eta, p: Inflated(stats.poisson(np.exp(eta)), p),
    ),
    ("zero_inflated_negative_binomial", "log"): (
        {"shape": 2, "p_zero": 0.3},
        lambda eta, shape, p: Inflated(negative_binomial(eta, shape), p),
    ),
    ("gamma", "log"): ({"shape": 3}, lambda eta, a: stats.gamma(a, 0, np.exp(eta) / a)),
    ("beta", "logit"): ({"precision": 9}, lambda e, k: stats.beta(k * expit(e), k * expit(-e))),
    ("weibull", "log"): ({"shape": 1.5}, lambda eta, c: stats.weibull_min(c, 0, np.exp(eta))),
    ("exponential", "log"): ({}, lambda eta: stats.expon(0, np.exp(eta))),
    ("skew_normal", "identity"): ({"sigma": 0.7, "alpha": 3}, skew_normal),
    ("geometric", "log"): ({}, lambda eta: stats.geom(1 / (1 + np.exp(eta)), -1)),
    ("loglogistic", "log"): ({"shape": 3}, lambda eta, c: stats.fisk(c, 0, np.exp(eta))),
    ("zero_inflated_beta", "logit"): (
        {"precision": 9, "p_zero": 0.3},
        lambda eta, k, p: Bounded(eta, k, p, 0),
    ),
    ("zero_one_inflated_beta", "logit"): ({"precision": 9, "p_bound": 0.3, "p_one": 0.4}, Bounded),
}
for name in ("poisson", "negative_binomial", "gamma", "lognormal"):
    truth, make = CASES[name, FAMILIES[name].links[0]]
    CASES[f"hurdle_{name}", "log"] = (
        truth | {"p_zero": 0.3},
        lambda *x, make=make: Hurdled(make(*x[:-1]), x[-1]),
    )


def at_a_point(formula, data, **options):
    """The reported parameters and the log likelihood, at arbitrary values of the unknowns."""
    model = formula_recipe(formula, **options).build(read_table(data))
    rng = np.random.default_rng(0)
    point = {
        u.symbol: np.sort(rng.uniform(0.2, 0.6, u.symbol.size)).reshape(u.symbol.shape)
        for u in model.unknowns
    }
    *values, total = evaluate(
        [*model.recorded.values(), model.observations[0].log_likelihood()], point
    )
    return dict(zip(model.recorded, values, strict=True)), total


def assert_near_maximum_likelihood(post, estimates, errors):
    for name, estimate in estimates.items():
        assert abs(post[name].mean - estimate) < 0.25 * errors[name], name
        assert post[name].sd == pytest.approx(errors[name], rel=0.12), name


def test_every_family_has_a_case():
    with_own_tests = {"ordinal", "categorical", "cox", "quantile"}
    assert {family for family, _ in CASES} | {*OF_TRIALS, *with_own_tests} == set(FAMILIES)


@pytest.mark.parametrize("family", OF_TRIALS)
def test_likelihood_of_successes_matches_scipy(family):
    further, make = OF_TRIALS[family]
    n = np.arange(600) % 9
    y = np.random.default_rng(2).integers(0, n + 1)
    found, total = at_a_point("y | trials(n) ~ x", {"x": X, "y": y, "n": n}, family=family)
    twin = make(n, found["Intercept"] + found["x"] * X, *(found[name] for name in further))
    assert total == pytest.approx(twin.logpmf(y).sum())


@pytest.mark.parametrize(("link", "noise"), [("probit", stats.norm), ("cloglog", stats.gumbel_l)])
def test_ordinal_links_match_scipy_far_into_both_tails(link, noise):
    x, y = np.linspace(-12, 12, 600), np.arange(600) % 4
    found, total = at_a_point("y ~ x", {"x": x, "y": y}, family="ordinal", link=link)
    edges = np.hstack([-np.inf, found["cutpoints"], np.inf])
    low, high = edges[y] - found["x"] * x, edges[y + 1] - found["x"] * x
    shares = np.where(low > 0, noise.sf(low) - noise.sf(high), noise.cdf(high) - noise.cdf(low))
    assert total == pytest.approx(np.log(shares).sum(), rel=1e-9)


@pytest.mark.parametrize(("family", "link"), CASES)
def test_likelihood_matches_scipy(family, link):
    truth, make = CASES[family, link]
    y = make(ETA, *truth.values()).rvs(random_state=np.random.default_rng(2))
    found, total = at_a_point("y ~ x", {"x": X, "y": y}, family=family, link=link)
    twin = make(found["Intercept"] + found["x"] * X, *(found[name] for name in truth))
    assert total == pytest.approx(np.sum((getattr(twin, "logpmf", None) or twin.logpdf)(y)))


@pytest.mark.parametrize("eta", [-9.0, 0.0, 3.0])
@pytest.mark.parametrize("family", [name for name in FAMILIES if name.startswith("hurdle")])
def test_a_hurdle_draws_and_averages_as_scipy_does(family, eta):
    truth, make = CASES[family, "log"]
    ours, above = (
        FAMILIES[family].make(np.exp(eta), *truth.values()),
        make(eta, *truth.values()).values,
    )
    draws = ours.draw(np.random.default_rng(0), (40_000,))
    for x in (0, *above.isf(above.sf(0) * np.array([0.9, 0.5, 0.1]))):
        share = 0.7 * above.sf(x) / above.sf(0)
        assert abs(np.mean(draws > x) - share) < 4 * np.sqrt(share / 40_000) + 1 / 40_000
    assert ours.mean == pytest.approx(0.7 * above.mean() / above.sf(0))
    assert_allclose(ours.quantile([0.2, 0.65]), [0, above.isf(above.sf(0) / 2)])


def test_a_hurdle_is_a_model_of_the_zeros_and_one_of_the_rest():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": X, "y": 1e6 * rng.lognormal(ETA) * (rng.random(600) > expit(X - 1))})
    post = po.fit("y ~ x; p_zero ~ x", data, family="hurdle_lognormal", seed=1)
    amounts = smf.ols("np.log(y) ~ x", data[data.y > 0]).fit()
    zeros = smf.logit("I(1 * (y == 0)) ~ x", data).fit(disp=False)
    assert_near_maximum_likelihood(post, amounts.params, amounts.bse)
    assert_near_maximum_likelihood(
        post, *(x.add_prefix("p_zero_") for x in (zeros.params, zeros.bse))
    )
    logs = np.log(data.y[data.y > 0])
    assert post.priors["Intercept"].mean == pytest.approx(logs.mean(), abs=0.01)
    assert post.priors["Intercept"].sd == pytest.approx(2.5 * logs.std(ddof=0), abs=0.01)
    # In other units the amounts have a Jacobian, and the zeros have none.
    scaled = po.fit("I(y / 1e6) ~ x; p_zero ~ x", data, family="hurdle_lognormal", seed=1)
    assert abs(po.compare(post, scaled).columns["difference"][1]) < 1
    with pytest.raises(po.ModelError, match="other densities"):
        po.compare(post, po.fit("log1p(y) ~ x", data, seed=1))


def test_curves_by_a_factor_are_those_of_separate_fits(tmp_path):
    rng, x = np.random.default_rng(4), np.linspace(0, 6, 80)
    curves = {"a": rng.normal(np.sin(x), 0.2), "b": rng.normal(3 + x / 2, 0.2)}
    data = {"x": np.tile(x, 2), "g": np.repeat([*curves], 80), "y": np.hstack([*curves.values()])}
    priors = {"sigma": 0.2, "sd": po.HalfNormal(2)}
    po.fit("y ~ s(x, by=g)", data, priors=priors, seed=1).save(tmp_path / "a.fit", rows=False)
    post = po.load(tmp_path / "a.fit")
    assert post["sd(s(x, by=g)[b])"].median < post["sd(s(x, by=g)[a])"].median / 5
    for label, y in curves.items():
        alone = po.fit("y ~ s(x)", {"x": x, "y": y}, priors=priors, seed=2)
        ours, theirs = (p.predict({"x": x, "g": label}, noise=False) for p in (post, alone))
        assert_allclose((ours.mean - theirs.mean) / theirs.sd, 0, atol=0.12)
        assert_allclose(ours.sd, theirs.sd, rtol=0.12)
    with pytest.raises(po.ModelError, match="a factor of at most 50"):
        po.fit("y ~ s(x, by=C(g))", data | {"g": np.arange(160) % 80})


def test_poisson_with_offset_weights_and_factor_matches_statsmodels():
    data = {"x": X, "f": rng.choice(list("abc"), 600), "t": rng.uniform(1, 90, 600)}
    data |= {"w": rng.integers(1, 4, 600), "y": rng.poisson(MEAN * data["t"])}
    theirs = smf.glm(
        "y ~ x * f",
        pd.DataFrame(data),
        offset=np.log(data["t"]),
        freq_weights=data["w"],
        family=families.Poisson(),
    ).fit()
    post = po.fit("y ~ x * f + offset(log(t))", data, family="poisson", weights="w", seed=1)
    assert_near_maximum_likelihood(post, theirs.params, theirs.bse)


@pytest.mark.parametrize("formula", ["y ~ year + I(year^2)", "y ~ f * year", "y ~ 0 + f + year"])
def test_default_priors_leave_related_columns_far_from_zero_alone(formula):
    data = {"year": 2000 + 5 * X, "f": rng.choice(list("ab"), 600)}
    data["y"] = 1e4 + X * (2 + 3 * (data["f"] == "b")) + X**2 + rng.normal(0, 1, 600)
    theirs = smf.ols(formula.replace("^", "**"), pd.DataFrame(data)).fit()
    names = {name: name.replace(" ** ", "^") for name in theirs.params.index}
    post = po.fit(formula, data, seed=1)
    assert_near_maximum_likelihood(post, theirs.params.rename(names), theirs.bse.rename(names))


def test_ordinal_matches_statsmodels_and_predicts_the_ratings_themselves():
    y = np.array([1, 2, 3, 5])[np.searchsorted([-1, 0, 1.5], rng.logistic(ETA))]
    theirs = OrderedModel(y, X[:, None], distr="logit").fit(method="bfgs", disp=False)
    post = po.fit("y ~ x", {"x": X, "y": y}, family="ordinal", seed=1)
    assert_near_maximum_likelihood(post, {"x": theirs.params[0]}, {"x": theirs.bse[0]})
    cutpoints = theirs.model.transform_threshold_params(theirs.params)[1:-1]
    assert_allclose(post["cutpoints"].mean, cutpoints, atol=0.04)
    assert post["cutpoints"].labels == ["1|2", "2|3", "3|5"]
    shares = theirs.predict([[2.0]])
    assert_allclose(post.predict({"x": [2.0]}, var="probabilities").mean, shares, atol=0.01)
    assert_allclose(post.predict({"x": [2]}, noise=False).mean, shares @ [1, 2, 3, 5], atol=0.03)
    assert set(post.predict({"x": [2.0]}).draws.ravel()) == {1, 2, 3, 5}


def test_half_stars_are_predicted_as_such():
    post = po.fit("y ~ 1", {"y": [3.5, 4, 4.5] * 5}, family="ordinal", seed=1)
    assert set(post.predict({}).draws.ravel()) == {3.5, 4, 4.5}


def test_ordinal_labels_need_an_order():
    data = {"x": [1, 2, 3, 4], "y": ["low", "mid", "high", "high"]}
    with pytest.raises(po.DataError, match="order of the labels of 'y'"):
        po.fit("y ~ x", data, family="ordinal")
    post = po.fit("C(y, levels=['low', 'mid', 'high']) ~ x", data, family="ordinal", seed=1)
    assert post["x"].mean > 1


def test_categorical_matches_statsmodels():
    shares = softmax(np.column_stack([0 * X, ETA, -ETA]), axis=1)
    codes = (rng.random((600, 1)) > shares.cumsum(axis=1)).sum(axis=1)
    theirs = smf.mnlogit("y ~ x", pd.DataFrame({"x": X, "y": codes})).fit(disp=False)
    data = {"x": X, "y": np.array(list("abc"))[codes]}
    post = po.fit("y ~ x", data, family="categorical", seed=1)
    for k, level in enumerate("bc"):
        estimates, errors = (
            each[k].add_prefix(f"{level}_") for each in (theirs.params, theirs.bse)
        )
        assert_near_maximum_likelihood(post, estimates, errors)
    shares = post.predict({"x": [0.5]}, var="probabilities").mean
    assert_allclose(shares, theirs.predict(pd.DataFrame({"x": [0.5]})), atol=0.01)
    assert_allclose(post.predict({"x": [0.5]}, noise=False).mean, shares)


def test_censored_rows_count_as_tail_probabilities():
    y, flags = rng.weibull(2, 600), rng.integers(-1, 2, 600)
    found, total = at_a_point("y ~ x", {"x": X, "y": y, "c": flags}, family="weibull", censored="c")
    twin = stats.weibull_min(found["shape"], 0, np.exp(found["Intercept"] + found["x"] * X))
    assert total == pytest.approx(
        np.choose(flags + 1, [twin.logcdf(y), twin.logpdf(y), twin.logsf(y)]).sum()
    )


def test_censored_exponential_has_its_closed_form():
    life = rng.exponential(5, 80)
    data = {"t": np.minimum(life, 4), "status": np.where(life > 4, 1, 2)}
    priors = {"Intercept": po.Flat()}
    post = po.fit(
        "t ~ 1", data, family="exponential", censored="status == 1", priors=priors, seed=1
    )
    mean_life = stats.invgamma((life <= 4).sum(), scale=data["t"].sum())
    expected = post.predict({}, noise=False)
    assert abs(expected.mean[0] - mean_life.mean()) < 0.15 * mean_life.std()
    assert post.predict({}).draws.max() > 4


def test_known_errors_give_the_precision_weighted_mean():
    data = {"y": np.array([0.2, 0.5, 0.1]), "std err": np.array([0.1, 0.4, 0.2])}
    post = po.fit("y ~ 1", data, se="std err", priors={"Intercept": po.Flat()}, seed=1)
    precisions = data["std err"] ** -2
    sd = precisions.sum() ** -0.5
    assert list(post) == ["Intercept"]
    assert abs(post["Intercept"].mean - np.average(data["y"], weights=precisions)) < 0.15 * sd
    assert post.predict({}).sd[0] == pytest.approx(sd, rel=0.1)
    assert post.predict({"std err": [1.0]}).sd[0] == pytest.approx(np.hypot(1, sd), rel=0.05)


def test_sigma_adds_to_known_errors_when_it_has_a_prior():
    data = {"y": ETA, "e": MEAN}
    options = {"family": "student_t", "priors": {"sigma": po.HalfNormal(1)}}
    found, total = at_a_point("y ~ 1", data, se="e", **options)
    twin = stats.t(found["df"], found["Intercept"], np.hypot(MEAN, found["sigma"]))
    assert total == pytest.approx(twin.logpdf(ETA).sum())


@pytest.mark.parametrize("between", ["; ", "\n"])
def test_a_second_formula_gives_log_sigma(between):
    data = {"x": X, "y": MEAN, "g": np.arange(600) % 5}
    found, total = at_a_point(f"y ~ x{between}sigma ~ x + (1 | g)", data)
    log_sd = found["sigma_Intercept"] + found["sigma_x"] * X + found["sigma_1|g"][data["g"]]
    twin = stats.norm(found["Intercept"] + found["x"] * X, np.exp(log_sd))
    assert total == pytest.approx(twin.logpdf(MEAN).sum())


def test_every_kind_of_group_term_adds_its_effects():
    a, b, c = (rng.integers(0, size, 600) for size in (3, 4, 5))
    data = {"x": X, "y": MEAN, "a": a, "b": b, "c": c}
    found, total = at_a_point("y ~ 1 + (1 | a/b) + (x || c) + (0 + x | b)", data)
    eta = found["Intercept"] + found["1|a"][a] + found["1|a:b"][4 * a + b] + found["1|c"][c]
    eta += X * (found["x|c"][c] + found["x|b"][b])
    assert total == pytest.approx(stats.norm(eta, found["sigma"]).logpdf(MEAN).sum())
    assert not any(name.startswith("cor") for name in found)


def test_a_smooth_finds_a_curve():
    x = rng.uniform(0, 6, 300)
    post = po.fit("y ~ s(x)", {"x": x, "y": rng.normal(np.sin(x), 0.2)}, seed=1)
    grid = np.linspace(0.2, 5.8, 15)
    curve = post.predict({"x": grid}, noise=False)
    assert np.all(np.abs(curve.mean - np.sin(grid)) < 4 * curve.sd)
    assert curve.sd.max() < 0.06
    assert set(post) == {"Intercept", "x", "sd(s(x))", "sigma"}
