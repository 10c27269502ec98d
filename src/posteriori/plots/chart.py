"""A plot as plain data, which `figure` hands to Matplotlib and `svg` writes by itself.

Sizes of charts are in inches, and those of marks in points.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from posteriori.plots import palette

WIDTH = 9.0
_LONGEST_LABEL = 36


class Lines(NamedTuple):
    """A line through each row of `x` and `y`, which broadcast. NaN leaves a gap."""

    x: Any
    y: Any
    colour: str = palette.POSTERIOR
    width: float = 1.5
    opacity: float = 1.0
    dashes: tuple[float, ...] = ()
    label: str = ""


class Areas(NamedTuple):
    """The area from `low` to `high` along each row of `x`."""

    x: Any
    low: Any
    high: Any
    colour: str = palette.POSTERIOR
    opacity: float = palette.BAND_OPACITY
    label: str = ""

    def outlines(self) -> tuple[np.ndarray, np.ndarray]:
        """The x and the y of each area's corners, shaped (area, corner)."""
        x, low, high = np.atleast_2d(*np.broadcast_arrays(self.x, self.low, self.high))
        return np.hstack([x, x[:, ::-1]]), np.hstack([low, high[:, ::-1]])


class Dots(NamedTuple):
    """A "disc", a "ring" or a "cross" at each point."""

    x: Any
    y: Any
    colour: str = palette.INK
    width: float = 4.0
    opacity: float = 1.0
    shape: str = "disc"
    label: str = ""


Mark = Lines | Areas | Dots
DASHED, DOTTED = (3.7, 1.6), (1.0, 1.65)  # in line widths


@dataclass
class Axis:
    """Without `ticks`, round numbers are chosen; `dates` count days from 1970.

    Without `limits`, it reaches a `margin` past the marks. A dotted line crosses it at `rule`.
    Names along the bottom have `room` for so many letters in all.
    """

    label: str = ""
    limits: tuple[float, float] | None = None
    margin: float = 0.05
    ticks: Sequence[tuple[float, str]] | None = None
    most_ticks: int = 5
    rule: float | None = None
    line: bool = True
    whole: bool = False
    dates: bool = False
    room: int = 40

    @property
    def is_slanted(self) -> bool:
        """Whether names along the bottom would run into each other."""
        return sum(len(name) for _, name in self.ticks or ()) > self.room


@dataclass
class Panel:
    """Marks, the later over the earlier. `notes` stand at the top left and the bottom right."""

    marks: list[Mark] = field(default_factory=list)
    x: Axis = field(default_factory=Axis)
    y: Axis = field(default_factory=Axis)
    title: str = ""
    right: Axis | None = None
    notes: tuple[str, str] = ("", "")

    def limits(self, side: str) -> tuple[float, float]:
        """The values at the start and the end of the axis "x" or "y"."""
        axis: Axis = getattr(self, side)
        if axis.limits is not None and 0 < abs(axis.limits[1] - axis.limits[0]) < np.inf:
            return axis.limits
        parts = [np.ravel(getattr(each, side, ())) for each in self.marks]
        if side == "y":
            parts += [np.ravel(x) for a in self.marks if type(a) is Areas for x in (a.low, a.high)]
        values = np.concatenate([*parts, [] if axis.rule is None else [axis.rule]])
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
        is_level = high - low <= 1e-13 * abs(high)
        margin = (0.05 * abs(high) or 0.5) if is_level else axis.margin * (high - low)
        return float(low - margin), float(high + margin)


@dataclass
class Chart:
    """Rows of panels, with None for an empty place. `heights` and `widths` are their ratios.

    The legend starts with the labels in `first`, and goes on in the order of the marks.
    """

    rows: Sequence[Sequence[Panel | None]]
    size: tuple[float, float]
    heights: Sequence[float] | None = None
    widths: Sequence[float] | None = None
    title: str = ""
    first: Sequence[str] = ()

    def legend(self) -> dict[str, Mark]:
        """A mark for each label."""
        panels = (each for row in self.rows for each in row if each)
        marks = {mark.label: mark for each in panels for mark in each.marks if mark.label}
        return {name: marks[name] for name in self.first if name in marks} | marks


def grid(panels: Sequence[Panel], most_columns: int, height: float, *first: str) -> Chart:
    """The panels in even rows, each of that height."""
    rows = math.ceil(len(panels) / most_columns)
    columns = math.ceil(len(panels) / rows)
    places = [*panels, *[None] * (rows * columns - len(panels))]
    size = (WIDTH, rows * height + 0.4) if len(panels) > 1 else (0.75 * WIDTH, 4.0)
    return Chart([places[k * columns : (k + 1) * columns] for k in range(rows)], size, first=first)


def across(y: Any, start: Any, end: Any, *style: Any, **more: Any) -> Lines:
    """A level line at each y."""
    ends = np.stack(np.broadcast_arrays(start, end, y)[:2], -1)
    return Lines(ends, np.asarray(y)[:, None], *style, **more)


def upright(x: Any, start: Any, end: Any, *style: Any, **more: Any) -> Lines:
    """A vertical line at each x."""
    turned = across(x, start, end, *style, **more)
    return turned._replace(x=turned.y, y=turned.x)


def bars(x: Any, width: float, low: Any, high: Any, *style: Any, **more: Any) -> Areas:
    """A bar around each x."""
    low, high = (np.broadcast_to(each, len(x))[:, None] for each in (low, high))
    return Areas(np.add.outer(x, [-width / 2, width / 2]), low, high, *style, **more)


def stairs(edges: np.ndarray, low: float, heights: np.ndarray, *style: Any, **more: Any) -> Areas:
    """A histogram."""
    return Areas(edges.repeat(2)[1:-1], low, heights.repeat(2), *style, **more)


def bare(limits: tuple[float, float] | None = None) -> Axis:
    """An axis whose numbers would mean nothing to the reader."""
    return Axis(limits=limits, ticks=(), line=False)


def named(names: Sequence[object]) -> list[tuple[float, str]]:
    """Ticks at 0, 1, 2 and so on."""
    return list(enumerate(map(label, names)))


def label(text: object, longest: int = _LONGEST_LABEL) -> str:
    """A user's label as typed, on one line, and with its middle left out if it is long."""
    shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))
    half = longest // 2
    return shown if len(shown) <= longest + 1 else f"{shown[:half]}…{shown[-half:]}"


def days(values: np.ndarray) -> np.ndarray:
    """Dates as an `Axis` counts them. Numbers stay as they are."""
    if values.dtype.kind != "M":
        return values
    return (values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
