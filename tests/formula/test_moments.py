"""Merged moments against those of all the rows."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from posteriori.formula.design.moments import moments_of


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 39), st.integers(0, 30), st.sampled_from([0.0, 1e9]))
def test_merging_gives_the_moments_of_all_rows(cut, weightless, level):
    rng = np.random.default_rng(cut)
    values = level + rng.normal(size=(40, 3)) * [1, 5, 0]
    weights = rng.uniform(1, 2, 40) * (np.arange(40) >= weightless)

    def merged(x, **options):
        first, later = (moments_of(x[k], weights[k], **options) for k in np.s_[:cut, cut:])
        return first.merged(later)

    found = merged(values)
    assert found.count == 40 and not found.scatter[2].any()
    assert_allclose(found.mean, np.average(values, 0, weights), rtol=1e-12, atol=1e-12)
    assert_allclose(found.scatter, np.cov(values.T - level, aweights=weights, ddof=0), atol=1e-5)
    assert_allclose([found.low, found.high], [values.min(0), values.max(0)], rtol=0)
    expected = logsumexp(values[:, 1], b=weights / weights.sum())
    assert_allclose(merged(values[:, 1], of_exp=True).log_mean_exp, expected, rtol=1e-12)


def test_blocks_of_rows_add_up_even_where_one_has_no_weight():
    rng = np.random.default_rng(0)
    values = np.column_stack([1e6 + np.sort(rng.normal(size=50_000)), np.full(50_000, 0.1)])
    weights = rng.integers(3, size=50_000) * (np.arange(50_000) > 20_000) * 1.0
    found = moments_of(values, weights)
    assert_allclose(found.mean, np.average(values, 0, weights), rtol=1e-12)
    assert_allclose(found.scatter, np.cov(values.T, aweights=weights, bias=True), 1e-8, 1e-18)
    assert found.count == 50_000 and found.scatter[1, 1] == 0
    assert (found.low == values.min(0)).all() and (found.high == values.max(0)).all()
    logs = values[:, 0] - 1e6
    exact = np.log(np.average(np.exp(logs), weights=weights))
    assert_allclose(moments_of(logs, weights, of_exp=True).log_mean_exp, exact, rtol=1e-12)
