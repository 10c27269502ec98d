import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from posteriori.calibration import coverage, pit
from posteriori.errors import DataError, ModelError


def test_normal_predictions_match_scipy_whatever_the_column_shape():
    y, mean = np.array([0.0, 1, 5]), np.array([1.0, 1, 2])
    assert_allclose(pit(y, mean[:, None], 2), stats.norm.cdf(y, mean, 2))


@pytest.mark.parametrize("stated_sd", [0.5, 1, 2])
def test_coverage_matches_the_closed_form(stated_sd):
    y = np.random.default_rng(0).normal(size=20_000)
    result = coverage(pit(y, 0, stated_sd), [0.5, 0.9])
    exact = 2 * stats.norm.cdf(stated_sd * stats.norm.ppf([0.75, 0.95])) - 1
    assert np.all(abs(result.observed - exact) < 4 * np.sqrt(exact * (1 - exact) / len(y)))
    assert np.all((result.low < result.observed) & (result.observed < result.high))


def test_few_draws_of_counts_give_uniform_values():
    counts = np.random.default_rng(1).poisson(0.7, (11, 5000))
    values = pit(counts[0], draws=counts[1:].reshape(2, 5, -1))
    assert stats.kstest(values, "uniform").pvalue > 0.001


def test_bad_input_is_named():
    with pytest.raises(DataError, match="'sd' is 0 in row 1"):
        pit([1, 2], [1, 2], [1, 0])
    with pytest.raises(DataError, match="'y' is nan in row 0"):
        pit([np.nan, 2], 0, 1)
    with pytest.raises(DataError, match=r"'mean' has shape \(3,\)"):
        pit([1, 2], [1, 2, 3], 1)
    with pytest.raises(DataError, match=r"'draws' has shape \(2, 5\)"):
        pit([1, 2], draws=np.zeros((2, 5)))
    with pytest.raises(ModelError, match="mean and sd"):
        pit([1, 2], [1, 2])
    with pytest.raises(DataError, match="'levels' is 95"):
        coverage([0.5], 95)
