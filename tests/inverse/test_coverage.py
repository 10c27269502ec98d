import numpy as np
import pytest

from benchmarks.inverse.coverage import CASES, NOISE, SD, blur, case, mean_and_error
from posteriori import inverse

# A sparse problem's time grows with the square of its size, so more of smaller ones tell as much.
TRIALS = {label: (trial, max(count // 12, 15)) for label, (trial, count) in CASES.items()} | {
    "Sparse": case(inverse.Sparse(SD), blur(10, 10), NOISE, 140),
    "Sparse from 0 up": case(inverse.Sparse(1.0, 0.15, True), blur(6, 10), 0.1, 150),
}


@pytest.mark.parametrize("label", TRIALS)
def test_intervals_cover_truths_from_the_prior(label):
    trial, count = TRIALS[label]
    found = trial(count, np.random.default_rng(2))
    assert mean_and_error(found["x"])[1] < 0.04
    for shares in found.values():
        cover, error = mean_and_error(shares)
        assert abs(cover - 0.9) < 4 * error
