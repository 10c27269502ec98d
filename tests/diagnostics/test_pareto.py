import numpy as np
import pytest
from arviz_stats.base import array_stats as arviz
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from posteriori.diagnostics import pareto_smooth
from posteriori.diagnostics.pareto import left_out

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(("size", "r_eff"), [(30, 1), (100, 1), (1000, 0.5), (4000, 1)])
def test_weights_and_shape_equal_those_of_arviz(size, r_eff):
    logs = np.random.default_rng(0).normal(size=(size, 20)) * np.geomspace(0.01, 8, 20)
    before = logs.copy()
    smoothed, k = pareto_smooth(logs, r_eff)
    expected, expected_k = arviz.psislw(-logs.T, r_eff=r_eff)
    assert_allclose(k, expected_k, atol=1e-9)
    assert_allclose(smoothed, expected.T, atol=1e-9)
    assert_array_equal(logs, before)


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.0])
def test_the_shape_of_a_pareto_tail_is_recovered(shape):
    k = pareto_smooth(shape * np.random.default_rng(1).exponential(size=(4000, 200)))[1]
    with_prior = (189 * shape + 5) / 199
    assert abs(k.mean() - with_prior) < 4 * k.std() / np.sqrt(200)


def test_leave_one_out_with_an_observation_free_of_the_unknown():
    y = np.array([0.3, -0.8, 1.1, 0.4, -0.2, 0.9])
    precision = 1 / 4 + 6
    mu = np.random.default_rng(2).normal(y.sum() / precision, precision**-0.5, (4000, 1))
    log_likelihood = np.c_[stats.norm.logpdf(y, mu), np.full(4000, stats.norm.logpdf(0.5))]
    smoothed, k = pareto_smooth(-log_likelihood)
    elpd = logsumexp(smoothed + log_likelihood, axis=0)
    assert_allclose(elpd[:6].sum(), -7.506, atol=0.1)
    assert_allclose(elpd[6], -1.0439, atol=1e-4)
    assert (k < 0.7).all()


@pytest.mark.parametrize("size", [1, 10, 4000])
@pytest.mark.parametrize("noise", [0, 1e-14])
def test_weights_constant_up_to_rounding_raise_no_alarm(size, noise):
    smoothed, k = pareto_smooth(-3 + noise * np.random.default_rng(3).standard_t(3, size))
    assert k == 0
    assert_allclose(smoothed, -np.log(size), atol=1e-10)


@pytest.mark.parametrize("share", [0.0005, 0.01, 0.04, 0.3])
def test_two_similar_values_raise_no_alarm(share):
    logs = (np.arange(4000) < 4000 * share) * 0.5
    smoothed, k = pareto_smooth(logs)
    assert k < 0.5
    assert_allclose(smoothed, logs - logsumexp(logs), atol=0.5)


@pytest.mark.parametrize(
    "logs",
    [
        np.r_[np.zeros(3999), 50],
        np.random.default_rng(4).normal(size=4000) * 1e4,
        np.r_[np.full(3990, -np.inf), np.zeros(10)],
        np.r_[np.zeros(99), np.nan],
        np.r_[np.zeros(99), np.inf],
        np.full(100, -np.inf),
        np.arange(20.0),
    ],
    ids=["one_dominates", "underflow", "few_nonzero", "nan", "infinite", "all_zero", "few_draws"],
)
def test_hopeless_weights_fail(logs):
    assert pareto_smooth(logs)[1] > 1


def test_zero_weights_stay_zero():
    logs = np.r_[np.full(3830, -np.inf), np.random.default_rng(5).normal(size=170)]
    assert np.isneginf(pareto_smooth(logs)[0][:3830]).all()


@given(arrays(float, st.tuples(st.integers(1, 80), st.just(2)), elements=st.floats(-900, 900)))
def test_finite_weights_always_sum_to_one(logs):
    smoothed, k = pareto_smooth(logs)
    assert_allclose(logsumexp(smoothed, axis=0), 0, atol=1e-10)
    assert not np.isnan(k).any()


@pytest.mark.parametrize("size", [12, 100, 4000])
def test_rows_left_out_by_their_tails_equal_the_whole_weights(size):
    rng = np.random.default_rng(6)
    logs = rng.normal(size=(40, size)) * np.geomspace(1e-12, 1e3, 40)[:, None] - 5
    logs[20], logs[21], logs[22, 3], logs[23, 3] = 0, logs[25].round(), -np.inf, np.nan
    shares = np.where(np.arange(40) % 7 == 0, 0.3, 1)
    weights, k = pareto_smooth(-logs.T * shares, 0.8)
    with np.errstate(invalid="ignore"):
        slow = [logsumexp(weights + logs.T, axis=0), k, logsumexp(logs, axis=1) - np.log(size)]
    assert_allclose(left_out(logs.copy(), shares, 0.8), slow, rtol=1e-6, atol=1e-6)
