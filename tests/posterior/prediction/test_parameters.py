"""Several parameters as one marginal, and the axes of a marginal's plot."""

import pandas as pd

import posteriori as po

ROWS = {"x": [0, 1, 2, 3.0], "f": list("abab"), "y": [1, 3, 2, 5.0]}


def test_joined_parameters_keep_their_names():
    joined = po.fit("y ~ x + f", ROWS, priors={"sigma": 1})[["x", "f[T.b]"]]
    assert list(joined.summary().index) == ["x", "f[T.b]"] and "post" not in repr(joined)
    assert {tick.get_text() for tick in joined.plot().axes[0].get_yticklabels()} == {"x", "f[T.b]"}


def test_a_curve_names_its_axis():
    means = po.fit("y ~ dose", ROWS | {"dose": ROWS["x"]}, priors={"sigma": 1}).means(
        "dose", [1, 2]
    )
    for x, name in (([1, 2], "dose"), ([10, 20], "x"), (pd.Series([10, 20], name="mg"), "mg")):
        assert means.plot(x).axes[0].get_xlabel() == name
