import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.kernels import RBF, Matern, White

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 10, 200)
DATA = {"x": X, "y": np.sin(X) + RNG.normal(0, 0.3, 200)}
NEW = np.array([-1, 2.5, 4.7, 8])


@pytest.mark.parametrize(
    ("term", "kernel"), [("gp(x)", RBF(2)), ("gp(x, nu=2.5)", Matern(2, nu=2.5))]
)
def test_fixed_hyperparameters_give_the_exact_process(term, kernel):
    priors = {"length": 2, "sd": 1, "sigma": 0.3}
    found = po.fit(f"y ~ 0 + {term}", DATA, priors=priors, seed=1).predict({"x": NEW}, noise=False)
    shared = kernel(X, NEW)
    solved = np.linalg.solve((kernel + White(0.3))(X), shared)
    sd = np.sqrt(1 - np.sum(shared * solved, axis=0))
    assert np.all(np.abs(found.mean - DATA["y"] @ solved) < 0.15 * sd)
    assert_allclose(found.sd, sd, rtol=0.08)


@pytest.mark.parametrize(("family", "mean"), [("poisson", np.exp), ("bernoulli", po.expit)])
def test_a_curve_is_found_in_counts_and_classes(family, mean):
    rng, rate = np.random.default_rng(1), mean(2 * np.sin(X))
    y = rng.poisson(rate) if family == "poisson" else 1 * (rng.random(200) < rate)
    post = po.fit("y ~ gp(x)", {"x": X, "y": y}, family=family, seed=1)
    found = post.predict({"x": NEW[1:]}, noise=False)
    assert np.all(np.abs(found.mean - mean(2 * np.sin(NEW[1:]))) < 3.5 * found.sd)
    assert found.mean[2] > 3 * found.mean[1]
    assert 0.8 < post["length(gp(x))"].mean < 3


def test_missing_inputs_are_left_out_and_far_ones_refused():
    data = {**DATA, "x": np.where(np.arange(200) == 3, np.nan, X)}
    priors = {"length": po.LogNormal(0.5, 0.3)}
    post = po.fit("y ~ gp(x)", data, priors=priors, seed=1)
    assert post.rows == 199
    with pytest.raises(po.DataError, match="over="):
        post.predict({"x": [14]})
    wide = po.fit("y ~ gp(x, over=[-1, 15], lengths=[1, 4])", data, seed=1)
    assert wide.predict({"x": [14]}, noise=False).sd > 0.5


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("gp(x):x", "term of its own"),
        ("gp(x, nu=2)", "0.5, 1.5 or 2.5"),
        ("gp(x, lengths=3)", "lower and a higher"),
        ("gp(x, lengths=[0, 3])", "above 0"),
        ("gp(x, lengths=[0.0001, 3])", "limit is"),
        ("gp(I(0 * x))", "different values"),
    ],
)
def test_a_bad_call_is_explained(term, message):
    with pytest.raises(ValueError, match=message):
        po.fit(f"y ~ {term}", DATA)
