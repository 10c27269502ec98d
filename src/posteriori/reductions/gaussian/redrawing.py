"""Drawing the same effects again from their seed, as for a saved fit that does not hold them."""

from functools import partial
from typing import NamedTuple

from posteriori.model import Model
from posteriori.reductions.analysis.linear import linear_gaussian
from posteriori.reductions.deferred import Deferred
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.mixed.effects import MixedEffects
from posteriori.reductions.gaussian.mixed.levels import levels_of
from posteriori.reductions.gaussian.mixed.system import MixedSystem
from posteriori.reductions.gaussian.sparse.in_parts import DrawnInParts
from posteriori.reductions.reduction import Values


class Source(NamedTuple):
    """The `system` that draws the named unknowns from a seed: "mixed" or "sparse"."""

    names: list[str]
    system: str
    seed: int


def source_of(model: Model, effects: Deferred) -> Source | None:
    """None unless they are Gaussian effects of this very model, and not of a reduced one."""
    if not isinstance(effects, MixedEffects | DrawnInParts):
        return None
    unknowns = [block_of(regressor).effect.unknown for regressor in effects.linear.effects]
    is_stated = effects.linear.observation in model.observations
    if not is_stated or not all(unknown in model.unknowns for unknown in unknowns):
        return None
    system = "mixed" if isinstance(effects, MixedEffects) else "sparse"
    return Source([unknown.name for unknown in unknowns], system, effects.seed)


def redrawn(
    model: Model, system: str, values: Values, count: int, seed: int, threads: int | None
) -> Deferred:
    """The effects that go with draws of the other unknowns. Raises `Unsuitable`."""
    linear = linear_gaussian(model, structured=system == "sparse")
    if linear is None or {x.symbol for x in model.unknowns} - values.keys() != linear.values.keys():
        raise Unsuitable
    if system == "mixed" and (levels := levels_of(linear)) is not None:
        return MixedEffects(linear, MixedSystem(linear, levels), values, count, seed, threads)
    if system != "sparse":
        raise Unsuitable

    # These load Numba.
    from posteriori.reductions.gaussian.sparse.collapse import restore_effects
    from posteriori.reductions.gaussian.sparse.system import SparseSystem
    from posteriori.sparse.factor import MOST_ENTRIES

    restore = partial(restore_effects, linear, SparseSystem(linear, MOST_ENTRIES))
    return DrawnInParts(linear, restore, values, count, seed, threads)
