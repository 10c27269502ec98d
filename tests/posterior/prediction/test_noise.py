"""The quick ways to draw give the distributions that they stand for."""

import numpy as np
import pytest
from scipy import stats

from posteriori.posterior.prediction.noise import Noise

SHAPE = (6, 50_001)


def noise():
    return Noise(np.random.PCG64(0))


@pytest.mark.parametrize("size", [None, (), 0, 7, 12, SHAPE])
def test_normal_draws_follow_box_and_muller(size):
    found, twin = noise().standard_normal(size), noise()
    radius = np.sqrt(-2 * np.log(1 - twin.random((found.size + 1) // 2)))
    angle = twin._angles(len(radius))
    expected = np.r_[radius * np.sin(angle), radius * np.cos(angle)][: found.size]
    assert found.shape == np.empty(() if size is None else size).shape
    np.testing.assert_allclose(found.ravel(), expected, rtol=1e-14)


def test_t_draws_have_their_degrees_of_freedom():
    df = np.array([0.3, 1, 2.5, 7, 100, 1e12])[:, None]
    levels = stats.t.cdf(noise().standard_t(df, SHAPE), df)
    assert stats.kstest(levels, "uniform", axis=1).pvalue.min() > 1e-3


def test_counts_are_poisson_at_low_and_high_rates():
    rng = np.random.default_rng(1)
    rates = np.array([0, 0.01, 1, 8, 25, 400])[:, None] * rng.uniform(0.5, 1.5, SHAPE)
    k = noise().poisson(rates, SHAPE)
    levels = stats.poisson.cdf(k, rates) - rng.random(SHAPE) * stats.poisson.pmf(k, rates)
    assert not k[0].any() and stats.kstest(levels, "uniform", axis=1).pvalue.min() > 1e-3


def test_low_rates_invert_the_distribution_function():
    rates = np.geomspace(1e-3, 25, 30_000)
    expected = stats.poisson.ppf(noise().random(len(rates)), rates)
    assert (noise().poisson(rates, rates.shape) == expected).all()


@pytest.mark.parametrize("trials", [1, 3])
def test_trials_fall_in_classes_by_their_shares(trials):
    shares = np.random.default_rng(1).dirichlet(np.ones(4), (6, 1))
    shares[0] = [0, 0.5, 0.5, 0]
    counts = noise().multinomial(np.array(trials), shares, SHAPE)
    assert (counts.sum(-1) == trials).all() and not counts[0, :, [0, 3]].any()
    assert np.abs(counts.mean(1, keepdims=True) / trials - shares).max() < 0.009
