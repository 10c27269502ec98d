import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from posteriori import graph
from posteriori.model import Model
from posteriori.model.coordinates import add_up, coordinates_of
from posteriori.reductions.analysis.affine import affine
from posteriori.reductions.gaussian.collapse import collapse_gaussians
from posteriori.reductions.restoring import standard_normals
from tests.monte_carlo import assert_moments, assert_same_posterior
from tests.reductions import hierarchies
from tests.reductions.hierarchies import GAUSSIAN, NEAR_MISSES, build, simulate


def log_joint(model: Model):
    terms = [each.log_prior() for each in model.unknowns]
    return add_up([*terms, *(o.log_likelihood() for o in model.observations), *model.factors])


def dense_integral(model, kept):
    """The joint is quadratic in the removed unknowns, so differences give its integral exactly."""
    removed = [each.symbol for each in model.unknowns if each.symbol not in kept]
    ends = np.cumsum([0] + [each.size for each in removed])
    x = graph.symbol("x", (ends[-1],))
    parts = {s: x[a:b].reshape(s.shape) for s, a, b in zip(removed, ends, ends[1:], strict=False)}
    (joint,) = graph.substitute([log_joint(model)], kept | parts)
    if not removed:
        return graph.evaluate([joint], {})[0]
    points = np.vstack([np.zeros(x.size), np.eye(x.size)])
    values, slopes = graph.evaluate_draws(graph.value_and_gradient(joint, x), {x: points})
    precision = slopes[0] - slopes[1:]
    peak = values[0] + 0.5 * slopes[0] @ np.linalg.solve(precision, slopes[0])
    return peak - 0.5 * np.linalg.slogdet(precision / (2 * np.pi))[1]


def assert_dense_integral(model, smaller, seed):
    coordinates = coordinates_of(smaller)
    point = np.random.default_rng(seed).normal(size=(1, coordinates.x.size))
    kept = {symbol: value[0] for symbol, value in coordinates.constrain(point).items()}
    assert not smaller.observations
    assert_allclose(
        graph.evaluate([log_joint(smaller)], kept)[0], dense_integral(model, kept), rtol=1e-10
    )


@pytest.mark.parametrize("function", GAUSSIAN)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_the_integral_matches_dense_algebra(function, seed):
    model = build(function, simulate(seed))
    assert_dense_integral(model, collapse_gaussians(model).model, seed)


@pytest.mark.parametrize("function", GAUSSIAN)
def test_the_posterior_matches_plain_nuts(function):
    data = simulate(1)
    automatic = po.fit(function, data, seed=1, draws=2000)
    assert_same_posterior(automatic, po.fit(function, data, seed=1, draws=2000, method="nuts"))


@pytest.mark.parametrize("function", NEAR_MISSES)
def test_near_misses_are_left_alone(function):
    data = simulate(2)
    found = collapse_gaussians(build(function, data))
    assert found is None or "a" in [each.name for each in found.model.unknowns]
    plain = po.fit(function, data, seed=1, draws=2000, method="nuts")
    assert_same_posterior(po.fit(function, data, seed=1, draws=2000), plain)


def test_a_huge_mean_and_a_huge_predictor_lose_no_digits():
    def model(m, g, x, y):
        m.tau, m.sigma = po.HalfNormal(2), po.HalfNormal(2)
        m.mu, m.b = po.Flat(), po.Flat()
        m.a = po.Normal(0, m.tau).per(g)
        m.observe(y, po.Normal(m.mu + m.a[g] + m.b * x, m.sigma))

    def integral(data):
        smaller = collapse_gaussians(build(model, data)).model
        return graph.evaluate(smaller.factors, {each.symbol: 0.9 for each in smaller.unknowns})

    data = simulate(3)
    shifted = data | {"y": data["y"] + 1e8, "x": data["x"] + 1e7}
    assert_allclose(integral(shifted), integral(data), atol=1e-5)


def test_flat_coefficients_give_the_student_t_of_least_squares():
    def model(m, x, y):
        m.b, m.sigma = po.Flat().per(2), po.HalfFlat()
        m.observe(y, po.Normal(m.b[0] + m.b[1] * x, m.sigma))

    data = simulate(4, rows=14)
    fit, df = stats.linregress(data["x"], data["y"]), 14 - 3
    sds = np.array([fit.intercept_stderr, fit.stderr]) * np.sqrt(12 / (df - 2))
    assert_moments(po.fit(model, data, seed=1)["b"].draws, [fit.intercept, fit.slope], sds)


@pytest.mark.parametrize("known_scale", [True, False])
def test_more_coefficients_than_rows(known_scale):
    def model(m, X, y):
        m.tau = 1.0 if known_scale else po.Gamma(8, rate=10)
        m.b, m.sigma = po.Normal(0, m.tau).per(8), po.Gamma(8, rate=10)
        m.observe(y, po.Normal(X @ m.b, m.sigma))

    rng = np.random.default_rng(5)
    data = {"X": rng.normal(size=(3, 8)), "y": rng.normal(size=3)}
    assert_same_posterior(po.fit(model, data, seed=1), po.fit(model, data, seed=1, method="nuts"))


def test_effects_are_the_same_on_any_number_of_threads():
    data = simulate(6, rows=3000, groups=400)
    draws = [po.fit(hierarchies.non_centred, data, seed=1, threads=n)["a"].draws for n in (1, 3)]
    assert np.array_equal(*draws)


TABLE = np.random.default_rng(0).normal(size=(5, 4))
LINEAR = [
    lambda x: TABLE @ (x[:4] * 2 + 1) - x[4],
    lambda x: x[:5] @ TABLE,
    lambda x: TABLE @ x.reshape(4, 3),
    lambda x: x.reshape(3, 4) @ TABLE.T,
    lambda x: (x.reshape(3, 4) / TABLE[0]).sum(0) + x.mean(),
    lambda x: np.where(TABLE > 0, x[:4], 2 - x[:5, None]),
    lambda x: np.concatenate([x[:2], [7.0], -x[[5, 5]]]),
    lambda x: np.cumsum(x[:6]),
]


@pytest.mark.parametrize("function", LINEAR)
def test_affine_forms_reproduce_the_expression(function):
    x, point = graph.symbol("x", (12,)), np.random.default_rng(1).normal(size=12)
    form = affine(function(x), function(point).shape, [x])
    matrix = np.zeros((len(form.offset), 12))
    for term in form.terms:
        assert term.atom is x
        term.add_to(matrix)
    assert_allclose(form.offset + matrix @ point, function(point).ravel())


def test_the_fast_normal_draws_are_normal_and_independent():
    z = standard_normals(0, (2, 200_001))
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    for power in (1, 2):  # the two rows come from the same radii and angles
        assert abs(np.corrcoef(z**power)[0, 1]) < 4.5 / 200_000**0.5


@pytest.mark.parametrize("function", [hierarchies.correlated, hierarchies.slopes])
def test_a_balanced_design_matches_plain_nuts(function):
    data = simulate(7) | {"g": np.repeat(range(9), 10), "x": np.tile(np.linspace(-1, 2, 10), 9)}
    plain = po.fit(function, data, seed=1, draws=2000, method="nuts")
    assert_same_posterior(po.fit(function, data, seed=1, draws=2000), plain)
