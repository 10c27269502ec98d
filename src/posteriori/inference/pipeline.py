"""The ways from a model to a `Solution`, and the choice among them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.errors import ModelError, listed, suggest
from posteriori.graph import evaluate
from posteriori.inference.density.symmetries import with_components
from posteriori.inference.density.unconstrained import Sampled, Space, is_black_box, space_of
from posteriori.inference.routes.exact import exact_solution
from posteriori.inference.routes.grid import by_grid, coordinate_count
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Draws, Solution, by_symbol
from posteriori.methods.grid.peaks import Peak
from posteriori.methods.grid.rejection import MOST_COORDINATES
from posteriori.methods.threads import Workers
from posteriori.model import Model, coordinates_of
from posteriori.reductions import Reduction, ease, reduce
from posteriori.reductions.conjugacy import closed_form
from posteriori.reductions.discrete.enumeration import sum_out_discrete

# The range of the draws in interquartile ranges (6 for a Gaussian), after a failure and a pass
_LONG_TAIL = (10, 20)
_AT_A_PEAK = 4  # squared sds
_AMPLE = 0.3  # effective draws per draw
_MOST_WITHOUT_GRADIENT = 40  # coordinates, beyond which finite differences beat a random walk


def solve(model: Model, settings: Settings) -> Solution:
    """The model's posterior, by the method that the settings name."""
    if settings.method not in _ROUTES:
        raise ModelError(
            f"There is no method {settings.method!r}. {suggest(settings.method, _ROUTES)}"
        )
    if is_black_box(model):
        return _black_box(model, replace(settings, threads=1))
    return _ROUTES[settings.method](model, settings)


def solve_from(model: Model, settings: Settings, earlier: Draws) -> Solution:
    """As `solve`, with any chains starting from the draws of a like model."""
    if settings.method == "auto":
        return _automatic(model, settings, earlier)
    return solve(model, settings)


def _automatic(model: Model, settings: Settings, earlier: Draws | None = None) -> Solution:
    if (exact := closed_form(model)) is not None:
        return exact_solution(exact, model, settings)
    reductions = _reductions(model)
    smallest = reductions[-1].model if reductions else model
    if not smallest.unknowns:
        return restored(model, reductions, _nothing_left(smallest, settings), settings)
    steps: tuple[str, ...] = ()
    if coordinate_count(smallest) <= MOST_COORDINATES:
        solution, final, peaks = by_grid(smallest, model, settings)
        steps = ("Tried a grid, which did not settle the matter.",)
        if final and peaks and (chains := _through_peaks(smallest, settings, peaks)):
            solution = replace(chains, steps=steps + chains.steps)
        if final:
            return restored(model, reductions, solution, settings)
    from posteriori.inference.routes.chains import by_gibbs  # loads Numba

    if (swept := by_gibbs(smallest, settings)) is not None:
        return restored(model, reductions, swept, settings)
    attempts = (
        [reductions] if (eased := ease(smallest)) is None else [[*reductions, eased], reductions]
    )
    failures = []
    for taken in attempts:
        space = space_of(taken[-1].model if taken else model)
        starts = None if earlier is None else _warm_starts(space, model, earlier, settings)
        solution = _repaired("nuts", space, model, settings, starts)
        solution = restored(model, taken, replace(solution, steps=steps + solution.steps), settings)
        if not solution.problems:
            return solution
        failures.append(solution)
        steps += ("A run in centred coordinates failed its checks, so they were left as stated.",)
    return failures[0]


@one_blas_thread()
def _through_peaks(model: Model, settings: Settings, peaks: Sequence[Peak]) -> Solution | None:
    """NUTS, if every chain passes all the peaks, which then lie on one ridge."""
    solution = _method("nuts")(space_of(model), settings)
    nearest = [each.squared_distances(solution.state.points).min(1) for each in peaks]
    return None if solution.problems or np.max(nearest) > _AT_A_PEAK else solution


@one_blas_thread()
def _warm_starts(space: Space, model: Model, earlier: Draws, settings: Settings) -> np.ndarray:
    """Earlier draws of the unknowns that the space keeps as they were, and random values else."""
    stated, starts = {each.symbol for each in model.unknowns}, space.starts(settings)
    same = {
        each.name: x[:: len(x) // len(starts)][: len(starts)]
        for each in space.model.unknowns
        if each.symbol in stated and (x := earlier.get(each.name)) is not None
        if x.shape[1:] == each.symbol.shape
    }
    warm = space.points(same, len(starts))
    warm = np.where(np.isfinite(warm), warm, starts)
    return np.where(np.isfinite(space.heights(warm))[:, None], warm, starts)


@one_blas_thread()
def _repaired(
    method: str, space: Space, stated: Model, settings: Settings, starts: np.ndarray | None = None
) -> Solution:
    """Chains; more of them in each mode if there are several; or again with long tails drawn in."""
    from posteriori.inference.checks.modes import searched  # loads Numba

    explore, space = _method(method), with_components(space, stated)
    solution = searched(explore(space, settings, starts), settings, explore)
    # Chains that pass narrowly may never have reached the end of a long tail.
    doubtful = solution.problems or (solution.effective or 0) < _AMPLE * np.prod(solution.shape)
    if not doubtful or solution.state is None or solution.state.lasting:
        return solution
    points = solution.state.points
    lowest, low, centre, high, highest = np.quantile(points, np.linspace(0, 1, 5), axis=(0, 1))
    long = highest - lowest > _LONG_TAIL[not solution.problems] * (high - low)
    if not (long.any() and (high > low).all() and np.abs(points).max() < 1e30):
        return solution
    scale = (high - low) * np.where(long, 0.25, 5)
    starts = np.arcsinh((points[:, -1] - centre) / scale)
    again = searched(explore(space.stretched(centre, scale), settings, starts), settings, explore)
    step = "A first run was slow in long tails, so these were drawn in by an inverse sinh."
    return solution if again.problems else replace(again, steps=(step, *again.steps))


def _method(name: str) -> Callable[..., Solution]:
    from posteriori.inference.routes import approximations as approximating
    from posteriori.inference.routes import chains as sampling
    from posteriori.inference.routes import smc as tempering  # these load Numba

    methods: dict[str, Callable[..., Solution]] = {
        "nuts": sampling.by_nuts,
        "metropolis": sampling.by_metropolis,
        "smc": tempering.by_smc,
        "laplace": approximating.by_laplace,
        "vi": approximating.by_vi,
    }
    return methods[name]


def _black_box(model: Model, settings: Settings) -> Solution:
    if settings.method == "exact":
        raise ModelError("A LogDensity has no closed form that is known here. Leave method= out.")
    if settings.method == "grid":
        return by_grid(model, model, settings).solution
    if settings.method != "auto":
        return _as_stated(model, settings)
    space = space_of(model)
    if space.has_gradient or space.size > _MOST_WITHOUT_GRADIENT:
        return _repaired("nuts", space, model, settings)
    if not (walked := _repaired("metropolis", space, model, settings)).problems:
        return walked
    solution = _repaired("nuts", space, model, settings)
    step = "Metropolis failed its checks, so NUTS ran on finite differences."
    return replace(solution, steps=(step, *solution.steps))


def _grid(model: Model, settings: Settings) -> Solution:
    reductions = _reductions(model)
    is_continuous = not any(each.prior.support.discrete for each in model.unknowns)
    if is_continuous and coordinate_count(model) <= MOST_COORDINATES:
        reductions = [each for each in reductions if each.model.unknowns]
    smallest = reductions[-1].model if reductions else model
    if not smallest.unknowns:
        return restored(model, reductions, _nothing_left(smallest, settings), settings)
    return restored(model, reductions, by_grid(smallest, model, settings).solution, settings)


def _exact(model: Model, settings: Settings) -> Solution:
    if (exact := closed_form(model)) is not None:
        return exact_solution(exact, model, settings)
    reductions = reduce(model)
    smallest = reductions[-1].model if reductions else model
    if not smallest.unknowns:
        return restored(model, reductions, _nothing_left(smallest, settings), settings)
    priors = listed(f"{each.name} ~ {each.prior!r}" for each in smallest.unknowns)
    raise ModelError(
        f"This model has no closed form that is known here: {priors} must be conjugate to every "
        "term that it enters, as a Beta is to successes, a Gamma to counts, a Normal to a linear "
        "mean, and an InverseGamma to a variance that also scales the other priors. Leave method= "
        "out, and the fit picks the cheapest correct way."
    )


def _reductions(model: Model) -> list[Reduction]:
    summed = sum_out_discrete(model)
    return reduce(model) if summed is None else [summed, *reduce(summed.model)]


def _nothing_left(model: Model, settings: Settings) -> Solution:
    """The solution of a model whose unknowns have all been integrated out."""
    (total,) = evaluate([coordinates_of(model).log_density], {})
    shape = (settings.chains, settings.draws)
    return Solution("exact", shape, dict, independent=True, log_evidence=float(total))


@one_blas_thread()
def _as_stated(model: Model, settings: Settings) -> Solution:
    """The named method, with no reduction but the sum over discrete unknowns."""
    from posteriori.inference.checks.modes import searched  # loads Numba

    summed = sum_out_discrete(model)
    reductions = [] if summed is None or not summed.model.unknowns else [summed]
    space = with_components(space_of(reductions[-1].model if reductions else model), model)
    solution = _method(settings.method)(space, settings)
    return restored(model, reductions, searched(solution, settings), settings)


def restored(
    model: Model, reductions: Sequence[Reduction], solution: Solution, settings: Settings
) -> Solution:
    """The solution of the last reduced model, as one of the original."""
    if not reductions:
        return solution

    @cache
    def draws() -> Draws:
        values = by_symbol(reductions[-1].model, solution.draws())
        rng, count = settings.generator("restore"), solution.shape[0] * solution.shape[1]
        with Workers(settings.threads) as workers:
            for reduction in reversed(reductions):
                values |= reduction.restore(values, count, rng, workers)
        return {each.name: values[each.symbol] for each in model.unknowns}

    steps = (*(each.step for each in reductions), *solution.steps)
    dressed, state = replace(solution, draws=draws, steps=steps), solution.state
    if not isinstance(state, Sampled) or (more := state.more) is None:
        return dressed

    def continued(count: int) -> Solution:
        later = more(count)
        whole = restored(model, reductions, later, settings.reseeded("extend"))
        return replace(whole, steps=later.steps)

    return replace(dressed, state=replace(state, more=continued))


# A named method runs on the model as it was stated, so that it can check every other route.
_ROUTES: dict[str, Callable[[Model, Settings], Solution]] = {
    "auto": _automatic,
    "exact": _exact,
    "grid": _grid,
    **dict.fromkeys(("nuts", "metropolis", "smc", "laplace", "vi"), _as_stated),
}
