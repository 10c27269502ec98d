"""What the plots of a posterior share: a grid of panels, short labels and one legend."""

import math
from typing import TYPE_CHECKING, Any

from posteriori.plots import palette
from posteriori.plots.canvas import literal, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH = 9.0
_LONGEST_LABEL = 36


def panel_grid(count: int, most_columns: int, height: float) -> "tuple[Figure, list[Axes]]":
    """A figure with `count` panels in even rows, each of that height in inches."""
    rows = math.ceil(count / most_columns)
    columns = math.ceil(count / rows)
    size = (WIDTH, rows * height + 0.4) if count > 1 else (0.75 * WIDTH, 4.0)
    figure, axes = new_figure(rows, columns, size)
    figure.set_layout_engine("constrained", wspace=0.05, hspace=0.05)
    for spare in axes.flat[count:]:
        spare.remove()
    for panel in axes.flat[:count]:
        tidy(panel)
    return figure, list(axes.flat[:count])


def tidy(panel: "Axes") -> None:
    """Few and small numbers along the axes."""
    panel.tick_params(labelsize="small")
    panel.locator_params(nbins=5)


def label(text: object) -> str:
    """A user's label as typed, on one line, and with its middle left out if it is long."""
    shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))
    half = _LONGEST_LABEL // 2
    return literal(shown if len(shown) <= _LONGEST_LABEL else f"{shown[:half]}…{shown[-half:]}")


def title(panel: "Axes", name: object) -> None:
    """Name a panel."""
    panel.set_title(label(name), loc="left", fontsize="medium", color=palette.INK)


def no_height_axis(panel: "Axes") -> None:
    """Drop the vertical axis, whose numbers would mean nothing to the reader."""
    panel.set_yticks([])
    panel.spines["left"].set_visible(False)


def shared_legend(figure: "Figure") -> None:
    """One legend below all the panels, with each entry once."""
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, texts = panel.get_legend_handles_labels()
        entries |= dict(zip(texts, handles, strict=True))
    if entries:
        style: dict[str, Any] = {"ncols": 5, "frameon": False, "fontsize": "small"}
        figure.legend(entries.values(), entries, loc="outside lower center", **style)
