"""The outcome beside what the model expects of it: regression bands and predictive checks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.plots import palette
from posteriori.plots.chart import (
    Areas,
    Axis,
    Chart,
    Dots,
    Lines,
    Panel,
    across,
    bare,
    bars,
    days,
    grid,
    label,
    named,
    upright,
)
from posteriori.plots.smoothing import bandwidth, centres, density, histograms, quantiles

CURVES = 60  # of simulated densities
_LINES = 30  # draws of a regression line that are shown
_MOST_POINTS = 1000  # observations shown as dots, chosen at random
_MOST_BARS = 40  # beyond this, neighbouring counts share a bar
_FEW = 10  # fewer observations are shown one by one, as they have no density to speak of
_CROWD = 300  # more dots would hide the bands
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


def regression_bands(outcome: str, bands: Sequence[Band]) -> Chart:
    """A panel per predictor: the data, the expected outcome, and lines drawn from the posterior."""
    panels = []
    for band in bands:
        rng = np.random.default_rng(0)
        some = rng.permutation(len(band.x))[:_MOST_POINTS]
        x = band.x[some] + rng.uniform(-0.2, 0.2, len(some)) if band.levels else days(band.x[some])
        opacity = float(np.clip(8 / max(len(some), 1) ** 0.5, 0.2, 1))
        size, text = 3.5 if len(some) > 50 else 6, "data" * bool(len(x))
        data = Dots(x, band.y[some], palette.LIKELIHOOD, size, opacity, label=text)
        axis = Axis(label(band.predictor), dates=band.grid.dtype.kind == "M")
        axis.ticks = named(band.levels) or None
        *behind, line = (_by_level if band.levels else _along_a_line)(band)
        marks = [data, *behind] if len(some) > _CROWD else [*behind, data]
        panels.append(Panel([*marks, line], axis, Axis(label(outcome))))
    return grid(panels, 2, 3.1, "data", "expected", "its 95% interval", "sampled lines")


def _ranges(band: Band) -> list[tuple[np.ndarray, float, str]]:
    found = [(np.quantile(band.expected, _TAILS, axis=0), 0.35, "its 95% interval")]
    return found if band.spread is None else [*found, (band.spread, 0.1, "95% of outcomes")]


def _along_a_line(band: Band) -> list[Areas | Lines]:
    x, lines = days(band.grid), band.expected[:: max(len(band.expected) // _LINES, 1)]
    return [
        *(Areas(x, low, high, opacity=a, label=text) for (low, high), a, text in _ranges(band)),
        Lines(x, lines, width=0.6, opacity=0.4, label="sampled lines"),
        Lines(x, band.expected.mean(0), palette.INK, label="expected"),
    ]


def _by_level(band: Band) -> list[Areas | Lines]:
    x, ranges = band.grid, _ranges(band)
    return [
        *(bars(x, 0.55, low, high, opacity=a, label=text) for (low, high), a, text in ranges),
        across(band.expected.mean(0), x - 0.275, x + 0.275, palette.INK, label="expected"),
    ]


def predictive_check(outcomes: Sequence[Replicas]) -> Chart:
    """For each outcome, its distribution in the data and in data that the model simulates."""
    panels = []
    for outcome in outcomes:
        some = outcome.simulated[:: max(outcome.simulated.size // 50_000, 1)]
        tails = quantiles(outcome.observed, [0.002, 0.998]), quantiles(some, [0.01, 0.99])
        low, high = np.min(tails), np.max(tails)
        if outcome.classes:
            panel = _as_counts(outcome, np.arange(len(outcome.classes) + 1) - 0.5)
            panel.x.ticks = named(outcome.classes)
        elif all((np.floor(x) == x).all() for x in (outcome.observed, some)):
            step = (high - low) // _MOST_BARS + 1
            panel = _as_counts(
                outcome, np.arange(np.floor(low), np.ceil(high) + step + 1, step) - 0.5
            )
        else:
            margin = 0.15 * (high - low) or 1.0
            low = max(low - margin, min(outcome.observed.min(), outcome.simulated.min()))
            high = min(high + margin, max(outcome.observed.max(), outcome.simulated.max()))
            panel = _as_densities(outcome, np.linspace(low, high, 161))
        panel.x.label, panel.y.limits = label(outcome.name), (0, panel.limits("y")[1])
        panels.append(panel)
    return grid(panels, 2, 3.1, "data")


def _as_counts(replicas: Replicas, edges: np.ndarray) -> Panel:
    x, width = centres(edges), 0.8 * (edges[1] - edges[0])
    counts, axis = histograms(replicas.simulated, edges), Axis(most_ticks=8, whole=True)
    if len(replicas.observed) < _FEW:
        simulated = bars(x, width, 0, counts.mean(0), opacity=0.4, label="simulated")
        return Panel([simulated, _few(replicas.observed, counts.mean(0).max())], axis, bare())
    (seen,) = histograms(replicas.observed[None], edges)
    low, median, high = np.quantile(counts, [_TAILS[0], 0.5, _TAILS[1]], axis=0)
    return Panel(
        [
            bars(x, width, 0, seen, palette.LIKELIHOOD, 0.6, "data"),
            upright(x, low, high),
            Dots(
                x, median, palette.POSTERIOR, label="simulated by the model: median and 95% range"
            ),
        ],
        axis,
        Axis("Rows", whole=True),
    )


def _few(observed: np.ndarray, height: float) -> Lines:
    """Values that are too few to have a shape of their own."""
    return upright(observed, 0, height, palette.LIKELIHOOD, 2.5, label="data")


def _as_densities(replicas: Replicas, edges: np.ndarray) -> Panel:
    x, panel = centres(edges), Panel(x=Axis(margin=0), y=bare())
    if len(replicas.observed) < _FEW:
        heights = density(replicas.simulated.ravel(), edges, bandwidth(replicas.simulated))
        panel.marks.append(Areas(x, 0, heights, opacity=0.4, label="simulated"))
        panel.marks.append(_few(replicas.observed, heights.max()))
        return panel
    width = 0.8 * bandwidth(replicas.observed)
    copies = density(replicas.simulated[:: max(len(replicas.simulated) // CURVES, 1)], edges, width)
    panel.marks += [
        Lines(x, copies, width=0.7, opacity=0.3, label="data sets simulated by the model"),
        Lines(x, density(replicas.observed, edges, width), palette.LIKELIHOOD, 2.5, label="data"),
    ]
    return panel
