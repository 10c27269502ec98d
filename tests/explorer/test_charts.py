"""A page's charts are those of reports: once filled, every drawer takes them."""

from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

from posteriori.explorer.charts import COLUMNS, filled, live_chart, size_on_page
from posteriori.plots.chart import Slot
from posteriori.plots.figure import as_figure
from posteriori.plots.svg import as_svg

SVG = "{http://www.w3.org/2000/svg}"


def columns_of(kind):
    values = {"text": ["<a>", "b"], "xs": [[1.0, 100.0]], "ys": [[1.0, 100.0]]}
    return {name: values.get(name, [1.0, 100.0]) for name in COLUMNS[kind]}


@pytest.mark.parametrize("kind", COLUMNS)
def test_an_open_end_follows_what_fills_each_kind_of_slot(kind):
    chart = live_chart("Title", "x", "y", [Slot("one", kind, "prior")], x=(-5, None))
    chart = filled(chart, {"one": columns_of(kind)})
    assert_allclose(chart.panels[0].limits("x"), (-5, 100 + 0.02 * 99))
    drawing = ElementTree.fromstring(as_svg(chart))
    assert any(len(marks) for marks in drawing.findall(f".//{SVG}svg"))


def test_logarithmic_axes_and_words_are_drawn_by_both_drawers():
    slots = [Slot("points", "dots", "ink"), Slot("names", "text", "ink")]
    chart = live_chart("", "x", "y", slots, y=(None, None), logarithmic=True)
    points = {"x": [1.0, 10.0, 100.0], "y": [1.0, 10.0, 100.0]}
    chart = filled(chart, {"points": points, "names": columns_of("text")})

    drawing = ElementTree.fromstring(as_svg(chart))
    gaps = np.diff([float(dot.get("cx")) for dot in drawing.iter(f"{SVG}circle")])
    assert_allclose(gaps[0], gaps[1], atol=1)
    assert {"<a>", "10"} <= {text.text for text in drawing.iter(f"{SVG}text")}

    (axes,) = as_figure(chart).axes
    assert axes.get_xscale() == axes.get_yscale() == "log"
    assert_allclose(axes.get_ylim(), (100**-0.05, 100**1.05))
    assert [text.get_text() for text in axes.texts] == ["<a>", "b"]


def test_a_chart_keeps_its_size_on_the_page():
    assert size_on_page(live_chart("", "", "", [], width=2, height=270)) == (2, 270)
