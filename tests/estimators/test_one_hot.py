"""Naive Bayes after an encoder that has turned a table's labels into numbers."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.estimators.speed import texts
from posteriori.estimators import NaiveBayes


def customers(rows=3000):
    """Simulated, with two labels, two measurements, and one that is mostly 0."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=rows)
    columns = {
        "town": rng.binomial(40, 0.48 + 0.04 * y).astype(str),
        "plan": rng.binomial(2, 0.4 + 0.2 * y).astype(str),
        "minutes": rng.normal(200 + 20 * y, 40).round(),
        "calls": rng.normal(100, 20, rows).round(),
        "refund": (rng.random(rows) < 0.2) * rng.uniform(0, 500, rows),
    }
    return pd.DataFrame(columns), y


@pytest.mark.parametrize("threshold", [0, 1], ids=["dense", "sparse"])
@pytest.mark.parametrize("remainder", ["passthrough", StandardScaler()], ids=str)
@pytest.mark.parametrize("drop", [None, "first"])
@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_an_encoded_table_predicts_as_the_frame_does(threshold, remainder, drop):
    x, y = customers()
    labels = OneHotEncoder(drop=drop, handle_unknown="ignore"), ["town", "plan"]
    encoder = make_column_transformer(labels, remainder=remainder, sparse_threshold=threshold)
    encoded, raw = make_pipeline(encoder, NaiveBayes()), NaiveBayes()
    found, expected = (
        log_loss(y[1500:], model.fit(x[:1500], y[:1500]).predict_proba(x[1500:]))
        for model in (encoded, raw)
    )
    assert encoded[-1].kinds_[-4:] == ["binary"] + 3 * ["numeric"]
    assert found < expected + 0.02


@pytest.mark.parametrize("rows", [20, 1000])
@pytest.mark.parametrize("flags", [False, True])
def test_words_stay_words(rows, flags):
    x, y = texts(rows, 3000, 2)
    assert set(NaiveBayes().fit(x.sign() if flags else x, y).kinds_) == {"words"}


def test_a_vocabulary_beside_labels_and_a_measurement_stays_words():
    frame, y = customers(1000)
    towns = OneHotEncoder().fit_transform(frame[["town"]])
    words, _ = texts(1000, 3000, 2, length=10)
    x = sparse.hstack([words[:, 3:], towns, frame[["minutes"]].to_numpy()])
    kinds = NaiveBayes().fit(x, y).kinds_
    assert set(kinds[:-1]) == {"words"} and kinds[-1] == "numeric"


@pytest.mark.parametrize("threshold", [0, 1], ids=["dense", "sparse"])
def test_an_encoded_table_is_recognised_from_25_rows(threshold):
    x, y = customers(25)
    labels = OneHotEncoder(), ["town", "plan"]
    encoder = make_column_transformer(labels, remainder="passthrough", sparse_threshold=threshold)
    kinds = make_pipeline(encoder, NaiveBayes()).fit(x, y)[-1].kinds_
    assert set(kinds[:-3]) == {"binary"} and kinds[-3:] == 3 * ["numeric"]
