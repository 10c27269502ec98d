"""The mean of expit(centre + sd z) over a standard normal z, in one compiled pass.

That is a mixed logistic model's probability in the population of groups. `averaging.py` gives the
same for any link, as a graph with a copy for each point, which takes many passes.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.ir import Function, Value
from posteriori.diagnostics.loops import lanes_for, run
from posteriori.distributions import Distribution
from posteriori.distributions.numerics.fallbacks import NoFormula
from posteriori.graph import is_symbolic

# The relative error that is allowed in a mean, far below that of the draws.
_ERROR = 1e-7
# An sd of log odds. Beyond it the points are too many, and their odds could overflow.
WIDEST_SD = 5.0


class Grid(NamedTuple):
    """The points z = -half × step, ..., half × step."""

    step: float
    half: int


def grid_for(sd: float) -> Grid:
    """Even steps h err by about exp(d²/2 - 2πd/h), where expit(sd z) has a pole at z = i d."""
    log_precision = -math.log(_ERROR)
    reach_of_normal = math.sqrt(2 * log_precision)
    distance = math.pi / max(sd, math.pi / reach_of_normal)
    step = 2 * math.pi * distance / (log_precision + distance**2 / 2)
    # The mean of a rare event comes from the groups near z = sd.
    return Grid(step, int((reach_of_normal + sd) / step))


class LogisticNormal(Distribution):
    """A stand-in that has only a mean, so that blocks of it are made as those of an outcome are."""

    settings = ("grid",)

    @property
    def mean(self) -> FloatArray:
        if is_symbolic([self.centre, self.spread_of_groups]):
            raise NoFormula("This mean is computed from draws alone.")
        return logistic_normal_mean(self.centre, self.spread_of_groups, self.grid)


def logistic_normal_mean(centre: FloatArray, sd: FloatArray, grid: Grid) -> FloatArray:
    """The mean for each element of two arrays that broadcast."""
    weights = np.exp(-0.5 * (grid.step * np.arange(-grid.half, grid.half + 1)) ** 2)
    centres, steps = map(np.ascontiguousarray, np.broadcast_arrays(centre, grid.step * sd))
    means = np.empty(centres.shape)
    options = (grid.half, lanes_for(means.size))
    run(_each_mean, options, centres, steps, weights / weights.sum(), means, means.size)
    return means


def _each_mean(function: Function, half: int, lanes: int, *parameters: Value) -> None:
    """Σ weight / (1 + odds). From one point to the next, the odds change by the same factor."""
    from posteriori.codegen.instructions import instructions

    centres, steps, weights, means, size = parameters
    with function.loop(size, lanes) as loop:
        centre, step = (x.offset(loop.counter).load(width=lanes) for x in (centres, steps))
        odds_against = instructions("exp", [step * float(half) - centre], inline=True)
        factor = instructions("exp", [step * -1.0], inline=True)
        total = weights.load() / (odds_against + 1.0)
        for point in range(1, 2 * half + 1):
            odds_against = odds_against * factor
            weight = weights.offset(function.literal(point, "i64")).load()
            total = total + weight / (odds_against + 1.0)
        loop.block.store(total, means.offset(loop.counter))
