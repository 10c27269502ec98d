"""How many steps a draw gets: as few as keep over a quarter of the draws effective.

The measure is the autocorrelation time τ, the draws for each effective one, of the slowest quantity
in its bulk or tails. A lag-one correlation ρ gives τ = (1 + ρ) / (1 - ρ), and k times the steps
give ρ to the power k.
"""

import math
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.diagnostics import diagnose
from posteriori.methods.latent.chain import LatentTarget
from posteriori.methods.latent.sweeps import LEAST_METROPOLIS_ACCEPTANCE, QUARTER_TURN

# The effective draws of a run: 1,000 and a little more, since what is reported may be a function of
# several coordinates. A long run keeps up the share that 4,000 draws need, and a short one a
# share that is still cheap.
_EFFECTIVE_DRAWS = 1040
_LONGEST_TIME = 4000 / _EFFECTIVE_DRAWS
_SHORTEST_TIME = 2.2
_ROUGH_PER_MEASURED = 0.75  # rough estimates miss that rejections come in runs
# A run that falls short goes on for at least this share of its length, and at most that.
_LEAST_OVERRUN = 0.1
_MOST_OVERRUN = 0.5
_HOPELESS_TIME = 65  # more steps would only put off the failure
_CLIPPED_SHARE = 0.03  # of the draws at either end, lest one visit to a long tail rule an estimate
_LEAST_CORRELATION = 0.15  # that is believed, since the estimate is rough near 0
_MOST_TURNS = 8  # quarter turns for each draw
_FEWEST_METROPOLIS_STEPS = 0.6  # for each draw
# Accepted proposals in a quarter turn. More of them would find z still in their way.
_MOST_ACCEPTED = 1.5


class Effort(NamedTuple):
    """For each draw: the `turns` of z, in quarters, and the `metropolis_steps`."""

    turns: float
    metropolis_steps: float

    def scaled(
        self, for_effects: float, for_hyperparameters: float, step_size: float, acceptance: float
    ) -> "Effort":
        """So many times each, within the limits. `acceptance` is that of the proposals."""
        most_steps = _MOST_ACCEPTED / max(acceptance, LEAST_METROPOLIS_ACCEPTANCE)
        steps = 0.0
        if self.metropolis_steps:
            steps = max(self.metropolis_steps * for_hyperparameters, _FEWEST_METROPOLIS_STEPS)
        one_step = min(step_size / QUARTER_TURN, 1.0)
        turns = max(self.turns * for_effects, steps / most_steps, one_step)
        turns = min(turns, _MOST_TURNS)
        return Effort(turns, min(steps, turns * most_steps))

    def tuning(self) -> dict[str, float]:
        """As fields of `TUNING`."""
        sweeps = max(self.turns, 1.0)
        return {
            "sweeps": sweeps,
            "duration": QUARTER_TURN * self.turns / sweeps,
            "metropolis_steps": self.metropolis_steps / sweeps,
        }

    def cost(self, latent: LatentTarget, step_size: float, merges: bool = False) -> float:
        """About how many instructions a draw takes."""
        sweeps = max(self.turns, 1.0)
        gradients = max(self.turns * QUARTER_TURN / step_size, sweeps) + self.metropolis_steps
        if merges:
            gradients -= min(self.metropolis_steps, sweeps)
        return gradients * latent.gradient_cost + self.metropolis_steps * latent.factor_cost


def time_of_hyperparameters(draws: FloatArray) -> float:
    """The slowest one's in (chain, draw, k), roughly. Chains that lie apart have a long one."""
    return float(_times_from_successive(draws).max(initial=1))


def time_of_effects(draws: FloatArray) -> float:
    """The same for effects, which all move alike. Momentum helps their bulk, not their tails."""
    distances = np.abs(draws - draws.mean((0, 1)))
    return float(max(_times_from_successive(values).mean() for values in (draws, distances)))


def _times_from_successive(draws: FloatArray) -> FloatArray:
    """Far less noisy than a sum of autocorrelations. Those after the second fall geometrically."""
    ordered = np.sort(np.concatenate(draws), axis=0)
    clipped = int(_CLIPPED_SHARE * len(ordered))
    draws = draws.clip(ordered[clipped], ordered[-1 - clipped])
    variances = draws.var((0, 1))
    first, second = (
        1 - np.square(draws[:, lag:] - draws[:, :-lag]).mean((0, 1)) / (2 * variances)
        for lag in (1, 2)
    )
    times = 1 + 2 * first + 2 * second / (1 - np.sqrt(second.clip(0)))
    return np.nan_to_num(times, nan=np.inf, posinf=np.inf).clip(1)


def allowed_time(total: int) -> float:
    """The correlation time that a run of so many draws in all should keep to."""
    return min(max(total / _EFFECTIVE_DRAWS, _SHORTEST_TIME), _LONGEST_TIME)


def needed_multiple(time: float, allowed: float) -> float:
    """By what to multiply the steps that gave this rough time."""
    aimed = _ROUGH_PER_MEASURED * allowed
    return 1.0 if time > _HOPELESS_TIME else _log_correlation(aimed) / _log_correlation(time)


def needed_overrun(draws: FloatArray) -> float:
    """By what share of its length a run should go on, for each scalar's bulk and tails."""
    found = diagnose(draws)
    total = draws[..., 0].size
    time = total / np.minimum(found.ess_bulk, found.ess_tail).min()
    if not allowed_time(total) < time < _HOPELESS_TIME:
        return 0.0
    return float(min(time / allowed_time(total) - 1 + _LEAST_OVERRUN, _MOST_OVERRUN))


def _log_correlation(time: float) -> float:
    return math.log(max((time - 1) / (time + 1), _LEAST_CORRELATION))
