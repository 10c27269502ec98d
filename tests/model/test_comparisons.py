"""A model function's comparisons and conversions mean the same on any spelling of the data."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po

HOURS = pd.date_range("2024-01-01", periods=72, freq="h", tz="America/Denver")
DAYS = np.arange("2024-01-01", "2024-02-01", dtype="datetime64[D]")
DOSE = np.tile([0, 10, 20], 10)


def fitted(feature, x, truth):
    """A fit of `b * feature(x)` to five times the true feature."""

    def model(m, x, y):
        m.b = po.Normal(0, 100)
        m.observe(y, po.Normal(m.b * feature(x), 0.01))

    return po.fit(model, {"x": x, "y": 5.0 * np.asarray(truth)}, seed=1)


def expected(post, x):
    return post.predict({"x": x}, noise=False).mean


@pytest.mark.parametrize(
    "start",
    [
        "2024-01-02",
        "2024-01-02 07:00Z",
        np.datetime64("2024-01-02"),
        date(2024, 1, 2),
        datetime(2024, 1, 2),
        pd.Timestamp("2024-01-02 16:00", tz="Asia/Tokyo"),
    ],
)
def test_a_date_in_a_function_is_local(start):
    post = fitted(lambda t: t >= start, HOURS, HOURS.day >= 2)
    assert_allclose(expected(post, ["2024-01-01 23:00", "2024-01-02 00:00"]), [0, 5], atol=1e-3)


@pytest.mark.parametrize(
    ("feature", "truth"),
    [
        (lambda t: (t - t[0]) / np.timedelta64(1, "h"), np.arange(72)),
        (lambda t: (t - t.min()) / np.timedelta64(1, "h"), np.arange(72)),
        (lambda t: (t - t.astype("M8[D]")) / np.timedelta64(1, "h"), HOURS.hour),
        (lambda t: t.astype("M8[D]") == np.datetime64("2024-01-02"), HOURS.day == 2),
        (lambda t: np.isin(t.astype("M8[D]"), ["2024-01-02"]), HOURS.day == 2),
    ],
)
def test_times_made_from_a_column_keep_their_meaning(feature, truth):
    assert_allclose(fitted(feature, HOURS, truth).predict(noise=False).mean, 5 * truth, atol=1e-3)


def test_a_timestamp_needs_a_zone_where_the_column_has_one():
    with pytest.raises(po.ModelError, match="has a time zone, but the Timestamp"):
        fitted(lambda t: t >= pd.Timestamp("2024-01-02"), HOURS, HOURS.day >= 2)


def test_new_dates_are_counted_in_the_fitted_unit():
    post = fitted(lambda t: t.astype(int) - 19723, DAYS, np.arange(31))  # days since 1970
    assert_allclose(expected(post, pd.to_datetime(["2024-01-11"])), 50, atol=1e-3)
    later = post.update({"x": pd.to_datetime(["2024-02-01"]), "y": [155.0]})
    assert_allclose(later["b"].mean, 5, atol=1e-3)
    with pytest.raises(po.DataError, match="finer times than in the fit"):
        expected(post, ["2024-01-11 12:00"])


@pytest.mark.parametrize("dose", [DOSE, DOSE.astype(str), pd.Categorical(DOSE)])
@pytest.mark.parametrize(
    "feature", [lambda x: x == 20, lambda x: ~(x != "20"), lambda x: np.isin(x, [20, 30])]
)
def test_a_number_finds_its_label(dose, feature):
    post = fitted(feature, dose, DOSE == 20)
    for new in ([10, 20], ["10", "20"]):
        assert_allclose(expected(post, new), [0, 5], atol=1e-3)


def test_words_are_not_compared_with_a_number():
    with pytest.raises(po.DataError, match=r"holds labels \('alive' and 'dead'\)"):
        fitted(lambda x: x == 1, ["alive", "dead"], [0, 1])


def test_new_ones_and_zeros_are_truth_values():
    post = fitted(lambda wet: ~wet, DOSE == 20, DOSE != 20)
    assert_allclose(expected(post, [0, 1]), [5, 0], atol=1e-3)
    assert_allclose(post.update({"x": [0, 1], "y": [5.0, 0.0]})["b"].mean, 5, atol=1e-3)
