"""The check for tails so heavy that chains are slow to reach their end."""

import numpy as np

from posteriori.inference.convergence import RUNAWAY
from posteriori.inference.density.unconstrained import SinhTransform
from posteriori.inference.measurements import ChainRun
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import PASSED, HeavyTails, Kind, Verdict, skipped
from posteriori.inference.solution import Solution

# Chains with this many effective draws per draw have crossed their tails many times.
_AMPLE_EFFICIENCY = 0.3
# The range of a coordinate's draws, in interquartile ranges; a Gaussian's is about 6. A run that
# passed needs more evidence before it is repeated.
_HEAVY_RANGE_AFTER_FAILURE = 10
_HEAVY_RANGE_AFTER_PASS = 20
# The transform is linear within its scale, and logarithmic beyond. In interquartile ranges:
_SCALE_OF_HEAVY_TAILS = 0.25
_SCALE_OF_LIGHT_TAILS = 5


def check_tails(plan: Plan, solution: Solution) -> Verdict:
    """Doubt slow chains whose draws range much further than a Gaussian's."""
    sample = solution.sample
    if sample is None or not isinstance(solution.measurements, ChainRun):
        return skipped("no chains moved along the density")
    efficiency = (solution.effective or 0) / sample.points[..., 0].size
    if not solution.problems and efficiency >= _AMPLE_EFFICIENCY:
        return PASSED
    quartiles = np.quantile(sample.points, np.linspace(0, 1, 5), axis=(0, 1))
    lowest, lower, median, upper, highest = quartiles
    iqr = upper - lower
    is_stuck = not (iqr > 0).all()
    runs_away = not np.abs(sample.points).max() < RUNAWAY
    heavy_range = _HEAVY_RANGE_AFTER_FAILURE if solution.problems else _HEAVY_RANGE_AFTER_PASS
    is_heavy = highest - lowest > heavy_range * iqr
    if is_stuck or runs_away or not is_heavy.any():
        return PASSED
    scale = iqr * np.where(is_heavy, _SCALE_OF_HEAVY_TAILS, _SCALE_OF_LIGHT_TAILS)
    message = "The chains are slow in heavy tails."
    return Verdict(doubts=(HeavyTails(Kind.HEAVY_TAILS, message, SinhTransform(median, scale)),))
