"""The prior, the likelihood and the posterior of each parameter, together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.plots import palette
from posteriori.plots.chart import DASHED, Areas, Axis, Chart, Lines, Panel, bare, bars, grid, label


class Curves(NamedTuple):
    """Densities at `x`, or if `discrete` probabilities. What is not known is NaN.

    The likelihood may have any scale.
    """

    name: str
    x: np.ndarray
    prior: np.ndarray
    likelihood: np.ndarray
    posterior: np.ndarray
    discrete: bool = False


def prior_and_posterior(parameters: Sequence[Curves]) -> Chart:
    """A panel per parameter. The likelihood is drawn as high as the posterior."""
    panels = []
    for each in parameters:
        top = each.posterior.max()
        likelihood = each.likelihood * top / (np.nan_to_num(each.likelihood).max() or 1)
        panel = (_bars if each.discrete else _lines)(each._replace(likelihood=likelihood))
        # A prior may have a pole, which must not flatten the rest.
        panel.y.limits = (0, 1.08 * np.clip(np.nan_to_num(each.prior).max(), top, 2 * top))
        panel.title = label(each.name)
        panels.append(panel)
    return grid(panels, 3, 2.0)


def _lines(curves: Curves) -> Panel:
    x = curves.x
    lines = [
        Lines(x, curves.posterior, width=2, label="posterior"),
        Lines(x, curves.likelihood, palette.LIKELIHOOD, dashes=DASHED, label="likelihood"),
        Lines(x, curves.prior, palette.PRIOR, label="prior"),
    ]
    known = (each for each in lines if np.isfinite(each.y).any())
    return Panel([Areas(x, 0, curves.posterior), *known], Axis(margin=0), bare())


def _bars(curves: Curves) -> Panel:
    x, panel = curves.x, Panel()
    width = 0.27 * (np.diff(x).min() if len(x) > 1 else 1)
    colours = {"prior": palette.PRIOR, "likelihood": palette.LIKELIHOOD}
    for place, (name, colour) in enumerate((colours | {"posterior": palette.POSTERIOR}).items()):
        if np.isfinite(heights := getattr(curves, name)).any():
            heights = np.where(np.isfinite(heights), heights, 0)
            panel.marks.append(bars(x + (place - 1) * width, width, 0, heights, colour, 1.0, name))
    if len(x) <= 8:
        panel.x.ticks = [(each, f"{each:.10g}") for each in x]
    return panel
