import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import sys
import zipfile
from datetime import date, datetime
from decimal import Decimal
from itertools import product

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from posteriori.data import encode, numerals, read_table
from posteriori.data.batches import batches_of
from posteriori.data.formats import bulk, database, delimited, files
from posteriori.errors import DataError

CLEAN = {
    "town": ["Zürich", "NA", "Big Sur", "Zürich"],
    "store": ["001", "01", "1", "1"],
    "sales": [1234.5, -2.25, 0.5, 10.0],
    "visits": [3, 10, 2000, 7],
}
ROWS = [list(CLEAN), *map(list, zip(*CLEAN.values(), strict=True))]
TEXT = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
EUROPEAN = TEXT.replace(",", ";").replace(".", ",")
HEADER, BODY = TEXT.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path)

    return read


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(delimited, "LARGE", 0)


def contents(table):
    return {name: table.column(name).tolist() for name in CLEAN}


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def workbook(merge=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def parquet(columns):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content)
    return content.getvalue()


RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
QUOTED = written(ROWS, quoting=csv.QUOTE_ALL)
CSV_VARIANTS = {
    "clean": TEXT,
    "tabs": TEXT.replace(",", "\t"),
    "semicolons": TEXT.replace(",", ";"),
    "bars": TEXT.replace(",", "|"),
    "decimal_comma": EUROPEAN,
    "thousands_points": EUROPEAN.replace("1234", "1.234").replace("2000", "2.000"),
    "thousands_spaces": EUROPEAN.replace("1234", "1\xa0234").replace("2000", "2\u202f000"),
    "thousands_commas": TEXT.replace("1234.5", '"1,234.5"').replace("2000", '"2,000"'),
    "minus_sign": TEXT.replace("-", "−"),
    "separator_hint": "sep=;\n" + EUROPEAN,
    "byte_order_mark": TEXT.encode("utf-8-sig"),
    "utf_16": TEXT.replace(",", "\t").encode("utf-16"),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "old_mac": TEXT.replace("\n", "\r"),
    "mixed_line_ends": TEXT.replace("\n", "\r\n", 2),
    "no_final_line_end": TEXT.rstrip(),
    "invisible_differences": TEXT.replace("ü", "u\u0308", 1).replace("g S", "g\xa0S"),
    "spaces": TEXT.replace(",", " , "),
    "quotes": QUOTED,
    "spaces_around_quotes": QUOTED.replace(",", "  ,  "),
    "header_case": HEADER.upper() + "\n" + BODY,
    "empty_rows": "\n" + TEXT.replace("\n", "\n\n", 2) + " \n,,,\n , , , \n",
    "title": "Sales, by town\n\n" + TEXT,
    "padded_title": "Sales,,,\n,,,\n" + TEXT,
    "remarks": "# exported today\n# by a, b\n" + TEXT,
    "group_names": "Place,,Figures,\n" + TEXT,
    "trailing_separator": TEXT.replace("\n", ",\n"),
    "row_names": "," + TEXT.replace("\n", "\nr,", 4),
    "totals": TEXT + "Total,,1242.75,2020\n",
}
OTHER_VARIANTS = {
    "gzip": gzip.compress(TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    "zip": zipped(data=TEXT),
    "excel": workbook(data=ROWS),
    "excel_title": workbook(data=[["Sales"], [], *ROWS[:2], [], *ROWS[2:]]),
    "excel_offset": workbook(data=[[], *([None, *row] for row in ROWS)]),
    "excel_notes_first": workbook(notes=[["Read me"], ["Made today"]], data=ROWS),
    "excel_text": workbook(data=[list(map(str, row)) for row in ROWS]),
    "parquet": parquet(CLEAN),
    "json_lines": "\r\n".join(map(json.dumps, RECORDS)),
    "json_records": json.dumps(RECORDS, indent=1),
    "json_arrays": json.dumps(CLEAN),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_ordinary_csv_variations_give_the_clean_result(variant, read, any_size):
    assert contents(read(CSV_VARIANTS[variant])) == CLEAN


@pytest.mark.parametrize("variant", OTHER_VARIANTS)
def test_other_formats_give_the_clean_result_also_on_standard_input(variant, read, monkeypatch):
    content = OTHER_VARIANTS[variant]
    assert contents(read(content)) == CLEAN
    raw = content.encode() if isinstance(content, str) else content
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(raw)))
    assert contents(read_table("-")) == CLEAN


@pytest.mark.parametrize("content", [TEXT, workbook(data=ROWS)], ids=["csv", "excel"])
def test_labels_stay_as_typed_and_match_at_prediction(content, read):
    table = read(content)
    stores, towns = encode(table.labels("store"))[0], encode(table.labels("town"))[0]
    assert stores.tolist() == ["001", "01", "1"]
    assert towns.tolist() == ["Big Sur", "NA", "Zürich"]
    assert not table.missing("town").any()
    assert any("'NA' is a label" in note for note in table.notes)
    new = read("town,store\nNA,1\n")
    assert encode(new.labels("store"), stores)[1].tolist() == [2]
    assert encode(new.labels("town"), towns)[1].tolist() == [1]


def test_na_is_missing_everywhere_once_a_column_of_numbers_has_it(read, any_size):
    table = read("region,y\nNA,1.5\n" + "EU,2.5\n" * 300 + "AS,NA\n")
    assert table.labels("region")[:2].tolist() == [None, "EU"]
    assert any("'NA' means a missing value" in note for note in table.notes)
    assert np.flatnonzero(table.missing("y")).tolist() == [301]


def test_a_trailing_comma_never_shifts_columns(read, any_size):
    table = read("x,y\n1,10,\n2,20,\n3,30,\n")
    assert table.column("x").tolist() == [1, 2, 3]
    assert table.column("y").tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n" + "1,2\n" * 999 + "1,2,3\n", "line 1001 has 3 fields, but the header has 2"),
        ("x,y\n" + "1,2\n" * 999 + "1", "line 1001 has 1 field"),
        ("x,y\n1,10,5\n2,20,6\n", "line 2 has 3 fields"),
        ("y\n1,5\n2,5\n3\n", "line 2 has 2 fields"),
        ("x,y\n" + "1,a\n" * 300 + '1,"b\n2,c\n', "line 302 has a quote"),
        ("x,y\n" + "1,a\n" * 300 + '1,"b\n2,"c\n', "line 302 has a quote"),
        ("1,2\n3,4\n", "line 1 holds numbers"),
        ("", "empty"),
        (b"\x89PNG\0\0\0\1", "not text"),
        (gzip.compress(TEXT.encode())[:-9], "cut off"),
        (workbook(data=ROWS)[:-99], "cut off"),
        (parquet(CLEAN)[:-9], "cut off"),
        (zipped(a=TEXT, b=TEXT), "one file"),
        ('{"x": 1}\n{"x": 2,}\n', "line 2 is not valid JSON"),
        ('{"x":' + "[" * 10**5, "nests too deeply"),
    ],
    ids=lambda each: each if isinstance(each, str) and len(each) < 40 else "",
)
def test_broken_files_are_refused_with_the_cause(content, message, read, any_size):
    with pytest.raises(DataError, match=message):
        read(content)


def test_a_late_stray_word_is_named_and_spares_other_columns(read, any_size):
    table = read("Title\nx,y\n" + "1,2.5\n" * 3000 + "2.6,oops\n")
    assert table.column("x")[-1] == 2.6
    for use in (table.column, table.numbers):
        with pytest.raises(DataError, match=r"'y' is 'oops' in row 3000 \(.*line 3003 of the file"):
            use("y")


def test_only_rows_missing_a_used_value_need_go(read):
    rows = [
        ["" if i == 3 else i, "" if i == 7 else i, "" if 1 <= i <= 5 else 1, "ab"[i == 7]]
        for i in range(10)
    ]
    table = read(written([["y", "x", "unused", "f"], *rows]))
    kept = table.take(~(table.missing("y") | table.missing("x")))
    assert kept.row_numbers.tolist() == [0, 1, 2, 4, 5, 6, 8, 9]
    assert encode(kept.labels("f"))[0].tolist() == ["a"]
    assert kept.labels("x").dtype == np.int64


@pytest.mark.parametrize("content", ['x,y\n1,"1,234"\n2,"5,678"\n', "x;y\n1;1.234\n2;5.678\n"])
def test_a_mark_that_could_mean_two_things_is_refused(content, read):
    with pytest.raises(DataError, match="decimals or thousands"):
        read(content).column("y")


def test_three_decimals_in_a_comma_separated_file_are_decimals(read):
    assert read("x,y\n1,1.234\n").column("y").tolist() == [1.234]


def test_a_group_named_total_is_kept(read):
    assert read("brand,y\nShell,1\nBP,2\nTotal,4\n").rows == 3


def test_repeated_names_fail_only_when_used(read):
    table = read("x,y,x\n1,2,3\n")
    assert table.column("y").tolist() == [2]
    with pytest.raises(DataError, match="'x' is the name of more than one"):
        table.column("x")


def test_a_header_alone_has_no_rows(read):
    table = read("x,y\n")
    assert (table.rows, table.numbers("x").size, table.labels("y").size) == (0, 0, 0)


def test_empty_lines_of_a_single_column_are_counted(read):
    assert read("y\n1\n\n\n2\n").notes == ("Empty lines were left out: 2.",)


def test_workbook_cells_arrive_intact(read):
    rows = [
        ["g", "tiny", "day", "ok", "broken", "mixed"],
        ["a", 1.2e-12, date(2024, 1, 31), True, 1.5, 1.234],
        [None, 3, datetime(2024, 2, 1, 12), False, "#DIV/0!", "2,5"],
    ]
    table = read(workbook(merge="A2:A3", data=rows))
    assert table.labels("g").tolist() == ["a", "a"]
    assert table.column("tiny").tolist() == [1.2e-12, 3]
    assert table.column("day").tolist() == [datetime(2024, 1, 31), datetime(2024, 2, 1, 12)]
    assert table.column("ok").dtype == bool
    with pytest.raises(DataError, match="'#DIV/0!' in row 1"):
        table.column("broken")
    with pytest.raises(DataError, match="another decimal mark"):
        table.column("mixed")


def test_parquet_types_are_widened(read):
    moment = pd.Timestamp("2024-01-01 01:00", tz="Europe/Paris")
    columns = {
        "small": pa.array([200, None], pa.uint8()),
        "money": [Decimal("1.25"), Decimal("2")],
        "when": [moment, None],
        "it's": ["a", None],
        "rows": [[1.0, 2.0], [3.0, 4.0]],
    }
    table = read(parquet(columns))
    assert_array_equal(table.column("small") * 2, [400, np.nan])
    assert table.column("money").tolist() == [1.25, 2]
    assert table.column("when").tolist() == [datetime(2024, 1, 1), None]
    assert table.column("it's").tolist() == ["a", None]
    assert table.column("rows").tolist() == [[1, 2], [3, 4]]


def test_a_path_is_no_pattern(read):
    read(parquet({"x": [1]}), "it's1.parquet")
    assert read(parquet({"x": [2]}), "it's[1].parquet").column("x").tolist() == [2]


def test_a_parquet_file_that_changed_is_not_mixed_with_its_past(read):
    table = read(parquet({"x": [1], "y": [2]}))
    table.column("x")
    read(parquet({"x": [3, 4], "y": [5, 6]}))
    assert table.column("x").tolist() == [1]
    with pytest.raises(DataError, match="has changed"):
        table.column("y")


@pytest.mark.parametrize("content", [TEXT, parquet(CLEAN)], ids=["csv", "parquet"])
def test_a_table_travels_between_processes(content, read, any_size):
    assert contents(pickle.loads(pickle.dumps(read(content)))) == CLEAN


def test_a_wrong_path_gets_the_nearest_file(read, tmp_path):
    read(TEXT, "sleep.csv")
    with pytest.raises(DataError, match=r"Did you mean 'sleep\.csv'"):
        read_table(tmp_path / "slep.csv")
    with pytest.raises(DataError, match="Cannot read"):
        read_table(tmp_path)


def test_text_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 1000)
    with pytest.raises(DataError, match="Save it as Parquet"):
        read(gzip.compress(TEXT.encode() * 100))


def test_a_large_file_equals_what_pandas_wrote(read):
    rng = np.random.default_rng(0)
    size = 80_000
    frame = pd.DataFrame(
        {
            "y": np.where(rng.random(size) < 0.1, np.nan, rng.normal(size=size) ** 9),
            "k": rng.integers(-(2**59), 2**59, size),
            "g": rng.choice(['a,"b"', "two\nlines", "é"], size),
        }
    )
    content = frame.to_csv(index=False)
    assert len(content) > delimited.LARGE
    table = read(content)
    for name in frame:
        assert_array_equal(table.column(name), frame[name].to_numpy())


CELLS = st.sampled_from(
    ["", " ", "1.5", "-2e3", "7", "007", "NA", "a b", 'x"y', "p,q", "l\nm", "#1"]
)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_both_csv_readers_agree(rows, separator):
    text = written([("u", "v"), ("1.5", "2.5"), ("0.5", "3.5"), *rows], delimiter=separator)

    def outcome(large):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(delimited, "LARGE", large)
            table = delimited.read_delimited(text)
        found = [table.labels(name).tolist() for name in "uv"]
        for name in "uv":
            try:
                found.append(repr(table.column(name).tolist()))
            except DataError as error:
                found.append(str(error).split("(")[0])
        return found, table.notes

    assert outcome(0) == outcome(10**9)


def outcomes(text):
    """All that can be read from each column, by the readers of large and of small files."""
    found = []
    for large in (0, 10**9):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(delimited, "LARGE", large)
            table, forms = delimited.read_delimited(text), []
        for name in table.names:
            for form in (table.column, table.labels, table.missing):
                try:
                    forms.append(repr(form(name).tolist()))
                except DataError as error:
                    forms.append(str(error).split("(")[0])
        found.append((forms, table.notes))
    return found


ODD = ["", " ", "NA", " NA", "nan", "null", "inf", "+1", "+-1", "1_0", " 4 ", ".5", "007", "total"]


@given(
    st.lists(st.tuples(*[st.sampled_from(["", "NA", "2.5"])] * 3), max_size=3),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_both_csv_readers_agree_on_gaps_among_fractions(rows, ending, quoting):
    rows = [("u", "g", "v"), *[("1.5", "a", "0.25")] * 60, *rows]
    large, small = outcomes(written(rows, lineterminator=ending, quoting=quoting))
    assert large == small


@pytest.mark.parametrize("odd", ODD)
def test_both_csv_readers_agree_on_an_odd_cell_after_many_fractions(odd):
    for last in (f"{odd},a", f"90.0,{odd}"):
        large, small = outcomes("u,g\n" + "1.5,a\n" * 60 + last)
        assert large == small


@pytest.mark.parametrize("end", ["\n2.5", "NA\n\n2.5", '""\nNA', "NA\n \n2.5", "NA\n2.5"])
def test_both_csv_readers_agree_on_empty_lines_in_one_column(end):
    large, small = outcomes("u\n" + "1.5\n" * 60 + end)
    assert large[0] == small[0]


@pytest.mark.parametrize(
    "odd",
    [
        *("", "NA", "null", "soon", "2024-02-30 10:00:00", "2024-01-31 24:00:00", "2024-01-31"),
        *("2024-01-31T10:00:00Z", "2024-01-31 10:00:00+02:00", "2024-01-31 10:00:00.25"),
        *("2024-01-31 10:00:00.1234567", "2024-01-31 10:00:60", "1500-01-01 10:00:00"),
    ],
)
@pytest.mark.parametrize("usual", ["2024-01-30 00:00:00", "2024-01-30T09:15:01"])
def test_both_csv_readers_agree_on_times(usual, odd):
    large, small = outcomes("t,g\n" + f"{usual},a\n" * 60 + f"{odd},b")
    assert large == small


@pytest.mark.parametrize("late", ["2.5", "1.234", "1.0", "1e-3", "2,5", "NA", "007.5"])
@pytest.mark.parametrize("separator", "|;")
def test_both_csv_readers_agree_on_a_fraction_after_many_whole_numbers(late, separator):
    large, small = outcomes(("u|g\n" + "0|a\n" * 300 + f"{late}|b\n3|c").replace("|", separator))
    assert large == small


@pytest.mark.parametrize(("word", "is_gap"), [("NA", True), ("", False), ("null", False)])
@pytest.mark.parametrize("before", [1, 300])
def test_a_word_among_numbers_anywhere_is_a_gap_among_labels(word, is_gap, before, read, any_size):
    table = read("u,g\n" + "1.5,NA\n" * before + f"{word},a\n2.5,b")
    assert table.missing("g")[0] == is_gap


def test_whatever_duckdb_parses_is_a_number_or_is_kept_from_it():
    texts = ["".join(each) for size in range(1, 6) for each in product("1._e+- ", repeat=size)]
    query = "SELECT x FROM unnest(string_split(?, '|')) t(x) WHERE TRY_CAST(x AS DOUBLE) NOT NULL"
    for (text,) in database.connect().execute(query, ["|".join(texts)]).fetchall():
        assert numerals.fits(text.strip(), ".") or bulk._Text(text, 0, ",").has_false_number()


def test_commas_in_another_column_never_multiply_decimals_by_a_thousand(read):
    with pytest.raises(DataError, match="decimals or thousands"):
        read('choices,y\n"1,2",1.234\n"3,4",5.678\n').column("y")


@pytest.mark.parametrize("odd", ["", "NA", "007", "-0", "2.5", " 4", "123456789012345678"])
def test_both_csv_readers_agree_on_whole_numbers(odd, read, monkeypatch):
    text = "i,x\n" + "0,7\n0,-3\n" * 40 + f"0,{odd}\n"
    small = read(text)
    monkeypatch.setattr(delimited, "LARGE", 0)
    large = read(text)
    assert_array_equal(large.column("x"), small.column("x"), strict=True)
    assert_array_equal(large.labels("x"), small.labels("x"), strict=True)
    assert large.notes == small.notes


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ('"a",1\nNA,2\n"b",3\n', ["a", None, "b"]),
        ('"NA",1\nNA,2\n"x,NA,y",NA\n', ["NA", None, "x,NA,y"]),
        ('"NA",1\n"EU",NA\n', ["NA", "EU"]),
        ('"NA",1\n"EU",2\n', ["NA", "EU"]),
        ('NA,1\nEU,2\n"Asia, east",3\n', ["NA", "EU", "Asia, east"]),
    ],
)
def test_a_bare_na_among_quoted_labels_is_missing(rows, labels, separator, tmp_path, any_size):
    (path := tmp_path / "rows.csv").write_text(('"g","y"\n' + rows).replace(",", separator))
    labels = [label and label.replace(",", separator) for label in labels]
    assert read_table(path).labels("g").tolist() == labels
    (batch,) = batches_of(path, 9).tables(["g"])
    assert batch.labels("g").tolist() == labels


@pytest.mark.parametrize("name", ["rows.csv.gz", "rows.zst"])
def test_a_plain_file_that_is_named_like_a_compressed_one_reads_in_batches(name, tmp_path):
    (tmp_path / name).write_text(TEXT)
    (batch,) = batches_of(tmp_path / name, 9).tables(list(CLEAN))
    assert contents(batch) == CLEAN
