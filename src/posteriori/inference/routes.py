"""The ways from a model to a `Solution`, and the choice among them."""

from collections.abc import Callable

from posteriori.errors import ModelError, suggest
from posteriori.inference.densities import coordinate_names, starting_points
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.model import Model, coordinates_of


def solve(model: Model, settings: Settings) -> Solution:
    """The model's posterior, by the method that the settings name."""
    if settings.method not in _ROUTES:
        raise ModelError(
            f"There is no method {settings.method!r}. {suggest(settings.method, _ROUTES)}"
        )
    return _ROUTES[settings.method](model, settings)


def by_nuts(model: Model, settings: Settings) -> Solution:
    """NUTS on the model as it stands."""
    from posteriori.codegen import Kernel
    from posteriori.inference.sampling import sample

    coordinates = coordinates_of(model)
    target = Kernel(coordinates.log_density, coordinates.x)
    starts = starting_points(target, coordinates, settings)
    run, chains, steps, problems = sample(
        target, starts, lambda: coordinate_names(coordinates), settings
    )
    values = coordinates.constrain(run.draws.reshape(-1, target.size))
    draws = {each.name: values[each.symbol] for each in model.unknowns}
    statistics = dict(run.statistics)
    statistics["divergent"] = statistics.pop("trouble") > 0
    return Solution(
        "nuts", run.draws.shape[:2], lambda: draws, tuple(steps), tuple(problems), statistics
    )


_ROUTES: dict[str, Callable[[Model, Settings], Solution]] = {"auto": by_nuts, "nuts": by_nuts}
