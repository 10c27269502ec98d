"""`Approximation`: the effects' Gaussian approximation, laid out for the sampler, and its fit.

The log likelihood is replaced by its average quadratic over some points. With the mean gradient g
and curvature -W of the rows, about the mean effects m, it is

    (A'g + A'WA m)'x - x'A'WA x / 2,

where x is each effect times its scale in the predictor. The priors' precisions are exact. Several
predictors count as further rows.
"""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
from scipy import sparse

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.kernel import array_program
from posteriori.graph import Node, as_node, evaluate_draws, substitute
from posteriori.graph.structure import positions_of
from posteriori.linalg import pivot_columns
from posteriori.methods.latent.chain import Chain, LatentTarget
from posteriori.methods.latent.whitening import Layout, Quadratic, Trends
from posteriori.methods.target import Target
from posteriori.model import Coordinates
from posteriori.reductions.latent.curvature import Curvature
from posteriori.reductions.latent.precisions import Entries, entries_of, flat_factor, joined
from posteriori.reductions.latent.reading import Hierarchy, Member
from posteriori.reductions.latent.rows import Rows
from posteriori.sparse import Pattern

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
        constraints = _constraints_of(members)
        designs = [
            reading.design([member.regressor for member in own_members])
            for reading, own_members, _ in hierarchy.predictors
        ]
        self._curvature = Curvature(
            designs[0] if len(designs) == 1 else sparse.csr_array(sparse.block_diag(designs)),
            np.repeat(np.arange(len(members)), sizes),
            constraints,
            target.cost,
        )
        factors, prior, self._multipliers = _priors_of(members)
        factors = substitute(factors, coordinates.values)
        self._factors = factors if self._multipliers.any() else factors[:1]
        pattern, layout, self._known_weights = self._laid_out(prior, constraints, target.size)
        program = array_program(factors, coordinates.x, calls=_PROGRAM_CALLS)
        factor_count = sum(factor.size for factor in factors)
        coefficients = self.effects[np.repeat([member.is_fixed for member in members], sizes)]
        self._rows = Rows(hierarchy, coordinates)
        self._in_rows = np.flatnonzero(np.isin(self.hyperparameters, self._rows.read))
        self.latent = LatentTarget(target, program, factor_count, pattern, layout, coefficients)
        self.chain = Chain(self.latent, np.random.default_rng(0))  # to try the map with

    def _laid_out(
        self, prior: Entries, constraints: sparse.csr_array, spare: int
    ) -> tuple[Pattern, Layout, FloatArray]:
        """Also gives the weights that follow those of the curvature and its ties."""
        curvature = self._curvature
        further = np.arange(curvature.width, curvature.size)
        multipliers = np.r_[self._multipliers, np.zeros(len(further), int)]
        rows, columns, tied = curvature.rows, curvature.columns, curvature.tie_columns
        own = constraints.tocoo()
        first_tie = curvature.size + own.shape[0]
        entries = joined(
            [
                entries_of(rows, columns, 0.0, multipliers[rows], multipliers[columns]),
                entries_of(first_tie + curvature.tie_rows, tied, 0.0, 0, multipliers[tied]),
                entries_of(first_tie + np.arange(len(further)), further, -1.0, 0, 0),
                entries_of(curvature.size + own.row, own.col, own.data, 0, 0),
                prior,
            ]
        )
        order = first_tie + len(further)
        places = entries.rows, entries.columns
        whole = sparse.csr_array((np.ones(len(entries.rows)), places), shape=(order, order))
        last = np.r_[pivot_columns(constraints) if own.shape[0] else np.arange(0), further]
        elements = slice(curvature.size)
        pattern = Pattern(whole[elements, elements], whole[curvature.size :, elements], last=last)

        def in_order(values: IntArray, otherwise: int) -> IntArray:
            ordered = np.full(order, otherwise, np.uint32)
            ordered[pattern.ranks[: len(values)]] = values
            return ordered

        diagonal = np.arange(curvature.size)
        constraint_rows = pattern.constraint_rows
        layout = Layout(
            nodes=pattern.nodes,
            signs=pattern.signs,
            coordinates=in_order(self.effects, spare),
            hyperparameters=self.hyperparameters,
            places=pattern.places_of(*places).astype(np.uint32),
            left=entries.left.astype(np.uint32),
            right=entries.right.astype(np.uint32),
            diagonal_places=pattern.places_of(diagonal, diagonal),
            multipliers=in_order(multipliers, 0),
            constraint_starts=constraint_rows.indptr.astype(np.uint32),
            constraint_columns=constraint_rows.indices.astype(np.uint32),
            constraint_places=constraint_rows.data.astype(np.uint32),
        )
        return pattern, layout, entries.weights[len(rows) + len(tied) :]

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
        gradient = self._in_order(self._curvature.totals(slopes))
        at_mean = self._in_order(self._curvature.times(values, ties, effects.mean(0)))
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
        table = np.column_stack([self._in_order(gradients), log_curvatures]).reshape(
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

    def _in_order(self, values: FloatArray) -> FloatArray:
        """The last axis in the order of elimination, with 0 for the constraints."""
        ranks = self.latent.pattern.ranks
        ordered = np.zeros((*values.shape[:-1], len(ranks)))
        ordered[..., ranks[: values.shape[-1]]] = values
        return ordered


def _constraints_of(members: Sequence[Member]) -> sparse.csr_array:
    """The constraints of all the priors, over the members' elements one after another."""
    blocks = [
        sparse.csr_array((0, member.symbol.size))
        if member.precision.constraints is None
        else member.precision.constraints
        for member in members
    ]
    return sparse.csr_array(sparse.block_diag(blocks))


def _priors_of(members: Sequence[Member]) -> tuple[list[Node], Entries, IntArray]:
    """All factors, the joint precision's entries, and each element's factor in the predictor."""
    factors, parts, multipliers = [as_node(np.ones(1))], [], []
    first_element = 0
    for member in members:
        rows, columns, weights, *own_factors = member.precision.entries
        before = sum(factor.size for factor in factors) - 1
        left, right = (np.where(own > 0, own + before, 0) for own in own_factors)
        parts.append(Entries(rows + first_element, columns + first_element, weights, left, right))
        factors += member.precision.factors
        first_element += member.symbol.size

        own_multipliers = np.zeros((), int)
        if (scale := member.regressor.scale) is not None:
            own_multipliers = sum(factor.size for factor in factors) + positions_of(scale.shape)
            factors.append(flat_factor(scale))
        multipliers.append(np.broadcast_to(own_multipliers, member.symbol.shape).ravel())
    return factors, joined(parts), np.concatenate(multipliers)
