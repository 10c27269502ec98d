"""Kaplan-Meier curves of censored values, and simulated values that are censored like them.

Censoring is simulated by the conditional bootstrap: a censored row keeps its limit, and any other
draws one from beyond its value, by the Kaplan-Meier curve of the limits. A row that entered late is
at risk, and is simulated, from its entry on.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.distributions import Truncated
from posteriori.distributions.regression.followed import Followed, true_values
from posteriori.distributions.regression.hazards import ProportionalHazards
from posteriori.model import Observation
from posteriori.model.model import given_draws, rows_of
from posteriori.posterior.criticism.outcomes import censoring
from posteriori.reductions.reduction import Values

# Limits are drawn from among rows of like risk, since they may depend on the predictors. A stratum
# has at least so many rows ...
_ROWS_PER_STRATUM = 40
# ... and there are at most so many strata.
_MOST_STRATA = 20
# Rounds of Turnbull's iteration at most, and the change in the curve at which it stops
_MOST_ROUNDS = 2000
_SETTLED = 1e-6


class Steps(NamedTuple):
    """A curve that starts at 1, and falls to each of the `shares` at the rising `times`."""

    times: FloatArray
    shares: FloatArray

    def at(self, times: FloatArray) -> FloatArray:
        """The share that lies above each time."""
        return np.append(1.0, self.shares)[self.times.searchsorted(times, "right")]


def kaplan_meier(
    times: FloatArray,
    is_event: BoolArray,
    weights: FloatArray | None = None,
    entry: FloatArray | None = None,
) -> Steps:
    """S(t) = Π (1 - events / rows at risk), over the times up to t.

    A row that is censored at the time of an event is still at risk of it. One that enters then
    is not.
    """
    weights = np.ones(len(times)) if weights is None else weights
    distinct, place = np.unique(times, return_inverse=True)
    events = np.bincount(place, weights * is_event)
    at_risk = np.bincount(place, weights)[::-1].cumsum()[::-1]
    if entry is not None:
        passed = np.bincount(distinct.searchsorted(entry, "right"), weights, len(distinct) + 1)
        at_risk = np.maximum(at_risk - (weights.sum() - passed.cumsum()[:-1]), events)
    falls = events > 0
    return Steps(distinct[falls], np.cumprod(1 - events[falls] / at_risk[falls]))


def turnbull(after: FloatArray, up_to: FloatArray, weights: FloatArray) -> Steps:
    """The same for values that each lie above `after`, and `up_to` an end that may be infinite.

    Each round shares a row among the ends in its interval, by their masses so far.
    """
    ends = np.unique(up_to)
    first, last = ends.searchsorted(after, "right"), ends.searchsorted(up_to, "right")
    below = np.linspace(0, 1, len(ends) + 1)
    for _ in range(_MOST_ROUNDS):
        shares = weights / (below[last] - below[first]) / weights.sum()
        changes = np.bincount(first, shares, len(below)) - np.bincount(last, shares, len(below))
        earlier, below = below, np.append(0.0, np.cumsum(np.diff(below) * changes.cumsum()[:-1]))
        if np.abs(below - earlier).max() < _SETTLED:
            break
    is_finite = np.isfinite(ends)
    return Steps(ends[is_finite], np.maximum(1 - below[1:][is_finite], 0.0))


def intervals_of(observation: Observation) -> tuple[FloatArray, FloatArray] | None:
    """What each true value lies above, and what it lies up to; None without interval censoring."""
    family, values = observation.distribution, observation.values
    if not isinstance(family, Followed) or family.up_to is None:
        return None
    sides = censoring(observation)
    just_below = values - 0.5 if family.support.discrete else np.nextafter(values, -np.inf)
    after = np.select(
        [sides < 0, (sides > 0) & (not family.support.discrete)], [-np.inf, values], just_below
    )
    return after, np.select(
        [np.not_equal(family.within, 0), sides > 0], [family.up_to, np.inf], values
    )


def completed(observation: Observation, draws: Values, rng: np.random.Generator) -> Observation:
    """The observation with a value from within each interval, given the first of the draws."""
    if (intervals := intervals_of(observation)) is None:
        return observation
    family, values = observation.distribution, observation.values.copy()
    assert isinstance(family, Followed)
    (rows,) = np.nonzero(np.not_equal(family.within + family.left, 0) & np.isfinite(intervals[1]))
    one_draw = {symbol: drawn[:1] for symbol, drawn in draws.items()}
    given = given_draws(rows_of(family.distribution, rows, 1, len(values)), one_draw, 1)
    within = Truncated.unchecked(
        distribution=given, low=intervals[0][rows], high=intervals[1][rows]
    )
    values[rows] = within.draw(rng, (1, len(rows)))[0]
    seen = Followed(family.distribution, right=family.right, entry=family.entry)
    return replace(observation, values=values, distribution=seen)


def given_entry(observation: Observation) -> Observation:
    """The observation, with the distribution that its rows are simulated from."""
    family = observation.distribution
    if not isinstance(family, Followed):
        return observation
    lifetime = family.distribution
    if isinstance(lifetime, ProportionalHazards):
        lifetime = lifetime.in_real_time()
    if family.entry is not None:
        lifetime = Truncated.unchecked(distribution=lifetime, low=family.entry, high=None)
    return replace(observation, distribution=lifetime)


class CensoredValues(NamedTuple):
    """Values as times to an event, of which some are censored on the right.

    If the data are censored only on the left, `sign` is -1 and the times are their negatives. With
    both sides, a value censored on the left counts as an event at its limit. That says nothing
    below the highest such limit, `start`. A simulated value at the `horizon` stands for any later.
    """

    times: FloatArray
    is_event: BoolArray
    sign: int
    start: float
    entry: FloatArray | None = None
    horizon: float = np.inf

    @classmethod
    def of(cls, observation: Observation) -> CensoredValues:
        sides = censoring(observation).ravel()
        sign = 1 if (sides > 0).any() or not sides.any() else -1
        sides, times = sign * sides, sign * observation.values.ravel()
        if observation.distribution.support.discrete:
            times = times - 0.5 * (sides > 0)  # "at least 3" says only that the count passed 2
        family, lifetime = observation.distribution, true_values(observation.distribution)
        has_entry = isinstance(family, Followed) and family.entry is not None
        entry = np.asarray(family.entry) if has_entry else None
        is_capped = isinstance(lifetime, ProportionalHazards) and sign > 0
        horizon = lifetime.horizon if is_capped else np.inf
        return cls(times, sides <= 0, sign, times[sides < 0].max(initial=-np.inf), entry, horizon)

    def curve(self, weights: FloatArray | None = None) -> Steps:
        """The Kaplan-Meier curve."""
        return kaplan_meier(self.times, self.is_event, weights, self.entry)


class Censoring:
    """The way in which the data were censored, to apply to simulated values."""

    def __init__(self, data: CensoredValues, simulated: FloatArray) -> None:
        """`simulated` has a few uncensored data sets, (set, row), which tell each row's risk."""
        self._data = data
        is_last = data.times == data.times.max()
        # If the last row was censored, as at the end of a study, no row is followed for longer.
        self._last_limit = np.inf if data.is_event[is_last].all() else data.times.max()
        self._strata = []
        for rows in _strata_of_risk(data.sign * simulated):
            entry = None if data.entry is None else data.entry[rows]
            limits = kaplan_meier(data.times[rows], ~data.is_event[rows], entry=entry)
            # A row's limit may tie with its event.
            not_yet_censored = limits.at(np.nextafter(data.times[rows], -np.inf))
            self._strata.append((rows, limits, not_yet_censored))

    def applied(self, values: FloatArray, rng: np.random.Generator) -> CensoredValues:
        """One simulated data set as it would have been recorded."""
        data = self._data
        row_limits = np.empty(len(values))
        for rows, limits, not_yet_censored in self._strata:
            shares = not_yet_censored * rng.random(len(rows))
            steps = (-limits.shares).searchsorted(-shares)
            row_limits[rows] = np.append(limits.times, self._last_limit)[steps]
        # Among late entries, the curve of the limits may have reached 0 before a row's own time.
        row_limits = np.where(row_limits < data.times, self._last_limit, row_limits)
        row_limits = np.where(data.is_event, row_limits, data.times)
        times = np.where(values < data.horizon, data.sign * values, np.inf)
        return data._replace(times=np.minimum(times, row_limits), is_event=times <= row_limits)


def _strata_of_risk(simulated: FloatArray) -> list[IntArray]:
    """The rows, in equal parts by how early their simulated values come."""
    count = simulated.shape[1]
    strata = int(np.clip(count // _ROWS_PER_STRATUM, 1, _MOST_STRATA))
    return np.array_split(np.argsort(np.median(simulated, axis=0)), strata)
