"""Survival curves and restricted means, averaged over rows as `means` are."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution
from posteriori.distributions.regression.followed import true_values
from posteriori.distributions.regression.hazards import ProportionalHazards
from posteriori.errors import ModelError
from posteriori.graph import Node, as_node
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.model import Labels
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.meaning import Scale
from posteriori.posterior.marginals.streaming import require_room
from posteriori.posterior.prediction import one_outcome
from posteriori.posterior.prediction.answers import means
from posteriori.posterior.prediction.answers.estimability import Estimability
from posteriori.posterior.prediction.answers.question import Question
from posteriori.posterior.prediction.answers.scenarios import Scenario, Scenarios
from posteriori.posterior.prediction.targets import outcome

# The share of each subgroup that outlives a time, shaped (subgroup, 1, draw).
_Curve: TypeAlias = Callable[[float], FloatArray]

# Times of one curve. Each takes a prediction of all the rows.
MOST_TIMES = 2000
# The relative error that is allowed in the area under a curve.
_AREA_TOLERANCE = 1e-5
# Beyond the observed times, each stretch of the area ends this many times as late as the last.
_STRETCH = 100
# A time may pass the last follow-up by this share, as one that was computed from it can.
_ROUNDING = 1e-9


def survival(
    fit: Fit, times: ArrayLike, question: Question, values: Iterable[object] | None = None
) -> Marginal:
    """The probability of outliving each time; `Posterior.survival` has the options."""
    fit, question = _of_one_outcome(fit, question)
    listed = _checked_times("times", times)
    if np.ndim(times) > 1 or not 1 <= len(listed) <= MOST_TIMES:
        raise ModelError(f"survival needs a list of 1 to {MOST_TIMES} times, not {len(listed)}.")

    def at_each_time(scenarios: Scenarios, scenario: Scenario) -> FloatArray:
        _require_follow_up(scenarios, max(listed))
        curve = _curve_of(scenarios, scenario)
        first = curve(listed[0])
        require_room(first.size, len(listed))
        return np.concatenate([first, *map(curve, listed[1:])], 1)

    axis = (Labels("time", np.asarray(times)),) if np.ndim(times) else ()
    return _of_curves(fit, question, values, at_each_time, Scale("survival", ""), axis)


def restricted_mean(
    fit: Fit, horizon: float, question: Question, values: Iterable[object] | None = None
) -> Marginal:
    """The area under the survival curve from 0 to the horizon, which is the mean of min(T, h)."""
    from scipy.integrate import quad_vec

    fit, question = _of_one_outcome(fit, question)
    if np.ndim(horizon) or not _checked_times("horizon", horizon)[0] > 0:
        raise ModelError(f"The horizon needs one time above 0, not {horizon!r}.")

    def area(scenarios: Scenarios, scenario: Scenario) -> FloatArray:
        """In u = √(t / horizon), which smooths the steep start of a falling hazard."""
        _require_follow_up(scenarios, horizon)
        lifetime = _lifetime(scenario)
        if isinstance(lifetime, ProportionalHazards) and scenarios.scale.logarithm is None:
            in_each_row = np.broadcast_to(lifetime.restricted_mean(horizon), scenarios.rows.count)
            return scenarios.draws_of(
                scenarios.average(scenario._replace(target=as_node(in_each_row)))
            )
        curve = _curve_of(scenarios, scenario)
        fitted = outcome(fit.model, question.var)
        assert not isinstance(fitted, Node)
        latest = float(np.max(np.abs(fitted.values), initial=1.0))
        stretches = max(0, math.ceil(math.log(horizon / latest, _STRETCH)))
        ends = np.sqrt(latest * float(_STRETCH) ** np.arange(stretches) / horizon)
        total, _ = quad_vec(
            lambda u: 2 * horizon * u * curve(horizon * u**2),
            0,
            1,
            epsrel=_AREA_TOLERANCE,
            norm="max",
            points=ends,
        )
        return np.asarray(total)

    scale = Scale("restricted mean", "", level=horizon)
    return _of_curves(fit, question, values, area, scale, ())


def _of_one_outcome(fit: Fit, question: Question) -> tuple[Fit, Question]:
    fit, var = one_outcome.about(fit, question.var)
    return fit, replace(question, var=var)


def _of_curves(
    fit: Fit,
    question: Question,
    values: Iterable[object] | None,
    summarise: Callable[[Scenarios, Scenario], FloatArray],
    scale: Scale,
    last_axes: tuple[Labels, ...],
) -> Marginal:
    """A summary of the average survival curve, for each value of the question's column."""
    settings = means.values_to_set(fit, question.column, values, question.data)
    scenarios = Scenarios(fit, question, settings[0])
    logarithm = scenarios.scale.logarithm
    _require_times(scenarios, needs_positive=scale.measure == "restricted mean")

    estimability = Estimability(scenarios, may_be_linear=False)
    cases = means.each_scenario(scenarios, settings, estimability)
    table = scenarios.stacked([summarise(scenarios, case) for case in cases], is_bounded=True)
    scale = replace(scale, outcome=logarithm.of if logarithm else scenarios.scale.outcome)
    labels = means.value_labels(question.column, settings)
    undetermined = estimability.of_means()
    return means.answer(scale.measure, table, scenarios, scale, labels, undetermined, last_axes)


def _curve_of(scenarios: Scenarios, scenario: Scenario) -> _Curve:
    lifetime, quick = _lifetime(scenario), scenarios.quick_means(scenario)
    logarithm = scenarios.scale.logarithm
    in_population = None if quick is None else quick.survival(lifetime)

    def curve(time: float) -> FloatArray:
        with np.errstate(all="ignore"):
            limit = time if logarithm is None else np.log(max(time, 0)) / np.log(logarithm.base)
            if in_population and time > 0:
                return scenarios.draws_of(scenarios.summed(scenario.model, in_population(limit)))
            alive = np.broadcast_to(np.exp(lifetime.log_sf(limit)), scenarios.rows.count)
        return scenarios.draws_of(scenarios.average(scenario._replace(target=as_node(alive))))

    return curve


def _lifetime(scenario: Scenario) -> Distribution:
    assert not isinstance(scenario.target, Node)
    return true_values(scenario.target.distribution)


def _require_follow_up(scenarios: Scenarios, time: float) -> None:
    """A Cox model's baseline has no form that would carry it past the data."""
    lifetime, logarithm = _lifetime(scenarios.first), scenarios.scale.logarithm
    if not isinstance(lifetime, ProportionalHazards):
        return
    last = lifetime.horizon if logarithm is None else logarithm.base**lifetime.horizon
    if time > last * (1 + _ROUNDING):
        raise ModelError(
            f"Follow-up ends at {last:g}, and a Cox model says nothing of later times such as "
            f"{time:g}. To go beyond, assume a form: the family weibull, lognormal or loglogistic."
        )


def _require_times(scenarios: Scenarios, needs_positive: bool) -> None:
    scale, target = scenarios.scale, scenarios.first.target
    is_amount = scale.measure in ("mean", "restricted mean")
    is_amount &= not isinstance(target, Node) and target.values.ndim == 1
    if not is_amount or not scale.has_ratios:
        raise ModelError(
            f"Survival needs an outcome of times, or their log, which {scale.outcome!r} is not. "
            'Fit one as in "Surv(time, event) ~ x".'
        )
    formula = formula_of(scenarios.fit.model)
    if formula is not None and not (family := formula.statement.main.family).has_tails:
        raise ModelError(
            f"Survival is not supported in the {family.name} family. For single rows, use "
            "1 - predict(rows).cdf(time)."
        )
    support = _lifetime(scenarios.first).support
    may_be_negative = not isinstance(support.low, Node) and np.any(support.low < 0)
    if needs_positive and (support.discrete or (may_be_negative and scale.logarithm is None)):
        raise ModelError(
            f"A restricted mean needs continuous times from 0 up, but the family of "
            f"{scale.outcome!r} gives others. Choose weibull, lognormal, gamma or exponential."
        )


def _checked_times(name: str, times: ArrayLike) -> list[float]:
    numbers = np.ravel(times)
    if numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all():
        raise ModelError(f"The {name} must be finite, and in the outcome's own units of time.")
    return list(numbers.astype(float).tolist())
