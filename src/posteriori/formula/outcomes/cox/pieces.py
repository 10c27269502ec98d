"""Cutting one stratum's follow-up into pieces of time, each with a constant hazard.

All rules go by counts and shares, so the unit of time changes nothing.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray

# Pieces for each √(events). More would follow a curve more closely, and predict worse.
_PIECES_PER_ROOT = 1.5
# Pieces of one stratum, before any is split. More would slow the sampler and gain nothing.
_MOST_PIECES = 40
# Events that a piece should have, so that its hazard is still settled when one is left out
FEWEST_EVENTS = 4
# A piece is split where its events depart from a constant hazard by this many √(events), which is
# the 1% point of Kolmogorov's statistic ...
_SPLIT_BEYOND = 1.63
# ... and by this share of all events, below which large tables would be cut without end.
_LEAST_DEPARTURE = 0.002
# A time is taken as rounded if it has this many events, and they are this share of those at risk.
# Lighter ties shrink a coefficient by less than half that share.
_FEWEST_TIED = 2
_LEAST_TIED_SHARE = 0.005


class FollowUp(NamedTuple):
    """Rows that are at risk from `entry` to `exit`. Each counts by its weight."""

    entry: FloatArray
    exit: FloatArray
    is_event: BoolArray
    weights: FloatArray

    def take(self, rows: BoolArray) -> "FollowUp":
        """Some of the rows."""
        return FollowUp(self.entry[rows], self.exit[rows], self.is_event[rows], self.weights[rows])

    def events(self) -> tuple[FloatArray, FloatArray]:
        """The distinct times of events, and how many there are at each."""
        times, places = np.unique(self.exit[self.is_event], return_inverse=True)
        return times, np.bincount(places, self.weights[self.is_event], len(times)) * 1.0

    def at_risk(self, times: FloatArray) -> FloatArray:
        """The rows that entered before each time, and did not leave before it."""
        ones = self.weights
        return _sum_below(self.entry, ones, times) - _sum_below(self.exit, ones, times)

    def exposure(self, times: FloatArray) -> FloatArray:
        """The time at risk of all rows together, up to each time."""
        entered = _sum_below(self.entry, self.weights * self.entry, times)
        left = _sum_below(self.exit, self.weights * self.exit, times)
        return times * self.at_risk(times) + left - entered


def _sum_below(keys: FloatArray, values: FloatArray, limits: FloatArray) -> FloatArray:
    order = np.argsort(keys)
    return np.append(0.0, np.cumsum(values[order]))[keys[order].searchsorted(limits)]


def edges_of(rows: FollowUp, fineness: float = 1.0) -> FloatArray:
    """The first entry, the times of events at which pieces end, and the last exit."""
    start, end = rows.entry.min(), rows.exit.max()
    times, counts = rows.events()
    ends = np.unique(np.append(times[times > start], end))
    events = np.append(0.0, np.cumsum(counts))[times.searchsorted(ends, "right")]
    # Position 0 is the start, before any event and any exposure.
    ends, events = np.append(start, ends), np.append(0.0, events)
    exposure = rows.exposure(ends)
    places = _by_counts(events, fineness)
    places += [x for piece in pairwise(places) for x in _splits(events, exposure, *piece)]
    return np.unique(ends[places])


def edges_at_events(rows: FollowUp) -> FloatArray:
    """The same with a piece for each time of events, so that no clock is needed within one."""
    times = rows.events()[0]
    return np.unique([rows.entry.min(), *times[:-1], rows.exit.max()])


def _by_counts(events: FloatArray, fineness: float) -> list[int]:
    """Pieces have fewer events towards both ends, where a hazard is least even."""
    total = events[-1]
    count = min(round(fineness * _PIECES_PER_ROOT * math.sqrt(total)), _MOST_PIECES)
    targets = total * np.sin(np.linspace(0, np.pi / 2, count + 1)[1:-1]) ** 2
    places = [0]
    for place in events.searchsorted(targets).tolist():
        if min(events[place] - events[places[-1]], total - events[place]) >= FEWEST_EVENTS:
            places.append(place)
    return [*places, len(events) - 1]


def _splits(events: FloatArray, exposure: FloatArray, low: int, high: int) -> list[int]:
    """The places between two others at which the hazard plainly changes."""
    count, length = events[high] - events[low], exposure[high] - exposure[low]
    if high - low < 2 or not length > 0:
        return []
    expected = count * (exposure[low + 1 : high] - exposure[low]) / length
    departures = np.abs(events[low + 1 : high] - events[low] - expected)
    if departures.max() <= max(_SPLIT_BEYOND * math.sqrt(count), _LEAST_DEPARTURE * events[-1]):
        return []
    place = low + 1 + int(departures.argmax())
    return [*_splits(events, exposure, low, place), place, *_splits(events, exposure, place, high)]


def is_rounded(rows: FollowUp) -> BoolArray:
    """Which times of events are so heavily tied that those are known only to have come by then."""
    times, counts = rows.events()
    return (counts >= _FEWEST_TIED) & (counts >= _LEAST_TIED_SHARE * rows.at_risk(times))
