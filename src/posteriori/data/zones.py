"""Time zones. A column with a zone holds instants in UTC, and its zone gives the local times."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC as UTC_TZINFO
from datetime import datetime, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from posteriori.arrays import BoolArray
from posteriori.data.labels import date_labels
from posteriori.errors import DataError

_OFFSETS_ONLY = "offsets from UTC"
# Seconds. Offsets that differ by more than daylight saving does come from different places.
_DAYLIGHT_SAVING = 3600
# Twice a year for two centuries. Offsets that change more often come from different places.
_MOST_PERIODS = 400
_FIXED_OFFSET = re.compile(r"[+-]\d\d:?\d\d")
_DAY = np.timedelta64(1, "D")


class Zone(NamedTuple):
    """A zone of the IANA database by its `name`, or what the offsets in some rows show of one.

    Each of the `periods` is (first instant, last instant, offset), in seconds since 1970.
    """

    name: str
    periods: tuple[tuple[int, int, int], ...] = ()

    @classmethod
    def named(cls, name: str) -> Zone:
        """The zone that Arrow or Polars calls so: "America/Denver" or "+05:30"."""
        if _FIXED_OFFSET.fullmatch(name):
            offset = datetime.strptime(name, "%z").utcoffset()
            return cls.of_offsets(np.zeros(1, "datetime64[s]"), np.array([offset], "m8[s]"))
        return cls(name)

    @classmethod
    def of_tzinfo(cls, zone: tzinfo | None) -> Zone | None:
        """The zone of a `zoneinfo` or `pytz` object. Others have no name."""
        name = getattr(zone, "key", None) or getattr(zone, "zone", None)
        return cls(name) if name else None

    @classmethod
    def of_offsets(cls, instants: np.ndarray, offsets: np.ndarray) -> Zone:
        """The zone that is known only by its offsets at some instants."""
        known = ~np.isnat(instants)
        seconds = instants[known].astype("datetime64[s]").astype(np.int64)
        shifts = offsets[known].astype("timedelta64[s]").astype(np.int64)
        if not shifts.any():
            return UTC
        order = np.argsort(seconds, kind="stable")
        seconds, shifts = seconds[order], shifts[order]
        firsts = np.r_[0, np.flatnonzero(np.diff(shifts)) + 1]
        if np.ptp(shifts) > _DAYLIGHT_SAVING or len(firsts) > _MOST_PERIODS:
            return cls(_OFFSETS_ONLY)
        lasts = np.r_[firsts[1:], len(shifts)] - 1
        periods = np.column_stack([seconds[firsts], seconds[lasts], shifts[firsts]])
        return cls(_OFFSETS_ONLY, tuple(map(tuple, periods.tolist())))

    @classmethod
    def from_json(cls, name: str, periods: Sequence[Sequence[int]]) -> Zone:
        """The zone from its two fields, in which JSON has made lists of the tuples."""
        return cls(str(name), tuple((int(a), int(b), int(offset)) for a, b, offset in periods))

    @property
    def is_shifted(self) -> bool:
        """Whether local times may differ from the stored ones."""
        return self not in (NO_ZONE, UTC)

    @property
    def is_partly_known(self) -> bool:
        """Whether the zone is known only by offsets, and those differ."""
        return self.name == _OFFSETS_ONLY and len(self.periods) != 1

    def extended(self, other: Zone | None) -> Zone:
        """This zone with what the offsets of more rows add, if those are from the same place."""
        if other is None or other == self or not (self.periods and other.periods):
            return self
        periods = np.array(self.periods + other.periods)
        ends, offsets = periods[:, :2].ravel(), periods[:, 2].repeat(2)
        both = Zone.of_offsets(ends.astype("datetime64[s]"), offsets.astype("timedelta64[s]"))
        return both if both.periods else self

    def offsets(self, instants: np.ndarray) -> np.ndarray:
        """How far local time is ahead of UTC at each instant."""
        seconds = np.asarray(instants).astype("datetime64[s]")
        if self.periods:
            firsts, _, offsets = np.array(self.periods).T
            period = np.maximum(firsts.searchsorted(seconds.astype(np.int64), "right") - 1, 0)
            return offsets[period].astype("timedelta64[s]")
        if not self.is_shifted or self.name == _OFFSETS_ONLY:
            return np.zeros(seconds.shape, "timedelta64[s]")
        import pandas as pd

        try:
            rules = ZoneInfo(self.name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise DataError(
                f"The time zone {self.name!r} is not known. Install or upgrade the package tzdata."
            ) from None
        local = pd.DatetimeIndex(seconds.ravel()).tz_localize(UTC_TZINFO).tz_convert(rules)
        return local.tz_localize(None).to_numpy().reshape(seconds.shape) - seconds

    def local(self, instants: np.ndarray) -> np.ndarray:
        """What the local clock shows at each instant."""
        return instants + self.offsets(instants) if self.is_shifted else instants

    def instants(self, local: np.ndarray) -> np.ndarray:
        """When the local clock shows each time; NaT unless it is known to do so exactly once."""
        if not self.is_shifted:
            return local
        before, after = self.offsets(local - _DAY), self.offsets(local + _DAY)
        fits_before = self.offsets(local - before) == before
        fits_after = self.offsets(local - after) == after
        instants = np.where(fits_after & ~fits_before, local - after, local - before)
        happens_once = (before == after) | (fits_before != fits_after)
        # A date begins once, also where the clocks change at midnight.
        is_date = local == local.astype("datetime64[D]")
        is_clear = (happens_once | is_date) & self._is_known(instants)
        return np.where(is_clear, instants, np.array("NaT", instants.dtype))

    def labels(self, instants: np.ndarray) -> np.ndarray:
        """Local times as ISO text. The second of two hours that look alike gets its offset."""
        if not self.is_shifted:
            return date_labels(instants)
        distinct, codes = np.unique(instants.ravel(), return_inverse=True)
        offsets = self.offsets(distinct)
        texts = date_labels(distinct + offsets)
        set_back = self.offsets(distinct - _DAY) - offsets
        is_repeat = (set_back > np.timedelta64(0, "s")) & ~np.isnat(distinct)
        is_repeat &= self.offsets(distinct - set_back) != offsets
        texts[is_repeat] = [moment.isoformat() for moment in self.datetimes(distinct[is_repeat])]
        return texts[codes].reshape(instants.shape)

    def datetimes(self, instants: np.ndarray) -> list[datetime]:
        """Local times with their offsets, which mean the same wherever they are read."""
        offsets = self.offsets(instants)
        local = (instants + offsets).astype("datetime64[us]").tolist()
        return [
            moment.replace(tzinfo=timezone(offset))
            for moment, offset in zip(local, offsets.tolist(), strict=True)
        ]

    def _is_known(self, instants: np.ndarray) -> BoolArray:
        """Offsets that change tell nothing of the times before, between and after their periods."""
        if not self.is_partly_known:
            return np.ones(instants.shape, bool)
        firsts, lasts, _ = np.array(self.periods, np.int64).reshape(-1, 3).T
        seconds = instants.astype("datetime64[s]").astype(np.int64)
        return np.asarray(firsts.searchsorted(seconds, "right") > lasts.searchsorted(seconds))


# Dates and times that say nothing of a zone are taken as they stand.
NO_ZONE = Zone("")
UTC = Zone("UTC")
