"""Each group's estimate between what its own rows say and what all groups say."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.plots import palette
from posteriori.plots.canvas import literal
from posteriori.plots.effects import MOST_NAMED, labelled_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def shrinkage(title: str, names: Sequence[Any], columns: Mapping[str, np.ndarray]) -> "Figure":
    """A row per group, with a line from its unpooled estimate to its pooled one."""
    estimate, alone = columns["estimate"], columns["no_pooling"]
    figure, panel, rows = labelled_rows(names, estimate)
    size, order = 5 if len(names) <= MOST_NAMED else 2, np.argsort(rows)
    band = {"color": palette.POSTERIOR, "alpha": palette.BAND_OPACITY, "linewidth": size}
    panel.hlines(rows, columns["lower"], columns["upper"], **band)
    panel.hlines(rows, alone, estimate, color=palette.GUIDE, linewidth=0.8)
    panel.plot(alone, rows, "o", color=palette.LIKELIHOOD, mfc="none", ms=size, label="no pooling")
    panel.plot(estimate, rows, "o", color=palette.POSTERIOR, ms=size, label="partial pooling")
    pooled = columns["complete_pooling"][order]
    panel.plot(pooled, rows[order], "--", color=palette.PRIOR, label="complete pooling")
    if len(names) <= MOST_NAMED:
        weights = panel.secondary_yaxis("right")
        weights.set_ticks(rows, [f"{each:.2f}" for each in columns["weight"]])
        weights.set_ylabel("weight of the group's own rows")
    panel.set_xlabel(literal(title))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
