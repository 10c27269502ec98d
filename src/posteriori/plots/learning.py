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
    for parameter in parameters:
        top = parameter.posterior.max()
        likelihood = parameter.likelihood * top / (np.nan_to_num(parameter.likelihood).max() or 1)
        panel = (_bars if parameter.discrete else _lines)(parameter._replace(likelihood=likelihood))
        # A prior may have a pole, which must not flatten the rest.
        panel.y.limits = (0, 1.08 * np.clip(np.nan_to_num(parameter.prior).max(), top, 2 * top))
        panel.title = label(parameter.name, 28 if len(parameters) > 2 else 40)
        panels.append(panel)
    return grid(panels, 3, 2.0, "prior", "likelihood")


def _lines(curves: Curves) -> Panel:
    x = curves.x
    lines = [
        Lines(x, curves.posterior, width=2, label="posterior"),
        Lines(x, curves.likelihood, palette.LIKELIHOOD, dashes=DASHED, label="likelihood"),
        Lines(x, curves.prior, palette.PRIOR, label="prior"),
    ]
    known = (line for line in lines if np.isfinite(line.y).any())
    return Panel([Areas(x, 0, curves.posterior), *known], Axis(margin=0), bare())


def _bars(curves: Curves) -> Panel:
    x, panel = curves.x, Panel()
    colours = {"prior": palette.PRIOR, "likelihood": palette.LIKELIHOOD}
    colours["posterior"] = palette.POSTERIOR
    known = [name for name in colours if np.isfinite(getattr(curves, name)).any()]
    width = 0.8 / max(len(known), 1) * (np.diff(x).min() if len(x) > 1 else 1)
    for place, name in enumerate(known):
        heights = np.nan_to_num(getattr(curves, name), posinf=0)
        middles = x + (place - (len(known) - 1) / 2) * width
        panel.marks.append(bars(middles, width, 0, heights, colours[name], 1.0, name))
    if len(x) <= 8:
        panel.x.ticks = [(at, f"{at:.10g}") for at in x]
    return panel
