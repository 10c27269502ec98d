"""The times of a serial correlation, counted in steps within each group."""

from typing import TypedDict

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data.zones import NO_ZONE
from posteriori.errors import DataError
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.syntax import Tree
from posteriori.model.clocks import ROUNDING, Clock, misses

# In steps. Where the usual gap is longer, a correlation of one step is so near 1 that a uniform
# prior would all but rule it out. The usual gap is then the step.
_LONGEST_USUAL_GAP = 10
# In steps. Times are rounded to this power of two, so that equal gaps have equal bits.
_FINEST = 2.0**-24
_DAY = np.timedelta64(1, "D")


class Step(TypedDict):
    """Its `length` in the units of the times, and whether all gaps are `whole` multiples of it."""

    length: float
    whole: bool


class _Calendar(TypedDict):
    """The fields of a `Clock` that counts days or months."""

    origin: str
    day: float | None
    daily: bool
    whole_months: bool
    is_local: bool


def elapsed(time: Tree, rows: Rows, key: str, in_days: bool) -> tuple[FloatArray, str]:
    """Each row's time as a number, with its unit. Monthly dates count months unless `in_days`."""
    kind = rows.table.column(time.name).dtype.kind if time.kind == "column" else "f"
    if kind == "O":
        raise DataError(
            f"{time.text!r} holds labels, which do not say how far apart the times are. Give "
            "numbers or dates, or use unstr() or cosy()."
        )
    if kind not in "mM":
        return rows.numbers(time), ""
    values = np.broadcast_to(rows.table.column(time.name), rows.count)
    if kind == "m":
        return values / _DAY, "days"
    zone = rows.table.zone(time.name) or NO_ZONE

    def first_calendar() -> _Calendar:
        clock = Clock.of(np.unique(values), _DAY if in_days else None, zone)
        return {
            "origin": str(clock.origin),
            "day": clock.day,
            "daily": clock.daily,
            "whole_months": clock.whole_months,
            "is_local": clock.zone is not NO_ZONE,
        }

    saved = rows.recall(key, first_calendar)
    clock = Clock(
        np.datetime64(saved["origin"]),
        1.0,
        saved["day"],
        saved["daily"],
        saved["whole_months"],
        zone=zone if saved["is_local"] else NO_ZONE,
    )
    return clock.steps(values), "days" if clock.day is None else "months"


def gaps_within(groups: IntArray, times: FloatArray) -> FloatArray:
    """The gaps between successive distinct times of each group."""
    order = np.lexsort((times, groups))
    gaps = np.diff(times[order])[np.diff(groups[order]) == 0]
    return gaps[gaps > 0]


def step_of(gaps: FloatArray, stated: float | None) -> Step:
    """The longest step of which all gaps are multiples, or else the usual gap."""
    if stated is not None:
        return {"length": stated, "whole": are_whole(gaps / stated)}
    if not (gaps % 1).any() and gaps.max() < 2**53:
        length = float(np.gcd.reduce(gaps.astype(np.int64)))
    else:
        shortest = gaps[gaps < gaps.min() * (1 + 2 * ROUNDING)].mean()
        length = float(gaps.sum() / np.rint(gaps / shortest).sum())
    usual = float(np.median(gaps))
    if are_whole(gaps / length) and usual <= _LONGEST_USUAL_GAP * length:
        return {"length": length, "whole": True}
    return {"length": float(f"{usual:.3g}"), "whole": False}


def are_whole(steps: FloatArray) -> bool:
    """Whether all are whole numbers from 1 up, but for the rounding of decimal years and such."""
    return bool(np.all((misses(steps) <= ROUNDING) & (steps > 0.5)))


def in_steps(groups: IntArray, times: FloatArray, step: Step) -> FloatArray:
    """Times in steps, from an origin for each group. Gaps that are meant to be whole are so."""
    order = np.lexsort((times, groups))
    gaps = np.where(np.diff(groups[order]) == 0, np.diff(times[order]), 0.0) / step["length"]
    is_meant_whole = step["whole"] & (misses(gaps) <= ROUNDING)
    gaps = np.where(is_meant_whole, np.rint(gaps), np.rint(gaps / _FINEST) * _FINEST)
    steps = np.empty(len(times))
    steps[order] = np.append(0.0, np.cumsum(gaps))
    return steps


def positions_within(groups: IntArray) -> FloatArray:
    """How many earlier rows each row's group has."""
    order = np.argsort(groups, kind="stable")
    sorted_groups = groups[order]
    positions = np.empty(len(groups))
    positions[order] = np.arange(len(groups)) - sorted_groups.searchsorted(sorted_groups)
    return positions
