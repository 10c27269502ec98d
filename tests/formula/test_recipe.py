"""What a recipe freezes, saves and refuses."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.data import concatenate, read_table
from posteriori.formula import (
    formula_recipe,
    read_named_priors,
    read_prior,
    recipe_from_json,
    write_prior,
)
from posteriori.graph import evaluate, topological
from posteriori.model import coordinates_of


def sample(rows, seed=0, groups=("001", "1", "Åre")):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.uniform(1, 9, rows) + seed for name in "xyzt"}
    return numbers | {"f": rng.choice(list("abc"), rows), "g": rng.choice(groups, rows)}


def build(formula, data=None, **options):
    return formula_recipe(formula, **options).build(read_table(data or sample(40)))


def log_density(model):
    coordinates = coordinates_of(model)
    point = np.random.default_rng(0).normal(0, 0.3, coordinates.x.shape)
    return evaluate([coordinates.log_density], {coordinates.x: point})[0]


RICH = "log(y) ~ scale(x) * f + poly(z, 2) + s(t) + offset(log(t)) + (x | g); sigma ~ f"
PRIORS = {"scale(x)": po.StudentT(3, 0.1 + 0.2, 2), "sd": po.Normal(1, 2), "f[T.b]": -0.25}


def test_json_gives_back_the_same_model_for_old_and_new_rows():
    model = build(RICH, priors=PRIORS)
    saved = json.loads(json.dumps(model.recipe.to_json(), allow_nan=False))
    loaded = recipe_from_json(saved)
    assert loaded.to_json() == saved
    assert loaded.columns == model.recipe.columns == ("y", "x", "f", "z", "t", "g")
    for table in (read_table(sample(40)), read_table(sample(9, 3))):
        assert log_density(loaded.build(table)) == log_density(model.recipe.build(table))
        ours, theirs = (each.build_for_prediction(table) for each in (loaded, model.recipe))
        assert log_density(ours) == log_density(theirs)
    assert pickle.loads(pickle.dumps(model.recipe)).to_json() == saved


@pytest.mark.parametrize("value", [None, {}, {"version": 1, "formula": 3}])
def test_damaged_json_is_refused(value):
    with pytest.raises(po.DataError, match="not a saved formula"):
        recipe_from_json(value)


def test_more_rows_keep_the_priors_and_transforms_and_add_groups():
    first = build(RICH)
    before = first.recipe.to_json()
    both = concatenate(read_table(sample(40)), read_table(sample(30, 5, ("1", "new"))))
    second = first.recipe.build(both)
    assert second.recipe.to_json() == first.recipe.to_json() == before
    assert repr(second.priors) == repr(first.priors)
    assert list(second.recorded["x|g"].labels[0]) == ["001", "1", "new", "Åre"]
    assert second.rows == 70


def test_weights_are_repeated_rows():
    data = sample(40) | {"w": np.arange(40) % 4}
    repeated = {name: np.repeat(column, data["w"]) for name, column in data.items()}
    formula = "y ~ scale(x) * f + I(z > median(z)) + (z | g)"
    weighted = build(formula, data, weights="w")
    assert log_density(weighted) == pytest.approx(log_density(build(formula, repeated)))


def test_default_priors_follow_the_units():
    data = sample(40)
    small = build("y ~ x + (x | g)", data).priors
    large = build("y ~ x + (x | g)", data | {"y": data["y"] * 1e6, "x": data["x"] * 1e-3}).priors
    for name, ratio in {"Intercept": 1e6, "x": 1e9, "sigma": 1e6, "sd(x|g)": 1e9}.items():
        assert large[name].quantile(0.9) == pytest.approx(ratio * small[name].quantile(0.9))


def test_priors_by_name_beat_those_by_class():
    priors = {"coefficients": po.Laplace(0, 1), "x": "Normal(1, 2)", "sd": po.Normal(0, 3)}
    priors |= {"sd(1 | g)": po.Cauchy(0, 1), "cor": po.LKJ(2, 4)}
    shown = {k: repr(v) for k, v in build("y ~ x + f + (x + z | g)", priors=priors).priors.items()}
    assert shown["x"] == "Normal(1, 2)"
    assert shown["f[T.b]"] == shown["f[T.c]"] == "Laplace(0, 1)"
    assert shown["Intercept"].startswith("Normal")
    assert shown["sd(x|g)"] == "HalfNormal(3)"
    assert shown["sd(1|g)"] == "Truncated(Cauchy(0, 1), low=0)"
    assert shown["cor(1,x,z|g)"] == "LKJ(3, 4)"


def test_a_correlation_fixed_at_zero_is_the_double_bar():
    data = sample(60)
    fixed, apart = build("y ~ (x | g)", data, priors={"cor(1,x|g)": 0}), build("y ~ (x || g)", data)
    assert log_density(fixed) == pytest.approx(log_density(apart))


def test_a_dot_is_every_column_without_another_role():
    model = build("Y ~ . - t + (1 | g)", weights="z")
    assert list(model.recorded)[:4] == ["Intercept", "x", "f[T.b]", "f[T.c]"]
    assert set(model.recipe.columns) == {"Y", "x", "f", "g", "z"}


def test_the_density_stays_small_whatever_the_number_of_columns():
    def size(columns):
        data = {"y": np.arange(300.0), "X": np.random.default_rng(0).random((300, columns))}
        return len(topological([coordinates_of(build("y ~ X", data)).log_density]))

    assert size(200) == size(5)


def test_unusual_columns_are_reported_under_their_names():
    data = sample(40)
    data |= {"_bmi": data["x"], "tall one": data["z"][:, None], "Sepal.Width": data["t"]}
    model = build("y ~ _bmi + `tall one` + Sepal.Width + (0 + _bmi | g)", data)
    assert {"_bmi", "tall one", "Sepal.Width", "_bmi|g"} < set(model.recorded)
    assert "_coefficients" not in model.recorded


def test_a_constant_outcome_needs_a_stated_noise():
    data = {"y": [7, 7, 7]}
    with pytest.raises(po.DataError, match="'y' is 7 in all 3 rows"):
        build("y ~ 1", data)
    assert po.fit("y ~ 1", data, priors={"sigma": 0.1}, seed=1)["Intercept"].mean == pytest.approx(
        7, abs=0.01
    )


def test_tied_columns_are_named():
    notes = build("y ~ x + z + I(2 * x)").notes
    assert any("do not settle x, I(2 * x):" in note for note in notes)


@pytest.mark.parametrize("family", ["zero_inflated_beta", "zero_one_inflated_beta"])
def test_a_percentage_at_an_inflated_bound_has_no_jacobian(family):
    highest = 100.0 if "one" in family else 0.0
    model = build("I(cover / 100) ~ 1", {"cover": [0.0, 20.0, 55.0, highest]}, family=family)
    assert_allclose(model.recipe.log_jacobian(model), -np.log([1, 100, 100, 1]))


def test_jacobian_of_a_transformed_outcome():
    data = sample(40)
    data["x"][0] = np.nan
    y, t = data["y"][1:], data["t"][1:]
    expected = {"log(y)": 1 / y, "sqrt(y / t)": 0.5 / np.sqrt(y * t), "I(-1 / y)": y**-2}
    for left, slope in (expected | {"scale(y)": 0 * y + 1 / y.std(ddof=1)}).items():
        model = build(f"{left} ~ x", data)
        assert_allclose(model.recipe.log_jacobian(model), np.log(slope), rtol=1e-12)
        assert f"predictions are of {left}" in " ".join(model.notes)
    model = build("y ~ x")
    assert model.recipe.log_jacobian(model) is None
    for left in ("abs(y - 5)", "I((y - 5)^2)"):
        with pytest.raises(po.ModelError, match="same outcome"):
            (model := build(f"{left} ~ x")).recipe.log_jacobian(model)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y", {}, "one ~"),
        ("~ x", {}, "one ~"),
        ("y ~ x +", {}, "found the end"),
        ("y ~ (x", {}, r"expected '\)'"),
        ("y ~ plant height", {}, "backticks"),
        ("y ~ xx", {}, "Did you mean 'x'"),
        ("y ~ x^2", {}, r"I\(x\^2\)"),
        ("y ~ 2 * x", {}, r"inside I\(\)"),
        ("y ~ x - z", {}, r"I\(a - b\)"),
        ("y ~ x + 1 | g", {}, "parentheses"),
        ("y ~ x:(1 | g)", {}, "term of its own"),
        ("y ~ (1 | g) + (x | g)", {}, r"Two parameters would be named 'sd\(1\|g\)'"),
        ("y ~ y + x", {}, "own predictor"),
        ("y + z ~ x", {}, "one outcome"),
        ("y ~ lgo(x)", {}, "Did you mean 'log'"),
        ("y ~ poly(x)", {}, r"poly\(x, degree\)"),
        ("y ~ log(x - 5)", {}, r"'log\(x - 5\)' is nan in row 1"),
        ("y ~ I(log(x - 5) > 0)", {}, "is nan in row 1"),
        ("y ~ C(f, ref='d')", {}, "'d' is no level"),
        ("y ~ I(f == 'A')", {}, "never 'A'. Did you mean 'a'"),
        ("f ~ x", {}, "family bernoulli"),
        ("f ~ x", {"family": "bernoulli"}, "needs two labels"),
        ("y ~ x", {"family": "bernoulli"}, "0 or 1"),
        ("y ~ x", {"family": "poisson"}, "row 0.*whole numbers"),
        ("I(y - 5) ~ x", {"family": "gamma"}, "row"),
        ("y ~ x", {"family": "poison"}, "Did you mean 'poisson'"),
        ("y ~ x", {"link": "logit"}, "no link 'logit'"),
        ("y ~ x", {"prior": {}}, "Did you mean 'priors'"),
        ("y ~ x", {"priors": {"sigma": -1}}, "cannot be fixed at -1"),
        ("y ~ x", {"priors": {"x": po.Poisson(1)}}, "single continuous number"),
        ("y ~ x", {"priors": {"sigma": po.Uniform(-2, -1)}}, "never gives"),
        ("y ~ x", {"weights": "z - 5"}, "counts from 0 up"),
        ("y ~ x", {"weights": [1, 2]}, "name of a column"),
        ("y ~ x", {"censored": "z"}, "status == 2"),
        ("y ~ x; shape ~ x", {}, "Known: 'sigma'"),
        ("cbind(y, z) ~ x", {}, "family binomial"),
        ("y ~ 0", {"priors": {"sigma": 1}}, "Nothing"),
        ("y ~ " + "(" * 5000 + "x", {}, "nested over 50"),
        ("y ~ I(x" + " * x" * 5000 + ")", {}, "nested over 50"),
        ("y ~ x" + " + x" * 30_000, {}, "limit is 100,000"),
        ("y ~ " + " * ".join(f"x{k}" for k in range(30)), {}, "may expand to"),
        ("y ~ C(x):C(z):C(t)", {}, "limit is 5,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_mistakes_are_explained(formula, options, message):
    with pytest.raises((po.ModelError, po.DataError), match=message):
        build(formula, **options)


def test_no_text_runs_as_code(tmp_path):
    call = f"open({str(tmp_path / 'made')!r}, 'w')"
    for text in (
        call,
        f"I({call})",
        f"Q({call})",
        f"{{{call}}}",
        f"C(f, ref={call})",
        "x.__class__",
    ):
        with pytest.raises((po.ModelError, po.DataError)):
            build(f"y ~ {text}")
        with pytest.raises((po.ModelError, po.DataError)):
            build("y ~ x", weights=text)
        with pytest.raises(po.ModelError):
            read_prior(f"Normal(0, {text})")
    assert not list(tmp_path.iterdir())


PIECES = st.sampled_from([*["x", "f", "g", "y", "0", "1", "2", ".", "'a'", "`z`", "[1]", "-x"]])
SHAPES = [
    f"{{}} {sign} {{}}" for sign in ["+", "-", "*", "/", ":", "^", "|", "||", "==", ">", "&", "~"]
]
SHAPES += [
    f"{name}({{}})" for name in ["", *["I", "log", "C", "s", "offset", "scale", "mean", "days"]]
]
SHAPES += ["({} | {})", "poly({}, {})", "C({}, ref={})", "C({}, levels={})", "cbind({}, {})"]
TEXTS = st.recursive(
    PIECES, lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner), max_leaves=6
)


@given(st.just("y") | TEXTS, TEXTS, st.sampled_from(["gaussian", "binomial", "ordinal"]))
def test_any_formula_gives_a_model_or_a_clear_error(left, right, family):
    try:
        model = build(f"{left} ~ {right}", family=family)
    except (po.ModelError, po.DataError):
        return
    assert not np.isnan(log_density(model))
    assert model.recipe.build_for_prediction(read_table(sample(40))).rows == 40


@pytest.mark.parametrize(
    "prior",
    [
        po.Normal(-1e-300, 1 / 3),
        po.Gamma(2, rate=0.1),
        po.Flat(),
        po.Truncated(po.StudentT(3, 0, 2), low=-np.inf, high=4),
        po.Mixture(np.full(12, 1 / 12), po.Normal(np.arange(12) / 7, 1)),
        po.Mixture([0.5, 0.5], [po.Normal(0, 1), po.Laplace(1, 2)]),
    ],
    ids=repr,
)
def test_prior_text_is_exact(prior):
    assert read_prior(write_prior(prior)).log_density(0.7) == prior.log_density(0.7)


def test_named_priors_may_hold_signs():
    priors = read_named_priors(["I(f == 'a')=Gamma(2, rate=1)", "cor(1,x|g) ~ LKJ(2, 3)", "b=-2"])
    assert repr(priors) == "{\"I(f == 'a')\": Gamma(2, rate=1), 'cor(1,x|g)': LKJ(2, 3), 'b': -2.0}"
    for text, message in {
        "x": "NAME=PRIOR",
        "x=Normal(0)": "mean, sd",
        "x=Norml(0,1)": "'Normal'",
    }.items():
        with pytest.raises(po.ModelError, match=message):
            read_named_priors([text])


def test_a_formula_needs_neither_pandas_nor_formulaic():
    script = (
        "import sys; from posteriori import data, formula\n"
        "formula.formula_recipe('y ~ f').build(data.read_table({'y': [1, 2], 'f': ['a', 'b']}))\n"
        "assert not {'pandas', 'formulaic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
