"""A coarse look at the whole range of a density, for peaks that are far from the known ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray

_Density = Callable[[FloatArray], FloatArray]

_OUTERMOST_SHARE = 0.01  # of the prior's draws at each end, which may lie anywhere
_WIDENING = 0.25  # of the range at each end, since a conflict puts a mode beyond the prior
_AROUND_THE_PEAK = 6.0  # at least; in the log of a scale, a factor of 400
_SDS_WITHOUT_PRIOR = 100.0
_MOST_CANDIDATES = 48
_VALLEY_DEPTH = 0.5  # nats
_PLACES_ON_PATH = np.array([0.0, 0.004, 0.02, 0.06, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1.0])[:, None]


class Survey(NamedTuple):
    """Where else to look: at `cells` over the range of draws from the `prior`, and at `guesses`.

    Those come from a peak's centre and sds. A column of the prior that is not finite has no range.
    """

    prior: FloatArray
    cells: int
    guesses: Callable[[FloatArray, FloatArray], FloatArray]


def candidates(density: _Density, survey: Survey, centre: FloatArray, sd: FloatArray) -> FloatArray:
    """The guesses, and then the cells that are higher than all their neighbours, highest first."""
    count = round(survey.cells ** (1 / len(centre)))
    axes = [_axis(*own, count) for own in zip(survey.prior.T, centre, sd, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    values = density(points.reshape(-1, len(centre))).reshape(points.shape[:-1])
    # A narrow basin may hold one cell, which a slope across the lattice's diagonal would hide.
    is_top = values > -np.inf
    for axis in range(values.ndim):
        along, tops = values.swapaxes(0, axis), is_top.swapaxes(0, axis)
        tops[1:] &= along[1:] > along[:-1]
        tops[:-1] &= along[:-1] >= along[1:]
    highest = points[is_top][np.argsort(-values[is_top])[:_MOST_CANDIDATES]]
    return np.vstack([survey.guesses(centre, sd), highest])


def beyond_a_valley(density: _Density, points: FloatArray, centre: FloatArray) -> BoolArray:
    """From which points the density dips on the straight way to the centre."""
    if not len(points):
        return np.zeros(0, bool)
    paths = points[:, None] + _PLACES_ON_PATH * (centre - points)[:, None]
    values = density(paths.reshape(-1, len(centre))).reshape(len(points), -1)
    before = np.maximum.accumulate(values, axis=1)
    after = np.maximum.accumulate(values[:, ::-1], axis=1)[:, ::-1]
    depths: FloatArray = np.fmax.reduce(np.minimum(before, after) - values, axis=1)
    return depths > _VALLEY_DEPTH


def _axis(prior: FloatArray, centre: float, sd: float, count: int) -> FloatArray:
    """Places that are spread half as the prior is, and half evenly over its range and the peak."""
    drawn = np.sort(prior[np.isfinite(prior)])
    outermost = int(_OUTERMOST_SHARE * len(drawn))
    drawn = drawn[outermost : len(drawn) - outermost]
    if len(drawn) > 1:
        low, high = min(drawn[0], centre), max(drawn[-1], centre)
        margin = _WIDENING * (high - low)
    else:
        low = high = centre
        margin = 2 * abs(centre) + _SDS_WITHOUT_PRIOR * sd
    low, high = (
        min(low - margin, centre - _AROUND_THE_PEAK),
        max(high + margin, centre + _AROUND_THE_PEAK),
    )
    pooled = np.sort(np.concatenate([drawn, np.linspace(low, high, max(len(drawn), 2))]))
    return np.interp(np.linspace(0, len(pooled) - 1, count), np.arange(len(pooled)), pooled)
