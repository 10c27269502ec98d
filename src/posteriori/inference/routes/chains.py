"""The route of Markov chains: warm up if need be, draw, and measure convergence."""

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.errors import ModelError
from posteriori.inference.convergence import convergence
from posteriori.inference.measurements import ChainRun
from posteriori.inference.plan.plan import Plan
from posteriori.inference.routes.labels import with_label_order
from posteriori.inference.routes.samplers import start_chains
from posteriori.inference.solution import Solution
from posteriori.methods.threads import Workers
from posteriori.progress import progress_bar

_MOST_NUMBERS = 1_000_000_000  # in the draws: 8 GB, and as much again for their gradients


@one_blas_thread()
def run_chains(plan: Plan) -> Solution:
    """The draws from the plan's `first_draw` on, with measurements of all since the warm-up."""
    settings = plan.settings
    chains = plan.chains or start_chains(plan)
    length = plan.draws or settings.draws
    _require_room(settings.chains, length, chains.sampler.size)
    with (
        Workers(settings.threads) as workers,
        progress_bar("Sampling", settings.progress) as show,
    ):

        def report(share: float) -> None:
            chains.density.reraise()
            show(share)

        if chains.small_steps != plan.small_steps:
            chains.warm_up(plan.small_steps, workers, report)
        run = chains.first_draws(length, workers, report)
        measured = convergence(run.draws, settings.total_draws, workers)

    points = run.draws[:, plan.first_draw :]
    draws = chains.density.draws(points)
    statistics: dict[str, np.ndarray] = {
        name: values[:, plan.first_draw :] for name, values in run.statistics.items()
    }
    statistics["divergent"] = statistics.pop("divergence") > 0
    solution = Solution(
        plan.method.value,
        points.shape[:2],
        lambda: draws,
        () if plan.first_draw else chains.steps(run),
        statistics=statistics,
        effective=float(measured.ess.min()),
        sample=chains.sample(run),
        measurements=ChainRun(run.draws, chains.density.names, measured, chains, run),
    )
    return with_label_order(solution, plan)


def _require_room(chains: int, draws: int, size: int) -> None:
    """Refuse, before allocating, draws that would not fit a usual machine."""
    if chains * draws * size > _MOST_NUMBERS:
        raise ModelError(
            f"{chains} chains of {draws} draws of {size} unknowns would pass the limit of "
            f"{_MOST_NUMBERS:,} numbers. Lower draws=."
        )
