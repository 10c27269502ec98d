"""Signs that a prior and the data conflict, which can give a posterior a mode on each side.

Either the prior gives way, and an unknown lies far out in it. Or a spread grows to cover the gap,
and then the effects or residuals that it describes are all off centre to one side.
"""

from collections.abc import Mapping

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import LogNormal
from posteriori.graph import Node, as_node, evaluate
from posteriori.inference.density.locations import location_of
from posteriori.model import Model
from posteriori.reductions.analysis.effects import effect_of

_SURPRISING = 4.0  # standard errors; a smaller gap leaves no room for a valley


@np.errstate(all="ignore")
def shows_conflict(model: Model, draws: Mapping[Node, FloatArray]) -> bool:
    """Whether the first of these draws of the model's unknowns shows either sign."""
    values = {node: rows[0] for node, rows in draws.items()}
    for effect in map(effect_of, model.unknowns):
        if effect is None or effect.scale is None:
            continue
        location, scale = evaluate([as_node(effect.location), effect.scale], values)
        value = values[effect.unknown.symbol]
        value = np.log(value) if type(effect.unknown.prior) is LogNormal else value
        z = (value - location) / (np.linalg.norm(scale, axis=-1) if effect.correlated else scale)
        has_independent_rows = z.ndim > 1 or not effect.correlated
        if (has_independent_rows and _is_off_centre(z)) or (effect.is_fixed and _is_far_out(z)):
            return True
    for observed in model.observations:
        if (rows := location_of(observed.distribution, observed.values)) is None:
            continue
        found = evaluate([rows.centre, rows.spread], values)
        centre, spread = (rows.at_rows(x[None])[0] for x in found)
        if rows.is_symmetric and _is_off_centre((rows.values - centre) / spread):
            return True
    return False


def _is_far_out(z: FloatArray) -> bool:
    # The greatest of n standard normal values is about √(2 log n).
    return bool(np.abs(z).max(initial=0) > np.sqrt(_SURPRISING**2 + 2 * np.log(max(z.size, 1))))


def _is_off_centre(z: FloatArray) -> bool:
    """For any column. A spread that covers a gap leaves the values closer together than it says."""
    if z.ndim == 0 or len(z) < 2:
        return False
    error = np.minimum(z.std(0, ddof=1), 1) / np.sqrt(len(z))
    return bool((np.abs(z.mean(0)) > _SURPRISING * error).any())
