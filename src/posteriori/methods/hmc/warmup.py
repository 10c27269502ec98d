"""The warm-up of NUTS: windows of growing length, until the chains have settled.

All chains feed one metric, so each needs a fraction of the usual warm-up.
"""

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.methods.hmc.chains import USUAL_DEPTH, Chains
from posteriori.methods.hmc.metric import (
    LARGEST_DENSE,
    centred,
    dense,
    diagonal,
    fitted,
    fitted_scale,
    misfit,
    times,
)
from posteriori.methods.hmc.restarts import StartingPoints, gather
from posteriori.methods.hmc.trajectory import (
    ACCEPTANCE,
    DRAWS_PER_TRAJECTORY_IN_FLIGHT,
    FLIGHT_STEP,
    FLIGHT_TIME,
    FLIGHTS,
    FLIGHTS_ALONE,
    GAIN_COUNT,
    JUMPS,
    STEP,
)
from posteriori.methods.modes.laplace import curvature
from posteriori.methods.sampler import Report, Run
from posteriori.methods.threads import Workers

_APPROACH_DRAWS = 8
_MOST_APPROACH_WINDOWS = 30
_WINDOWS = (12, 16, 24, 36, 54, 80, 120, 180, 270)
# In a usual and in a careful run:
TARGET_ACCEPTANCE = (0.8, 0.95)
# Effective draws that a window must hold of every coordinate before its metric is trusted
ENOUGH = (25, 100)
_MOST_MEASURED, _BETTER = 1000, 0.7  # coordinates; the share of the misfit that may remain
_DEAR = 100_000  # instructions per gradient
CHEAP = 160_000  # instructions per kept draw, at which sampling takes about as long as compiling
_FLIGHT_SHARE = 0.55  # the mean length of a flight, against that of a trajectory
_SAFE_STEP, _LONG_STEP = 0.9, 1.5  # of a flight, against that of a trajectory
# Times, in which the Gaussian's period is 2π. The first has a margin for directions that are wider.
_QUARTER_TURN, _LONGEST_NEAR_GAUSSIAN = 1.9, 7.5
_TRIAL_DRAWS, _NEARLY_ALL = 20, 0.85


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
    """Bring the chains to the typical set, fit their metric and step, and count the draws."""
    runs: list[Run] = []

    def run(count: int, depth: int, gain_count: float) -> Run:
        chains.tuning[:, GAIN_COUNT] = gain_count
        runs.append(chains.run(count, workers, lambda _: report(0.0), tune=True, depth=depth))
        report(0.0)
        return runs[-1]

    chains.tuning[:, [ACCEPTANCE, JUMPS, FLIGHTS, FLIGHTS_ALONE]] = (
        TARGET_ACCEPTANCE[careful],
        0,
        0,
        0,
    )
    size = chains.target.size
    for window in range(_MOST_APPROACH_WINDOWS):
        last = run(_APPROACH_DRAWS if window else _APPROACH_DRAWS // 2, min(2 + 2 * window, 6), 0)
        x, g = centred(last.draws), centred(last.gradients)
        scales = fitted_scale(x, g, np.array([each.scale for each in chains.metrics]))
        chains.metrics = list(map(diagonal, scales))
        density = last.statistics["log_density"]
        gain = density[:, -1] - density[:, 0]
        # At rest, the log density has an sd of √(size / 2).
        if window and (gain < 5 + 2 * np.sqrt(size)).all():
            break
        far = np.maximum(gain, (density.max() - density[:, -1]) * (not window)) > 30 + 2 * size
        if far.any() and window % 3 == 0:
            chains.climb(np.flatnonzero(far), workers)

    settled, cost = False, np.inf
    for window, count in enumerate(_WINDOWS):
        if window:
            gather(chains, runs[-2:], starting_points)
        share_metric(chains, runs[-2:] if window > 1 else runs[-1:])
        last = run(count, min(6 + window, USUAL_DEPTH), 4 * window)
        previous, cost = cost, chains.gradients_per_draw
        enough = smallest_effective_size(last) >= ENOUGH[careful]
        if settled := bool(enough and (cost > 0.75 * previous or cost < 6) and window):
            break
    share_metric(chains, runs[-2:])
    is_affordable = size <= _MOST_MEASURED and 8 * size**2 <= chains.target.cost
    if settled and size > LARGEST_DENSE and is_affordable:
        _try_curvature(chains, runs[-2:])
    last = run(max(24, count // 2), USUAL_DEPTH, 20)
    share_step(chains, last)
    if cheaper_moves and settled:
        _plan_draws(chains, runs[-2], last)
        if not chains.jumps and not chains.tuning[0, FLIGHTS]:
            runs += _try_flights(chains, workers, last)
    return sum(each.draws.shape[1] for each in runs)


def share_step(chains: Chains, run: Run) -> None:
    """Give all chains the typical step of the later part of a run."""
    steps = run.statistics["step"]
    chains.tuning[:, STEP] = np.exp(np.log(steps[:, steps.shape[1] // 3 :]).mean())


def _plan_draws(chains: Chains, fitted_on: Run, held_out: Run) -> None:
    """Jump if the log ratio of the target to its Gaussian fit varies little over fresh draws.

    With an sd s of that log ratio, a share of about 2 Φ(-s / √2) of the jumps is accepted. Far
    from a Gaussian, draws are correlated, and cheap ones begin with flights.
    """
    metric = chains.metrics[0]
    pull = times(metric.matrix, metric.rank, fitted_on.gradients.mean((0, 1)))
    chains.centre = fitted_on.draws.mean((0, 1)) + pull
    away = held_out.draws - chains.centre
    distances = np.sum(away * times(metric.precision, metric.rank, away), axis=2)
    spread = np.std(held_out.statistics["log_density"] + distances / 2)
    # A chain lingers in a tail that the Gaussian misses, which only dear gradients make up for.
    most = 0.3 if chains.target.cost > _DEAR else 0.15
    if spread >= most:
        budget = CHEAP if spread > 0.6 else CHEAP / 4
        flights = np.clip((budget / chains.cost_per_draw - 1) // _FLIGHT_SHARE, 0, 3)
        step = chains.tuning[0, STEP]
        time = _FLIGHT_SHARE * step * np.mean(2 ** held_out.statistics["depth"])
        chains.tuning[:, [FLIGHTS, FLIGHT_STEP, FLIGHT_TIME]] = flights, _SAFE_STEP * step, time
    chains.tuning[:, JUMPS] = 1 if spread < 0.08 else 2 if spread < most else 0


def _try_flights(chains: Chains, workers: Workers, last: Run) -> list[Run]:
    """Let flights with long steps make most draws, if nearly all are accepted in a trial.

    Trajectories that take much longer than the Gaussian's half period show wider directions, in
    which flights would crawl.
    """
    step = chains.tuning[0, STEP]
    if step * np.mean(2 ** last.statistics["depth"]) > _LONGEST_NEAR_GAUSSIAN:
        return []
    longer = _LONG_STEP * step
    chains.tuning[:, [FLIGHTS_ALONE, FLIGHT_STEP, FLIGHT_TIME]] = 1, longer, _QUARTER_TURN
    trial = chains.run(_TRIAL_DRAWS, workers, lambda _: None)
    flown = np.arange(_TRIAL_DRAWS) % DRAWS_PER_TRAJECTORY_IN_FLIGHT > 0
    chains.tuning[:, FLIGHTS_ALONE] = trial.statistics["acceptance"][:, flown].mean() > _NEARLY_ALL
    return [trial]


def share_metric(chains: Chains, runs: list[Run]) -> None:
    """Give all chains the metric of these runs."""
    metric = fitted(*_rows(runs), chains.metrics[0].scale, chains.target.cost)
    chains.metrics = [metric] * len(chains.metrics)


def _rows(runs: list[Run]) -> tuple[np.ndarray, np.ndarray]:
    """The centred draws and gradients of all chains."""
    draws = centred(np.concatenate([each.draws for each in runs], axis=1))
    gradients = centred(np.concatenate([each.gradients for each in runs], axis=1))
    return np.concatenate(draws), np.concatenate(gradients)


def _try_curvature(chains: Chains, runs: list[Run]) -> None:
    """Take a dense metric from the curvature at the draws' centre, if it fits them better.

    That needs two gradients for each coordinate, where a fit to draws would need a long warm-up.
    """
    x, g = _rows(runs)
    centre, present = runs[-1].draws.mean((0, 1)), chains.metrics[0]
    curvatures, axes = np.linalg.eigh(curvature(chains.target, centre, np.diag(present.scale)))
    if curvatures[0] > 0:
        measured = dense(1 / curvatures, axes, present.scale)
        if misfit(measured, x, g) < _BETTER * misfit(present, x, g):
            chains.metrics = [measured] * len(chains.metrics)


def smallest_effective_size(run: Run) -> float:
    """From the lag-one correlation ρ, as n (1 - ρ) / (1 + ρ); chains that lie apart have ρ ≈ 1."""
    x = np.concatenate([run.draws, run.statistics["log_density"][..., None]], axis=2)
    with np.errstate(all="ignore"):
        apart = np.square(np.diff(x, axis=1)).mean((0, 1)) / (2 * x.var((0, 1)))
    least = np.nan_to_num(apart).min()
    return x.shape[0] * x.shape[1] * least / (2 - min(least, 1))
