"""A proposal's density must be that of its draws, and draws chosen by weight must be exact."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from posteriori.methods.gaussians import Gaussian
from posteriori.methods.proposals.independence import are_independent, chosen_draws
from posteriori.methods.proposals.transport import TransportMap


@settings(max_examples=8, deadline=None, derandomize=True)
@given(size=st.integers(1, 5), seed=st.integers(0, 1000))
def test_the_density_of_a_fitted_and_patched_map_is_that_of_its_draws(size, seed):
    rng = np.random.default_rng(seed)
    funnel = rng.normal(size=(2000, size))
    funnel[:, 0] = np.log(rng.gamma(3, size=2000))
    funnel[:, 1:] *= np.exp(funnel[:, :1] / 2)
    weights = np.full(2000, 1 / 2000)
    start = TransportMap(Gaussian(np.zeros(size), np.ones(size)))
    fitted = start.refitted(funnel, weights, rng.permutation(size))
    patched = fitted.patched(1.5 * rng.normal(size=(2000, size)), weights)
    points, log_density, _ = patched.draw(20_000, 0.1, rng)
    narrow = stats.norm(funnel.mean(0), 0.7 * funnel.std(0))
    ratios = np.exp(narrow.logpdf(points).sum(1) - log_density)
    error = ratios.std() / np.sqrt(len(ratios))
    assert error < 0.02
    assert abs(ratios.mean() - 1) < 4 * error


@pytest.mark.parametrize("proposals", [22_000, 200_000])
def test_draws_are_exact_whether_or_not_the_bound_covers_the_weights(proposals):
    rng = np.random.default_rng(0)
    points, target = rng.normal(size=proposals), stats.norm(0.8, 0.6)
    chosen = chosen_draws(target.logpdf(points) - stats.norm.logpdf(points), (4, 5000), rng)
    assert are_independent(chosen) == (proposals == 200_000)
    # The weights are at most 2.8 times their mean, so every twentieth draw is independent.
    draws = points[chosen][:, :: 1 if are_independent(chosen) else 20]
    assert stats.kstest(draws.ravel(), target.cdf).pvalue > 0.001
