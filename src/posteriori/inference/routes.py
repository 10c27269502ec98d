"""The ways from a model to a `Solution`, and the choice among them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from posteriori.errors import ModelError, suggest
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Draws, Solution, by_symbol
from posteriori.methods.threads import Workers
from posteriori.model import Model
from posteriori.reductions import Reduction, ease, reduce


def solve(model: Model, settings: Settings) -> Solution:
    """The model's posterior, by the method that the settings name."""
    if settings.method not in _ROUTES:
        raise ModelError(
            f"There is no method {settings.method!r}. {suggest(settings.method, _ROUTES)}"
        )
    return _ROUTES[settings.method](model, settings)


def _automatic(model: Model, settings: Settings) -> Solution:
    reductions = reduce(model)
    smallest = reductions[-1].model if reductions else model
    if not smallest.unknowns:
        solution = Solution("exact", (settings.chains, settings.draws), dict, independent=True)
        return restored(model, reductions, solution, settings)
    if (eased := ease(smallest)) is not None:
        reductions, smallest = [*reductions, eased], eased.model
    return restored(model, reductions, _nuts(smallest, settings), settings)


def _nuts(model: Model, settings: Settings) -> Solution:
    from posteriori.inference.sampling import by_nuts  # loads Numba

    return by_nuts(model, settings)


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
_ROUTES: dict[str, Callable[[Model, Settings], Solution]] = {"auto": _automatic, "nuts": _nuts}
