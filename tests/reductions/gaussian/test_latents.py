import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import posteriori as po
from posteriori import graph
from posteriori.inference.plan.reductions import reduce
from posteriori.model.coordinates import coordinates_of
from posteriori.reductions.gaussian.latents import collapse_latents
from tests.monte_carlo import assert_same_posterior
from tests.plans import changes_of
from tests.reductions.gaussian.test_collapse import assert_dense_integral, dense_integral, log_joint
from tests.reductions.hierarchies import build


def simulate(seed, rows=24):
    rng = np.random.default_rng(seed)
    truth, g = rng.normal(size=rows), np.arange(rows) % 8
    return {
        "x": rng.normal(truth, 0.4),
        "y": rng.normal(1 + truth, 0.6),
        "error": rng.uniform(0.3, 0.5, rows),
        "g": rng.permutation(g),
        "t": rng.uniform(0, 4, rows),
        "Y": rng.normal(np.outer(truth, [1, 0.7, -0.8]), 0.6),
    }


def slope_and_noise(m):
    m.a, m.b = po.Normal(0, 2), po.LogNormal(0, 0.5)
    m.sigma = po.Gamma(8, rate=12)


def measurement(m, x, y, error):
    slope_and_noise(m)
    m.mu, m.tau = po.Normal(0, 2), po.Gamma(6, rate=6)
    m.truth = po.Normal(m.mu, m.tau).per(len(x))
    m.observe(x, po.Normal(m.truth, error))
    m.observe(y, po.Normal(m.a + m.truth / m.b, m.sigma))


def both_measured(m, x, y):
    slope_and_noise(m)
    m.u = po.Normal(0, 1).per(len(x))
    m.v = po.Normal(m.a + m.b * m.u, m.sigma)
    m.observe(x, po.Normal(m.u, 0.4))
    m.observe(y, po.Normal(m.v, 0.3))


def factor_scores(m, Y):
    slope_and_noise(m)
    m.z = po.Normal(0, 1).per((len(Y), 2))
    loadings = np.stack([m.b * np.array([1, 0.5, -1]), np.array([0, 0.3, 0.3])])
    m.observe(Y, po.Normal(m.a + m.z @ loadings, m.sigma))


def summed_scores(m, x, t):
    slope_and_noise(m)
    m.z = po.Normal(0, [1, 0.5]).per((len(x), 2))
    m.observe(
        x, po.Normal(m.a - (m.z * np.stack([np.exp(-t * m.b), t / 4], 1)).sum(1), m.sigma + t / 10)
    )


def curves_by_group(m, y, t, g):
    slope_and_noise(m)
    m.level = po.Normal(m.a, 1).per(g, levels=range(9))
    m.height = po.Normal(0, m.sigma).per(g, levels=range(9))
    m.observe(y, po.Normal(m.level[g] + m.height[g] * np.exp(-m.b * t), m.sigma))


def growing_noise(m, y, t, g):
    slope_and_noise(m)
    m.level = po.Normal(m.a, 1).per(g)
    m.observe(y, po.Normal(m.level[g], m.sigma + 0.1 * m.b * t))


def one_curve(m, y, t):
    slope_and_noise(m)
    m.height = po.Normal(0, 3).per(2)
    m.observe(y, po.Normal(m.a - m.height[0] * np.exp(-m.b * t) + m.height[1] * t, m.sigma))


LATENT = [
    measurement,
    both_measured,
    factor_scores,
    summed_scores,
    curves_by_group,
    growing_noise,
    one_curve,
]


@pytest.mark.parametrize("function", LATENT)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_the_integral_matches_dense_algebra(function, seed):
    model = build(function, simulate(seed))
    smaller = collapse_latents(model).model
    assert coordinates_of(smaller).x.size <= 5
    assert_dense_integral(model, smaller, seed)


@pytest.mark.parametrize("function", LATENT)
def test_the_posterior_matches_plain_nuts(function):
    data = simulate(1)
    automatic = po.fit(function, data, seed=1, draws=2000)
    assert "latents" in changes_of(automatic)
    assert_same_posterior(automatic, po.fit(function, data, seed=1, draws=2000, method="nuts"))


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda m, t: po.Normal(m.b * m.u**2, m.sigma),
        lambda m, t: po.Normal(t / m.u, m.sigma),
        lambda m, t: po.Normal(m.b * m.u, np.exp(m.u)),
        lambda m, t: po.Normal(m.b * m.u + m.u[::-1], m.sigma),
        lambda m, t: po.Normal(m.b * (m.u - m.u.mean()), m.sigma),
        lambda m, t: po.Normal(np.where(m.u > 0, m.u, 0), m.sigma),
        lambda m, t: po.StudentT(4, m.b * m.u, m.sigma),
    ],
)
def test_near_misses_keep_their_latent_values(likelihood):
    def model(m, x, y, t):
        slope_and_noise(m)
        m.u = po.Normal(0, 1).per(len(x))
        m.observe(x, po.Normal(m.u, 0.4))
        m.observe(y, likelihood(m, t))

    assert collapse_latents(build(model, simulate(2))) is None


def test_nearly_collinear_columns_lose_no_digits():
    def model(m, t, y):
        m.rate, m.sigma = po.HalfNormal(1), po.HalfNormal(1)
        m.a, m.b = po.Normal(0, 1e20), po.Normal(0, 1e6)
        m.observe(y, po.Normal(m.a + m.b * (t + m.rate * (t % 1)), m.sigma))

    def integral(data):
        smaller = collapse_latents(build(model, data)).model
        return graph.evaluate([log_joint(smaller)], {x.symbol: 0.7 for x in smaller.unknowns})[0]

    data = simulate(3)
    assert_allclose(integral(data | {"t": data["t"] + 1e8}), integral(data), atol=1e-5)


def test_rows_of_weight_zero_may_have_any_mean_and_noise():
    def model(m, x, y, g):
        slope_and_noise(m)
        m.u = po.Normal(0, 1).per(g, levels=range(8))
        m.observe(y, po.Normal(m.a + m.u[g] * np.sqrt(m.b * x), m.sigma * x), weights=x > 0)

    def value_and_slope(data):
        coordinates = coordinates_of(collapse_latents(build(model, data)).model)
        both = graph.value_and_gradient(coordinates.log_density, coordinates.x)
        return np.hstack(graph.evaluate(both, {coordinates.x: np.full(3, 0.3)}))

    data = simulate(4)
    counted = {name: column[data["x"] > 0] for name, column in data.items()}
    assert_allclose(value_and_slope(data), value_and_slope(counted), equal_nan=False)


def test_equal_rows_are_merged_first():
    model = build(one_curve, {"t": np.arange(3000) % 5, "y": np.arange(3000) % 7})
    smaller = [*reduce(model).values()][-1].model
    assert max(x.size for x in graph.topological(smaller.factors)) <= 5 * 7
    kept = {each.symbol: 0.7 for each in smaller.unknowns}
    assert_allclose(graph.evaluate([log_joint(smaller)], kept)[0], dense_integral(model, kept))


def test_several_values_with_very_many_rows_are_left_to_the_chain():
    assert collapse_latents(build(one_curve, simulate(5, rows=2000))) is not None
    assert collapse_latents(build(one_curve, simulate(5, rows=20_000))) is None
