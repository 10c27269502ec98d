"""Batches of a file against the file as a whole."""

import operator

import numpy as np
import pandas as pd
import pytest

from posteriori.data import Table, read_table
from posteriori.data.batches import batches_of
from posteriori.errors import DataError


@pytest.mark.parametrize("name", ["x", "file_row_number"])
@pytest.mark.parametrize(("group_rows", "batch_rows"), [(7, 20), (100, 9), (30, 30), (30, 999)])
def test_each_parquet_row_comes_once_and_in_order(tmp_path, name, group_rows, batch_rows):
    frame = pd.DataFrame({name: np.arange(100)[::-1], "label": list("abcde") * 20})
    frame.to_parquet(path := tmp_path / "it's [1].parquet", row_group_size=group_rows)
    batches = batches_of(path, batch_rows)
    for column in frame:
        parts = batches.fold([column], lambda t, k=column: [t.column(k).tolist()], operator.add)
        assert [x for part in parts for x in part] == frame[column].tolist()
        assert max(map(len, parts)) <= 2 * batch_rows


def test_csv_fields_may_span_lines_and_batches_count_records(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text('sep=;\n"the\nnote";x\n' + '"a\nb";1,5\n\n;\nc;2\n' * 10)
    parts = list(batches_of(path, 3).tables(["x"]))
    assert [part.rows for part in parts] == [3] * 6 + [2]
    assert np.concatenate([part.numbers("x") for part in parts]).tolist() == [1.5, 2] * 10


def test_a_table_of_the_columns_reads_as_the_first():
    table = read_table({"code": ["007", "8"]})
    assert Table(table.columns).labels("code").tolist() == ["007", "8"]
    table.columns.clear()
    assert table.names == ("code",)


@pytest.mark.parametrize(
    "text", [b'"Two\nlines"\n\ng,x\na,1\nb,2\n', b'g,x\n "a",1\n "b",2\n', b"g,x\n\xe9,1\nb,2\n"]
)
def test_an_unusual_csv_file_reads_as_a_small_one_or_is_refused(tmp_path, text):
    (path := tmp_path / "rows.csv").write_bytes(text)
    try:
        (part,) = batches_of(path, 9).tables(["g"])
    except DataError as error:
        assert "batches" in str(error) and not text.startswith(b'"')
    else:
        assert part.labels("g").tolist() == read_table(path).labels("g").tolist()
