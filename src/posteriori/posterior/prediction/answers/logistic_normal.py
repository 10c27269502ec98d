"""The mean of an S-shaped curve at centre + sd z, over a standard normal z, in one compiled pass.

That is a mixed model's probability in the population of groups. `averaging.py` gives the same for
any curve, as a graph with a copy for each point, which takes many passes.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.ir import Function, Value
from posteriori.diagnostics.loops import lanes_for, run
from posteriori.distributions import Distribution
from posteriori.distributions.numerics.fallbacks import NoFormula
from posteriori.graph import is_symbolic

# expit(x), 1 - exp(-exp(x)) and exp(-exp(x))
Curve: TypeAlias = Literal["logistic", "cloglog", "survival"]

# The relative error that is allowed in a mean, far below that of the draws.
_ERROR = 1e-7
# An sd of log odds or log hazards. Beyond it the points are too many, and could overflow.
WIDEST_SD = 5.0


class Grid(NamedTuple):
    """The points z = -half × step, ..., half × step, at which a curve is averaged."""

    step: float
    half: int
    curve: Curve


def grid_for(sd: float, curve: Curve = "logistic") -> Grid:
    """Even steps h err by about exp(d²/2 - 2πd/h), if the curve is bounded up to z = i d."""
    # expit(x) has a pole at x = iπ, and exp(-exp(x)) grows without bound beyond iπ/2.
    bounded_to = math.pi if curve == "logistic" else math.pi / 2
    log_precision = -math.log(_ERROR)
    reach_of_normal = math.sqrt(2 * log_precision)
    distance = bounded_to / max(sd, bounded_to / reach_of_normal)
    step = 2 * math.pi * distance / (log_precision + distance**2 / 2)
    # The mean of a rare event comes from the groups near z = sd.
    return Grid(step, int((reach_of_normal + sd) / step), curve)


class LogisticNormal(Distribution):
    """A distribution with only a mean, which lets `ObservedBlocks` evaluate it block by block."""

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
    options = (grid.half, grid.curve, lanes_for(means.size))
    run(_each_mean, options, centres, steps, weights / weights.sum(), means, means.size)
    return means


def _each_mean(function: Function, half: int, curve: Curve, lanes: int, *parameters: Value) -> None:
    """Σ weight × curve. From one point to the next, exp(±x) changes by the same factor."""
    from posteriori.codegen.instructions import instructions

    def weighted(weight: Value, power: Value) -> Value:
        """`power` has the odds against the event, or else the hazard so far."""
        if curve == "logistic":
            return weight / (power + 1.0)
        alive = instructions("exp", [power * -1.0], inline=True)
        return weight * alive if curve == "survival" else weight - weight * alive

    centres, steps, weights, means, size = parameters
    with function.loop(size, lanes) as loop:
        centre, step = (x.offset(loop.counter).load(width=lanes) for x in (centres, steps))
        signed = centre * (-1.0 if curve == "logistic" else 1.0)
        power = instructions("exp", [step * float(half) + signed], inline=True)
        factor = instructions("exp", [step * -1.0], inline=True)
        total = weighted(weights.load(), power)
        for point in range(1, 2 * half + 1):
            power = power * factor
            weight = weights.offset(function.literal(point, "i64")).load()
            total = total + weighted(weight, power)
        loop.block.store(total, means.offset(loop.counter))
