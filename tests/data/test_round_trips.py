"""A frame, and each file or other frame that is made from it, give one fit."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import posteriori as po

ROWS = 12
TYPED = ("parquet", "arrow", "polars")
EVERY = (*TYPED, "csv", "workbook")
WORDS = ["clay", "Sand", "Åre", "a, b", 'say "x"', "two words", "None", "3b"]
ZONES = ["UTC", "America/Denver", "Asia/Kolkata", "Australia/Sydney", "+02:00"]


class Case(NamedTuple):
    """A column `x`, the terms that may use it, and the forms that can carry its type."""

    column: pd.Series
    terms: list[str]
    forms: tuple[str, ...] = EVERY


def filled_with(values, least=3):
    """Columns in which a few distinct values each occur."""
    distinct = st.lists(values, min_size=least, max_size=4, unique=True)
    return distinct.flatmap(lambda few: st.permutations((few * ROWS)[:ROWS]))


@st.composite
def whole_numbers(draw):
    dtype = np.dtype(draw(st.sampled_from(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])))
    low, high = max(np.iinfo(dtype).min, -(10**14)), min(np.iinfo(dtype).max, 10**14)
    column = pd.Series(draw(filled_with(st.integers(low, high))), dtype=dtype).convert_dtypes()
    return Case(column, ["scale(x)", "scale(x * x * x)", "C(x)"])


@st.composite
def fractions(draw):
    dtype = draw(st.sampled_from(["float16", "float32", "float64"]))
    typed = draw(filled_with(st.integers(-999, 999).map(lambda hundredths: hundredths / 100)))
    # A workbook has one width of float, so pandas widens the others bit by bit.
    forms = EVERY if dtype == "float64" else (*TYPED, "csv")
    terms = ["x", f"I(x >= {sorted(set(typed))[1]})", f"I(x == {typed[0]})", "C(x)"]
    return Case(pd.Series(typed, dtype=dtype), terms, forms)


@st.composite
def labels(draw):
    return Case(pd.Series(draw(filled_with(st.sampled_from(WORDS[:-1])))), ["x"])


@st.composite
def categories(draw):
    if draw(st.booleans()):
        column = pd.Series(draw(filled_with(st.integers(-3, 12))), dtype="category")
        return Case(column, ["x"], ("parquet", "arrow"))
    cells, levels = draw(filled_with(st.sampled_from(WORDS))), draw(st.permutations(WORDS))
    column = pd.Series(pd.Categorical(cells, levels, ordered=draw(st.booleans())))
    return Case(column, ["x"], ("parquet", "arrow"))


@st.composite
def truth_values(draw):
    return Case(pd.Series(draw(filled_with(st.booleans(), 2)), dtype="boolean"), ["x", "C(x)"])


@st.composite
def dates(draw):
    unit = draw(st.sampled_from(["D", "h", "min"]))
    zone = draw(st.none() | st.sampled_from(ZONES))
    start = draw(st.sampled_from(["2024-03-09", "2024-11-02", "1969-12-30"]))
    grid = pd.date_range(start, periods=60, freq=unit, tz=zone)
    column = pd.Series(grid[draw(filled_with(st.integers(0, 59)))])
    terms = ["days(x)", "C(x)"]
    if (middle := sorted(set(column))[1]).hour != 1:  # which the autumn has twice
        terms += [f'I(x {sign} "{middle:%Y-%m-%d %H:%M}")' for sign in (">=", "==")]
    return Case(column, terms, EVERY if zone is None else (*TYPED, "csv"))


@st.composite
def durations(draw):
    minutes = draw(filled_with(st.integers(-3000, 3000).filter(lambda count: count % 1440)))
    column = pd.to_timedelta(pd.Series(minutes), "min")
    unit = draw(st.sampled_from(["s", "us", "ns"]))
    return Case(column.dt.as_unit(unit), ["days(x)", "C(x)"], (*TYPED, "csv"))


def in_form(frame, form, folder):
    if form == "arrow":
        return pa.Table.from_pandas(frame)
    if form == "polars":
        return pl.from_pandas(frame)
    path = Path(folder, "rows.xlsx" if form == "workbook" else "rows")
    {"csv": frame.to_csv, "parquet": frame.to_parquet, "workbook": frame.to_excel}[form](path)
    return path


@pytest.mark.parametrize(
    "kind", [whole_numbers, fractions, labels, categories, truth_values, dates, durations]
)
@settings(max_examples=20, derandomize=True, deadline=None)
@given(data=st.data())
def test_a_frame_and_its_files_give_one_fit(kind, data):
    column, terms, forms = data.draw(kind())
    gaps = data.draw(st.sets(st.integers(0, ROWS - 1), max_size=2))
    frame = pd.DataFrame({"x": column.mask(column.index.isin(gaps)), "y": np.sin(range(ROWS))})
    if data.draw(st.booleans()):  # as after sorting, which makes pandas store the index
        frame = frame.sort_values("y")
    formula = f"y ~ {data.draw(st.sampled_from(terms))}"
    expected = po.fit(formula, frame, priors={"sigma": 1})
    for form in forms:
        with tempfile.TemporaryDirectory() as folder:
            post = po.fit(formula, in_form(frame, form, folder), priors={"sigma": 1})
            assert post.rows == expected.rows == ROWS - len(gaps), form
            assert list(post) == list(expected), form
            for name in expected:
                assert_allclose(post[name].mean, expected[name].mean, 1e-8, 1e-10, err_msg=form)
            new = frame.dropna()
            assert_allclose(post.predict(new).mean, expected.predict(new).mean, 1e-8, 1e-10)
