"""Restarting chains that began in other regions, so that all can share a metric.

A region's mass is judged as log density plus log volume. That is rough, so the positions that
chains abandon are kept for the search for modes to look at again.
"""

from collections.abc import Callable

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.metric import centred, fitted_scale
from posteriori.methods.modes.optimise import Optimiser
from posteriori.methods.modes.search import MOST_COORDINATES_MEASURED, separated_by_valley
from posteriori.methods.sampler import Run
from posteriori.methods.target import Target

# Gives so many points from which to look for a better mode.
StartingPoints = Callable[[int], FloatArray]

_NEGLIGIBLE_LOG_MASS = 30.0  # nats below the best chain's region, and one more per coordinate
_FAR_APART = 3.0  # times the sum of two chains' sds
_STARTING_POINTS = 32  # in one search for a better mode
_MOST_RESTARTS_WITH_SEARCH = 6  # after more, the modes are too many for a search to help
_CLEARLY_HIGHER = 10.0  # nats of log density, from which another mode is better


def restart_stray_chains(
    chains: Chains, runs: list[Run], starting_points: StartingPoints | None
) -> None:
    """Move chains from negligible regions to the best chain's, and give them its past in `runs`.

    With `starting_points`, also move those in any separate mode. Several modes suggest more, so
    one of the chains goes to a better one instead, if optimising from those points finds it.
    """
    last, target = runs[-1], chains.target
    log_density = last.statistics["log_density"].mean(1)
    margin = _NEGLIGIBLE_LOG_MASS + target.size
    if np.ptp(log_density) < margin and starting_points is None:
        return
    scales = fitted_scale(centred(last.draws), centred(last.gradients), chains.metrics[0].scale)
    log_mass = log_density + np.log(scales).sum(1)
    best = int(log_mass.argmax())
    is_stray = (log_mass < log_mass[best] - margin) & (log_density < log_density[best] - margin)
    if starting_points is not None and target.size <= MOST_COORDINATES_MEASURED:
        is_stray |= _in_another_mode(target, last.draws, best, scales[best])
    if not is_stray.any():
        return

    best_draws = last.draws[best]
    earlier_draws = best_draws[-2::-1]
    restarts = [earlier_draws[k % len(earlier_draws)] for k in range(is_stray.sum())]
    may_search = len(chains.abandoned_positions) <= _MOST_RESTARTS_WITH_SEARCH
    if starting_points is not None and may_search:
        at_mode = log_density[best] + target.size / 2
        better = _best_optimum_above(target, starting_points(_STARTING_POINTS), at_mode)
        if better is not None:
            restarts[0] = better
    for chain, position in zip(np.flatnonzero(is_stray), restarts, strict=True):
        chains.abandoned_positions.append(chains.positions[chain].copy())
        chains.positions[chain] = position
        chains.tuning[chain] = chains.tuning[best]
        for run in runs:
            run.draws[chain] = run.draws[best]
            run.gradients[chain] = run.gradients[best]


def _in_another_mode(target: Target, draws: FloatArray, best: int, scale: FloatArray) -> BoolArray:
    """Which chains lie far from the best one, with a valley between."""
    means, sds = draws.mean(1), draws.std(1)
    is_far = (np.abs(means - means[best]) > _FAR_APART * (sds + sds[best])).any(1)
    if not is_far.any():
        return is_far
    return is_far & separated_by_valley(target, draws[:, -1], draws[best], scale)


def _best_optimum_above(
    target: Target, starts: FloatArray, log_density: float
) -> FloatArray | None:
    """The highest point that the starts lead to, if it is clearly above this log density."""
    optimiser = Optimiser(target, np.ones(target.size))
    optima = [optimiser.run(x, tolerance=0.05, most_steps=150, cautious=True) for x in starts]
    level = log_density + _CLEARLY_HIGHER
    higher = [optimum for optimum in optima if level < optimum.log_density < np.inf]
    return max(higher, key=lambda optimum: optimum.log_density).point if higher else None
