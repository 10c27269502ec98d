"""Predictive checks: whether the data look like data that the model would make."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.distributions import Censored
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.solution import by_symbol
from posteriori.model import Observation
from posteriori.model.model import given_draws, rows_of
from posteriori.posterior.criticism.ancestral import prior_draws
from posteriori.posterior.criticism.findings import Findings
from posteriori.posterior.criticism.outcomes import censoring
from posteriori.posterior.criticism.pointwise import count_of, observed, thinned
from posteriori.posterior.prediction.predictive import simulate
from posteriori.reductions.reduction import Values

# Each takes data sets along the first axis, and gives a number for each.
Statistic = Callable[[np.ndarray], np.ndarray]

# Simulated data sets: enough to see a tail of `_RARE`
_DRAWS = 1000
# A statistic is flagged if fewer than this share of simulations lie beyond it, on one side.
_RARE = 0.005
# Simulated values that are held at once (8 MB)
_BLOCK_NUMBERS = 1 << 20
# The largest sum of weights, since each counted row is simulated
_MOST_COUNTED = 10_000_000


class _Comparison(NamedTuple):
    """A statistic of the data, its median and 95% range in the simulations, and the tail share."""

    observed: float
    simulated: float
    lower: float
    upper: float
    tail: float


_SHAPE = "a family of another shape, or a transformed outcome"
_TAILS = "heavier tails, as in Student's t or the negative binomial"
# What to try if the data's statistic is above the model's, and if it is below.
_REMEDIES = {
    "sd": (f"a family with more spread or {_TAILS}", "a family with less spread"),
    "skewness": (_SHAPE, _SHAPE),
    "minimum": ("a family with a lower bound, or a transformed outcome", _TAILS),
    "maximum": (_TAILS, "a family with an upper bound or lighter tails"),
    "share of zeros": ("po.ZeroInflated or the negative binomial", "po.Truncated"),
}


def check(
    fit: Fit,
    statistics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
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
    observations, rng = observed(fit.model, var, "check()"), fit.settings.generator("predict", 1)
    if prior:
        values = prior_draws(fit.model, _DRAWS, rng, "check(prior=True)")
    else:
        values = thinned(by_symbol(fit.model, fit.solution.draws()), _DRAWS)
    rows: list[_Comparison] = []
    names, problems, notes = [], [], []
    for observation in map(_counted_out, observations):
        chosen = _statistics(observation) | {
            str(name): _per_data_set(function, observation)
            for name, function in (statistics or {}).items()
        }
        for name, (data, replicated) in _simulated(observation, chosen, values, rng).items():
            above, below = (
                float(np.mean(~(replicated < data))),
                float(np.mean(~(replicated > data))),
            )
            median, lower, upper = np.quantile(replicated, [0.5, 0.025, 0.975], method="nearest")
            rows.append(_Comparison(data.mean(), median, lower, upper, min(above, below, 0.5)))
            names.append(name if len(observations) == 1 else f"{name} of {observation.name}")
            if min(above, below) < _RARE:
                problems.append(
                    _problem(observation.name, name, rows[-1], bool(above < below), prior)
                )
        if censoring(observation).any():
            notes.append(
                f"Censored values of {observation.name!r} were drawn from beyond their limits."
            )
    if not problems:
        notes.append("In these respects the data look like data that the model would make.")
    keys = ("observed", "simulated", "lower", "upper", "tail")
    columns = dict(zip(keys, np.transpose(rows), strict=True))
    title = f"{'Prior' if prior else 'Posterior'} predictive check, by {count_of(values)} data sets"
    return Findings(title, "statistic", names, columns, problems, notes)


def _counted_out(observation: Observation) -> Observation:
    """Each row as often as its weight says."""
    if (weights := observation.weights) is None:
        return observation
    if not weights.any():
        raise ModelError(
            f"No value of {observation.name!r} has been seen, so there is none to check. Use "
            "predict() to see what a prior claims, or check(prior=True) on a fit to set the data "
            "against it."
        )
    if weights.ndim != 1 or np.any(weights % 1) or weights.sum() > _MOST_COUNTED:
        raise ModelError(
            f"check() simulates each row as often as it counts, so the weights of "
            f"{observation.name!r} must be whole numbers, one per row, that sum to at most "
            f"{_MOST_COUNTED:,}. Check a fit without them."
        )
    rows = np.repeat(np.arange(len(weights)), weights.astype(int))
    distribution = rows_of(observation.distribution, rows, 1, len(weights))
    return replace(
        observation, values=observation.values[rows], distribution=distribution, weights=None
    )


def _statistics(observation: Observation) -> dict[str, Statistic]:
    y, is_discrete = observation.values, observation.distribution.support.discrete
    if y.size == 1:
        return {"value": lambda x: x[:, 0]}
    if observation.distribution.event_shape and observation.batch_shape:
        width = y[0].size
        return {
            f"{name} of column {k}": lambda x, f=function, k=k: f(x[:, k::width], axis=1)  # type: ignore[misc]
            for k in range(width)
            for name, function in (("mean", np.mean), ("sd", np.std))
        }
    found: dict[str, Statistic] = {"mean": lambda x: x.mean(1)}
    high = getattr(observation.distribution.support, "high", None)
    if is_discrete and type(high) is float and high == 1:
        return found
    found |= {"sd": lambda x: x.std(1), "skewness": _skewness}
    found |= {"minimum": lambda x: x.min(1), "maximum": lambda x: x.max(1)}
    if is_discrete and np.any(observation.distribution.support.contains(0)):
        found["share of zeros"] = lambda x: np.mean(x == 0, axis=1)
    return found


def _skewness(x: np.ndarray) -> np.ndarray:
    deviations = x - x.mean(1, keepdims=True)
    squares = deviations**2
    return np.nan_to_num(np.mean(squares * deviations, axis=1) / squares.mean(1) ** 1.5)


def _per_data_set(function: Callable[[np.ndarray], float], observation: Observation) -> Statistic:
    def statistic(x: np.ndarray) -> np.ndarray:
        found = np.array(
            [function(data.reshape(observation.values.shape)) for data in x], dtype=float
        )
        if found.ndim > 1:
            raise ModelError(f"A statistic must give one number, not shape {found.shape[1:]}.")
        return found

    return statistic


@np.errstate(all="ignore")
def _simulated(
    observation: Observation,
    statistics: dict[str, Statistic],
    values: Values,
    rng: np.random.Generator,
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each statistic of the data and of the simulations, a few of which are held at a time."""
    block, sides = max(1, _BLOCK_NUMBERS // observation.values.size), censoring(observation)
    found: dict[str, tuple[list[np.ndarray], list[np.ndarray]]] = {
        name: ([], []) for name in statistics
    }
    for first in range(0, count_of(values), block):
        part = {symbol: draws[first : first + block] for symbol, draws in values.items()}
        replicated, data = (
            simulate(observation, part, count_of(part), rng),
            observation.values[None],
        )
        if sides.any():
            data = _completed(observation, sides, part, rng)
        for name, statistic in statistics.items():
            for results, sets in zip(found[name], (data, replicated), strict=True):
                computed = statistic(sets.reshape(len(sets), -1))
                results.append(np.broadcast_to(computed, len(replicated)))
    return {name: (np.concatenate(a), np.concatenate(b)) for name, (a, b) in found.items()}


def _completed(
    observation: Observation, sides: np.ndarray, values: Values, rng: np.random.Generator
) -> np.ndarray:
    """The data with a draw from beyond its limit in place of each censored value."""
    assert isinstance(observation.distribution, Censored)
    true = given_draws(observation.distribution.distribution, values, sides.ndim)
    below = true.cdf(observation.values - true.support.discrete * (sides > 0))
    shares = rng.random((count_of(values), *sides.shape))
    places = np.where(sides > 0, below + (1 - below) * shares, below * shares)
    drawn = true.quantile(np.clip(places, 1e-300, 1 - 1e-16))
    beyond = np.where(
        sides > 0, np.maximum(drawn, observation.values), np.minimum(drawn, observation.values)
    )
    return np.where(sides == 0, observation.values, beyond)


def _problem(variable: str, name: str, row: _Comparison, is_high: bool, prior: bool) -> str:
    if_high, if_low = _REMEDIES.get(name, ("", ""))
    remedy = if_high if is_high else if_low
    if prior:
        too_wide = (name, is_high) in (("sd", False), ("minimum", True), ("maximum", False))
        remedy = "narrower priors, unless such data seem possible" if too_wide else "wider priors"
    return (
        f"The {name} of {variable!r} is {row.observed:.4g}, {'higher' if is_high else 'lower'} "
        f"than in {1 - row.tail:.1%} of the simulations, which mostly give {row.lower:.4g} to "
        f"{row.upper:.4g}. "
        + (f"Try {remedy}." if remedy else "The model misses this feature of the data.")
    )
