"""Short chains that tell a separate mode from a place where an optimiser stalled."""

import numpy as np

from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.metric import diagonal, fitted_scale
from posteriori.methods.hmc.trajectory import ACCEPTANCE
from posteriori.methods.modes.search import NEGLIGIBLE, separated_by_valley
from posteriori.methods.rows import at_rows
from posteriori.methods.target import Target
from posteriori.methods.threads import Workers

_MOST_TRIALS, _TRIAL_RUNS, _TRIAL_DRAWS = 24, 4, 16
_FAR_TOO_LIGHT = 100.0  # nats


def candidate_modes(
    target: Target,
    ends: np.ndarray,
    draws: np.ndarray,
    scale: np.ndarray,
    prior: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The ends of climbs that are cut off from the draws, and may hold some mass.

    A mode is taken to be no wider than the prior, or without one than 100 times the draws. A climb
    may also stall in a funnel or on a ledge, which a short chain from its end leaves again.
    """
    if not len(ends) or not len(ends := ends[separated_by_valley(target, ends, draws, scale)]):
        return ends
    widest = np.nan_to_num(prior.std(0) / scale, nan=100, posinf=100).clip(1, None)
    usual, heights = at_rows(target, draws[::10]).mean(), at_rows(target, ends)
    order = np.argsort(-heights)
    ends = ends[order[heights[order] > usual - 3 * NEGLIGIBLE - np.log(widest).sum()]]
    # So short a chain measures the mass only roughly.
    least = usual + np.log(scale).sum() - NEGLIGIBLE - 3 - target.size / 3
    kept: list[np.ndarray] = []
    light = 0
    for end in ends[:_MOST_TRIALS]:
        if kept and not separated_by_valley(target, end[None], np.array(kept), scale)[0]:
            continue
        rest = end
        for _ in range(_TRIAL_RUNS):
            rest, mass = _come_to_rest(target, rest, scale, rng)
            if not (mass > least and separated_by_valley(target, rest[None], draws, scale)[0]):
                break
        else:
            kept.append(end)
        if (light := light + (mass < least - _FAR_TOO_LIGHT)) == 2:  # and the rest lie lower
            break
    return np.array(kept).reshape(-1, target.size)


def _come_to_rest(
    target: Target, start: np.ndarray, scale: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Where a short chain ends, and the log density plus the log volume there."""
    chain = Chains(target, start[None], [rng])
    chain.metrics, chain.tuning[:, ACCEPTANCE] = [diagonal(scale)], 0.7
    with Workers(1) as workers:
        run = chain.run(_TRIAL_DRAWS, workers, lambda _: None, tune=True, depth=4)
    x, slopes = (each[0, _TRIAL_DRAWS // 2 :] for each in (run.draws, run.gradients))
    widths = fitted_scale(x - x.mean(0), slopes - slopes.mean(0), scale)
    return x[-1], run.statistics["log_density"].max() + np.log(widths).sum()
