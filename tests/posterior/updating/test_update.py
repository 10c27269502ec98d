"""`update` gives what `fit` gives on the old rows followed by the new."""

import gc
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po

PRIORS = {"Intercept": po.Normal(0, 9), "coefficients": po.Normal(0, 3), "sigma": 1, "sd": 2}


def rows(seed, n, labels=("a", "b", "c")):
    rng = np.random.default_rng(seed)
    x = rng.normal(3, 1, n)
    g, h = rng.choice(labels, n), rng.choice(["u", "v"], n)
    return {"x": x, "g": g, "h": h, "y": 1 + x + rng.normal(size=n)}


def joined(*parts):
    return {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}


def assert_same(post, whole):
    assert post.rows == whole.rows and list(post) == list(whole)
    for name in whole:
        assert post[name].labels == whole[name].labels
        assert_allclose(post[name].mean, whole[name].mean, rtol=1e-9, atol=1e-11)
        assert_allclose(post[name].sd, whole[name].sd, rtol=1e-9)


def grouped(m, x, g, y):
    m.b = po.Normal(0, 3)
    m.a = po.Normal(0, 2).per(g)
    m.observe(y, po.Normal(m.a[g] + m.b * x, 1))


@pytest.mark.parametrize("first", [50, 2500])
@pytest.mark.parametrize("model", [grouped, "y ~ x + h + (1 | g)", "y ~ x + (1 | g:h)"])
def test_new_groups_and_missing_rows(model, first):
    options = {"priors": PRIORS} if isinstance(model, str) else {}
    parts = [rows(0, first), rows(1, 9, ["b", "aa"]), rows(2, 1), rows(3, 1, ["z"]), rows(4, 30)]
    parts[0]["y"][[0, 7]] = parts[2]["y"][0] = np.nan
    post = po.fit(model, parts[0], **options)
    for more in parts[1:]:
        post = post.update(more)
    whole = po.fit(model, joined(*parts), **options)
    assert_same(post, whole)
    assert post.log_evidence == pytest.approx(whole.log_evidence, rel=1e-11)
    new = rows(5, 6, ["z", "a", "unseen"])
    assert_allclose(post.predict(new).interval(), whole.predict(new).interval())
    if first > 2000:
        with pytest.raises(po.ModelError, match="does not keep"):
            post.predict()
    else:
        assert_allclose(post.predict().mean, whole.predict().mean)


@pytest.mark.parametrize("labels", [("001", "01", "1"), ("7", "8", "x", "y", "z"), (3, 10, 200)])
def test_labels_stay_as_they_were_written(labels):
    parts = [rows(0, 2500, labels), rows(1, 3, labels[-1:]), rows(2, 3, labels[:1])]
    post = po.fit(grouped, parts[0]).update(parts[1]).update(parts[2])
    assert_same(post, po.fit(grouped, joined(*parts)))


def test_new_labels_of_a_computed_grouping_outlast_their_rows(tmp_path):
    def model(m, x, y):
        m.a = po.Normal(0, 9).per(np.floor(x / 10))
        m.observe(y, po.Normal(m.a[np.floor(x / 10)], 1))

    parts = [rows(0, 2500), rows(1, 5), rows(2, 5), rows(3, 5)]
    parts[1]["x"] += 20
    parts[2]["x"] += 10
    post = po.fit(model, parts[0]).update(parts[1]).update(parts[2])
    post.save(tmp_path / "a.fit")
    post = po.load(tmp_path / "a.fit", model=model).update(parts[3])
    assert_same(post, po.fit(model, joined(*parts)))


def lagged(m, y):
    m.b = po.Normal(0, 1)
    m.observe(y[1:], po.Normal(m.b * y[:-1], 1))


def trend(m, y):
    m.b = po.Normal(0, 1)
    m.observe(y, po.Normal(m.b * np.arange(len(y)), 1))


def prior_from_length(m, y):
    m.b = po.Normal(0, 1 / len(y))
    m.observe(y, po.Normal(m.b, 1))


def earlier_study(m, y):
    m.b = po.Normal(0, 1)
    m.observe(3.0, po.Normal(m.b, 0.01))
    m.observe(y, po.Normal(m.b, 1))


def observed_mean(m, y):
    m.b = po.Normal(0, 1)
    m.observe(y.mean(), po.Normal(m.b, len(y) ** -0.5))


def running_total(m, y):
    m.b = po.Normal(0, 1)
    m.observe(np.cumsum(y), po.Normal(m.b, 1))


@pytest.mark.parametrize(
    "model", [lagged, trend, prior_from_length, earlier_study, observed_mean, running_total]
)
def test_rows_that_depend_on_each_other_are_kept(model):
    parts = [rows(0, 2500), rows(1, 40), rows(2, 5)]
    post = po.fit(model, parts[0]).update(parts[1]).update(parts[2])
    assert_same(post, po.fit(model, joined(*parts)))


def test_summaries_stay_frozen_in_a_refit():
    old, new = rows(0, 30), rows(1, 30)
    new["x"] += 10

    def model(m, x, y, centre=None):
        m.a, m.b, m.sigma = po.Normal(0, 10), po.Normal(0, 10), po.HalfNormal(5)
        m.observe(y, po.Normal(m.a + m.b * (x - (centre or x.mean())), m.sigma))

    post = po.fit(model, old, seed=1).update(new)
    assert_same(post, po.fit(model, joined(old, new) | {"centre": old["x"].mean()}, seed=1))


def test_single_values_and_vectors_are_rows_and_priors_count_once():
    def coin(m, heads, n, strength):
        m.p = po.Beta(strength, strength)
        m.observe(heads, po.Binomial(n, m.p))

    post = po.fit(coin, {"heads": 3, "n": 10, "strength": 2})
    for n in (5, 10):
        post = post.update({"heads": 1, "n": n, "strength": 2})
    assert (post["p"].exact.a, post["p"].exact.b) == (7, 22)
    with pytest.raises(po.DataError, match="'n'"):
        post.update({"heads": 1, "strength": 2})

    def die(m, counts, prior):
        m.p = po.Dirichlet(prior)
        m.observe(counts, po.Multinomial(6, m.p))

    post = po.fit(die, {"counts": [1, 2, 3], "prior": [1, 1, 1]})
    for counts in ([6, 0, 0], [0, 3, 3], [2, 2, 2]):
        post = post.update({"counts": counts})
    assert_allclose(post["p"].mean, np.array([10, 8, 9]) / 27)


def test_memory_does_not_grow_with_the_rows():
    post = po.fit(grouped, rows(0, 2500)).update(rows(1, 5))
    tracemalloc.start()
    for seed in range(5):
        post = post.update(rows(seed, 20_000, ["a", f"new {seed}"]))
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert post.rows == 102_505 and held < 100_000


def test_one_row_of_a_matrix_and_the_row_in_a_message():
    def model(m, x, y):
        m.b = po.Normal(0, 1).per(3)
        m.observe(y, po.Normal(x @ m.b, 1))

    x = np.random.default_rng(0).normal(size=(2501, 3))
    post = po.fit(model, {"x": x[:-1], "y": x[:-1, 0]}).update({"x": x[-1], "y": x[-1, 0]})
    assert_same(post, po.fit(model, {"x": x, "y": x[:, 0]}))
    with pytest.raises(po.DataError, match="'y' is inf in row 1 "):
        post.update({"x": x[:2], "y": [0, np.inf]})


def test_c26_a_long_stream_far_from_the_origin():
    def model(m, x, y):
        m.a, m.b = po.Normal(0, 1e8), po.Normal(0, 1e8)
        m.observe(y, po.Normal(m.a + m.b * x, 0.5))

    i = np.arange(10_000)
    x, y = 1.7e9 + i, 5 + 0.002 * i + 0.5 * (-1.0) ** i
    post = po.fit(model, {"x": x[0], "y": y[0]})
    for part in np.array_split(i[1:], 100):
        post = post.update({"x": x[part], "y": y[part]})
    assert post["b"].mean == pytest.approx(0.00199997, abs=1e-8)
    assert post["b"].sd == pytest.approx(1.732e-6, rel=1e-3)


def counted(m, g, k, n):
    m.p = po.Beta(1, 1).per(g)
    m.observe(k, po.Binomial(n, m.p[g]))


def rising(m, x, k):
    m.b = po.Normal(0, 1)
    m.observe(k, po.Poisson(np.exp(m.b * x)))


def lagging(m, x, k):
    m.b = po.Normal(0, 1)
    m.observe(k, po.Poisson(np.exp(m.b * (x - x[40]))))


@pytest.mark.parametrize("count", [60, 3000])
@pytest.mark.parametrize(
    ("model", "column", "value"),
    [
        (counted, "k", 11),
        (counted, "n", -1),
        (counted, "g", None),
        (rising, "k", 0.5),
        (rising, "x", np.nan),
        (lagging, "k", -1),
        ("x ~ k + g", "g", "new"),
        ("x ~ k", "k", "many"),
        ("x ~ log(n) + (1 | g)", "n", -1),
        ("x ~ k + (1 | g)", "x", np.inf),
    ],
)
def test_an_error_names_the_row_of_the_new_data(model, column, value, count):
    rng = np.random.default_rng(0)
    data = {"g": rng.choice(list("abc"), count), "x": rng.normal(size=count)}
    data |= {"k": rng.binomial(3, 0.4, count), "n": rng.integers(5, 9, count)}
    more = {name: values[:5].tolist() for name, values in data.items()}
    more[column][3] = value
    with pytest.raises(ValueError, match=r"(row|position) 3\b"):
        po.fit(model, data, seed=1, draws=200).update(more)
