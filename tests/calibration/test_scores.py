import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn import metrics

from posteriori.calibration import accuracy, brier, log_loss, softmax
from posteriori.errors import DataError, ModelError


@pytest.mark.parametrize("columns", [1, 7])
def test_scores_match_scikit_learn(columns):
    rng = np.random.default_rng(0)
    table = rng.dirichlet(np.ones(max(columns, 2)), 200)
    labels = rng.integers(table.shape[1], size=200)
    probs = table[:, 1] if columns == 1 else table
    assert log_loss(probs, labels) == pytest.approx(metrics.log_loss(labels, probs))
    assert brier(probs, labels) == pytest.approx(metrics.brier_score_loss(labels, probs))
    assert accuracy(probs, labels) == metrics.accuracy_score(labels, table.argmax(axis=1))


def test_an_impossible_label_costs_infinity():
    assert log_loss([[1, 0], [0.5, 0.5]], [1, 1]) == np.inf


def test_softmax_matches_scipy_across_blocks_and_at_extremes():
    logits = 500 * np.random.default_rng(0).normal(size=(300, 500))
    logits[0, 3] = -np.inf
    assert_allclose(softmax(logits, 7), special.softmax(logits / 7, axis=1), atol=1e-14)
    odds = np.array([-np.inf, -800, 0.3, np.inf])
    assert_allclose(softmax(odds)[:, 1], special.expit(odds))


def test_softmax_refuses_bad_input():
    with pytest.raises(DataError, match="nan in row 1"):
        softmax([[0, 1], [np.nan, 1]])
    with pytest.raises(ModelError, match="temperature is -1"):
        softmax([[0, 1]], -1)


def test_a_masked_label_is_missing():
    with pytest.raises(DataError, match="'labels' is nan in row 1"):
        accuracy([0.9, 0.9], np.ma.array([1, 0], mask=[False, True]))
