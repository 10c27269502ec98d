"""The expected outcome along a predictor, with the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.plots import palette
from posteriori.plots.chart import (
    Areas,
    Axis,
    Chart,
    Dots,
    Lines,
    Mark,
    Panel,
    across,
    bars,
    days,
    grid,
    label,
    named,
    upright,
    wrapped,
)

# Draws of a regression line that are shown
_LINES = 30
# More dots than this would hide the bands, and go behind them.
_CROWD = 300
# The share of the space between two levels that their marks take
_LEVEL_WIDTH = 0.55
_TAILS = (0.025, 0.975)
_CENSORED = {1: ("up", "censored: at least this"), -1: ("down", "censored: at most this")}


class Points(NamedTuple):
    """Dots of data. `censoring` is 1 where the true value is at least y, and -1 where at most."""

    x: np.ndarray
    y: FloatArray
    censoring: FloatArray
    label: str = "data"
    shape: str = "disc"


class Band(NamedTuple):
    """The `expected` outcome along a `grid` of one predictor, shaped (draw, grid), and the data.

    `spread` has the ends of a 95% predictive interval. `series` names one of several bands.
    """

    grid: np.ndarray
    expected: FloatArray
    points: Points
    spread: FloatArray | None = None
    series: str = ""


class Bands(NamedTuple):
    """The bands of one panel. Those along a factor count its `levels`."""

    predictor: str
    bands: Sequence[Band]
    levels: Sequence[object] = ()
    title: str = ""


def regression_bands(
    outcome: str, panels: Sequence[Bands], title: str, are_probabilities: bool
) -> Chart:
    """The panels, in which the outcome's axis has that label."""
    is_crowded = len(panels) > 6
    drawn = [
        _panel(bands, wrapped(label(outcome, 70), 24 if is_crowded else 38)) for bands in panels
    ]
    # A mean may soar along one predictor, and must not flatten the panels of the others.
    alike: dict[str, list[Panel]] = {}
    for panel, bands in zip(drawn, panels, strict=True):
        alike.setdefault("" if are_probabilities else bands.predictor, []).append(panel)
    for compared in alike.values():
        _share_limits(compared)
    series = dict.fromkeys(label(band.series) for bands in panels for band in bands.bands)
    first = [*series, "data", "expected", "its 95% interval", "sampled lines"]
    chart = grid(drawn, 4, 2.1, *first) if is_crowded else grid(drawn, 2, 3.1, *first)
    chart.title = title
    return chart


def _share_limits(panels: Sequence[Panel]) -> None:
    """The panels show the same outcome, and are compared by eye."""
    if len(panels) > 1:
        lows, highs = zip(*(panel.limits("y") for panel in panels), strict=True)
        for panel in panels:
            panel.y.limits = (min(lows), max(highs))


def _panel(panel: Bands, outcome: str) -> Panel:
    x = Axis(label(panel.predictor), dates=panel.bands[0].grid.dtype.kind == "M")
    x.ticks = named(panel.levels) or None
    marks = _one_band(panel) if len(panel.bands) == 1 else _several_bands(panel)
    return Panel(marks, x, Axis(outcome), label(panel.title))


def _one_band(panel: Bands) -> list[Mark]:
    (band,) = panel.bands
    jitter = 0.2 if panel.levels else 0.0
    dots = _dots(band.points, palette.LIKELIHOOD, len(band.points.x), jitter)
    *behind, line = _by_level(band) if panel.levels else _along_a_line(band)
    return [*dots, *behind, line] if len(band.points.x) > _CROWD else [*behind, *dots, line]


def _ranges(band: Band) -> list[tuple[FloatArray, float, str]]:
    """The ends of each interval, its opacity and its label."""
    found = [(np.quantile(band.expected, _TAILS, axis=0), 0.35, "its 95% interval")]
    return found if band.spread is None else [*found, (band.spread, 0.1, "95% of outcomes")]


def _along_a_line(band: Band) -> list[Mark]:
    x, lines = days(band.grid), band.expected[:: max(len(band.expected) // _LINES, 1)]
    return [
        *(
            Areas(x, low, high, opacity=opacity, label=text)
            for (low, high), opacity, text in _ranges(band)
        ),
        Lines(x, lines, width=0.6, opacity=0.4, label="sampled lines"),
        Lines(x, band.expected.mean(0), palette.INK, label="expected"),
    ]


def _by_level(band: Band) -> list[Mark]:
    x, half = band.grid, _LEVEL_WIDTH / 2
    return [
        *(
            bars(x, _LEVEL_WIDTH, low, high, opacity=opacity, label=text)
            for (low, high), opacity, text in _ranges(band)
        ),
        across(band.expected.mean(0), x - half, x + half, palette.INK, label="expected"),
    ]


def _several_bands(panel: Bands) -> list[Mark]:
    """A colour for each. Along a factor they stand side by side."""
    count, dots_in_all = len(panel.bands), sum(len(band.points.x) for band in panel.bands)
    behind: list[Mark] = []
    in_front: list[Mark] = []
    for place, band in enumerate(panel.bands):
        colour, name = palette.series(place, count), label(band.series)
        mean, (low, high) = band.expected.mean(0), np.quantile(band.expected, _TAILS, axis=0)
        if panel.levels:
            width = _LEVEL_WIDTH / count
            shift = (place - (count - 1) / 2) * width
            x, points = band.grid + shift, band.points._replace(x=band.points.x + shift)
            behind += _dots(points, colour, dots_in_all, width / 3, faint=True)
            in_front += [
                Lines(x, mean, colour, 1.0),
                upright(x, low, high, colour, 2.0, label="95% interval"),
                Dots(x, mean, colour, 7, label=name),
            ]
        else:
            x = days(band.grid)
            behind += _dots(band.points, colour, dots_in_all, 0.0, faint=True)
            behind.append(Areas(x, low, high, colour, label="95% interval"))
            in_front.append(Lines(x, mean, colour, 2.0, label=name))
    return [*behind, *in_front]


def _dots(
    points: Points, colour: str, crowd: int, jitter: float, faint: bool = False
) -> list[Dots]:
    """Exact values as discs, and censored ones as triangles that point to where they lie."""
    x = days(points.x)
    if jitter and len(np.unique(x)) < len(x):
        x = x + np.random.default_rng(0).uniform(-jitter, jitter, len(x))
    opacity = float(np.clip(8 / max(crowd, 1) ** 0.5, 0.2, 0.7 if faint else 1))
    size = 3.5 if crowd > 50 else 5
    dots = []
    if (is_exact := points.censoring == 0).any():
        dots.append(
            Dots(
                x[is_exact],
                points.y[is_exact],
                colour,
                size,
                opacity,
                shape=points.shape,
                label=points.label,
            )
        )
    for side, (shape, text) in _CENSORED.items():
        if (chosen := points.censoring == side).any():
            ink = colour if faint else palette.PRIOR
            dots.append(Dots(x[chosen], points.y[chosen], ink, size + 1.5, 0.6, shape, text))
    return dots
