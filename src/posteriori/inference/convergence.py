"""R-hat and the effective sample size of many scalars, and how far they are from a pass."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.diagnostics import diagnose, stuck_chains
from posteriori.methods.threads import Workers

# In the bulk and in the tails, as Vehtari et al. (2021) recommend for four chains.
ENOUGH_ESS = 400
# A short run that the user asked for needs a tenth of its draws, but R-hat needs this many.
_LEAST_ESS = 100
_RHAT_EXCESS = 0.01  # above 1: the usual limit for the rank-normalised split R-hat
# Among many scalars, the largest R-hat of healthy chains passes 1.01 by chance.
_RHAT_EXCESS_PER_TENFOLD = 0.005
# Above this R-hat the chains are in different places, and not merely slow.
_RHAT_OF_DISAGREEMENT = 1.1
# No proper posterior has draws this large on the unconstrained scale.
RUNAWAY = 1e30

_SCALARS_PER_JOB = 64
_INSTRUCTIONS_PER_DRAW = 200  # ranking and autocorrelations
_MOST_NAMED = 3  # scalars in the messages


class Convergence(NamedTuple):
    """Each scalar's `rhat` and smaller `ess`, and the `failing` scalars, the worst first.

    `shortfall` is how many times longer the chains would need to be; at most 1 is a pass.
    """

    rhat: FloatArray
    ess: FloatArray
    failing: IntArray
    shortfall: float

    @property
    def passes(self) -> bool:
        return self.shortfall <= 1


def enough_ess(requested: int) -> float:
    """The effective draws that a fit needs, if it asked for `requested` draws in all."""
    return min(ENOUGH_ESS, max(requested / 10, _LEAST_ESS))


def convergence(draws: FloatArray, requested: int, workers: Workers) -> Convergence:
    """Measure draws shaped (chain, draw, scalar), for a fit that asked for `requested` in all."""
    count = draws.shape[2]
    rhat, ess = np.full((2, count), np.nan)

    def measure(scalars: slice) -> None:
        found = diagnose(draws[..., scalars])
        rhat[scalars] = found.rhat
        ess[scalars] = np.minimum(found.ess_bulk, found.ess_tail)

    firsts = range(0, count, _SCALARS_PER_JOB)
    jobs = [partial(measure, slice(first, first + _SCALARS_PER_JOB)) for first in firsts]
    workers.run(jobs, _INSTRUCTIONS_PER_DRAW * draws.size if len(jobs) > 1 else 0)

    tenfolds = math.log10(max(count / 10, 1))
    allowed_excess = _RHAT_EXCESS + _RHAT_EXCESS_PER_TENFOLD * tenfolds
    # R-hat - 1 falls, and the effective sample size grows, in proportion to the length.
    shortfalls = np.maximum(enough_ess(requested) / ess, (rhat - 1) / allowed_excess)
    shortfalls = np.nan_to_num(shortfalls, nan=np.inf)
    failing = np.argsort(-shortfalls)[: np.count_nonzero(shortfalls > 1)]
    return Convergence(rhat, ess, failing, shortfalls.max())


def describe(found: Convergence, draws: FloatArray, names: Sequence[str]) -> list[str]:
    """A message for each of the worst scalars."""
    messages = [
        _message(names[k], draws[..., k], found.rhat[k], found.ess[k])
        for k in found.failing[:_MOST_NAMED]
    ]
    if len(found.failing) > _MOST_NAMED:
        messages[-1] += f" {len(found.failing) - _MOST_NAMED} more parameters fail likewise."
    return messages


def _message(name: str, draws: FloatArray, rhat: float, ess: float) -> str:
    if not np.abs(draws).max() < RUNAWAY:
        return (
            f"{name!r} runs off to infinity, so the posterior is probably improper: neither the "
            "data nor the prior bound it. Give it a proper prior."
        )
    if np.isnan(rhat + ess):
        stuck = np.flatnonzero(stuck_chains(draws) | (np.ptp(draws, axis=1) == 0))
        return (
            f"{name!r} is stuck at one value in chains {stuck.tolist()} (counting from 0). The "
            "density may be degenerate there, as when a scale can shrink to 0. Give it a prior "
            "that keeps it from such values."
        )
    if rhat > _RHAT_OF_DISAGREEMENT:
        return (
            f"The chains disagree about {name!r} (R-hat {rhat:.2f}). The posterior may have "
            "several modes, or the data may not identify it. Give it a tighter prior, or if "
            "it belongs to a mixture, put the components in order."
        )
    return (
        f"{name!r} mixes too slowly (R-hat {rhat:.3f}, {ess:.0f} effective draws). It may be "
        "weakly identified or have very heavy tails. Give it a tighter prior, or raise draws=."
    )
