"""One HTML page that needs no other file. Text is escaped unless it is already `Html`."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

from posteriori.plots import palette
from posteriori.plots.chart import Chart
from posteriori.plots.svg import as_svg

# Nothing runs and nothing is fetched, whatever the page holds.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = f"""
body {{ font: 16px/1.55 system-ui, sans-serif; color: {palette.INK}; background: white;
  max-width: 54rem; margin: 2.5rem auto; padding: 0 1.25rem; overflow-wrap: anywhere }}
h1 {{ font-size: 1.7rem; line-height: 1.2; margin: 0 0 .4rem }}
h2 {{ font-size: 1.25rem; margin: 2.4rem 0 .6rem; padding-bottom: .25rem;
  border-bottom: 1px solid {palette.GRID}; break-after: avoid }}
h3 {{ font-size: 1rem; margin: 1.8rem 0 .2rem; break-after: avoid }}
li {{ margin: .3rem 0 }}
code {{ font: .92em ui-monospace, monospace; white-space: pre-wrap }}
.verdict {{ margin: 1.4rem 0; padding: .3rem 1.1rem; border-left: 5px solid }}
.passed {{ background: #ecf8f6; border-color: {palette.POSTERIOR} }}
.failed {{ background: #fdeeee; border-color: #c62828 }}
.verdict p {{ margin: .6rem 0 }}
.aside {{ color: #57606a; font-size: .92rem; margin: .3rem 0 .8rem }}
.scroll {{ overflow-x: auto; margin: .8rem 0 }}
table {{ border-collapse: collapse; width: 100%; font-size: .92rem;
  font-variant-numeric: tabular-nums }}
th, td {{ padding: .3rem .6rem; border-bottom: 1px solid {palette.GRID}; overflow-wrap: normal }}
th {{ border-color: {palette.GUIDE}; white-space: nowrap }}
figure {{ margin: 0; break-inside: avoid }}
img {{ display: block; max-width: 100%; margin: auto }}
summary {{ cursor: pointer; color: {palette.PRIOR} }}
"""


class Html(str):
    """Text that is markup already."""

    __slots__ = ()


def tag(name: str, /, *content: str, **attributes: str) -> Html:
    """An element. Write `class_` for the attribute `class`."""
    listed = "".join(f' {key.rstrip("_")}="{escape(text)}"' for key, text in attributes.items())
    inner = "".join(map(_markup, content))
    return Html(f"<{name}{listed}>" + ("" if name in ("img", "meta") else f"{inner}</{name}>"))


def _markup(text: str) -> str:
    return text if isinstance(text, Html) else escape(text)


def bullets(items: Iterable[str], kind: str = "ul") -> Html:
    """A list, or nothing if there are no items."""
    listed = [tag("li", item) for item in items]
    return tag(kind, *listed) if listed else Html()


def table(rows: Sequence[Sequence[str]], numbers: bool = True) -> Html:
    """A table under its first row. With `numbers`, columns after the first align to the right."""

    def row(kind: str, cells: Sequence[str]) -> Html:
        first, other = (
            f'<{kind} style="text-align:{x}">' for x in ("left", "right" if numbers else "left")
        )
        return Html(f"<tr>{first}{f'</{kind}>{other}'.join(map(_markup, cells))}</{kind}></tr>")

    body = tag("tbody", *(row("td", cells) for cells in rows[1:]))
    return tag("div", tag("table", tag("thead", row("th", rows[0])), body), class_="scroll")


def picture(chart: Chart, heading: str, caption: str) -> Html:
    """A chart as an image of its own, under its heading."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(as_svg(chart).encode()).decode()}"
    words = tag("figcaption", tag("h3", heading), tag("p", caption, class_="aside"))
    return tag("figure", words, tag("img", src=source, alt=heading))


def document(title: str, *body: str) -> str:
    """The whole page."""
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("title", title),
        tag("style", Html(_STYLE)),
    ]
    return f"<!doctype html>\n{tag('html', tag('head', *head), tag('body', *body), lang='en')}\n"
