"""The pilot fit of a hierarchy, which learns how much the data say about each effect."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Flat
from posteriori.graph import Node, as_node, evaluate, evaluate_draws, substitute
from posteriori.model import Model, Unknown, coordinates_of
from posteriori.reductions.analysis.effects import Effect
from posteriori.reductions.gaussian.system import GaussianSystem
from posteriori.reductions.reparameterisation.pilot import Pilot
from posteriori.reductions.reparameterisation.whitening import gaussian_systems, whitening

_DENSITY_CALLS = 1000
_MODE_TOLERANCE = 0.3  # in log density; the curvature hardly changes over so small a gain
_MOST_MODE_STEPS = 200

# More scales than this stay at their starting values, since a search costs their number squared.
_MOST_SCALES_SEARCHED = 20
# The moves that are tried for each unconstrained scale, and how often at most.
_SEARCH_STEPS = np.array([0, -0.4, 0.4, -1, 1, -2, 2, -4, 4])
_SEARCH_ROUNDS = 4

# A draw from a Gaussian lies about half a unit of log density below its mode for each coordinate.
# Displacements that lose twice that, and this much more, are cut to a third, so many times at most.
_SPARE_LOSS = 10
_MOST_SHRINKS = 8


class HierarchyPilot(Pilot):
    """A point in the deviations of the `effects` and in the other unknowns.

    `rest` is the model without the effects' priors, written in their deviations. `scales` are its
    unknowns that set those priors' spread. They are never optimised together with the deviations,
    since that joint mode lies at a spread of zero, but under a Laplace approximation of their
    marginal. `normals` are the symbols that the sampler will move in.
    """

    most_rounds = 4
    settled_move = 1.0  # the whitening follows the scales, so their order of magnitude is enough

    def __init__(self, rest: Model, normals: dict[Effect, Node], scales: Sequence[Unknown]) -> None:
        self.effects, self.normals, self.scales = list(normals), normals, scales
        free = (Unknown(effect.unknown.name, effect.deviation, Flat()) for effect in self.effects)
        super().__init__(replace(rest, unknowns=(*free, *rest.unknowns)), _DENSITY_CALLS)
        self.scale_places = self.places(scale.symbol for scale in scales)
        self.systems: list[GaussianSystem] = []

    def update_approximation(self, is_first: bool) -> None:
        """Move to the mode given the scales, and measure the curvature there."""
        if is_first:
            self.systems = gaussian_systems(self, self.effects)
        self._update_displacements()
        self._move_to_conditional_mode()
        self.systems = gaussian_systems(self, self.effects)

    def update_hyperparameters(self) -> float:
        """Move the scales towards the mode of their marginal, by a search along each axis."""
        if len(self.scale_places) > _MOST_SCALES_SEARCHED:
            return 0.0
        log_marginal = as_node(sum(system.log_marginal for system in self.systems))
        marginal = coordinates_of(Model(tuple(self.scales), (), (log_marginal,)))
        size = marginal.x.size
        places = np.empty(size, dtype=int)
        for scale in self.scales:
            places[marginal.places[scale.symbol]] = self.coordinates.places[scale.symbol]

        start = x = self.point[places]
        moves = np.eye(size)[:, None] * _SEARCH_STEPS[:, None]  # (axis, step, coordinate)
        for _ in range(_SEARCH_ROUNDS):
            trials = (x + moves).reshape(-1, size)
            (log_densities,) = evaluate_draws([marginal.log_density], {marginal.x: trials})
            by_axis = np.nan_to_num(log_densities, nan=-np.inf).reshape(size, -1)
            steps = _SEARCH_STEPS[by_axis.argmax(1)]
            x = x + steps
            if np.abs(steps).max() < self.settled_move:
                break
        self.point[places] = x
        return float(np.abs(x - start).max())

    def _update_displacements(self) -> None:
        """An antithetic pair of draws: the whitening of random signs, less that of zero."""
        rng = np.random.default_rng(0)
        directions = np.array([0, 1, -1])
        given = {
            z: np.multiply.outer(directions, rng.choice([-1.0, 1.0], z.shape))
            for z in self.normals.values()
        }
        given[self.coordinates.x] = np.tile(self.point, (len(directions), 1))
        deviations = whitening(self.systems, self.normals).deviations()
        expressions = substitute(list(deviations.values()), self.coordinates.values)
        pair = np.zeros((2, self.size))
        for deviation, values in zip(deviations, evaluate_draws(expressions, given), strict=True):
            pair[:, self.coordinates.places[deviation]] = values[1:] - values[0]

        # Far from the data the quadratic is too flat, and its draws too wide.
        at_centre = self.log_density(self.point)[0]
        for _ in range(_MOST_SHRINKS):
            self.displacements = pair
            loss = at_centre - self.expected_log_density(self.point)[0]
            if loss < _SPARE_LOSS + self.size:
                return
            pair = pair / 3
        self.displacements = np.zeros((1, self.size))

    def _move_to_conditional_mode(self) -> None:
        """Optimise all but the scales, taking every effect's prior as Gaussian."""
        precisions, precision_matrices = np.zeros(self.size), []
        for effect, scale in self._prior_scales().items():
            places = self.coordinates.places[effect.deviation]
            if effect.correlated:
                inverse = np.linalg.pinv(np.nan_to_num(scale))
                precision_matrices.append((places, inverse.T @ inverse))
            else:
                precisions[places] = 1 / np.maximum(scale * scale, 1e-200)

        def log_posterior(x: FloatArray) -> tuple[float, FloatArray]:
            value, gradient = self.expected_log_density(x)
            shrinkage = precisions * x
            for places, matrix in precision_matrices:
                shrinkage[places] = x[places] @ matrix
            return value - 0.5 * float(shrinkage @ x), gradient - shrinkage

        free = np.delete(np.arange(self.size), self.scale_places)
        self.optimise(log_posterior, free, _MODE_TOLERANCE, _MOST_MODE_STEPS)

    def _prior_scales(self) -> dict[Effect, FloatArray]:
        """The scale of each proper prior at the point."""
        scales = {effect: effect.scale for effect in self.effects if effect.scale is not None}
        expressions = substitute(list(scales.values()), self.coordinates.values)
        values = evaluate(expressions, {self.coordinates.x: self.point})
        return dict(zip(scales, values, strict=True))
