"""Several outcomes: their rows, their correlated errors, and their tied group effects."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from posteriori.cli import main
from posteriori.data import read_table
from posteriori.formula import formula_recipe, recipe_from_json
from tests.formula.joint.densities import AtPoint
from tests.monte_carlo import assert_moments


def simulated(count=40, seed=0):
    rng = np.random.default_rng(seed)
    x, shared = rng.normal(size=(2, count))
    rows = {name: x + shared + 0.6 * rng.normal(size=count) for name in "abc"}
    others = {"x": x, "g": np.arange(count) % 5, "k": rng.poisson(np.exp(x / 2)), "w": 2}
    return pd.DataFrame(rows | others)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([0.0, 0.3]), st.sampled_from("abc"))
def test_correlated_errors_have_the_multivariate_density_of_the_values_present(seed, lost, first):
    rows = simulated(20, seed)
    rows[["a", "b", "c"]] = rows[["a", "b", "c"]].mask(
        np.random.default_rng(seed).random((20, 3)) < lost
    )
    at = AtPoint("mvbind(a, b, c) ~ x; sigma ~ x", rows, weights="w")
    corr = np.eye(3)
    for j, k in ((0, 1), (0, 2), (1, 2)):
        corr[j, k] = corr[k, j] = at[f"rescor({'abc'[j]},{'abc'[k]})"]
    expected = 0.0
    for x, values in zip(rows["x"], rows[["a", "b", "c"]].to_numpy(), strict=True):
        mean = np.array([at[f"{y}_Intercept"] + at[f"{y}_x"] * x for y in "abc"])
        sd = np.exp([at[f"{y}_sigma_Intercept"] + at[f"{y}_sigma_x"] * x for y in "abc"])
        if (seen := ~np.isnan(values)).any():
            cov = (corr * np.outer(sd, sd))[np.ix_(seen, seen)]
            expected += 2 * stats.multivariate_normal(mean[seen], cov).logpdf(values[seen])
    assert_allclose(at.log_likelihood(), expected)
    assert_allclose(at.log_likelihood(at.model.recipe.beginning_with(at.model, first)), expected)


def test_each_outcome_has_the_rows_and_priors_that_it_would_have_alone():
    rows = simulated()
    rows.loc[:9, "a"], rows.loc[35:, "x"] = np.nan, np.nan
    families = {"k": "poisson"}
    joint = AtPoint("a ~ x + (1 | g); k ~ b", rows, family=families).model
    alone = [AtPoint("a ~ x + (1 | g)", rows).model, AtPoint("k ~ b", rows, family="poisson").model]
    for observed, own in zip(joint.observations, alone, strict=True):
        assert_allclose(observed.values, own.observations[0].values)
        priors = [repr(x) for name, x in joint.priors.items() if f"{observed.name}_" in name]
        assert priors == [repr(prior) for prior in own.priors.values()]
    assert [len(observed.values) for observed in joint.observations] == [25, 40]


def test_tied_effects_are_one_vector_for_each_label_that_any_outcome_has():
    rows = simulated()
    rows.loc[rows["g"] == 0, "a"], rows.loc[rows["g"] == 3, "k"] = np.nan, np.nan
    text = "a ~ (x | p | g); sigma ~ (1 | p | g); k ~ (1 | p | g)"
    at = AtPoint(text, rows, family=["gaussian", "poisson"])
    names = ["a_1", "a_x", "a_sigma_1", "k_1"]
    effects = np.transpose([at[f"{name}|g"] for name in names])
    sd, corr = np.array([at[f"sd({name}|g)"] for name in names]), np.eye(4)
    for j, k in zip(*np.triu_indices(4, 1), strict=True):
        corr[j, k] = corr[k, j] = at[f"cor({names[j]},{names[k]}|g)"]
    prior = stats.multivariate_normal(cov=corr * np.outer(sd, sd)).logpdf(effects).sum()
    assert_allclose(at.log_prior(f"_{','.join(names)}|g"), prior)

    own = effects[rows["g"]].T
    mean = at["a_Intercept"] + own[0] + own[1] * rows["x"]
    of_a = stats.norm.logpdf(rows["a"], mean, np.exp(at["a_sigma_Intercept"] + own[2]))
    of_k = stats.poisson.logpmf(rows["k"], np.exp(at["k_Intercept"] + own[3]))
    assert_allclose(at.log_likelihood(), np.nansum(of_a) + np.nansum(of_k))


@pytest.mark.parametrize(
    ("text", "options", "is_correlated"),
    [
        ("a ~ x; b ~ 1", {}, True),
        ("bf(mvbind(a, b) ~ x) + set_rescor(TRUE)", {}, True),
        ("a ~ x\nlog(b + 9) ~ x", {}, True),
        ("mvbind(a, b) ~ . - w", {}, True),
        ("a ~ x; b ~ x", {"rescor": False}, False),
        ("bf(a ~ x) + bf(b ~ x, sigma ~ x) + set_rescor(FALSE)", {}, False),
        ("a ~ x; b ~ a + x", {}, False),
        ("bf(a ~ x) + gaussian() + bf(k ~ x) + poisson()", {}, False),
    ],
)
def test_errors_are_correlated_where_all_outcomes_allow_it(text, options, is_correlated):
    model = formula_recipe(text, **options).build(read_table(simulated()))
    assert any(name.startswith("rescor") for name in model.recorded) == is_correlated
    again = recipe_from_json(model.recipe.to_json()).build(read_table(simulated()))
    assert repr(again.priors) == repr(model.priors)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("mvbind(a, a) ~ x", {}, "two formulas"),
        ("a ~ x; sigam ~ x", {}, "no column 'sigam'.*or for sigma"),
        ("a ~ top * x; top ~ 1", {}, "give nl=True"),
        ("a ~ x; k ~ x", {"family": ["gaussian", "poisson"], "rescor": True}, "not gaussian"),
        ("a ~ x; k ~ x", {"family": ["gaussian"] * 3}, "has 3 values"),
        ("a ~ x; k ~ x", {"family": {"kk": "poisson"}}, "names no outcome"),
        ("mvbind(a, b) ~ x", {"se": "w"}, "which outcome"),
        ("mvbind(a, b) ~ x", {"priors": {"x": 0}}, "no parameter 'x'.*'a_x'"),
        ("a ~ x", {"rescor": True}, "several outcomes"),
    ],
)
def test_mistakes_are_named(text, options, message):
    with pytest.raises((po.ModelError, po.DataError), match=message):
        formula_recipe(text, **options).build(read_table(simulated()))


@pytest.fixture(scope="module")
def post():
    return po.fit("mvbind(a, b) ~ x", simulated(80), seed=1, draws=500)


def test_with_the_same_predictors_each_slope_is_that_of_least_squares(post):
    rows = simulated(80)
    for name in "ab":
        fitted = stats.linregress(rows["x"], rows[name])
        assert_allclose(post[f"{name}_x"].mean, fitted.slope, atol=0.15 * fitted.stderr)
        assert_allclose(post.effect("x", var=name).draws, post[f"{name}_x"].draws, atol=1e-6)


def test_predictions_of_two_outcomes_share_their_noise(post):
    new = {"x": [0.5]}
    both = post.predict(new)
    assert_allclose(both[:, "b"].draws, post.predict(new, var="b").draws)
    a, b, rho = (post[name].draws for name in ("a_sigma", "b_sigma", "rescor(a,b)"))
    expected = post.predict(new, noise=False).draws[:, :, 0]
    difference = both.draws[:, :, 0] - expected
    standard = (difference[..., 0] - difference[..., 1]) / np.sqrt(a**2 + b**2 - 2 * rho * a * b)
    assert_moments(standard, 0, 1)


def test_an_average_needs_its_outcome(post):
    with pytest.raises(po.ModelError, match="var='a'"):
        post.means("x")


def test_correlated_errors_can_be_compared_with_independent_ones(post):
    independent = po.fit("mvbind(a, b) ~ x", simulated(80), rescor=False, seed=1, draws=500)
    gain = -80 / 2 * np.log(1 - post["rescor(a,b)"].median ** 2)
    assert_allclose(post.loo().elpd - independent.loo().elpd, gain, rtol=0.2)
    # One outcome is scored without the other's help, whichever comes first.
    assert_allclose(post.loo(var="b").elpd, independent.loo(var="b").elpd, atol=2.5)


def test_any_family_can_be_pickled():
    recipe = formula_recipe("a ~ x; k ~ x", family=["student_t", "zero_inflated_poisson"])
    again = pickle.loads(pickle.dumps(recipe))
    assert again.to_json() == recipe.to_json()


def test_the_command_answers_about_one_outcome_and_predicts_all(post, tmp_path, capsys):
    post.save(tmp_path / "a.fit")
    simulated(2).to_csv(tmp_path / "new.csv", index=False)
    assert main(["show", str(tmp_path / "a.fit"), "--effect", "b ~ x"]) == 0
    assert "in the mean b" in capsys.readouterr().out
    assert main(["predict", str(tmp_path / "a.fit"), str(tmp_path / "new.csv")]) == 0
    lines = capsys.readouterr().out.splitlines()[2:]
    assert [line.split()[:2] for line in lines] == [["0", "a"], ["0", "b"], ["1", "a"], ["1", "b"]]


def test_each_ordinal_outcome_has_its_own_cutpoints():
    rows = simulated().assign(a=lambda x: np.sign(x.a.round()), b=lambda x: np.sign(x.b.round()))
    priors = {"b_cutpoints": po.Normal(0, 1)}
    recipe = formula_recipe("mvbind(a, b) ~ x", family="ordinal", priors=priors)
    model = recipe.build(read_table(rows))
    assert set(model.recorded) == {"a_x", "a_cutpoints", "b_x", "b_cutpoints"}
    assert [model.priors[f"{name}_cutpoints"].distribution.sd for name in "ab"] == [5, 1]
