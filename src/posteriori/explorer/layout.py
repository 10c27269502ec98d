"""The HTML of each page, with its charts still empty."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from posteriori.explorer.charts import COLOURS, size_on_page
from posteriori.explorer.pages import BY_PATH, PAGES
from posteriori.plots.chart import Chart

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(pages=PAGES, colours=COLOURS, size_on_page=size_on_page)


@cache
def html_of(path: str) -> str:
    """The page at this path; at "", the list of pages."""
    if not path:
        return _TEMPLATES.get_template("index.html").render()
    page = BY_PATH[path]
    script, places = _embedded(page.charts) if page.charts else ("", ())
    return _TEMPLATES.get_template("page.html").render(page=page, script=script, places=places)


def _embedded(charts: Sequence[Chart]) -> tuple[str, Sequence[str]]:
    """The script that draws the charts, and the place of each. Bokeh is slow to import."""
    from bokeh.embed import components

    from posteriori.explorer.figures import figure_of

    return components([figure_of(chart, f"chart{place}") for place, chart in enumerate(charts)])
