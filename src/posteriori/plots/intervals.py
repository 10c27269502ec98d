"""Medians with their 50% and 95% intervals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from posteriori.plots import palette
from posteriori.plots.canvas import new_figure
from posteriori.plots.panels import WIDTH, label, shared_legend, tidy, title

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)
_MOST_LABELLED, _MOST_DRAWN, _NAMED_AT_AN_END = 30, 1000, 3


class Estimates(NamedTuple):
    """The `quantiles` of a quantity at `LEVELS`, shaped (5, element).

    A single number has no `labels`. Elements that are `ordered` keep their order.
    """

    name: str
    labels: Sequence[str]
    quantiles: np.ndarray
    ordered: bool = False


def intervals(quantities: Sequence[Estimates]) -> "Figure":
    """A panel for each quantity, since their units differ."""
    heights = [_height(len(each.labels)) for each in quantities]
    size = (WIDTH, sum(heights) + sum(0.6 if each.labels else 0.35 for each in quantities) + 0.4)
    figure, axes = new_figure(len(quantities), 1, size, height_ratios=heights)
    figure.set_layout_engine("constrained", h_pad=0.07)
    for panel, each in zip(axes.flat, quantities, strict=True):
        tidy(panel)
        (_in_rows if len(each.labels) <= _MOST_LABELLED else _in_columns)(panel, each)
        if each.labels:
            title(panel, each.name)
    shared_legend(figure)
    return figure


def _height(count: int) -> float:
    return 0.2 * max(count, 1) + 0.05 if count <= _MOST_LABELLED else 2.6


def _in_rows(panel: "Axes", estimates: Estimates) -> None:
    low, first, median, third, high = estimates.quantiles
    rows, colour = np.arange(len(median)), palette.POSTERIOR
    panel.plot(median, rows, "o", color=palette.INK, markersize=4, zorder=3, label="median")
    panel.hlines(rows, first, third, colour, linewidth=5, label="50% interval")
    panel.hlines(rows, low, high, colour, linewidth=1.5, label="95% interval")
    # Zero is shown where it is near enough to leave the intervals legible.
    if max(low.min(), -high.max()) < 12 * (high.max() - low.min()):
        panel.axvline(0, color=palette.GUIDE, linewidth=1, linestyle=":", zorder=0)
        panel.update_datalim([(0, 0)])
    names = [label(each) for each in estimates.labels or [estimates.name]]
    panel.set_yticks(rows, names, fontsize="small" if estimates.labels else "medium")
    panel.set_ylim(len(rows) - 0.4, -0.6)
    panel.tick_params(axis="y", length=0)
    panel.spines["left"].set_visible(False)


def _in_columns(panel: "Axes", estimates: Estimates) -> None:
    count, colour = len(estimates.labels), palette.POSTERIOR
    order = np.arange(count) if estimates.ordered else np.argsort(estimates.quantiles[2])
    places = np.linspace(0, count - 1, min(count, _MOST_DRAWN)).round().astype(int)
    low, first, median, third, high = estimates.quantiles[:, order[places]]
    width = min(300 / len(places), 3)
    panel.vlines(places, low, high, colour, linewidth=width, alpha=0.35)
    panel.vlines(places, first, third, colour, linewidth=width)
    panel.plot(places, median, "o", color=palette.INK, markersize=max(width, 1), mew=0)
    if low.min() < 0 < high.max():
        panel.axhline(0, color=palette.GUIDE, linewidth=1, linestyle=":", zorder=0)
    panel.margins(x=0.01)
    if estimates.ordered:
        ticks = np.linspace(0, count - 1, 6).round().astype(int)
        panel.set_xticks(ticks, [label(estimates.labels[k]) for k in ticks])
        return
    panel.set_xticks([])
    drawn = f"{len(places):,} of {count:,}" if count > len(places) else f"All {count:,}"
    panel.set_xlabel(f"{drawn}, from lowest to highest", fontsize="small")
    ends = [("Highest", order[::-1], 0.01, 1.0, "left", "top")]
    ends += [("Lowest", order, 0.99, 0.02, "right", "bottom")]
    for word, ranked, x, y, across, up in ends:
        names = ", ".join(label(estimates.labels[k]) for k in ranked[:_NAMED_AT_AN_END])
        place: dict[str, Any] = {"ha": across, "va": up, "transform": panel.transAxes}
        panel.text(
            x, y, f"{word}: {names}", fontsize="small", color=palette.INK, in_layout=False, **place
        )
