"""The prior, the likelihood and the posterior of each parameter, together."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from posteriori.plots import palette
from posteriori.plots.panels import no_height_axis, panel_grid, shared_legend, title

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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


def prior_and_posterior(parameters: Sequence[Curves]) -> "Figure":
    """A panel per parameter. The likelihood is drawn as high as the posterior."""
    figure, panels = panel_grid(len(parameters), 3, 2.0)
    for panel, each in zip(panels, parameters, strict=True):
        top = each.posterior.max()
        likelihood = each.likelihood * top / (np.nan_to_num(each.likelihood).max() or 1)
        (_bars if each.discrete else _lines)(panel, each._replace(likelihood=likelihood))
        # A prior may have a pole, which must not flatten the rest.
        panel.set_ylim(0, 1.08 * np.clip(np.nan_to_num(each.prior).max(), top, 2 * top))
        title(panel, each.name)
    shared_legend(figure)
    return figure


def _lines(panel: "Axes", curves: Curves) -> None:
    x, colour = curves.x, palette.POSTERIOR
    if np.isfinite(curves.prior).any():
        panel.plot(x, curves.prior, color=palette.PRIOR, zorder=4, label="prior")
    if np.isfinite(curves.likelihood).any():
        panel.plot(
            x, curves.likelihood, "--", color=palette.LIKELIHOOD, zorder=3, label="likelihood"
        )
    panel.plot(x, curves.posterior, color=colour, linewidth=2, label="posterior")
    panel.fill_between(x, curves.posterior, color=colour, alpha=palette.BAND_OPACITY, linewidth=0)
    panel.margins(x=0)
    no_height_axis(panel)


def _bars(panel: "Axes", curves: Curves) -> None:
    width = 0.27 * (np.diff(curves.x).min() if len(curves.x) > 1 else 1)
    colours = {"prior": palette.PRIOR, "likelihood": palette.LIKELIHOOD}
    for place, (name, colour) in enumerate((colours | {"posterior": palette.POSTERIOR}).items()):
        if np.isfinite(heights := getattr(curves, name)).any():
            panel.bar(curves.x + (place - 1) * width, heights, width, color=colour, label=name)
    if len(curves.x) <= 8:
        panel.set_xticks(curves.x)
