"""Bringing chains together that began in different regions, so that they can share a metric.

Mass is judged as log density plus log volume. That is rough, so the places that chains leave are
kept for the search for modes to look at again.
"""

from collections.abc import Callable

import numpy as np

from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.metric import centred, fitted_scale
from posteriori.methods.modes.optimise import Climber
from posteriori.methods.modes.search import MOST_COORDINATES_MEASURED, separated_by_valley
from posteriori.methods.sampler import Run

# Gives so many points from which to look for higher ground.
StartingPoints = Callable[[int], np.ndarray]

_NEGLIGIBLE_LOG_MASS = 30.0  # nats of mass below another chain's region
_FAR_APART = 3.0  # times the sum of two chains' sds
_SCOUTS, _MOST_SCOUTED = 32, 6  # in one round; chains that have left before it
_HIGHER = 10.0  # nats


def gather(chains: Chains, runs: list[Run], starting_points: StartingPoints | None) -> None:
    """Move chains from negligible regions to the heaviest, and give them its past in `runs`.

    With `starting_points`, also move those in any separate mode. A chain
    goes to higher ground instead, if a climb finds some.
    """
    last = runs[-1]
    density, margin = (
        last.statistics["log_density"].mean(1),
        _NEGLIGIBLE_LOG_MASS + chains.target.size,
    )
    if np.ptp(density) < margin and starting_points is None:
        return
    scales = fitted_scale(centred(last.draws), centred(last.gradients), chains.metrics[0].scale)
    mass = density + np.log(scales).sum(1)
    best = mass.argmax()
    draws, means, sds = last.draws[best], last.draws.mean(1), last.draws.std(1)
    astray = (mass < mass[best] - margin) & (density < density[best] - margin)
    apart = (np.abs(means - means[best]) > _FAR_APART * (sds + sds[best])).any(1)
    if (
        starting_points is not None
        and apart.any()
        and chains.target.size <= MOST_COORDINATES_MEASURED
    ):
        astray |= apart & separated_by_valley(chains.target, last.draws[:, -1], draws, scales[best])
    if not astray.any():
        return
    places = [draws[-2 - k % (len(draws) - 1)] for k in range(astray.sum())]
    if starting_points is not None and len(chains.abandoned_positions) <= _MOST_SCOUTED:
        climber = Climber(chains.target, np.ones(chains.target.size))
        ends = [
            climber.climb(start, 0.05, 150, cautious=True) for start in starting_points(_SCOUTS)
        ]
        level = density[best] + chains.target.size / 2 + _HIGHER
        if higher := [each for each in ends if level < each.log_density < np.inf]:
            places[0] = max(higher, key=lambda each: each.log_density).point
    for chain, place in zip(np.flatnonzero(astray), places, strict=True):
        chains.abandoned_positions.append(chains.positions[chain].copy())
        chains.positions[chain], chains.tuning[chain] = place, chains.tuning[best]
        for run in runs:
            run.draws[chain], run.gradients[chain] = run.draws[best], run.gradients[best]
