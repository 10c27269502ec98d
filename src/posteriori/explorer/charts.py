"""Charts whose slots a page fills, and the outlines of densities to draw in them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution
from posteriori.plots import palette
from posteriori.plots.chart import (
    DASHED,
    WIDTH,
    Areas,
    Axis,
    Chart,
    Dots,
    Lines,
    Mark,
    Panel,
    Slot,
    Words,
    named,
)

COLOURS = {
    "prior": palette.PRIOR,
    "likelihood": palette.LIKELIHOOD,
    "posterior": palette.POSTERIOR,
    "ink": palette.INK,
    "guide": palette.GUIDE,
    # Chains differ in lightness as well as hue, and have none of the colours above.
    "chain1": "#3d1a78",
    "chain2": "#d6338a",
    "chain3": "#8a6d00",
    "chain4": "#56b4e9",
}
# The columns that a view gives for each kind of slot, in order.
COLUMNS = {
    "line": ("x", "y"),
    "dashes": ("x", "y"),
    "curve": ("x", "y"),
    "dots": ("x", "y"),
    "specks": ("x", "y"),
    "rings": ("x", "y"),
    "band": ("x", "y1", "y2"),
    "bars": ("left", "right", "bottom", "top"),
    "segments": ("x0", "y0", "x1", "y1"),
    "text": ("x", "y", "text"),
    "lines": ("xs", "ys"),
    "regions": ("xs", "ys"),
    "outlines": ("xs", "ys"),
}
SDS = (1, 2, 3)  # at which a Gaussian in two dimensions is outlined
_PIXELS_PER_INCH = 96
_SHARES_OF_A_ROW = 6

Columns: TypeAlias = Mapping[str, Sequence[ArrayLike]]
Limits: TypeAlias = tuple[float | None, float | None]


def live_chart(
    title: str,
    x_label: str,
    y_label: str,
    slots: Sequence[Slot],
    x: Limits = (None, None),
    y: Limits = (0, None),
    width: int = _SHARES_OF_A_ROW,
    height: int = 380,
    logarithmic: bool | Literal["x", "y"] = False,
    ticks: Sequence[str] = (),
) -> Chart:
    """One panel of slots. The page hides an axis that has no label.

    `width` is the chart's share of a row, in sixths, and `height` is in pixels. `ticks` names the
    positions 0, 1, ... of x. `logarithmic` names one axis, or is true for both.
    """
    log_x, log_y = (logarithmic in (True, side) for side in "xy")
    across = Axis(x_label, x, margin=0.02, ticks=named(ticks) or None, logarithmic=log_x)
    upward = Axis(y_label, y, logarithmic=log_y)
    panel = Panel(x=across, y=upward, title=title, slots=slots)
    return Chart([[panel]], (WIDTH * width / _SHARES_OF_A_ROW, height / _PIXELS_PER_INCH))


def size_on_page(chart: Chart) -> tuple[int, int]:
    """The chart's share of a row, in sixths, and its height in pixels."""
    width, height = chart.size
    return round(width / WIDTH * _SHARES_OF_A_ROW), round(height * _PIXELS_PER_INCH)


def filled(chart: Chart, columns: Mapping[str, Columns]) -> Chart:
    """A `live_chart` with marks in its slots, given the columns of each by its name."""
    (panel,) = chart.panels
    marks: list[Mark] = []
    words: list[Words] = []
    for slot in panel.slots:
        own = columns[slot.name]
        if slot.kind == "text":
            x, y, texts = (np.asarray(own[name]).tolist() for name in COLUMNS["text"])
            words.append(Words(x, y, texts, COLOURS[slot.role]))
        elif any(own.values()):
            colour = COLOURS[slot.role]
            for mark in _MARKS[slot.kind](**own):
                opacity = mark.opacity * slot.opacity
                marks.append(mark._replace(colour=colour, opacity=opacity, label=slot.label))
    return replace(chart, rows=[[replace(panel, marks=marks, words=words, slots=())]])


def _pairs(first: ArrayLike, second: ArrayLike) -> FloatArray:
    return np.column_stack([first, second])


# The marks that each kind of slot makes of its columns.
_MARKS: dict[str, Callable[..., list[Mark]]] = {
    "line": lambda x, y: [Lines(x, y)],
    "dashes": lambda x, y: [Lines(x, y, dashes=DASHED)],
    "curve": lambda x, y: [Areas(x, 0, y), Lines(x, y)],
    "dots": lambda x, y: [Dots(x, y, width=7)],
    "specks": lambda x, y: [Dots(x, y, width=3)],
    "rings": lambda x, y: [Dots(x, y, width=7, shape="ring")],
    "band": lambda x, y1, y2: [Areas(x, y1, y2)],
    "bars": lambda left, right, bottom, top: [
        Areas(_pairs(left, right), _pairs(bottom, bottom), _pairs(top, top), opacity=1.0)
    ],
    "segments": lambda x0, y0, x1, y1: [Lines(_pairs(x0, x1), _pairs(y0, y1))],
    "lines": lambda xs, ys: [Lines(x, y) for x, y in zip(xs, ys, strict=True)],
    # A closed outline is the area between itself and the level of its first point.
    "regions": lambda xs, ys: [Areas(x, y, y[0]) for x, y in zip(xs, ys, strict=True)],
    "outlines": lambda xs, ys: [Lines(x, y, dashes=DASHED) for x, y in zip(xs, ys, strict=True)],
}


def curve(distribution: Distribution, low: float, high: float) -> tuple[FloatArray, FloatArray]:
    """A density from low to high, with more points where its mass is, so that no peak is missed."""
    bulk = np.clip(distribution.quantile([1e-4, 1 - 1e-4]), low, high)
    x = np.union1d(np.linspace(low, high, 90), np.linspace(bulk[0], bulk[1], 90))
    return x, np.exp(distribution.log_density(x))


def ellipses(mean: FloatArray, cov: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The outlines of a Gaussian in two dimensions."""
    angle = np.linspace(0, 2 * np.pi, 60)
    x, y = np.linalg.cholesky(cov) @ [np.cos(angle), np.sin(angle)]
    return mean[0] + np.outer(SDS, x), mean[1] + np.outer(SDS, y)


def histogram(
    draws: FloatArray, low: float, high: float, bins: int = 60
) -> tuple[FloatArray, FloatArray, float, FloatArray]:
    """Bars on the scale of a density; draws beyond the ends still count in the total."""
    tally, edges = np.histogram(draws, bins, (low, high))
    return edges[:-1], edges[1:], 0, tally / (max(draws.size, 1) * np.diff(edges))


def histogram_tops(
    draws: FloatArray, low: float, high: float, bins: int = 60
) -> tuple[FloatArray, FloatArray]:
    """The middles of the tops of a histogram's bars."""
    left, right, _, top = histogram(draws, low, high, bins)
    return (left + right) / 2, top
