"""Updates of draws match a fit to all the rows, whichever way they take."""

import numpy as np
import pytest

import posteriori as po
from posteriori.diagnostics import mcse_mean, mcse_sd

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1000, 4))
DATA = {"X": X, "g": np.minimum(RNG.integers(6, size=1000), np.arange(1000) // 120 + 1)}
DATA["y"] = 1.0 * (RNG.random(1000) < po.expit(X @ [1, -1, 0.5, 0] + DATA["g"] / 5))


def rows(start, stop):
    return {name: x[start:stop] for name, x in DATA.items()}


def logistic(m, X, y):
    m.b = po.StudentT(5, 0, 2).per(4)
    m.observe(y, po.Bernoulli(po.expit(X @ m.b)))


def grouped(m, X, g, y):
    m.b = po.Normal(0, 2).per(4)
    m.tau = po.Gamma(4, rate=8)
    m.a = po.Normal(0, m.tau).per(g)
    m.observe(y, po.Bernoulli(po.expit(X @ m.b + m.a[g])))


def lagged(m, X, y):
    m.b = po.Normal(0, 2).per(4)
    m.observe(y[1:], po.Bernoulli(po.expit(X[1:] @ m.b + 3 * m.b[3] * y[:-1])))


def assert_same(post, model, count):
    batch = po.fit(model, rows(0, count), seed=9)
    assert post.ok and post.rows == batch.rows
    for name in batch:
        a, b = post[name], batch[name]
        assert a.labels == b.labels
        assert np.all(abs(a.mean - b.mean) < 5 * np.hypot(mcse_mean(a.draws), mcse_mean(b.draws)))
        assert np.all(abs(a.sd - b.sd) < 5 * np.hypot(mcse_sd(a.draws), mcse_sd(b.draws)))


@pytest.mark.parametrize(
    "model, first, last, way",
    [
        (logistic, 500, 505, "Reweighted"),
        (logistic, 300, 600, "moved"),
        (logistic, 10, 1000, "by a new fit"),
        (grouped, 480, 490, "Reweighted"),  # with a new group
        (grouped, 200, 1000, "by a new fit"),
        (lagged, 500, 505, "by a new fit"),
    ],
)
def test_each_way_matches_the_batch_fit(model, first, last, way):
    post = po.fit(model, rows(0, first), seed=1).update(rows(first, last))
    assert way in post.explain()
    assert_same(post, model, last)


def test_fifty_updates_in_a_row():
    post = po.fit(logistic, rows(0, 500), seed=1)
    for start in range(500, 1000, 10):
        post = post.update(rows(start, start + 10))
    assert_same(post, logistic, 1000)
    assert post.explain().count("Updated") <= 2
    batch = po.fit(logistic, DATA, seed=2)
    assert post.log_evidence == pytest.approx(batch.log_evidence, abs=0.1)
