"""From a formula and a table to a `Model`, with default priors.

`FormulaRecipe` is what other packages hold. Below it, a `statement` is the checked text, an
`assembly` makes the model of some rows, and an `outline` tells what each parameter is.
"""

from posteriori.formula.parameters import Parameter
from posteriori.formula.priors.text import read_named_priors, read_prior, write_prior
from posteriori.formula.recipe import FormulaRecipe, formula_recipe, recipe_from_json

__all__ = [
    "FormulaRecipe",
    "Parameter",
    "formula_recipe",
    "read_named_priors",
    "read_prior",
    "recipe_from_json",
    "write_prior",
]
