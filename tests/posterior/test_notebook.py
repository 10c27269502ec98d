"""Results show as HTML in a notebook, with the figures that they print and labels as text."""

import html
import re

import numpy as np
import pytest

import posteriori as po

LABEL = "<img src=x onerror=alert(1)>"
DATA = {"<b>y": np.sin(np.arange(40)), "g": np.resize(["a&b", LABEL], 40)}
RESULTS = {
    "marginal": lambda post: post["g[T.a&b]"],
    "means": lambda post: post.means("g"),
    "loo": lambda post: post.loo(),
    "compare": lambda post: po.compare({LABEL: post, "other": post}),
    "check": lambda post: post.check({LABEL: np.ptp}),
}


@pytest.fixture(scope="module")
def post():
    return po.fit("`<b>y` ~ g", DATA, seed=1)


@pytest.mark.parametrize("name", RESULTS)
def test_html_says_what_the_text_does(post, name):
    result = RESULTS[name](post)
    markup = result._repr_html_()
    assert "<table" in markup and "<img" not in markup and "<b>" not in markup
    shown = html.unescape(re.sub("<[^>]*>", " ", markup))
    if name == "loo":
        assert f"{result.elpd:.1f}" in shown and f"{result.se:.1f}" in shown
    else:
        assert shown.split() == repr(result).split()
