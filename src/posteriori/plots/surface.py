"""The expected outcome over two predictors, as maps of its value and of its uncertainty."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.plots import palette
from posteriori.plots.chart import WIDTH, Areas, Axis, Chart, Dots, Mark, Panel, label

# Light to dark, so that the order shows in grey too
_OF_VALUES = ("#e5f4ef", "#b9e2d6", "#86ccbb", "#4fb3a0", "#1f9587", "#0c7370", "#0a4f57")
_OF_SDS = ("#fdeedb", "#f8cb95", "#ee9f45", "#c46a0c")
# In cells. Rows of cells overlap by this much, so that no seam shows between them.
_OVERLAP = 0.04
_ROW_HEIGHT = 3.9


class Surface(NamedTuple):
    """`means` and `sds` at each (y, x) of an even grid, with NaN where no row is near."""

    names: tuple[str, str]
    x: FloatArray
    y: FloatArray
    means: FloatArray
    sds: FloatArray
    rows: FloatArray  # the places of some fitted rows, shaped (row, 2)
    title: str


def surfaces(found: Sequence[Surface], title: str) -> Chart:
    """Two maps for each surface. All share their colours."""
    value_ends = _round_ends(np.concatenate([x.means.ravel() for x in found]), len(_OF_VALUES))
    sd_ends = _round_ends(np.concatenate([x.sds.ravel() for x in found]), len(_OF_SDS))
    rows = []
    for surface in found:
        dots = Dots(surface.rows[:, 0], surface.rows[:, 1], palette.INK, 1.8, 0.6, label="rows")
        values = _cells(surface, surface.means, value_ends, _OF_VALUES, "")
        sds = _cells(surface, surface.sds, sd_ends, _OF_SDS, "sd ")
        maps = {label(surface.title): values, "Its posterior sd": [*sds, dots]}
        rows.append([_panel(surface, name, marks) for name, marks in maps.items()])
    in_order = [*_names(value_ends, ""), *_names(sd_ends, "sd ")]
    return Chart(rows, (WIDTH, _ROW_HEIGHT * len(rows) + 0.8), title=title, first=in_order)


def _panel(surface: Surface, title: str, marks: list[Mark]) -> Panel:
    across, up = (Axis(label(name), margin=0.01) for name in surface.names)
    return Panel(marks, across, up, title)


def _round_ends(values: FloatArray, most: int) -> FloatArray:
    """The ends of at most so many equal intervals that hold the values."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    least = max((high - low) / most, 1e-9 * abs(high), 1e-300)
    steps = 10.0 ** np.floor(np.log10(least)) * np.array([1, 1.5, 2, 2.5, 3, 4, 5, 10, 20])
    step = next(x for x in steps if np.floor(high / x) - np.floor(low / x) < most)
    return step * np.arange(np.floor(low / step), np.floor(high / step) + 2)


def _names(ends: FloatArray, prefix: str) -> list[str]:
    return [f"{prefix}{low:z.10g} to {high:z.10g}" for low, high in pairwise(ends)]


def _cells(
    surface: Surface, values: FloatArray, ends: FloatArray, colours: Sequence[str], prefix: str
) -> list[Mark]:
    """For each interval, the runs of cells whose values lie in it."""
    x, y, names = surface.x, surface.y, _names(ends, prefix)
    half_width, half_height = (x[1] - x[0]) * (0.5 + _OVERLAP), (y[1] - y[0]) * (0.5 + _OVERLAP)
    intervals = np.clip(ends.searchsorted(values, "right") - 1, 0, len(names) - 1)
    shades = np.linspace(0, len(colours) - 1, len(names)).round().astype(int)
    marks: list[Mark] = []
    for interval, (name, shade) in enumerate(zip(names, shades, strict=True)):
        is_inside = (intervals == interval) & ~np.isnan(values)
        changes = np.diff(is_inside * 1, axis=1, prepend=0, append=0)
        (row, start), (_, stop) = np.nonzero(changes > 0), np.nonzero(changes < 0)
        if row.size:
            sides = np.column_stack([x[start] - half_width, x[stop - 1] + half_width])
            middles = y[row, None]
            low, high = middles - half_height, middles + half_height
            marks.append(Areas(sides, low, high, colours[shade], 1.0, name))
    return marks
