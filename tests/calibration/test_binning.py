import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.calibration import calibration_curve

from posteriori.calibration import ece, reliability
from posteriori.errors import DataError, ModelError


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_c33_a_confidence_of_one_is_in_the_last_bin(dtype):
    confidence = np.array([1.0, 1.0, 0.92, 0.65], dtype)
    probs = np.stack([confidence, 1 - confidence], axis=1)
    assert ece(probs, [1, 0, 0, 0], bins=10) == pytest.approx(0.3175)
    assert ece(confidence, [0, 1, 1, 1], bins=10) == pytest.approx(0.3175)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_edge_belongs_to_the_bin_below(dtype):
    probs = (np.arange(11) / 10).astype(dtype)
    assert reliability(probs, np.ones(11), bins=10).count.tolist() == [2] + [1] * 9


@pytest.mark.parametrize(("binning", "strategy"), [("width", "uniform"), ("mass", "quantile")])
def test_curve_matches_scikit_learn(binning, strategy):
    rng = np.random.default_rng(0)
    probs = rng.beta(2, 1, 600)
    labels = rng.random(600) < probs**2
    ours = reliability(probs, labels, 12, binning)
    frequency, confidence = calibration_curve(labels, probs, n_bins=12, strategy=strategy)
    assert_allclose([ours.frequency, ours.confidence], [frequency, confidence])
    for count, share, low, high in zip(ours.count, frequency, ours.low, ours.high, strict=True):
        wilson = stats.binomtest(round(count * share), count).proportion_ci(method="wilson")
        assert_allclose((low, high), wilson, atol=1e-12)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1),
    st.integers(1, 20),
    st.sampled_from(["width", "mass"]),
)
def test_tied_confidences_give_one_answer_in_any_order(rows, bins, binning):
    fifths, labels = np.array(rows).T
    forward = reliability(fifths / 5, labels, bins, binning)
    assert forward.count.sum() == len(rows)
    assert forward.ece == pytest.approx(ece(fifths[::-1] / 5, labels[::-1], bins, binning))


@pytest.mark.parametrize(("rows", "a"), [(1000, 3), (60, 30)])
@pytest.mark.parametrize("binning", ["width", "mass"])
def test_floor_is_the_mean_ece_of_a_calibrated_classifier(rows, a, binning):
    rng = np.random.default_rng(1)
    probs = rng.beta(a, 1, rows)
    runs = [reliability(probs, rng.random(rows) < probs, 15, binning) for _ in range(400)]
    values = [run.ece for run in runs]
    assert abs(np.mean(values) - runs[0].floor) < 4 * stats.sem(values)


@pytest.mark.parametrize(
    ("probs", "labels", "message"),
    [
        ([[0.5, 0.5], [2.0, -1.0]], [0, 1], "is 2 in row 1 .* apply softmax"),
        ([[0.5, 0.5], [np.nan, 1]], [0, 1], "is nan in row 1"),
        ([[0.5, 0.5], [0.3, 0.3]], [0, 1], "is 0.6 in row 1 .* sum to 1"),
        ([[0.5, 0.5], [0.3, 0.7]], [1, 2], "'labels' is 2 in row 1 .* 0 to 1"),
        ([[0.5, 0.5], [0.3, 0.7]], [-1, 1], "'labels' is -1 in row 0"),
        ([[0.5, 0.5], [0.3, 0.7]], [[1, 0], [0, 1]], "argmax"),
        ([0.5, 0.5], ["cat", "dog"], "'labels' must hold only numbers"),
        ([], [], "empty"),
    ],
)
def test_bad_input_is_named(probs, labels, message):
    with pytest.raises(DataError, match=message):
        ece(probs, labels)


def test_bad_settings_are_named():
    with pytest.raises(ModelError, match="bins is 0"):
        ece([0.5], [1], bins=0)
    with pytest.raises(ModelError, match="Did you mean 'mass'"):
        ece([0.5], [1], binning="mas")


def test_only_numpy_is_imported():
    script = (
        "import sys; from posteriori.calibration import ece; ece([0.5], [1])\n"
        "assert not {'torch', 'scipy', 'numba', 'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
