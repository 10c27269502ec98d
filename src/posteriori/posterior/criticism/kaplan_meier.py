"""Kaplan-Meier curves of censored values, and simulated values that are censored like them.

Censoring is simulated by the conditional bootstrap: a censored row keeps its limit, and any other
draws one from beyond its value, by the Kaplan-Meier curve of the limits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.model import Observation
from posteriori.posterior.criticism.outcomes import censoring

# Limits are drawn from among rows of like risk, since they may depend on the predictors. A stratum
# has at least so many rows ...
_ROWS_PER_STRATUM = 40
# ... and there are at most so many strata.
_MOST_STRATA = 20


class Steps(NamedTuple):
    """A curve that starts at 1, and falls to each of the `shares` at the rising `times`."""

    times: FloatArray
    shares: FloatArray

    def at(self, times: FloatArray) -> FloatArray:
        """The share that lies above each time."""
        return np.append(1.0, self.shares)[self.times.searchsorted(times, "right")]


def kaplan_meier(
    times: FloatArray, is_event: BoolArray, weights: FloatArray | None = None
) -> Steps:
    """S(t) = Π (1 - events / rows at risk), over the times up to t.

    A row that is censored at the time of an event is still at risk of it.
    """
    weights = np.ones(len(times)) if weights is None else weights
    distinct, place = np.unique(times, return_inverse=True)
    events = np.bincount(place, weights * is_event)
    at_risk = np.bincount(place, weights)[::-1].cumsum()[::-1]
    falls = events > 0
    return Steps(distinct[falls], np.cumprod(1 - events[falls] / at_risk[falls]))


class CensoredValues(NamedTuple):
    """Values as times to an event, of which some are censored on the right.

    If the data are censored only on the left, `sign` is -1 and the times are their negatives. With
    both sides, a value censored on the left counts as an event at its limit. That says nothing
    below the highest such limit, `start`.
    """

    times: FloatArray
    is_event: BoolArray
    sign: int
    start: float

    @classmethod
    def of(cls, observation: Observation) -> CensoredValues:
        sides = censoring(observation).ravel()
        sign = 1 if (sides > 0).any() or not sides.any() else -1
        sides, times = sign * sides, sign * observation.values.ravel()
        if observation.distribution.support.discrete:
            times = times - 0.5 * (sides > 0)  # "at least 3" says only that the count passed 2
        return cls(times, sides <= 0, sign, times[sides < 0].max(initial=-np.inf))

    def curve(self, weights: FloatArray | None = None) -> Steps:
        """The Kaplan-Meier curve."""
        return kaplan_meier(self.times, self.is_event, weights)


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
            limits = kaplan_meier(data.times[rows], ~data.is_event[rows])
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
        row_limits = np.where(data.is_event, row_limits, data.times)
        times = data.sign * values
        return data._replace(times=np.minimum(times, row_limits), is_event=times <= row_limits)


def _strata_of_risk(simulated: FloatArray) -> list[IntArray]:
    """The rows, in equal parts by how early their simulated values come."""
    count = simulated.shape[1]
    strata = int(np.clip(count // _ROWS_PER_STRATUM, 1, _MOST_STRATA))
    return np.array_split(np.argsort(np.median(simulated, axis=0)), strata)
