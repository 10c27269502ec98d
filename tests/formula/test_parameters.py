"""Parameters carry their terms and levels, so no label or spelling changes an answer.

The data are simulated.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.data import read_table
from posteriori.formula import formula_recipe
from posteriori.graph import evaluate
from posteriori.model import coordinates_of
from posteriori.posterior.report.wording import findings

rng = np.random.default_rng(1)
DATA = {
    "dose": np.repeat([2, 5, 10], 20),
    "a": np.resize(["p", "q", "r"], 60),
    "x": rng.normal(size=60),
    "g": np.resize([1, 2, 3, 4], 60),
}
DATA["y"] = DATA["dose"] + rng.normal(size=60)
FLAT = {"Intercept": po.Normal(0, 1e4), "coefficients": po.Normal(0, 1e4), "sigma": 1}


def build(formula, data=DATA, **options):
    return formula_recipe(formula, **options).build(read_table(data))


def sds(model):
    return {name: float(prior.sd) for name, prior in model.priors.items()}


@pytest.mark.parametrize(
    ("right", "key", "count"),
    [
        ("band", "band", 2),
        ("band * x", "band : x", 2),
        ("factor(band)", "factor(band)", 2),
        ("(band || g)", "sd(band|g)", 2),
        ("s(x, k=3, by=band)", "sd(s(x, k=3, by=band))", 3),
    ],
)
def test_a_terms_prior_reaches_levels_with_brackets(right, key, count):
    data = DATA | {"band": np.resize(["[0,10)", "[10,20)", "[20,30]"], 60)}
    found = sds(build(f"y ~ {right}", data, priors={key: po.Gamma(1, rate=8)}))
    assert list(found.values()).count(0.125) == count


@pytest.mark.parametrize(
    ("right", "key", "covered"),
    [
        ("x * a", "a:x", ["x:a[T.q]", "x:a[T.r]"]),
        ("x * a", "a[T.r] : x", ["x:a[T.r]"]),
        ("x * C(g, ref=4)", "C(g, ref=4):x", ["x:g[T.1]", "x:g[T.2]", "x:g[T.3]"]),
        ("x * dose * g", "g:x:dose", ["x:dose:g"]),
        ("(0 + x:dose | g)", "sd(dose:x|g)", ["sd(x:dose|g)"]),
        ("x:dose; sigma ~ x:dose", "sigma_dose:x", ["sigma_x:dose"]),
    ],
)
def test_a_prior_names_an_interaction_in_any_order(right, key, covered):
    found = sds(build(f"y ~ {right}", priors={key: po.Gamma(1, rate=8)}))
    assert [name for name, sd in found.items() if sd == 0.125] == covered


def test_a_reordered_name_beats_its_term_and_an_anagram_is_refused():
    found = sds(build("y ~ x * a", priors={"x:a": po.Normal(0, 2), "a[T.r]:x": po.Normal(0, 3)}))
    assert (found["x:a[T.q]"], found["x:a[T.r]"]) == (2, 3)
    with pytest.raises(po.ModelError, match="no parameter 'x:odse'"):
        build("y ~ x * dose", priors={"x:odse": po.Normal(0, 2)})


def test_spaces_count_within_labels_and_column_names():
    data = DATA | {"f": np.resize(["0", "a b", "ab"], 60), "u v": DATA["g"], "uv": DATA["dose"]}
    priors = {"f[T.a b] : x": po.Normal(0, 0.125), "uv": po.Normal(0, 0.125)}
    found = sds(build("y ~ f * x + `u v` + uv", data, priors=priors))
    assert [name for name, sd in found.items() if sd == 0.125] == ["uv", "f[T.a b]:x"]


def test_a_terms_prior_covers_all_categories():
    priors = {"dose": po.Normal(0, 2), "r_dose": po.Normal(0, 3)}
    found = sds(build("a ~ C(dose)", family="categorical", priors=priors))
    assert [found[f"{x}_dose[T.{k}]"] for x in "qr" for k in (5, 10)] == [2, 2, 3, 3]


@pytest.mark.parametrize(
    ("formula", "family", "key"),
    [
        *(("y ~ 1", "gaussian", key) for key in ("coefficients", "sd", "cor", "length")),
        ("y ~ x", "gaussian", "sigma_coefficients"),
        ("g ~ 1", "ordinal", "coefficients"),
        ("a ~ 1", "categorical", "q_coefficients"),
    ],
)
def test_an_empty_class_is_accepted_and_a_mistyped_one_is_not(formula, family, key):
    model = build(formula, family=family, priors={key: po.HalfNormal(1)})
    assert repr(model.priors) == repr(build(formula, family=family).priors)
    assert any(f"{key!r} is unused" in note for note in model.notes)
    for mistyped in (key[:-1], f"shape_{key}"):
        with pytest.raises(po.ModelError, match=f"no parameter {mistyped!r}"):
            build(formula, family=family, priors={mistyped: po.HalfNormal(1)})


@pytest.mark.parametrize(
    ("term", "levels"),
    [
        ("as.factor(dose)", [2, 5, 10]),
        ("ordered(dose)", [2, 5, 10]),
        ("C( dose )", [2, 5, 10]),
        ("factor(Q('dose'))", [2, 5, 10]),
        ("factor(dose, c(10, 5, 2))", [10, 5, 2]),
        ("factor(dose, levels=c(10, 2, 5))", [10, 2, 5]),
        ("relevel(factor(dose), ref='5')", [5, 2, 10]),
        ("relevel(as.factor(dose), ref=10)", [10, 2, 5]),
        ("relevel(factor(dose), 3)", [10, 2, 5]),
        ("relevel(factor(dose, c(10, 5, 2)), '2')", [2, 10, 5]),
    ],
)
def test_each_spelling_of_a_factor_has_rs_levels_and_their_effects(term, levels):
    post = po.fit(f"y ~ {term}", DATA, priors=FLAT, seed=1)
    first, *means = (DATA["y"][DATA["dose"] == level].mean() for level in levels)
    contrasts = np.array(means) - first
    assert_allclose([post[f"dose[T.{k}]"].mean for k in levels[1:]], contrasts, atol=1e-6)
    effect = post.effect("dose")
    assert_allclose(effect.mean, contrasts, atol=5 * effect.sd.max() / 4000**0.5)
    assert f"Where dose is {levels[1]} and not {levels[0]}," in next(findings(post.fit, 1))


def test_a_range_lists_levels():
    assert build("y ~ factor(g, levels=4:1)").recipe.outline.levels("g") == [4, 3, 2, 1]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("factor(a, labels=c('u', 'v', 'w'))", "new labels"),
        ("factor(a, c('p', 'q', 'r'), c('u', 'v', 'w'))", "new labels"),
        ("C(a, Sum)", "treatment contrasts alone"),
        ("C(a, contr.treatment(3))", "treatment contrasts alone"),
        ("relevel(a, c('q', 'p'))", "no single label"),
        ("relevel(factor(a), ref='s')", "'s' is no level"),
        ("relevel(factor(dose), ref=2)", "position of the label 5"),
        ("factor(a, c('p', 'q'))", "'r' in row 2.*not one of its levels"),
    ],
)
def test_other_spellings_of_a_factor_are_refused_for_what_they_are(term, message):
    with pytest.raises((po.ModelError, po.DataError), match=message):
        build(f"y ~ {term}")


def test_a_grouping_by_a_factor_has_the_effects_of_its_column():
    priors = FLAT | {"sd": 5}
    plain, spelled = (
        po.fit(f"y ~ (1 | {grouping})", DATA, priors=priors, seed=1)
        for grouping in ("dose", "factor(dose)")
    )
    assert_allclose(spelled.effect("dose").mean, plain.effect("dose").mean)


def test_subgroups_stay_apart_when_their_labels_hold_colons():
    data = DATA | {"a": np.resize(["p", "p:q"], 60), "b": np.resize(["r", "r", "q:r", "q:r"], 60)}
    post = po.fit("y ~ x * a * b", data, priors=FLAT, seed=1)
    assert len(set(post.effect("x", by=["a", "b"]).labels)) == 4


def test_the_outline_has_every_parameter_with_its_columns_and_levels():
    model = build("y ~ C(dose):x + s(x, k=3, by=a) + gp(g) + (x + a | g:dose); sigma ~ a")
    parameters = model.recipe.outline.parameters
    assert parameters.keys() == model.recorded.keys() | model.priors.keys()
    found = parameters["dose[T.5]:x"]
    assert (found.term, found.columns, found.levels) == ("dose:x", ["dose", "x"], [5])
    assert parameters["sd(a[T.q]|g:dose)"].grouping == "g:dose"
    assert parameters["sigma_a[T.r]"].response.family_parameter == "sigma"


AWKWARD = ["[20,30]", "[0,10)", "]", "a]:x[b", "T.a", "a:b", ":", "1,x", "|g", "a b", "ab", "(x)"]
AWKWARD += ['"q"', "it's", "`a`", "x", "Intercept", "_", "sd(1|g)", "a\\b", "<b>", "Åre"]
LABELS = st.lists(st.sampled_from(AWKWARD), min_size=3, max_size=3, unique=True).map(sorted)
# Each term, and the keys of `priors=` that it may be given
TERMS = {
    "a": ["a"],
    "C(b)": ["b"],
    "a * b": ["a", "a:b"],
    "a / x": ["a:x"],
    "b:wet": ["b:wet"],
    "scale(x) * b": ["scale(x):b"],
    "poly(x, 2)": ["poly(x, 2)"],
    "I(x > median(x)):x": [],
    "s(x, k=4, by=a)": ["sd(s(x, k=4, by=a))"],
    "(1 | g)": ["sd(1|g)"],
    "(0 + a || g)": ["sd(a|g)"],
    "(1 | b:g)": ["sd(1|b:g)"],
    "offset(center(x))": [],
}


@st.composite
def problems(draw):
    """A formula with an exact posterior, its priors, and a table whose labels are 0, 1 and 2."""
    terms = draw(st.lists(st.sampled_from(sorted(TERMS)), min_size=1, max_size=3, unique=True))
    formula = "y ~ a + " + " + ".join(terms)
    keys = [key for term in terms for key in TERMS[term]]
    priors = {key: 0.5 if key.startswith("sd") else po.Normal(0.1, 0.2) for key in keys}
    rng, count = np.random.default_rng(draw(st.integers(0, 99))), draw(st.integers(27, 40))
    table = {name: np.arange(count) // 3**k % 3 for k, name in enumerate("abg")}
    table |= {"x": rng.normal(size=count), "y": rng.normal(size=count)}
    table["wet"] = rng.random(count) < 0.5
    return formula, priors | {"sd": 1, "sigma": 1}, table


def labelled(table, *labels):
    return table | {k: np.array(x, object)[table[k]] for k, x in zip("abg", labels, strict=True)}


def density(model):
    """The log density where all unknowns are equal, which does not depend on their order."""
    coordinates = coordinates_of(model)
    point = np.full(coordinates.x.shape, 0.3)
    return evaluate([coordinates.log_density], {coordinates.x: point})[0]


def assert_same_means(ours, theirs):
    """Exact posteriors have independent draws, though they may not be the same ones."""
    error = np.hypot(ours.sd, theirs.sd) / 4000**0.5
    assert np.all(np.abs(ours.mean - theirs.mean) <= 5.5 * error + 1e-9)


@settings(max_examples=25)
@given(problems(), LABELS, LABELS, LABELS)
def test_renaming_levels_changes_no_answer(problem, a, b, g):
    formula, priors, table = problem
    plain, awkward = (
        po.fit(formula, data, priors=priors, seed=1)
        for data in (labelled(table, *[list("pqr")] * 3), labelled(table, a, b, g))
    )
    assert list(map(repr, awkward.priors.values())) == list(map(repr, plain.priors.values()))
    assert density(awkward.model) == pytest.approx(density(plain.model))
    assert_same_means(awkward.predict(noise=False), plain.predict(noise=False))
    assert_same_means(effect := awkward.effect("a"), plain.effect("a"))
    assert list(effect.labels) == [f"{level} - {a[0]}" for level in a[1:]]
    stated = [sum("Where" in x for x in findings(post.fit, 99)) for post in (plain, awkward)]
    assert stated[0] == stated[1]


@given(LABELS, st.sampled_from(["categorical", "ordinal"]))
def test_renaming_an_outcomes_categories_changes_no_prior(labels, family):
    priors = {"x": po.Normal(0, 1), "dose": po.Normal(0, 2)}
    plain, awkward = (
        build("a ~ x + C(dose) + (1 | g)", frame, family=family, priors=priors)
        for levels in (list("pqr"), labels)
        for frame in [pd.DataFrame(DATA | {"a": pd.Categorical(levels * 20, levels, ordered=True)})]
    )
    assert list(map(repr, awkward.priors.values())) == list(map(repr, plain.priors.values()))
    assert density(awkward) == pytest.approx(density(plain))
    assert awkward.recorded.keys() == awkward.recipe.outline.parameters.keys()


@settings(max_examples=25)
@given(problems(), LABELS, st.lists(st.integers(0, 26), min_size=1, max_size=6))
def test_some_rows_in_any_order_are_predicted_as_among_all(problem, labels, chosen):
    formula, priors, table = problem
    table = labelled(table, labels, labels, labels)
    post = po.fit(formula, table, priors=priors, seed=1)
    some = post.predict({name: values[chosen] for name, values in table.items()}, noise=False)
    assert_allclose(some.draws, post.predict(noise=False).draws[..., chosen], atol=1e-9)
