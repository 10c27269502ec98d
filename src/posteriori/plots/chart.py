"""A plot as plain data: `figure` hands it to Matplotlib, `svg` writes it, the explorer shows it.

Sizes of charts are in inches, and those of marks in points.
"""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori.errors import printable
from posteriori.plots import palette

WIDTH = 9.0
_LONGEST_LABEL = 36


class Lines(NamedTuple):
    """A line through each row of `x` and `y`, which broadcast. NaN leaves a gap."""

    x: ArrayLike
    y: ArrayLike
    colour: str = palette.POSTERIOR
    width: float = 1.5
    opacity: float = 1.0
    dashes: tuple[float, ...] = ()
    label: str = ""


class Areas(NamedTuple):
    """The area from `low` to `high` along each row of `x`."""

    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    colour: str = palette.POSTERIOR
    opacity: float = palette.BAND_OPACITY
    label: str = ""

    def outlines(self) -> tuple[np.ndarray, np.ndarray]:
        """The x and the y of each area's corners, shaped (area, corner)."""
        x, low, high = np.atleast_2d(*np.broadcast_arrays(self.x, self.low, self.high))
        return np.hstack([x, x[:, ::-1]]), np.hstack([low, high[:, ::-1]])


class Dots(NamedTuple):
    """A "disc", "ring", "cross", upright "tick", or triangle ("up" or "down") at each point."""

    x: ArrayLike
    y: ArrayLike
    colour: str = palette.INK
    width: float = 4.0
    opacity: float = 1.0
    shape: str = "disc"
    label: str = ""


class Words(NamedTuple):
    """A text that starts at each point."""

    x: Sequence[float]
    y: Sequence[float]
    texts: Sequence[str]
    colour: str = palette.INK


class Slot(NamedTuple):
    """A place for marks whose numbers come later, by `name`, as on a page that the user moves.

    `kind` says which marks, and `role` their colour. With a `label`, it is in the legend.
    """

    name: str
    kind: str
    role: str
    label: str = ""
    opacity: float = 1.0


Mark = Lines | Areas | Dots
# The lengths of a dash and of a gap, in line widths
DASHED = (3.7, 1.6)
DOTTED = (1.0, 1.65)


@dataclass
class Axis:
    """Without `ticks`, round numbers are chosen; `dates` count days from 1970.

    Without `limits`, or at an end that is None, it reaches a `margin` past the marks. A dotted
    line crosses it at `rule`. Names along the bottom have `room` for so many letters in all.
    """

    label: str = ""
    limits: tuple[float | None, float | None] | None = None
    margin: float = 0.05
    ticks: Sequence[tuple[float, str]] | None = None
    most_ticks: int = 5
    rule: float | None = None
    line: bool = True
    whole: bool = False
    dates: bool = False
    room: int = 40
    logarithmic: bool = False

    @property
    def is_slanted(self) -> bool:
        """Whether names along the bottom would run into each other."""
        return sum(len(name) for _, name in self.ticks or ()) > self.room


@dataclass
class Panel:
    """Marks, the later over the earlier. `notes` stand at the top right and the bottom left."""

    marks: list[Mark] = field(default_factory=list)
    x: Axis = field(default_factory=Axis)
    y: Axis = field(default_factory=Axis)
    title: str = ""
    right: Axis | None = None
    notes: tuple[str, str] = ("", "")
    words: list[Words] = field(default_factory=list)
    slots: Sequence[Slot] = ()

    def limits(self, side: str) -> tuple[float, float]:
        """The values at the start and the end of the axis "x" or "y"."""
        axis: Axis = getattr(self, side)
        start, end = axis.limits or (None, None)
        if start is not None and end is not None:
            is_usable = 0 < abs(end - start) < np.inf
            return (float(start), float(end)) if is_usable else self._around_marks(axis, side)
        low, high = self._around_marks(axis, side)
        return (low if start is None else float(start), high if end is None else float(end))

    def _around_marks(self, axis: Axis, side: str) -> tuple[float, float]:
        parts = [np.ravel(getattr(mark, side, ())) for mark in [*self.marks, *self.words]]
        if side == "y":
            parts += [np.ravel(x) for a in self.marks if type(a) is Areas for x in (a.low, a.high)]
        values = np.concatenate([*parts, [] if axis.rule is None else [axis.rule]])
        values = np.log(values[values > 0]) if axis.logarithmic else values
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
        is_level = high - low <= 1e-13 * abs(high)
        margin = (0.05 * abs(high) or 0.5) if is_level else axis.margin * (high - low)
        if axis.logarithmic:
            return math.exp(low - margin), math.exp(high + margin)
        return float(low - margin), float(high + margin)


@dataclass
class Chart:
    """Rows of panels, with None for an empty place. `heights` and `widths` are their ratios.

    The legend starts with the labels in `first`, and goes on in the order of the marks. Where the
    panels share their labels, `stacked` has others that stand by themselves, for a narrow screen.
    """

    rows: Sequence[Sequence[Panel | None]]
    size: tuple[float, float]
    heights: Sequence[float] | None = None
    widths: Sequence[float] | None = None
    title: str = ""
    first: Sequence[str] = ()
    stacked: Sequence[Panel] | None = None

    @property
    def panels(self) -> list[Panel]:
        """Row by row, without the empty places."""
        return [panel for row in self.rows for panel in row if panel]

    def legend(self) -> dict[str, Mark]:
        """A mark for each label. One that serves marks of several colours is grey."""
        marks: dict[str, Mark] = {}
        for mark in (mark for panel in self.panels for mark in panel.marks if mark.label):
            is_shared = marks.get(mark.label, mark).colour != mark.colour
            marks[mark.label] = mark._replace(colour=palette.GUIDE) if is_shared else mark
        return {name: marks[name] for name in self.first if name in marks} | marks


def grid(panels: Sequence[Panel], most_columns: int, height: float, *first: str) -> Chart:
    """The panels in even rows, each of that height."""
    rows = math.ceil(len(panels) / most_columns)
    columns = math.ceil(len(panels) / rows)
    places = [*panels, *[None] * (rows * columns - len(panels))]
    size = (WIDTH, rows * height + 0.4) if len(panels) > 1 else (0.75 * WIDTH, 4.0)
    return Chart([places[k * columns : (k + 1) * columns] for k in range(rows)], size, first=first)


def across(
    y: ArrayLike,
    start: ArrayLike,
    end: ArrayLike,
    colour: str = palette.POSTERIOR,
    width: float = 1.5,
    *,
    opacity: float = 1.0,
    label: str = "",
) -> Lines:
    """A level line at each y."""
    ends = np.stack(np.broadcast_arrays(start, end, y)[:2], -1)
    return Lines(ends, np.asarray(y)[:, None], colour, width, opacity, label=label)


def upright(
    x: ArrayLike,
    start: ArrayLike,
    end: ArrayLike,
    colour: str = palette.POSTERIOR,
    width: float = 1.5,
    *,
    opacity: float = 1.0,
    label: str = "",
) -> Lines:
    """A vertical line at each x."""
    turned = across(x, start, end, colour, width, opacity=opacity, label=label)
    return turned._replace(x=turned.y, y=turned.x)


def bars(
    x: np.ndarray,
    width: float,
    low: ArrayLike,
    high: ArrayLike,
    colour: str = palette.POSTERIOR,
    opacity: float = palette.BAND_OPACITY,
    label: str = "",
) -> Areas:
    """A bar around each x."""
    low, high = (np.broadcast_to(end, len(x))[:, None] for end in (low, high))
    return Areas(np.add.outer(x, [-width / 2, width / 2]), low, high, colour, opacity, label)


def stairs(
    edges: np.ndarray,
    low: float,
    heights: np.ndarray,
    colour: str = palette.POSTERIOR,
    opacity: float = palette.BAND_OPACITY,
    label: str = "",
) -> Areas:
    """A histogram."""
    return Areas(edges.repeat(2)[1:-1], low, heights.repeat(2), colour, opacity, label)


def bare(limits: tuple[float, float] | None = None) -> Axis:
    """An axis whose numbers would mean nothing to the reader."""
    return Axis(limits=limits, ticks=(), line=False)


def named(names: Sequence[object]) -> list[tuple[float, str]]:
    """Ticks at 0, 1, 2 and so on."""
    return list(enumerate(map(label, names)))


def label(text: object, longest: int = _LONGEST_LABEL) -> str:
    """A user's label as typed, on one line, and with its middle left out if it is long."""
    shown = printable(str(text))
    half = longest // 2
    return shown if len(shown) <= longest + 1 else f"{shown[:half]}…{shown[-half:]}"


def wrapped(text: str, letters: int) -> str:
    """A label in lines of at most so many letters."""
    return text if len(text) <= letters else textwrap.fill(text, letters)


def days(values: np.ndarray) -> np.ndarray:
    """Dates as an `Axis` counts them. Numbers stay as they are."""
    if values.dtype.kind != "M":
        return values
    return (values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
