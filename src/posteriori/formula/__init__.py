"""From a formula and a table to a `Model`, with default priors."""

from posteriori.formula.priors.text import read_named_priors, read_prior, write_prior
from posteriori.formula.recipe import FormulaRecipe, formula_recipe, recipe_from_json

__all__ = [
    "FormulaRecipe",
    "formula_recipe",
    "read_named_priors",
    "read_prior",
    "recipe_from_json",
    "write_prior",
]
