"""The size that the evidence asks for, of a smooth in a cycle or in several variables."""

import math
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.inference.checks.bases.evidence import WorkingModel
from posteriori.inference.checks.bases.residuals import Pattern, Residuals
from posteriori.kernels.curves import Surface

# A basis grows up to so many functions: with one penalty, and with several, whose weights are
# integrated out anew for each value of their sds.
_MOST_OF_ONE_PENALTY = 500
_MOST_OF_SEVERAL = 190
# Residuals are pooled into at most this many points.
_MOST_POINTS = 1500
# In nats. A basis that loses less against a larger one is as good.
_NEGLIGIBLE_LOSS = 2.0


class SurfaceSize(NamedTuple):
    """A size, and the nats that it would gain. One that is `too_large` is beyond the limit."""

    size: tuple[int, ...]
    gain: float
    too_large: bool = False


def size_wanted(
    term: Surface, sds: FloatArray, residuals: Residuals, pattern: Pattern
) -> SurfaceSize:
    """The smallest size that does as well as any, if the penalties have about these `sds`."""
    pooled = residuals.binned(_MOST_POINTS)
    free, columns, roughness = term.functions
    working = WorkingModel(pooled, with_line=False, free=free[pooled.rows])

    def nats_of(columns: FloatArray, roughness: FloatArray) -> float:
        # An sd may be near 0 only because the present basis is too coarse for its penalty.
        ratios = [sds, np.ones(len(sds))] if len(sds) > 1 else [sds]
        weighted = (columns / np.sqrt(ratio**-2 @ roughness) for ratio in ratios)
        return max(working.of_many_columns(own, np.zeros_like).nats for own in weighted)

    def nats_at(size: tuple[int, ...]) -> float:
        fitted = term.smoother.fit(term.inputs, size)
        return nats_of(*term.smoother.at(term.inputs[pooled.rows], fitted)[1:])

    found = {term.size: nats_of(columns[pooled.rows], roughness)}
    size, last_gain = term.size, math.inf
    most = _MOST_OF_ONE_PENALTY if len(sds) == 1 else _MOST_OF_SEVERAL
    while last_gain > _NEGLIGIBLE_LOSS or math.prod(size) < pattern.half_cycles:
        larger = term.smoother.larger(term.inputs, size)
        allowed = [other for other in larger if math.prod(other) <= most]
        if not allowed and size == term.size and larger and len(sds) > 1:
            gains = {other: nats_at(other) - found[size] for other in larger}
            return SurfaceSize(*max(gains.items(), key=itemgetter(1)), too_large=True)
        if not allowed:
            break
        best = max(found.values())
        found |= {other: nats_at(other) for other in allowed}
        size = max(allowed, key=found.__getitem__)
        last_gain = found[size] - best
        if last_gain <= _NEGLIGIBLE_LOSS:  # a finer pattern may need all margins to grow
            size = max(allowed, key=math.prod)
    enough = max(found.values()) - _NEGLIGIBLE_LOSS
    size = min((size for size, nats in found.items() if nats >= enough), key=math.prod)
    return SurfaceSize(size, found[size] - found[term.size])
