"""Running chains until they pass the checks: longer if they mix slowly, finer if they diverge."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from posteriori.codegen.kernel import Kernel
from posteriori.errors import ModelError
from posteriori.inference import checks
from posteriori.inference.densities import coordinate_names, starting_points
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.gibbs import Gibbs
from posteriori.methods.sampler import Run, Sampler
from posteriori.methods.threads import Workers
from posteriori.methods.trajectory import DIVERGENT, UNDEFINED
from posteriori.methods.warmup import Nuts
from posteriori.model import Coordinates, Model, coordinates_of
from posteriori.progress import progress_bar
from posteriori.reductions.crossed import gibbs_plan

_LONGEST = 8  # times the requested draws
_MOST_NUMBERS = 150_000_000  # that a run is extended to
_MOST_REQUESTED = 1_000_000_000
# Shares of divergent draws: worth another attempt, and enough to doubt the answer
_FEW_DIVERGENCES, _MANY_DIVERGENCES = 0.001, 0.005


def by_nuts(model: Model, settings: Settings) -> Solution:
    """NUTS on the model as it stands."""
    coordinates = coordinates_of(model)
    target = Kernel(coordinates.log_density, coordinates.x)
    starts = starting_points(target, coordinates, settings)
    sampler = Nuts(target, starts, chain_generators(settings), plan=settings.method == "auto")
    return sample("nuts", sampler, coordinates, settings)


def by_gibbs(model: Model, settings: Settings) -> Solution | None:
    """Collapsed Gibbs, if the model is a Gaussian regression with several large factors."""
    if (plan := gibbs_plan(model)) is None:
        return None
    blocks, coordinates = plan
    starts = settings.generator("search").uniform(-1, 1, (settings.chains, blocks[0].target.size))
    return sample("gibbs", Gibbs(blocks, starts, chain_generators(settings)), coordinates, settings)


def chain_generators(settings: Settings) -> list[np.random.Generator]:
    """A stream of random numbers for each chain."""
    return [settings.generator("chains", k) for k in range(settings.chains)]


def sample(method: str, sampler: Sampler, coordinates: Coordinates, settings: Settings) -> Solution:
    """Draws that have passed the checks, or the last attempt with its problems."""
    if settings.chains * settings.draws * sampler.size > _MOST_REQUESTED:
        raise ModelError(
            f"{settings.chains} chains of {settings.draws} draws of {sampler.size} unknowns would "
            f"pass the limit of {_MOST_REQUESTED:,} numbers. Lower draws=."
        )
    steps: list[str] = []
    with (
        Workers(settings.threads) as workers,
        progress_bar("Sampling", settings.progress) as report,
    ):
        for careful in (False, True):
            steps += sampler.prepare(workers, report, careful)
            run = sampler.run(settings.draws, workers, report)
            while True:
                found = checks.convergence(run.draws, settings.chains * settings.draws, workers)
                divergent = np.mean(run.statistics["trouble"] == DIVERGENT)
                more = _extension(run, found.shortfall, settings, careful)
                if not more or (divergent > _FEW_DIVERGENCES and not careful):
                    break
                run = run.followed_by(sampler.run(more, workers, report))
                steps.append(
                    f"The chains mixed slowly, so they ran on to {run.draws.shape[1]} draws."
                )
            if careful or (found.shortfall <= 1 and divergent <= _FEW_DIVERGENCES):
                break
            cause = (
                "The chains did not converge"
                if found.shortfall > 1
                else f"{divergent:.1%} of the draws diverged"
            )
            steps.append(f"{cause}, so the run was repeated with smaller steps.")

    names = partial(coordinate_names, coordinates)
    problems = checks.describe(found, run.draws, names()) if found.shortfall > 1 else []
    problems += _trouble(run, sampler, names)
    statistics = dict(run.statistics)
    statistics["divergent"] = statistics.pop("trouble") > 0
    if not problems:
        steps.append(
            f"Checked {run.draws.shape[1]} draws a chain of {sampler.size} unknowns: R-hat at most "
            f"{found.rhat.max():.3f}, at least {found.ess.min():.0f} effective draws, and "
            f"{statistics['divergent'].sum()} divergences."
        )
    values = coordinates.constrain(run.draws.reshape(-1, sampler.size))
    draws = {each.name: values[each.symbol] for each in coordinates.model.unknowns}
    return Solution(
        method, run.draws.shape[:2], lambda: draws, tuple(steps), tuple(problems), statistics
    )


def _extension(run: Run, shortfall: float, settings: Settings, last: bool) -> int:
    """How many more draws each chain should make; 0 if they are enough, or more would not help."""
    chains, have, size = run.draws.shape
    most = min(_LONGEST * max(settings.draws, 250), _MOST_NUMBERS // (chains * size))
    hopeless = have * shortfall > most * (4 if last else 1)
    if shortfall <= 1 or have >= most or hopeless:
        return 0
    # The margin keeps a run from stopping at the first lucky estimate.
    wanted = math.ceil(have * max(1.3 * shortfall, 1.5) / 100) * 100
    return min(wanted, most) - have


def _trouble(run: Run, sampler: Sampler, names: Callable[[], Sequence[str]]) -> list[str]:
    def place(troubled: np.ndarray) -> str:
        return checks.most_extreme(run.draws, sampler.before_trouble[troubled.any(1)], names())

    problems = []
    divergent, undefined = (run.statistics["trouble"] == kind for kind in (DIVERGENT, UNDEFINED))
    if divergent.mean() > _MANY_DIVERGENCES:
        problems.append(
            f"{divergent.mean():.1%} of the draws diverged, mostly at "
            f"{place(divergent)}. The density changes too "
            "sharply there to be explored. Give it a prior that avoids such values, or write the "
            "model so that it is smooth there."
        )
    if undefined.mean() > _MANY_DIVERGENCES:
        problems.append(
            f"The log density is NaN at {place(undefined)}, as "
            "with the root or log of a negative number or a negative scale; the draws leave that "
            "region out. Give it a prior whose support excludes those values."
        )
    return problems
