"""Reliability diagrams, PIT histograms and coverage curves."""

from typing import TYPE_CHECKING

import numpy as np

from posteriori.plots import palette
from posteriori.plots.canvas import literal, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def reliability_diagram(
    confidence: np.ndarray,
    frequency: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    count: np.ndarray,
    title: str = "",
    note: str = "",
) -> "Figure":
    """Observed frequency and its band against stated probability, above the bins' sizes."""
    figure, axes = new_figure(2, 1, (5.0, 6.0), sharex=True, height_ratios=(4, 1))
    curve, sizes = axes.flat
    _against_the_diagonal(curve, confidence, frequency, low, high)
    curve.set_ylabel("Share that came true")
    curve.set_title(literal(note), loc="left", fontsize="medium")
    sizes.vlines(confidence, 0, count, color=palette.GUIDE, linewidth=4)
    sizes.set(xlabel="Stated probability", ylabel="Rows", ylim=(0, None))
    figure.suptitle(literal(title))
    return figure


def pit_and_coverage(
    pit: np.ndarray,
    levels: np.ndarray,
    observed: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    title: str = "",
) -> "Figure":
    """A PIT histogram with the range that chance allows, beside interval coverage."""
    from scipy.special import bdtr

    figure, axes = new_figure(1, 2, (9.0, 4.2))
    histogram, curve = axes.flat
    bins = int(np.clip(len(pit) // 25, 4, 20))
    counts, edges = np.histogram(pit, bins, (0, 1))
    fewest, most = bdtr(np.arange(len(pit) + 1), len(pit), 1 / bins).searchsorted([0.025, 0.975])
    histogram.stairs(counts, edges, fill=True, color=palette.POSTERIOR, alpha=0.7)
    histogram.axhspan(
        fewest, most, color=palette.GUIDE, alpha=0.35, linewidth=0, label="95% range if calibrated"
    )
    histogram.set(
        xlabel="PIT: predicted probability of a lower outcome",
        ylabel="Rows",
        xlim=(0, 1),
        ylim=(0, 1.15 * max(counts.max(), most)),
    )
    histogram.legend(frameon=False, loc="upper center")
    order = np.argsort(levels)
    _against_the_diagonal(curve, levels[order], observed[order], low[order], high[order])
    curve.set(xlabel="Stated level of the central interval", ylabel="Share of outcomes inside")
    figure.suptitle(literal(title))
    return figure


def _against_the_diagonal(
    panel: "Axes", stated: np.ndarray, observed: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    colour, opacity = palette.POSTERIOR, palette.BAND_OPACITY
    panel.plot([0, 1], [0, 1], "--", color=palette.GUIDE, linewidth=1, label="calibrated")
    panel.plot(stated, observed, "o-", color=colour, markersize=4, label="observed")
    panel.fill_between(stated, low, high, color=colour, alpha=opacity, lw=0, label="95% interval")
    panel.vlines(stated, low, high, color=colour, alpha=2 * opacity, linewidth=1)
    panel.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    panel.legend(frameon=False, loc="best")
