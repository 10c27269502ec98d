"""The period of a cyclic smooth: as stated, or from the values of the first rows."""

import math

import numpy as np

from posteriori.arrays import FloatArray

# Values that run from 0 to one of these have both ends of a cycle: a share, radians, a week,
# months, hours, weeks, minutes, degrees, days, and the minutes of a day.
_WHOLE_CYCLES = (1, 2 * math.pi, 7, 12, 24, 52, 60, 360, 365, 1440)
# In steps: how far a value may lie from a whole number of them
_ROUNDING = 0.01
# Values a gap apart that is below this share of the step are one visit, as days 60 and 61 are the
# first of March in common and leap years.
_JITTER = 0.25
# With fewer long gaps than this, they are holes among the values and not their step.
_FEWEST_STEPS = 3
# Months, hours and days, whose records often lack an end of the cycle
_CALENDAR_CYCLES = (12, 24, 365)
# Values that cover this share of one of those are likelier a part of it than a cycle themselves.
_MOST_OF_A_CYCLE = 0.7
# As a share of the period, an error that moves no curve visibly
_HARMLESS = 0.02
# In mean gaps: how far short of their cycle values at random may fall
_SHORTFALL = 6


def period_of(values: FloatArray) -> float:
    """The range plus one step, so that December is a month before January and not the same."""
    distinct = np.unique(values)
    span, gaps = float(np.ptp(distinct)), np.diff(distinct)
    starts_cycle = distinct[0] == 0 or distinct[0] == -distinct[-1]
    if starts_cycle and np.isclose(span, _WHOLE_CYCLES, rtol=1e-6).any():
        return span
    steps = gaps / gaps.min()
    has_whole_steps = np.abs(steps - np.rint(steps)).max() < _ROUNDING
    count = np.rint(steps).sum() if has_whole_steps else len(gaps)
    return float(f"{span + (_gap_between_clusters(gaps) or span / count):.10g}")


def likely_whole_cycle(values: FloatArray, period: float) -> int | None:
    """The cycle of the calendar that the values seem to be a part of, if it is not their period."""
    distinct = np.unique(values)
    are_whole = not (distinct % 1).any()
    tolerance = _HARMLESS if are_whole else max(_HARMLESS, _SHORTFALL / len(distinct))
    if np.isclose(period, _WHOLE_CYCLES, rtol=_HARMLESS).any() or distinct[0] < 0:
        return None
    for cycle in (cycle for cycle in _CALENDAR_CYCLES if distinct[-1] <= cycle + 1):
        starts_late = are_whole and distinct[0] > 1 and distinct[-1] > cycle / 2
        if period < (1 - tolerance) * cycle and (starts_late or period > _MOST_OF_A_CYCLE * cycle):
            return cycle
    return None


def _gap_between_clusters(gaps: FloatArray) -> float | None:
    """The usual long gap, if the values lie in narrow clusters, as those of monthly dates do."""
    ordered = np.sort(gaps)
    usual = ordered[np.cumsum(ordered).searchsorted(gaps.sum() / 2)]  # at half the range
    is_long = gaps > _JITTER * usual
    if is_long.all() or is_long.sum() < _FEWEST_STEPS:
        return None
    widths = np.bincount(np.cumsum(is_long), gaps * ~is_long)
    are_narrow = widths.max() <= 2 * _JITTER * usual and gaps[is_long].min() > usual / 2
    return float(np.median(gaps[is_long])) if are_narrow else None
