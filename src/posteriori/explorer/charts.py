"""The charts that a page can declare, and the outlines of densities to draw in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posteriori.distributions import Distribution
from posteriori.graph import Tensor
from posteriori.plots import palette

COLOURS = {
    "prior": palette.PRIOR,
    "likelihood": palette.LIKELIHOOD,
    "posterior": palette.POSTERIOR,
    "ink": palette.INK,
    "guide": palette.GUIDE,
}
# The columns that a view gives for each kind of mark, in order.
COLUMNS = {
    "line": ("x", "y"),
    "dashes": ("x", "y"),
    "curve": ("x", "y"),
    "dots": ("x", "y"),
    "specks": ("x", "y"),
    "rings": ("x", "y"),
    "band": ("x", "y1", "y2"),
    "bars": ("left", "right", "bottom", "top"),
    "segments": ("x0", "y0", "x1", "y1"),
    "text": ("x", "y", "text"),
    "lines": ("xs", "ys"),
    "regions": ("xs", "ys"),
    "outlines": ("xs", "ys"),
}
_ACROSS, _UPWARD = (
    {"x", "xs", "x0", "x1", "left", "right"},
    {"y", "ys", "y0", "y1", "y2", "bottom", "top"},
)
SDS = (1, 2, 3)  # at which a joint density is outlined


@dataclass(frozen=True)
class Mark:
    """Something drawn in the colour of its `role`. With a `label`, it is in the legend."""

    name: str
    kind: str
    role: str
    label: str = ""
    opacity: float = 1.0


@dataclass(frozen=True)
class Chart:
    """An axis without a label is hidden, and an end of a range that is None follows the marks.

    `width` is the chart's share of a row, in sixths; `ticks` names the positions 0, 1, ... of x.
    """

    title: str
    x_label: str
    y_label: str
    marks: Sequence[Mark]
    x: tuple[float | None, float | None] = (None, None)
    y: tuple[float | None, float | None] = (0, None)
    width: int = 6
    height: int = 380
    logarithmic: bool = False
    ticks: Sequence[str] = ()

    def ranges(self, drawn: Mapping[str, Mapping[str, list[Any]]]) -> list[list[float]]:
        """The ends of both axes, given the columns of each mark."""
        found = []
        for stated, names, margin in ((self.x, _ACROSS, 0.02), (self.y, _UPWARD, 0.05)):
            columns = [x for mark in self.marks for k, x in drawn[mark.name].items() if k in names]
            values = np.concatenate([np.hstack(x) if _nested(x) else x for x in columns])
            values = np.log(values) if self.logarithmic else values
            low, high = (values.min(), values.max()) if len(values) else (0, 1)
            ends = np.array([low, high]) + margin * (high - low or 1) * np.array([-1, 1])
            ends = np.exp(ends) if self.logarithmic else ends
            found.append([float(b if a is None else a) for a, b in zip(stated, ends, strict=True)])
        return found


def _nested(column: list[Any]) -> bool:
    return bool(column) and isinstance(column[0], list)


def curve(distribution: Distribution, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """A density from low to high, with more points where its mass is, so that no peak is missed."""
    bulk = np.clip(distribution.quantile([1e-4, 1 - 1e-4]), low, high)
    x = np.union1d(np.linspace(low, high, 90), np.linspace(bulk[0], bulk[1], 90))
    return x, np.exp(distribution.log_density(x))


def ellipses(mean: np.ndarray, cov: np.ndarray) -> tuple[Any, Any]:
    """The outlines of a Gaussian in two dimensions."""
    angle = np.linspace(0, 2 * np.pi, 60)
    x, y = np.linalg.cholesky(cov) @ [np.cos(angle), np.sin(angle)]
    return mean[0] + np.outer(SDS, x), mean[1] + np.outer(SDS, y)


def contours(x: np.ndarray, y: np.ndarray, log_density: Tensor) -> tuple[Any, Any]:
    """The outlines of a density shaped (y, x), as far below its peak as those of `ellipses`."""
    from contourpy import contour_generator

    # A low rim closes the outlines that reach the edge.
    heights = np.pad(log_density - log_density.max(), 1, constant_values=-100)
    tracer = contour_generator(np.pad(x, 1, "edge"), np.pad(y, 1, "edge"), heights)
    found = [np.asarray(line) for sd in SDS for line in tracer.lines(-(sd**2) / 2)]
    return [line[:, 0] for line in found], [line[:, 1] for line in found]


def histogram(draws: np.ndarray, low: float, high: float, bins: int = 60) -> tuple[Any, ...]:
    """Bars on the scale of a density; draws beyond the ends still count in the total."""
    tally, edges = np.histogram(draws, bins, (low, high))
    return edges[:-1], edges[1:], 0, tally / (max(draws.size, 1) * np.diff(edges))


def skyline(draws: np.ndarray, low: float, high: float, bins: int = 60) -> tuple[Any, Any]:
    """The middles of the tops of a histogram's bars."""
    left, right, _, top = histogram(draws, low, high, bins)
    return (left + right) / 2, top
