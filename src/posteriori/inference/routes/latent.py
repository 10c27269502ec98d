"""The chains of whitened HMC, whose draws of very many effects are held in single precision."""

from dataclasses import dataclass

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.plan.plan import Plan
from posteriori.inference.running_chains import RunningChains
from posteriori.methods.latent.sampler import LatentSampler
from posteriori.model import Model, coordinates_of
from posteriori.model.model import Draws
from posteriori.reductions.deferred import DeferredArray

_DRAWS_PER_BLOCK = 64  # that are converted at a time


def whitened_chains(plan: Plan) -> RunningChains:
    """Chains around the pilot's point, not yet warmed up."""
    assert plan.whitened is not None
    hierarchy, density, target, start = plan.whitened
    sampler = LatentSampler(target, start, plan.settings.chain_generators("chains"))
    effects = frozenset(member.symbol for member in hierarchy.members)
    return RunningChains(sampler, _CompactDensity(density.coordinates, effects))


@dataclass(frozen=True, eq=False)
class _CompactDensity(UnconstrainedDensity):
    """Of points in single precision, the `effects` are converted only as far as they are read."""

    effects: frozenset[Node]

    def draws(self, points: FloatArray) -> Draws:
        if points.dtype == np.float64:
            return super().draws(points)
        rows, places = points.reshape(-1, self.size), self.coordinates.places
        others = tuple(x for x in self.model.unknowns if x.symbol not in self.effects)
        few = coordinates_of(Model(others, ()))
        own_rows = np.empty((len(rows), few.x.size))
        for unknown, own_places in few.places.items():
            own_rows[:, own_places] = rows[:, places[unknown]]
        values = few.constrain(own_rows)
        values |= {effect: _deferred_columns(rows, places[effect]) for effect in self.effects}
        return {unknown.name: values[unknown.symbol] for unknown in self.model.unknowns}


def _deferred_columns(rows: FloatArray, places: IntArray) -> FloatArray:
    def source(positions: IntArray | None, draws: IntArray) -> FloatArray:
        columns = places.ravel() if positions is None else places.ravel()[positions]
        chosen = np.empty((len(draws), len(columns)))
        for first in range(0, len(draws), _DRAWS_PER_BLOCK):
            block = slice(first, first + _DRAWS_PER_BLOCK)
            chosen[block] = rows[np.ix_(draws[block], columns)]
        return chosen.T

    return DeferredArray(source, np.arange(len(rows)), places.shape).as_array()
