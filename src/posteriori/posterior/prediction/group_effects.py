"""What the likelihood alone says of one grouping's effects, and how much the prior adds.

The effects are a matrix `u` of unconstrained coordinates. Arrays are shaped (draw, group,
coordinate). Each row of the data belongs to one group, so all groups are worked on at once.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import MultivariateNormal, MultivariateStudentT
from posteriori.distributions.structured import StructuredNormal
from posteriori.errors import ModelError
from posteriori.graph import (
    Node,
    Operand,
    as_node,
    evaluate_draws,
    substitute,
    symbol,
    symbols_in,
    value_and_gradient,
)
from posteriori.graph.indexing import at
from posteriori.graph.special import expit
from posteriori.model import Model, Unknown
from posteriori.posterior.prediction.populations import centres

Values: TypeAlias = Mapping[Node, FloatArray]

# Lengths below are in posterior sds, and gradients and curvatures in the matching units.
# The step of the central differences that give curvatures.
_DIFFERENCE_STEP = 1e-4
# Newton's steps. By then the trust region has grown past any finite maximum.
_MOST_STEPS = 60
# The first radius of the trust region.
_FIRST_RADIUS = 2.0
# A Newton step this short has converged.
_CONVERGED = 1e-5
# A gradient or a curvature this small is zero, to within the error of the differences.
_NEGLIGIBLE = 1e-6
# Floors that keep a level direction from a division by zero: in a step, and in a variance.
_LEAST_CURVATURE = 1e-9
_LEAST_PRECISION = 1e-12


class Pooling(NamedTuple):
    """For each group, the columns of `Shrinkage` that need the likelihood."""

    no_pooling: FloatArray
    complete_pooling: FloatArray
    population: FloatArray
    weight: FloatArray


class GroupEffects:
    """The `effects` of one grouping, and the expression that is `reported` for each group."""

    def __init__(self, model: Model, effects: Sequence[Unknown], reported: Node) -> None:
        self.effects = effects
        self.flat = symbol("u", (sum(effect.symbol.size for effect in effects),))
        values, log_jacobian = _constrained(effects, self.flat.reshape(len(reported), -1))
        terms = [
            *(unknown.log_prior() for unknown in model.unknowns if unknown not in effects),
            *model.factors,
            *(observation.log_likelihood() for observation in model.observations),
        ]
        likelihood = as_node(sum(term for term in terms if symbols_in([term]) & values.keys()))
        prior = as_node(sum(effect.log_prior() for effect in effects))
        likelihood, prior, total, self.reported = substitute(
            [likelihood, prior, as_node(np.sum(reported)), reported], values
        )
        self.likelihood_gradient = value_and_gradient(likelihood, self.flat)[1]
        self.prior_gradient = value_and_gradient(prior + log_jacobian, self.flat)[1]
        self.reported_gradient = value_and_gradient(total, self.flat)[1]
        self.centres = [as_node(centre) for centre in centres(effects).values()]

    def pooling(self, draws: Values, means: Values) -> Pooling:
        """While the likelihood is maximised, the other unknowns stay at their posterior means."""
        u = self._unconstrained([draws[effect.symbol] for effect in self.effects])
        mean, sd = u.mean(0, keepdims=True), u.std(0, keepdims=True)
        centre = self._unconstrained(evaluate_draws(self.centres, draws))
        self._require_separate_groups(mean, sd, means)
        unpooled = self._maximum_likelihood(mean, sd, means, pooled=False)
        pooled = self._maximum_likelihood(centre.mean(0, keepdims=True), sd, means, pooled=True)
        return Pooling(
            no_pooling=self._mean_reported(unpooled, means),
            complete_pooling=self._mean_reported(pooled, means),
            population=self._mean_reported(centre, draws),
            weight=self._weights(u, sd, draws),
        )

    def _unconstrained(self, values: Sequence[FloatArray]) -> FloatArray:
        parts = map(_unconstrain, self.effects, values)
        return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], -1)

    def _evaluate(self, node: Node, u: FloatArray, given: Values) -> FloatArray:
        (values,) = evaluate_draws([node], {**given, self.flat: u.reshape(len(u), -1)})
        return values.reshape(*u.shape[:2], -1)

    def _mean_reported(self, u: FloatArray, given: Values) -> FloatArray:
        return self._evaluate(self.reported, u, given).mean(0)[:, 0]

    def _curvature(
        self, gradient: Node, u: FloatArray, sd: FloatArray, given: Values
    ) -> FloatArray:
        """Each group's negative Hessian, in units of its posterior sds."""
        falls = []
        for unit in np.eye(u.shape[-1]):
            step = _DIFFERENCE_STEP * sd * unit
            below, above = (self._evaluate(gradient, side, given) for side in (u - step, u + step))
            falls.append(below - above)
        matrix = np.nan_to_num(np.stack(falls, -1) * sd[..., None] / (2 * _DIFFERENCE_STEP))
        return (matrix + matrix.mT) / 2

    def _require_separate_groups(self, u: FloatArray, sd: FloatArray, given: Values) -> None:
        """Moving a random half of the groups must leave the others' gradients as they were."""
        is_moved = np.random.default_rng(0).permutation(u.shape[1]) % 2 == 0
        before = self._evaluate(self.likelihood_gradient, u, given)
        after = self._evaluate(self.likelihood_gradient, u + sd * is_moved[:, None], given)
        change = np.abs(after - before) * sd
        if change[:, ~is_moved].max(initial=0) > _NEGLIGIBLE:
            raise ModelError("A row depends on several groups, so no group has rows of its own.")

    def _maximum_likelihood(
        self, u: FloatArray, sd: FloatArray, given: Values, pooled: bool
    ) -> FloatArray:
        """By Newton's steps in a trust region: of each group, or of a shift that all share.

        It is NaN where the likelihood rises for ever, or is level along some direction.
        """
        if pooled:
            sd = sd.mean(1, keepdims=True)
        radius = np.full((*sd.shape[:2], 1), _FIRST_RADIUS)
        last_step = np.zeros(sd.shape)
        for _ in range(_MOST_STEPS):
            gradient = np.nan_to_num(self._evaluate(self.likelihood_gradient, u, given) * sd)
            curvature = self._curvature(self.likelihood_gradient, u, sd, given)
            if pooled:
                gradient = gradient.sum(1, keepdims=True)
                curvature = curvature.sum(1, keepdims=True)
            eigenvalues, axes = np.linalg.eigh(curvature)
            along_axes = np.vecmat(gradient, axes) / np.maximum(
                np.abs(eigenvalues), _LEAST_CURVATURE
            )
            step = np.matvec(axes, along_axes)
            length = np.linalg.norm(step, axis=-1, keepdims=True)
            has_converged = length < _CONVERGED
            is_maximum = has_converged & (eigenvalues[..., :1] > _NEGLIGIBLE)
            steepest = np.abs(gradient).max(-1, keepdims=True)
            is_level = (eigenvalues[..., -1:] < _NEGLIGIBLE) & (steepest < _NEGLIGIBLE)
            if (has_converged | is_level).all():
                break
            turns_back = np.vecdot(step, last_step)[..., None] < 0
            radius *= np.where(turns_back, 0.5, 1.5)
            last_step = step * np.minimum(1, radius / np.maximum(length, 1e-300))
            u = u + last_step * sd
        return np.where(is_maximum, u, np.nan)

    def _weights(self, u: FloatArray, sd: FloatArray, draws: Values) -> FloatArray:
        """1 - (variance given the rows) / (variance in the population), averaged over draws.

        For one normal mean that is (n/σ²) / (n/σ² + 1/τ²).
        """
        from_rows = self._curvature(self.likelihood_gradient, u, sd, draws)
        from_prior = self._curvature(self.prior_gradient, u, sd, draws)
        direction = self._evaluate(self.reported_gradient, u, draws) * sd
        share_left = _variance(direction, from_rows + from_prior) / _variance(direction, from_prior)
        return np.clip(1 - share_left, 0, 1).mean(0)


def _variance(direction: FloatArray, precision: FloatArray) -> FloatArray:
    """dᵀ P⁻¹ d, the variance along a direction d under the precision P."""
    if precision.shape[-1] == 1:
        return direction[..., 0] ** 2 / np.maximum(precision[..., 0, 0], _LEAST_PRECISION)
    eigenvalues, axes = np.linalg.eigh(precision)
    return (np.vecmat(direction, axes) ** 2 / np.maximum(eigenvalues, _LEAST_PRECISION)).sum(-1)


def _bounds(effect: Unknown) -> tuple[Operand | None, Operand | None]:
    """The bounds of an effect's values, with None for an open end."""
    prior = effect.prior
    if isinstance(prior, MultivariateNormal | MultivariateStudentT):
        return None, None
    if isinstance(prior, StructuredNormal):
        raise ModelError(
            "Shrinkage is not defined for areas or relatives, which are drawn to each other and "
            "not to one centre."
        )
    refusal = ModelError(f"Shrinkage is not defined for {effect.name!r} ~ {prior!r}.")
    if prior.event_shape:
        raise refusal
    low, high = prior.support.low, prior.support.high
    if symbols_in([low, high]):
        raise refusal
    has_only_upper_bound = np.isinf(low).any() and not np.isinf(high).all()
    if has_only_upper_bound:
        raise refusal
    return None if np.isinf(low).any() else low, None if np.isinf(high).any() else high


def _constrained(effects: Sequence[Unknown], u: Node) -> tuple[dict[Node, Operand], Operand]:
    """Each effect in terms of its columns of `u`, and the log Jacobian of that map."""
    values: dict[Node, Operand] = {}
    log_jacobian: Operand = 0.0
    start = 0
    for effect in effects:
        stop = start + effect.symbol.size // len(u)
        own = as_node(at(u, slice(start, stop), 1)).reshape(effect.symbol.shape)
        low, high = _bounds(effect)
        if low is None:
            values[effect.symbol] = own
        elif high is None:
            values[effect.symbol] = low + np.exp(own)
            log_jacobian = log_jacobian + own.sum()
        else:
            values[effect.symbol] = low + (high - low) * expit(own)
            log_jacobian = log_jacobian + as_node(np.log(expit(own)) + np.log(expit(-own))).sum()
        start = stop
    return values, log_jacobian


def _unconstrain(effect: Unknown, x: FloatArray) -> FloatArray:
    """The inverse of `_constrained`. A draw that rounded to a bound stays finite."""
    low, high = _bounds(effect)
    if low is None:
        return x
    log_above = np.log(np.maximum(x - low, 1e-300))
    return log_above if high is None else log_above - np.log(np.maximum(high - x, 1e-16))
