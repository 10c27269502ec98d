"""Marks stand where the axes say that they do."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from posteriori.plots.chart import Axis, Chart, Dots, Lines, Panel, bare, days
from posteriori.plots.figure import as_figure
from posteriori.plots.intervals import curve
from posteriori.plots.svg import as_svg


def drawn(panel):
    return ElementTree.fromstring(as_svg(Chart([[panel]], (6, 4))))


def ticks_and_dots(tree, axis):
    def place(text):
        return float(text.get("transform").removeprefix("translate(").split(")")[0].split()[axis])

    ticks = {text.text: place(text) - 3 * axis for text in tree.findall(".//{*}text")}
    return ticks, [int(each.get(f"c{'xy'[axis]}")) / 10 for each in tree.findall(".//{*}circle")]


@pytest.mark.parametrize("axis", [0, 1])
@given(st.floats(-1e4, 1e4), st.floats(1, 10), st.integers(-100, 100))
def test_dots_can_be_read_off_the_ticks(axis, start, span, power):
    values = (start + span * np.array([0, 0.3, 1])) * 10.0**power
    panel = Panel([Dots(values, values)], *[Axis(), bare()][:: 1 - 2 * axis])
    ticks, dots = ticks_and_dots(drawn(panel), axis)
    numbers = [float(text.replace("−", "-").replace(",", "")) / 10.0**power for text in ticks]
    read = np.polyval(np.polyfit(list(ticks.values()), numbers, 1), dots)
    assert 2 <= len(ticks) <= 6
    assert_allclose(read, values / 10.0**power, rtol=0, atol=span / 300)


@pytest.mark.parametrize("seconds", [2, 600, 86_400, 10**6, 10**7, 10**9])
def test_dates_can_be_read_off_the_ticks(seconds):
    x = days(np.datetime64("2024-02-27T10:00:00") + np.array([0, seconds]))
    ticks, dots = ticks_and_dots(drawn(Panel([Dots(x, x)], Axis(dates=True), bare())), 0)
    numbers = days(np.array([text.replace(" ", "T") for text in ticks], "datetime64[ms]"))
    read = np.polyval(np.polyfit(list(ticks.values()), numbers - x[0], 1), dots)
    assert_allclose(read, x - x[0], atol=np.ptp(x) / 300)


def test_an_unknown_value_leaves_a_gap():
    tree = drawn(Panel([Lines(np.arange(6), np.array([1, 2, np.nan, 2, 3, np.inf]))]))
    steps = tree.find(".//{*}svg/{*}g/{*}path").get("d")
    assert [each for each in steps if each.isalpha()] == ["M", "L", "M", "L"]


@pytest.mark.parametrize(
    "x", [None, [3, 1, 2], ["b", "a", "c"], np.array([2, 0, 1], "datetime64[D]")]
)
def test_a_curve_runs_along_numbers_words_and_dates(x):
    chart = curve("$y$", x, np.add.outer(np.arange(5), [0, 1, 2]), 0.9)
    (line,) = as_figure(chart).axes[0].lines
    assert sorted(line.get_ydata()) == [2, 3, 4] and (np.diff(line.get_xdata()) > 0).all()
    assert "$y$" in ElementTree.fromstring(as_svg(chart)).itertext()


def test_a_report_does_not_load_matplotlib():
    code = (
        "import sys, posteriori as po;"
        "page = po.fit('y ~ x', {'x': [1, 2, 3, 4, 5], 'y': [1, 3, 2, 5, 4]}, seed=1).report();"
        "assert page.count('<img') >= 4 and 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_years_have_no_comma_and_zero_has_no_exponent():
    assert "2000" in drawn(Panel([Dots([1995, 2024], 1)], y=bare())).itertext()
    assert {"0", "1e−7"} <= set(drawn(Panel([Dots([-2e-7, 2e-7], 1)], y=bare())).itertext())


def test_long_numbers_under_a_narrow_panel_do_not_touch():
    panel = Panel([Dots([1_000_000.1, 1_000_000.5], 1)], y=bare())
    ticks = ticks_and_dots(ElementTree.fromstring(as_svg(Chart([[panel]], (3, 2)))), 0)[0]
    assert np.diff(list(ticks.values())).min() > 5.4 * len("1,000,000.1")
