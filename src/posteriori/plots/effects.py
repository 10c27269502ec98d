"""Uncertain quantities side by side, or along an axis.

`ends` has five rows: the interval's lower end, the three quartiles and the upper end.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.plots import palette
from posteriori.plots.canvas import literal, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_NAMED = 40


def intervals(title: str, names: Sequence[str], ends: np.ndarray, level: float) -> "Figure":
    """A row per name. Too many to name are sorted by their medians."""
    figure, panel, rows = labelled_rows(names, ends[2])
    panel.hlines(rows, ends[0], ends[4], color=palette.POSTERIOR, linewidth=1.2)
    if len(names) <= MOST_NAMED:
        panel.hlines(rows, ends[1], ends[3], color=palette.POSTERIOR, linewidth=4)
    panel.plot(ends[2], rows, "o", color=palette.INK, markersize=4 if len(names) < 200 else 1)
    low, high = ends[0].min(), ends[4].max()
    if 2 * low - high < 0 < 2 * high - low:
        panel.axvline(0, color=palette.GUIDE, linewidth=1, zorder=0)
    panel.set_xlabel(f"{literal(title)}\nmedian, 50% and {100 * level:g}% intervals")
    return figure


def labelled_rows(names: Sequence[Any], values: np.ndarray) -> "tuple[Figure, Any, np.ndarray]":
    """A figure, its panel, and the height of each name: in order, or ranked if there are many."""
    count = len(names)
    figure, axes = new_figure(size=(6.5, 1.6 + 0.24 * min(count, MOST_NAMED)))
    panel, rows = axes[0, 0], np.arange(count)
    if count <= MOST_NAMED:
        panel.set_yticks(rows, map(literal, names))
    else:
        rows = np.argsort(np.argsort(values))
        panel.set_ylabel("rank")
    panel.set_ylim(count - 0.4, -0.6)
    return figure, panel, rows


def curve(title: str, x: Any, ends: np.ndarray, level: float) -> "Figure":
    """The median and its bands against x, or against the row."""
    figure, axes = new_figure()
    panel = axes[0, 0]
    panel.set_xlabel("row" if x is None else literal(getattr(x, "name", None) or ""))
    x = np.arange(ends.shape[1]) if x is None else np.asarray(x)
    order = np.argsort(x, kind="stable")
    x, ends = x[order], ends[:, order]
    style = {"color": palette.POSTERIOR, "linewidth": 0, "alpha": palette.BAND_OPACITY}
    panel.fill_between(x, ends[0], ends[4], **style)
    panel.fill_between(x, ends[1], ends[3], **style)
    panel.plot(x, ends[2], color=palette.POSTERIOR)
    panel.set_ylabel(literal(title))
    panel.set_title(f"Median, 50% and {100 * level:g}% intervals", fontsize="medium")
    return figure
