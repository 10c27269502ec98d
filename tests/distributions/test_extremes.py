"""Far tails, huge parameters and the edges of supports, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import posteriori.distributions as po
from posteriori.distributions.numerics.fallbacks import expectation
from posteriori.graph import evaluate, special, symbol, value_and_gradient


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(60):
        yield


def value_and_slope(function, at):
    u = symbol("u")
    return [float(x) for x in evaluate(value_and_gradient(function(u), u), {u: at})]


def log_t_tail(df, z):
    return mp.log(mp.betainc(df / 2, 0.5, 0, df / (df + mp.mpf(z) ** 2), regularized=True) / 2)


def log_gamma_between(a, start, end):
    return mp.log(mp.gammainc(a, start, end, regularized=True))


def log_beta_below(a, b, x):
    return mp.log(mp.betainc(a, b, 0, x, regularized=True))


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda u: po.Truncated(po.Normal(u, 1), low=40).log_density(40.1), 0, -0.315497),
        (lambda u: po.Truncated(po.Normal(u, 1), 40, 50).log_density(40.1), 0, -0.315497),
        (lambda u: po.Truncated(po.Normal(u, 1), -50, -40).log_density(-40.1), 0, -0.315497),
        (lambda u: po.Normal(0, 1).log_cdf(u), -45, -1017.226094),
        (lambda u: po.Censored(po.Normal(u, 1), right=1).log_density(45), 0, -1017.226094),
        (lambda u: po.Bernoulli(special.expit(u)).log_density(1), -800, -800),
        (lambda u: po.Binomial(3, special.expit(u)).log_density(2), 800, np.log(3) - 800),
        (lambda u: po.Poisson(np.exp(u)).log_density(1), -800, -800),
        (lambda u: po.Categorical(special.softmax([u, 0, 0])).log_density(1), 800, -800),
        (lambda u: po.OrderedLogistic(u, [0, 1]).log_density(0), 800, -800),
        (lambda u: po.NegativeBinomial(mean=6, shape=np.exp(u)).log_density(9), 34.5, -2.675992),
        (lambda u: po.BetaBinomial(10, 3e15 * u, 7e15 * u).log_density(4), 1, -1.608833),
        (lambda u: po.StudentT(np.exp(u), 0, 1).log_density(1), 40, stats.norm.logpdf(1)),
        (lambda u: po.StudentT(3, 0, 1).log_cdf(u), 0, -np.log(2)),
    ],
)
def test_values_and_gradients_survive(function, at, expected):
    value, slope = value_and_slope(function, at)
    assert_allclose(
        [value, function(np.float64(at)) if abs(at) < 800 else value], expected, 0, 1e-6
    )
    after, before = (value_and_slope(function, at + h)[0] for h in (1e-4, -1e-4))
    assert_allclose(slope, (after - before) / 2e-4, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("tail", "x", "expected"),
    [
        (po.Gamma(2.5, rate=1).log_sf, 900, lambda x: log_gamma_between(2.5, x, mp.inf)),
        (po.Gamma(1e4, rate=1).log_sf, 14100, lambda x: log_gamma_between(1e4, x, mp.inf)),
        (po.Gamma(1e4, rate=1).log_cdf, 6700, lambda x: log_gamma_between(1e4, 0, x)),
        (po.InverseGamma(3, scale=1).log_cdf, 1e-3, lambda x: log_gamma_between(3, 1 / x, mp.inf)),
        (po.Poisson(2).log_sf, 400, lambda k: log_gamma_between(k + 1, 0, 2)),
        (po.Poisson(2000).log_cdf, 3, lambda k: log_gamma_between(k + 1, 2000, mp.inf)),
        (po.Beta(900, 700).log_cdf, 0.1, lambda x: log_beta_below(900, 700, x)),
        (po.Binomial(3000, 0.1).log_sf, 2000, lambda k: log_beta_below(k + 1, 3000 - k, 0.1)),
        (
            po.NegativeBinomial(mean=1, shape=3).log_sf,
            900,
            lambda k: log_beta_below(k + 1, 3, 0.25),
        ),
        (po.StudentT(900, 0, 1).log_sf, 70, lambda z: log_t_tail(900, z)),
        (po.StudentT(2e5, 0, 1).log_sf, 3, lambda z: log_t_tail(2e5, z)),
        (po.StudentT(1e15, 0, 1).log_sf, 3, lambda z: mp.log(mp.ncdf(-z))),
        (po.Cauchy(0, 1).log_sf, 1e200, lambda z: mp.log(mp.atan(1 / z) / mp.pi)),
        (po.HalfNormal(1).log_cdf, 1e-200, lambda z: mp.log(mp.erf(z / mp.sqrt(2)))),
        (po.Weibull(9, scale=1).log_cdf, 1e-200, lambda x: 9 * mp.log(x)),
        (po.Laplace(0, 1).log_sf, 900, lambda x: -x - mp.log(2)),
    ],
)
def test_far_tails(tail, x, expected):
    assert_allclose(tail(x), float(expected(mp.mpf(x))), rtol=1e-9)
    value, slope = value_and_slope(tail, x)
    assert_allclose(value, tail(x), rtol=1e-12)
    assert np.isfinite(slope)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.floats(-8, 18), st.floats(-8, 18))
def test_log_beta_keeps_its_digits(log_a, log_b):
    a, b = 10**log_a, 10**log_b
    expected = float(mp.log(mp.beta(a, b)))
    assert_allclose(special.betaln(a, b), expected, rtol=1e-11, atol=1e-11)
    assert_allclose(value_and_slope(lambda u: special.betaln(u, b), a)[0], expected, 1e-11, 1e-11)


def test_the_table_of_repeated_counts_equals_the_formula():
    k, a = np.arange(200) % 7, symbol("a")
    (found,) = evaluate([special.log_rising(a, k)], {a: 2.5})
    assert_allclose(found, [float(mp.log(mp.rf(2.5, int(each)))) for each in k], atol=1e-13)


@pytest.mark.parametrize(
    "d",
    [
        po.Beta(3e15, 7e15),
        po.Gamma(1e15, rate=2),
        po.InverseGamma(1e15, scale=2),
        po.Poisson(1e15),
        po.Binomial(1e15, 0.3),
    ],
    ids=repr,
)
def test_huge_parameters_reach_the_normal_limit(d):
    x = np.round(d.mean + d.sd) if d.support.discrete else d.mean + d.sd
    assert_allclose(d.log_density(x), stats.norm.logpdf(x, d.mean, d.sd), atol=1e-6)


def test_a_summed_tail_over_many_trials():
    terms = stats.betabinom.logpmf(np.arange(19_001, 20_001), 20_000, 2, 40)
    assert_allclose(po.BetaBinomial(20_000, 2, 40).log_sf(19_000), np.logaddexp.reduce(terms))


def test_edges_of_the_support():
    d = po.Beta(1, 25)
    assert (d.mode, round(np.exp(d.log_density(0)), 9)) == (0, 25)
    assert_allclose(d.interval(), [0.001012, 0.137185], atol=1e-6)
    assert_allclose(d.interval(kind="hdi"), [0, 0.112928], atol=1e-6)
    assert_allclose(po.Normal([0, 5], 1).interval(kind="hdi")[1], [1.959964, 6.959964], 1e-6)
    assert po.Poisson(0).log_density(0) == po.Binomial(4, 1).log_density(4) == 0
    no_exposure = lambda u: po.Poisson(np.exp(u) * np.array([0.0, 1.0])).log_density([0, 2]).sum()  # noqa: E731
    assert_allclose(value_and_slope(no_exposure, 0), [-1 - np.log(2), 1])


def test_draws_far_out_in_a_tail():
    d, reference = po.Truncated(po.Normal(0, 1), low=40), stats.truncnorm(40, np.inf)
    assert stats.kstest(d.draw(np.random.default_rng(0), (2000,)), reference.cdf).pvalue > 1e-4
    assert_allclose([d.mean, d.sd], [reference.mean(), reference.std()], rtol=1e-6)


@pytest.mark.parametrize(("low", "high"), [(1, None), (None, 4), (2, 6), (0, 0.5), (30, None)])
@pytest.mark.parametrize(
    "d",
    [
        po.Normal(1, 2),
        po.Exponential(scale=2),
        po.Gamma(2.5, scale=2),
        po.LogNormal(1, 0.5),
        po.Poisson(2.5),
        po.NegativeBinomial(mean=3, shape=2),
    ],
    ids=repr,
)
def test_formulas_for_truncated_means_equal_the_integral(d, low, high):
    truncated = po.Truncated(d, low, high)
    assert_allclose(truncated.mean, expectation(truncated, lambda x: x), rtol=1e-8)


def test_heavy_tails_have_no_finite_moments():
    assert po.Truncated(po.Cauchy(0, 1), low=0).mean == np.inf
    d = po.Truncated(po.StudentT(2, 0, 1), low=0)
    assert (d.mean, d.variance) == (pytest.approx(2**0.5, 1e-5), np.inf)


@pytest.mark.parametrize("df", [0.01, 1, 2.5, 7, 40, 900])
def test_students_tail_has_twelve_digits(df):
    z = np.array([0.004, 0.3, 1, 2, 5, 30, 1e4])
    exact = [float(log_t_tail(df, one)) for one in z]
    np.testing.assert_allclose(po.StudentT(df, 0, 1).log_sf(z), exact, rtol=1e-12)
