"""Short chains that tell a separate mode from a place where an optimiser stalled.

An optimiser may stall in a funnel or on a ledge, which a chain from there soon leaves.
"""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.metric import diagonal, fitted_scale
from posteriori.methods.modes.search import NEGLIGIBLE_LOG_MASS, separated_by_valley
from posteriori.methods.rows import at_rows
from posteriori.methods.target import Target
from posteriori.methods.threads import Workers

_MOST_TRIED = 24  # optima
_RUNS_PER_TRIAL = 4
_DRAWS_PER_RUN = 16
_MAX_DEPTH = 4
_TARGET_ACCEPTANCE = 0.7
_WIDEST_WITHOUT_PRIOR = 100  # times the sd of the draws
_HOPELESS = 100.0  # nats of mass below the least that matters
_MOST_HOPELESS = 2  # the optima are tried from the highest down, so the rest would be too


def candidate_modes(
    target: Target,
    optima: FloatArray,
    draws: FloatArray,
    scale: FloatArray,
    prior: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Those `optima` that are separated from the `draws`, hold a chain, and may hold some mass.

    `prior` has draws from the prior, and `scale` the sds within the mode of the draws.
    """
    if len(optima):
        optima = optima[separated_by_valley(target, optima, draws, scale)]
    if not len(optima):
        return optima
    typical_log_density = at_rows(target, draws[::10]).mean()
    optima = _high_enough(target, optima, typical_log_density, prior.std(0) / scale)

    log_mass_of_draws = typical_log_density + np.log(scale).sum()
    measurement_error = 3 + target.size / 3  # nats, for so short a chain
    least_log_mass = log_mass_of_draws - NEGLIGIBLE_LOG_MASS - measurement_error
    kept: list[FloatArray] = []
    hopeless = 0
    for optimum in optima[:_MOST_TRIED]:
        if kept and not separated_by_valley(target, optimum[None], np.array(kept), scale)[0]:
            continue
        position = optimum
        for _ in range(_RUNS_PER_TRIAL):
            position, log_mass = _short_run(target, position, scale, rng)
            matters = log_mass > least_log_mass
            if not (matters and separated_by_valley(target, position[None], draws, scale)[0]):
                break
        else:
            kept.append(optimum)
        hopeless += log_mass < least_log_mass - _HOPELESS
        if hopeless == _MOST_HOPELESS:
            break
    return np.array(kept).reshape(-1, target.size)


def _high_enough(
    target: Target, optima: FloatArray, typical_log_density: float, prior_widths: FloatArray
) -> FloatArray:
    """From the highest down, the optima that would matter if they were as wide as the prior."""
    widths = np.nan_to_num(prior_widths, nan=_WIDEST_WITHOUT_PRIOR, posinf=_WIDEST_WITHOUT_PRIOR)
    least = typical_log_density - 3 * NEGLIGIBLE_LOG_MASS - np.log(widths.clip(min=1)).sum()
    log_densities = at_rows(target, optima)
    order = np.argsort(-log_densities)
    return optima[order[log_densities[order] > least]]


def _short_run(
    target: Target, start: FloatArray, scale: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, float]:
    """Where a short chain ends, and the log density plus the log volume there."""
    chain = Chains(target, start[None], [rng])
    chain.metrics = [diagonal(scale)]
    chain.tuning["target_acceptance"] = _TARGET_ACCEPTANCE
    with Workers(1) as workers:
        run = chain.run(_DRAWS_PER_RUN, workers, lambda _: None, adapt=True, max_depth=_MAX_DEPTH)
    draws = run.draws[0, _DRAWS_PER_RUN // 2 :]
    gradients = run.gradients[0, _DRAWS_PER_RUN // 2 :]
    sds = fitted_scale(draws - draws.mean(0), gradients - gradients.mean(0), scale)
    return draws[-1], run.statistics["log_density"].max() + np.log(sds).sum()
