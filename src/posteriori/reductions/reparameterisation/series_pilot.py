"""The pilot fit of a model with series, which finds Gaussian pseudo-observations for its rows.

As in iteratively reweighted least squares, a row whose log likelihood has gradient g and curvature
-w at the predictor η is replaced by the observation η + g / w, with precision w.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.batches import Batch
from posteriori.distributions import Flat
from posteriori.graph import Node, as_node, substitute, symbol, topological
from posteriori.graph.structure import join, positions_of, take
from posteriori.model import Model, Unknown
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.reparameterisation.pilot import Pilot
from posteriori.reductions.reparameterisation.smoother_maps import SmootherMap, in_normals

_DENSITY_CALLS = 500
_PREDICTOR_CALLS = 3000
_SD_DRAWS = 24  # they give each predictor's posterior sd to about 15%

_MOST_NEWTON_STEPS = 25
_MOST_HALVINGS = 40
_CONVERGED_IN_SDS = 0.1  # the largest Newton step that ends the iteration
_SHORTEST_DIFFERENCE = 1e-6  # as a share of 1 + |predictor|, to stay clear of rounding
_LEAST_WEIGHT = 1e-9  # as a share of the mean weight, so that g / w stays finite
# A step overshoots if the gradient grows by this many times what the curvature foretold.
_OVERSHOOT = 3

_HYPERPARAMETER_TOLERANCE = 0.1  # in log density
_MOST_HYPERPARAMETER_STEPS = 40


class SeriesPilot(Pilot):
    """Fits the pseudo-observations of the `maps`, and the unknowns that stay.

    One compiled density serves throughout, since the pseudo-observations are coordinates of its
    point. So is a shift of each predictor, whose gradient is that of each row's log likelihood.
    """

    most_rounds = 6
    settled_move = 0.1

    def __init__(self, model: Model, maps: Sequence[SmootherMap], values: dict[Node, Node]) -> None:
        self.maps = maps
        shifts = [symbol("shift", smoother.predictor.shape) for smoother in maps]
        mapped = in_normals(_shifted(model, maps, shifts), maps, values)
        inputs = [
            node
            for smoother, shift in zip(maps, shifts, strict=True)
            for node in (smoother.response, smoother.weights, shift)
        ]
        held = tuple(Unknown(node.value, node, Flat()) for node in inputs)
        super().__init__(replace(mapped, unknowns=held + mapped.unknowns), _DENSITY_CALLS)

        self.response_places = self.places(smoother.response for smoother in maps)
        self.weight_places = self.places(smoother.weights for smoother in maps)
        self.shift_places = self.places(shifts)
        self.normal_places = self.places(z for smoother in maps for z in smoother.normals)
        not_hyperparameters = np.concatenate([self.places(inputs), self.normal_places])
        self.hyperparameter_places = np.delete(np.arange(self.size), not_hyperparameters)

        outputs = [smoother.predictor for smoother in maps]
        outputs += [smoother.left_out + np.zeros(smoother.predictor.size) for smoother in maps]
        joined = substitute([join(np.concatenate, outputs)], values)
        in_coordinates = substitute(joined, self.coordinates.values)
        self._batch = Batch(in_coordinates, self.coordinates.x, _PREDICTOR_CALLS)

        rng = np.random.default_rng(0)
        self.normal_draws = rng.standard_normal((_SD_DRAWS, len(self.normal_places)))
        self.displacements = np.zeros((2, self.size))
        self.displacements[:, self.normal_places] = np.sign(self.normal_draws[0]) * [[1], [-1]]
        self.point[self.weight_places] = 1.0
        self.expansion_point: FloatArray = np.zeros(len(self.weight_places))  # η of each row

    def pseudo_observations(self) -> dict[Node, Node]:
        """Fit, and give the maps' responses and weights. Raises `Unsuitable` if not finite."""
        self.fit()
        self.update_approximation(is_first=False)
        symbols = [node for smoother in self.maps for node in (smoother.response, smoother.weights)]
        return {node: as_node(self.point[self.coordinates.places[node]]) for node in symbols}

    def update_hyperparameters(self) -> float:
        """Maximise the expected log density over the unknowns that stay."""
        return self.optimise(
            self.expected_log_density,
            self.hyperparameter_places,
            _HYPERPARAMETER_TOLERANCE,
            _MOST_HYPERPARAMETER_STEPS,
        )

    def update_approximation(self, is_first: bool) -> None:
        """Newton's method on the predictors.

        After the first round, derivatives are differences over one posterior sd to either side, so
        that the Gaussian fits the bulk of the posterior and not only its mode.
        """
        mean, left_out = self._smoothed_predictors()
        for _ in range(_MOST_NEWTON_STEPS):
            eta = self.expansion_point
            drawn, _ = self._predictors(self.normal_draws)
            sd = np.sqrt(np.mean((drawn - mean) ** 2, 0))
            shortest = _SHORTEST_DIFFERENCE * (1 + np.abs(eta))
            half_width = shortest if is_first else np.maximum(sd, shortest)

            gradient, weights = self._row_derivatives(eta - mean, half_width)
            self.point[self.weight_places] = weights
            self.point[self.response_places] = eta - left_out + np.nan_to_num(gradient / weights)
            mean, left_out = self._smoothed_predictors()

            self.expansion_point = eta + self._damped_step(mean, gradient, weights, half_width)
            if np.all(np.abs(mean - eta) <= _CONVERGED_IN_SDS * sd + half_width * 1e-3):
                break
        if not np.isfinite(self.log_density(self.point)[0]):
            raise Unsuitable

    def _predictors(self, normals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The predictors and their left-out shares, for rows of standard normal values."""
        points = np.tile(self.point, (len(normals), 1))
        points[:, self.normal_places] = normals
        predictors, left_out = np.split(self._batch(points)[0], 2, axis=1)
        return predictors, left_out

    def _smoothed_predictors(self) -> tuple[FloatArray, FloatArray]:
        """The same at the smoother's mean."""
        predictors, left_out = self._predictors(np.zeros((1, len(self.normal_places))))
        return predictors[0], left_out[0]

    def _row_gradients(self, shift: FloatArray) -> FloatArray:
        """The gradient of the log likelihood in the predictors, at their mean plus `shift`."""
        point = self.point.copy()
        point[self.shift_places] = shift
        return self.log_density(point)[1][self.shift_places]

    def _row_derivatives(
        self, shift: FloatArray, half_width: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each row's gradient g and positive weight w, from the gradients to either side."""
        below = self._row_gradients(shift - half_width)
        above = self._row_gradients(shift + half_width)
        gradient = (below + above) / 2
        curvature = (below - above) / (2 * half_width)
        # A row that bends the wrong way, as an outlier does, counts as lying 2 sds off.
        weights = np.where(curvature > 0, curvature, gradient * gradient / 4)
        weights = np.nan_to_num(weights, posinf=0.0)
        return gradient, np.maximum(weights, _LEAST_WEIGHT * weights.mean())

    def _damped_step(
        self, mean: FloatArray, gradient: FloatArray, weights: FloatArray, half_width: FloatArray
    ) -> FloatArray:
        """The step from the expansion point to the mean, halved in the rows where it overshoots."""
        step = mean - self.expansion_point
        for _ in range(_MOST_HALVINGS):
            reached = self._row_gradients(self.expansion_point + step - mean)
            allowed = np.abs(gradient) + _OVERSHOOT * weights * np.abs(step) + 1e-9
            is_tame = np.abs(reached) <= allowed  # False for NaN
            overshoots = ~is_tame & (np.abs(step) > half_width)
            if not overshoots.any():
                break
            step = np.where(overshoots, step / 2, step)
        return step


def _shifted(model: Model, maps: Sequence[SmootherMap], shifts: Sequence[Node]) -> Model:
    """The model with a shift added to each predictor in its likelihood."""
    shift_of_part = {}
    for smoother, shift in zip(maps, shifts, strict=True):
        start = 0
        for part in smoother.parts:
            shift_of_part[part] = take(shift, start + positions_of(part.shape))
            start += part.size
    likelihood = Model((), model.observations, model.factors)
    for node in reversed(topological(shift_of_part)):  # one part may stand inside another
        if node in shift_of_part:
            likelihood = likelihood.substituted({node: node + shift_of_part[node]})
    return replace(model, observations=likelihood.observations, factors=likelihood.factors)
