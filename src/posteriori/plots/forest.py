"""Estimates on one axis, with their figures beside them."""

import math
from collections.abc import Sequence

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.plots.chart import Axis, Chart, Dots, Panel, across, label, named, wrapped

# Ticks that fit along the axis, also on a phone
_MOST_TICKS = 6
# Round numbers in each power of ten, from many to few
_ROUND_RATIOS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))
# Ratios that span less than this factor are marked off as plain numbers would be.
_NARROW_SPAN = 3


def forest(
    names: Sequence[str], quantiles: FloatArray, figures: Sequence[str], scale: str, of_ratios: bool
) -> Chart:
    """A row per name. `quantiles` are at 2.5, 25, 50, 75 and 97.5%, shaped (5, name)."""
    low, first, median, third, high = quantiles
    rows = np.arange(len(names))
    panel = Panel(
        [
            across(rows, first, third, width=5, label="50% interval"),
            across(rows, low, high, label="95% interval"),
            Dots(median, rows, label="median"),
        ],
        Axis(wrapped(label(scale, 100), 55), rule=1 if of_ratios else 0, logarithmic=of_ratios),
        Axis(limits=(len(rows) - 0.4, -0.6), ticks=named(names), line=False),
        right=Axis(ticks=list(enumerate(figures)), line=False),
    )
    if of_ratios:
        panel.x.ticks = [(ratio, f"{ratio:g}") for ratio in _round_ratios(*panel.limits("x"))]
    return Chart([[panel]], (8.0, 1.2 + min(0.3, 9 / len(rows)) * len(rows)), first=["median"])


def _round_ratios(low: float, high: float) -> list[float]:
    """Ticks for a logarithmic axis, 1 among them."""
    if high / low < _NARROW_SPAN:
        least = (high - low) / (_MOST_TICKS - 1)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
        return [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in _ROUND_RATIOS:
        ratios = [digit * 10.0**power for power in powers for digit in digits]
        if len(ratios := [x for x in ratios if low <= x <= high]) <= _MOST_TICKS:
            return ratios
    stride = math.ceil(len(ratios) / (_MOST_TICKS - 1))
    return [ratio for ratio in ratios if round(math.log10(ratio)) % stride == 0]
