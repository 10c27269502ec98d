"""Categorical columns: their levels, and whether those have an order."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.data import concatenate, read_table
from posteriori.errors import DataError

SCALE = ["none", "mild", "moderate", "severe"]
CODES = np.tile([3, 1, 2, 2, 1, 3, 3, 2], 10)
WORDS = np.array(SCALE)[CODES].tolist()
RATINGS = pd.DataFrame({"y": pd.Categorical(WORDS, SCALE, ordered=True)})


@pytest.mark.parametrize(
    "column",
    [
        WORDS,
        pd.Categorical(WORDS),
        pd.Categorical(WORDS, list(dict.fromkeys(WORDS))),
        pd.Categorical(WORDS, list(dict.fromkeys(WORDS)))[::-1],
        pl.Series(WORDS, dtype=pl.Categorical),
        pa.array(WORDS).dictionary_encode(),
    ],
    ids=["text", "sorted", "as_they_appear", "then_reversed", "polars", "arrow"],
)
def test_an_order_that_nobody_chose_is_not_taken_for_an_ordinal_outcome(column):
    with pytest.raises(DataError, match="order of the labels of 'y' is not known") as caught:
        po.fit("y ~ 1", {"y": column}, family="ordinal")
    assert "levels=['m" not in str(caught.value) and "levels=['s" not in str(caught.value)


@pytest.mark.parametrize(
    "column",
    [
        RATINGS["y"],
        pl.Series(WORDS, dtype=pl.Enum(SCALE)),
        pa.DictionaryArray.from_arrays(CODES, SCALE, ordered=True),
    ],
    ids=["ordered", "polars", "arrow"],
)
def test_a_chosen_order_survives_taking_copying_and_joining(column):
    table = read_table({"y": column})
    joined = concatenate(table.take([0, 1]).copied({"y"}), read_table({"y": ["none"]}))
    assert joined.ordered("y") and joined.levels("y").tolist() == SCALE
    assert not concatenate(table, read_table({"y": ["worse"]})).ordered("y")


def test_an_ordered_level_that_nobody_chose_stays_a_category(tmp_path):
    frame = pd.concat([RATINGS] * 10)
    frame.to_parquet(tmp_path / "rows")
    post = po.fit("y ~ 1", tmp_path / "rows", family="ordinal", seed=1)
    assert post["cutpoints"].shape == (3,)
    post.save(tmp_path / "fit")
    score = po.load(tmp_path / "fit").predict({"x": [0]}, noise=False).mean
    assert_allclose(score, CODES.mean(), atol=0.02)


@pytest.mark.parametrize("spelling", [int, str])
def test_unordered_categories_of_numbers_rise_by_value(spelling):
    column = pd.Categorical(*(list(map(spelling, x)) for x in (5 * CODES, [15, 5, 10])))
    assert "5 < 10 < 15" in po.fit("y ~ 1", {"y": column}, family="ordinal", seed=1).explain()


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["a", None, "b", "a"]).dictionary_encode(null_encoding="encode"),
        pa.DictionaryArray.from_arrays([0, 1, 2, 3], ["a", None, "b", "a"], ordered=True),
        pa.chunked_array([pa.array(part).dictionary_encode() for part in (["a", None], "ba")]),
        pa.array(["x", "a", None, "b", "a"]).dictionary_encode()[1:],
        pa.chunked_array(
            [pa.array(x).dictionary_encode(null_encoding="encode") for x in (["a", None], "ba")]
        ),
    ],
    ids=["null", "repeated", "chunks", "slice", "chunks_with_null"],
)
def test_a_null_in_an_arrow_dictionary_is_missing(column):
    for source in (column, pd.arrays.ArrowExtensionArray(column)):
        table = read_table({"g": source})
        assert table.labels("g").tolist() == ["a", None, "b", "a"]
        assert table.missing("g").tolist() == [False, True, False, False]


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("cells", [["0", "1", "2", "3+"], ["1", "2", "3", "other"] * 2])
def test_text_such_as_3_plus_is_a_label_in_a_frame(make, cells):
    assert read_table(make({"children": cells})).column("children").tolist() == cells


def test_many_whole_numbers_with_a_stray_word_are_still_refused():
    with pytest.raises(DataError, match="'unknown' in row 80"):
        read_table({"age": [*map(str, range(20, 60))] * 2 + ["unknown"]}).column("age")


def test_durations_are_levels_in_their_order_that_can_be_saved(tmp_path):
    waits = pd.to_timedelta(["90min", "2 days", "10 days"] * 2)
    po.fit("y ~ C(w)", {"w": waits, "y": [0.0, 2, 10] * 2}, priors={"sigma": 0.01}).save(
        tmp_path / "fit"
    )
    post = po.load(tmp_path / "fit")
    assert list(post) == ["Intercept", "w[T.2 days]", "w[T.10 days]", "sigma"]
    for new in (waits[:3].as_unit("ns"), ["0 days 01:30:00", "2 days", "10 days"]):
        assert_allclose(post.predict({"w": new}).mean, [0, 2, 10], atol=1e-3)


def test_an_added_level_does_not_make_sorted_categories_an_order():
    rating = pd.Series(["low", "high", "mid"], dtype="category").cat.add_categories("absent")
    assert not read_table({"rating": rating}).ordered("rating")


def test_codes_in_place_of_labels_are_refused():
    rows = pd.DataFrame({"g": pd.Categorical(["lo", "hi"] * 3), "y": [0.0, 5] * 3})
    post = po.fit('y ~ I(g == "hi")', rows, priors={"sigma": 0.01})
    assert abs(post.predict({"g": ["hi"]}).mean[0] - 5) < 1e-3
    with pytest.raises(po.DataError, match="labels in place of their codes"):
        post.predict({"g": [2]})


@pytest.mark.parametrize("chosen", [(1, 4), (0, 3)], ids=["lowest", "highest"])
def test_the_cutpoint_of_an_end_level_that_nobody_chose_keeps_its_default(chosen):
    rng = np.random.default_rng(1)
    codes = rng.integers(*chosen, 120)
    y = pd.Categorical.from_codes(codes, ["none", "mild", "moderate", "severe"], ordered=True)
    post = po.fit("y ~ x", {"y": y, "x": rng.normal(size=120)}, family="ordinal", seed=1)
    assert "do not settle 'cutpoints'" in post.remarks[0]
    assert_allclose(post.predict({"x": [0]}, noise=False).mean, codes.mean(), atol=0.05)
