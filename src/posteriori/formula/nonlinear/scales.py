"""Where each parameter of a curve lies and how far it may vary, or why only its author can say."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution
from posteriori.errors import ModelError, listed
from posteriori.formula.design.expressions import value_of
from posteriori.formula.design.matrix import design
from posteriori.formula.design.rows import Rows
from posteriori.formula.nonlinear.search import NormalPriors, Problem, Solution, profile, solutions
from posteriori.formula.notation.syntax import Tree, column
from posteriori.formula.outcomes.families import INVERSE_LINKS
from posteriori.formula.outcomes.parts import OutcomeParts
from posteriori.formula.outcomes.stated import LOCATION, WEIGHT_OPTIONS
from posteriori.formula.priors.defaults import WIDTH
from posteriori.formula.priors.text import Prior
from posteriori.formula.terms.coefficients import coefficient_parameters
from posteriori.formula.terms.curves import SCALES_KEY, Curve
from posteriori.formula.terms.predictor import offset_of
from posteriori.model.shrinkage import Shrinkage
from posteriori.notes import Topic

# In nats. Another optimum this close to the best would hold over 2% of the mass.
_RIVAL_WITHIN = 4.0
# In nats. A parameter that loses less at the edge of a default prior is bounded by that prior.
_UNBOUNDED_WITHIN = 3.0
# A parameter whose standard error is a smaller share of it is not running off.
_WELL_SETTLED = 0.2
# In standard errors. Solutions that are nearer to each other are the same one.
_SAME_SOLUTION = 1.0
# The interquartile range of a normal distribution, in sds
_NORMAL_IQR = 1.349
# The search holds a matrix of this order for each start.
_MOST_COEFFICIENTS = 100


def settle_scales(parts: OutcomeParts) -> None:
    """Have the memory hold the scale of each parameter, if the outcome has a curve."""
    for curve in parts.sides[LOCATION].called(Curve):
        if SCALES_KEY not in parts.rows.memory:
            parts.rows.memory[SCALES_KEY] = _CurveOnRows(curve, parts).scales()
        parts.note(
            f"Any default priors of {listed(curve.sides)} are centred on the least-squares fit to "
            "the first rows, and weigh less than a fifth of one row.",
            Topic.PRIORS,
        )


class _CurveOnRows:
    """A curve with the population-level part of each parameter's formula."""

    def __init__(self, curve: Curve, parts: OutcomeParts) -> None:
        self.curve, self.parts = curve, parts
        self.designs = [design(side.terms, parts.rows) for side in curve.sides.values()]
        self.coefficients = [
            coefficient
            for name, fixed in zip(curve.sides, self.designs, strict=True)
            for coefficient in coefficient_parameters(fixed.columns, parts.response(name))
        ]
        self.stated = list(map(parts.priors.stated.prior_of, self.coefficients))
        self.priors = NormalPriors(*np.reshape(list(map(_as_normal, self.stated)), (-1, 4)).T)

    def scales(self) -> dict[str, list[float]]:
        """The centre and spread of each parameter, and that they follow the data."""
        family = self.parts.family
        # The first parameter of a user's class need not rise with the outcome.
        if family.outcome not in ("numbers", "events") or family.is_own:
            return self._by_stated_priors(f"The {family.name} family has no least-squares fit.")
        if not 0 < len(self.coefficients) <= _MOST_COEFFICIENTS:
            return self._by_stated_priors(f"It has over {_MOST_COEFFICIENTS} coefficients.")
        problem = self._problem()
        found = solutions(problem, [fixed.baseline for fixed in self.designs])
        if not found:
            return self._by_stated_priors("It is undefined at every value that was tried.")
        best = found[0]
        if best.open.any():
            return self._by_stated_priors(
                f"The data do not settle {listed(self._names(best.open))}: they can change "
                "together, or grow without end, and the fit stays as good."
            )
        rival = next((other for other in found[1:] if _is_rival(other, best)), None)
        if rival is not None and any(prior is None for prior in self.stated):
            self._refuse_rivals(best, rival)
        if unbounded := self._unbounded(best, problem):
            raise ModelError(
                f"The curve {self.curve.text} fits about as well with {listed(unbounded)} far from "
                "the best fit, so a default prior would decide the answer. State a prior, as in "
                f"priors={{{unbounded[0]!r}: 'Normal(1, 2)'}}, or fit a simpler curve."
            )
        return self._about(best, problem)

    def _unbounded(self, best: Solution, problem: Problem) -> list[str]:
        """The coefficients without a stated prior that the data allow out where a default ends."""
        errors = np.sqrt(best.covariance.diagonal())
        reach = WIDTH * np.sqrt(problem.weights.sum()) * errors
        has_default = np.array([prior is None for prior in self.stated])
        is_vague = errors > _WELL_SETTLED * np.abs(best.point)
        is_intercept = np.array([x.kind == "intercept" for x in self.coefficients])
        return [
            self.coefficients[k].name
            for k in np.flatnonzero(has_default & is_vague & is_intercept).tolist()
            if min(profile(problem, best, k, side * reach[k]) for side in (1, -1))
            < _UNBOUNDED_WITHIN
        ]

    def _problem(self) -> Problem:
        parts, rows = self.parts, self.parts.rows
        outcome, trials = parts.outcome.values, parts.outcome.trials
        weights: FloatArray = np.ones(rows.count)
        for option in parts.options.keys() & WEIGHT_OPTIONS:
            weights = rows.counts(parts.options[option])
            weights = weights if option == "weights" else weights / (weights.mean() or 1.0)
        if trials is not None:
            outcome, weights = outcome / np.maximum(trials, 1), weights * (trials > 0)
        to_even_noise, from_link = self._working_scale(outcome)
        with np.errstate(all="ignore"):
            outcome = to_even_noise(outcome)
        sides = self.curve.sides.values()
        problem = Problem(
            lambda parameters, inputs: to_even_noise(from_link(self._value(parameters, inputs))),
            [_typical(part, rows) for part in self.curve.inputs],
            [fixed.matrix for fixed in self.designs],
            [np.broadcast_to(offset_of(side, rows), rows.count) for side in sides],
            outcome,
            weights,
            self.priors,
        )
        usable = np.flatnonzero((weights > 0) & np.isfinite(outcome))
        return problem.of_rows(usable) if usable.size else replace(problem, outcome=0 * weights)

    def _working_scale(
        self, outcome: FloatArray
    ) -> tuple[Callable[[FloatArray], FloatArray], Callable[[FloatArray], FloatArray]]:
        """The transformation that about evens out the noise, and the way from the curve to y."""
        family = self.parts.family
        inverse = INVERSE_LINKS[family.scale]

        def from_link(values: FloatArray) -> FloatArray:
            return np.asarray(inverse(values))

        if family.support.low == 0:
            return np.log, from_link
        are_counts = family.link == "log" and ((outcome >= 0) & (outcome % 1 == 0)).all()
        return (np.sqrt if are_counts else np.positive), from_link

    def _value(self, parameters: Sequence[FloatArray], inputs: Sequence[FloatArray]) -> FloatArray:
        parts = [*map(column, self.curve.sides), *self.curve.inputs]
        given = dict(zip(parts, [*parameters, *inputs], strict=True))
        return np.asarray(value_of(self.curve.call, given))

    @np.errstate(all="ignore")
    def _about(self, best: Solution, problem: Problem) -> dict[str, list[float]]:
        """A spread is the larger of two: the error of a parameter that a single row would leave,
        and the change that would move the curve by the outcome's own spread.
        """
        on_link = replace(problem, curve=self._value)
        parameters = on_link.parameters(best.point[None])
        slopes = on_link.slopes(parameters, on_link.fitted(parameters))
        shares = problem.weights / problem.weights.sum()
        covariance, first, scales = best.covariance, 0, {}
        for k, name in enumerate(self.curve.sides):
            means = shares @ problem.designs[k]
            own = slice(first, first + len(means))
            first += len(means)
            centre = float(means @ best.point[own])
            from_one_row = np.sqrt(problem.weights.sum() * (means @ covariance[own, own] @ means))
            steepness = np.sqrt(shares @ slopes[k][0] ** 2)
            to_move_curve = self.parts.scale.scale.spread / steepness if steepness else 1.0
            scales[name] = [centre, float(max(from_one_row, to_move_curve)), True]
        return scales

    def _by_stated_priors(self, reason: str) -> dict[str, list[float]]:
        """Without a solution, the sds of any groups follow the sizes that the priors allow."""
        lacking = self._names(np.array([prior is None for prior in self.stated], bool))
        if lacking:
            raise ModelError(
                f"The curve {self.curve.text} has no default priors. {reason} State priors for "
                f"{listed(lacking)}, as in priors={{{lacking[0]!r}: 'Normal(1, 2)'}}."
            )
        priors = self.priors
        sds = np.where(priors.precision > 0, priors.precision, np.inf) ** -0.5
        sizes = np.hypot(priors.centre, sds)
        owners = np.array([x.response.family_parameter for x in self.coefficients], object)
        return {
            name: [0.0, float(sizes[owners == name].max(initial=0)) or 1.0, False]
            for name in self.curve.sides
        }

    def _refuse_rivals(self, best: Solution, rival: Solution) -> NoReturn:
        errors = np.sqrt(best.covariance.diagonal())
        differs = np.abs(best.point - rival.point) > _SAME_SOLUTION * errors
        differs |= not differs.any()
        names = self._names(differs)
        first, second = (
            ", ".join(f"{name} = {x:.3g}" for name, x in zip(names, point[differs], strict=True))
            for point in (best.point, rival.point)
        )
        raise ModelError(
            f"The curve {self.curve.text} fits about as well at {first} as at {second}, so a "
            f"default prior would choose between them. State a prior for any of {listed(names)} "
            "that allows only the solution that you mean, or state priors for all."
        )

    def _names(self, chosen: np.ndarray) -> list[str]:
        return [self.coefficients[k].name for k in np.flatnonzero(chosen)]


def _typical(part: Tree, rows: Rows) -> FloatArray:
    return rows.variables[part][1][:, 0] if part in rows.uncertain else rows.numbers(part)


def _as_normal(prior: Prior | None) -> tuple[float, float, float, float]:
    """A prior's centre, precision and bounds."""
    if isinstance(prior, float):
        return prior, 0.0, prior, prior
    if not isinstance(prior, Distribution) or prior.batch_shape or prior.event_shape:
        return 0.0, 0.0, -np.inf, np.inf
    low, high = float(prior.support.low), float(prior.support.high)
    if not prior.proper or prior.support.discrete or isinstance(prior, Shrinkage):
        return 0.0, 0.0, low, high
    lower, median, upper = prior.quantile(np.array([0.25, 0.5, 0.75]))
    return median, (_NORMAL_IQR / (upper - lower)) ** 2, low, high


def _is_rival(other: Solution, best: Solution) -> bool:
    is_about_as_good = other.objective < best.objective + _RIVAL_WITHIN
    return is_about_as_good and not other.open.any() and best.distance_to(other) > _SAME_SOLUTION
