"""The expected outcome of a symmetric family is its centre, also where it has no mean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po

X = np.linspace(0, 10, 30)
Y = 1 + 2 * X + np.random.default_rng(0).standard_cauchy(30)
FAMILIES = {
    "cauchy": lambda line: po.Cauchy(line, 1),
    "student": lambda line: po.StudentT(0.8, line, 1),
    "censored": lambda line: po.Censored(po.Cauchy(line, 1), right=0),
    "mixture": lambda line: po.Mixture([0.5, 0.5], [po.Normal(line, 1), po.Cauchy(line, 1)]),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_line_without_a_mean_is_its_centre(family):
    def model(m, x, y):
        m.a, m.b = po.Normal(0, 10), po.Normal(0, 10)
        m.observe(y, FAMILIES[family](m.a + m.b * x))

    post = po.fit(model, {"x": X, "y": Y}, seed=1)
    line = post.predict({"x": [5.0]}, noise=False)
    assert_allclose(line.draws[..., 0], (post["a"] + 5 * post["b"]).draws)
    assert_allclose(post.effect("x").mean, post["b"].mean)


def test_a_robust_line_survives_draws_of_df_below_1():
    data = {"x": X, "y": Y, "g": np.arange(30) % 5}
    post = po.fit("y ~ x + (1 | g)", data, family="student_t", seed=1)
    assert (post["df"].draws <= 1).any()
    right = post["Intercept"].mean + 5 * post["x"].mean
    for groups in "typical", "average":
        assert_allclose(post.predict({"x": [5.0]}, noise=False, groups=groups).mean, right)
    assert_allclose(post.effect("x").mean, post["x"].mean)
