"""Each group's estimate between what its own rows say and what all groups say."""

from collections.abc import Mapping, Sequence

import numpy as np

from posteriori.plots import palette
from posteriori.plots.chart import DASHED, Axis, Chart, Dots, Lines, Panel, across, label, named
from posteriori.plots.intervals import MOST_NAMED, evenly

_ESTIMATE = "partial pooling, in its interval"


def shrinkage(title: str, names: Sequence[object], columns: Mapping[str, np.ndarray]) -> Chart:
    """A row per group, with a line from its unpooled estimate to its pooled one.

    Groups that are too many to name are ranked.
    """
    count, rows = len(names), evenly(len(names))
    size: float
    panel = Panel(x=Axis(label(title)), y=Axis("rank", (count - 0.4, -0.6)))
    if count <= MOST_NAMED:
        size, panel.y.label, panel.y.ticks = 5, "", named(names)
        weights = named([f"{weight:.2f}" for weight in columns["weight"]])
        panel.right = Axis("weight of the group's own rows", ticks=weights)
    else:
        size, order = min(300 / len(rows), 3), np.argsort(columns["estimate"])[rows]
        panel.y.limits = (1.01 * count, -0.01 * count - 0.6)
        columns = {key: values[order] for key, values in columns.items()}
    estimate, alone = columns["estimate"], columns["no_pooling"]
    panel.marks += [
        across(rows, columns["lower"], columns["upper"], width=size, opacity=palette.BAND_OPACITY),
        across(rows, alone, estimate, palette.GUIDE, min(size / 2, 0.8)),
        Dots(alone, rows, palette.LIKELIHOOD, max(size, 2), shape="ring", label="no pooling"),
        Dots(estimate, rows, palette.POSTERIOR, max(size, 2), label=_ESTIMATE),
        Lines(
            columns["complete_pooling"],
            rows,
            palette.PRIOR,
            dashes=DASHED,
            label="complete pooling",
        ),
    ]
    return Chart([[panel]], (7.5, 1.6 + 0.24 * count if count <= MOST_NAMED else 5.5))
