"""A Parquet file reads as the frame that it was written from."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from posteriori.data import read_table
from posteriori.data.batches import batches_of
from posteriori.data.formats import parquet

FRAME = pd.DataFrame(
    {
        "wait": pd.to_timedelta([1, 2, None, 4], "h"),
        "dose": pd.Categorical([1, 5, None, 2]),
        "soil": pd.Categorical(["sand", "clay", None, "sand"], ["sand", "loam", "clay"]),
        "pain": pd.Categorical(["bad", "mild", None, "bad"], ["no", "mild", "bad"], ordered=True),
        "when": pd.date_range("2024-03-09", periods=4, tz="America/Denver"),
        "day": pd.Categorical(pd.date_range("2024-03-09", periods=4)),
        "month": pd.period_range("2024-01", periods=4, freq="M"),
        "single": np.float32([0.1, 0.7, np.nan, 3]),
        "half": np.float16([0.1, 0.7, np.nan, 3]),
        "huge": np.array([2**63 + 1, 2**63 + 2, 0, 1], np.uint64),
        "maybe": pd.array([True, None, False, True]),
        "a.b": ["0", "1", "3+", None],
    }
)


def contents(table):
    return {
        name: (
            table.column(name).dtype.kind,
            table.labels(name).tolist(),
            table.missing(name).tolist(),
            table.zone(name),
            table.levels(name).tolist() if table.ordered(name) or name == "soil" else None,
        )
        for name in table.names
    }


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(4),
        pd.Index([7, 3, 4, 9]),
        pd.Index([7, 3, 4, 9], name="id"),
        pd.RangeIndex(2000, 2020, 5, name="year"),
        pd.MultiIndex.from_arrays([list("aabb"), [1, 2, 1, 2]], names=["site", None]),
    ],
    ids=["plain", "filtered", "named", "spaced", "two"],
)
def test_the_columns_and_their_types_are_those_of_the_pandas_frame(index, tmp_path):
    frame = FRAME.set_axis(index)
    frame.to_parquet(tmp_path / "rows", row_group_size=3)
    expected = contents(read_table(frame))
    for source in (tmp_path / "rows", pa.Table.from_pandas(frame)):
        assert list(contents(read_table(source)).items()) == list(expected.items())


def test_the_columns_and_their_types_are_those_of_the_polars_frame(tmp_path):
    frame = pl.from_pandas(FRAME[["wait", "when", "single"]]).with_columns(
        pain=pl.Series(["bad", "mild", None, "bad"], dtype=pl.Enum(["no", "mild", "bad"])),
        label=pl.Series(["z", "a", None, "m"], dtype=pl.Categorical),
    )
    frame.write_parquet(tmp_path / "rows")
    assert contents(read_table(tmp_path / "rows")) == contents(read_table(frame))


@pytest.mark.parametrize("kind", [pa.decimal128(20, 4), pa.decimal256(50, 4)], ids=str)
def test_decimals_are_the_nearest_floats(kind, tmp_path):
    texts = ["0.7", "-1234567.8912", "0.0003"]
    pq.write_table(pa.table({"x": pa.array(map(Decimal, texts), kind)}), tmp_path / "rows")
    assert read_table(tmp_path / "rows").column("x").tolist() == list(map(float, texts))


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [3, 1, 1, 4, 0, 2]])
def test_spans_inside_a_long_row_group_come_in_any_order(order, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_PIECE_ROWS", 7)
    frame = pd.DataFrame({"x": np.arange(50), "g": pd.Categorical(list("ba") * 25, ordered=True)})
    frame.rename_axis("row").to_parquet(tmp_path / "rows", row_group_size=33)
    file = parquet.ParquetFile(tmp_path / "rows")
    for span in (range(10 * k, 10 * k + 10) for k in order):
        table = file.table(span)
        assert table.column("x").tolist() == table.column("row").tolist() == list(span)
        assert table.labels("g").tolist() == list("ba") * 5 and table.ordered("g")


def test_a_file_without_rows_has_its_columns(tmp_path):
    FRAME[:0].to_parquet(tmp_path / "rows")
    table = read_table(tmp_path / "rows")
    assert [table.missing(name).size for name in FRAME] == [0] * FRAME.shape[1]
    assert not list(batches_of(tmp_path / "rows", 5).tables(["dose"]))


def test_reading_numbers_and_labels_does_not_import_pandas(tmp_path):
    FRAME[["single", "maybe", "soil", "dose", "a.b"]].to_parquet(tmp_path / "rows")
    code = (
        "import sys; from posteriori.data import read_table; table = read_table(sys.argv[1]);"
        "[table.column(name) for name in table.names]; assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "rows"], check=True)
