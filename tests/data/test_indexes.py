"""Rows are paired by position, and never against a pandas index."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.data import read_table
from posteriori.errors import DataError

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=30), "y": RNG.normal(size=30)}).sample(30, random_state=1)
ROWS["w"] = np.exp(ROWS["x"])


@pytest.mark.parametrize(
    "labels", [range(4), list("abcd"), [0, 1, 0, 1], [[0, 0, 1, 1], list("abab")]]
)
def test_series_in_different_orders_are_refused(labels):
    x = pd.Series([4.0, 3, 2, 1], labels)
    with pytest.raises(DataError, match="index of 'y' has the rows of 'x' in another order"):
        read_table({"x": x, "y": x.sort_values()})


def test_a_lag_and_an_array_go_by_position():
    x = pd.Series([4.0, 3, 2, 1])
    table = read_table({"now": x[1:], "before": x[:-1], "array": x[1:].sort_values().to_numpy()})
    assert (table.numbers("before") - table.numbers("now")).tolist() == [1, 1, 1]


@pytest.mark.parametrize("source", ["frame", "mapping", "file"])
def test_weights_and_folds_follow_the_order_of_the_fitted_rows(source, tmp_path):
    rows = ROWS.reset_index(drop=True) if source == "file" else ROWS
    rows.to_csv(tmp_path / "rows.csv", index=False)
    data = {"frame": rows, "mapping": dict(rows), "file": tmp_path / "rows.csv"}[source]
    post, other = po.fit("y ~ x", data, priors={"sigma": 1}, seed=1), rows["w"].sort_values()
    assert_allclose(post.means(weights=rows["w"]).mean, post.means(weights="w").mean)
    for ask in (
        lambda: post.means(weights=other),
        lambda: post.effect("x", data=rows, weights=other),
        lambda: post.cv(by=other > 1),
        lambda: post.cv(ahead=1, time=other),
    ):
        with pytest.raises(DataError, match="rows of the data in another order"):
            ask()
