"""The spike that the ties of a rounded outcome put into a heavy-tailed likelihood.

A Student t with a tiny df can fit some tied rows exactly and disown the rest, and its density then
grows without bound as the noise shrinks. A rounded value stands for an interval, whose probability
is at most 1, so that growth is no evidence for a small noise.
"""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import evaluate_draws, substitute
from posteriori.inference.density.locations import location_of
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.model import Observation

# In steps of the rounding, which by itself has an sd of 0.29 steps
_FINER_THAN_ROUNDING = 0.1
# A point that gives this share of the rows exactly is a perfect fit with outliers, and is no spike.
_SHARE_OF_A_PERFECT_FIT = 0.5


def is_spike_on_ties(density: UnconstrainedDensity, point: FloatArray) -> bool:
    """Whether the noise at a point is finer than the rounding, though most rows are missed."""
    return any(_is_spike(observed, density, point) for observed in density.model.observations)


def _is_spike(observed: Observation, density: UnconstrainedDensity, point: FloatArray) -> bool:
    location = location_of(observed.distribution, observed.values)
    if location is None:
        return False
    counts = np.broadcast_to(
        1.0 if observed.weights is None else observed.weights, observed.values.shape
    )[location.measured]
    distinct = np.unique(location.values)
    if not 1 < len(distinct) < counts.sum():
        return False
    step = np.diff(distinct).min()

    coordinates = density.coordinates
    outputs = substitute([location.centre, location.spread], coordinates.values)
    found = evaluate_draws(outputs, {coordinates.x: point[None]})
    centre, spread = (location.at_rows(draws)[0] for draws in found)
    is_hit = np.abs(location.values - centre) < step / 2
    is_too_fine = spread.max() < _FINER_THAN_ROUNDING * step
    return bool(is_too_fine and np.average(is_hit, weights=counts) < _SHARE_OF_A_PERFECT_FIT)
