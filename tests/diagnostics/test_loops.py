"""Each pass in machine code gives what plain NumPy gives, at lengths that fill vectors or not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from posteriori.diagnostics.autocorrelation import _lag_sums
from posteriori.diagnostics.intervals import quantiles
from posteriori.diagnostics.loops import FUNCTIONS, elementwise
from posteriori.diagnostics.pareto import _mean_logs
from posteriori.diagnostics.ranks import folded, sort_rows
from posteriori.graph.primitives import PRIMITIVES

EDGES = [0, -0.0, 1, -1, 1e-300, 1e-17, -0.5, 700, -700, 800, -800, 1e200, np.inf, np.nan]


@pytest.mark.parametrize("size", [0, 47, 50, 64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_equal_their_primitives(name, size):
    x = np.r_[EDGES, np.random.default_rng(0).normal(0, 9, size)][:size]
    with np.errstate(all="ignore"):
        expected = PRIMITIVES[name].meaning(x)
    assert_allclose(elementwise(name, x), expected, rtol=1e-13)
    assert elementwise(name, x, x) is x
    assert_allclose(x, expected, rtol=1e-13)


def test_spare_memory_that_does_not_fit_is_left_alone():
    x = np.arange(12).reshape(3, 4).T
    fixed = np.zeros((4, 3))
    fixed.flags.writeable = False
    for out in fixed, np.zeros((3, 4)).T, np.zeros(5), np.zeros((4, 3), np.float32):
        assert_allclose(elementwise("exp", x, out), np.exp(x), rtol=1e-15)
        assert not out.any()


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 3), st.integers(1, 20).map(lambda half: 2 * half)),
        elements=st.floats(-1e300, 1e300) | st.sampled_from([0.0, 1.0, -1.0, 1 + 2e-16]),
    )
)
def test_merging_sorts_the_distances_from_the_median(values):
    distances = np.abs(values - np.median(values, axis=1, keepdims=True))
    ordered, order = folded(*sort_rows(np.asfortranarray(values)))
    assert_array_equal(ordered, np.sort(distances, axis=1))
    assert_array_equal(distances.take(order), ordered)
    assert_array_equal(np.sort(order, axis=None), np.arange(values.size))


@given(st.integers(1, 4), st.integers(5, 70), st.sampled_from([0, 10, 30]))
def test_lag_sums_stop_at_the_end_of_each_chain(chains, length, first):
    series = np.random.default_rng(length).normal(3, 1, (2, chains, length))
    x = series - series.mean(2, keepdims=True)
    lags = np.minimum(np.arange(first, first + 10), length)
    expected = [(x[..., t:] * x[..., : length - t]).sum((1, 2)) for t in lags]
    sums, means = _lag_sums(series, first)
    assert_allclose(sums.T, expected, atol=1e-12)
    assert_allclose(means, series.mean(2))


@pytest.mark.parametrize("scale", [1e-9, 1, 1e30])
@pytest.mark.parametrize("size", [5, 16, 189])
def test_shared_logarithms_survive_products_that_overflow_or_lose_digits(size, scale):
    x = np.sort(np.random.default_rng(0).exponential(size=(3, size)))
    b = np.linspace(-scale, min(scale, 0.99), 43) / x[:, -1:]
    assert_allclose(_mean_logs(b, x), np.log1p(-b[..., None] * x[:, None]).mean(2), rtol=1e-11)


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 3), st.integers(1, 300)),
        elements=st.floats(-9, 9) | st.sampled_from([0.5, 2.0, np.nan]),
    ),
    st.lists(st.floats(0, 1) | st.sampled_from([0, 0.5, 1]), max_size=7).map(np.array),
    st.floats(0, 1),
)
def test_quantiles_equal_numpys_by_partition_and_by_sort(block, q, spread):
    block = block + spread * np.random.default_rng(0).normal(size=block.shape)
    before = block.copy()
    assert_allclose(quantiles(block, q), np.quantile(block, q, axis=1), atol=1e-12)
    assert_array_equal(block, before)
