"""At the end of the warm-up: whether a move that is cheaper than NUTS can make most draws.

The metric, with a mean, is a Gaussian approximation of the target. If it is close, independence
Metropolis steps are used. If it is not far, split HMC is.
"""

import numpy as np

from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.metric import times
from posteriori.methods.hmc.transition import SPLIT_HMC_CYCLE
from posteriori.methods.sampler import Run
from posteriori.methods.threads import Workers

CHEAP_DRAW = 160_000  # instructions, at which sampling takes about as long as compiling the model

# The misfit is the sd of log(target / Gaussian), in nats. With a misfit s, a share of about
# 2 Φ(-s / √2) of the independence steps is accepted.
_MISFIT_FOR_ONE_STEP = 0.08  # below it, one step makes a draw; above it, two do
_GREATEST_MISFIT = 0.15
# A chain lingers in a tail that the Gaussian misses, which only expensive gradients make up for.
_GREATEST_MISFIT_IF_EXPENSIVE = 0.3
_EXPENSIVE_GRADIENT = 100_000  # instructions

# Integration times are in units in which the Gaussian's period is 2π.
_SPLIT_TIME = 1.9  # a quarter of the period, with a margin for directions that are wider
_LONGEST_TRAJECTORY = 7.5  # longer ones show wide directions, in which split HMC would crawl
_SPLIT_STEP_RATIO = 1.5  # to the step size of NUTS
_TRIAL_DRAWS = 20
_LEAST_SPLIT_ACCEPTANCE = 0.85

# Where trajectories cost next to nothing, a few split HMC moves before each add effective draws.
_MOST_MOVES_BEFORE = 3  # after which successive draws are nearly independent
_MOVE_PER_TRAJECTORY = 0.55  # in length; a NUTS draw lies about halfway along its trajectory
_SAFE_SPLIT_STEP_RATIO = 0.9  # no trial vouches for a longer step
_MISFIT_OF_SLOW_MIXING = 0.6  # below it, NUTS mixes well enough to merit a smaller budget


def choose_moves(chains: Chains, workers: Workers, fitted_on: Run, held_out: Run) -> int:
    """Set the chains' moves, and return the number of draws that each took to try them."""
    metric = chains.metrics[0]
    # For a Gaussian, the mean is x + Σ gradient at every x.
    shift = times(metric.inverse_mass, metric.rank, fitted_on.gradients.mean((0, 1)))
    chains.mean = fitted_on.draws.mean((0, 1)) + shift

    misfit = _misfit(chains, held_out)
    is_expensive = chains.target.cost > _EXPENSIVE_GRADIENT
    if misfit < (_GREATEST_MISFIT_IF_EXPENSIVE if is_expensive else _GREATEST_MISFIT):
        chains.tuning["independence_steps"] = 1 if misfit < _MISFIT_FOR_ONE_STEP else 2
        return 0

    step_size = float(chains.tuning[0]["step_size"])
    trajectory_time = step_size * np.mean(2 ** held_out.statistics["depth"])
    if moves := _affordable_split_moves(chains, misfit):
        chains.tuning["split_moves_before"] = moves
        chains.tuning["split_step_size"] = _SAFE_SPLIT_STEP_RATIO * step_size
        chains.tuning["split_time"] = _MOVE_PER_TRAJECTORY * trajectory_time
        return 0
    if trajectory_time > _LONGEST_TRAJECTORY:
        return 0
    _try_split_hmc(chains, workers, step_size)
    return _TRIAL_DRAWS


def _affordable_split_moves(chains: Chains, misfit: float) -> int:
    """How many split HMC moves may precede each trajectory, while compiling still dominates."""
    budget = CHEAP_DRAW if misfit > _MISFIT_OF_SLOW_MIXING else CHEAP_DRAW / 4
    spare_trajectories = budget / chains.cost_per_draw - 1
    return int(np.clip(spare_trajectories // _MOVE_PER_TRAJECTORY, 0, _MOST_MOVES_BEFORE))


def _misfit(chains: Chains, run: Run) -> float:
    """The sd of log(target / Gaussian) over draws that the Gaussian was not fitted to."""
    metric = chains.metrics[0]
    deviations = run.draws - chains.mean
    squared_distances = np.sum(deviations * times(metric.mass, metric.rank, deviations), axis=2)
    return float(np.std(run.statistics["log_density"] + squared_distances / 2))


def _try_split_hmc(chains: Chains, workers: Workers, step_size: float) -> None:
    """Keep split HMC if nearly all of its proposals are accepted in a short trial."""
    chains.tuning["uses_split_hmc"] = True
    chains.tuning["split_step_size"] = _SPLIT_STEP_RATIO * step_size
    chains.tuning["split_time"] = _SPLIT_TIME
    trial = chains.run(_TRIAL_DRAWS, workers, lambda _: None)
    by_split_hmc = np.arange(_TRIAL_DRAWS) % SPLIT_HMC_CYCLE > 0
    acceptance = trial.statistics["acceptance"][:, by_split_hmc].mean()
    chains.tuning["uses_split_hmc"] = acceptance > _LEAST_SPLIT_ACCEPTANCE
