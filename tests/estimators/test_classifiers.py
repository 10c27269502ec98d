import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn import naive_bayes
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.neighbors import KernelDensity

import posteriori as po
from posteriori import conjugate
from posteriori.estimators import GenerativeClassifier, NaiveBayes

PLAIN = {"plug_in": True, "prior_rows": 0}
SIX = np.array([[1.0, 10], [2, 30], [3, 20], [5, 20], [6, 10], [7, 30]]), np.array(list("AAABBB"))
KINDS = {"visits": "count", "w1": "words", "w2": "words"}


def counts(classes=3, rows=60, size=15):
    rng = np.random.default_rng(classes)
    y = np.arange(rows) % classes
    return rng.poisson(rng.gamma(0.4, 6, (classes, size))[y]), y


def mixed_table(rows=90, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 3
    frame = pd.DataFrame(
        {
            "size": rng.normal(y, 1 + y),
            "age": pd.array(rng.integers(9, size=rows) + y, dtype="Int64"),
            "colour": np.array(["red", "NA", "blue", "grey"])[y + rng.integers(2, size=rows)],
            "flag": pd.array(rng.random(rows) < 0.2 + 0.3 * y, dtype="boolean"),
            "visits": rng.poisson(1 + y),
            "w1": rng.poisson(1 + 5 * y),
            "w2": rng.poisson(3, rows),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.15), np.array(["a", "b", "c"])[y]


@pytest.mark.parametrize("model", [NaiveBayes, GenerativeClassifier])
@pytest.mark.parametrize("settings", [{}, PLAIN])
def test_neither_units_nor_batches_matter(model, settings):
    (x, y), query, units = SIX, np.array([[3.5, 20]]), np.array([1e-6, 1e6])
    expected = model(**settings).fit(x, y).predict_proba(query)
    assert expected[0, 0] > 0.5
    assert_allclose(model(**settings).fit(x * units, y).predict_proba(query * units), expected)
    assert_allclose(model(**settings).fit(x + 1e9, y).predict_proba(query + 1e9), expected, 1e-6)
    streamed = model(**settings)
    for k in range(6):
        streamed.partial_fit(x[k : k + 1], y[k : k + 1], classes=["A", "B"])
        assert np.isfinite(streamed.predict_proba(query)).all()
    assert_allclose(streamed.predict_proba(query), expected)


def test_plain_variances_give_the_textbook_answer():
    found = NaiveBayes(**PLAIN).fit(*SIX).predict_proba([[3.5, 20]])
    assert found[0, 0] == pytest.approx(0.9526, abs=5e-5)


@pytest.mark.parametrize("model", [NaiveBayes, GenerativeClassifier])
def test_class_priors_in_any_form(model):
    x, y, shares = np.zeros((6, 1)), list("cabcab"), [0.7, 0.2, 0.1]
    by_name = {"c": 0.1, "a": 0.7, "b": 0.2}
    for priors in (shares, np.array(shares), by_name, pd.Series(by_name)):
        assert_allclose(model(priors=priors).fit(x, y).predict_proba([[5.0]]), [shares])
    for priors in ([1.2, -0.1, -0.1], [0.5, 0.5], {"a": 1}, "even"):
        with pytest.raises(po.ModelError, match="'priors'"):
            model(priors=priors).fit(x, y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("kind", ["words", "binary"])
def test_tallies_agree_with_scikit_learn(kind, form, classes):
    x, y = counts(classes)
    weights = np.linspace(0.5, 2, len(y))
    peer = {"words": naive_bayes.MultinomialNB, "binary": naive_bayes.BernoulliNB}[kind](alpha=0.3)
    ours = NaiveBayes(kind, alpha=0.3, **PLAIN)
    found = [m.fit(form(x), y, weights).predict_log_proba(form(x / 3)) for m in (ours, peer)]
    assert_allclose(*found, atol=1e-8)


def test_numbers_and_labels_agree_with_scikit_learn():
    x, y = load_wine(return_X_y=True)
    codes = (x > x.mean(0)) + 1 * (x > np.quantile(x, 0.9, axis=0))
    for ours, peer, data in [
        (NaiveBayes(**PLAIN), naive_bayes.GaussianNB(var_smoothing=0), x),
        (NaiveBayes("categorical", prior_rows=0), naive_bayes.CategoricalNB(), codes),
        (GenerativeClassifier(**PLAIN), QuadraticDiscriminantAnalysis(), x),
    ]:
        assert_allclose(*(m.fit(data, y).predict_proba(data) for m in (ours, peer)), atol=1e-8)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("weight", [1, 1e4])
def test_words_follow_the_dirichlet_multinomial(classes, weight):
    x, y = counts(classes, size=500)
    model = NaiveBayes().fit(sparse.csr_array(x), y, np.full(len(y), weight))
    urns = [1 + weight * x[y == k].sum(0) for k in range(classes)]
    logs = np.array([stats.dirichlet_multinomial(urn, x.sum(1)).logpmf(x) for urn in urns]).T
    assert_allclose(model.predict_log_proba(x), special.log_softmax(logs, axis=1), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "plug_in"), [("words", False), ("words", True), ("binary", False)]
)
@pytest.mark.parametrize("classes", [1, 2, 3, 8, 9, 20])
def test_a_text_scores_the_same_alone_as_among_many(kind, classes, plug_in):
    rng = np.random.default_rng(classes)
    x = sparse.random_array((400, 2000), density=0.015, format="csr", rng=rng)
    x.data = rng.choice([0, 0.5, 1, 1, 2, 2.5, 3, 1500, np.nan], x.nnz)
    x = sparse.vstack([sparse.csr_array((1, 2000)), x], "csr")
    model = NaiveBayes(kind, alpha=0.2, plug_in=plug_in).fit(x, np.arange(401) % classes)
    alone = [model.predict_joint_log_proba(x[[k]])[0] for k in range(70)]
    assert_allclose(alone, model.predict_joint_log_proba(x)[:70], rtol=1e-10)
    twice = sparse.csr_array(([1, 2, 1], [7, 0, 7], [0, 3]), shape=(1, 2000))
    assert_allclose(model.predict_proba(twice), model.predict_proba(twice.toarray()))
    with pytest.raises(po.DataError, match="-1 in row 0 of column 7"):
        model.predict(sparse.csr_array(([-1], [7], [0, 1]), shape=(1, 2000)))


@pytest.mark.parametrize("weight", [1, 1e3, 1e12])
def test_numbers_follow_student_t_at_any_weight(weight):
    x, y = SIX[0][:, :1], SIX[1]
    model = NaiveBayes(priors=[1, 1]).fit(x, y, np.full(6, weight))
    variance = x.var()
    within = (4 * weight + variance) / (6 * weight + 1)
    prior = conjugate.NormalInverseGamma(x.mean(), 5 * within / variance, 2.5, 2.5 * within)
    bells = [prior.update(x[y == k, 0], weights=weight).predictive() for k in "AB"]
    expected = [stats.t(bell.df, bell.loc, bell.scale).logpdf(3.5) for bell in bells]
    assert_allclose(model.predict_joint_log_proba([[3.5]])[0] + np.log(2), expected, rtol=1e-10)


def test_a_word_stored_twice_or_out_of_order_counts_the_same():
    model = NaiveBayes("words").fit(*counts(size=3))
    untidy = sparse.csr_array(([1, 2, 1, 1, 1], [2, 0, 2, 1, 0], [0, 3, 5]), shape=(2, 3))
    assert_allclose(model.predict_proba(untidy), model.predict_proba([[2, 0, 2], [1, 1, 0]]))
    assert untidy.nnz == 5


def test_counts_follow_the_negative_binomial():
    x, y = counts(size=1)
    shapes, rate = [1 + x[y == k].sum() for k in range(3)], 1 / x.mean() + 20
    expected = special.log_softmax(stats.nbinom(shapes, rate / (rate + 1)).logpmf(x), axis=1)
    assert_allclose(NaiveBayes("count").fit(x, y).predict_log_proba(x), expected, atol=1e-9)


@pytest.mark.parametrize("plug_in", [False, True])
@pytest.mark.parametrize("data", ["mixed", "wide"])
def test_shares_add_up_to_the_compiled_decision(plug_in, data):
    x, y = mixed_table()
    if data == "wide":
        x = pd.DataFrame(np.random.default_rng(0).standard_cauchy((len(y), 150)))
    model = NaiveBayes(KINDS if data == "mixed" else None, plug_in=plug_in).fit(x, y)
    for k, expected in enumerate(model.predict_log_proba(x)[:15]):
        total = model.explain(x.iloc[[k]]).sum().to_numpy()
        assert_allclose(special.log_softmax(total), expected, rtol=1e-9, atol=1e-9)


def test_a_table_is_the_product_of_its_columns_known_cells():
    x, y = mixed_table()
    model = NaiveBayes(KINDS).fit(x, y)
    assert model.kinds_[:5] == ["numeric", "numeric", "categorical", "binary", "count"]
    total = np.zeros((len(y), 3))
    for name, kind in zip(x.columns[:5], model.kinds_, strict=False):
        known = x[name].notna().to_numpy()
        own = NaiveBayes(kind, priors=[1, 1, 1]).fit(x.loc[known, [name]], y[known])
        total[known] += own.predict_log_proba(x.loc[known, [name]])
    words = x[["w1", "w2"]].fillna(0)
    total += NaiveBayes("words").fit(words, y).predict_log_proba(words)
    assert_allclose(model.predict_proba(x), special.softmax(total, axis=1), atol=1e-12)


@given(st.integers(1, 12), st.integers(0, 5))
def test_any_batching_of_a_table_equals_one_fit(batch, seed):
    x, y = mixed_table(12, seed)
    streamed = NaiveBayes(KINDS)
    for k in range(0, 12, batch):
        streamed.partial_fit(x[k : k + batch], y[k : k + batch], classes=["a", "b", "c"])
    assert_allclose(streamed.predict_proba(x), NaiveBayes(KINDS).fit(x, y).predict_proba(x))


def test_a_table_that_is_read_after_every_row_equals_one_fit():
    (x, y), streamed = mixed_table(70), NaiveBayes(KINDS)
    for k in range(70):
        streamed.partial_fit(x[k : k + 1], y[k : k + 1], classes=["a", "b", "c"])
        last = streamed.predict_proba(x[:9])
    assert_allclose(last, NaiveBayes(KINDS).fit(x, y).predict_proba(x)[:9])


def test_many_flags_that_are_nearly_always_set():
    x, y = np.random.default_rng(0).random((40, 300)) < 0.99, np.arange(40) % 2
    models = NaiveBayes(alpha=1e-6, **PLAIN), naive_bayes.BernoulliNB(alpha=1e-6)
    assert_allclose(*(each.fit(x, y).predict_joint_log_proba(x) for each in models), rtol=1e-6)


def test_sparse_rows_fed_singly_equal_one_fit():
    x, y = counts(rows=300)
    x, model = sparse.csr_matrix(x), NaiveBayes()
    for k in range(300):
        model.partial_fit(x[k], y[k : k + 1], classes=[0, 1, 2])
    assert_allclose(model.predict_proba(x), NaiveBayes().fit(x, y).predict_proba(x))


def test_unseen_labels_say_nothing_and_far_values_still_give_probabilities():
    model = NaiveBayes().fit([["red", 1], ["red", 2], ["blue", 5], ["blue", 7]], [0, 0, 1, 1])
    found = model.predict_proba([["green", 3], [None, 3], ["red", 1e200]])
    assert_array_equal(found[0], found[1])
    assert_allclose(found.sum(1), 1)


def test_costs_move_the_decision_but_not_the_probabilities():
    query = np.linspace(2, 8, 200)[:, None] * [1, 0] + [0, 20]
    for costs in ([[0, 9], [1, 0]], {("A", "B"): 9}):
        model = NaiveBayes(costs=costs).fit(*SIX)
        assert_array_equal(model.predict(query) == "B", model.predict_proba(query)[:, 1] > 0.9)


@pytest.mark.parametrize(
    ("kinds", "value", "message"),
    [
        ("count", 2.5, "2.5 in row 1 of column 1.*whole numbers"),
        ("words", -1, "-1.0 in row 1 of column 1"),
        ("words", np.inf, "inf in row 1 of column 1"),
        ("numeric", "tall", "'tall' in row 1 of column 1"),
        ("gaussian", 1, "'kinds' cannot be 'gaussian'"),
        ({5: "count"}, 1, "no column of X"),
    ],
)
def test_a_bad_cell_or_kind_is_named(kinds, value, message):
    with pytest.raises(ValueError, match=message):
        NaiveBayes(kinds).fit([[1.0, 2], [3, value]], [0, 1])


def test_bad_word_counts_and_new_classes_are_refused_later_too():
    model = NaiveBayes("words").fit(*SIX)
    with pytest.raises(po.DataError, match="row 0 of column 1"):
        model.predict([[1, -2]])
    with pytest.raises(po.DataError, match="classes="):
        model.partial_fit([[1, 2]], ["C"])


def test_any_density_serves_as_a_class():
    x, y = SIX[0][:, :1], SIX[1]
    belief = conjugate.NormalMean(0, 10, noise_sd=1)
    density = {"A": belief, "B": po.Normal(6, 2)}
    found = GenerativeClassifier(density).fit(x, y).predict_proba([[4.0]])
    joint = np.array([stats.norm(6 / 3.01, (1 + 1 / 3.01) ** 0.5).pdf(4), stats.norm(6, 2).pdf(4)])
    assert_allclose(found[0], joint / joint.sum())
    found = GenerativeClassifier(KernelDensity()).fit(x, y).predict_proba([[3.5]])
    joint = stats.norm(x.reshape(2, 3)).pdf(3.5).sum(1)
    assert_allclose(found[0], joint / joint.sum())
    with pytest.raises(po.DataError, match="Row 0"):
        GenerativeClassifier(po.Uniform(0, 1)).fit(x, y).predict([[2.0]])


def test_the_spam_example_nears_the_best_possible_score(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "spam.py"))
    scores = example["main"](tmp_path / "spam.png")
    assert scores["true model"] < scores["posterior predictive"] < scores["true model"] + 0.06
    assert (tmp_path / "spam.png").stat().st_size > 10_000


@pytest.mark.parametrize("model", [NaiveBayes, GenerativeClassifier])
def test_labelled_costs_and_priors_go_by_their_labels(model):
    x, y = SIX
    new = np.column_stack([np.linspace(1, 7, 50), np.full(50, 20)])
    expected = model(costs={("B", "A"): 50}).fit(x, y).predict(new)
    backwards = pd.DataFrame([[0, 50], [1, 0]], ["B", "A"], ["B", "A"])
    for costs in (backwards, backwards[["A", "B"]], pd.DataFrame([[0, 1], [50, 0]])):
        assert_array_equal(model(costs=costs).fit(x, y).predict(new), expected)
    assert (model().fit(x, y).predict(new) != expected).any()
    with pytest.raises(po.ModelError, match="'priors' has keys"):
        model(priors=pd.Series({"B": 0.9, "a": 0.1})).fit(x, y)
