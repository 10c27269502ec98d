"""From what a user gave as a model to its recipe."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from posteriori.errors import ModelError
from posteriori.model import FunctionRecipe, Model, Recipe
from posteriori.model.log_density import LogDensity

if TYPE_CHECKING:
    from posteriori.formula import FormulaRecipe, JointRecipe


def recipe_for(model: object, formula_options: Mapping[str, object]) -> Recipe:
    """The recipe of a formula, a function or a `LogDensity`."""
    if isinstance(model, str):
        from posteriori.formula import formula_recipe

        return formula_recipe(model, **formula_options)
    if not (isinstance(model, LogDensity) or callable(model)):
        raise ModelError(
            'A model is a formula such as "y ~ x" or a function such as `def f(m, x, y)`, and '
            f"comes before the data; got a {type(model).__name__}."
        )
    if formula_options:
        raise ModelError(
            f"fit has no option {next(iter(formula_options))}= for a model function, which states "
            "its own priors and distributions."
        )
    return model if isinstance(model, LogDensity) else FunctionRecipe(model)


def formula_of(model: Model) -> FormulaRecipe | None:
    """The formula that a model was built from, if it was."""
    if model.recipe is None or isinstance(model.recipe, FunctionRecipe):
        return None  # without the time that importing formulas takes
    from posteriori.formula import FormulaRecipe

    return model.recipe if isinstance(model.recipe, FormulaRecipe) else None


def joint_formula_of(model: Model) -> JointRecipe | None:
    """The formula, if it has several outcomes, or any mi() or me()."""
    if formula_of(model) is None:
        return None
    from posteriori.formula import JointRecipe

    return model.recipe if isinstance(model.recipe, JointRecipe) else None


def columns_of_grouping(model: Model, grouping: str) -> list[str]:
    """The columns whose labels make a grouping: a and b for `(1 | a:b)`, g for `(1 | C(g))`."""
    formula = formula_of(model)
    return [grouping] if formula is None else formula.outline.groupings.get(grouping, [grouping])


def has_sampling_weights(model: Model) -> bool:
    """Whether the model's weights are those of a survey, whose scale follows from all its rows."""
    formula = formula_of(model)
    return formula is not None and "sampling_weights" in formula.statement.given
