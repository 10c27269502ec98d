"""The outcome beside what the model expects of it: regression bands and predictive checks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from posteriori.plots import palette
from posteriori.plots.panels import label, no_height_axis, panel_grid, shared_legend
from posteriori.plots.smoothing import bandwidth, centres, density

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LINES, _MOST_POINTS, _MOST_BARS, _FEW = 30, 1000, 40, 10
_TAILS = (0.025, 0.975)


class Band(NamedTuple):
    """The `expected` outcome along a `grid` of one predictor, shaped (draw, grid), and the data.

    `spread` has the ends of a 95% predictive interval. A factor's grid counts its `levels`.
    """

    predictor: str
    grid: np.ndarray
    expected: np.ndarray
    spread: np.ndarray | None
    x: np.ndarray
    y: np.ndarray
    levels: Sequence[object] = ()


class Replicas(NamedTuple):
    """An outcome, and simulated copies of it along the first axis of `simulated`.

    With `classes`, the values are positions among them.
    """

    name: str
    observed: np.ndarray
    simulated: np.ndarray
    classes: Sequence[object] = ()


def regression_bands(outcome: str, bands: Sequence[Band]) -> "Figure":
    """A panel per predictor: the data, the expected outcome, and lines drawn from the posterior."""
    figure, panels = panel_grid(len(bands), 2, 3.1)
    for panel, band in zip(panels, bands, strict=True):
        rng = np.random.default_rng(0)
        some = rng.permutation(len(band.x))[:_MOST_POINTS]
        x = band.x[some] + rng.uniform(-0.2, 0.2, len(some)) if band.levels else band.x[some]
        opacity = float(np.clip(8 / max(len(some), 1) ** 0.5, 0.2, 1))
        dots: dict[str, Any] = {
            "ms": 3.5 if len(some) > 50 else 6,
            "mew": 0,
            "alpha": opacity,
            "rasterized": len(some) > 500,
        }
        panel.plot(
            x, band.y[some], "o", color=palette.LIKELIHOOD, label="data" * bool(len(x)), **dots
        )
        (_by_level if band.levels else _along_a_line)(panel, band)
        panel.set(xlabel=label(band.predictor), ylabel=label(outcome))
        if band.grid.dtype.kind == "M":
            from matplotlib.dates import ConciseDateFormatter

            panel.xaxis.set_major_formatter(ConciseDateFormatter(panel.xaxis.get_major_locator()))
    shared_legend(figure)
    return figure


def _along_a_line(panel: "Axes", band: Band) -> None:
    grid, colour = band.grid, palette.POSTERIOR
    panel.plot(grid, band.expected.mean(0), color=palette.INK, zorder=4, label="expected")
    low, high = np.quantile(band.expected, _TAILS, axis=0)
    panel.fill_between(grid, low, high, color=colour, alpha=0.35, lw=0, label="its 95% interval")
    lines = band.expected[:: max(len(band.expected) // _LINES, 1)].T
    panel.plot(grid, lines, color=colour, lw=0.6, alpha=0.4, zorder=3)[0].set_label("sampled lines")
    if band.spread is not None:
        low, high = band.spread
        panel.fill_between(grid, low, high, color=colour, alpha=0.1, lw=0, label="95% of outcomes")


def _by_level(panel: "Axes", band: Band) -> None:
    low, high = np.quantile(band.expected, _TAILS, axis=0)
    middle = band.expected.mean(0)
    panel.plot(
        band.grid, middle, "_", color=palette.INK, ms=22, mew=1.5, zorder=4, label="expected"
    )
    style: dict[str, Any] = {"width": 0.55, "color": palette.POSTERIOR}
    panel.bar(band.grid, high - low, bottom=low, alpha=0.35, label="its 95% interval", **style)
    if band.spread is not None:
        low, high = band.spread
        panel.bar(band.grid, high - low, bottom=low, alpha=0.1, label="95% of outcomes", **style)
    panel.use_sticky_edges = False
    _name_ticks(panel, band.levels)


def _name_ticks(panel: "Axes", levels: Sequence[object]) -> None:
    names = [label(each) for each in levels]
    slanted = sum(map(len, names)) > 40
    panel.set_xticks(range(len(names)), names, rotation=35 * slanted)
    for text in panel.get_xticklabels():
        text.set_horizontalalignment("right" if slanted else "center")


def predictive_check(outcomes: Sequence[Replicas]) -> "Figure":
    """For each outcome, its distribution in the data and in data that the model simulates."""
    figure, panels = panel_grid(len(outcomes), 2, 3.1)
    for panel, each in zip(panels, outcomes, strict=True):
        tails = (
            np.quantile(each.observed, [0.002, 0.998]),
            np.quantile(each.simulated, [0.01, 0.99]),
        )
        low, high = np.min(tails), np.max(tails)
        whole = not (each.observed % 1).any() and not (each.simulated % 1).any()
        if each.classes:
            _as_counts(panel, each, np.arange(len(each.classes) + 1) - 0.5)
            _name_ticks(panel, each.classes)
        elif whole:
            step = (high - low) // _MOST_BARS + 1
            _as_counts(panel, each, np.arange(np.floor(low), np.ceil(high) + step + 1, step) - 0.5)
        else:
            margin = 0.15 * (high - low) or 1.0
            low = max(low - margin, min(each.observed.min(), each.simulated.min()))
            high = min(high + margin, max(each.observed.max(), each.simulated.max()))
            _as_densities(panel, each, np.linspace(low, high, 161))
        panel.set_xlabel(label(each.name))
    shared_legend(figure)
    return figure


def _as_counts(panel: "Axes", replicas: Replicas, edges: np.ndarray) -> None:
    x, width = centres(edges), 0.8 * (edges[1] - edges[0])
    counts = np.array([np.histogram(each, edges)[0] for each in replicas.simulated])
    panel.locator_params(integer=True, nbins=8)
    if len(replicas.observed) < _FEW:
        panel.bar(x, counts.mean(0), width, color=palette.POSTERIOR, alpha=0.4, label="simulated")
        _mark(panel, replicas.observed, counts.mean(0).max())
        return
    seen = np.histogram(replicas.observed, edges)[0]
    low, median, high = np.quantile(counts, [_TAILS[0], 0.5, _TAILS[1]], axis=0)
    panel.bar(x, seen, width, color=palette.LIKELIHOOD, alpha=0.6, label="data")
    text = "simulated by the model: median and 95% range"
    ends = [median - low, high - median]
    panel.errorbar(x, median, ends, fmt="o", color=palette.POSTERIOR, ms=4, label=text)
    panel.set_ylabel("Rows")


def _mark(panel: "Axes", observed: np.ndarray, height: float) -> None:
    """Values that are too few to have a shape of their own."""
    panel.vlines(observed, 0, height, palette.LIKELIHOOD, linewidth=2.5, label="data")
    no_height_axis(panel)


def _as_densities(panel: "Axes", replicas: Replicas, edges: np.ndarray) -> None:
    x, copies = centres(edges), replicas.simulated[:: max(len(replicas.simulated) // 60, 1)]
    if len(replicas.observed) < _FEW:
        heights = density(replicas.simulated, edges, bandwidth(replicas.simulated))
        panel.fill_between(x, heights, color=palette.POSTERIOR, alpha=0.4, label="simulated")
        _mark(panel, replicas.observed, heights.max())
    else:
        width = 0.8 * bandwidth(replicas.observed)
        seen = density(replicas.observed, edges, width)
        panel.plot(x, seen, color=palette.LIKELIHOOD, linewidth=2.5, zorder=3, label="data")
        heights = np.transpose([density(each, edges, width) for each in copies])
        lines = panel.plot(x, heights, color=palette.POSTERIOR, linewidth=0.7, alpha=0.3)
        lines[0].set_label("data sets simulated by the model")
    panel.set_ylim(0, None)
    panel.margins(x=0)
    no_height_axis(panel)
