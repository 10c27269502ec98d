"""Dates as people write them."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray
from posteriori.data.zones import Zone

_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4})(?:[T ](\d\d?:[-+:.\dZ ]+))?"
)
_DAY_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d.%m.%Y")
_MONTH_FIRST = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
_ONE_WAY = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
_NANOSECONDS = re.compile(r":\d\d\.\d{6}(\d{1,3})")
# As pandas writes them. A bare "7 days" may well be the name of a treatment.
_DURATION = re.compile(r"(-?\d{1,5}) days \+?(\d\d):(\d\d):(\d\d)(?:\.(\d{1,9}))?", re.ASCII)
MIXED_ZONES = (
    "but some rows have a time zone and others have none",
    "Give every row its offset from UTC, or none.",
)


class Dates(NamedTuple):
    """Some `times`, in UTC where they are `zoned`, and the `zone` of those."""

    times: np.ndarray
    zoned: BoolArray
    zone: Zone | None

    def odd_ones(self) -> BoolArray:
        """Those with a zone or those without, whichever are fewer."""
        naive = ~self.zoned & ~np.isnat(self.times)
        return naive if naive.sum() <= self.zoned.sum() else self.zoned


def looks_like_date(text: str) -> bool:
    """Whether the text has the shape of a date, with or without a time of day."""
    return _DATE.fullmatch(text) is not None


def date_readings(texts: list[str]) -> list[Dates]:
    """The texts under each format that reads most of them, with NaT where it fails."""
    readers: list[Callable[[str], datetime]] = [
        partial(_read, form) for form in (*_ONE_WAY, *_DAY_FIRST, *_MONTH_FIRST)
    ]
    first = next(text for text in texts if looks_like_date(text))
    if _attempt(_iso, first):
        readers = [_iso]
    matches = list(map(_NANOSECONDS.search, texts))
    nanoseconds = [int(match[1].ljust(3, "0")) if match else 0 for match in matches]
    readings = [
        dates_of([_attempt(reader, text) for text in texts], nanoseconds)
        for reader in readers
        if _attempt(reader, first)
    ]
    fewest = min((np.isnat(dates.times).sum() for dates in readings), default=0)
    return [dates for dates in readings if np.isnat(dates.times).sum() == fewest]


def dates_of(moments: Sequence[date | np.datetime64 | None], nanoseconds: Sequence[int]) -> Dates:
    """Dates and times as an array, in days where that is exact.

    Python's times end at microseconds, so the `nanoseconds` after those come apart.
    """
    aware = {i: x for i, x in enumerate(moments) if isinstance(x, datetime) and x.tzinfo}
    naive = list(moments)
    for i, moment in aware.items():
        naive[i] = moment.astimezone(UTC).replace(tzinfo=None)
    times = np.array(naive, "datetime64[us]")
    if any(nanoseconds):
        times = times + np.array(nanoseconds, "timedelta64[ns]")
    zoned, zone = np.zeros(len(times), bool), None
    zoned[list(aware)] = True
    if aware:
        named = {Zone.of_tzinfo(moment.tzinfo) for moment in aware.values()}
        zone = named.pop() if len(named) == 1 else None
    if aware and zone is None:
        offsets = np.array([moment.utcoffset() for moment in aware.values()], "timedelta64[us]")
        zone = Zone.of_offsets(times[zoned], offsets)
    return Dates(in_days_if_exact(times), zoned, zone)


def looks_like_duration(text: str) -> bool:
    """Whether the text has the shape of 1 days 02:30:00."""
    return _DURATION.fullmatch(text) is not None


def durations_of(texts: list[str]) -> np.ndarray:
    """The texts as durations, with NaT for those of another shape."""
    durations = np.full(len(texts), np.timedelta64("NaT", "ns"))
    for i, text in enumerate(texts):
        if match := _DURATION.fullmatch(text):
            days, hours, minutes, seconds = map(int, match.groups()[:4])
            whole = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
            durations[i] = whole * 10**9 + int((match[5] or "").ljust(9, "0"))
    coarser = durations.astype("timedelta64[us]")
    return coarser if np.array_equal(coarser, durations, equal_nan=True) else durations


def in_days_if_exact(times: np.ndarray) -> np.ndarray:
    """The times as dates, if all are at midnight."""
    days = times.astype("datetime64[D]")
    return days if np.array_equal(days, times, equal_nan=True) else times


def _iso(text: str) -> datetime:
    return datetime.fromisoformat(text) if looks_like_date(text) else _read("%Y-%m-%d", text)


def _read(form: str, text: str) -> datetime:
    match = _DATE.fullmatch(text)
    if match is None:
        raise ValueError(text)
    day = datetime.strptime(match[1], form)
    if match[2] is None:
        return day
    clock = match[2] if match[2][2] == ":" else "0" + match[2]
    return datetime.fromisoformat(f"{day.date()}T{clock}")


def _attempt(reader: Callable[[str], datetime], text: str) -> datetime | None:
    try:
        return reader(text)
    except ValueError:
        return None
