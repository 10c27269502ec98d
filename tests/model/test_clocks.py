"""The step of a series follows the pattern of its times."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import posteriori as po
from posteriori.data import read_table
from posteriori.errors import DataError
from posteriori.model.clocks import Clock
from posteriori.model.labels import as_times
from posteriori.model.times import Times

FRIDAYS = np.datetime64("2018-01-05") + 7 * np.arange(60)


def times_of(column, fitted=None, step=None):
    """All the times, on the clock of the first so many."""
    table = read_table({"t": column})
    times = as_times("t", table.column("t"))
    zone = [table.zone("t")] if table.zone("t") else []
    return Times("t", times, Clock.of(times[:fitted], step, *zone))


def moved(times, **days):
    times = times.copy()
    for place, shift in days.items():
        times[int(place[2:])] += shift
    return times


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (moved(FRIDAYS, at12=-1), "7 days"),
        (moved(FRIDAYS, at0=-1, at30=3, at59=-2), "7 days"),
        (moved(FRIDAYS[:8], at3=-1), "7 days"),
        (np.r_[FRIDAYS[:30], FRIDAYS[30:] - 1], "7 days"),
        (moved(FRIDAYS[::2], at5=3), "14 days"),
        (moved(FRIDAYS[::4], at5=-1), "28 days"),
        (pd.date_range("2024-01-01", periods=6, freq="30D"), "30 days"),
        *(
            (pd.date_range("2020-01-01", periods=40, freq=rule), step)
            for rule, step in [
                *((rule, "1 month") for rule in ("BME", "BMS", "WOM-3FRI", "WOM-1MON")),
                (pd.offsets.LastWeekOfMonth(weekday=3), "1 month"),
                ("BQE", "3 months"),
                ("BYE", "12 months"),
                ("100ns", "1e-07 seconds"),
                ("15min", "15 minutes"),
            ]
        ),
        (moved(np.arange("2020-01", "2023-01", dtype="M8[M]").astype("M8[D]"), at12=-2), "1 month"),
        *(
            (pd.date_range("2024-01-31", periods=count, freq=rule, tz=zone), step)
            for zone in ("Europe/Paris", "America/Denver", "Australia/Lord_Howe")
            for rule, count, step in [("ME", 30, "1 month"), ("D", 400, "1 day")]
        ),
        (pd.date_range("2024-11-01", periods=99, freq="h", tz="America/Denver"), "1 hour"),
        (pd.date_range("2024-03-01", periods=99, freq="6h", tz="America/Denver"), "6 hours"),
        (pd.date_range("2024-03-01", periods=99, freq="6h").tz_localize("EST5EDT"), "6 hours"),
        (pd.date_range("2024-01-31", periods=30, freq="ME", tz="CET").astype(str), "1 month"),
        (
            pd.date_range("2024-01-01 09:00", periods=50)
            + pd.to_timedelta(np.random.default_rng(0).integers(-600, 600, 50), "s"),
            "1 day",
        ),
        (np.float32(1990 + np.arange(241) / 12), "0.0833333"),
    ],
)
def test_each_time_of_a_schedule_is_one_step(times, step):
    found = times_of(times)
    assert str(found.clock) == step
    assert_array_equal(found.whole_steps(), np.arange(len(times)))


@pytest.mark.parametrize("rule", ["ME", "BME", "D"])
def test_a_clock_from_the_winter_holds_in_the_summer(rule):
    times = pd.date_range("2023-11-01", periods=300, freq=rule, tz="Europe/Paris")
    assert_array_equal(times_of(times, fitted=4).whole_steps(), np.arange(300))


def test_weekends_are_gaps():
    days = pd.bdate_range("2024-01-01", periods=40)
    assert_array_equal(times_of(days).whole_steps(), (days - days[0]).days)


def test_numbers_follow_their_pattern_too():
    assert times_of(moved(7 * np.arange(20), at5=-1)).clock.step == 7
    assert times_of(np.array([0, 1, 3, 5, 7])).clock.step == 1


def test_an_added_date_leaves_the_step_and_is_no_whole_step():
    times = times_of(np.sort(np.r_[FRIDAYS, FRIDAYS[9] + 1]))
    assert times.clock.step == 7
    with pytest.raises(DataError, match=r"2018-03-10 lies 9\.143 steps of 7 days"):
        times.whole_steps()


def test_a_moved_date_does_not_change_the_length_of_a_season(tmp_path):
    def yearly(m, t, y):
        m.season = po.Seasonal(52.18, harmonics=1).over(t)
        m.observe(y, po.Normal(m.season[t], 0.01))

    def wave(dates):
        return np.sin(2 * np.pi * (dates - FRIDAYS[0]).astype(int) / 7 / 52.18)

    dates, later = moved(FRIDAYS, at0=-1, at12=-1), FRIDAYS + 700
    po.fit(yearly, {"t": dates, "y": wave(dates)}, seed=1).save(tmp_path / "fit")
    post = po.load(tmp_path / "fit", model=yearly)
    assert_allclose(post.predict({"t": later}, noise=False).mean, wave(later), atol=0.01)
