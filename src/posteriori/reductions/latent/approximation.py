"""`Approximation`: the effects' Gaussian approximation, and its fit to points.

The log likelihood is replaced by its average quadratic over some points. With the mean gradient g
and curvature -W of the rows, about the mean effects m, it is

    (A'g + A'WA m)'x - x'A'WA x / 2,

where x is each effect times its scale in the predictor. The priors' precisions are exact. Several
predictors count as further rows.
"""

from itertools import repeat

import numpy as np
from scipy import sparse

from posteriori.arrays import FloatArray
from posteriori.codegen.kernel import array_program
from posteriori.graph import evaluate_draws, substitute
from posteriori.methods.latent.chain import Chain, LatentTarget
from posteriori.methods.latent.whitening import Quadratic, Trends
from posteriori.methods.target import Target
from posteriori.model import Coordinates
from posteriori.reductions.latent.curvature import Curvature
from posteriori.reductions.latent.layout import in_order, laid_out, priors_of
from posteriori.reductions.latent.reading import Hierarchy
from posteriori.reductions.latent.rows import Rows

_PROGRAM_CALLS = 6000  # one for each proposal of a fit
# Fewer points come from so early in the warm-up that the hyperparameters' ranges are not known.
_POINTS_FOR_CURVED_TRENDS = 30
_KNOTS_IN_SDS = np.array([-6.0, -2.8, -1.2, 0.0, 1.2, 2.8, 6.0])


class Approximation:
    """`latent` is what the sampler runs on: the `target`, on the hierarchy's `coordinates`."""

    def __init__(self, hierarchy: Hierarchy, coordinates: Coordinates, target: Target) -> None:
        members, self._coordinates = hierarchy.members, coordinates
        self.effects = np.concatenate([coordinates.places[x.symbol].ravel() for x in members])
        self.hyperparameters = np.delete(np.arange(target.size), self.effects)

        sizes = [member.symbol.size for member in members]
        priors = priors_of(members)
        designs = [
            reading.design([member.regressor for member in own_members])
            for reading, own_members, _ in hierarchy.predictors
        ]
        self._curvature = Curvature(
            designs[0] if len(designs) == 1 else sparse.csr_array(sparse.block_diag(designs)),
            np.repeat(np.arange(len(members)), sizes),
            priors.constraints,
            target.cost,
        )
        factors = substitute(priors.factors, coordinates.values)
        self._factors, self._multipliers = factors, priors.multipliers
        pattern, layout, self._known_weights = laid_out(
            priors, self._curvature, self.effects, self.hyperparameters
        )
        program = array_program(factors, coordinates.x, calls=_PROGRAM_CALLS)
        factor_count = sum(factor.size for factor in factors)
        coefficients = self.effects[np.repeat([member.is_fixed for member in members], sizes)]
        self._rows = Rows(hierarchy, coordinates)
        self._in_rows = np.flatnonzero(np.isin(self.hyperparameters, self._rows.read))
        self.latent = LatentTarget(target, program, factor_count, pattern, layout, coefficients)
        self.chain = Chain(self.latent, np.random.default_rng(0))  # to try the map with

    def fitted(self, points: FloatArray, spread: FloatArray | None = None) -> Quadratic | None:
        """The average quadratic over rows of points; None if it is not finite.

        With about each hyperparameter's sd as `spread`, it has the likelihood's trends too.
        """
        effects = self._effects_at(points)
        slopes = weights = np.zeros(1)
        for first, second in self._rows.derivatives(
            points, map(self._curvature.predictor, effects)
        ):
            slopes, weights = slopes + first, weights - second
        slopes, weights = slopes / len(points), weights / len(points)
        # A row that bends the wrong way, as an outlier does, has no weight. In a search from one
        # point it counts as lying 2 sds off, so that a step is bounded even if all rows do.
        weights = np.where(weights >= 0, weights, slopes**2 / 4 if len(points) == 1 else 0.0)
        try:
            values, ties = self._curvature.values(weights)
        except np.linalg.LinAlgError:
            return None
        gradient = in_order(self.latent.pattern, self._curvature.totals(slopes))
        at_mean = in_order(
            self.latent.pattern, self._curvature.times(values, ties, effects.mean(0))
        )
        if not np.isfinite(gradient + at_mean).all():
            return None
        all_weights = np.concatenate([values, ties, self._known_weights])
        no_trends = Trends(
            np.arange(0), np.zeros((0, 2)), np.zeros((0, 2, len(gradient))), np.zeros((0, 2))
        )
        quadratic = Quadratic(all_weights, len(values), gradient, at_mean, no_trends)
        if spread is not None:
            quadratic = self.with_straight_trends(quadratic, points, spread)
            if len(points) >= _POINTS_FOR_CURVED_TRENDS:
                quadratic = self._with_curved_trends(quadratic, points, spread)
        return quadratic

    def with_straight_trends(
        self, quadratic: Quadratic, points: FloatArray, spread: FloatArray
    ) -> Quadratic:
        """How the gradient changes across one sd either way, at the points' mean effects."""
        if not len(self._in_rows):
            return quadratic
        knots, moved = self._along_axes(points, spread, np.array([-1.0, 1.0]))
        predictor = self._curvature.predictor(self._effects_at(points).mean(0))
        derivatives = self._rows.derivatives(moved, repeat(predictor, len(moved)))
        gradients = np.array([self._curvature.totals(first) for first, _ in derivatives])
        return self._with_trends(quadratic, points, knots, gradients, np.zeros(len(moved)))

    def _with_curved_trends(
        self, straight: Quadratic, points: FloatArray, spread: FloatArray
    ) -> Quadratic:
        """Trends through further knots, measured where the straight ones take the effects.

        At fixed effects, a cutpoint or an intercept would show changes that the effects undo.
        """
        if not len(self._in_rows):
            return straight
        knots, moved = self._along_axes(points, spread, _KNOTS_IN_SDS)
        for point in moved:
            self.chain.place(straight, point[self.hyperparameters], 0 * straight.gradient)
            point[:] = self.chain.point
        effects, mean = self._effects_at(moved), self._effects_at(points).mean(0)
        gradients, totals = [], []
        for first, second in self._rows.derivatives(moved, map(self._curvature.predictor, effects)):
            gradients.append(self._curvature.totals(first))
            totals.append(-second.sum())
        by_knot = np.reshape(totals, knots.shape)
        growths = (by_knot / by_knot[:, _KNOTS_IN_SDS == 0]).ravel()
        values, later = np.split(straight.weights, [straight.curvature_count])
        ties = later[: len(self._curvature.tie_rows)]
        for gradient, growth, x in zip(gradients, growths, effects, strict=True):
            gradient += growth * self._curvature.times(values, ties, x - mean)
        return self._with_trends(straight, points, knots, np.array(gradients), np.log(growths))

    def _along_axes(
        self, points: FloatArray, spread: FloatArray, sds: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The knots of each hyperparameter in the rows, and the mean point moved to each knot."""
        centre, coordinates = points.mean(0), self.hyperparameters[self._in_rows]
        knots = centre[coordinates, None] + np.outer(spread[self._in_rows], sds)
        moved = np.tile(centre, (knots.size, 1))
        moved[np.arange(knots.size), np.repeat(coordinates, len(sds))] = knots.ravel()
        return knots, moved

    def _with_trends(
        self,
        quadratic: Quadratic,
        points: FloatArray,
        knots: FloatArray,
        gradients: FloatArray,
        log_curvatures: FloatArray,
    ) -> Quadratic:
        """If they are finite. The quadratic is the points' average, so they must average 0."""
        table = np.column_stack([in_order(self.latent.pattern, gradients), log_curvatures]).reshape(
            *knots.shape, -1
        )
        visited = points[:, self.hyperparameters[self._in_rows]].T
        for rows, own_knots, values in zip(table, knots, visited, strict=True):
            shares = [np.interp(values, own_knots, unit).mean() for unit in np.eye(len(own_knots))]
            rows -= shares @ rows
        trends = Trends(self._in_rows, knots, table[..., :-1].copy(), table[..., -1].copy())
        return quadratic._replace(trends=trends) if np.isfinite(table).all() else quadratic

    def _effects_at(self, points: FloatArray) -> FloatArray:
        """The effects times their scales in the predictor."""
        if not self._multipliers.any():
            return points[:, self.effects]
        factors = evaluate_draws(self._factors, {self._coordinates.x: points})
        return points[:, self.effects] * np.hstack(factors)[:, self._multipliers]
