"""Empty figures in the house style, and users' labels made safe to draw."""

from typing import TYPE_CHECKING, Any

from posteriori.plots import palette

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.0, 4.0), **grid: Any
) -> "tuple[Figure, Any]":
    """A figure of `size` inches and its axes, always an array shaped (rows, columns).

    `grid` goes to `Figure.subplots`. The figure is not registered with pyplot, so it needs no
    screen, touches no global setting and is freed like any other object.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **grid)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["bottom", "left"]].set_color(palette.GUIDE)
        panel.tick_params(color=palette.GUIDE, labelcolor=palette.INK)
    return figure, axes


def literal(label: object) -> str:
    """A user's label as Matplotlib must be given it to draw it as typed, `$x$` included."""
    text = str(label).replace("$", r"\$")
    # A legend leaves out labels that start with an underscore; a zero-width space hides it.
    return f"\u200b{text}" if text.startswith("_") else text
