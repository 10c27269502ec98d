"""Which model functions are proved to treat their rows one by one."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import posteriori as po
from posteriori.data import read_table
from posteriori.kernels import RBF
from posteriori.model import FunctionRecipe

RNG = np.random.default_rng(0)
COUNT = 60
DATA = {
    "x": RNG.uniform(1, 2, COUNT),
    "X": RNG.normal(size=(COUNT, 3)),
    "g": RNG.choice(list("abc"), COUNT),
    "k": RNG.integers(0, 3, COUNT),
    "table": np.array([0.5, 1.5, 2.5]),
    "y": RNG.uniform(1, 2, COUNT),
}


def proof_of(model, data=DATA):
    return FunctionRecipe(model).build(read_table(data)).recipe.row_proof()


def with_mean(mean):
    def model(m, x, X, g, k, table, y):
        m.b, m.v = po.Normal(0, 1), po.Normal(0, 1).per(X.shape[1])
        m.a = po.Normal(0, 1).per(g)
        m.observe(y, po.Normal(mean(m, x, X, g, k, table), 1))

    return model


BY_ROW = [
    lambda m, x, X, g, k, table: m.a[g] + m.b * (x - x.mean()) / np.std(x),
    lambda m, x, X, g, k, table: X @ m.v + (X * m.v).sum(axis=1) + X.max(axis=1),
    lambda m, x, X, g, k, table: (X - X.mean(0)) @ m.v + m.v @ X.T + X[:, 1] + X[..., 0],
    lambda m, x, X, g, k, table: np.column_stack([np.ones_like(x), x, x**2]) @ m.v,
    lambda m, x, X, g, k, table: np.where(g == "a", m.b, special.expit(x)) + np.isin(g, ["b"]),
    lambda m, x, X, g, k, table: m.v[k] + table[k] + m.v[np.digitize(x, [1.3, 1.6])],
    lambda m, x, X, g, k, table: m.b * (x - x[g == "a"].mean()).clip(0).astype(float).round(2),
    lambda m, x, X, g, k, table: po.logsumexp(x.reshape(-1, 1) * m.v, axis=1),
    lambda m, x, X, g, k, table: np.stack([m.b * x, x], 1) @ m.v[:2] + np.interp(x, table, table),
    lambda m, x, X, g, k, table: m.v[np.searchsorted(np.unique(g), g)],
    lambda m, x, X, g, k, table: po.Normal(m.b, x).log_density(x) / float(x.max()),
    lambda m, x, X, g, k, table: RBF(0.5).prior(m, x),
    lambda m, x, X, g, k, table: np.c_[np.ones(len(x)), np.asarray(x, float), k] @ m.v,
    lambda m, x, X, g, k, table: m.v @ np.array([x, np.zeros(x.shape), np.full(len(X), 2.0)]),
]
NOT_BY_ROW = [
    lambda m, x, X, g, k, table: m.b * x * (len(m.b * x) > 3000),
    lambda m, x, X, g, k, table: m.b * x * (len(x) != 3000),
    lambda m, x, X, g, k, table: m.b * x / np.ones(len(x)).sum(),
    lambda m, x, X, g, k, table: m.b * np.ones(len(x)).cumsum(),
    lambda m, x, X, g, k, table: m.b * np.r_[0, x[:-1]],
    lambda m, x, X, g, k, table: m.b * np.concatenate([[0], x[:-1]]),
    lambda m, x, X, g, k, table: m.b * x[::-1],
    lambda m, x, X, g, k, table: m.b * np.roll(x, 1),
    lambda m, x, X, g, k, table: m.b * np.sort(x),
    lambda m, x, X, g, k, table: m.b * x.argsort().argsort(),
    lambda m, x, X, g, k, table: m.b * (x - x[0]),
    lambda m, x, X, g, k, table: m.b * (np.arange(len(x)) >= 3000),
    lambda m, x, X, g, k, table: m.b * (np.arange(x.shape[0]) >= 3000),
    lambda m, x, X, g, k, table: m.b * (np.arange(len(m.b * x)) >= 3000),
    lambda m, x, X, g, k, table: m.b * x / x.size,
    lambda m, x, X, g, k, table: m.b * x / len(m.b * x),
    lambda m, x, X, g, k, table: m.b * x / np.asarray(k).max(),
    lambda m, x, X, g, k, table: m.b * x / max(k),
    lambda m, x, X, g, k, table: m.v[np.unique(g, return_inverse=True)[1]],
    lambda m, x, X, g, k, table: m.v[pd.Categorical(g).codes],
    lambda m, x, X, g, k, table: pd.get_dummies(g).to_numpy(float) @ m.v,
    lambda m, x, X, g, k, table: m.v[pd.cut(x, 3, labels=False)],
    lambda m, x, X, g, k, table: np.cumsum(m.b * x),
    lambda m, x, X, g, k, table: m.a[g] - m.a[g].mean(),
    lambda m, x, X, g, k, table: (m.b * x)[::-1],
    lambda m, x, X, g, k, table: np.concatenate([(m.b * x)[:40], (2 * m.b * x)[40:]]),
    lambda m, x, X, g, k, table: X @ (X.T @ X) @ m.v,
    lambda m, x, X, g, k, table: m.b * X.T.reshape(-1, 3)[:, 0],
    lambda m, x, X, g, k, table: m.b * np.abs(x[:, None] - x).min(axis=1),
    lambda m, x, X, g, k, table: po.softmax(x) * m.b,
    lambda m, x, X, g, k, table: po.scan(lambda s, x: (0.5 * s + x,) * 2, 0.0, x)[1] * m.b,
    lambda m, x, X, g, k, table: m.b * np.bincount(k)[k],
]


@pytest.mark.parametrize("mean", BY_ROW)
def test_row_by_row_uses_and_frozen_summaries_are_proved(mean):
    assert proof_of(with_mean(mean)).obstacle == ""


@pytest.mark.parametrize("mean", NOT_BY_ROW)
def test_other_uses_are_not(mean):
    assert not proof_of(with_mean(mean)).holds


@pytest.mark.parametrize(
    "family",
    [
        lambda p, x, k: (k, po.Binomial(k + 2, p)),
        lambda p, x, k: (k, po.BetaBinomial(k + 2, p, x)),
        lambda p, x, k: (k, po.Poisson(p * x)),
        lambda p, x, k: (k > 0, po.Bernoulli(p / x)),
        lambda p, x, k: (x, po.Gamma(2, rate=p * (k + 1))),
        lambda p, x, k: (np.log(x), po.StudentT(4, p, k + 1)),
        lambda p, x, k: (x, po.Censored(po.Exponential(rate=p), right=k == 0)),
        lambda p, x, k: (x, po.Truncated(po.Normal(p, 1), low=k / 3)),
        lambda p, x, k: (k, po.Categorical(po.softmax(np.stack([p * x, x, 0 * x], 1)))),
        lambda p, x, k: (x, po.Mixture([p, 1 - p], [po.Normal(k, 1), po.Normal(0, 2)])),
        lambda p, x, k: (np.stack([x, k], 1), po.Normal(p, x[:, None])),
        lambda p, x, k: (
            np.stack([x, k], 1),
            po.MultivariateNormal(p * x[:, None] * [1, 2], cov=np.eye(2)),
        ),
    ],
)
def test_families_take_columns_as_parameters(family):
    def model(m, x, k):
        m.p = po.Beta(1, 1)
        m.observe(*family(m.p, x, k))

    assert proof_of(model).obstacle == ""


def test_series_and_predictors_of_groups_are_proved():
    def model(m, t, g, u, y):
        m.slope = po.Normal(0, 1)
        m.a = po.Normal(m.slope * u, 1).per(g)
        m.level = po.RandomWalk(1, start=po.Normal(0, 1)).over(t).per(g)
        m.observe(y, po.Normal(m.level[t, g] + m.a[g], 1), weights=u + 1)

    data = DATA | {"t": np.arange(COUNT) // 3, "u": (DATA["g"] == "a") * 1.0}
    assert proof_of(model, data).obstacle == ""


def test_an_escape_counts_although_the_function_catches_the_error():
    def model(m, x, y):
        try:
            size = x.size
        except Exception:
            size = COUNT
        m.b = po.Normal(0, 1)
        m.observe(y, po.Normal(m.b / size, 1))

    assert "size = x.size" in proof_of(model).obstacle
