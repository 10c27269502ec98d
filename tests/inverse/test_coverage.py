import numpy as np
import pytest

from benchmarks.inverse.coverage import CASES, mean_and_error


@pytest.mark.parametrize("label", CASES)
def test_intervals_cover_truths_from_the_prior(label):
    trial, count = CASES[label]
    found = trial(max(count // 12, 15), np.random.default_rng(2))
    assert mean_and_error(found["x"])[1] < 0.04
    for shares in found.values():
        cover, error = mean_and_error(shares)
        assert abs(cover - 0.9) < 4 * error
