"""Times as labels and as steps: numbers, dates, gaps, updates and bad input."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import posteriori as po
from posteriori.data import read_table
from posteriori.model import FunctionRecipe
from posteriori.model.times import Times

KEPT = [0, 1, 2, 5, 6, 13]
Y = np.array([1.0, 1.5, 0.7, 2.0, 2.4, 3.0])


def walk(m, t, y):
    m.level = po.RandomWalk(0.5).over(t)
    m.observe(y, po.Normal(m.level[t], 0.3))


def times_of(t, series=None, step=None):
    def model(m, t):
        m.x = (series or po.RandomWalk(1.0)).over(t, step)

    levels, clock = (
        FunctionRecipe(model).build(read_table({"t": t})).recipe.latest.memory.entries[0][1]
    )
    return Times("t", levels, clock)


@pytest.mark.parametrize(
    "times",
    [
        *(
            pd.date_range("2019-11-30", periods=20, freq=each)
            for each in ("h", "D", "W", "MS", "ME", "QS", "QE", "YS", "YE")
        ),
        [pd.Timestamp("2020-01-30 09:00") + pd.DateOffset(months=k) for k in range(20)],
        np.arange("2020-01", "2021-09", dtype="datetime64[M]"),
        np.arange("2020-01", "2021-09", dtype="datetime64[M]").astype(str),
        *(pd.date_range("2020-03-20", periods=20, freq=f, tz="Europe/Paris") for f in ("D", "MS")),
        np.arange("2001", "2021", dtype="datetime64[Y]"),
        pd.date_range("2020-01-01", periods=20).date,
        pd.period_range("2020-01", periods=20, freq="M"),
        1990 + 5 * np.arange(20),
        0.1 * np.arange(20),
    ],
    ids=lambda times: str(times[1]),
)
def test_any_regular_calendar_forecasts_as_whole_numbers_do(times):
    def forecast(t):
        post = po.fit(walk, {"t": [t[k] for k in KEPT], "y": Y}, seed=1, draws=50)
        return post.predict({"t": [t[k] for k in (19, 3, 14)]}).draws

    assert_allclose(forecast(times), forecast(range(20)), rtol=1e-6)


def test_rounded_decimal_years_are_whole_steps():
    times = times_of(np.round(1990 + np.r_[:30, 40:90] / 12, 3), po.AR(0.5, 1.0))
    assert_array_equal(times.whole_steps(), np.r_[:30, 40:90])


def test_a_step_can_be_stated():
    dates = np.array(["2020-01-01", "2020-01-15", "2020-02-05"], "datetime64[D]")
    assert_allclose(times_of(dates).steps, [0, 1, 2.5])
    assert_allclose(times_of(dates, step=timedelta(weeks=1)).steps, [0, 2, 5])
    years = np.array(["2020-03-01", "2022-03-01"], "datetime64[D]")
    assert_allclose(times_of(years, step=np.timedelta64(1, "Y")).steps, [0, 2])


def test_a_walk_takes_times_between_its_steps():
    post = po.fit(walk, {"t": [0.0, 1.0, 3.7], "y": Y[:3]}, seed=1)
    assert post["level"].labels == [0, 1, 3.7]
    now, later = post.predict({"t": [3.7, 6.1]}, noise=False).draws.reshape(-1, 2).T
    assert_allclose((later - now).std(), 0.5 * np.sqrt(2.4), rtol=0.05)


@pytest.mark.parametrize("series", [po.RandomWalk(1.0), po.AR(0.8, 1.0)], ids=repr)
def test_separate_predictions_share_one_future(series):
    def model(m, t, y):
        m.level = series.over(t)
        m.observe(y, po.Normal(m.level[t], 0.3))

    post, times = po.fit(model, {"t": KEPT, "y": Y}, seed=1), [3, 4, 15, 40]
    apart = [post.predict({"t": [t]}, noise=False).draws for t in times]
    assert_allclose(np.concatenate(apart, -1), post.predict({"t": times}, noise=False).draws)


def test_a_series_over_row_numbers_goes_on_after_the_last_row():
    def by_position(m, y):
        m.level = po.RandomWalk(0.5).over(np.arange(len(y)))
        m.observe(y, po.Normal(m.level, 0.3))

    ours = po.fit(by_position, {"y": Y}, seed=1).predict({"y": [np.nan] * 2}, noise=False)
    post = po.fit(walk, {"t": np.arange(6), "y": Y}, seed=1)
    assert_allclose(ours.draws, post.predict({"t": [6, 7]}, noise=False).draws)


def test_a_series_is_not_paired_with_unsorted_rows_by_position():
    def model(m, t, y):
        m.level = po.RandomWalk(0.5).over(t)
        m.observe(y, po.Normal(m.level, 0.3))

    with pytest.raises(po.ModelError, match=r"m.level\[t\]"):
        po.fit(model, {"t": KEPT[::-1], "y": Y})


def test_a_mean_over_all_times_is_not_moved_by_new_ones():
    def model(m, t, y):
        m.level = po.RandomWalk(0.5, start=0).over(t)
        m.observe(y, po.Normal((m.level - m.level.mean())[t], 0.3))

    post = po.fit(model, {"t": KEPT, "y": Y}, seed=1)
    assert post.predict({"t": [1]}).shape == (1,)
    with pytest.raises(po.ModelError, match="mean over all"):
        post.predict({"t": [20]})


def test_one_fitted_time_can_be_continued():
    post = po.fit(walk, {"t": [4, 4], "y": [1.0, 2.0]}, seed=1)
    assert_allclose(post.predict({"t": [8]}, noise=False).sd, np.sqrt(0.045 + 1), rtol=0.05)


@pytest.mark.parametrize("first", [[0, 1, 2, 3], [1, 2, 4, 5]])
def test_an_update_equals_a_refit_and_forecasts_from_all_rows(first):
    t, later = np.array(KEPT), np.setdiff1d(range(6), first)
    post = po.fit(walk, {"t": t[first], "y": Y[first]}, seed=1)
    post, whole = post.update({"t": t[later], "y": Y[later]}), po.fit(walk, {"t": t, "y": Y})
    assert post["level"].labels == KEPT
    ours, theirs = (each.predict({"t": [0, 4, 15]}) for each in (post, whole))
    assert (abs(ours.mean - theirs.mean) < 5 * theirs.sd / np.sqrt(2000)).all()
    assert_allclose(ours.sd, theirs.sd, rtol=0.08)


def test_a_saved_series_of_dates_goes_on_as_before(tmp_path):
    months = np.arange("2020-01", "2022-01", dtype="datetime64[M]")
    post = po.fit(walk, {"t": months[KEPT], "y": Y}, seed=1)
    post.save(tmp_path / "fit")
    again, new = po.load(tmp_path / "fit", model=walk), {"t": months[[3, 20]]}
    assert_allclose(again.predict(new).draws, post.predict(new).draws)
    assert again["level"]["2020-06-01"].mean == pytest.approx(post["level"].mean[3])


@pytest.mark.parametrize(("prior", "whole"), [(po.Uniform(-1, 1), True), (po.Normal(0, 1), False)])
def test_a_prior_that_stationarity_cuts_off_is_not_normalised(prior, whole):
    def model(m, t):
        m.phi = prior
        m.x = po.AR(m.phi, 1.0).over(t)

    assert FunctionRecipe(model).build(read_table({"t": KEPT})).priors["x"].normalised is whole


def test_missing_outcomes_are_reported_and_can_be_predicted():
    def model(m, x, y):
        m.b = po.Flat()
        m.observe(y, po.Normal(m.b * x, 1.0))

    data = {"x": [1.0, 2.0, 3.0], "y": [2.0, np.nan, 6.0]}
    post = po.fit(model, data, seed=1)
    assert "'y' is missing in 1 of 3 rows" in post.explain()
    assert_allclose(post.predict(data).mean, [2, 4, 6])
    assert_allclose(post.predict(data).sd[1], np.sqrt(1.4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: times_of([0, 2, 5], po.AR(0.5, 1.0)), r"t = 5 lies 2.5 steps"),
        (lambda: times_of([0, 1, 10**9], po.AR(0.5, 1.0)), "the limit is"),
        (lambda: times_of([0, np.nan, 5]), "no time in row 1"),
        (lambda: times_of(["May", "June"]), "numbers or dates"),
        (lambda: times_of([0, 1], step=0), "positive number"),
        (lambda: times_of([0, 1], po.AR(1.0, 1.0)), "not stationary"),
        (lambda: po.RandomWalk(-1), "positive"),
        (lambda: po.RandomWalk(po.HalfNormal(1)), "declared first"),
        (lambda: po.RandomWalk([1, 2]), "single finite number"),
        (lambda: po.Seasonal(52.18), "harmonics="),
        (lambda: po.Seasonal(12, harmonics=7), "from 1 to 6"),
        (lambda: po.RandomWalk(1).over([1, 2]).per(2), "column of labels"),
        (lambda: po.fit(lambda m: setattr(m, "x", po.RandomWalk(1)), {}), r"\.over\(time\)"),
        (lambda: po.fit(walk, {"t": KEPT, "y": Y}).predict({"t": [-1]}), "starts at t = 0"),
        (lambda: po.fit(walk, {"t": KEPT, "y": Y}).predict({"t": ["2020-01-01"]}), "in the fit"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((po.DataError, po.ModelError), match=message):
        call()
