"""Medians with their intervals: side by side, or as bands along an axis."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from posteriori.plots.chart import (
    WIDTH,
    Areas,
    Axis,
    Chart,
    Dots,
    Lines,
    Mark,
    Panel,
    across,
    days,
    label,
    named,
    upright,
)

MOST_NAMED = 40
_MOST_DRAWN = 1000  # intervals side by side; more could not be told apart
_NAMED_AT_AN_END = 3  # of the highest and of the lowest, where there are too many to name all
_ROOM_FOR_NOTES = 0.2  # above and below the intervals, as a share of their range


class Estimates(NamedTuple):
    """The `quantiles` of a quantity at the five `probabilities`, shaped (5, element).

    A single number has no `labels`. Elements that are `ordered` keep their order.
    """

    name: str
    labels: Sequence[str]
    quantiles: np.ndarray
    ordered: bool = False


def probabilities(level: float) -> list[float]:
    """Those of an interval's ends, with the three quartiles between them."""
    return [(1 - level) / 2, 0.25, 0.5, 0.75, (1 + level) / 2]


def evenly(count: int) -> np.ndarray:
    """As many of so many places as can be told apart."""
    return np.linspace(0, count - 1, min(count, _MOST_DRAWN)).round().astype(int)


def intervals(quantities: Sequence[Estimates], level: float = 0.95) -> Chart:
    """A panel for each quantity, since their units differ."""
    counts = [len(quantity.labels) for quantity in quantities]
    heights = [0.2 * max(count, 1) + 0.05 if count <= MOST_NAMED else 2.6 for count in counts]
    size = (WIDTH, sum(heights) + sum(0.7 if count else 0.45 for count in counts) + 0.4)
    panels = [
        _in_rows(quantity, level)
        if len(quantity.labels) <= MOST_NAMED
        else _in_columns(quantity, level)
        for quantity in quantities
    ]
    return Chart([[panel] for panel in panels], size, heights, first=["median"])


def _in_rows(estimates: Estimates, level: float) -> Panel:
    low, first, median, third, high = estimates.quantiles
    rows = np.arange(len(median))
    # Zero is shown where it is near enough to leave the intervals legible.
    is_near = max(low.min(), -high.max()) < 12 * (high.max() - low.min())
    names = named(estimates.labels or [estimates.name])
    return Panel(
        [
            across(rows, first, third, width=5, label="50% interval"),
            across(rows, low, high, label=f"{100 * level:g}% interval"),
            Dots(median, rows, label="median"),
        ],
        Axis(rule=0 if is_near else None),
        Axis(limits=(len(rows) - 0.4, -0.6), ticks=names, line=False),
        label(estimates.name) if estimates.labels else "",
    )


def _in_columns(estimates: Estimates, level: float) -> Panel:
    names, count = estimates.labels, len(estimates.labels)
    order = np.arange(count) if estimates.ordered else np.argsort(estimates.quantiles[2])
    places = evenly(count)
    low, first, median, third, high = estimates.quantiles[:, order[places]]
    width = min(300 / len(places), 3)
    panel = Panel(
        title=label(estimates.name), y=Axis(rule=0 if low.min() < 0 < high.max() else None)
    )
    panel.marks += [
        upright(places, first, third, width=width),
        upright(places, low, high, width=width, opacity=0.35),
        Dots(places, median, width=max(width, 1)),
    ]
    if estimates.ordered:
        ticks = np.linspace(0, count - 1, 6).round().astype(int)
        panel.x = Axis(margin=0.01, ticks=[(k, label(names[k])) for k in ticks], room=80)
        return panel
    drawn = f"{len(places):,} of {count:,}" if count > len(places) else f"All {count:,}"
    text = f"{drawn}, from lowest to highest, with 50% and {100 * level:g}% intervals"
    panel.x = Axis(text, margin=0.01, ticks=())
    highest, lowest = (
        ", ".join(label(names[k]) for k in ranked[:_NAMED_AT_AN_END])
        for ranked in (order[::-1], order)
    )
    panel.notes = (f"Highest: {highest}", f"Lowest: {lowest}")
    room = _ROOM_FOR_NOTES * (high.max() - low.min())
    panel.y.limits = (low.min() - room, high.max() + room)
    return panel


def curve(name: str, x: Any, quantiles: np.ndarray, level: float, unnamed: str = "x") -> Chart:
    """The median and its bands against x, or against the row. `unnamed` labels a plain array."""
    axis = Axis("row" if x is None else label(getattr(x, "name", None) or unnamed))
    x = np.arange(quantiles.shape[1]) if x is None else np.asarray(x)
    if x.dtype.kind == "O" and all(hasattr(value, "year") for value in x):
        local = [when.replace(tzinfo=None) if isinstance(when, datetime) else when for when in x]
        x = np.array(local, "datetime64[us]")
    order = np.argsort(x, kind="stable")
    x, axis.dates = x[order], x.dtype.kind == "M"
    if x.dtype.kind in "OU" and isinstance(x[0], str):
        words, x = np.unique(x, return_inverse=True)
        axis.ticks = named(list(words))[:: len(words) // MOST_NAMED + 1]
    x, (low, first, median, third, high) = days(x).astype(float), quantiles[:, order]
    marks: list[Mark] = [Areas(x, low, high), Areas(x, first, third), Lines(x, median)]
    panel = Panel(marks, axis, Axis(label(name)), f"Median, 50% and {100 * level:g}% intervals")
    return Chart([[panel]], (6.0, 4.0))
