"""Predictive checks: whether the data look like data that the model would make."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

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

_DRAWS, _BLOCK_NUMBERS, _MOST_COUNTED = 1000, 1 << 20, 10_000_000
_RARE = 0.005  # in each tail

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
    post: Fit,
    statistics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
    *,
    prior: bool = False,
    var: str | None = None,
) -> Findings:
    """Compare statistics of the data with those of data simulated from the posterior.

    `prior=True` simulates from the prior. `statistics` adds functions of one data set, by name.
    `tail` is the share of simulations at least as far out as the data, on the nearer side.
    """
    post.require_rows("check()")
    if statistics is not None and not (
        isinstance(statistics, Mapping) and all(map(callable, statistics.values()))
    ):
        raise ModelError('check takes functions by name, as in check({"range": np.ptp}).')
    observations, rng = observed(post.model, var, "check()"), post.settings.generator("predict", 1)
    if prior:
        values = prior_draws(post.model, _DRAWS, rng, "check(prior=True)")
    else:
        values = thinned(by_symbol(post.model, post.solution.draws()), _DRAWS)
    rows: list[Any] = []
    names, problems, notes = [], [], []
    for seen in map(_counted_out, observations):
        chosen = _statistics(seen) | {
            str(name): _for_each(function, seen) for name, function in (statistics or {}).items()
        }
        for name, (data, made) in _simulated(seen, chosen, values, rng).items():
            above, below = np.mean(~(made < data)), np.mean(~(made > data))
            spread = np.quantile(made, [0.5, 0.025, 0.975], method="nearest")
            rows.append([data.mean(), *spread, min(above, below, 0.5)])
            names.append(name if len(observations) == 1 else f"{name} of {seen.name}")
            if min(above, below) < _RARE:
                problems.append(_problem(seen.name, name, rows[-1], bool(above < below), prior))
        if censoring(seen).any():
            notes.append(f"Censored values of {seen.name!r} were drawn from beyond their limits.")
    if not problems:
        notes.append("In these respects the data look like data that the model would make.")
    keys = ("observed", "simulated", "lower", "upper", "tail")
    columns = dict(zip(keys, np.transpose(rows), strict=True))
    title = f"{'Prior' if prior else 'Posterior'} predictive check, by {count_of(values)} data sets"
    return Findings(title, "statistic", names, columns, problems, notes)


def _counted_out(seen: Observation) -> Observation:
    """Each row as often as its weight says."""
    if (weights := seen.weights) is None:
        return seen
    if not weights.any():
        raise ModelError(
            f"No value of {seen.name!r} has been seen, so there is none to check. Use predict() to "
            "see what a prior claims, or check(prior=True) on a fit to set the data against it."
        )
    if weights.ndim != 1 or np.any(weights % 1) or weights.sum() > _MOST_COUNTED:
        raise ModelError(
            f"check() simulates each row as often as it counts, so the weights of {seen.name!r} "
            f"must be whole numbers, one per row, that sum to at most {_MOST_COUNTED:,}. Check a "
            "fit without them."
        )
    rows = np.repeat(np.arange(len(weights)), weights.astype(int))
    distribution = rows_of(seen.distribution, rows, 1, len(weights))
    return replace(seen, values=seen.values[rows], distribution=distribution, weights=None)


def _statistics(seen: Observation) -> dict[str, Statistic]:
    y, is_discrete = seen.values, seen.distribution.support.discrete
    if y.size == 1:
        return {"value": lambda x: x[:, 0]}
    if seen.distribution.event_shape and seen.batch_shape:
        width = y[0].size
        return {
            f"{name} of column {k}": lambda x, f=function, k=k: f(x[:, k::width], axis=1)  # type: ignore[misc]
            for k in range(width)
            for name, function in (("mean", np.mean), ("sd", np.std))
        }
    found: dict[str, Statistic] = {"mean": lambda x: x.mean(1)}
    high = getattr(seen.distribution.support, "high", None)
    if is_discrete and type(high) is float and high == 1:
        return found
    found |= {"sd": lambda x: x.std(1), "skewness": _skewness}
    found |= {"minimum": lambda x: x.min(1), "maximum": lambda x: x.max(1)}
    if is_discrete and np.any(seen.distribution.support.contains(0)):
        found["share of zeros"] = lambda x: np.mean(x == 0, axis=1)
    return found


def _skewness(x: np.ndarray) -> np.ndarray:
    deviations = x - x.mean(1, keepdims=True)
    squares = deviations**2
    return np.nan_to_num(np.mean(squares * deviations, axis=1) / squares.mean(1) ** 1.5)


def _for_each(function: Callable[[np.ndarray], float], seen: Observation) -> Statistic:
    def statistic(x: np.ndarray) -> np.ndarray:
        found = np.array([function(each.reshape(seen.values.shape)) for each in x], dtype=float)
        if found.ndim > 1:
            raise ModelError(f"A statistic must give one number, not shape {found.shape[1:]}.")
        return found

    return statistic


@np.errstate(all="ignore")
def _simulated(
    seen: Observation, statistics: dict[str, Statistic], values: Values, rng: np.random.Generator
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each statistic of the data and of the simulations, a few of which are held at a time."""
    block, sides = max(1, _BLOCK_NUMBERS // seen.values.size), censoring(seen)
    found: dict[str, Any] = {name: ([], []) for name in statistics}
    for first in range(0, count_of(values), block):
        part = {symbol: draws[first : first + block] for symbol, draws in values.items()}
        made, data = simulate(seen, part, count_of(part), rng), seen.values[None]
        if sides.any():
            data = _completed(seen, sides, part, rng)
        for name, statistic in statistics.items():
            for results, sets in zip(found[name], (data, made), strict=True):
                figures = statistic(sets.reshape(len(sets), -1))
                results.append(np.broadcast_to(figures, len(made)))
    return {name: (np.concatenate(a), np.concatenate(b)) for name, (a, b) in found.items()}


def _completed(
    seen: Observation, sides: np.ndarray, values: Values, rng: np.random.Generator
) -> np.ndarray:
    """The data with a draw from beyond its limit in place of each censored value."""
    assert isinstance(seen.distribution, Censored)
    true = given_draws(seen.distribution.distribution, values, sides.ndim)
    below = true.cdf(seen.values - true.support.discrete * (sides > 0))
    shares = rng.random((count_of(values), *sides.shape))
    places = np.where(sides > 0, below + (1 - below) * shares, below * shares)
    drawn = true.quantile(np.clip(places, 1e-300, 1 - 1e-16))
    beyond = np.where(sides > 0, np.maximum(drawn, seen.values), np.minimum(drawn, seen.values))
    return np.where(sides == 0, seen.values, beyond)


def _problem(variable: str, name: str, row: list[float], is_high: bool, prior: bool) -> str:
    remedy = _REMEDIES.get(name, ("", ""))[not is_high]
    if prior:
        too_wide = (name, is_high) in (("sd", False), ("minimum", True), ("maximum", False))
        remedy = "narrower priors, unless such data seem possible" if too_wide else "wider priors"
    return (
        f"The {name} of {variable!r} is {row[0]:.4g}, {'higher' if is_high else 'lower'} than in "
        f"{1 - row[4]:.1%} of the simulations, which mostly give {row[2]:.4g} to {row[3]:.4g}. "
        + (f"Try {remedy}." if remedy else "The model misses this feature of the data.")
    )
