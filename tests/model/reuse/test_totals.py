"""What follows the number of rows must do so through an update."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po


def pooled_count(m, x, y):
    m.b = po.Gamma(1, rate=1)
    m.observe((y > 3).sum(), po.Poisson(m.b * x.sum()))


def pooled_trials(m, x, y):
    m.b = po.Beta(1, 1)
    m.observe((y > 3).sum(), po.Binomial((x > 0).sum(), m.b))


def mean_and_error(m, x, y):
    m.b = po.Normal(0, 10)
    m.observe(y.mean(), po.Normal(m.b, y.std() / np.sqrt(len(y))))


def mean_by_hand(m, x, y):
    m.b = po.Normal(0, 10)
    m.observe(y, po.Normal(m.b * (x - x.sum() / len(x)), 1))


def scaled_weights(m, x, y):
    m.b = po.Normal(0, 10)
    m.observe(y, po.Normal(m.b, 1), weights=x * len(x) / x.sum())


def size_of_an_expression(m, x, y):
    m.slope = po.Normal(0, 10)
    mean = m.slope * x
    m.b = m.slope * mean.size
    m.observe(y, po.Normal(mean, 1))


@pytest.mark.parametrize("count", [50, 2100])
@pytest.mark.parametrize(
    "model",
    [
        pooled_count,
        pooled_trials,
        mean_and_error,
        mean_by_hand,
        scaled_weights,
        size_of_an_expression,
    ],
)
def test_an_update_equals_a_refit(model, count, tmp_path):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(1, 3, 3 * count))
    rows = {"x": x, "y": 2 * x + rng.normal(size=3 * count)}
    first, second, third = ({k: v[i * count :][:count] for k, v in rows.items()} for i in range(3))
    po.fit(model, first, seed=1).update(second).save(tmp_path / "fit")
    got = po.load(tmp_path / "fit", model=model).update(third)["b"]
    refit = po.fit(model, rows, seed=1)["b"]
    assert_allclose([got.mean, got.sd], [refit.mean, refit.sd], rtol=1e-6)
