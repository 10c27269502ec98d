"""The outcome's distribution beside those of data that the model simulates."""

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
    bare,
    bars,
    grid,
    label,
    named,
    upright,
)
from posteriori.plots.smoothing import bandwidth, centres, density, histograms, quantiles

CURVES = 60  # of simulated densities
_MOST_BARS = 40  # beyond this, neighbouring counts share a bar
_FEW = 10  # fewer observations are shown one by one, as they have no density to speak of
_JUDGED_VALUES = 50_000  # simulated ones, which settle the range that is shown
_SIMULATED = "data sets simulated by the model"
_TAILS = (0.025, 0.975)


class Replicas(NamedTuple):
    """An outcome, and simulated copies of it along the first axis of `simulated`.

    With `classes`, the values are positions among them.
    """

    name: str
    observed: np.ndarray
    simulated: np.ndarray
    classes: Sequence[object] = ()


class CensoredReplicas(NamedTuple):
    """Kaplan-Meier's shares at some `values`: of the data, and of each simulated copy.

    They are the shares on one `side` of each value, "above" or "below".
    """

    name: str
    values: np.ndarray
    observed: np.ndarray
    simulated: np.ndarray
    side: str


def predictive_check(outcomes: Sequence[Replicas | CensoredReplicas]) -> Chart:
    """A panel for each outcome."""
    panels = [
        _as_shares(outcome) if isinstance(outcome, CensoredReplicas) else _as_distribution(outcome)
        for outcome in outcomes
    ]
    return grid(panels, 2, 3.1, "data")


def _as_shares(replicas: CensoredReplicas) -> Panel:
    x = replicas.values
    return Panel(
        [
            Lines(x, replicas.simulated, width=0.7, opacity=0.3, label=_SIMULATED),
            Lines(x, replicas.observed, palette.LIKELIHOOD, 2.5, label="data"),
        ],
        Axis(label(replicas.name), margin=0),
        Axis(f"Share {replicas.side} this, by Kaplan-Meier", (0, 1.02)),
    )


def _as_distribution(outcome: Replicas) -> Panel:
    some = outcome.simulated[:: max(outcome.simulated.size // _JUDGED_VALUES, 1)]
    tails = quantiles(outcome.observed, [0.002, 0.998]), quantiles(some, [0.01, 0.99])
    low, high = np.min(tails), np.max(tails)
    are_whole = all((np.floor(values) == values).all() for values in (outcome.observed, some))
    if outcome.classes:
        panel = _as_counts(outcome, np.arange(len(outcome.classes) + 1) - 0.5)
        panel.x.ticks = named(outcome.classes)
    elif are_whole:
        step = (high - low) // _MOST_BARS + 1
        panel = _as_counts(outcome, np.arange(np.floor(low), np.ceil(high) + step + 1, step) - 0.5)
    else:
        margin = 0.15 * (high - low) or 1.0
        low = max(low - margin, min(outcome.observed.min(), outcome.simulated.min()))
        high = min(high + margin, max(outcome.observed.max(), outcome.simulated.max()))
        panel = _as_densities(outcome, np.linspace(low, high, 161))
    panel.x.label, panel.y.limits = label(outcome.name), (0, panel.limits("y")[1])
    return panel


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
            Dots(x, median, palette.POSTERIOR, label="simulated: median and 95% range"),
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
        Lines(x, copies, width=0.7, opacity=0.3, label=_SIMULATED),
        Lines(x, density(replicas.observed, edges, width), palette.LIKELIHOOD, 2.5, label="data"),
    ]
    return panel
