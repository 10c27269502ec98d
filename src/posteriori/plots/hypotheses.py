"""Bayes' rule as three bar charts."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from posteriori.plots import palette
from posteriori.plots.canvas import literal, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LABELS = 8


def bayes_rule(
    names: Sequence[object], prior: np.ndarray, posterior: np.ndarray, log_evidence: float
) -> "Figure":
    """The prior, prior times likelihood, and the posterior of each hypothesis, side by side."""
    figure, axes = new_figure(1, 3, (10.0, 3.6))
    # An evidence that would underflow is shown as a factor in the title.
    exponent = math.floor(log_evidence / math.log(10))
    exponent = exponent if abs(exponent) > 4 else 0
    evidence = math.exp(log_evidence - exponent * math.log(10))
    unit = f" × 1e{exponent}" if exponent else ""
    panels = [
        ("Prior", prior, palette.PRIOR),
        (f"Prior × likelihood\nsum {evidence:.4g}{unit}", posterior * evidence, palette.LIKELIHOOD),
        ("Posterior", posterior, palette.POSTERIOR),
    ]
    ticks = range(0, len(names), math.ceil(len(names) / _MOST_LABELS))
    labels = [literal(f"{names[i]:.4g}" if type(names[i]) is float else names[i]) for i in ticks]
    slanted = sum(map(len, labels)) > 28
    for panel, (title, heights, colour) in zip(axes.flat, panels, strict=True):
        bars = panel.bar(range(len(names)), heights, color=colour)
        if len(names) <= _MOST_LABELS:
            panel.bar_label(bars, fmt="%.3g", color=palette.INK, fontsize="small")
        panel.set_xticks(ticks, labels, rotation=35 * slanted, ha="right" if slanted else "center")
        panel.set_title(title)
        panel.set_ylim(0, 1.12 * heights.max())
    for panel in axes[0, ::2]:
        panel.set_ylim(0, 1.12 * max(prior.max(), posterior.max()))
    axes[0, 0].set_ylabel("Probability")
    axes[0, 1].set_ylabel(unit.strip())
    return figure
