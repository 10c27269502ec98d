from datetime import date, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from posteriori.data.cells import Cells, Dialect
from posteriori.data.formats.delimited import read_delimited
from posteriori.data.labels import factorize
from posteriori.data.plain import read_text
from posteriori.data.text import read_cells
from posteriori.errors import DataError


def table_of(cells):
    return read_delimited("i\tx\n" + "".join(f"0\t{cell}\n" for cell in cells.split("|")))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1|+2|-3", np.array([1, 2, -3])),
        ("9007199254740993|1", np.array([2**53 + 1, 1])),
        ("1|| n/a|NaN|.|#N/A", np.array([1, *[np.nan] * 5])),
        (".5|1.|1e3|-inf|01.5", np.array([0.5, 1, 1000, -np.inf, 1.5])),
        ("1,5|1.234,5|1,234", np.array([1.5, 1234.5, 1.234])),
        ("1,234,567|1,234", np.array([1234567.0, 1234])),
        ("１２|1'000.5", np.array([12, 1000.5])),
        ("TRUE|false", np.array([True, False])),
        ("true||False", np.array([1, np.nan, 0])),
        ("001|01|1", np.array(["001", "01", "1"], object)),
        ("1234567890123456789012|5", np.array(["1234567890123456789012", "5"], object)),
        ("INF|SUP|INF", np.array(["INF", "SUP", "INF"], object)),
        ("None|null||a|b|1", np.array(["None", "null", None, "a", "b", "1"], object)),
        ("5 mg|10 mg|5 mg", np.array(["5 mg", "10 mg", "5 mg"], object)),
        ("2024-01-31|NA", np.array([date(2024, 1, 31), None], "M8[D]")),
        ("31/01/2024|01/02/2024", np.array(["2024-01-31", "2024-02-01"], "M8[D]")),
        ("1/31/2024|1/2/2024", np.array(["2024-01-31", "2024-01-02"], "M8[D]")),
        ("01.02.2024|03.02.2024", np.array(["2024-02-01", "2024-02-03"], "M8[D]")),
        ("5 Jan 2024", np.array(["2024-01-05"], "M8[D]")),
        ("2024-01-01T06:00+05:30", np.array([datetime(2024, 1, 1, 0, 30)], "M8[us]")),
        ("13/1/2024 9:05", np.array([datetime(2024, 1, 13, 9, 5)], "M8[us]")),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_natural_readings(cells, values):
    assert_array_equal(table_of(cells).column("x"), values, strict=True)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1|oops", "'oops' in row 1"),
        ("1|2|-", "'-' in row 2"),
        ("1|2|1_000", "'1_000' in row 2"),
        ("1|2|10²", "'10²' in row 2"),
        ("1.1|2.2|3.3|4.4|5.5" + "|low" * 9, "'low' in row 5.*9 of 14 rows"),
        ("1.5|2,5|3.5", "'2,5' in row 1.*another decimal mark"),
        ("$1|$2|$3|$4.50|$5", "not a bare number"),
        ("1%|2%|3%|4.5%|5%", "not a bare number"),
        ("01/02/2024|03/04/2024", "the day or the month"),
        ("2024-01-31|2024-02-30", "'2024-02-30' in row 1.*not a date"),
        ("2024-01-31|soon", "'soon' in row 1"),
    ],
)
def test_a_doubtful_cell_is_named_but_can_serve_as_a_label(cells, message):
    table = table_of(cells)
    with pytest.raises(DataError, match=message):
        table.column("x")
    assert table.labels("x").tolist() == cells.split("|")
    assert not table.missing("x").any()


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("10|9|-1", [10, 9, -1]),
        ("10.0|9.0", [10, 9]),
        ("10||9", [10, None, 9]),
        ("1.1|1.10|NA", ["1.1", "1.10", None]),
        ("1|1.0", ["1", "1.0"]),
        ("1E3|2E3", ["1E3", "2E3"]),
        ("<script>|$x$|=1+1", ["<script>", "$x$", "=1+1"]),
        ("2024-01-31", ["2024-01-31"]),
    ],
)
def test_labels_never_merge_or_change(cells, labels):
    assert repr(table_of(cells).labels("x").tolist()) == repr(labels)


def test_codes_give_numbers_on_request_and_words_do_not():
    assert table_of("01|02").numbers("x").tolist() == [1, 2]
    with pytest.raises(DataError, match="'x' is 'a' in row 0"):
        table_of("a|b").numbers("x")


def test_a_rare_spelling_of_a_label_is_kept_and_pointed_out():
    with pytest.warns(UserWarning, match="In 'x', 'sand' and 'Sand' count as different"):
        assert table_of("sand|Sand|sand").labels("x")[1] == "Sand"
    with pytest.warns(UserWarning, match="'sand' and 'ｓａｎｄ' count as different"):
        assert table_of("sand|ｓａｎｄ|sand").labels("x")[1] == "ｓａｎｄ"


@pytest.mark.filterwarnings("error")
def test_genotypes_get_no_warning():
    assert len(set(table_of("AA|Aa|aa|AA|Aa|aa").labels("x"))) == 3


PLAIN = st.floats(allow_nan=False, allow_infinity=False).map(repr)


@given(st.lists(PLAIN | st.sampled_from(["", "NA", "007", "1.234", "-0"])))
def test_the_short_cut_for_plain_numbers_agrees_with_the_full_reading(cells):
    cells = ["0.5", *cells]
    fast, slow = read_text(cells, Dialect()), read_cells(Cells(*factorize(cells)), Dialect())
    assert_array_equal(fast.values, slow.values, strict=True)
    assert_array_equal(fast.labels(), slow.labels)
    assert fast.notes == slow.notes
