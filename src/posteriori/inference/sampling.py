"""Running NUTS until it passes the checks: longer if it mixes slowly, finer if it diverges."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.codegen.kernel import Kernel
from posteriori.errors import ModelError
from posteriori.inference import checks
from posteriori.inference.densities import coordinate_names, starting_points
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.nuts import Chains, Run
from posteriori.methods.target import Target
from posteriori.methods.threads import Workers
from posteriori.methods.trajectory import DIVERGENT, UNDEFINED
from posteriori.methods.warmup import warm_up
from posteriori.model import Model, coordinates_of
from posteriori.progress import progress_bar

# The target acceptance of each attempt
_ATTEMPTS = (0.8, 0.95)
_LONGEST = 8  # times the requested draws
_MOST_NUMBERS = 150_000_000  # that a run is extended to
_MOST_REQUESTED = 1_000_000_000
# Shares of divergent draws: worth another attempt, and enough to doubt the answer
_FEW_DIVERGENCES, _MANY_DIVERGENCES = 0.001, 0.005


class Sampled(NamedTuple):
    """The last run, the chains that can continue it, and the account of it."""

    run: Run
    chains: Chains
    steps: list[str]
    problems: list[str]


def by_nuts(model: Model, settings: Settings) -> Solution:
    """NUTS on the model as it stands."""
    coordinates = coordinates_of(model)
    target = Kernel(coordinates.log_density, coordinates.x)
    starts = starting_points(target, coordinates, settings)
    run, _, steps, problems = sample(
        target, starts, lambda: coordinate_names(coordinates), settings
    )
    values = coordinates.constrain(run.draws.reshape(-1, target.size))
    draws = {each.name: values[each.symbol] for each in model.unknowns}
    statistics = dict(run.statistics)
    statistics["divergent"] = statistics.pop("trouble") > 0
    return Solution(
        "nuts", run.draws.shape[:2], lambda: draws, tuple(steps), tuple(problems), statistics
    )


def sample(
    target: Target, starts: np.ndarray, names: Callable[[], Sequence[str]], settings: Settings
) -> Sampled:
    """Draws from the target. `names` gives the coordinates' names, if a message needs them."""
    if settings.chains * settings.draws * target.size > _MOST_REQUESTED:
        raise ModelError(
            f"{settings.chains} chains of {settings.draws} draws of {target.size} unknowns would "
            f"pass the limit of {_MOST_REQUESTED:,} numbers. Lower draws=."
        )
    generators = [settings.generator("chains", k) for k in range(settings.chains)]
    chains = Chains(target, starts, generators)
    steps: list[str] = []
    with (
        Workers(settings.threads) as workers,
        progress_bar("Sampling", settings.progress) as report,
    ):
        for attempt, acceptance in enumerate(_ATTEMPTS):
            plan = settings.method == "auto" and not attempt
            warmup = warm_up(chains, workers, report, acceptance, 1 + 3 * attempt, plan)
            run = chains.run(settings.draws, workers, report)
            steps.append(
                f"Ran NUTS in {settings.chains} chains of {settings.draws} draws with a "
                f"{chains.metrics[0].kind} metric, after {warmup.draws} warm-up draws each."
            )
            if chains.jumps:
                steps.append(
                    "The posterior is nearly Gaussian, so 9 draws in 10 were made by Metropolis "
                    "jumps from that Gaussian, which are cheaper and just as exact."
                )
            if chains.thinning > 1:
                steps.append(f"Trajectories were cheap, so each draw took {chains.thinning}.")
            if warmup.moved_chains:
                steps.append("Moved chains that began in a region of negligible probability.")
            last = attempt == len(_ATTEMPTS) - 1
            while True:
                found = checks.convergence(run.draws, settings.chains * settings.draws)
                divergent = np.mean(run.statistics["trouble"] == DIVERGENT)
                more = _extension(run, found.shortfall, settings, last)
                if not more or (divergent > _FEW_DIVERGENCES and not last):
                    break
                run = run.followed_by(chains.run(more, workers, report))
                steps.append(
                    f"The chains mixed slowly, so they ran on to {run.draws.shape[1]} draws."
                )
            if last or (found.shortfall <= 1 and divergent <= _FEW_DIVERGENCES):
                break
            cause = (
                f"{divergent:.1%} of the draws diverged"
                if found.shortfall <= 1
                else "That failed its checks"
            )
            steps.append(f"{cause}, so the run was repeated with smaller steps.")
    problems = checks.describe(found, run.draws, names()) if found.shortfall > 1 else []
    problems += _trouble(run, chains, names)
    if not problems:
        steps.append(
            f"Checked {target.size} unknowns: R-hat at most {found.rhat.max():.3f}, at least "
            f"{found.ess.min():.0f} effective draws, and {divergent * run.draws[..., 0].size:.0f} "
            "divergences."
        )
    return Sampled(run, chains, steps, problems)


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


def _trouble(run: Run, chains: Chains, names: Callable[[], Sequence[str]]) -> list[str]:
    def place(troubled: np.ndarray) -> str:
        return checks.most_extreme(run.draws, chains.before_trouble[troubled.any(1)], names())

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
