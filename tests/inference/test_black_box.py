"""`LogDensity`: plain Python functions, under every method."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import posteriori as po
from posteriori.diagnostics import mcse_mean
from tests.monte_carlo import z_limit


def gamma_and_normal(s, x):
    return 4 * math.log(s) - 2 * s - 0.5 * (x - 300) ** 2 / 25


@pytest.mark.parametrize("method", ["auto", "grid", "nuts", "metropolis", "smc", "laplace", "vi"])
def test_every_method_takes_a_function(method):
    model = po.LogDensity(gamma_and_normal, {"s": 1.0, "x": 0.0}, bounds={"s": (0, None)})
    post = po.fit(model, method=method, seed=1)
    s, x = post["s"].draws, post["x"].draws
    assert post.ok
    for draws, exact in ((s, 2.5), (s**2, 7.5), (x, 300), ((x - 300) ** 2, 25)):
        assert draws.mean() == approx(exact, abs=4.5 * mcse_mean(draws))
    assert post.map == approx({"s": 2, "x": 300}, abs=0.01)


@pytest.mark.parametrize("with_gradient", [False, True])
def test_a_likelihood_with_priors_has_evidence(with_gradient):
    k = np.array([[1, 4], [0, 7]])
    model = po.LogDensity(
        lambda rate: np.sum(k * np.log(rate) - rate),
        {"rate": np.ones((2, 2))},
        grad=(lambda rate: {"rate": k / rate - 1}) if with_gradient else None,
        prior={"rate": po.Gamma(2, rate=1)},
    )
    post = po.fit(model, seed=1)
    assert post.method == ("nuts" if with_gradient else "metropolis")
    error = mcse_mean(post["rate"].draws)
    assert np.all(np.abs(post["rate"].mean - (2 + k) / 2) < z_limit(error.size) * error)
    exact = np.sum(stats.nbinom(2, 0.5).logpmf(k)) + math.log(24 * 5040)
    assert post.log_evidence == approx(exact, abs=0.05)


def test_a_second_mode_is_found_from_a_start_in_the_first():
    def two(x):
        return np.logaddexp(math.log(0.3) - x @ x / 2, math.log(0.7) - (x - 14) @ (x - 14) / 2)

    post = po.fit(po.LogDensity(two, {"x": [0.0, 0.0]}), seed=1)
    assert (post["x"].draws[..., 0] < 7).mean() == approx(0.3, abs=0.04)


def test_a_wall_and_branches():
    post = po.fit(po.LogDensity(lambda x: -x if x > 0 else -math.inf, {"x": 1}), seed=1)
    assert post["x"].mean == approx(1, abs=4.5 * mcse_mean(post["x"].draws))


def test_an_exception_reaches_the_caller_with_its_point():
    def fragile(x):
        if x > 1:
            raise KeyError("too far")
        return -x * x

    with pytest.raises(KeyError, match="too far") as caught:
        po.fit(po.LogDensity(fragile, {"x": 0.0}), seed=1)
    assert "'x'" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"fn": lambda x: -math.inf}, "-inf at start="),
        ({"fn": lambda x: [x, x]}, "one number"),
        ({"fn": lambda x: None}, "one number"),
        ({"start": {"x": math.nan}}, "finite numbers for 'x'"),
        ({"bounds": {"y": (0, 1)}}, "'y'"),
        ({"bounds": {"x": (2, None)}}, "above 2"),
        ({"prior": {"x": po.Poisson(1)}}, "continuous"),
        ({"grad": lambda x: {"x": x}}, "does not match .* 'x'"),
        ({"grad": lambda x: {}}, "mapping with 'x'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(po.ModelError, match=message):
        po.fit(po.LogDensity(**{"fn": lambda x: -x * x, "start": {"x": 1.0}} | arguments), seed=1)


def test_it_has_no_rows_and_without_priors_no_evidence():
    post = po.fit(po.LogDensity(lambda x: -x * x, {"x": 1.0}), seed=1)
    for call in (post.update, post.predict):
        with pytest.raises(po.ModelError, match="no rows"):
            call({"x": [1.0]})
    with pytest.raises(po.ModelError, match="improper"):
        post.log_evidence  # noqa: B018
