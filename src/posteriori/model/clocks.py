"""`Clock`: the step of a series, found from the pattern of its times, and times counted in it."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.data.precision import widened
from posteriori.data.zones import NO_ZONE, Zone
from posteriori.errors import ModelError

# Steps by which floating point may miss a whole step.
EXACT = 1e-6
# Steps by which times that were rounded, as decimal years are, or taken a little late, may miss it.
ROUNDING = 0.06
# Days by which a long weekend moves a date. Within a week, 3 is also the most that is unambiguous.
_MOVED_IN_WEEKS = 3
_MOVED_IN_MONTHS = 4
_DAYS_PER_MONTH = 30
# The share of the times that must follow a pattern for it to give the step. More is asked where the
# smallest gap divides every gap, since that is a pattern too.
_SHARE_IF_UNEVEN = 0.75
_SHARE_IF_EVEN = 0.9
# The gaps that are tried as the step. Missing times make gaps longer, so none is above the median.
_USUAL_GAP_QUANTILES = (0.5, 0.25, 0.1)
_DAYS_IN = {"day": 1.0, "hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86400}
_DAY = np.timedelta64(1, "D")


class Clock(NamedTuple):
    """How times are counted: in steps of this length, which for dates is in days or months."""

    origin: np.generic
    step: float
    # Dates that fall on this day of their months, counted from 0, count in months.
    day: float | None = None
    # Whether to overlook the hour by which daylight saving moves a date.
    daily: bool = False
    # Whether a date within a few days of `day`, such as the last business day, counts as on it.
    whole_months: bool = False
    # Steps by which the origin is off the pattern of the other times.
    lead: float = 0.0
    # The zone on whose clock times are counted. The origin is local to it.
    zone: Zone = NO_ZONE

    @classmethod
    def of(cls, times: np.ndarray, step: object, zone: Zone = NO_ZONE) -> Clock:
        """The clock of some sorted, distinct times, with the `step` that was stated, if any."""
        if times.dtype.kind != "M":
            return cls._counted(times, step)
        elapsed = cls._of_dates(times, step)
        local = zone.local(times)
        if not zone.is_shifted or (local[1:] <= local[:-1]).any():
            return elapsed
        # Days and months follow the local calendar. Hours pass evenly, unless the rows do not.
        by_wall = cls._of_dates(local, step)._replace(zone=zone)
        gain = _share_on_steps(by_wall.steps(times)) - _share_on_steps(elapsed.steps(times))
        return by_wall if gain > 0 or (gain == 0 and by_wall._days >= 1) else elapsed

    @classmethod
    def _of_dates(cls, times: np.ndarray, step: object) -> Clock:
        moved = _in_whole_days(times, times[0])
        is_daily = not misses((moved - times[0]) / _DAY).any() and np.diff(moved).all()
        if is_daily and len(times) > 1 and (clock := cls._counted(moved, step)).step >= 1:
            return clock._replace(daily=True)
        return cls._counted(times, step)

    @classmethod
    def _counted(cls, times: np.ndarray, step: object) -> Clock:
        is_dated = times.dtype.kind == "M"
        if step is not None:
            length, in_months = _stated_step(step, is_dated)
            if in_months:
                monthly = cls._monthly(times) or cls(times[0], 1.0, float(_calendar(times)[1][0]))
                return monthly._replace(step=length)
            return cls(times[0], length)
        unit = (cls._monthly(times) if is_dated and len(times) > 1 else None) or cls(times[0], 1.0)
        in_days = is_dated and unit.day is None
        length, lead = _pattern(unit.steps(times), _precision(times), in_days)
        return unit._replace(step=length, lead=lead)

    @classmethod
    def _monthly(cls, times: np.ndarray) -> Clock | None:
        """A clock of months, if the dates fall on or near one day of them."""
        months, days, _ = _calendar(times)
        last = 30 + days[0] % 1
        for day in (last, days.max()):
            if np.diff(months).all() and misses(_in_months(times, day)).max() < 1e-9:
                return cls(times[0], 1.0, float(day))
        elapsed = (times - times[0]) / _DAY
        if len(times) < 3 or misses(elapsed / np.diff(elapsed).min()).max() < EXACT:
            return None  # every 28 or 30 days is not every month
        usual = days[_most_central(_in_months(times, 0.0))]
        clock = cls(times[0], 1.0, float(usual), whole_months=True)
        counted = clock._months(times)
        return clock if _share_on_steps(counted, EXACT) >= _SHARE_IF_EVEN else None

    def steps(self, times: np.ndarray) -> FloatArray:
        """The steps since the origin."""
        if times.dtype.kind != "M":
            return (times - self.origin) / self.step + self.lead
        times = self.zone.local(times)
        if self.daily:
            times = _in_whole_days(times, self.origin)
        if self.day is None:
            elapsed = (times - self.origin) / _DAY
        else:
            elapsed = self._months(times) - self._months(np.array(self.origin))
        return elapsed / self.step + self.lead

    @property
    def tolerance(self) -> float:
        """The share of a step by which a time may miss one, and still count as that step."""
        if not isinstance(self.origin, np.datetime64):
            return ROUNDING if isinstance(self.origin, np.floating) else EXACT
        if self._days < 7:
            return ROUNDING
        moved = _MOVED_IN_WEEKS if self.day is None else _MOVED_IN_MONTHS
        return moved / self._days + EXACT

    @property
    def _days(self) -> float:
        return self.step if self.day is None else self.step * _DAYS_PER_MONTH

    def _months(self, times: np.ndarray) -> FloatArray:
        months = _in_months(times, self.day or 0.0)
        if not self.whole_months:
            return months
        is_near = misses(months) * _calendar(times)[2] <= _MOVED_IN_MONTHS + 0.5
        return np.where(is_near, np.rint(months), months)

    def __str__(self) -> str:
        if not isinstance(self.origin, np.datetime64):
            return f"{self.step:.6g}"
        unit, count = "month", self.step
        if self.day is None:
            unit = next((x for x, days in _DAYS_IN.items() if count > days * (1 - EXACT)), "second")
            count /= _DAYS_IN[unit]
        text = f"{count:.6g}"
        return f"{text} {unit}{'s' * (text != '1')}"


def misses(steps: FloatArray) -> FloatArray:
    """How far each is from a whole number."""
    return np.abs(steps - np.rint(steps))


def _pattern(elapsed: FloatArray, precision: float, in_days: bool) -> tuple[float, float]:
    """The step that most times follow, or else the smallest gap; and the lead of the first time."""
    gaps = np.diff(elapsed)
    gaps = gaps[gaps > 1e-12 * elapsed[-1]]
    if not gaps.size:
        return 1.0, 0.0
    shortest = gaps[gaps < gaps.min() * (1 + 2 * ROUNDING)].mean()
    even = elapsed[-1] / np.rint(gaps / shortest).sum()
    was_rounded = misses(elapsed / even).max() <= precision / even <= ROUNDING
    finest = float(even if was_rounded else gaps.min())
    is_even = was_rounded or misses(gaps / finest).max() < EXACT
    needed = _SHARE_IF_EVEN if is_even else _SHARE_IF_UNEVEN
    for step in _usual_gaps(gaps, in_days):
        if is_even and (step := finest * round(step / finest)) <= finest:
            continue
        steps = elapsed / step
        offset = steps[_most_central(steps)]
        lead = float(np.rint(offset) - offset) if misses(offset) > ROUNDING else 0.0
        # A schedule that changes its weekday keeps its gaps. Dates that are moved keep its grid.
        share_of_gaps = (misses(gaps / step) < EXACT).mean()
        if max(share_of_gaps, _share_on_steps(steps - offset)) >= needed:
            return step, lead
    return finest, 0.0


def _usual_gaps(gaps: FloatArray, in_days: bool) -> Iterator[float]:
    """Gaps that may be the step. Readings at about nine each day are a whole day apart."""
    for gap in dict.fromkeys(np.quantile(gaps, _USUAL_GAP_QUANTILES, method="lower").tolist()):
        if in_days and (misses(gaps / gap) < EXACT).mean() < 0.5:
            nearby = (unit * round(gap / unit) for unit in _DAYS_IN.values())
            yield from (step for step in nearby if abs(step - gap) < ROUNDING * gap)
        yield gap


def _most_central(steps: FloatArray) -> int:
    """Which time lies closest to where in a step the times lie on average, around a circle."""
    phases = np.exp(2j * np.pi * steps)
    return int((phases * phases.sum().conjugate()).real.argmax())


def _share_on_steps(steps: FloatArray, tolerance: float = ROUNDING) -> float:
    """The share of the times that have a whole step to themselves."""
    is_whole: BoolArray = misses(steps) <= tolerance
    return len(np.unique(np.rint(steps[is_whole]))) / len(steps)


def _stated_step(step: object, is_dated: bool) -> tuple[float, bool]:
    """Its length, and whether that is in months."""
    length, in_months = np.nan, False
    if is_dated and isinstance(step, timedelta | np.timedelta64):
        duration = np.timedelta64(step)
        in_months = np.datetime_data(duration.dtype)[0] in ("M", "Y")
        length = duration / (np.timedelta64(1, "M") if in_months else _DAY)
    elif not is_dated and not (number := np.asarray(step)).ndim and number.dtype.kind in "iuf":
        length = float(number)
    if not 0 < length < np.inf:
        kind = 'timedelta, such as np.timedelta64(7, "D"),' if is_dated else "number"
        raise ModelError(f"step= needs a positive {kind} for these times, not {step!r}.")
    return float(length), in_months


def _in_whole_days(times: np.ndarray, origin: np.generic) -> np.ndarray:
    """Times that are an hour off the origin's time of day, moved to it."""
    nearest = np.rint((times - origin) / _DAY).astype(int) * _DAY + np.asarray(origin)
    return np.where(abs(times - nearest) == np.timedelta64(1, "h"), nearest, times)


def _calendar(times: np.ndarray) -> tuple[np.ndarray, FloatArray, FloatArray]:
    """Each time's month, the days gone by in it, and its length in days."""
    months = times.astype("datetime64[M]")
    first = months.astype("datetime64[D]")
    lengths = ((months + np.timedelta64(1, "M")) - first) / _DAY
    return months.astype(int), (times - first) / _DAY, lengths


def _in_months(times: np.ndarray, day: float) -> FloatArray:
    """Months since 1970, whole on this day of a month, or on the last where a month is shorter."""
    months, days, lengths = _calendar(times)
    return months + (days - np.minimum(day, lengths - 1 + day % 1)) / lengths


def _precision(times: np.ndarray) -> float:
    """How far rounding, to decimals or to a kind of float, may have moved the times."""
    if times.dtype.kind != "f":
        return 0.0
    places = next((k for k in range(12) if (np.round(times, k) == times).all()), 12)
    single = times.astype(np.float32)
    is_single = (single == times).all() or (widened(single) == times).all()
    return max(10.0**-places, np.abs(times).max() * (1.2e-7 if is_single else 1e-12))
