"""One HTML page that needs no other file. Text is escaped unless it is already `Html`."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

from posteriori.plots import palette
from posteriori.plots.chart import Chart
from posteriori.plots.layout import narrow, pages
from posteriori.plots.svg import as_svg

# Nothing runs and nothing is fetched, whatever the page holds.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# Below this width a plot of 9 inches would shrink its labels under 9 pixels.
_NARROW_SCREEN = "screen and (max-width: 700px)"
_VOID_ELEMENTS = ("img", "meta", "source")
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
.failed {{ background: #fdeeee; border-color: {palette.ALARM} }}
.warning {{ background: #fff6e5; border-color: {palette.LIKELIHOOD} }}
.verdict p {{ margin: .6rem 0 }}
.aside {{ color: #57606a; font-size: .92rem; margin: .3rem 0 .8rem }}
.scroll {{ overflow-x: auto; margin: .8rem 0 }}
table {{ border-collapse: collapse; width: 100%; font-size: .92rem;
  font-variant-numeric: tabular-nums }}
th, td {{ padding: .3rem .6rem; border-bottom: 1px solid {palette.GRID} }}
th {{ border-color: {palette.GUIDE} }}
.numbers tr > * + * {{ white-space: nowrap }}
th:first-child {{ min-width: 8em }}
figure {{ margin: 0; break-inside: avoid }}
img {{ display: block; max-width: 100%; margin: auto }}
summary {{ cursor: pointer; color: {palette.PRIOR} }}
@media screen {{ details:not([open]) + .scroll {{ display: none }} }}
@media {_NARROW_SCREEN} {{
  body {{ margin: 1.2rem auto }}
  .numbers tr {{ display: flex; flex-wrap: wrap; align-items: end; gap: 0 .5rem;
    padding: .25rem 0; border-bottom: 1px solid {palette.GRID} }}
  .numbers tr > * {{ flex: 1 1 0; padding: 0; border: 0; font-size: .85rem }}
  .numbers th + th {{ white-space: normal; overflow-wrap: normal }}
  .numbers tr > :first-child {{ flex-basis: 100%; font-weight: 600 }}
}}
@page {{ margin: 15mm }}
@media print {{
  body {{ font-size: 10.5pt; margin: 0; padding: 0; max-width: none; print-color-adjust: exact }}
  table {{ font-size: 9pt }}
  th, td {{ padding: .15rem .4rem }}
  details {{ display: none }}
  .scroll {{ overflow: visible }}
  tr, .verdict {{ break-inside: avoid }}
  img {{ max-height: 225mm; object-fit: contain }}
}}
"""


class Html(str):
    """Text that is markup already."""

    __slots__ = ()


def tag(name: str, /, *content: str, **attributes: str) -> Html:
    """An element. Write `class_` for the attribute `class`."""
    listed = "".join(f' {key.rstrip("_")}="{_markup(text)}"' for key, text in attributes.items())
    inner = "".join(map(_markup, content))
    return Html(f"<{name}{listed}>" + ("" if name in _VOID_ELEMENTS else f"{inner}</{name}>"))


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
    kind = "numbers" if numbers else "words"
    whole = tag("table", tag("thead", row("th", rows[0])), body, class_=kind)
    return tag("div", whole, class_="scroll")


def folded(summary: str, content: Html) -> Html:
    """A table that shows once its summary is clicked. It stands after the fold, so it prints."""
    return Html(tag("details", tag("summary", summary)) + content)


def notebook_cell(
    above: Iterable[str], rows: Sequence[Sequence[str]], below: Iterable[str] = ()
) -> str:
    """A table between paragraphs, for a notebook, which styles it."""
    before, after = ([tag("p", text) for text in texts] for texts in (above, below))
    return str(tag("div", *before, table(rows), *after))


def picture(chart: Chart, heading: str, caption: str) -> Html:
    """A chart under its heading, as an image for each page that it fills."""
    words = tag("figcaption", tag("h3", heading), tag("p", caption, class_="aside"))
    first, *others = (_image(part, heading) for part in pages(chart))
    return Html(tag("figure", words, first) + "".join(tag("figure", image) for image in others))


def _image(chart: Chart, description: str) -> Html:
    """The browser takes the narrow drawing on a narrow screen."""
    for_phone = tag("source", media=_NARROW_SCREEN, srcset=_address(narrow(chart)))
    return tag("picture", for_phone, tag("img", src=_address(chart), alt=description))


def _address(chart: Chart) -> Html:
    return Html(f"data:image/svg+xml;base64,{base64.b64encode(as_svg(chart).encode()).decode()}")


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
