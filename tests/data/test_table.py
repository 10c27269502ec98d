import subprocess
import sys
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from posteriori.data import concatenate, read_table
from posteriori.errors import DataError

COLUMNS = {
    "count": [3, 1, 2],
    "gappy": [1, None, 2],
    "real": [0.5, None, 2.0],
    "flag": [True, False, True],
    "maybe": [True, None, False],
    "word": ["NA", None, "007"],
    "day": [date(2024, 1, 1), None, date(2024, 1, 3)],
    "time": [datetime(2024, 1, 1, 9), None, datetime(2024, 1, 3)],
}
FRAMES = {
    "mapping": dict,
    "pandas": pd.DataFrame,
    "pandas_nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas_arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas_series": lambda columns: dict(pd.DataFrame(columns)),
    "polars": pl.DataFrame,
    "polars_lazy": pl.LazyFrame,
    "arrow": pa.table,
    "arrow_batch": pa.record_batch,
}


@pytest.mark.parametrize("kind", FRAMES)
def test_every_kind_of_frame_gives_the_same_columns(kind):
    table = read_table(FRAMES[kind](COLUMNS))
    assert (table.names, table.rows) == (tuple(COLUMNS), 3)
    assert_array_equal(table.column("count"), np.array([3, 1, 2]), strict=True)
    assert_array_equal(table.column("gappy"), np.array([1, np.nan, 2]), strict=True)
    assert_array_equal(table.column("real"), np.array([0.5, np.nan, 2]), strict=True)
    assert_array_equal(table.column("flag"), np.array([True, False, True]), strict=True)
    assert_array_equal(table.numbers("maybe"), [1, np.nan, 0])
    assert table.column("word").tolist() == COLUMNS["word"]
    assert table.column("day").dtype.kind == table.column("time").dtype.kind == "M"
    assert table.labels("day").tolist() == ["2024-01-01", None, "2024-01-03"]
    assert repr(table.labels("gappy").tolist()) == "[1, None, 2]"
    for name, values in COLUMNS.items():
        assert table.missing(name).tolist() == [each is None for each in values]
        assert table.levels(name) is None


@pytest.mark.parametrize("kind", ["mapping", "pandas", "pandas_nullable", "polars", "arrow"])
def test_arithmetic_never_runs_in_a_narrow_type(kind):
    columns = {
        "heads": np.array([200, 180, 220], np.uint8),
        "x": np.full(3, 300, np.int16),
        "big": np.full(3, 3 * 10**9, np.uint32),
        "dose": np.array([0.1, 0.2, 1e30], np.float32),
    }
    table = read_table(FRAMES[kind](columns))
    assert sum(table.column("heads")) == 600
    assert (table.column("x") ** 2).tolist() == [90000] * 3
    assert table.column("big").tolist() == [3 * 10**9] * 3
    assert np.isfinite(table.column("dose") ** 2).all()
    assert table.labels("dose").tolist() == [0.1, 0.2, 1e30]


def test_huge_whole_numbers_keep_their_sign_and_stay_distinct_labels():
    table = read_table({"id": np.array([2**63 + 1, 2**63 + 2], np.uint64)})
    assert (table.column("id") > 0).all()
    assert table.labels("id").tolist() == [2**63 + 1, 2**63 + 2]


def test_a_mapping_may_hold_single_values_matrices_and_unequal_lengths():
    table = read_table({"n": np.uint8(7), "X": [[1, 2], [3, None]], "y": range(5), "s": "a"})
    assert table.rows is None
    assert (table.column("n").shape, table.column("n").dtype) == ((), np.int64)
    assert_array_equal(table.column("X"), [[1, 2], [3, np.nan]])
    assert table.missing("X").tolist() == [False, True]
    assert table.column("s").item() == "a"
    assert table.select(["X", "n"]).rows == 2
    with pytest.raises(DataError, match="'X' has 2, 'y' has 5"):
        table.take([0])


def test_masked_values_are_missing():
    table = read_table({"y": np.ma.array([1, -999], mask=[False, True])})
    assert_array_equal(table.column("y"), [1, np.nan])


def test_later_changes_to_the_source_do_not_reach_the_table():
    array, nested, frame = np.zeros(2), [[0, 0]], pd.DataFrame({"x": [0.0, 0.0]})
    mapped, framed = read_table({"x": array, "m": nested}), read_table(frame)
    column = framed.column("x")
    array[0] = nested[0][0] = frame.loc[0, "x"] = 9
    assert not (mapped.column("x").any() or mapped.column("m").any() or column.any())
    with pytest.raises(ValueError, match="read-only"):
        column[0] = 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([[1, 2], [3]], "'bad' has rows of different lengths"),
        (np.array([1j]), "'bad' must hold real numbers"),
        ((i for i in [1]), "'bad' must hold real numbers"),
        ([10**400], "'bad' holds a number too large"),
        ([1.5, 2, "oops"], "'bad' is 'oops' in row 2"),
        (pd.Series(["1.5", "2", "oops"]), "'bad' is 'oops' in row 2"),
        ([[1, 2], [3, "oops"]], "'bad' is 'oops' in row 1"),
    ],
)
def test_a_bad_column_fails_only_when_used(value, message):
    table = read_table({"bad": value, "y": [1]})
    assert table.column("y").tolist() == [1]
    with pytest.raises(DataError, match=message):
        table.column("bad")


def test_numbers_stored_as_text_are_labels_unless_they_look_measured():
    table = read_table({"id": ["1", "2", "3"], "y": ["1.5", "2.5", "n/a"], "mix": [1, "2", 3]})
    assert table.column("id").tolist() == ["1", "2", "3"]
    assert table.numbers("id").tolist() == table.column("mix").tolist() == [1, 2, 3]
    assert_array_equal(table.column("y"), [1.5, 2.5, np.nan])


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["high", None, "low"], ["low", "mid", "high"]),
        pl.Series(["high", None, "low"], dtype=pl.Enum(["low", "mid", "high"])),
        pa.DictionaryArray.from_arrays([2, None, 0], ["low", "mid", "high"], ordered=True),
    ],
    ids=["pandas", "polars", "arrow"],
)
def test_a_categorical_column_keeps_its_declared_order(column):
    table = read_table({"g": column})
    assert table.column("g").tolist() == table.labels("g").tolist() == ["high", None, "low"]
    assert table.take([0]).levels("g").tolist() == ["low", "mid", "high"]
    joined = concatenate(table, read_table({"g": ["extra", "low"]}))
    assert joined.levels("g").tolist() == ["low", "mid", "high", "extra"]


def test_categories_that_are_numbers_are_still_a_factor():
    table = read_table(pd.DataFrame({"cyl": pd.Categorical([8, 4], [8, 6, 4])}))
    assert table.column("cyl").dtype == object
    assert (table.labels("cyl").tolist(), table.levels("cyl").tolist()) == ([8, 4], [8, 6, 4])


def test_a_named_index_is_a_column():
    frame = pd.DataFrame({"g": ["a", "b"], "y": [1, 2]}).set_index("g")
    assert read_table(frame).labels("g").tolist() == ["a", "b"]


def test_names_are_found_despite_case_and_spaces_unless_ambiguous():
    table = read_table({"Body Mass": [1], "Days": [2], "ab": [3], "AB": [4]})
    assert "body_mass" in table
    assert table.select(["days"]).names == ("days",)
    assert (table.column("ab")[0], table.column("AB")[0]) == (3, 4)
    assert "Ab" not in table
    with pytest.raises(DataError, match="could mean 'ab' or 'AB'"):
        table.column("Ab")
    with pytest.raises(DataError, match="Did you mean 'Days'"):
        table.column("Dyas")


def test_take_remembers_the_first_row_numbers():
    table = read_table({"y": [10, 11, 12, 13], "n": 5})
    part = table.take([False, True, True, True]).take([-1, 0]).select(["y", "n"])
    assert (part.row_numbers.tolist(), part.column("y").tolist()) == ([3, 1], [13, 11])
    assert part.column("n") == 5
    assert table.take(slice(2, None)).row_numbers.tolist() == [2, 3]
    assert table.take([]).rows == 0


def joined(old, new):
    return concatenate(read_table(old), read_table(new))


def test_concatenation_reconciles_what_each_part_was_read_as():
    old = {"y": [1, 2], "store": ["001", "1"], "g": ["a", "b"], "day": [date(2024, 1, 1)] * 2}
    table = joined(old, {"Y": [0.5], "store": [1], "g": [None], "day": [None], "extra": [0]})
    assert table.names == tuple(old)
    assert table.column("y").tolist() == [1, 2, 0.5]
    assert table.labels("store").tolist() == table.column("store").tolist() == ["001", "1", "1"]
    assert table.column("g").tolist() == ["a", "b", None]
    assert np.isnat(table.column("day")).tolist() == [False, False, True]


def test_concatenation_of_single_values():
    table = joined({"heads": 7, "n": 10}, {"heads": 7, "n": 10})
    assert concatenate(table, read_table({"heads": 1, "n": 2})).column("n").tolist() == [10, 10, 2]
    table = joined({"y": [1, 2], "same": 3, "n": 4}, {"y": [5], "same": 3, "n": 6})
    assert (table.column("same").shape, table.column("n").tolist()) == ((), [4, 4, 6])


def test_concatenation_names_what_does_not_fit():
    with pytest.raises(DataError, match="no column 'y'"):
        joined({"y": [1]}, {"z": [1]})
    with pytest.raises(DataError, match="'oops'"):
        joined({"y": [1]}, {"y": ["oops"]}).column("y")
    with pytest.raises(DataError, match="shape"):
        joined({"X": np.ones((1, 2))}, {"X": np.ones((1, 3))}).column("X")


def test_thousands_of_concatenations_need_no_deep_recursion():
    table = read_table(None)
    for i in range(2000):
        table = concatenate(table, read_table({"y": [i]}))
    assert_array_equal(table.column("y"), np.arange(2000))


def test_data_without_names_are_refused():
    with pytest.raises(DataError, match="ndarray have no named columns"):
        read_table(np.ones(3))


def test_a_mapping_of_arrays_imports_nothing_heavy():
    code = (
        "import sys, numpy; from posteriori.data import read_table;"
        "read_table({'x': numpy.ones(3)}).column('x');"
        "assert not {'pandas', 'duckdb', 'bs4', 'scipy', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_sparse_columns_and_python_integers_of_any_size_are_numbers():
    table = read_table({"x": pd.Series([1, 0], dtype="Sparse[int]"), "n": [10**30, 1]})
    assert table.column("x").tolist() == [1, 0]
    assert table.column("n").tolist() == [1e30, 1]
    assert table.labels("n").tolist() == [10**30, 1]
