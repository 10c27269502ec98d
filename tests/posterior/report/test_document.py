"""The report on a phone and on paper, in Chromium."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import posteriori as po
from posteriori.posterior.report.plotting import chart_of
from tests.browser import page  # noqa: F401

CLINICS = [f"The_long_name_of_a_clinic_that_cannot_break_{k:02}" for k in range(45)]


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    """Wide numbers, long labels, many panels, a dropped row and a mistyped label."""
    rng, rows = np.random.default_rng(0), 270
    columns = {f"x{k}": rng.normal(size=rows).round(3) for k in range(16)}
    columns["clinic"] = np.resize(CLINICS, rows)
    columns["soil"] = np.array(["Clay", *np.resize(["clay", "sand"], rows - 1)])
    columns["cost"] = 1.2e7 + 1e6 * (np.resize(np.arange(45) / 9, rows) + rng.normal(size=rows))
    columns["cost"][5] = np.nan
    path = tmp_path_factory.mktemp("report") / "costs.csv"
    lines = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    with pytest.warns(UserWarning, match="look alike"):
        return po.fit("cost ~ . + (1 | clinic)", path, seed=1, draws=300)


@pytest.fixture(scope="module")
def report(post):
    return post.report()


def test_what_is_wrong_with_the_data_comes_first(report):
    text = re.sub("<[^>]*>", " ", report[report.index("<body>") :])
    parts = ["passed its checks", "Used 269 of 270", "look alike", "gaussian", "costs.csv", "Estim"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_the_highest_groups_are_named_on_their_own_side(post):
    (panel,) = post.plot("intervals", "1|clinic").axes
    sides = {text.get_text().split(":")[0]: text.get_position() for text in panel.texts}
    assert min(sides["Highest"]) > 0.9 and max(sides["Lowest"]) < 0.1
    medians = chart_of(post.fit, "intervals", "1|clinic").panels[0].marks[2].y
    assert (np.diff(medians) >= 0).all()


def test_a_phone_shows_whole_numbers_and_legible_labels(page, report):  # noqa: F811
    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content(report)
    page.get_by_text("Show the 45 values").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    overflows = "all => all.filter(box => box.scrollWidth > box.clientWidth + 1).length"
    assert page.eval_on_selector_all(".scroll, td", overflows) == 0

    images = page.eval_on_selector_all("img", "all => all.map(x => [x.currentSrc, x.width])")
    assert len(images) >= 5
    for source, pixels in images:
        drawing = ElementTree.fromstring(base64.b64decode(source.partition(",")[2]))
        pixels_per_point = pixels / float(drawing.get("viewBox").split()[2])
        sizes = [float(text.get("font-size")) for text in drawing.iterfind(".//{*}text")]
        assert min(sizes) * pixels_per_point >= 10


def test_a_print_has_every_row_every_column_and_no_sliced_plot(page, report):  # noqa: F811
    pdfium = pytest.importorskip("pypdfium2", reason="needs pypdfium2")
    page.set_content(report)
    sheets = pdfium.PdfDocument(page.pdf(format="A4"))
    printed = "".join("".join(sheet.get_textpage().get_text_range().split()) for sheet in sheets)
    rows = page.eval_on_selector_all(".numbers tbody tr", "all => all.map(row => row.textContent)")
    assert len(rows) > 60
    assert ["".join(row.split()) in printed for row in rows] == [True] * len(rows)

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1009})  # A4 within its margins
    heights = page.eval_on_selector_all("figure", "all => all.map(x => x.offsetHeight)")
    assert len(heights) > page.locator("figcaption").count() and max(heights) < 1009
