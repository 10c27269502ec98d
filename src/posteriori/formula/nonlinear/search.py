"""The least-squares solutions of a curve, by Levenberg-Marquardt steps from many starts at once.

The objective is (n / 2) log RSS + Σ ((coefficient - centre) / sd)² / 2, which is the negative log
posterior with the noise profiled out and each stated prior taken as normal. Arrays have a leading
axis of starts. Nothing here is an estimate that is reported: it only places default priors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray

# Random points that are ranked by the shape of their curve, and the best of them that are followed
_CANDIDATES = 2048
_STARTS = 64
# Rows that the first steps use, and those on which the solutions are then settled
_FEW_ROWS = 48
_FEW_ROWS_PER_COEFFICIENT = 4
_MOST_ROWS = 2000
_FIRST_STEPS = 30
_LAST_STEPS = 100
_PROFILE_STEPS = 12
# Different ends of the first steps that are settled
_MOST_SOLUTIONS = 8
# In nats. A step that would gain less has converged; ends that differ by less may be the same.
_CONVERGED = 1e-6
_SAME_OBJECTIVE = 1e-2
# The relative step of a forward difference
_STEP = 1e-7
# An eigenvalue of the scaled curvature below this is that of a direction that the data leave open.
_LEVEL = 1e-9
# As a share of the outcome's sum of squares, the least RSS, so that an exact fit has a logarithm
_LEAST_RSS = 1e-24
# Of a random start: the chance of a positive sign, the sd of its log about a size from the data,
# and the chance that a coefficient with a prior is drawn from that instead
_POSITIVE_SHARE = 0.7
_LOG_JITTER = 0.2
_FROM_PRIOR_SHARE = 0.5
# Sizes that powers and shapes tend to have, whatever the units
_UNITLESS_SIZES = (0.1, 0.5, 1, 1, 2, 5)
# Marquardt's damping, beside a unit diagonal: at first, its factors after a step that gains and one
# that does not, and its floor, which is too small to hide a level direction
_FIRST_DAMPING = 1e-2
_AFTER_GAIN = 0.2
_AFTER_LOSS = 8.0
_LEAST_DAMPING = _LEVEL / 100
# Ends whose coefficients all agree within this share may be the same.
_SAME_COEFFICIENT = 0.1
# A coefficient with a larger share of its square in the level directions is left open.
_OPEN_SHARE = 0.01


class NormalPriors(NamedTuple):
    """For each coefficient: a normal prior, of precision 0 if there is none, and its bounds."""

    centre: FloatArray
    precision: FloatArray
    low: FloatArray
    high: FloatArray

    @property
    def is_fixed(self) -> BoolArray:
        """Which coefficients are held at a number."""
        return self.low == self.high


@dataclass(frozen=True)
class Problem:
    """`curve` takes a value of each parameter and of each of the `inputs` to the fitted value.

    Parameter k has the values `designs[k] @ coefficients + offsets[k]`, for its own coefficients.
    """

    curve: Callable[[Sequence[FloatArray], Sequence[FloatArray]], FloatArray]
    inputs: Sequence[FloatArray]
    designs: Sequence[FloatArray]
    offsets: Sequence[FloatArray]
    outcome: FloatArray
    weights: FloatArray
    priors: NormalPriors

    def of_rows(self, rows: IntArray) -> "Problem":
        """The problem of some rows."""
        return replace(
            self,
            inputs=[values[rows] for values in self.inputs],
            designs=[matrix[rows] for matrix in self.designs],
            offsets=[offset[rows] for offset in self.offsets],
            outcome=self.outcome[rows],
            weights=self.weights[rows],
        )

    def thinned(self, most: int) -> "Problem":
        """The problem of rows that spread evenly over the outcome's range, with the same weight."""
        if len(self.outcome) <= most:
            return self
        ranks = np.linspace(0, len(self.outcome) - 1, most).round().astype(int)
        few = self.of_rows(np.argsort(self.outcome, kind="stable")[ranks])
        return replace(few, weights=few.weights * self.weights.sum() / few.weights.sum())

    def parameters(self, points: FloatArray) -> list[FloatArray]:
        """Each parameter's values, shaped (start, row)."""
        ends = np.cumsum([matrix.shape[1] for matrix in self.designs])
        own = np.split(points, ends[:-1], axis=1)
        return [
            b @ x.T + offset for b, x, offset in zip(own, self.designs, self.offsets, strict=True)
        ]

    def fitted(self, parameters: Sequence[FloatArray]) -> FloatArray:
        """The curve, shaped (start, row)."""
        return self.curve(parameters, self.inputs)

    def slopes(self, parameters: Sequence[FloatArray], fitted: FloatArray) -> list[FloatArray]:
        """The curve's derivative in each parameter, shaped (start, row)."""
        found: list[FloatArray] = []
        for k, values in enumerate(parameters):
            size = np.abs(values).max(1, keepdims=True)
            step = _STEP * np.where(size > 0, size, 1.0)
            moved = self.fitted([*parameters[:k], values + step, *parameters[k + 1 :]])
            found.append(np.nan_to_num((moved - fitted) / step, posinf=0.0, neginf=0.0))
        return found

    def rss(self, fitted: FloatArray) -> FloatArray:
        """The weighted sum of squared residuals."""
        least = _LEAST_RSS * (self.outcome**2 @ self.weights)
        return np.maximum((self.outcome - fitted) ** 2 @ self.weights, least)

    def objective(self, points: FloatArray) -> FloatArray:
        """Infinite where the curve is undefined."""
        rss = self.rss(self.fitted(self.parameters(points)))
        penalty = (points - self.priors.centre) ** 2 @ self.priors.precision
        total = (self.weights.sum() * np.log(rss) + penalty) / 2
        return np.where(np.isfinite(total), total, np.inf)

    def quadratic(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The negative gradient of the objective, and Gauss-Newton's curvature."""
        parameters, priors = self.parameters(points), self.priors
        fitted = self.fitted(parameters)
        pairs = zip(self.slopes(parameters, fitted), self.designs, strict=True)
        jacobian = np.concatenate([slope[..., None] * matrix for slope, matrix in pairs], -1)
        jacobian[..., priors.is_fixed] = 0.0
        precisions = self.weights * (self.weights.sum() / self.rss(fitted))[:, None]
        weighted = jacobian * precisions[..., None]
        descent = np.vecmat(self.outcome - fitted, weighted)
        descent -= priors.precision * (points - priors.centre)
        curvature = weighted.mT @ jacobian + np.diag(priors.precision + priors.is_fixed)
        return np.nan_to_num(descent), np.nan_to_num(curvature)


class Solution(NamedTuple):
    """A local optimum. `open` flags the coefficients that the data and priors do not settle."""

    point: FloatArray
    objective: float
    curvature: FloatArray
    open: BoolArray

    @property
    def covariance(self) -> FloatArray:
        """The inverse of the curvature."""
        scaled, scales = _with_unit_diagonal(self.curvature)
        return np.linalg.inv(scaled) / np.outer(scales, scales)

    def distance_to(self, other: "Solution") -> float:
        """In standard errors of this solution."""
        difference = other.point - self.point
        return float(np.sqrt(difference @ self.curvature @ difference))


@np.errstate(all="ignore")
def solutions(problem: Problem, baselines: Sequence[range]) -> list[Solution]:
    """The optima that were found, the best first; none if the curve is undefined at all starts.

    The `baselines` are, for each parameter, those of its columns that add up to 1.
    """
    count = len(problem.priors.centre)
    few = problem.thinned(max(_FEW_ROWS, _FEW_ROWS_PER_COEFFICIENT * count))
    starts = _promising(few, _candidates(few, baselines))
    if not len(starts):
        return []
    ends, objectives, _ = _descend(few, starts, _FIRST_STEPS)
    many = problem.thinned(_MOST_ROWS)
    points, objectives, has_converged = _descend(many, _distinct(ends, objectives), _LAST_STEPS)
    _, curvatures = many.quadratic(points)
    return [
        Solution(points[k], objectives[k], curvatures[k], _open(curvatures[k], has_converged[k]))
        for k in np.argsort(objectives)
        if np.isfinite(objectives[k])
    ]


@np.errstate(all="ignore")
def profile(problem: Problem, best: Solution, place: int, shift: float) -> float:
    """How many nats are lost if one coefficient moves so far, and the others follow it."""
    priors = problem.priors
    column = best.covariance[:, place]
    along = np.clip(best.point + shift * column / column[place], priors.low, priors.high)
    is_held = np.arange(len(along)) == place
    low, high = (np.where(is_held, along, bound) for bound in (priors.low, priors.high))
    held = replace(problem.thinned(_MOST_ROWS), priors=priors._replace(low=low, high=high))
    starts = np.array([along, np.where(is_held, along, best.point)])
    return float(_descend(held, starts, _PROFILE_STEPS)[1].min() - best.objective)


def _candidates(problem: Problem, baselines: Sequence[range]) -> FloatArray:
    """Each parameter starts alike in all rows, near a size that the data or its prior suggest."""
    rng, priors = np.random.default_rng(0), problem.priors
    sizes = _sizes_in(problem)
    points = np.zeros((_CANDIDATES, len(priors.centre)))
    first = 0
    for matrix, baseline in zip(problem.designs, baselines, strict=True):
        signs = rng.choice([1, -1], _CANDIDATES, p=[_POSITIVE_SHARE, 1 - _POSITIVE_SHARE])
        values = signs * rng.choice(sizes, _CANDIDATES) * rng.lognormal(0, _LOG_JITTER, _CANDIDATES)
        if baseline:
            points[:, first + np.array(baseline)] = values[:, None]
        elif matrix.size:
            points[:, first] = values / (np.abs(matrix[:, 0]).mean() or 1.0)
        first += matrix.shape[1]
    has_prior = priors.precision > 0
    drawn = priors.centre + rng.standard_normal(points.shape) / np.sqrt(priors.precision)
    from_prior = has_prior & (rng.random(points.shape) < _FROM_PRIOR_SHARE)
    return np.clip(np.where(from_prior, drawn, points), priors.low, priors.high)


def _sizes_in(problem: Problem) -> FloatArray:
    """What a curve's parameters tend to be: levels, midpoints, widths, rates, and their logs.

    A size that is listed twice is drawn twice as often.
    """
    rise = np.ptp(problem.outcome)
    sizes = [*np.quantile(problem.outcome, [0, 0.5, 1, 1]), rise, rise]
    for values in problem.inputs:
        if (width := np.std(values)) > 0:
            low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
            sizes += [low, middle, middle, high, width, width / 3]
            sizes += [1 / width, 3 / width, 1 / middle, rise / width, middle / width]
    found = np.abs(sizes)
    found = found[np.isfinite(found) & (found > 0)]
    logs = np.abs(np.log(found)) + min(_UNITLESS_SIZES)  # so that none is 0
    return np.concatenate([found, found, logs, _UNITLESS_SIZES])


def _promising(problem: Problem, points: FloatArray) -> FloatArray:
    """Half for the curve's shape, since a step soon mends its height, and half for its fit."""
    fitted = problem.fitted(problem.parameters(points))
    centred = fitted - fitted.mean(1, keepdims=True)
    likeness = np.abs(centred @ problem.outcome) / np.linalg.norm(centred, axis=1)
    objectives = problem.objective(points)
    by_shape = np.argsort(-np.nan_to_num(likeness, posinf=0.0))[: _STARTS // 2]
    chosen = np.union1d(by_shape, np.argsort(objectives)[: _STARTS // 2])
    return points[chosen[np.isfinite(objectives[chosen])]]


def _descend(
    problem: Problem, starts: FloatArray, most_steps: int
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Where the starts end, their objectives, and whether they have converged."""
    priors = problem.priors
    points, objectives = starts.copy(), problem.objective(starts)
    damping = np.full(len(points), _FIRST_DAMPING)
    has_converged = np.zeros(len(points), bool)
    for _ in range(most_steps):
        moving = np.flatnonzero(~has_converged)
        if not moving.size:
            break
        descent, curvature = problem.quadratic(points[moving])
        scaled, scales = _with_unit_diagonal(curvature)
        damped = scaled + damping[moving, None, None] * np.eye(points.shape[1])
        step = np.linalg.solve(damped, (descent / scales)[..., None])[..., 0] / scales
        trials = np.clip(points[moving] + step, priors.low, priors.high)
        expected_gain = np.abs(np.vecdot(trials - points[moving], descent))
        trial_objectives = problem.objective(trials)
        is_better = trial_objectives < objectives[moving]
        has_converged[moving] = expected_gain < _CONVERGED
        points[moving[is_better]] = trials[is_better]
        objectives[moving[is_better]] = trial_objectives[is_better]
        factors = np.where(is_better, _AFTER_GAIN, _AFTER_LOSS)
        damping[moving] = np.maximum(damping[moving] * factors, _LEAST_DAMPING)
    return points, objectives, has_converged


def _with_unit_diagonal(curvature: FloatArray) -> tuple[FloatArray, FloatArray]:
    scales = np.sqrt(np.diagonal(curvature, axis1=-2, axis2=-1))
    scales = np.where(scales > 0, scales, 1.0)
    return np.nan_to_num(curvature / scales[..., None] / scales[..., None, :]), scales


def _distinct(points: FloatArray, objectives: FloatArray) -> FloatArray:
    """The best points that differ in their objective or in some coefficient."""
    kept: list[int] = []
    for k in np.argsort(objectives):
        is_level = np.abs(objectives[kept] - objectives[k]) < _SAME_OBJECTIVE
        is_near = np.isclose(points[kept], points[k], rtol=_SAME_COEFFICIENT, atol=0).all(1)
        if not (is_level & is_near).any():
            kept.append(k)
        if len(kept) == _MOST_SOLUTIONS:
            break
    return points[kept]


def _open(curvature: FloatArray, has_converged: bool) -> BoolArray:
    """A search that does not converge is running off along the most level direction."""
    values, vectors = np.linalg.eigh(_with_unit_diagonal(curvature)[0])
    is_level = values < _LEVEL
    is_level[0] |= not has_converged
    return (vectors[:, is_level] ** 2).sum(1) > _OPEN_SHARE
