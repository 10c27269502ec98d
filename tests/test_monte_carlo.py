import numpy as np
import pytest
from scipy import stats

from tests.monte_carlo import ERRORS, FALSE_FAILURE, assert_standard_normal, z_limit


@pytest.mark.parametrize("comparisons", [2, 30, 10**5])
def test_the_largest_of_many_z_scores_passes_the_limit_with_the_stated_chance(comparisons):
    assert 2 * comparisons * stats.norm.sf(z_limit(comparisons)) == pytest.approx(FALSE_FAILURE)


def test_one_comparison_keeps_the_usual_limit():
    assert z_limit(1) == ERRORS


def test_one_wrong_variable_among_many_is_still_noticed():
    white = np.random.default_rng(0).normal(size=(200, 4000))
    assert_standard_normal(white)
    white[7] *= 1.1
    with pytest.raises(AssertionError):
        assert_standard_normal(white)
