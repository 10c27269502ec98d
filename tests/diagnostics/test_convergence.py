import subprocess
import sys
import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
from arviz_stats.base import array_stats as arviz
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

from posteriori.diagnostics import (
    diagnose,
    ess_mean,
    hdi,
    mcse_mean,
    mcse_quantile,
    mcse_sd,
    stuck_chains,
)
from posteriori.diagnostics.ranks import normal_scores, sort_rows

AXES = {"chain_axis": 0, "draw_axis": 1}


def autoregressive(phi, shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - phi**2)
    return signal.lfilter([1], [1, -phi], noise, axis=1)


KINDS = {
    "independent": lambda shape: autoregressive(0, shape),
    "antithetic": lambda shape: autoregressive(-0.7, shape),
    "correlated": lambda shape: autoregressive(0.7, shape),
    "slow": lambda shape: autoregressive(0.995, shape),
    "heavy": lambda shape: np.random.default_rng(1).standard_cauchy(shape),
    "apart": lambda shape: autoregressive(0, shape) + np.arange(shape[0])[:, None, None],
    "far_from_zero": lambda shape: 1e6 + 1e-2 * autoregressive(0.3, shape),
    "repeats": lambda shape: autoregressive(0.3, shape).repeat(2, axis=1)[:, : shape[1]],
    "counts": lambda shape: np.random.default_rng(2).poisson(6, shape),
}


def by_arviz(draws):
    return (
        arviz.rhat(draws, **AXES),
        arviz.ess(draws, method="bulk", **AXES),
        arviz.ess(draws, method="tail", prob=(0.05, 0.95), **AXES),
        arviz.mcse(draws, method="mean", **AXES),
    )


@pytest.mark.parametrize("shape", [(4, 1000, 6), (3, 201, 5), (2, 50, 5), (4, 13, 5)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_figures_equal_those_of_arviz(kind, shape):
    draws = KINDS[kind](shape)
    expected = by_arviz(draws)
    assert_allclose(astuple(diagnose(draws)), expected, rtol=1e-7)
    assert_allclose(mcse_mean(draws), expected[3], rtol=1e-7)
    assert_allclose(ess_mean(draws), arviz.ess(draws, method="mean", **AXES), rtol=1e-7)
    for prob in (0.025, 0.5, 0.9):
        theirs = arviz.mcse(draws, method="quantile", prob=prob, **AXES)
        assert_allclose(mcse_quantile(draws, prob), theirs, rtol=1e-7)


@given(st.integers(2, 5), st.integers(10, 150), st.floats(-0.95, 0.99), st.integers(0, 99))
def test_any_length_and_correlation_equal_arviz(chains, length, phi, seed):
    draws = autoregressive(phi, (chains, length, 2), seed)
    assert_allclose(astuple(diagnose(draws)), by_arviz(draws), rtol=1e-8)


def test_binary_draws_equal_arviz():
    draws = np.random.default_rng(3).random((4, 1000, 3)) < [0.002, 0.2, 0.5]
    assert_allclose(astuple(diagnose(draws)), by_arviz(draws.astype(float)), rtol=1e-8)


def test_sticky_binary_draws_without_a_tail_get_no_flattering_tail_ess():
    found = diagnose(autoregressive(0.99, (4, 1000)) < 2.2)
    assert found.ess_tail == found.ess_bulk < 400


def test_ess_of_an_autoregression_has_its_closed_form():
    ess = ess_mean(autoregressive(0.5, (4, 1000, 200)))
    assert_allclose(ess.mean(), 4000 * (1 - 0.5) / (1 + 0.5), rtol=0.03)


@pytest.mark.parametrize("phi", [-0.8, 0, 0.8])
def test_standard_errors_match_the_spread_of_repeated_runs(phi):
    runs = 400
    draws = autoregressive(phi, (4, 1000, runs))
    tolerance = 4 / np.sqrt(2 * runs)
    assert_allclose(mcse_sd(draws).mean(), draws.std(axis=(0, 1)).std(), rtol=tolerance)
    spread = np.quantile(draws, 0.9, axis=(0, 1)).std()
    assert_allclose(mcse_quantile(draws, 0.9).mean(), spread, rtol=tolerance)


def test_mcse_sd_is_the_delta_method_on_the_mean_of_squares():
    draws = autoregressive(-0.5, (4, 500, 3))
    squares = (draws - draws.mean(axis=(0, 1))) ** 2
    of_variance = squares.std(axis=(0, 1)) / np.sqrt(arviz.ess(squares, method="mean", **AXES))
    assert_allclose(mcse_sd(draws), of_variance / (2 * draws.std(axis=(0, 1))), rtol=1e-9)


def spoiled(change):
    draws = autoregressive(0, (4, 1000, 3))
    change(draws[:, :, 1])
    return draws


SPOILERS = {
    "all_constant": lambda x: x.fill(0.5),
    "all_constant_and_inexact": lambda x: x.fill(0.1),
    "each_constant": lambda x: np.copyto(x, np.arange(4)[:, None]),
    "one_constant": lambda x: x[3].fill(0),
    "one_constant_at_a_typical_distance": lambda x: x[3].fill(0.67),
    "one_freezes": lambda x: x[3, 400:].fill(0.1),
    "nan": lambda x: x[0, 5:6].fill(np.nan),
    "infinite": lambda x: x[2, 7:8].fill(np.inf),
}


@pytest.mark.parametrize("how", SPOILERS)
def test_stuck_or_broken_draws_get_nan_and_leave_their_neighbours_alone(how):
    draws = spoiled(SPOILERS[how])
    figures = np.array(astuple(diagnose(draws)))
    assert np.isnan(figures[:, 1]).all()
    assert_allclose(figures[:, ::2], by_arviz(draws[:, :, ::2]))
    for errors in (ess_mean(draws), mcse_mean(draws), mcse_sd(draws), mcse_quantile(draws, 0.5)):
        assert_array_equal(np.isnan(errors), [False, True, False])


def test_stuck_chains_are_named():
    stuck = stuck_chains(spoiled(SPOILERS["one_constant"]))
    assert np.argwhere(stuck).tolist() == [[3, 1]]
    assert stuck_chains(np.full((4, 1000), 0.5)).all()


def test_a_single_chain_is_judged_by_its_halves():
    draws = autoregressive(0, (1, 2000))[0]
    assert diagnose(draws).rhat < 1.01
    assert diagnose(draws + np.linspace(0, 3, 2000)).rhat > 1.1


def test_too_few_draws_show_nothing():
    assert np.isnan(astuple(diagnose(autoregressive(0, (4, 9))))).all()


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**-70, 2.0**600])
def test_units_do_not_matter(scale):
    draws = autoregressive(0.4, (4, 300))
    expected = np.multiply(astuple(diagnose(draws)), [1, 1, 1, scale])
    assert_allclose(astuple(diagnose(draws * scale)), expected)
    assert_allclose(mcse_sd(draws * scale), mcse_sd(draws) * scale)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (2, 3), (7, 43)])
def test_results_are_shaped_like_one_draw_in_any_memory_order(shape):
    draws = autoregressive(0.3, (4, 1000, *shape))
    before = draws.copy()
    found = diagnose(draws)
    assert found.rhat.shape == mcse_sd(draws).shape == hdi(draws)[0].shape == shape
    assert_array_equal(draws, before)
    assert_allclose(astuple(diagnose(np.asfortranarray(draws))), astuple(found))
    if draws.size:
        last = (-1,) * len(shape)
        assert_allclose(found.ess_tail[last], diagnose(draws[..., *last]).ess_tail)


def test_memory_does_not_grow_with_the_number_of_scalars():
    draws = np.random.default_rng(0).normal(size=(4, 1000, 1000))
    tracemalloc.start()
    diagnose(draws)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < draws.nbytes / 3


NEIGHBOURS = st.sampled_from([0.0, -0.0, 5e-324, 1.0, 1 + 2e-16, 1 + 4e-16, -1.0, -1 - 2e-16])
FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(
    arrays(float, st.tuples(st.integers(1, 3), st.integers(2, 40)), elements=FINITE | NEIGHBOURS)
)
def test_scores_equal_scipy_also_for_ties_and_neighbouring_floats(values):
    ordered, order = sort_rows(values)
    assert_array_equal(ordered, np.sort(values, axis=1))
    expected = stats.norm.ppf((stats.rankdata(values, axis=1) - 3 / 8) / (values.shape[1] + 1 / 4))
    assert_allclose(normal_scores(ordered, order), expected, atol=1e-13)


@pytest.mark.parametrize("prob", [0.5, 0.95])
def test_hdi_equals_arviz(prob):
    draws = np.random.default_rng(4).gamma(2, size=(4, 500, 3))
    assert_array_equal(hdi(draws, prob).T, arviz.hdi(draws, prob, axis=(0, 1)))


def test_hdi_at_the_edges():
    assert hdi([3, 1, 2], 1).tolist() == [1, 3]
    assert hdi([0, 1, 2, 3, np.inf], 0.5).tolist() == [0, 2]
    assert np.isnan(hdi([1, np.nan, 2], 0.5)).all()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="prob"):
        hdi([1, 2], 95)
    with pytest.raises(ValueError, match="prob"):
        mcse_quantile(np.arange(20), 1)
    with pytest.raises(ValueError, match=r"\(chain, draw, \.\.\.\)"):
        diagnose(np.empty((4, 0)))


def test_diagnosing_imports_no_scipy():
    code = (
        "import sys; from posteriori.diagnostics import diagnose; diagnose(range(99));"
        "assert not {'scipy', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
