"""Stata and SPSS files: value labels, missing codes, dates and single precision."""

import gzip
from datetime import date

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import posteriori as po
from posteriori.data import read_table
from posteriori.errors import DataError

PAIN = {1: "none", 2: "mild", 3: "bad"}


@pytest.mark.parametrize("version", [114, 117, 118])
def test_a_stata_file_that_pandas_wrote(version, tmp_path):
    frame = pd.DataFrame(
        {
            "dose": np.float32([0.1, 0.7, np.nan]),
            "visits": np.int16([3, 0, 300]),
            "pain": [3, 1, np.nan],
            "town": ["Zürich", "", "007"],
            "day": pd.to_datetime(["2024-01-31", None, "1959-03-01"]),
        }
    )
    options = {"value_labels": {"pain": PAIN}, "convert_dates": {"day": "td"}}
    frame.to_stata(tmp_path / "rows", version=version, write_index=False, **options)
    (tmp_path / "packed").write_bytes(gzip.compress((tmp_path / "rows").read_bytes()))
    for table in map(read_table, (tmp_path / "rows", tmp_path / "packed")):
        assert_array_equal(table.column("dose"), [0.1, 0.7, np.nan])
        assert table.column("visits").tolist() == [3, 0, 300]
        assert table.labels("pain").tolist() == ["bad", "none", None]
        assert table.ordered("pain") and table.levels("pain").tolist() == list(PAIN.values())
        assert_array_equal(table.numbers("pain"), [3, 1, np.nan])
        assert table.column("town").tolist() == ["Zürich", None, "007"]
        assert table.column("day").tolist() == [date(2024, 1, 31), None, date(1959, 3, 1)]


def test_statas_lettered_codes_are_missing(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"pain": [2, "a", 3]}),
        tmp_path / "rows",
        variable_value_labels={"pain": PAIN | {"a": "refused"}},
        missing_user_values={"pain": ["a"]},
    )
    table = read_table(tmp_path / "rows")
    assert table.labels("pain").tolist() == ["mild", None, "bad"]
    assert table.levels("pain").tolist() == list(PAIN.values())


@pytest.mark.parametrize("compress", [False, True])
def test_the_codes_that_spss_declares_missing_are_no_values_and_no_levels(compress, tmp_path):
    frame = pd.DataFrame(
        {
            "pain": [2, 9, 3, 1],
            "income": [-1, 20.5, 999, 30],
            "sex": ["f", "x", "m", "f"],
            "agree": [1, 2, 3, 5],
            "twice": [1, 2, 3, 1],
        }
    )
    labels = {
        "pain": PAIN | {9: "refused"},
        "income": {999: "not asked"},
        "sex": {"f": "female", "m": "male", "x": "unknown"},
        "agree": {1: "not at all", 4: "much"},
        "twice": {1: "other", 2: "other", 3: "car"},
    }
    missing = {"pain": [9], "income": [{"lo": -9, "hi": -1}, 999], "sex": ["x"]}
    path = tmp_path / "rows"
    pyreadstat.write_sav(
        frame, path, compress=compress, variable_value_labels=labels, missing_ranges=missing
    )
    table = read_table(path)
    assert table.labels("pain").tolist() == ["mild", None, "bad", "none"]
    assert table.levels("pain").tolist() == list(PAIN.values())
    assert_array_equal(table.column("income"), [np.nan, 20.5, np.nan, 30])
    assert table.labels("sex").tolist() == ["female", None, "male", "female"]
    assert table.column("agree").tolist() == [1, 2, 3, 5]
    assert table.levels("twice").tolist() == ["other (1)", "other (2)", "car"]


def test_a_labelled_code_far_from_the_other_numbers_is_pointed_out(tmp_path):
    frame, labels = pd.DataFrame({"age": [30, 41, 999]}), {"age": {999: "refused"}}
    pyreadstat.write_sav(frame, tmp_path / "rows", variable_value_labels=labels)
    with pytest.warns(UserWarning, match=r"999 \('refused'\) count as numbers"):
        assert read_table(tmp_path / "rows").column("age").tolist() == [30, 41, 999]


def test_a_labelled_column_is_a_factor_or_its_codes(tmp_path):
    frame = pd.DataFrame({"pain": [1, 2, 3] * 4, "y": [0.0, 2, 4] * 4})
    pyreadstat.write_sav(frame, path := tmp_path / "rows", variable_value_labels={"pain": PAIN})
    for term, name, value in [
        ("pain", "pain[T.bad]", 4),
        ("I(pain)", "I(pain)", 2),
        ("I(pain == 3)", "I(pain == 3)", 3),
        ('I(pain == "bad")', 'I(pain == "bad")', 3),
    ]:
        po.fit(f"y ~ {term}", path, priors={"sigma": 0.01}).save(tmp_path / "fit")
        assert_allclose(po.load(tmp_path / "fit")[name].mean, value, atol=1e-3)


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
@pytest.mark.parametrize("kept", [0.01, 0.6])
def test_a_file_that_is_cut_off_is_refused(write, kept, tmp_path):
    write(pd.DataFrame({"x": np.arange(1000) / 7}), path := tmp_path / "rows")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DataError, match="cut off"):
        read_table(path).column("x")
