"""The arguments that `fit`, `prior` and `sbc` share: their types, and the check of their names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import ParamSpec, TypeAlias, TypeVar

import numpy as np

from posteriori.distributions import Distribution
from posteriori.errors import ModelError, suggest
from posteriori.inference.recipes import recipe_for
from posteriori.model import Recipe

# A formula, a model function, or a `LogDensity`.
StatedModel: TypeAlias = str | Callable[..., object] | Recipe
# By parameter: a distribution, its text such as "Normal(0, 1)", or a number to fix it at.
Priors: TypeAlias = Mapping[str, Distribution | str | float]
# One value, or one for each outcome: in order, or by name
PerOutcome: TypeAlias = str | Sequence[str] | Mapping[str, str]
Seed: TypeAlias = int | np.integer | np.random.Generator | None

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def recipe_with(model: StatedModel, **formula_options: object) -> Recipe:
    """The recipe of a model, with those of a formula's options that were given."""
    given = {name: value for name, value in formula_options.items() if value is not None}
    return recipe_for(model, given)


def suggesting_options(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Answer a mistyped keyword with the nearest one, where Python would only refuse it."""
    options = inspect.signature(function).parameters

    @wraps(function)
    def with_known_options(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        for name in kwargs:
            if name not in options:
                hint = suggest(name, options, most=len(options))
                raise ModelError(f"{function.__name__} has no option {name}=. {hint}")
        return function(*args, **kwargs)

    return with_known_options
