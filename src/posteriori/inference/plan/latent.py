"""What HMC needs for many Gaussian effects that cannot be integrated out."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import symbols_in
from posteriori.inference.density import density_of
from posteriori.inference.density.sample import Sample
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.methods.target import Callback, Target
from posteriori.model import Model
from posteriori.model.model import Draws
from posteriori.reductions.analysis.effects import STRUCTURED
from posteriori.reductions.gaussian.limits import Unsuitable

if TYPE_CHECKING:
    from posteriori.methods.latent.chain import LatentTarget
    from posteriori.methods.latent.sampler import Start
    from posteriori.reductions.latent.reading import Hierarchy

# Without a structured prior, NUTS is done with a smaller model before this sampler has loaded.
_FEWEST_ROWS = 250
_FEWEST_UNKNOWNS = 20
# If a factorisation costs more gradients than this, NUTS is quicker. Its trajectories are long
# where an effect has many unknown scales, as the weights of a Gaussian process have.
_MOST_GRADIENTS_PER_FACTOR = 4
_MOST_WITH_MANY_SCALES = 40
_WALL = 10.0  # nats for each coordinate, one range of the draws beyond their end
_SHARE_BELOW_A_WALL = 0.15  # of the draws
_SHARE_BELOW_ALL_WALLS = 0.5
_MOST_SEARCHED_NUMBERS = 2_000_000  # in the draws that a search for modes starts from
_LEAST_RANGE = 1e-9  # of a scale's draws, which may be stuck
_PRIOR_DRAWS = 15  # whose median is the first guess at the hyperparameters


class Whitened(NamedTuple):
    """A model's `hierarchy`, with the `density` of its reduction, and the sampler's inputs."""

    hierarchy: Hierarchy
    density: UnconstrainedDensity
    target: LatentTarget
    start: Start

    def hyperparameters_at(self, points: FloatArray) -> Draws:
        """The values of the unknowns other than the effects, at rows of points."""
        effects = {member.unknown.name for member in self.hierarchy.members}
        return {name: x for name, x in self.density.draws(points).items() if name not in effects}

    def without_funnels(self, draws: FloatArray) -> Sample:
        """Some of the draws, on a density with walls that keep the effects' scales in their range.

        An optimiser would otherwise take the scales to 0, where the density is high but thin. Even
        at the least of the draws a mode would seem to hold no mass, so the lowest are left out.
        """
        chains, length, size = draws.shape
        coordinates, cost = self.density.coordinates, chains * length * self.target.gradient_cost
        scales = symbols_in(member.precision.weights for member in self.hierarchy.members)
        by_scale = [coordinates.places[scale].ravel() for scale in scales]
        places = np.sort(np.concatenate([np.arange(0), *by_scale]))
        values = draws[..., places].astype(float)
        share = min(_SHARE_BELOW_A_WALL, _SHARE_BELOW_ALL_WALLS / max(len(places), 1))
        # No chain loses more than that share to any wall.
        lowest, highest = np.quantile(values, share, axis=1).min(0), values.max((0, 1))
        inside = [np.flatnonzero((chain >= lowest).all(1)) for chain in values]
        count = min(max(_MOST_SEARCHED_NUMBERS // (chains * size), 2), *map(len, inside))
        chosen = [own[np.linspace(0, len(own) - 1, count).astype(int)] for own in inside]
        points = draws[np.arange(chains)[:, None], chosen].astype(float)
        return Sample(
            _Walled(coordinates, self.density.target, places, lowest, highest), points, cost
        )


@dataclass(frozen=True, eq=False)
class _Walled(UnconstrainedDensity):
    """The `free` target, falling off where the coordinates at `places` leave their range.

    A search makes so few calls that Python adds the walls sooner than they would be compiled.
    """

    free: Target
    places: IntArray
    lowest: FloatArray
    highest: FloatArray

    @cached_property
    def target(self) -> Callback:
        workspace, widths = self.free.workspace(), self.highest - self.lowest + _LEAST_RANGE
        stiffness = _WALL * self.size / widths**2

        def walled(point: FloatArray) -> tuple[float, FloatArray]:
            log_density, gradient = self.free(point, workspace)
            values = point[self.places]
            beyond = values - np.minimum(np.maximum(values, self.lowest), self.highest)
            gradient[self.places] -= 2 * stiffness * beyond
            return log_density - float(stiffness @ beyond**2), gradient

        return Callback(walled, self.size, self.free.cost)

    def log_densities(self, points: FloatArray, threads: int | None = 1) -> FloatArray:
        from posteriori.methods.rows import at_rows  # loads Numba

        return at_rows(self.target, points)

    def reraise(self) -> None:
        self.target.reraise()


def whitened(model: Model) -> Whitened | None:
    """None if the sampler does not apply to the model, or if its pilot fit fails."""
    is_structured = any(isinstance(unknown.prior, STRUCTURED) for unknown in model.unknowns)
    size = sum(unknown.symbol.size for unknown in model.unknowns)
    if not is_structured and (model.rows < _FEWEST_ROWS or size < _FEWEST_UNKNOWNS):
        return None

    from posteriori.methods.hmc.metric import LARGEST_DENSE
    from posteriori.reductions.latent.approximation import Approximation  # loads SciPy and Numba
    from posteriori.reductions.latent.pilot import pilot_fit
    from posteriori.reductions.latent.reading import hierarchy_of
    from posteriori.sparse import TooDense

    if (hierarchy := hierarchy_of(model)) is None:
        return None
    has_scales = not all(member.is_fixed for member in hierarchy.members)
    if not (is_structured or has_scales or size > LARGEST_DENSE):
        return None  # the metric of NUTS will whiten it as well
    density = density_of(hierarchy.reduction.model)
    try:
        approximation = Approximation(hierarchy, density.coordinates, density.target)
        target = approximation.latent
        has_many_scales = any(member.has_many_scales for member in hierarchy.members)
        most = _MOST_WITH_MANY_SCALES if has_many_scales else _MOST_GRADIENTS_PER_FACTOR
        is_expensive = target.factor_cost > most * target.gradient_cost
        if is_expensive and len(approximation.hyperparameters) and not is_structured:
            return None
        start = pilot_fit(approximation, _first_guess(density, hierarchy), density.is_logarithm())
    except (Unsuitable, TooDense):
        return None
    return Whitened(hierarchy, density, target, start)


def _first_guess(density: UnconstrainedDensity, hierarchy: Hierarchy) -> FloatArray:
    """The medians of the priors, and 0 where a prior is improper."""
    effects = {member.symbol for member in hierarchy.members}
    at_zero = {
        unknown.name: np.zeros((_PRIOR_DRAWS, *unknown.symbol.shape))
        for unknown in density.model.unknowns
        if unknown.symbol in effects
    }
    points = density.prior_points(_PRIOR_DRAWS, np.random.default_rng(0), at_zero)
    return np.nan_to_num(np.median(points, axis=0), posinf=0.0, neginf=0.0)
