"""Charts whose slots a page fills, and the outlines of densities to draw in them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution
from posteriori.graph import Tensor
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
SDS = (1, 2, 3)  # at which a joint density is outlined
_PIXELS_PER_INCH = 96
_SHARES_OF_A_ROW = 6

Columns: TypeAlias = Mapping[str, list[Any]]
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
    logarithmic: bool = False,
    ticks: Sequence[str] = (),
) -> Chart:
    """One panel of slots. The page hides an axis that has no label.

    `width` is the chart's share of a row, in sixths, and `height` is in pixels. `ticks` names the
    positions 0, 1, ... of x.
    """
    across = Axis(x_label, x, margin=0.02, ticks=named(ticks) or None, logarithmic=logarithmic)
    upward = Axis(y_label, y, logarithmic=logarithmic)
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
            words.append(Words(own["x"], own["y"], own["text"], COLOURS[slot.role]))
        elif any(own.values()):
            colour = COLOURS[slot.role]
            for mark in _MARKS[slot.kind](**own):
                opacity = mark.opacity * slot.opacity
                marks.append(mark._replace(colour=colour, opacity=opacity, label=slot.label))
    return replace(chart, rows=[[replace(panel, marks=marks, words=words, slots=())]])


def _pairs(first: ArrayLike, second: ArrayLike) -> np.ndarray:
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


def curve(distribution: Distribution, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """A density from low to high, with more points where its mass is, so that no peak is missed."""
    bulk = np.clip(distribution.quantile([1e-4, 1 - 1e-4]), low, high)
    x = np.union1d(np.linspace(low, high, 90), np.linspace(bulk[0], bulk[1], 90))
    return x, np.exp(distribution.log_density(x))


def ellipses(mean: np.ndarray, cov: np.ndarray) -> tuple[FloatArray, FloatArray]:
    """The outlines of a Gaussian in two dimensions."""
    angle = np.linspace(0, 2 * np.pi, 60)
    x, y = np.linalg.cholesky(cov) @ [np.cos(angle), np.sin(angle)]
    return mean[0] + np.outer(SDS, x), mean[1] + np.outer(SDS, y)


def contours(
    x: np.ndarray, y: np.ndarray, log_density: Tensor
) -> tuple[list[FloatArray], list[FloatArray]]:
    """The outlines of a density shaped (y, x), as far below its peak as those of `ellipses`."""
    from contourpy import contour_generator

    # A low rim closes the outlines that reach the edge.
    heights = np.pad(log_density - log_density.max(), 1, constant_values=-100)
    tracer = contour_generator(np.pad(x, 1, "edge"), np.pad(y, 1, "edge"), heights)
    found = [np.asarray(line) for sd in SDS for line in tracer.lines(-(sd**2) / 2)]
    return [line[:, 0] for line in found], [line[:, 1] for line in found]


def histogram(
    draws: np.ndarray, low: float, high: float, bins: int = 60
) -> tuple[FloatArray, FloatArray, float, FloatArray]:
    """Bars on the scale of a density; draws beyond the ends still count in the total."""
    tally, edges = np.histogram(draws, bins, (low, high))
    return edges[:-1], edges[1:], 0, tally / (max(draws.size, 1) * np.diff(edges))


def skyline(
    draws: np.ndarray, low: float, high: float, bins: int = 60
) -> tuple[FloatArray, FloatArray]:
    """The middles of the tops of a histogram's bars."""
    left, right, _, top = histogram(draws, low, high, bins)
    return (left + right) / 2, top
