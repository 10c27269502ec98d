"""The period of a cyclic smooth: as stated, or from the values of the first rows."""

import math

import numpy as np

from posteriori.arrays import FloatArray

# Values that run from 0 to one of these have both ends of a cycle: a share, radians, a week,
# months, hours, weeks, minutes, degrees, days, and the minutes of a day.
_WHOLE_CYCLES = (1, 2 * math.pi, 7, 12, 24, 52, 60, 360, 365, 1440)
# In steps: how far a value may lie from a whole number of them
_ROUNDING = 0.01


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
    return float(f"{span + span / count:.10g}")
