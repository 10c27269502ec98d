import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

from posteriori.calibration import fit_temperature
from posteriori.errors import DataError, UnreliableWarning

TEN_ROWS = np.tile([4.0, 0.0], (10, 1))


def first_class(times):
    return np.arange(10) >= times


def simulated(rows, classes, temperature, seed=0):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(rows, classes))
    return temperature * logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def slow_temperature(logits, labels):
    def loss(log_t):
        return -special.log_softmax(logits / np.exp(log_t), 1)[range(len(labels)), labels].mean()

    best = optimize.minimize_scalar(loss, bounds=(-12, 12), options={"xatol": 1e-9})
    return np.exp(best.x)


def test_c32_eight_of_ten():
    assert fit_temperature(TEN_ROWS, first_class(8)) == pytest.approx(4 / np.log(4), rel=1e-8)
    assert fit_temperature(np.full(10, -4), first_class(8)) == pytest.approx(2.885, abs=0.001)


@pytest.mark.parametrize("times", [3, 5])
def test_c32_no_better_than_chance_is_refused(times):
    with pytest.raises(DataError, match="no finite positive temperature"):
        fit_temperature(TEN_ROWS, first_class(times))


def test_c32_no_errors_leave_the_scores_alone():
    with pytest.warns(UnreliableWarning, match="All 10 rows are classified correctly"):
        assert fit_temperature(TEN_ROWS, first_class(10)) == 1


@given(st.integers(2, 30), st.floats(-8, 8), st.sampled_from([np.float32, np.float64]))
def test_matches_a_general_optimiser(classes, log_temperature, dtype):
    logits, labels = simulated(150, classes, np.exp(log_temperature), seed=classes)
    expected = slow_temperature(logits, labels)
    assert fit_temperature(logits.astype(dtype), labels) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("pilot_is_perfect", [False, True])
def test_the_pilot_does_not_change_the_answer(pilot_is_perfect):
    logits, labels = simulated(10_000, 8, 2.5)
    if pilot_is_perfect:
        labels[::5] = logits[::5].argmax(axis=1)
    assert fit_temperature(logits, labels) == pytest.approx(slow_temperature(logits, labels))


@pytest.mark.parametrize("mask", [-np.inf, -1e9, np.finfo(np.float32).min])
def test_masked_classes_are_ignored(mask):
    logits, labels = simulated(200, 3, 2)
    padded = np.hstack([logits, np.full((200, 2), mask)]).astype(np.float32)
    assert fit_temperature(padded, labels) == pytest.approx(fit_temperature(logits, labels), 1e-5)


def test_an_impossible_label_is_named():
    with pytest.raises(DataError, match="-inf in row 1"):
        fit_temperature([[0, 1], [0, -np.inf]], [0, 1])


@pytest.mark.parametrize("digits", [2, 16])
@pytest.mark.parametrize("columns", [slice(None), 1, slice(1, 2)])
def test_probabilities_are_not_taken_for_logits(columns, digits):
    logits, labels = simulated(200, 2 if columns != slice(None) else 6, 2)
    with pytest.raises(DataError, match=r"holds probabilities.*np\.log"):
        fit_temperature(special.softmax(logits, 1).round(digits)[:, columns], labels)


def test_logits_that_happen_to_lie_between_0_and_1_are_taken():
    logits, labels = simulated(200, 3, 2)
    squeezed = (logits - logits.min()) / np.ptp(logits)
    expected = fit_temperature(logits, labels) / np.ptp(logits)
    assert fit_temperature(squeezed, labels) == pytest.approx(expected, rel=1e-4)
