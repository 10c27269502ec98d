"""Survival curves and Kaplan-Meier's steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.plots import palette
from posteriori.plots.chart import Areas, Axis, Chart, Dots, Lines, Mark, Panel, label

# Censored rows that are marked on one curve; more would only thicken it
_MOST_MARKS = 150
# Steps that are drawn of one curve; a finer one looks the same
_MOST_STEPS = 400


class Observed(NamedTuple):
    """An `estimator`'s `shares` from each of the `times` on, and the times of censored rows."""

    times: FloatArray
    shares: FloatArray
    censored: FloatArray
    estimator: str = "Kaplan-Meier"


class Survival(NamedTuple):
    """A model's curve at some `times`, shaped (draw, time), and any data beside it."""

    series: str
    times: FloatArray
    expected: FloatArray
    observed: Observed | None


def survival_curves(outcome: str, curves: Sequence[Survival], title: str = "") -> Chart:
    """Each curve with its 95% band, over Kaplan-Meier's steps in the same colour."""
    marks: list[Mark] = []
    for place, curve in enumerate(curves):
        colour = palette.series(place, len(curves))
        low, high = np.quantile(curve.expected, [0.025, 0.975], axis=0)
        marks.append(Areas(curve.times, low, high, colour, label="95% interval"))
        if curve.observed is not None:
            ink = colour if len(curves) > 1 else palette.LIKELIHOOD
            marks += _steps(curve.observed, curve.times[0], ink)
        name = label(curve.series) or "expected"
        marks.append(Lines(curve.times, curve.expected.mean(0), colour, 2.2, label=name))
    panel = Panel(
        marks, Axis(label(outcome), margin=0.01), Axis("Survival probability", (-0.02, 1.02))
    )
    names = [label(curve.series) or "expected" for curve in curves]
    return Chart([[panel]], (6.75, 4.4), title=title, first=names)


def _steps(observed: Observed, start: float, colour: str) -> list[Mark]:
    end = max(observed.times.max(initial=start), observed.censored.max(initial=start))
    kept = _evenly(len(observed.times), _MOST_STEPS)
    x = np.hstack([start, observed.times[kept].repeat(2), end])
    y = np.append(1.0, observed.shares[kept]).repeat(2)
    marks: list[Mark] = [Lines(x, y, colour, 1.0, label=observed.estimator)]
    if observed.censored.size:
        censored = np.unique(observed.censored)
        censored = censored[_evenly(len(censored), _MOST_MARKS)]
        heights = np.append(1.0, observed.shares)[observed.times.searchsorted(censored, "right")]
        marks.append(Dots(censored, heights, colour, 5, shape="tick", label="censored"))
    return marks


def _evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
