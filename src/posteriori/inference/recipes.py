"""From what a user gave as a model to its recipe."""

from typing import Any

from posteriori.errors import ModelError
from posteriori.model import FunctionRecipe, Recipe


def recipe_for(model: Any, formula_options: dict[str, Any]) -> Recipe:
    """The recipe of a formula or a function."""
    if isinstance(model, str):
        from posteriori.formula import formula_recipe

        return formula_recipe(model, **formula_options)
    if hasattr(model, "space") and not formula_options:  # a LogDensity is its own recipe
        return model
    if not callable(model) and not hasattr(model, "space"):
        raise ModelError(
            'A model is a formula such as "y ~ x" or a function such as `def f(m, x, y)`, and '
            f"comes before the data; got a {type(model).__name__}."
        )
    if formula_options:
        raise ModelError(
            f"fit has no option {next(iter(formula_options))}= for a model function, which states "
            "its own priors and distributions."
        )
    return FunctionRecipe(model)
