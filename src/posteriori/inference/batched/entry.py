"""From a recipe and any data to a posterior: in memory, in batches or on a cluster."""

from dataclasses import replace
from typing import Any

from posteriori.data import read_table
from posteriori.data.batches import Batches, batches_of
from posteriori.data.formats.streamed import Irregular
from posteriori.inference.batched.cluster import by_remote_chains, require_client
from posteriori.inference.batched.refusals import Unbatchable, unbatchable
from posteriori.inference.fit import Fit, MissingRows
from posteriori.inference.pipeline import solve
from posteriori.inference.settings import Settings
from posteriori.model import FunctionRecipe, Recipe


def fitted(
    recipe: Recipe, data: Any, settings: Settings, batch_rows: int | None = None, client: Any = None
) -> Fit:
    """The posterior, not yet checked. A large file is read whole only if batches will not do."""
    require_client(client)
    steps: tuple[str, ...] = ()
    if (batches := batches_of(data, batch_rows, client)) is not None:
        try:
            posterior = _from_batches(recipe, batches, settings)
            if posterior.ok or not batches.optional:
                return posterior
            steps = ("A fit in batches failed its checks, so all rows were read into memory.",)
        except (Unbatchable, Irregular):
            if not batches.optional:
                raise
    table = read_table(data)
    model = recipe.build(table)
    if client is None:
        solution = solve(model, settings)
    else:
        solution = by_remote_chains(recipe, model, table, settings, client)
    return Fit(model, table, replace(solution, steps=(*steps, *solution.steps)), settings)


def _from_batches(recipe: Recipe, batches: Batches, settings: Settings) -> Fit:
    from posteriori.formula import FormulaRecipe
    from posteriori.inference.batched.formulas import fit_formula
    from posteriori.inference.batched.functions import fit_function

    if isinstance(recipe, FunctionRecipe):
        post = fit_function(recipe, batches, settings)
        parts = post.model, post.table, post.solution
    elif isinstance(recipe, FormulaRecipe):
        parts = fit_formula(recipe, batches, settings)
    else:
        raise unbatchable("only a formula or a model function reads rows")
    return Fit(*parts, settings, MissingRows.READ_IN_BATCHES if parts[2].absorbed_rows else None)
