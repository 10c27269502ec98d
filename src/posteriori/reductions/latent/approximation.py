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
from posteriori.methods.latent.chain import LatentTarget
from posteriori.methods.latent.whitening import Layout, Quadratic, Trends
from posteriori.methods.target import Target
from posteriori.model import Coordinates
from posteriori.reductions.latent.curvature import Curvature
from posteriori.reductions.latent.precisions import Entries, entries_of, flat_factor, joined
from posteriori.reductions.latent.reading import Hierarchy, Member
from posteriori.reductions.latent.rows import Rows
from posteriori.sparse import Pattern

_PROGRAM_CALLS = 8000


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
        self.latent = LatentTarget(target, program, factor_count, pattern, layout, coefficients)

        self._rows = Rows(hierarchy, coordinates)
        self._in_rows = np.flatnonzero(np.isin(self.hyperparameters, self._rows.read))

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

    def fitted(self, points: FloatArray, knots: FloatArray | None = None) -> Quadratic | None:
        """The average quadratic over rows of points; None if it is not finite.

        Given rising rows of hyperparameters as `knots`, it has the likelihood's trends too.
        """
        effects = self._effects_at(points)
        slopes = weights = np.zeros(1)
        for first, second in self._rows.derivatives(
            points, map(self._curvature.predictor, effects)
        ):
            slopes, weights = slopes + first / len(points), weights - second / len(points)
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
        trends = self.trends(points, knots)
        return Quadratic(all_weights, len(values), gradient, at_mean, trends)

    def trends(self, points: FloatArray, knots: FloatArray | None) -> Trends:
        """Along each hyperparameter that the rows read, through the mean of the points."""
        order = len(self.latent.layout.signs)
        if knots is None or not len(self._in_rows):
            return Trends(np.arange(0), np.zeros((0, 2)), np.zeros((0, 2, order)), np.zeros((0, 2)))
        coordinates = self.hyperparameters[self._in_rows]
        knots = np.ascontiguousarray(knots[:, self._in_rows].T)
        moved = np.tile(points.mean(0), (*knots.shape, 1))
        moved[np.arange(len(knots)), :, coordinates] = knots
        predictor = self._curvature.predictor(self._effects_at(points).mean(0))
        derivatives = self._rows.derivatives(np.concatenate(moved), repeat(predictor, knots.size))
        table = np.array(
            [
                np.append(self._curvature.totals(first), np.log(-second.sum()))
                for first, second in derivatives
            ]
        ).reshape(*knots.shape, -1)
        # The quadratic is already the average over the points, so the trends must average 0 there.
        for rows, own_knots, values in zip(table, knots, points[:, coordinates].T, strict=True):
            shares = [np.interp(values, own_knots, unit).mean() for unit in np.eye(len(own_knots))]
            rows -= shares @ rows
        table = np.where(np.isfinite(table), table, 0.0)
        return Trends(self._in_rows, knots, self._in_order(table[..., :-1]), table[..., -1].copy())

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
