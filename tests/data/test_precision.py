"""Narrow floats stand for the decimals that they print as."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import posteriori as po
from posteriori.data import concatenate, read_table
from posteriori.data.precision import widened

DOSES = [0.1, 0.3, 0.7, 0.9]
NARROW = np.array(DOSES, np.float32)


def test_any_float32_widens_to_what_numpy_prints():
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2**32, 40_000).astype(np.uint32).view(np.float32)
    ordinary = rng.normal(size=40_000) * 10.0 ** rng.integers(-6, 8, 40_000)
    edges = [0, -0.0, np.inf, -np.inf, np.nan, 1e-45, *2.0 ** np.arange(-40, 40)]
    numbers = np.concatenate([bits[~np.isnan(bits)], np.float32(ordinary), np.float32(edges)])
    assert_array_equal(widened(numbers), numbers.astype(str).astype(float))


@pytest.mark.parametrize(
    "column",
    [
        NARROW,
        NARROW.astype(np.float16),
        NARROW.astype(">f4"),
        list(NARROW),
        [*NARROW, None],
        np.ma.array([*NARROW, NARROW[0]], mask=[0, 0, 0, 0, 1]),
        pd.array([*NARROW, None], "Float32"),
        pd.Series(NARROW, dtype="category"),
        pd.Series(NARROW, dtype="float32[pyarrow]"),
        pl.Series([*DOSES, None], dtype=pl.Float32),
        pa.array([*DOSES, None], pa.float32()),
        pa.array(NARROW).dictionary_encode(),
    ],
    ids=lambda column: type(column).__name__,
)
def test_a_narrow_column_holds_the_numbers_that_were_typed(column):
    table = read_table({"dose": column})
    assert table.numbers("dose")[:4].tolist() == table.labels("dose")[:4].tolist() == DOSES
    assert concatenate(table, read_table({"dose": [0.7]})).numbers("dose")[-1] == DOSES[2]


@pytest.mark.parametrize("test", ["dose >= 0.7", "dose > 0.3", "dose == 0.7", "dose <= 0.1"])
def test_a_comparison_picks_the_rows_that_pandas_picks(test):
    frame = pd.DataFrame({"dose": np.repeat(NARROW, 3), "y": np.arange(12.0)})
    picked = eval(test, {"dose": frame["dose"]})

    def function(m, dose, y):
        m.b = po.Flat()
        m.observe(y, po.Normal(m.b * eval(test, {"dose": dose}), 1))

    expected = frame["y"][picked].mean()
    assert_allclose(po.fit(function, frame)["b"].mean, expected)
    post = po.fit(f"y ~ I({test})", frame, priors={"sigma": 0.01})
    assert_allclose(post.predict({"dose": DOSES}).mean[picked[::3]], expected, atol=1e-3)
