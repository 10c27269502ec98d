"""Predictive checks: whether the data look like data that the model would make."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.distributions.correlated.gaps import with_gaps_of
from posteriori.distributions.regression.followed import true_values
from posteriori.distributions.regression.hazards import ProportionalHazards
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of, has_sampling_weights
from posteriori.inference.solution import by_symbol
from posteriori.model import Observation
from posteriori.posterior.criticism.ancestral import prior_draws
from posteriori.posterior.criticism.findings import Findings
from posteriori.posterior.criticism.kaplan_meier import (
    CensoredValues,
    Censoring,
    completed,
    given_entry,
    intervals_of,
)
from posteriori.posterior.criticism.outcomes import is_seen_in_part
from posteriori.posterior.criticism.pointwise import count_of, observed, thinned
from posteriori.posterior.prediction.answers.rows import evenly_by_weight
from posteriori.posterior.prediction.one_outcome import as_simulated
from posteriori.posterior.prediction.targets import simulate
from posteriori.reductions.reduction import Values

# Each takes data sets along the first axis, and gives a number for each.
Statistic: TypeAlias = Callable[[FloatArray], FloatArray]
# A user's statistic takes one data set.
OwnStatistics: TypeAlias = Mapping[str, Callable[[FloatArray], float]]

# Simulated data sets: enough to see a tail of `_RARE`
_DRAWS = 1000
# A statistic is flagged if fewer than this share of simulations lie beyond it, on one side.
_RARE = 0.005
# Simulated values that are held at once (8 MB)
_BLOCK_NUMBERS = 1 << 20
# The largest sum of weights, since each counted row is simulated
_MOST_COUNTED = 10_000_000
# A Kaplan-Meier curve is compared where it has made these shares of its whole fall.
_SHARES_OF_FALL = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)
# Simulated data sets that rank the rows by their risk
_RISK_DRAWS = 100
_CURVE_DISTANCE = "distance of the curve"


class _Simulated(NamedTuple):
    """A statistic of the data and of each simulation, with what to try if the data's is extreme.

    A distance has no remedy for being low, and is then no problem.
    """

    observed: float
    simulated: FloatArray
    if_high: str = ""
    if_low: str | None = ""


class _Comparison(NamedTuple):
    """A statistic of the data, its median and 95% range in the simulations, and the tail share."""

    observed: float
    simulated: float
    lower: float
    upper: float
    tail: float


_SHAPE = "a family of another shape, or a transformed outcome"
_TAILS = "heavier tails, as in Student's t or the negative binomial"
_HAZARD = "a family of another shape, or a formula for its spread"
# What to try if the data's statistic is above the model's, and if it is below.
_REMEDIES = {
    "sd": (f"a family with more spread or {_TAILS}", "a family with less spread"),
    "skewness": (_SHAPE, _SHAPE),
    "minimum": ("a family with a lower bound, or a transformed outcome", _TAILS),
    "maximum": (_TAILS, "a family with an upper bound or lighter tails"),
    "share of zeros": ("po.ZeroInflated or the negative binomial", "po.Truncated"),
}
# A formula names its family, and takes no distribution.
_REMEDIES_OF_FORMULA = _REMEDIES | {
    "share of zeros": (
        'family="zero_inflated_poisson" or family="negative_binomial"',
        'family="hurdle_poisson"',
    )
}


def check(
    fit: Fit,
    statistics: OwnStatistics | None = None,
    *,
    prior: bool = False,
    var: str | None = None,
) -> Findings:
    """Compare statistics of the data with those of data simulated from the posterior.

    `prior=True` simulates from the prior. `statistics` adds functions of one data set, by name.
    `tail` is the share of simulations at least as far out as the data, on the nearer side.
    """
    fit.require_rows("check()")
    if statistics is not None and not (
        isinstance(statistics, Mapping) and all(map(callable, statistics.values()))
    ):
        raise ModelError('check takes functions by name, as in check({"range": np.ptp}).')
    own = {str(name): function for name, function in (statistics or {}).items()}
    fit = as_simulated(fit, var)
    observations, rng = observed(fit.model, var, "check()"), fit.settings.generator("predict", 1)
    if prior:
        values = prior_draws(fit.model, _DRAWS, rng, "check(prior=True)")
    else:
        values = thinned(by_symbol(fit.model, fit.solution.draws()), _DRAWS)
    remedies = _REMEDIES if formula_of(fit.model) is None else _REMEDIES_OF_FORMULA

    rows, names, problems, notes = [], [], [], []
    is_survey = has_sampling_weights(fit.model)
    if is_survey:
        notes.append("The data and the simulations are both weighed by the sampling weights.")
    for observation in (_as_simulated(variable, is_survey) for variable in observations):
        if is_seen_in_part(observation):
            found = _of_censored(completed(observation, values, rng), own, values, rng)
            notes.append(
                f"Some values of {observation.name!r} are censored, so the shares are "
                "Kaplan-Meier's, and the simulations are censored like the data."
            )
            if intervals_of(observation) is not None:
                notes.append("The model itself places each value within its interval.")
        else:
            found = _of_complete(observation, own, values, rng, remedies)
        for name, statistic in found.items():
            row, is_high = _compared(statistic)
            rows.append(row)
            names.append(name if len(observations) == 1 else f"{name} of {observation.name}")
            if row.tail < _RARE:
                remedy = (statistic.if_high if is_high else statistic.if_low) or ""
                remedy = _remedy_of_prior(name, is_high) if prior else remedy
                problems.append(_problem(observation.name, name, row, is_high, remedy))
    if not problems:
        notes.append("In these respects the data look like data that the model would make.")
    columns = dict(zip(_Comparison._fields, np.transpose(rows), strict=True))
    title = f"{'Prior' if prior else 'Posterior'} predictive check, by {count_of(values)} data sets"
    return Findings(title, "statistic", names, columns, problems, notes)


def _compared(statistic: _Simulated) -> tuple[_Comparison, bool]:
    """The row of the table, and whether the data lie above most simulations."""
    data, simulated = statistic.observed, statistic.simulated
    # An undefined statistic counts for both sides.
    above = float(np.mean(~(simulated < data)))
    below = 1.0 if statistic.if_low is None else float(np.mean(~(simulated > data)))
    median, lower, upper = np.quantile(simulated, [0.5, 0.025, 0.975], method="nearest")
    return _Comparison(data, median, lower, upper, min(above, below, 0.5)), above < below


def _as_simulated(observation: Observation, is_survey: bool) -> Observation:
    """Each row as often as its weight says. A survey's row was seen once, and keeps its weight."""
    if (weights := observation.weights) is None:
        return observation
    if not weights.any():
        raise ModelError(
            f"No value of {observation.name!r} has been seen, so there is none to check. Use "
            "predict() to see what a prior claims, or check(prior=True) on a fit to set the data "
            "against it."
        )
    if is_survey:
        return observation.take(np.flatnonzero(weights))
    if weights.ndim != 1 or np.any(weights % 1) or weights.sum() > _MOST_COUNTED:
        raise ModelError(
            f"check() simulates each row as often as it counts, so the weights of "
            f"{observation.name!r} must be whole numbers, one per row, that sum to at most "
            f"{_MOST_COUNTED:,}. Check a fit without them."
        )
    rows = np.repeat(np.arange(len(weights)), weights.astype(int))
    return replace(observation, weights=None).take(rows)


def _representative(observation: Observation) -> IntArray | slice:
    """For statistics that take no weights: a survey's rows, resampled at even steps of weight."""
    if (weights := observation.weights) is None:
        return slice(None)
    return evenly_by_weight(weights, len(weights))


def _data_sets(
    observation: Observation, values: Values, rng: np.random.Generator
) -> Iterator[FloatArray]:
    """A simulated data set for each draw, a few at a time, shaped (set, value)."""
    sets_at_once = max(1, _BLOCK_NUMBERS // observation.values.size)
    for first in range(0, count_of(values), sets_at_once):
        part = {symbol: draws[first : first + sets_at_once] for symbol, draws in values.items()}
        data_sets = simulate(observation, part, count_of(part), rng).reshape(count_of(part), -1)
        yield with_gaps_of(observation.values, data_sets)


@np.errstate(all="ignore")
def _of_complete(
    observation: Observation,
    own: OwnStatistics,
    values: Values,
    rng: np.random.Generator,
    remedies: Mapping[str, tuple[str, str]],
) -> dict[str, _Simulated]:
    """Moments and extremes, and the user's own statistics."""
    statistics = _usual_statistics(observation)
    statistics |= {name: _per_data_set(function, observation) for name, function in own.items()}
    simulated: dict[str, list[FloatArray]] = {name: [] for name in statistics}
    for data_sets in _data_sets(observation, values, rng):
        for name, statistic in statistics.items():
            simulated[name].append(statistic(data_sets))
    data = observation.values.reshape(1, -1)
    return {
        name: _Simulated(
            float(statistic(data)[0]), np.concatenate(simulated[name]), *remedies.get(name, ())
        )
        for name, statistic in statistics.items()
    }


def _usual_statistics(observation: Observation) -> dict[str, Statistic]:
    y = observation.values
    if y.size == 1:
        return {"value": lambda x: x[:, 0]}
    if observation.distribution.event_shape and observation.batch_shape:
        width = y[0].size
        return {
            f"{name} of column {column}": partial(_of_column, function, column, width)
            for column in range(width)
            if not np.isnan(y.reshape(-1, width)[:, column]).all()
            for name, function in (("mean", np.nanmean), ("sd", np.nanstd))
        }
    if (is_missing := np.isnan(y).ravel()).any():  # one vector with gaps
        of_seen = _statistics_of_values(observation)
        return {name: partial(_of_seen, x, ~is_missing) for name, x in of_seen.items()}
    return _statistics_of_values(observation)


def _of_seen(statistic: Statistic, is_seen: BoolArray, x: FloatArray) -> FloatArray:
    return statistic(x[:, is_seen])


def _statistics_of_values(observation: Observation) -> dict[str, Statistic]:
    support = observation.distribution.support
    mean: Statistic = partial(np.average, axis=1, weights=observation.weights)
    found = {"mean": mean}
    high = getattr(support, "high", None)
    is_binary = support.discrete and type(high) is float and high == 1
    if is_binary:
        return found
    rows = _representative(observation)
    found["sd"] = lambda x: np.sqrt(mean((x - mean(x)[:, None]) ** 2))
    found["skewness"] = partial(_skewness, mean)
    found |= {"minimum": lambda x: x[:, rows].min(1), "maximum": lambda x: x[:, rows].max(1)}
    if support.discrete and np.any(support.contains(0)):
        found["share of zeros"] = lambda x: mean(1.0 * (x == 0))
    return found


def _of_column(
    function: Callable[..., FloatArray], column: int, width: int, x: FloatArray
) -> FloatArray:
    return function(x[:, column::width], axis=1)


def _skewness(mean: Statistic, x: FloatArray) -> FloatArray:
    deviations = x - mean(x)[:, None]
    squares = deviations**2
    return np.nan_to_num(mean(squares * deviations) / mean(squares) ** 1.5)


def _per_data_set(function: Callable[[FloatArray], float], observation: Observation) -> Statistic:
    shape, rows = observation.values.shape, _representative(observation)

    def statistic(x: FloatArray) -> FloatArray:
        found = np.array([function(data.reshape(shape)) for data in x[:, rows]], dtype=float)
        if found.ndim > 1:
            raise ModelError(f"A statistic must give one number, not shape {found.shape[1:]}.")
        return found

    return statistic


@np.errstate(all="ignore")
def _of_censored(
    observation: Observation, own: OwnStatistics, values: Values, rng: np.random.Generator
) -> dict[str, _Simulated]:
    """Points of the Kaplan-Meier curve, and the user's statistics of the values as recorded."""
    data = CensoredValues.of(observation)
    lifetime = true_values(observation.distribution)
    is_rounded_up = isinstance(lifetime, ProportionalHazards) and lifetime.window is not None
    times = _compared_times(data, observation.weights, is_rounded_up)
    observation = given_entry(observation)
    for_risk = np.concatenate(list(_data_sets(observation, thinned(values, _RISK_DRAWS), rng)))
    censor = Censoring(data, for_risk)
    statistics = [_per_data_set(function, observation) for function in own.values()]
    is_discrete = observation.distribution.support.discrete

    def measured(censored: CensoredValues) -> FloatArray:
        recorded = np.maximum(censored.times, censored.start)
        recorded = censored.sign * (np.ceil(recorded) if is_discrete else recorded)
        of_own = [statistic(recorded[None])[0] for statistic in statistics]
        return np.append(censored.curve(observation.weights).at(times), of_own)

    seen = measured(data)
    data_sets = (one for block in _data_sets(observation, values, rng) for one in block)
    simulated = np.array([measured(censor.applied(data_set, rng)) for data_set in data_sets])

    found, side = {}, "above" if data.sign > 0 else "below"
    for place, time in enumerate(times):
        name = f"share {side} {data.sign * time:z.{_digits_apart(times)}g}"
        found[name] = _Simulated(seen[place], simulated[:, place], _HAZARD, _HAZARD)
    distances = _distances(np.vstack([seen, simulated])[:, : len(times)])
    found[_CURVE_DISTANCE] = _Simulated(distances[0], distances[1:], _HAZARD, None)
    for place, name in enumerate(own, len(times)):
        found[name] = _Simulated(seen[place], simulated[:, place])
    return found


def _compared_times(
    data: CensoredValues, weights: FloatArray | None, is_rounded_up: bool
) -> FloatArray:
    """Times along the curve's fall, each halfway to the next value, in case values are rounded.

    A model that takes them as rounded up is compared at the values themselves.
    """
    curve, recorded = data.curve(weights), np.unique(data.times)
    if not curve.times.size:
        return np.median(recorded, keepdims=True)
    fall = 1 - curve.shares
    events = curve.times[fall.searchsorted(np.multiply(_SHARES_OF_FALL, fall[-1]))]
    events = np.unique(np.maximum(events, data.start))
    following = recorded[np.minimum(recorded.searchsorted(events, "right"), len(recorded) - 1)]
    return events if is_rounded_up else (events + following) / 2


def _digits_apart(times: FloatArray) -> int:
    """The fewest significant digits, from 3 up, that tell the times apart."""
    enough = (n for n in range(3, 17) if len({f"{time:.{n}g}" for time in times}) == len(times))
    return max(next(enough, 17), len(f"{np.abs(times).max():.0f}"))


def _distances(curves: FloatArray) -> FloatArray:
    """Each curve's Mahalanobis distance from their mean.

    The parameters can raise or tilt a curve, which widens the range of every single point. This
    finds a wrong shape that stays within all those ranges.
    """
    deviations = curves - curves.mean(0)
    precision = np.linalg.pinv(deviations.T @ deviations / len(curves), hermitian=True)
    return np.sqrt(np.abs(np.sum(deviations @ precision * deviations, axis=1)))


def _remedy_of_prior(name: str, is_high: bool) -> str:
    too_wide = (name, is_high) in (("sd", False), ("minimum", True), ("maximum", False))
    return "narrower priors, unless such data seem possible" if too_wide else "wider priors"


def _problem(variable: str, name: str, row: _Comparison, is_high: bool, remedy: str) -> str:
    return (
        f"The {name} of {variable!r} is {row.observed:.4g}, {'higher' if is_high else 'lower'} "
        f"than in {1 - row.tail:.1%} of the simulations, which mostly give {row.lower:.4g} to "
        f"{row.upper:.4g}. "
        + (f"Try {remedy}." if remedy else "The model misses this feature of the data.")
    )
