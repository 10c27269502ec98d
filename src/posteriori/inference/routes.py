"""The ways from a model to a `Solution`, and the choice among them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from posteriori.errors import ModelError, suggest
from posteriori.graph import evaluate
from posteriori.inference.exact import exact_solution
from posteriori.inference.gridding import by_grid, coordinate_count
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Draws, Solution, by_symbol
from posteriori.methods.grid import MOST_COORDINATES
from posteriori.methods.threads import Workers
from posteriori.model import Model, coordinates_of
from posteriori.reductions import Reduction, ease, reduce
from posteriori.reductions.conjugacy import closed_form
from posteriori.reductions.enumeration import sum_out_discrete
from posteriori.reductions.reduction import listed


def solve(model: Model, settings: Settings) -> Solution:
    """The model's posterior, by the method that the settings name."""
    if settings.method not in _ROUTES:
        raise ModelError(
            f"There is no method {settings.method!r}. {suggest(settings.method, _ROUTES)}"
        )
    return _ROUTES[settings.method](model, settings)


def _automatic(model: Model, settings: Settings) -> Solution:
    if (exact := closed_form(model)) is not None:
        return exact_solution(exact, model, settings)
    reductions = _reductions(model)
    smallest = reductions[-1].model if reductions else model
    if not smallest.unknowns:
        return restored(model, reductions, _nothing_left(smallest, settings), settings)
    steps: tuple[str, ...] = ()
    if coordinate_count(smallest) <= MOST_COORDINATES:
        solution, final = by_grid(smallest, model, settings)
        if final:
            return restored(model, reductions, solution, settings)
        steps = ("Tried a grid, which failed its checks.",)
    from posteriori.inference.sampling import by_gibbs  # loads Numba

    if (swept := by_gibbs(smallest, settings)) is not None:
        return restored(model, reductions, swept, settings)
    if (eased := ease(smallest)) is not None:
        reductions, smallest = [*reductions, eased], eased.model
    solution = _nuts(smallest, settings)
    return restored(model, reductions, replace(solution, steps=steps + solution.steps), settings)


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


def _nuts(model: Model, settings: Settings) -> Solution:
    from posteriori.inference.sampling import by_nuts  # loads Numba

    return by_nuts(model, settings)


def _plain_nuts(model: Model, settings: Settings) -> Solution:
    summed = sum_out_discrete(model)
    if summed is None or not summed.model.unknowns:
        return _nuts(model, settings)
    return restored(model, [summed], _nuts(summed.model, settings), settings)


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
    return replace(solution, draws=draws, steps=steps)


# "nuts" runs on the model as it was stated, so that it can check every other route.
_ROUTES: dict[str, Callable[[Model, Settings], Solution]] = {
    "auto": _automatic,
    "exact": _exact,
    "grid": _grid,
    "nuts": _plain_nuts,
}
