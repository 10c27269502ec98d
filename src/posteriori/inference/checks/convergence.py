"""The verdict on a run of chains, in words that name the parameter, the cause and a remedy."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.diagnostics import diagnose, stuck_chains
from posteriori.methods.threads import Workers

ENOUGH_ESS = 400
_NAMED = 3
_AT_ONCE = 64


class Convergence(NamedTuple):
    """`shortfall` is how many times longer the chains would need to be; at most 1 is a pass."""

    rhat: np.ndarray
    ess: np.ndarray
    failing: np.ndarray
    shortfall: float


def enough_ess(requested: int) -> float:
    """The effective draws that a fit needs, if it asked for `requested` draws in all."""
    return min(ENOUGH_ESS, max(requested / 10, 100))


def convergence(draws: np.ndarray, requested: int, workers: Workers) -> Convergence:
    """Judge draws shaped (chain, draw, scalar), for a fit that asked for `requested` in all."""
    rhat, ess = np.full((2, draws.shape[2]), np.nan)

    def judge(scalars: slice) -> None:
        found = diagnose(draws[..., scalars])
        rhat[scalars], ess[scalars] = found.rhat, np.minimum(found.ess_bulk, found.ess_tail)

    jobs = [partial(judge, slice(k, k + _AT_ONCE)) for k in range(0, len(rhat), _AT_ONCE)]
    workers.run(jobs, 200 * draws.size * (len(jobs) > 1))
    # Among many scalars, the largest R-hat of healthy chains passes 1.01 by chance.
    excess = 0.01 + 0.005 * math.log10(max(draws.shape[2] / 10, 1))
    enough = enough_ess(requested)
    need = np.nan_to_num(np.maximum(enough / ess, (rhat - 1) / excess), nan=np.inf)
    return Convergence(rhat, ess, np.argsort(-need)[: (need > 1).sum()], need.max())


def describe(found: Convergence, draws: np.ndarray, names: Sequence[str]) -> list[str]:
    """A problem for each of the worst scalars."""
    problems = [
        _problem(names[k], draws[..., k], found.rhat[k], found.ess[k])
        for k in found.failing[:_NAMED]
    ]
    if len(found.failing) > _NAMED:
        problems[-1] += f" {len(found.failing) - _NAMED} more parameters fail likewise."
    return problems


def _problem(name: str, draws: np.ndarray, rhat: float, ess: float) -> str:
    if not np.abs(draws).max() < 1e30:
        return (
            f"{name!r} runs off to infinity, so the posterior is probably improper: neither the "
            "data nor the prior bound it. Give it a proper prior."
        )
    if np.isnan(rhat + ess):
        still = np.flatnonzero(stuck_chains(draws) | (np.ptp(draws, axis=1) == 0))
        return (
            f"{name!r} is stuck at one value in chains {still.tolist()} (counting from 0). The "
            "density may be degenerate there, as when a scale can shrink to 0. Give it a prior "
            "that keeps it from such values."
        )
    if rhat > 1.1:
        return (
            f"The chains disagree about {name!r} (R-hat {rhat:.2f}). The posterior may have "
            "several modes, or the data may not identify it. Add a constraint (po.Ordered for "
            "components that can swap) or a tighter prior."
        )
    return (
        f"{name!r} mixes too slowly (R-hat {rhat:.3f}, {ess:.0f} effective draws). It may be "
        "weakly identified or have very heavy tails. Give it a tighter prior, or raise draws=."
    )


def undefined(place: str) -> str:
    """The problem of a density that is NaN at a place that `most_extreme` has put in words."""
    return (
        f"The log density is NaN at {place}, as with the root or log of a negative number or a "
        "negative scale; the draws leave that region out. Give it a prior whose support excludes "
        "those values."
    )


def most_extreme(draws: np.ndarray, points: np.ndarray, names: Sequence[str]) -> str:
    """Words for the scalar in which some points lie furthest out among the draws, and its side."""
    flat = draws.reshape(-1, draws.shape[2])
    above = np.mean([(point > flat).mean(0) for point in points], axis=0) - 0.5
    worst = np.abs(above).argmax()
    return f"{'high' if above[worst] > 0 else 'low'} values of {names[worst]!r}"
