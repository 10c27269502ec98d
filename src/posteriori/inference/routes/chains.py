"""Running chains until they pass the checks: longer if they mix slowly, finer if they diverge."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.errors import ModelError
from posteriori.inference.checks import convergence as checks
from posteriori.inference.density.label_switching import Relabelled
from posteriori.inference.density.symmetries import symmetries_of
from posteriori.inference.density.unconstrained import Sampled, Space
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.compiled import has_compiled
from posteriori.methods.gibbs import Gibbs
from posteriori.methods.hmc.nuts import Nuts
from posteriori.methods.metropolis import Metropolis
from posteriori.methods.modes.laplace import mode_near
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.rows import at_rows
from posteriori.methods.sampler import DIVERGENT, UNDEFINED, Run, Sampler
from posteriori.methods.threads import Workers
from posteriori.model import Model
from posteriori.progress import progress_bar
from posteriori.reductions.gaussian.crossed import gibbs_blocks

_FEW, _MOST_FOR_METROPOLIS = 30, 500  # coordinates
_APART = 1.02  # R-hat
_WARY = 3  # times the effective draws of a pass
_LONGEST = 8  # times the requested draws
_MOST_NUMBERS = 150_000_000  # that a run is extended to
_MOST_REQUESTED = 1_000_000_000
# Shares of divergent draws: worth another attempt, and enough to doubt the answer
_FEW_DIVERGENCES, _MANY_DIVERGENCES = 0.001, 0.005


def by_nuts(space: Space, settings: Settings, starts: np.ndarray | None = None) -> Solution:
    """NUTS in the space as it stands. Chains without `starts` may be gathered in one mode."""
    given, auto = starts, settings.method == "auto"
    starts = space.starts(settings) if given is None else given
    scouts = partial(_scouts, space, settings.generator("modes", 3))
    # In many coordinates, only chains that stay in a mode are sure to show that it matters.
    gathers = auto and given is None and (space.size <= _FEW or symmetries_of(space, settings))
    scouting = scouts if gathers else None
    sampler = Nuts(space.target, starts, chain_generators(settings), auto, scouting)
    ordered = Relabelled(sampler, space, settings, given) if auto and space.components else None
    solution = sample("nuts", ordered or sampler, space, settings)
    if has_compiled():  # the next model may need these, and one wait is better than three
        with space.exploring():
            at_rows(
                space.target,
                maximise(space.target, starts[0], tolerance=1, most_steps=0).point[None],
            )
    work = sampler.nominal_cost(solution.statistics)
    state = replace(solution.state, work=work, left=tuple(sampler.abandoned_positions))
    return replace(solution, state=replace(state, labelling=ordered and ordered.labelling))


def _scouts(space: Space, rng: np.random.Generator, count: int) -> np.ndarray:
    prior = space.prior_points(count, rng)
    return np.where(np.isfinite(prior), prior, rng.uniform(-2, 2, prior.shape))


def by_metropolis(space: Space, settings: Settings, starts: np.ndarray | None = None) -> Solution:
    """Metropolis in the space as it stands, from the ends of a climb for each chain."""
    if space.size > _MOST_FOR_METROPOLIS:
        raise ModelError(
            f"Metropolis takes up to {_MOST_FOR_METROPOLIS} unknowns, but the model has "
            f'{space.size}. Use method="nuts".'
        )
    starts = space.starts(settings) if starts is None else starts
    with space.exploring(), one_blas_thread():
        modes = [mode_near(space.target, start, cautious=True) for start in starts]
    best = max(modes, key=lambda each: (each.converged, each.log_mass))
    left = [each for each in modes if each.log_density < best.log_density - 30 - space.size]
    starts = np.array([(best if any(x is y for y in left) else x).gaussian.mean for x in modes])
    generators, auto = chain_generators(settings), settings.method == "auto"
    sampler = Metropolis(space.value_target, starts, generators, best.gaussian, settings.step, auto)
    solution = sample("metropolis", sampler, space, settings)
    work = math.prod(solution.shape) * sampler.thinning * space.value_target.cost
    return replace(
        solution,
        steps=(
            *solution.steps,
            f"The acceptance rate was {solution.statistics['acceptance'].mean():.2f}.",
        ),
        state=replace(solution.state, work=work, left=tuple(x.gaussian.mean for x in left)),
    )


def by_gibbs(model: Model, settings: Settings) -> Solution | None:
    """Collapsed Gibbs, if the model is a Gaussian regression with several large factors."""
    if (plan := gibbs_blocks(model)) is None:
        return None
    blocks, coordinates = plan
    starts = settings.generator("search").uniform(-1, 1, (settings.chains, blocks[0].target.size))
    return sample(
        "gibbs", Gibbs(blocks, starts, chain_generators(settings)), Space(coordinates), settings
    )


def chain_generators(settings: Settings) -> list[np.random.Generator]:
    """A stream of random numbers for each chain."""
    return [settings.generator("chains", k) for k in range(settings.chains)]


def sample(method: str, sampler: Sampler, space: Space, settings: Settings) -> Solution:
    """Draws that have passed the checks, or the last attempt with its problems."""
    require_room(settings.chains, settings.draws, sampler.size)
    steps: list[str] = []
    with (
        Workers(settings.threads) as workers,
        progress_bar("Sampling", settings.progress) as show,
    ):

        def report(share: float) -> None:
            space.reraise()
            show(share)

        for careful in (False, True):
            with space.exploring():
                steps += sampler.prepare(workers, report, careful)
            run = sampler.run(settings.draws, workers, report)
            while True:
                space.reraise()
                found = checks.convergence(run.draws, settings.chains * settings.draws, workers)
                divergent = _share(run, DIVERGENT)
                more = _extension(run, found.shortfall, settings, careful)
                if space.stretch is not None and found.shortfall <= 1:
                    # In long tails, a run passes most easily while it has not yet met their end.
                    wanted = _WARY * checks.enough_ess(settings.chains * settings.draws)
                    more = _extension(run, wanted / found.ess.min(), settings, True)
                if not more or (divergent > _FEW_DIVERGENCES and not careful):
                    break
                run = run.followed_by(sampler.run(more, workers, report))
                steps.append(
                    f"The chains mixed slowly, so they ran on to {run.draws.shape[1]} draws."
                )
            if careful or settings.step or (found.shortfall <= 1 and divergent <= _FEW_DIVERGENCES):
                break
            cause = (
                "The chains did not converge"
                if found.shortfall > 1
                else f"{divergent:.1%} of the draws diverged"
            )
            steps.append(f"{cause}, so the run was repeated with smaller steps.")

    solution = _judged(method, sampler, space, run, found, 0)
    go_on = partial(_Log(method, sampler, space, settings, run).after, run.draws.shape[1])
    return replace(
        solution, steps=(*steps, *solution.steps), state=replace(solution.state, more=go_on)
    )


def require_room(chains: int, draws: int, size: int) -> None:
    """Refuse, before allocating, draws that would not fit a usual machine."""
    if chains * draws * size > _MOST_REQUESTED:
        raise ModelError(
            f"{chains} chains of {draws} draws of {size} unknowns would pass the limit of "
            f"{_MOST_REQUESTED:,} numbers. Lower draws=."
        )


class _Log:
    """All draws that a sampler has made, so that extending a posterior twice gives the same."""

    def __init__(
        self, method: str, sampler: Sampler, space: Space, settings: Settings, run: Run
    ) -> None:
        self.method, self.sampler, self.space = method, sampler, space
        self.settings, self.run = settings, run

    def after(self, first: int, count: int) -> Solution:
        settings, end = self.settings, first + count
        require_room(settings.chains, end, self.sampler.size)
        with (
            Workers(settings.threads) as workers,
            progress_bar("Sampling", settings.progress) as report,
        ):
            if (missing := end - self.run.draws.shape[1]) > 0:
                self.run = self.run.followed_by(self.sampler.run(missing, workers, report))
                self.space.reraise()
            statistics = {name: x[:, :end] for name, x in self.run.statistics.items()}
            run = Run(self.run.draws[:, :end], self.run.gradients, statistics)
            found = checks.convergence(run.draws, settings.chains * settings.draws, workers)
        solution = _judged(self.method, self.sampler, self.space, run, found, first)
        return replace(solution, state=replace(solution.state, more=partial(self.after, end)))


def _judged(
    method: str, sampler: Sampler, space: Space, run: Run, found: checks.Convergence, first: int
) -> Solution:
    """The draws from `first` on, with the verdict on the whole run."""
    problems = checks.describe(found, run.draws, space.names()) if found.shortfall > 1 else []
    problems += _trouble(run, sampler, space.names)
    statistics = {name: x[:, first:] for name, x in run.statistics.items()}
    statistics["divergent"] = statistics.pop("divergence") > 0
    step = (
        f"Checked {run.draws.shape[1]} draws a chain of {sampler.size} unknowns: R-hat at most "
        f"{found.rhat.max():.3f}, at least {found.ess.min():.0f} effective draws, and "
        f"{np.count_nonzero(run.statistics['divergence'])} divergences."
    )
    draws = space.draws(run.draws[:, first:])
    apart = found.shortfall > 1 and not found.rhat.max() < _APART
    return Solution(
        method,
        run.draws[:, first:].shape[:2],
        lambda: draws,
        () if problems else (step,),
        tuple(problems),
        statistics,
        state=Sampled(space, run.draws, apart=apart),
        effective=float(found.ess.min()),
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


def _share(run: Run, kind: int) -> float:
    """The share of trouble among the draws that could show it, which jumps and flights do not."""
    trouble = run.statistics["divergence"]
    able = (run.statistics.get("depth", 1) > 0) | (trouble > 0)
    return float(np.mean(trouble[able] == kind)) if able.any() else 0.0


def _trouble(run: Run, sampler: Sampler, names: Callable[[], Sequence[str]]) -> list[str]:
    def place(troubled: np.ndarray) -> str:
        return checks.most_extreme(
            run.draws, sampler.divergence_positions[troubled.any(1)], names()
        )

    problems = []
    divergent, undefined = (run.statistics["divergence"] == kind for kind in (DIVERGENT, UNDEFINED))
    if _share(run, DIVERGENT) > _MANY_DIVERGENCES:
        problems.append(
            f"{_share(run, DIVERGENT):.1%} of the draws diverged, mostly at "
            f"{place(divergent)}. The density changes too "
            "sharply there to be explored. Give it a prior that avoids such values, or write the "
            "model so that it is smooth there."
        )
    if _share(run, UNDEFINED) > _MANY_DIVERGENCES:
        problems.append(checks.undefined(place(undefined)))
    return problems
