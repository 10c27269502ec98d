"""From a formula and a table to a `Model`, with default priors.

`FormulaRecipe` is what other packages hold, and `reading` makes it from text. Below it, a
`statement` is the checked text of one outcome, `outcomes` makes that one's likelihood, and an
`outline` tells what each parameter is. `joint` puts several outcomes into one model.

A new family is a row of `outcomes.families.FAMILIES`. A new function of rows is a row in
`notation.functions`. A new kind of term is a subclass of `terms.called.CalledTerm` and a row of
`terms.kinds.TERMS`. If a change gives a saved formula another meaning, undo it in `migration`.
"""

from posteriori.formula.joint.recipe import JointRecipe
from posteriori.formula.parameters import Parameter
from posteriori.formula.priors.text import read_named_priors, read_prior, write_prior
from posteriori.formula.reading import formula_recipe, recipe_from_json
from posteriori.formula.recipe import FormulaRecipe

__all__ = [
    "FormulaRecipe",
    "JointRecipe",
    "Parameter",
    "formula_recipe",
    "read_named_priors",
    "read_prior",
    "recipe_from_json",
    "write_prior",
]
