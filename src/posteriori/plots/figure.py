"""A `Chart` as a Matplotlib figure."""

import io
import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.plots import palette
from posteriori.plots.canvas import literal, new_figure
from posteriori.plots.chart import Areas, Axis, Chart, Dots, Lines, Mark, Panel

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = {"disc": "o", "ring": "o", "cross": "x", "tick": "|", "up": "^", "down": "v"}
# Inches in a legend: of a mark's sample with the space around it, and of a letter
_KEY_WIDTH = 0.65
_LETTER_WIDTH = 0.075


def as_figure(chart: Chart) -> "Figure":
    """The figure, which a notebook shows by itself."""
    ratios: dict[str, Any] = {"height_ratios": chart.heights, "width_ratios": chart.widths}
    figure, axes = new_figure(len(chart.rows), len(chart.rows[0]), chart.size, **ratios)
    figure.set_layout_engine("constrained", wspace=0.05, h_pad=0.07)
    for (row, column), place in np.ndenumerate(axes):
        if (panel := chart.rows[row][column]) is None:
            place.remove()
            continue
        for order, mark in enumerate(panel.marks, 1):
            _drawn(place, mark, order)
        _dress(place, panel)
    if entries := chart.legend():
        _add_legend(figure, entries)
    if chart.title:
        figure.suptitle(literal(chart.title), fontsize="medium")
    figure._repr_png_ = partial(_as_png, figure)  # type: ignore[attr-defined]
    return figure


def _add_legend(figure: "Figure", entries: dict[str, Mark]) -> None:
    """Below the panels, in as many columns as fit."""
    names = list(map(literal, entries))
    column_width = _KEY_WIDTH + _LETTER_WIDTH * sum(map(len, names)) / len(names)
    rows = math.ceil(len(names) / max(int(figure.get_figwidth() / column_width), 1))
    figure.legend(
        list(map(_key, entries.values())),
        names,
        loc="outside lower center",
        ncols=math.ceil(len(names) / rows),
        frameon=False,
        fontsize="small",
    )


def _key(mark: Mark) -> "Artist":
    """A sample of the mark for the legend."""
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    if isinstance(mark, Areas):
        return Patch(linewidth=0, **_style(mark))
    return Line2D([], [], **_style(mark))


def _style(mark: Mark) -> dict[str, Any]:
    style: dict[str, Any] = {"color": mark.colour, "alpha": mark.opacity}
    if isinstance(mark, Dots):
        style |= {"marker": _MARKERS[mark.shape], "markersize": mark.width, "linestyle": "none"}
        is_filled = mark.shape == "disc"
        style |= {"markeredgewidth": 0} if is_filled else {"markerfacecolor": "none"}
    if isinstance(mark, Lines):
        style |= {"linewidth": mark.width, "linestyle": (0, mark.dashes) if mark.dashes else "-"}
    return style


def _as_png(figure: "Figure") -> bytes:
    """Notebooks know figures only through pyplot."""
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def _drawn(place: "Axes", mark: Mark, order: int) -> "Artist":
    from matplotlib.collections import LineCollection, PolyCollection

    style = _style(mark)
    style["zorder"] = order
    if isinstance(mark, Areas):
        outlines = np.stack(mark.outlines(), -1)
        return place.add_collection(PolyCollection(list(outlines), linewidth=0, **style))
    if isinstance(mark, Dots):
        return place.plot(mark.x, mark.y, **style)[0]
    points = np.stack(np.broadcast_arrays(mark.x, mark.y), -1)
    if points.ndim == 2:
        return place.plot(*points.T, **style)[0]
    return place.add_collection(LineCollection(list(points), **style))


def _dress(place: "Axes", panel: Panel) -> None:
    if panel.x.logarithmic:
        place.set_xscale("log")
    if panel.y.logarithmic:
        place.set_yscale("log")
    for words in panel.words:
        for x, y, text in zip(words.x, words.y, words.texts, strict=True):
            place.text(x, y, literal(text), color=words.colour, fontsize="small")
    place.set(xlim=panel.limits("x"), ylim=panel.limits("y"))
    place.tick_params(labelsize="small")
    place.set_title(literal(panel.title), loc="left", fontsize="medium", color=palette.INK)
    sides = [(panel.x, place.xaxis, "bottom", place.axvline)]
    for axis, drawn, spine, rule in [*sides, (panel.y, place.yaxis, "left", place.axhline)]:
        _mark_off(drawn, axis)
        place.spines[spine].set_visible(axis.line)
        if axis.rule is not None:
            rule(axis.rule, color=palette.GUIDE, linewidth=1, linestyle=":", zorder=0)
    for name in place.get_xticklabels() if panel.x.is_slanted else ():
        name.set(rotation=35, horizontalalignment="right")
    if panel.right:
        right = place.secondary_yaxis("right")
        right.spines["right"].set_visible(panel.right.line)
        _mark_off(right.yaxis, panel.right)
    corners = [(0.99, 1.0, "right", "top"), (0.01, 0.02, "left", "bottom")]
    for note, (x, y, side, height) in zip(panel.notes, corners, strict=True):
        if note:
            style: dict[str, Any] = {"fontsize": "small", "color": palette.INK, "in_layout": False}
            place.text(x, y, literal(note), ha=side, va=height, transform=place.transAxes, **style)


def _mark_off(drawn: Any, axis: Axis) -> None:
    from matplotlib import dates

    drawn.set_label_text(literal(axis.label), fontsize="small")
    drawn.set_tick_params(labelsize="small", length=3.5 * axis.line)
    if axis.ticks is not None:
        drawn.set_ticks([at for at, _ in axis.ticks], [literal(name) for _, name in axis.ticks])
        drawn.set_ticks([], minor=True)
    elif axis.dates:
        drawn.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
        drawn.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif not axis.logarithmic:
        drawn.get_major_locator().set_params(nbins=axis.most_ticks, integer=axis.whole)
        if axis.most_ticks < Axis.most_ticks:  # there is no room for leading zeros
            drawn.get_major_formatter().set_powerlimits((-4, 6))
