"""More rows under what the first rows settled, unless they outgrow its ranges or its labels."""

from posteriori.data import Table
from posteriori.errors import Outgrown
from posteriori.inference.recipes import formula_of
from posteriori.model import FunctionRecipe, Model


def built_as_settled(fitted: Model, table: Table) -> Model:
    """The model of these rows, with the fitted summaries and bases. It may raise `Outgrown`."""
    assert fitted.recipe is not None
    if (formula := formula_of(fitted)) is not None:
        for reason in formula.outgrown_curves(table).values():
            raise Outgrown(f"{reason}.")
    model = fitted.recipe.build(table)
    if isinstance(model.recipe, FunctionRecipe) and model.recipe.latest is not None:
        memory = model.recipe.latest.memory
        memory.require_all_labels(memory.outgrown)
        if model.recipe.has_totals_of_all_rows():
            raise Outgrown("A total of the first rows does not describe more rows.")
    return model


def built_and_settled_again(fitted: Model, table: Table) -> Model:
    """The model of these rows, which settle anew a function's summaries or outgrown bases."""
    if isinstance(fitted.recipe, FunctionRecipe):
        return fitted.recipe.build(table, settle_again=True)
    formula = formula_of(fitted)
    assert formula is not None
    return formula.without_bases(formula.outgrown_curves(table)).build(table)
