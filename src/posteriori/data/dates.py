"""Dates as people write them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import numpy as np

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


def looks_like_date(text: str) -> bool:
    """Whether the text has the shape of a date, with or without a time of day."""
    return _DATE.fullmatch(text) is not None


def date_readings(texts: list[str]) -> list[np.ndarray]:
    """The texts under each format that reads most of them, with NaT where it fails."""
    readers: list[Callable[[str], datetime]] = [
        partial(_read, form) for form in (*_ONE_WAY, *_DAY_FIRST, *_MONTH_FIRST)
    ]
    first = next(text for text in texts if looks_like_date(text))
    if _attempt(_iso, first):
        readers = [_iso]
    readings = [
        to_datetime64([_attempt(reader, text) for text in texts])
        for reader in readers
        if _attempt(reader, first)
    ]
    fewest = min((np.isnat(each).sum() for each in readings), default=0)
    return [each for each in readings if np.isnat(each).sum() == fewest]


def to_datetime64(moments: list) -> np.ndarray:
    """Dates and times as an array: in UTC where they have a zone, in days where that is exact."""
    naive = [
        each.astimezone(UTC).replace(tzinfo=None) if getattr(each, "tzinfo", None) else each
        for each in moments
    ]
    return in_days_if_exact(np.array(naive, "datetime64[us]"))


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
