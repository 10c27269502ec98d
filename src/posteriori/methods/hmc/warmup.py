"""The warm-up of NUTS: reach the typical set, fit the metric in growing windows, fix the step size.

All chains feed one metric, so each needs a fraction of the usual warm-up.
"""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.methods.hmc import metric
from posteriori.methods.hmc.chains import MAX_DEPTH, Chains
from posteriori.methods.hmc.move_choice import choose_moves
from posteriori.methods.hmc.restarts import StartingPoints, restart_stray_chains
from posteriori.methods.modes.laplace import curvature
from posteriori.methods.sampler import Report, Run, smallest_effective_size
from posteriori.methods.threads import Workers

# The approach to the typical set
_APPROACH_DRAWS = 8  # a window; the first has half as many
_MOST_APPROACH_WINDOWS = 30
_EARLY_MAX_DEPTH = 6  # long trajectories are wasted under a poor metric
_WINDOWS_PER_OPTIMISATION = 3

# The metric
_WINDOW_DRAWS = (12, 16, 24, 36, 54, 80, 120, 180, 270)
ADAPTATIONS_PER_WINDOW = 4  # each window begins as if the step size had had this many more
_STILL_IMPROVING = 0.75  # a window's gradients per draw over those of the window before
_FEW_GRADIENTS = 6  # per draw; no metric would do much better
_MOST_COORDINATES_FOR_HESSIAN = 1000
_HESSIAN_GAIN = 0.7  # the share of the Fisher divergence that a metric from the Hessian may leave

# The step size
_FEWEST_FINAL_DRAWS = 24
_FINAL_ADAPTATIONS = 20


def target_acceptance(careful: bool) -> float:
    """The mean acceptance statistic that the step size aims at: Stan's `adapt_delta`."""
    return 0.95 if careful else 0.8


def enough_effective_draws(careful: bool) -> int:
    """How many a window must hold of every coordinate before its metric is trusted."""
    return 100 if careful else 25


@one_blas_thread()
@np.errstate(all="ignore")
def warm_up(
    chains: Chains,
    workers: Workers,
    report: Report,
    careful: bool = False,
    cheaper_moves: bool = False,
    starting_points: StartingPoints | None = None,
) -> int:
    """Tune the chains, and return the number of draws that each took for it."""
    chains.tuning["target_acceptance"] = target_acceptance(careful)
    chains.tuning["independence_steps"] = 0
    chains.tuning["uses_split_hmc"] = False
    chains.tuning["split_moves_before"] = 0
    windows = _Windows(chains, workers, report)

    _approach_typical_set(chains, windows)
    has_settled = _adapt_metric(chains, windows, careful, starting_points)
    if has_settled and _is_hessian_affordable(chains):
        _try_metric_from_hessian(chains, windows.runs[-2:])

    fitted_on = windows.runs[-1]
    count = max(_FEWEST_FINAL_DRAWS, fitted_on.draws.shape[1] // 2)
    final = windows.run(count, MAX_DEPTH, _FINAL_ADAPTATIONS)
    share_step_size(chains, final)

    draws = sum(run.draws.shape[1] for run in windows.runs)
    if cheaper_moves and has_settled:
        draws += choose_moves(chains, workers, fitted_on, final)
    return draws


def share_metric(chains: Chains, runs: list[Run]) -> None:
    """Give all chains the metric of these runs."""
    draws, gradients = _centred_rows(runs)
    fitted = metric.fitted(draws, gradients, chains.metrics[0].scale, chains.target.cost)
    chains.metrics = [fitted] * len(chains.metrics)


def share_step_size(chains: Chains, run: Run) -> None:
    """Give all chains the geometric mean of the step sizes in the last two thirds of a run."""
    step_sizes = run.statistics["step"]
    later = step_sizes[:, step_sizes.shape[1] // 3 :]
    chains.tuning["step_size"] = np.exp(np.log(later).mean())


class _Windows:
    """Runs the chains while their step sizes adapt, and keeps the runs."""

    def __init__(self, chains: Chains, workers: Workers, report: Report) -> None:
        self.chains = chains
        self.workers = workers
        self.report = report
        self.runs: list[Run] = []

    def run(self, count: int, max_depth: int, adaptations: int) -> Run:
        self.chains.tuning["adaptations"] = adaptations
        run = self.chains.run(
            count, self.workers, lambda _: self.report(0.0), adapt=True, max_depth=max_depth
        )
        self.report(0.0)
        self.runs.append(run)
        return run


def _approach_typical_set(chains: Chains, windows: _Windows) -> None:
    """Short windows, each chain with its own diagonal metric, until the log density levels off."""
    size = chains.target.size
    fluctuation = 5 + 2 * np.sqrt(size)  # nats; at rest, the log density has an sd of √(size / 2)
    far_out = 30 + 2 * size  # nats
    for window in range(_MOST_APPROACH_WINDOWS):
        is_first = window == 0
        count = _APPROACH_DRAWS // 2 if is_first else _APPROACH_DRAWS
        run = windows.run(count, min(2 + 2 * window, _EARLY_MAX_DEPTH), adaptations=0)
        scales = np.array([present.scale for present in chains.metrics])
        draws, gradients = metric.centred(run.draws), metric.centred(run.gradients)
        scales = metric.fitted_scale(draws, gradients, scales)
        chains.metrics = [metric.diagonal(scale) for scale in scales]

        log_density = run.statistics["log_density"]
        rise = log_density[:, -1] - log_density[:, 0]
        if not is_first and (rise < fluctuation).all():
            return
        is_far = rise > far_out
        if is_first:
            is_far |= log_density.max() - log_density[:, -1] > far_out
        if is_far.any() and window % _WINDOWS_PER_OPTIMISATION == 0:
            chains.optimise(np.flatnonzero(is_far), windows.workers)


def _adapt_metric(
    chains: Chains, windows: _Windows, careful: bool, starting_points: StartingPoints | None
) -> bool:
    """Refit the shared metric after each window; whether it settled before they ran out."""
    has_settled = False
    for window, count in enumerate(_WINDOW_DRAWS):
        if window > 0:
            restart_stray_chains(chains, windows.runs[-2:], starting_points)
        share_metric(chains, windows.runs[-2:] if window > 1 else windows.runs[-1:])
        gradients_before = chains.gradients_per_draw
        max_depth = min(_EARLY_MAX_DEPTH + window, MAX_DEPTH)
        run = windows.run(count, max_depth, ADAPTATIONS_PER_WINDOW * window)

        has_mixed = smallest_effective_size(run) >= enough_effective_draws(careful)
        has_levelled_off = chains.gradients_per_draw > _STILL_IMPROVING * gradients_before
        is_cheap = chains.gradients_per_draw < _FEW_GRADIENTS
        if window > 0 and has_mixed and (has_levelled_off or is_cheap):
            has_settled = True
            break
    share_metric(chains, windows.runs[-2:])
    return has_settled


def _is_hessian_affordable(chains: Chains) -> bool:
    """Whether the metric is not dense yet, and a dense one would cost little beside a gradient."""
    size = chains.target.size
    is_in_range = metric.LARGEST_DENSE < size <= _MOST_COORDINATES_FOR_HESSIAN
    return is_in_range and 8 * size**2 <= chains.target.cost


def _try_metric_from_hessian(chains: Chains, runs: list[Run]) -> None:
    """Take a dense metric from the curvature at the draws' mean, if it fits them better.

    That needs two gradients for each coordinate, where a fit to draws would need a long warm-up.
    """
    present = chains.metrics[0]
    mean = runs[-1].draws.mean((0, 1))
    curvatures, axes = np.linalg.eigh(curvature(chains.target, mean, np.diag(present.scale)))
    if not curvatures[0] > 0:
        return
    measured = metric.dense(1 / curvatures, axes, present.scale)
    draws, gradients = _centred_rows(runs)
    to_beat = _HESSIAN_GAIN * metric.fisher_divergence(present, draws, gradients)
    if metric.fisher_divergence(measured, draws, gradients) < to_beat:
        chains.metrics = [measured] * len(chains.metrics)


def _centred_rows(runs: list[Run]) -> tuple[FloatArray, FloatArray]:
    """The draws and the gradients of all chains, each less its chain's mean."""
    draws = metric.centred(np.concatenate([run.draws for run in runs], axis=1))
    gradients = metric.centred(np.concatenate([run.gradients for run in runs], axis=1))
    return np.concatenate(draws), np.concatenate(gradients)
