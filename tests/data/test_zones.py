"""A column keeps its time zone, and later dates are read in it."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import posteriori as po
from posteriori.data import concatenate, read_table
from posteriori.data.formats import delimited
from posteriori.data.zones import NO_ZONE, UTC, Zone
from posteriori.errors import DataError

DENVER = "America/Denver"
HOURS = pd.date_range("2024-01-01", periods=96, freq="h", tz=DENVER)
# The clocks go back on the third.
AUTUMN = pd.date_range("2024-11-01", periods=120, freq="h", tz=DENVER)
CYCLE = "y ~ sin(2 * pi * days(t)) + cos(2 * pi * days(t))"


def instants(times):
    return times.tz_convert(None).to_numpy()


def daily_cycle(times):
    return pd.DataFrame({"t": times, "y": 10 * np.sin(2 * np.pi * times.hour / 24)})


def cycle(m, t, y):
    days = (t - t.min()) / np.timedelta64(1, "D")
    m.a, m.b = po.Normal(0, 20), po.Normal(0, 20)
    m.observe(y, po.Normal(m.a * np.sin(2 * np.pi * days) + m.b * np.cos(2 * np.pi * days), 0.01))


def fitted(model, data, **options):
    priors = {"priors": {"sigma": 0.01}} if isinstance(model, str) else {}
    return po.fit(model, data, seed=1, **priors, **options)


@pytest.mark.parametrize(
    "column",
    [
        AUTUMN,
        list(AUTUMN),
        list(AUTUMN.to_pydatetime()),
        AUTUMN.tz_convert(f"dateutil/{DENVER}"),
        AUTUMN.astype(str),
        pd.Series(AUTUMN).astype(pd.ArrowDtype(pa.timestamp("us", DENVER))),
        pl.Series(pd.Series(AUTUMN)),
        pa.array(AUTUMN),
    ],
    ids=["pandas", "stamps", "datetimes", "dateutil", "text", "pandas_arrow", "polars", "arrow"],
)
def test_every_source_gives_the_instants_and_local_labels(column):
    table = read_table({"t": column})
    assert_array_equal(table.column("t"), instants(AUTUMN))
    labels = table.labels("t")
    assert labels[[0, 6]].tolist() == ["2024-11-01", "2024-11-01T06:00"]
    assert len(set(labels)) == len(AUTUMN)
    new = read_table({"T": ["2024-11-02 06:00", "2024-11-04 06:00"]}).in_zones(table.zones())
    assert_array_equal(new.column("t"), np.array(["2024-11-02T12", "2024-11-04T13"], "M8[h]"))


@pytest.mark.parametrize("name", [DENVER, "Australia/Lord_Howe", "Asia/Kolkata", "Europe/London"])
def test_local_times_become_the_instants_that_pandas_finds(name):
    local = pd.date_range("2024-01-01 00:15", "2025-01-01", freq="30min")
    theirs = local.tz_localize(name, ambiguous="NaT", nonexistent="NaT")
    assert_array_equal(Zone(name).instants(local.to_numpy()), instants(theirs))


def test_a_date_begins_once_although_the_clocks_skip_its_midnight():
    begins = Zone("America/Sao_Paulo").instants(np.array(["2018-11-04"], "M8[D]"))
    assert begins == np.datetime64("2018-11-04T03:00")


@pytest.mark.parametrize("large", [0, 10**9])
@pytest.mark.parametrize("offset", ["Z", "-07:00"])
def test_offsets_in_only_some_rows_are_refused(offset, large, monkeypatch):
    monkeypatch.setattr(delimited, "LARGE", large)
    text = "t,y\n" + f"2024-01-01 06:00:00{offset},1\n" * 3 + "2024-01-01 07:00:00,2\n"
    with pytest.raises(DataError, match=r"'2024-01-01 07:00:00' in row 3.*others have none"):
        delimited.read_delimited(text).column("t")
    assert delimited.read_delimited(text.replace(offset, "")).zone("t") == NO_ZONE
    assert delimited.read_delimited(text[: text.rindex("2024")]).zone("t") != NO_ZONE


def test_datetimes_of_which_only_some_have_a_zone_are_refused():
    table = read_table({"t": [datetime(2024, 1, 1, tzinfo=ZoneInfo(DENVER)), datetime(2024, 1, 2)]})
    with pytest.raises(DataError, match=r"in row 1.*others have none"):
        table.column("t")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (AUTUMN, "2024-11-03 01:30", "skip or repeat"),
        (AUTUMN, "2025-03-09 02:30", "skip or repeat"),
        (AUTUMN.astype(str), "2025-07-01 12:00", "offsets of the fitted rows"),
        (["2024-01-01 06:00+09:00", "2024-01-01 06:00-05:00"], "2024-01-01 06:00", "offsets"),
        (HOURS.tz_localize(None), "2024-01-05 06:00-07:00", "had none in the fitted"),
    ],
)
def test_a_time_whose_instant_is_unclear_is_refused(old, new, message):
    with pytest.raises(DataError, match=message):
        concatenate(read_table({"t": old}), read_table({"t": [new]})).column("t")


def test_times_in_utc_and_times_without_a_zone_go_together():
    both = concatenate(read_table({"t": ["2024-01-01"]}), read_table({"t": ["2024-01-02 00:00Z"]}))
    assert both.labels("t").tolist() == ["2024-01-01", "2024-01-02"]
    assert read_table({"t": pd.to_datetime(["2024-01-01"], utc=True)}).zone("t") == UTC


def test_nanoseconds_survive_text_and_lists():
    times = pd.date_range("2024-01-01", periods=4, freq="100ns")
    for column in (times.astype(str), list(times), [*times.to_numpy(), None]):
        assert_array_equal(read_table({"t": column}).column("t")[:4], times.to_numpy())


@pytest.mark.parametrize("model", [CYCLE, cycle], ids=["formula", "function"])
def test_new_times_are_local_in_predictions_updates_and_saved_fits(model, tmp_path):
    post = fitted(model, daily_cycle(HOURS))
    later = daily_cycle(HOURS.tz_localize(None) + pd.Timedelta(days=4))
    posts = [post, post.update(later)]
    for rows in (True, False):
        post.save(tmp_path / f"{rows}", rows=rows)
        posts.append(po.load(tmp_path / f"{rows}", model=model))
    posts.append(posts[2].update(later))
    for six in ("2024-01-11 06:00", "2024-01-11 13:00Z", np.datetime64("2024-01-11T06")):
        assert_allclose([post.predict({"t": [six]}).mean[0] for post in posts], 10, atol=0.01)
    change = post.effect("t", values=["2024-01-02 00:00", "2024-01-02 06:00"])
    assert_allclose(change.mean, 10, atol=0.01)


@pytest.mark.parametrize("source", ["frame", "csv", "parquet", "csv_batches", "dask"])
def test_a_date_in_a_formula_is_local(source, tmp_path):
    data = frame = pd.DataFrame({"t": AUTUMN, "y": 5.0 * (AUTUMN >= "2024-11-04")})
    if source == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    elif source != "frame":
        (frame.to_parquet if source == "parquet" else frame.to_csv)(data := tmp_path / "rows")
    options = {"batch_rows": 25} if source == "csv_batches" else {}
    post = fitted('y ~ I(t >= "2024-11-04")', data, **options)
    new = {"t": ["2024-11-03 23:00", "2024-11-04 00:00"]}
    assert_allclose(post.predict(new).mean, [0, 5], atol=1e-3)


@pytest.mark.parametrize("term", ["C(t)", 'I(t == "2024-01-02")', 'I(t == "2024-01-02 07:00Z")'])
def test_dates_as_labels_are_local(term):
    days = HOURS.floor("D")
    post = fitted(f"y ~ {term}", {"t": days, "y": 5.0 * (days.day == 2)})
    for new in (["2024-01-02", "2024-01-03"], days[[24, 48]].tz_convert("Asia/Tokyo")):
        assert_allclose(post.predict({"t": new}).mean, [5, 0], atol=1e-3)


@pytest.mark.parametrize("series", [True, False])
def test_an_unknown_per_time_is_looked_up_and_labelled_in_the_zone(series, tmp_path):
    def model(m, t, y):
        m.level = po.RandomWalk(5.0).over(t) if series else po.Normal(0, 50).per(t)
        m.observe(y, po.Normal(m.level[t], 0.001))

    times = AUTUMN[44:56]
    po.fit(model, {"t": times, "y": np.arange(12.0)}, seed=1, draws=50).save(tmp_path / "fit")
    post = po.load(tmp_path / "fit", model=model)
    assert list(map(str, post["level"].labels)) == list(map(str, times))
    assert_allclose(post.predict({"t": post["level"].labels}).mean, np.arange(12), atol=0.01)
    for level in (post["level"], po.load(tmp_path / "fit")["level"]):
        assert_allclose(level["2024-11-03 00:00"].mean, 4, atol=0.01)


def test_a_group_per_day_takes_new_days_in_another_unit():
    def model(m, t, y):
        m.a = po.Normal(0, 50).per(t)
        m.observe(y, po.Normal(m.a[t], 0.01))

    post = po.fit(model, {"t": HOURS[::24], "y": [1.0, 2, 3, 4]})
    post = post.update({"t": ["2024-01-02", "2024-01-09"], "y": [4.0, 9]})
    assert_allclose(post["a"].mean, [1, 3, 3, 4, 9], atol=1e-3)
    assert_allclose(post["a"]["2024-01-09"].mean, 9, atol=1e-3)
