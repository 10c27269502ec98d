"""Following a density far out along rays, to see whether it ever falls.

If it stays level in a tube of constant width, its integral is infinite. A hierarchy has two such
tubes: one in which the group effects stay as they are, and one in which they follow their prior.
"""

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.errors import ModelError
from posteriori.graph import Node, evaluate_draws, symbols_in
from posteriori.inference.density import density_of
from posteriori.inference.plan.plan import BY_PROPOSALS, Method, Plan
from posteriori.methods.threads import Workers
from posteriori.model import Model, Unknown, coordinates_of
from posteriori.model.log_density import LogDensity

# Three places on a ray, far beyond any data and short of overflow.
_LOG_DISTANCES = np.array([30.0, 60.0, 90.0])  # in a coordinate that is a logarithm
_PLAIN_DISTANCES = np.array([1e20, 1e25, 1e30])
_MULTIPLES = np.array([1e2, 1e3, 1e4])  # of a given direction; further out, rounding would tilt it
# Draws that have run away are brought back to these sizes.
_FURTHEST_LOG = 60.0
_FURTHEST_PLAIN = 1e15

_LEAST_FALL = 1e-3  # nats between two places; a proper tail falls by far more
_GREATEST_RESOLVED = 1e11  # nats; rounding would hide that fall in a larger log density
_MOST_AXES = 24  # of one unknown; the elements of a longer one are mostly alike
_MOST_IN_DIAGONALS = 8  # coordinates

# A user's function is called far out only if it keeps some mass on the way there.
_TRIAL_DISTANCES = (10.0, 30.0)  # in sds of the draws
_NEGLIGIBLE_NATS = 40.0

_LogDensities = Callable[[FloatArray], FloatArray]


class Rays:
    """Rays from a draw, in the coordinates of the model that the reductions have left."""

    def __init__(self, plan: Plan, values: Mapping[Node, FloatArray]) -> None:
        self.model, self.settings = plan.integrated_model, plan.settings
        is_shared = plan.density is not None and not plan.reparameterisations
        self.density = (
            plan.density if plan.density is not None and is_shared else density_of(self.model)
        )
        self._is_compiled = is_shared and plan.method not in (Method.GRID, *BY_PROPOSALS)
        self._is_black_box = isinstance(self.model.recipe, LogDensity)
        self.sees_all_terms = not (self._is_black_box or self.density.reads_batches)

        draws = {unknown.name: values[unknown.symbol] for unknown in self.model.unknowns}
        self.points = np.nan_to_num(self.density.points(draws, len(next(iter(draws.values())))))
        self._is_log = self.density.is_logarithm()
        furthest = np.where(self._is_log, _FURTHEST_LOG, _FURTHEST_PLAIN)
        self._origin = self.points[0].clip(-furthest, furthest)

    def level_along_axes_or_diagonals(self) -> str | None:
        """An unknown with an improper prior that can run away, alone or in step with a scale."""
        leading, directions = self._axes_and_diagonals()
        if self._is_black_box:
            has_mass = self._keeps_mass(directions)
            leading, directions = leading[has_mass], directions[has_mass]
        is_log = self._is_log[leading, None]
        distances = np.where(is_log, _LOG_DISTANCES, _PLAIN_DISTANCES)
        points = self._origin + distances[..., None] * directions[:, None]
        # On a plain axis the mass per doubling of the distance counts, so 1/x is level too.
        log_lengths = np.where(is_log, 0.0, np.log(distances))
        is_level = _are_level(self._log_densities, points, log_lengths)
        if not is_level.any() and (followers := _followers(self.model)):
            parents = symbols_in(leaf for unknown in followers for leaf in unknown.prior.leaves())
            moves = np.isin(leading, self._places(parents))
            following = self._with_followers(followers)
            is_level[moves] = _are_level(following, points[moves], log_lengths[moves])
        return self.density.names()[leading[is_level.argmax()]] if is_level.any() else None

    def level_along(self, places: IntArray, directions: FloatArray) -> str | None:
        """The same for rays from 0 in the coordinates at `places`, if they end on a plateau."""
        points = np.tile(self._origin, (len(directions), len(_MULTIPLES), 1))
        points[..., places] = _MULTIPLES[:, None] * directions[:, None]
        is_level = _are_level(self._log_densities, points, np.zeros(points.shape[:2]))
        if is_level.any():  # followed inwards, a ray that was still rising falls
            inwards = points[is_level, :0:-1]
            is_level[is_level] = _are_level(
                self._log_densities, inwards, np.zeros(inwards.shape[:2])
            )
        if not is_level.any():
            return None
        return self.density.names()[places[np.abs(directions[is_level.argmax()]).argmax()]]

    def _places(self, symbols: set[Node]) -> list[int]:
        places = self.density.coordinates.places
        own = (places[node].ravel()[:_MOST_AXES] for node in places if node in symbols)
        return [int(place) for of_unknown in own for place in of_unknown]

    def _axes_and_diagonals(self) -> tuple[IntArray, FloatArray]:
        """For each ray a coordinate with an improper prior that it moves, and its direction."""
        unknowns = self.model.unknowns
        improper = self._places(
            {unknown.symbol for unknown in unknowns if not unknown.prior.proper}
        )
        few = {unknown.symbol for unknown in unknowns if unknown.symbol.size <= _MOST_IN_DIAGONALS}
        scales = [place for place in self._places(few) if self._is_log[place]]
        scales = sorted(scales, key=lambda place: place not in improper)[:_MOST_IN_DIAGONALS]
        free_scales = [place for place in scales if place in improper]

        rays = [{place: sign} for place in improper for sign in (-1, 1)]
        for position, first in enumerate(free_scales):
            for second, *signs in product(scales[position + 1 :], (-1, 1), (-1, 1)):
                rays.append(dict(zip((first, second), signs, strict=True)))
        if len(free_scales) > 2:
            rays += [dict.fromkeys(free_scales, sign) for sign in (-1, 1)]
        directions = np.zeros((len(rays), self.density.size))
        for direction, ray in zip(directions, rays, strict=True):
            direction[list(ray)] = list(ray.values())
        return np.array([next(iter(ray)) for ray in rays], dtype=int), directions

    def _keeps_mass(self, directions: FloatArray) -> BoolArray:
        least = self._log_densities(self._origin[None])[0] - _NEGLIGIBLE_NATS
        keeps = np.ones(len(directions), bool)
        for distance in _TRIAL_DISTANCES:
            points = self._origin + distance * self.points.std(0) * directions[keeps]
            keeps[keeps] = self._log_densities(points) > least
        return keeps

    def _log_densities(self, points: FloatArray) -> FloatArray:
        with self.density.tolerating_errors(), Workers(1) as workers:
            if self._is_compiled:
                return self.density.log_densities(points)
            return self.density.without_gradient(len(points), workers)(points)

    def _with_followers(self, followers: list[Unknown]) -> _LogDensities:
        """The density of the other unknowns, with the followers at fixed draws from their prior."""
        density, coordinates = self.density, self.density.coordinates
        others = tuple(unknown for unknown in self.model.unknowns if unknown not in followers)
        own = coordinates_of(Model(others, ()))
        columns = np.empty(own.x.size, dtype=int)
        for node, places in own.places.items():
            columns[places] = coordinates.places[node]

        def followed(point: FloatArray) -> FloatArray:
            draws = density.draws(point)
            given = {unknown.name: draws[unknown.name] for unknown in others}
            drawn = density.prior_points(1, self.settings.generator("search"), given)[0]
            drawn[columns] = point[columns]
            return drawn

        def log_densities(points: FloatArray) -> FloatArray:
            try:
                points = np.array([followed(point) for point in points])
            except ModelError:  # a family that cannot be drawn from
                return np.full(len(points), np.nan)
            (log_prior,) = evaluate_draws([own.log_prior], {own.x: points[:, columns]})
            return log_prior + self._log_likelihoods(points)

        return log_densities

    def _log_likelihoods(self, points: FloatArray) -> FloatArray:
        coordinates = self.density.coordinates
        if self.sees_all_terms:
            return evaluate_draws([coordinates.log_likelihood], {coordinates.x: points})[0]
        (log_prior,) = evaluate_draws([coordinates.log_prior], {coordinates.x: points})
        return self._log_densities(points) - log_prior


def _followers(model: Model) -> list[Unknown]:
    """The unknowns whose prior rests on an improper one; none unless all of those are proper."""
    sources = {unknown.symbol for unknown in model.unknowns if not unknown.prior.proper}
    followers = []
    for unknown in model.unknowns:
        if symbols_in(unknown.prior.leaves()) & sources:
            followers.append(unknown)
            sources.add(unknown.symbol)
    return followers if all(unknown.prior.proper for unknown in followers) else []


def _are_level(
    log_densities: _LogDensities, points: FloatArray, log_lengths: FloatArray
) -> BoolArray:
    """Which rays never fall. `points` are shaped (ray, place, coordinate)."""
    is_level = np.ones(len(points), bool)
    before = np.full(len(points), -np.inf)
    for place in range(points.shape[1]):
        if not is_level.any():
            break
        reached = log_densities(points[is_level, place]) + log_lengths[is_level, place]
        holds = (np.abs(reached) < _GREATEST_RESOLVED) & (reached > before[is_level] - _LEAST_FALL)
        before[is_level] = reached
        is_level[is_level] = holds
    return is_level
