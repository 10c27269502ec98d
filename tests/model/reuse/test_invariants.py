"""Over generated functions, formulas and tables: `predict` and `update` mean what `fit` meant."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import posteriori as po

BY_ROW = {
    "line": lambda x, g: x,
    "kink": lambda x, g: np.maximum(x - 0.3, 0) ** 2,
    "flag": lambda x, g: np.where(g == "b", x, x > 1.5),
}
# A row's value follows from its own, given the set of all rows.
BY_SET = {
    "codes": lambda x, g: np.unique(g, return_inverse=True)[1],
    "categories": lambda x, g: pd.Categorical(g).codes,
    "dummy": lambda x, g: pd.get_dummies(g).to_numpy(float)[:, 0],
    "first seen": lambda x, g: pd.factorize(g)[0],
    "bins": lambda x, g: pd.cut(x, 3, labels=False),
    "ones": lambda x, g: np.ones(len(x)),
    "copied": lambda x, g: np.array(x.tolist()),
    "from the first": lambda x, g: x - x[0],
}
ACROSS_ROWS = {
    "lag": lambda x, g: np.r_[0, x[:-1]],
    "rare lag": lambda x, g: np.r_[0, x[:-1] > 2],
    "rank": lambda x, g: x.argsort(kind="stable").argsort(),
    "position": lambda x, g: np.arange(len(x)) / 100,
    "late step": lambda x, g: np.arange(len(x)) >= 2150,
    "sorted": lambda x, g: np.sort(x),
    "length": lambda x, g: x * 10 / len(x),
    "total": lambda x, g: np.cumsum(x) / 10,
    "centred by hand": lambda x, g: x - np.asarray(x).mean(),
    "group's mean": lambda x, g: pd.Series(x).groupby(np.asarray(g)).transform("mean").to_numpy(),
}
TERMS = BY_ROW | BY_SET | ACROSS_ROWS
FORMULAS = ["y ~ x", "y ~ x + (1 | g)", "y ~ I(x^2) + (1 | g) + (1 | g:h)", "y ~ x:h + (0 + x | g)"]
PRIORS = {"Intercept": po.Normal(0, 9), "coefficients": po.Normal(0, 3), "sigma": 1}

seeds = st.integers(0, 2**16)
terms = st.lists(st.sampled_from(sorted(TERMS)), min_size=1, max_size=2)
functions = st.tuples(terms, st.sampled_from(["none", "own", "centred"]))
models = st.one_of(functions, functions, st.sampled_from(FORMULAS))
quickly = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def stated(model):
    """The function or the formula, and its options. Each has a closed form."""
    if isinstance(model, str):
        return model, {"priors": PRIORS | ({"sd": 2} if "|" in model else {})}
    names, effects = model

    def function(m, x, g, y):
        m.b = po.Normal(0, 3).per(len(names))
        mean = sum(m.b[k] * TERMS[name](x, g) for k, name in enumerate(names))
        if effects != "none":
            m.a = po.Normal(0, 2).per(g)
            mean = mean + (m.a if effects == "own" else m.a - m.a.mean())[g]
        m.observe(y, po.Normal(mean, 1))

    return function, {}


def fit(model, data):
    function, options = stated(model)
    return po.fit(function, data, seed=1, draws=10, **options)


def table(seed, count, labels="bcd"):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, count))
    y[rng.random(count) < 0.05 * (seed % 2)] = np.nan
    g, h = np.resize(list(labels), count), np.resize(list("uuv"), count)
    return pd.DataFrame({"x": x, "g": rng.permutation(g), "h": rng.permutation(h), "y": y + x})


def expected(post, rows):
    return post.predict(rows.drop(columns="y"), noise=False).mean


@quickly
@given(models, seeds, st.lists(st.integers(0, 29), min_size=1, max_size=8))
def test_fitted_rows_in_any_order_are_predicted_as_in_the_whole_or_refused(model, seed, chosen):
    data = table(2 * seed, 30)
    post = fit(model, data)
    may_refuse = not isinstance(model, str) and not ACROSS_ROWS.keys().isdisjoint(model[0])
    with suppress(*[po.ModelError] * may_refuse):
        whole = post.predict(noise=False).mean
        assert_allclose(expected(post, data.iloc[chosen]), whole[chosen], atol=1e-9)


@quickly
@given(models, seeds, st.sampled_from("abz"))
def test_a_row_is_predicted_alike_beside_any_other_or_refused(model, seed, label):
    data, other = table(2 * seed, 30), table(seed, 2, label)
    post = fit(model, data)
    with suppress(po.ModelError):
        found = expected(post, pd.concat([other, data[:3]]))[2:]
        assert_allclose(found, post.predict(noise=False).mean[:3], atol=1e-9)


@quickly
@given(models, seeds, st.sampled_from([30, 2100]), st.sampled_from(["bc", "a", "z"]), st.booleans())
def test_an_update_equals_a_refit(model, seed, count, labels, is_saved):
    parts = [table(seed, count), table(seed + 1, 1, "b"), table(seed + 2, 80, labels)]
    post = fit(model, parts[0])
    for more in parts[1:]:
        if is_saved:
            with tempfile.TemporaryDirectory() as folder:
                post.save(path := Path(folder, "saved.fit"))
                post = po.load(path, model=stated(model)[0])
        post = post.update(more)
    whole = fit(model, pd.concat(parts))
    assert post.rows == whole.rows and list(post) == list(whole)
    assert post.log_evidence == pytest.approx(whole.log_evidence, rel=1e-8)
    for name in whole:
        assert_allclose(post[name].mean, whole[name].mean, atol=1e-7)


@quickly
@given(
    st.one_of(st.sampled_from(FORMULAS), st.tuples(st.just(["kink"]), st.just("own"))),
    seeds,
    st.permutations(["1", "x1", "a:b", "[2,3]", "Åre", "z z", "-"]),
)
def test_renaming_labels_changes_no_answer(model, seed, names):
    parts = [table(seed, 30), table(seed + 1, 9, "ab"), table(seed + 2, 6, "abz")]
    renamed = [part.assign(g=part.g.map(dict(zip("abcdz", names, strict=False)))) for part in parts]
    ours, theirs = (
        expected(fit(model, old).update(more), new) for old, more, new in (parts, renamed)
    )
    assert_allclose(ours, theirs, atol=1e-8)
